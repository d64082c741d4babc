//! Tests of the real program, as a user runs it.

mod candles;
#[cfg(unix)]
mod crashes;
mod demo;
#[cfg(unix)]
mod follow;
mod job_files;
mod keys;
#[cfg(unix)]
mod pipes;
mod program;
mod state;
