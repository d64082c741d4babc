//! The version that every stored value starts with: each row, log entry and registry value, and the marks that sinks keep
//! in other systems.

use serde::Serialize;

use crate::{StoreError, codec};

/// The format that this version writes.
pub const FORMAT: u8 = 2;
/// The format of the first release, which is only ever migrated.
pub const FORMAT_1: u8 = 1;

/// Adds one of Keyweir's own types to `out`, after its version.
pub fn append<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) {
    out.push(FORMAT);
    codec::append(value, out).expect("Keyweir's own types always encode");
}

/// The version of a stored value, and what follows it.
pub fn split(bytes: &[u8]) -> Result<(u8, &[u8]), StoreError> {
    match bytes.split_first() {
        Some((&found, _)) if found > FORMAT => Err(StoreError::Newer { found: found.into(), known: FORMAT.into() }),
        Some((&found @ FORMAT_1.., rest)) => Ok((found, rest)),
        _ => Err(StoreError::Damaged("a value has no version".into())),
    }
}

/// What follows the version of a value in a store, all of which was migrated when that was opened.
#[inline]
pub fn current(bytes: &[u8]) -> Result<&[u8], StoreError> {
    match split(bytes)? {
        (FORMAT, rest) => Ok(rest),
        (found, _) => Err(StoreError::Damaged(format!("a value of format {found} was never migrated"))),
    }
}
