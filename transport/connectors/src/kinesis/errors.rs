//! Tells the errors that pass from those that don't, and puts them in words.

use std::error::Error;

use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use keyweir_state::Timestamp;

use crate::ConnectorError;

const THROTTLING: [&str; 4] = [
    "ProvisionedThroughputExceededException",
    "KMSThrottlingException",
    "LimitExceededException",
    "ThrottlingException",
];
/// These have a status of 400, like a caller's mistakes, but they pass.
const PASSING: [&str; 6] = [
    "ExpiredIteratorException",
    "ExpiredNextTokenException",
    "ExpiredTokenException",
    "InternalFailureException",
    "RequestExpired",
    "ResourceInUseException",
];
const CREDENTIALS: [&str; 3] = ["UnrecognizedClientException", "InvalidSignatureException", "InvalidClientTokenId"];

/// A call that failed.
#[derive(Debug)]
pub(super) struct ServiceError {
    /// What Kinesis calls it, or nothing if it didn't answer.
    pub code: String,
    pub error: ConnectorError,
}

impl ServiceError {
    /// `place` names the stream, and where it is.
    pub fn new<E: ProvideErrorMetadata + Error + 'static>(place: &str, error: &SdkError<E>) -> Self {
        let code = error.code().unwrap_or_default().to_owned();
        let error = match (error, error.raw_response()) {
            (SdkError::ServiceError(_), Some(response)) => {
                answered(place, response.status().as_u16(), &code, error.message().unwrap_or_default())
            }
            _ => unanswered(place, error),
        };
        Self { code, error }
    }

    pub fn is_throttling(&self) -> bool {
        THROTTLING.contains(&self.code.as_str())
    }
}

impl From<ServiceError> for ConnectorError {
    fn from(refusal: ServiceError) -> Self {
        refusal.error
    }
}

/// The stream that a job was reading has been deleted, and another made under its name.
pub(super) fn replaced(place: &str, known: Timestamp, created: Timestamp) -> ConnectorError {
    ConnectorError::invalid(format_args!(
        "{place} was created at {created}, but the job was reading one created at {known}; to go on from the start of \
         the new one, set `skip_gaps`"
    ))
}

fn answered(place: &str, status: u16, code: &str, message: &str) -> ConnectorError {
    // After its first line, the message about a wrong signature repeats the request's headers, session token and all.
    let message = message.lines().next().unwrap_or_default();
    let said = match (code, message) {
        ("", _) => format!("HTTP status {status}"),
        (code, "") => code.to_owned(),
        (code, message) => format!("{code}: {message}"),
    };
    if status >= 500 || matches!(status, 408 | 429) || THROTTLING.contains(&code) || PASSING.contains(&code) {
        return ConnectorError::transient(format_args!("{place} answered {said}"));
    }
    ConnectorError::invalid(match code {
        "" => format!("{place} answered {said}, which is not how Kinesis answers; check the endpoint"),
        "ResourceNotFoundException" => format!("{place} was not found ({said}); check its name and its region"),
        _ if CREDENTIALS.contains(&code) => format!("{place} refused the credentials ({said})"),
        _ => format!("{place} refused the request ({said})"),
    })
}

fn unanswered(place: &str, error: &(dyn Error + 'static)) -> ConnectorError {
    let causes: Vec<_> = std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string).collect();
    // The outer causes only name the SDK's layers.
    let cause = causes[causes.len().saturating_sub(2)..].join(": ");
    // This may pass too, as the service that hands out a role's credentials can be down.
    if causes.iter().any(|cause| cause.contains("credential")) {
        return ConnectorError::transient(format_args!(
            "there are no AWS credentials for {place} ({cause}); set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or \
             AWS_PROFILE, or give this machine a role"
        ));
    }
    ConnectorError::transient(format_args!("{place} can't be reached: {cause}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ConnectorErrorKind::{Invalid, Transient};

    #[test]
    fn only_a_mistake_stops_the_job() {
        let kind = |status, code| answered("s", status, code, "").kind();
        assert_eq!([kind(503, ""), kind(500, "InternalFailure"), kind(400, THROTTLING[0])], [Transient; 3]);
        assert_eq!(
            [kind(404, ""), kind(400, "AccessDeniedException"), kind(400, "KMSDisabledException")],
            [Invalid; 3]
        );
    }

    #[test]
    fn the_headers_that_a_refusal_repeats_are_left_out() {
        let error = answered("s", 400, "InvalidSignatureException", "No match.\n\nx-amz-security-token:hush");
        assert_eq!(error.to_string(), "s refused the credentials (InvalidSignatureException: No match.)");
    }
}
