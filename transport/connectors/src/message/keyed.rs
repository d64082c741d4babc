//! Carries a result's key from [`Sink::encode`](crate::Sink::encode) to the writer, in front of its payload.

use crate::ConnectorError;

/// These bytes wait in the log, so their first one names their layout.
const NO_KEY: u8 = 0;
/// Then come the key's length in four bytes, and the key.
const KEY: u8 = 1;

/// Starts an encoded result with its key. The payload is whatever is added to `out` next.
pub fn pack(key: Option<&[u8]>, out: &mut Vec<u8>) -> Result<(), String> {
    let Some(key) = key else {
        out.push(NO_KEY);
        return Ok(());
    };
    let length = u32::try_from(key.len()).map_err(|_| "its key is too long")?;
    out.push(KEY);
    out.extend_from_slice(&length.to_le_bytes());
    out.extend_from_slice(key);
    Ok(())
}

/// Adds a result with its key, unless `check` refuses the size of the two together. After an error `out` is as it was.
pub fn pack_checked(
    key: Option<&[u8]>,
    out: &mut Vec<u8>,
    write_payload: impl FnOnce(&mut Vec<u8>) -> Result<(), String>,
    check: impl FnOnce(usize) -> Result<(), String>,
) -> Result<(), String> {
    let start = out.len();
    pack(key, out)?;
    let payload_start = out.len();
    let written = write_payload(out).and_then(|()| check(key.map_or(0, <[u8]>::len) + out.len() - payload_start));
    written.inspect_err(|_| out.truncate(start))
}

/// The key and the payload of what [`pack`] started.
pub fn unpack(bytes: &[u8]) -> Result<(Option<&[u8]>, &[u8]), ConnectorError> {
    let parts = match bytes {
        [NO_KEY, payload @ ..] => Some((None, payload)),
        [KEY, rest @ ..] => rest.split_first_chunk().and_then(|(length, rest)| {
            let (key, payload) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            Some((Some(key), payload))
        }),
        _ => None,
    };
    parts
        .ok_or_else(|| ConnectorError::failed("the state holds a result that this version can't read; use a newer one"))
}
