//! Finds how deep a footer's schema is. The `parquet` crate calls itself for each level, so that must be known first.

use bytes::Buf;

/// The kinds of value in Thrift's compact protocol.
const I32: u8 = 5;
const LIST: u8 = 9;
const STRUCT: u8 = 12;

/// The footer's field that lists the schema's nodes, parents first, and a node's field that counts its children.
const SCHEMA: i64 = 2;
const CHILDREN: i64 = 5;

/// It is `None` if the footer is malformed.
pub(super) fn of_schema(footer: &[u8]) -> Option<usize> {
    let (mut deepest, mut unmet) = (0, Vec::<i64>::new());
    Thrift(footer).fields(&mut |thrift, id, kind| {
        if id != SCHEMA {
            return thrift.skip(kind, 0);
        }
        for _ in 0..thrift.list().filter(|(_, item)| (kind, *item) == (LIST, STRUCT))?.0 {
            unmet.last_mut().into_iter().for_each(|children| *children -= 1);
            thrift.fields(&mut |thrift, id, kind| match (id, kind) {
                (CHILDREN, I32) => thrift.signed().map(|children| unmet.push(children)),
                (CHILDREN, _) => None,
                _ => thrift.skip(kind, 0),
            })?;
            deepest = deepest.max(unmet.len());
            while unmet.pop_if(|children| *children <= 0).is_some() {}
        }
        Some(())
    })?;
    Some(deepest)
}

struct Thrift<'a>(&'a [u8]);

impl Thrift<'_> {
    fn unsigned(&mut self) -> Option<u64> {
        let length = self.0.iter().take(10).position(|byte| *byte < 0x80)? + 1;
        Some(self.0.split_off(..length)?.iter().rfold(0, |high, byte| high << 7 | u64::from(byte & 0x7f)))
    }

    fn signed(&mut self) -> Option<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed())
    }

    /// Two numbers of four bits.
    fn halves(&mut self) -> Option<(u8, u8)> {
        self.0.try_get_u8().ok().map(|byte| (byte >> 4, byte & 15))
    }

    /// The length of a list, and the kind of its items.
    fn list(&mut self) -> Option<(u64, u8)> {
        let (length, kind) = self.halves()?;
        Some((if length == 15 { self.unsigned()? } else { length.into() }, kind))
    }

    /// Has `take` read each field of a struct, given its id and its kind.
    fn fields(&mut self, take: &mut dyn FnMut(&mut Self, i64, u8) -> Option<()>) -> Option<()> {
        let mut id = 0i64;
        while let (step, kind @ 1..) = self.halves()? {
            id = if step == 0 { self.signed()? } else { id.checked_add(step.into())? };
            take(self, id, kind)?;
        }
        Some(())
    }

    fn skip(&mut self, kind: u8, depth: u8) -> Option<()> {
        let length = match kind {
            _ if depth > 32 => return None,
            // A field's kind is its truth, but an item takes a byte for that.
            1 | 2 => 0,
            3 => 1,
            4..=6 => self.unsigned().map(|_| 0)?,
            7 => 8,
            8 => self.unsigned()?,
            LIST => match self.list()? {
                (length, 1 | 2) => length,
                (length, item) => return (0..length).try_for_each(|_| self.skip(item, depth + 1)),
            },
            STRUCT => return self.fields(&mut |thrift, _, kind| thrift.skip(kind, depth + 1)),
            _ => return None,
        };
        self.0.split_off(..usize::try_from(length).ok()?).map(drop)
    }
}
