//! A Kafka topic or a Kinesis stream, named where a file could be.

#[cfg_attr(not(feature = "full"), path = "absent.rs")]
mod address;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::address::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Service {
    Kafka,
    Kinesis,
}

impl Service {
    /// The one that `argument` names, if any, and what follows its scheme.
    fn named_by(argument: &Path) -> Option<(Self, &str)> {
        match argument.to_str()?.split_once("://")? {
            ("kafka", rest) => Some((Self::Kafka, rest)),
            ("kinesis", rest) => Some((Self::Kinesis, rest)),
            _ => None,
        }
    }
}
