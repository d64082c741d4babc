//! How the program ends, and how it speaks to the user on the way.

use std::fmt::Display;
use std::io::Write;
use std::process::ExitCode;

use keyweir::{ErrorKind, JobFileError};

/// A signal stopped the job. The status is the one that a shell gives for that signal.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Interrupted {
    pub status: u8,
    pub message: &'static str,
}

/// The command is wrong, in a way that its parser can't see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(String);

impl Usage {
    pub fn error(message: impl Into<String>) -> anyhow::Error {
        Self(message.into()).into()
    }
}

/// The status for a wrong command or job file, or an input that is missing or has changed.
const WRONG: u8 = 2;
const FAILED: u8 = 1;

/// Reports how a command ended, and gives the exit status.
pub fn report(outcome: anyhow::Result<()>) -> ExitCode {
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if let Some(Interrupted { status, message }) = error.downcast_ref() {
        say(message);
        return ExitCode::from(*status);
    }
    let status = match error.downcast_ref().map(keyweir::Error::kind) {
        Some(ErrorKind::Closed) => return ExitCode::SUCCESS,
        Some(ErrorKind::Invalid | ErrorKind::Conflict) => WRONG,
        _ if error.is::<JobFileError>() || error.is::<Usage>() => WRONG,
        _ => FAILED,
    };
    say(format_args!("error: {error:#}"));
    ExitCode::from(status)
}

/// Reports what the parser of options found wrong, in one line as any other error. Help is shown whole.
pub fn report_usage(error: &clap::Error) -> ExitCode {
    if !error.use_stderr() || error.kind() == clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
        error.exit();
    }
    let text = error.to_string();
    let parts = text.split("\n\n").filter(|part| !part.starts_with("Usage:") && !part.starts_with("For more"));
    let parts: Vec<_> = parts.map(|part| part.lines().map(str::trim).collect::<Vec<_>>().join(" ")).collect();
    say(format_args!("{}; see --help", parts.join("; ")));
    ExitCode::from(WRONG)
}

/// Writes a message to standard error. Control characters from the input are spelt out, so that they can't drive the
/// terminal. If nobody is listening, the job goes on.
pub fn say(message: impl Display) {
    let mut text = String::new();
    for character in message.to_string().chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            text.extend(character.escape_default());
        } else {
            text.push(character);
        }
    }
    text.push('\n');
    let _ = std::io::stderr().write_all(text.as_bytes());
}
