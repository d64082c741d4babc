use std::fmt;
use std::str::FromStr;

use keyweir_state::Timestamp;

use crate::ConnectorError;
use crate::format::quote;

/// Where a new job starts reading a broker's log. A job that resumes goes on from where it was.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest message.
    #[default]
    Earliest,
    /// After the newest message.
    Latest,
    /// At the first message that the broker gives this time, or a later one.
    At(Timestamp),
}

impl FromStr for Start {
    type Err = ConnectorError;

    fn from_str(text: &str) -> Result<Self, ConnectorError> {
        match text {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            time => time.parse().map(Self::At).map_err(|_| {
                ConnectorError::invalid(format!(
                    "{} is no place to start; write earliest, latest, or a time such as 2026-01-31T09:00:00Z",
                    quote(time)
                ))
            }),
        }
    }
}

impl fmt::Display for Start {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => formatter.write_str("earliest"),
            Self::Latest => formatter.write_str("latest"),
            Self::At(time) => time.fmt(formatter),
        }
    }
}
