//! What a connector leaves in the engine's state, such as a cursor, with a version before it.

use keyweir_state::codec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ConnectorError;

/// A connector whose layout changes needs a version of its own after this one.
#[derive(Serialize, Deserialize)]
enum StoredValue<T> {
    V1(T),
}

/// `value`, after its version.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    codec::encode(&StoredValue::V1(value))
}

/// Reads what [`encode`] made. An error calls it `what`, such as "a place in a file".
pub fn decode<T: DeserializeOwned>(bytes: &[u8], what: &str) -> Result<T, ConnectorError> {
    codec::decode(bytes).map(|StoredValue::V1(value)| value).map_err(|_| {
        ConnectorError::invalid(format!("the state holds {what} that this version can't read; use a newer one"))
    })
}
