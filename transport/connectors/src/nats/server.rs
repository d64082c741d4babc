//! Sorts what goes wrong with a server into what may pass and what won't.

use keyweir_bus::nats::{Connection, NatsError, NatsOptions, RequestError, code};

use crate::ConnectorError;
use crate::route::CLEARTEXT_ADVICE;

pub(super) async fn connect(options: &NatsOptions, name: &str) -> Result<Connection, ConnectorError> {
    Connection::open(options, name).await.map_err(|error| match error {
        NatsError::Unreachable { .. } => ConnectorError::transient(error),
        NatsError::Refused { address, .. } => ConnectorError::invalid(format!(
            "NATS at {address} refused the login; give the token, user and password, or credentials file it expects"
        )),
        NatsError::Cleartext { address, .. } => ConnectorError::invalid(format!(
            "NATS at {address} offers no TLS, so the login would cross the network in the clear; turn its TLS on, \
             {CLEARTEXT_ADVICE}"
        )),
        _ => ConnectorError::invalid(error),
    })
}

/// `task` follows "can't", as in "read the stream `trades`".
pub(super) fn explain(connection: &Connection, task: &str, fault: RequestError) -> ConnectorError {
    let message = format!("can't {task} of NATS at {}: {fault}", connection.address());
    match fault {
        RequestError::Denied(_) => ConnectorError::invalid(format!("{message}; grant that to the user")),
        RequestError::Refused { code: code::NO_STREAM, .. } => {
            ConnectorError::invalid(format!("{message}; check its name, or create it"))
        }
        RequestError::Refused { code: code::NOT_FOR_ACCOUNT, .. } => ConnectorError::invalid(message),
        RequestError::Refused { code: code::TOO_LARGE | code::SEALED, .. } => ConnectorError::failed(message),
        RequestError::NoResponders => {
            ConnectorError::transient(format!("{message}; JetStream may be off, or choosing a leader"))
        }
        // A full stream, a full disk and a limit on consumers are among these.
        RequestError::Refused { .. } | RequestError::Unanswered(_) => ConnectorError::transient(message),
    }
}

pub(super) fn unanswered(error: impl std::fmt::Display) -> RequestError {
    RequestError::Unanswered(error.to_string())
}
