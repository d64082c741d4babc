//! The marks that a sink keeps in its destination. Others can write there, so they are checked when they come back.

use keyweir_protocol::edge::SinkMarks;
use keyweir_state::codec;
use keyweir_state::version::{self, Version, Versions};

use crate::records::{decode_record, encode_record};

/// Why marks can't be used. It completes "the marks …".
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum BadMarks {
    #[error("are from a newer version of Keyweir, or damaged")]
    Newer,
    #[error("are damaged, or another writer's")]
    Damaged,
}

fn checksum(writer: &str, record: &[u8]) -> [u8; 8] {
    xxhash_rust::xxh3::xxh3_64_with_seed(record, xxhash_rust::xxh3::xxh3_64(writer.as_bytes())).to_le_bytes()
}

/// `marks`, with a checksum that ties them to their writer.
pub(super) fn seal(writer: &str, marks: &SinkMarks, version: Version) -> Vec<u8> {
    let record = encode_record(marks, version);
    [&record[..], &checksum(writer, &record)].concat()
}

/// Reads what [`seal`] made for a writer that has so many `producers`. Marks may be from before some were added.
pub(super) fn unseal(writer: &str, producers: usize, speaks: Versions, bytes: &[u8]) -> Result<SinkMarks, BadMarks> {
    let is_whole = |marks: &SinkMarks| match version::format_1(bytes) {
        // Format 1 had no checksum, so all that can be asked of its marks is that they could be true.
        Some(old) => {
            let partly_written = marks.producers.iter().map(|mark| u64::from(mark.open_records));
            codec::encode(marks).len() == old.len() && partly_written.sum::<u64>() <= marks.written
        }
        None => bytes.split_last_chunk().is_some_and(|(record, sum)| *sum == checksum(writer, record)),
    };
    speaks.check_readable(Version::of(bytes).ok_or(BadMarks::Damaged)?).map_err(|_| BadMarks::Newer)?;
    decode_record(bytes).ok().filter(is_whole).filter(|it| it.producers.len() <= producers).ok_or(BadMarks::Damaged)
}

#[cfg(test)]
mod tests {
    use keyweir_protocol::edge::ProducerMark;

    use super::*;

    #[test]
    fn any_change_to_the_marks_is_noticed() {
        let marks =
            SinkMarks { producers: vec![ProducerMark { parcel: 4, open_parcel: 5, open_records: 2 }], written: 9 };
        let sealed = seal("a", &marks, Version::FORMAT_2);
        let unseal = |writer, producers, bytes: &[u8]| unseal(writer, producers, Versions::RELEASE, bytes);
        assert_eq!(unseal("a", 1, &sealed), Ok(marks.clone()));
        assert_eq!(unseal("b", 1, &sealed), Err(BadMarks::Damaged));
        for (at, byte) in (0..sealed.len()).flat_map(|at| (0..=u8::MAX).map(move |byte| (at, byte))) {
            let changed = [&sealed[..at], &[byte], &sealed[at + 1..]].concat();
            assert!(changed == sealed || unseal("a", 1, &changed).is_err(), "{changed:?}");
            assert!(unseal("a", 1, &sealed[..at]).is_err());
        }
        assert_eq!(unseal("a", 1, &[1, 1, 4, 5, 2, 9]), Ok(marks), "as format 1 stored them");
        assert!(unseal("a", 0, &[1, 1, 4, 5, 2, 9]).is_err() && unseal("a", 1, &[1, 1, 4, 5, 10, 9]).is_err());
    }
}
