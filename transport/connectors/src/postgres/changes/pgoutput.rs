//! The messages of PostgreSQL's `pgoutput` plugin, in the first version of its protocol.

use bytes::Buf;

#[derive(Clone, Copy)]
pub(super) enum Cell<'a> {
    Null,
    /// A large value that an update left alone, and that isn't sent again.
    Unchanged,
    Text(&'a str),
}

pub(super) enum Output<'a> {
    /// `commit_lsn` is where the transaction's commit starts in the server's log.
    Begin {
        commit_lsn: u64,
        xid: u32,
    },
    Commit {
        end_lsn: u64,
    },
    /// The names of a table's columns, before its first change.
    Relation {
        oid: u32,
        names: Vec<&'a str>,
    },
    /// An insertion has no old row, and a deletion no new one. An update has the old one only if its key may differ.
    Change {
        oid: u32,
        old: Option<Vec<Cell<'a>>>,
        new: Option<Vec<Cell<'a>>>,
    },
    Truncate {
        oids: Vec<u32>,
    },
    Other,
}

/// It is `None` if the message is malformed.
pub(super) fn parse(mut bytes: &[u8]) -> Option<Output<'_>> {
    let bytes = &mut bytes;
    Some(match bytes.try_get_u8().ok()? {
        b'B' => Output::Begin { commit_lsn: bytes.try_get_u64().ok()?, xid: bytes.get(8..)?.try_get_u32().ok()? },
        b'C' => Output::Commit { end_lsn: bytes.get(9..)?.try_get_u64().ok()? },
        b'R' => {
            let oid = bytes.try_get_u32().ok()?;
            let _schema_table_and_identity = (name(bytes)?, name(bytes)?, bytes.split_off(..1)?);
            let names = (0..bytes.try_get_u16().ok()?).map(|_| {
                let (_flags, name, _type) = (bytes.split_off(..1)?, name(bytes)?, bytes.split_off(..8)?);
                Some(name)
            });
            Output::Relation { oid, names: names.collect::<Option<_>>()? }
        }
        b'I' | b'U' | b'D' => {
            let (oid, mut old, mut new) = (bytes.try_get_u32().ok()?, None, None);
            while let Ok(tag) = bytes.try_get_u8() {
                *(if tag == b'N' { &mut new } else { &mut old }) = Some(row(bytes)?);
            }
            Output::Change { oid, old, new }
        }
        b'T' => {
            Output::Truncate { oids: bytes.get(5..)?.as_chunks().0.iter().copied().map(u32::from_be_bytes).collect() }
        }
        _ => Output::Other,
    })
}

fn name<'a>(bytes: &mut &'a [u8]) -> Option<&'a str> {
    let ended = bytes.split_off(..=memchr::memchr(0, bytes)?)?;
    str::from_utf8(&ended[..ended.len() - 1]).ok()
}

fn row<'a>(bytes: &mut &'a [u8]) -> Option<Vec<Cell<'a>>> {
    let cells = (0..bytes.try_get_u16().ok()?).map(|_| match bytes.try_get_u8().ok()? {
        b'n' => Some(Cell::Null),
        b'u' => Some(Cell::Unchanged),
        b't' => {
            let length = bytes.try_get_u32().ok()? as usize;
            str::from_utf8(bytes.split_off(..length)?).ok().map(Cell::Text)
        }
        _ => None,
    });
    cells.collect()
}
