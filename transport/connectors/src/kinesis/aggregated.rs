//! Unpacks the records that Amazon's producer library aggregates.
//!
//! Such a record is four fixed bytes, a protobuf message, and the message's MD5.

use std::rc::Rc;

use md5::{Digest, Md5};
use prost::Message;

const MAGIC: [u8; 4] = [0xF3, 0x89, 0x9A, 0xC2];

/// The fields of Amazon's `AggregatedRecord` that are read.
#[derive(Message)]
struct AggregatedRecord {
    #[prost(string, repeated, tag = "1")]
    keys: Vec<String>,
    #[prost(message, repeated, tag = "3")]
    records: Vec<Packed>,
}

#[derive(Message)]
struct Packed {
    #[prost(uint64, tag = "1")]
    key_index: u64,
    #[prost(bytes = "vec", tag = "3")]
    data: Vec<u8>,
}

/// A record as its producer gave it.
#[derive(Debug, PartialEq)]
pub(super) struct UserRecord {
    pub key: Rc<str>,
    pub data: Vec<u8>,
}

/// The records in `data`. With `None` it is an ordinary record, as it is to Amazon's consumers, even if it starts as an
/// aggregate does.
pub(super) fn unpack(data: &[u8]) -> Option<Vec<UserRecord>> {
    let (message, checksum) = data.strip_prefix(&MAGIC)?.split_last_chunk::<16>()?;
    if Md5::digest(message)[..] != checksum[..] {
        return None;
    }
    let AggregatedRecord { keys, records } = AggregatedRecord::decode(message).ok()?;
    let keys: Vec<Rc<str>> = keys.into_iter().map(Rc::from).collect();
    let with_key = |Packed { key_index, data }| {
        Some(UserRecord { key: keys.get(usize::try_from(key_index).ok()?)?.clone(), data })
    };
    records.into_iter().map(with_key).collect()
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
        let record = |key: &str, data: &[u8]| UserRecord { key: key.into(), data: data.to_vec() };
        let expected = vec![record("bb", b"x"), record("a", b"y"), record("bb", &[b'z'; 200])];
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
            assert!(unpack(&data).into_iter().flatten().map(|it| it.data.len()).sum::<usize>() < message.len());
        }
    }
}
