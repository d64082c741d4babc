//! What is said of a file that can't be read.

use std::io;

use crate::ConnectorError;
use crate::location::judge;

pub(crate) fn unreadable(name: &str, error: &io::Error) -> ConnectorError {
    judge(error, ConnectorError::invalid(describe_error(name, error)))
}

/// Refuses an input that isn't the one that the state was made from.
pub(crate) fn changed(name: &str, how: &str) -> ConnectorError {
    ConnectorError::invalid(format!(
        "{name} has changed since this job began: {how}; give the same input, or use a new state folder"
    ))
}

pub(crate) fn describe_error(name: &str, error: &io::Error) -> String {
    use io::ErrorKind::{InvalidData, InvalidInput, NotFound, PermissionDenied, UnexpectedEof};

    match error.kind() {
        NotFound => format!("{name} does not exist; check the path"),
        PermissionDenied => format!("{name} can't be read: permission denied; check who may read it"),
        InvalidData | InvalidInput | UnexpectedEof => {
            format!("{name} is damaged or cut short ({error}); fetch it again")
        }
        _ => format!("{name} can't be read: {error}"),
    }
}
