//! Tests of the real program, as a user runs it.

mod bars;
mod candles;
#[cfg(unix)]
mod changes;
mod crashes;
mod demo;
mod feeds;
#[cfg(unix)]
mod follow;
mod forms;
mod job_files;
mod keys;
mod limits;
mod manual;
mod odd_records;
#[cfg(unix)]
mod pipes;
mod program;
#[cfg(unix)]
mod released;
#[cfg(unix)]
mod rotation;
mod sql;
mod state;
mod upgrade;
mod values;
