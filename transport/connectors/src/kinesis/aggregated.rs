//! Unpacks the records that Amazon's producer library aggregates.
//!
//! Such a record is four fixed bytes, a protobuf message, and the message's MD5. The message has a table of partition
//! keys (field 1) and the users' records (3), each with the index of its key (1) and its data (3).

use md5::{Digest, Md5};

const MAGIC: [u8; 4] = [0xF3, 0x89, 0x9A, 0xC2];

/// The key and the data of each record in `data`. With `None` it is an ordinary record, as it is to Amazon's consumers,
/// even if it starts as an aggregate does.
pub(super) fn unpack(data: &[u8]) -> Option<Vec<(&str, &[u8])>> {
    let (message, checksum) = data.strip_prefix(&MAGIC)?.split_last_chunk::<16>()?;
    if Md5::digest(message)[..] != checksum[..] {
        return None;
    }
    let (mut keys, mut records) = (Vec::new(), Vec::new());
    for field in fields(message) {
        match field? {
            (1, Field::Bytes(key)) => keys.push(str::from_utf8(key).ok()?),
            (3, Field::Bytes(record)) => records.push(user_record(record)?),
            _ => {}
        }
    }
    records.into_iter().map(|(key, data)| Some((*keys.get(key)?, data))).collect()
}

fn user_record(message: &[u8]) -> Option<(usize, &[u8])> {
    let (mut key, mut data) = (0, &[][..]);
    for field in fields(message) {
        match field? {
            (1, Field::Number(index)) => key = usize::try_from(index).ok()?,
            (3, Field::Bytes(bytes)) => data = bytes,
            _ => {}
        }
    }
    Some((key, data))
}

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// The fields of a protobuf message, by number. One that is `None` is malformed, and what follows it means nothing.
fn fields(mut message: &[u8]) -> impl Iterator<Item = Option<(u64, Field<'_>)>> {
    std::iter::from_fn(move || (!message.is_empty()).then(|| take_field(&mut message)))
}

fn take_field<'a>(rest: &mut &'a [u8]) -> Option<(u64, Field<'a>)> {
    let tag = take_varint(rest)?;
    let length = match tag & 7 {
        0 => return Some((tag >> 3, Field::Number(take_varint(rest)?))),
        1 => 8,
        2 => usize::try_from(take_varint(rest)?).ok()?,
        5 => 4,
        _ => return None,
    };
    Some((tag >> 3, Field::Bytes(rest.split_off(..length)?)))
}

fn take_varint(rest: &mut &[u8]) -> Option<u64> {
    let length = rest.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(rest.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7F)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sealed(message: &[u8]) -> Vec<u8> {
        [&MAGIC[..], message, &Md5::digest(message)[..]].concat()
    }

    /// Two keys, a hash key, and three records, of which one has a tag and one a length of two bytes.
    fn message() -> Vec<u8> {
        let start =
            b"\x0a\x01a\x0a\x02bb\x12\x017\x1a\x07\x08\x01\x10\x00\x1a\x01x\x1a\x0a\x08\x00\x1a\x01y\x22\x03\x0a\x01t";
        [&start[..], b"\x1a\xcd\x01\x08\x01\x1a\xc8\x01", &[b'z'; 200]].concat()
    }

    #[test]
    fn each_record_has_its_own_key() {
        let expected: Vec<(&str, &[u8])> = vec![("bb", b"x"), ("a", b"y"), ("bb", &[b'z'; 200])];
        assert_eq!(unpack(&sealed(&message())), Some(expected));
    }

    #[test]
    fn what_only_looks_like_an_aggregate_is_an_ordinary_record() {
        let mut changed = sealed(&message());
        changed[6] ^= 1;
        let (cut, without_its_key) = (sealed(&message()[..100]), sealed(b"\x1a\x02\x08\x05"));
        for data in [&changed[..], &cut, &without_its_key, &MAGIC, b"{}"] {
            assert_eq!(unpack(data), None);
        }
    }

    #[test]
    fn a_damaged_message_never_gives_more_than_it_holds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let mut message = message();
            (0..3).for_each(|_| message[random.usize(..40)] = random.u8(..));
            let data = sealed(&message);
            assert!(unpack(&data).into_iter().flatten().map(|(_, data)| data.len()).sum::<usize>() < message.len());
        }
    }
}
