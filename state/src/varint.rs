//! Numbers of varying length, for the layouts that are read too often to go through serde.

/// Packed records end too soon, or are not what was packed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a batch of records is malformed")]
pub struct Malformed;

/// Numbers of one byte and of two come in no order, so they are told apart without a branch.
#[inline(always)]
pub(crate) fn push_number(out: &mut Vec<u8>, number: u64) {
    if number >= 1 << 14 {
        return push_long_number(out, number);
    }
    let (length, is_long) = (out.len(), number >= 0x80);
    out.extend_from_slice(&[number as u8 | u8::from(is_long) << 7, (number >> 7) as u8]);
    out.truncate(length + 1 + usize::from(is_long));
}

fn push_long_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline(always)]
pub(crate) fn take_number(bytes: &mut &[u8]) -> Result<u64, Malformed> {
    if let [low, high, ..] = **bytes
        && low & high < 0x80
    {
        let is_long = low >> 7;
        *bytes = &bytes[1 + usize::from(is_long)..];
        return Ok(u64::from(low & 0x7F) | u64::from(high * is_long) << 7);
    }
    let (mut number, mut shift) = (0, 0);
    while let Some((&byte, rest)) = bytes.split_first().filter(|_| shift < u64::BITS) {
        *bytes = rest;
        number |= u64::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return Ok(number);
        }
        shift += 7;
    }
    Err(Malformed)
}

#[inline]
pub(crate) fn take_bytes<'a>(bytes: &mut &'a [u8], length: u64) -> Result<&'a [u8], Malformed> {
    bytes.split_off(..usize::try_from(length).map_err(|_| Malformed)?).ok_or(Malformed)
}
