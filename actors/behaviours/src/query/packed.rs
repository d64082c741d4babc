//! Rows as bytes that sort as the rows do.
//!
//! A row is packed once, where it is made. Its operator then stores, compares and cuts it without reading its values.
//! Each value starts with a tag and says where it ends, so a row's first values are a prefix of its bytes. A value that
//! descends has every bit flipped, and NULL is the lowest or the highest byte.

use std::borrow::Cow;
use std::ops::Deref;

use compact_str::CompactString;
use keyweir_state::{Decimal, Fields, Place, Row, Timestamp, Value};
use serde::{Deserialize, Serialize, Serializer};

use crate::expression::{Slots, SortDirection};

// The tags, in the order of the values. They are part of the stored format.
const END: u8 = 0;
const NULL_WITHIN: u8 = 1;
const FALSE: u8 = 2;
const TRUE: u8 = 3;
/// A number's tag is this far from one of these as its whole part has bytes.
const NEGATIVE: u8 = 20;
const POSITIVE: u8 = 21;
const TEXT: u8 = 38;
const TIME: u8 = 39;
const LIST: u8 = 40;
const OBJECT: u8 = 41;
const BYTES: u8 = 42;
const FLIPPED: u8 = 0xFF;

/// Two bytes make a level, so a short row could otherwise overflow the stack. No value is nested as deeply.
const MAX_DEPTH: u32 = 400;

/// A packed row.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Packed(#[serde(with = "serde_bytes")] pub(super) Vec<u8>);

impl Packed {
    /// The row of these values, which ascend.
    pub fn of(values: &[Value]) -> Self {
        Self::with_room().with_all(values)
    }

    /// An empty row with room for a usual one.
    pub(super) fn with_room() -> Self {
        Self(Vec::with_capacity(512))
    }

    /// The row that has all of `parts`, which are packed.
    pub(super) fn joined<const N: usize>(parts: [&[u8]; N]) -> Self {
        Self(parts.concat())
    }

    /// `row`, with `value` after its first.
    pub(super) fn with_second(row: &[u8], value: &Value) -> Self {
        let (first, rest) = split(row, 1);
        Self(Vec::with_capacity(row.len() + 16)).and(first).with(value).and(rest)
    }

    /// The same row with no room to spare, for keeping.
    pub(super) fn fitted(self) -> Self {
        Self(self.to_vec())
    }

    /// Adds values that are packed.
    pub(super) fn and(mut self, values: &[u8]) -> Self {
        self.0.extend_from_slice(values);
        self
    }

    pub(super) fn with(mut self, value: &Value) -> Self {
        self.push(value, SortDirection::default());
        self
    }

    pub(super) fn with_all(self, values: &[Value]) -> Self {
        values.iter().fold(self, Self::with)
    }

    /// Adds one value that sorts as places do.
    pub(super) fn with_place(mut self, Place { time, stream, key, position, ordinal }: &Place) -> Self {
        self.0.push(LIST);
        self.push_within(&Value::Time(*time));
        self.push_number((*stream).into());
        self.push_bytes(TEXT, key.as_str().as_bytes());
        self.push_number((*position).into());
        self.push_number((*ordinal).into());
        self.0.push(END);
        self
    }

    #[inline]
    pub(super) fn push(&mut self, value: &Value, SortDirection { is_descending, has_nulls_first }: SortDirection) {
        if value.is_null() {
            return self.0.push(if has_nulls_first { END } else { FLIPPED });
        }
        let start = self.0.len();
        self.push_within(value);
        if is_descending {
            self.flip_from(start);
        }
    }

    fn flip_from(&mut self, start: usize) {
        self.0[start..].iter_mut().for_each(|byte| *byte ^= FLIPPED);
    }

    fn push_within(&mut self, value: &Value) {
        match value {
            Value::Null => self.0.push(NULL_WITHIN),
            Value::Bool(truth) => self.0.push(if *truth { TRUE } else { FALSE }),
            Value::Number(number) => self.push_number(*number),
            Value::Text(text) => self.push_bytes(TEXT, text.as_bytes()),
            Value::Bytes(bytes) => self.push_bytes(BYTES, bytes),
            Value::Time(time) => {
                self.0.push(TIME);
                self.0.extend_from_slice(&(time.as_nanos() ^ i64::MIN).to_be_bytes());
            }
            Value::List(items) => {
                self.0.push(LIST);
                items.iter().for_each(|item| self.push_within(item));
                self.0.push(END);
            }
            Value::Object(fields) => {
                self.0.push(OBJECT);
                for (name, value) in fields {
                    self.push_bytes(TEXT, name.as_bytes());
                    self.push_within(value);
                }
                self.0.push(END);
            }
        }
    }

    /// Its whole part, each digit of its fraction plus one, and a zero. Those of a negative number are flipped.
    #[inline]
    fn push_number(&mut self, number: Decimal) {
        let (mut digits, places) = (number.mantissa().unsigned_abs(), number.scale());
        let whole = if places == 0 { digits } else { 10_u128.checked_pow(places).map_or(0, |unit| digits / unit) };
        let (length, start) = (16 - whole.leading_zeros() / 8, self.0.len() + 1);
        self.0.push(if number.is_negative() { NEGATIVE - length as u8 } else { POSITIVE + length as u8 });
        // Adding a fixed number of bytes and dropping some is quicker than adding a varying number.
        self.0.extend_from_slice(&whole.unbounded_shl(128 - 8 * length).to_be_bytes());
        self.0.truncate(start + length as usize);
        if places > 0 {
            self.0.resize(self.0.len() + places as usize, 0);
            for digit in self.0[start + length as usize..].iter_mut().rev() {
                (*digit, digits) = ((digits % 10) as u8 + 1, digits / 10);
            }
        }
        self.0.push(END);
        if number.is_negative() {
            self.flip_from(start);
        }
    }

    /// Two zeros end them, and a zero among them is followed by the highest byte.
    #[inline]
    fn push_bytes(&mut self, tag: u8, mut bytes: &[u8]) {
        self.0.reserve(bytes.len() + 3);
        self.0.push(tag);
        while let Some(zero) = memchr::memchr(END, bytes) {
            self.0.extend_from_slice(&bytes[..=zero]);
            self.0.push(FLIPPED);
            bytes = &bytes[zero + 1..];
        }
        self.0.extend_from_slice(bytes);
        self.0.extend_from_slice(&[END, END]);
    }
}

impl Deref for Packed {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

/// People see its values.
impl Serialize for Packed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            serializer.collect_seq(values(self))
        } else {
            serializer.serialize_bytes(self)
        }
    }
}

/// The values of a packed row.
pub(super) fn values(row: &[u8]) -> impl Iterator<Item = Value> {
    let mut reader = Reader(row);
    std::iter::from_fn(move || reader.value(0))
}

pub(super) fn unpack(row: &[u8]) -> Row {
    let mut unpacked = Row::new();
    unpack_into(&mut unpacked, row, usize::MAX);
    unpacked
}

/// Adds up to `most` values to `out`.
pub(super) fn unpack_into(out: &mut Row, row: &[u8], most: usize) {
    let mut reader = Reader(row);
    for _ in 0..most {
        if reader.push_onto(out).is_none() {
            break;
        }
    }
}

/// Adds the `count` columns that a row stores in `slots` to `out`. Those that it lacks are NULL.
pub(super) fn load(out: &mut Row, (slots, count): (&Slots, usize), stored: &[u8]) {
    if slots.has_moved() {
        return out.extend(slots.load(count, &unpack(stored)).cloned());
    }
    let width = out.len() + count;
    unpack_into(out, stored, count);
    (out.len()..width).for_each(|_| out.push(Value::Null));
}

/// A row's first value, or NULL.
pub(super) fn first(row: &[u8]) -> Value {
    Reader(row).value(0).unwrap_or_default()
}

/// A row's first `count` values, and the others.
#[inline]
pub(super) fn split(row: &[u8], count: usize) -> (&[u8], &[u8]) {
    let mut reader = Reader(row);
    (0..count).try_for_each(|_| reader.skip(0));
    row.split_at(row.len() - reader.0.len())
}

/// Its methods give `None` at the end of the row, and for bytes that no row has.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    /// The next tag, and what flips the bytes of its value back.
    #[inline(always)]
    fn tag(&mut self) -> Option<(u8, u8)> {
        let byte = *self.0.split_off_first()?;
        let flip = (byte.cast_signed() >> 7).cast_unsigned();
        Some((byte ^ flip, flip))
    }

    /// Whether a list or an object has more. If not, its end is passed.
    fn has_more(&mut self, flip: u8) -> Option<bool> {
        let is_end = *self.0.first()? == END ^ flip;
        self.0 = &self.0[usize::from(is_end)..];
        Some(!is_end)
    }

    /// A number's whole part, the digits of its fraction, and what flips both back.
    #[inline(always)]
    fn number_parts(&mut self, tag: u8, flip: u8) -> Option<(&'a [u8], &'a [u8], u8)> {
        let (length, flip) = if tag >= POSITIVE { (tag - POSITIVE, flip) } else { (NEGATIVE - tag, !flip) };
        let whole = self.0.split_off(..usize::from(length))?;
        let fraction = self.0.split_off(..=self.0.iter().position(|byte| *byte == END ^ flip)?)?;
        Some((whole, &fraction[..fraction.len() - 1], flip))
    }

    #[inline(always)]
    fn number(&mut self, tag: u8, flip: u8) -> Option<Decimal> {
        let (whole, fraction, flip) = self.number_parts(tag, flip)?;
        if tag >= POSITIVE && whole.len() <= 8 && fraction.is_empty() {
            return Some(whole.iter().fold(0_u64, |whole, byte| whole << 8 | u64::from(byte ^ flip)).into());
        }
        let whole = whole.iter().fold(0_i128, |whole, byte| whole << 8 | i128::from(byte ^ flip));
        let digits =
            fraction.iter().fold(whole, |all, digit| all.wrapping_mul(10).wrapping_add(i128::from(digit ^ flip) - 1));
        Decimal::new(if tag >= POSITIVE { digits } else { digits.wrapping_neg() }, fraction.len() as u32)
    }

    /// Text or bytes as they are packed, and whether they hold a zero.
    #[inline(always)]
    fn packed_bytes(&mut self, flip: u8) -> Option<(&'a [u8], bool)> {
        let mut start = 0;
        loop {
            let zero = start + memchr::memchr(END ^ flip, &self.0[start..])?;
            if *self.0.get(zero + 1)? == END ^ flip {
                return Some((&self.0.split_off(..zero + 2)?[..zero], start > 0));
            }
            start = zero + 2;
        }
    }

    #[inline(always)]
    fn bytes(&mut self, flip: u8) -> Option<Cow<'a, [u8]>> {
        let (packed, has_zero) = self.packed_bytes(flip)?;
        if flip == 0 && !has_zero {
            return Some(Cow::Borrowed(packed));
        }
        let (mut bytes, mut is_after_zero) = (packed.iter().map(|byte| byte ^ flip).collect::<Vec<_>>(), false);
        bytes.retain(|byte| !std::mem::replace(&mut is_after_zero, *byte == END));
        Some(Cow::Owned(bytes))
    }

    fn skip(&mut self, depth: u32) -> Option<()> {
        match self.tag()? {
            (END..=TRUE, _) => {}
            (tag @ ..TEXT, flip) => _ = self.number_parts(tag, flip)?,
            (TEXT | BYTES, flip) => _ = self.packed_bytes(flip)?,
            (TIME, _) => _ = self.0.split_off(..size_of::<i64>())?,
            (LIST | OBJECT, flip) if depth < MAX_DEPTH => {
                while self.has_more(flip)? {
                    self.skip(depth + 1)?;
                }
            }
            _ => return None,
        }
        Some(())
    }

    /// Numbers and text are made in their places in the row, for the reason that [`Row::push_number`] gives.
    #[inline(always)]
    fn push_onto(&mut self, out: &mut Row) -> Option<()> {
        match self.tag()? {
            (tag @ POSITIVE..TEXT, flip) => out.push_number(self.number(tag, flip)?),
            (TEXT, flip) => out.push_text(str::from_utf8(&self.bytes(flip)?).ok()?),
            (tag, flip) => out.push(self.tagged(tag, flip, 0)?),
        }
        Some(())
    }

    /// Adds the next field if it is a number or text. Of any other it gives the name, so that its large frame doesn't recur.
    #[inline]
    fn push_usual_field(&mut self, fields: &mut Fields) -> Option<Option<CompactString>> {
        let (TEXT, flip) = self.tag()? else { return None };
        let (name, at_value) = (self.bytes(flip)?, self.0);
        let name = str::from_utf8(&name).ok()?;
        match self.tag()? {
            (tag @ POSITIVE..TEXT, flip) => fields.push_number(name, self.number(tag, flip)?),
            (TEXT, flip) => fields.push_text(name, str::from_utf8(&self.bytes(flip)?).ok()?),
            _ => {
                self.0 = at_value;
                return Some(Some(name.into()));
            }
        }
        Some(None)
    }

    #[inline]
    fn value(&mut self, depth: u32) -> Option<Value> {
        let (tag, flip) = self.tag()?;
        self.tagged(tag, flip, depth)
    }

    fn tagged(&mut self, tag: u8, flip: u8, depth: u32) -> Option<Value> {
        Some(match tag {
            END | NULL_WITHIN => Value::Null,
            FALSE | TRUE => Value::Bool(tag == TRUE),
            ..TEXT => Value::Number(self.number(tag, flip)?),
            TEXT => str::from_utf8(&self.bytes(flip)?).ok()?.into(),
            BYTES => self.bytes(flip)?.into_owned().into(),
            TIME => {
                let bytes: [u8; 8] = self.0.split_off(..size_of::<i64>())?.try_into().ok()?;
                Timestamp::from_nanos(i64::from_be_bytes(bytes.map(|byte| byte ^ flip)) ^ i64::MIN).into()
            }
            LIST if depth < MAX_DEPTH => {
                let mut items = Vec::new();
                while self.has_more(flip)? {
                    items.push(self.value(depth + 1)?);
                }
                Value::List(items.into())
            }
            OBJECT if depth < MAX_DEPTH => {
                let mut fields = Fields::default();
                while self.has_more(flip)? {
                    if let Some(name) = self.push_usual_field(&mut fields)? {
                        fields.push(&name, self.value(depth + 1)?);
                    }
                }
                fields.into()
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expression::order::SortOrder;

    fn any_value(random: &mut fastrand::Rng, depth: u32) -> Value {
        let text = |random: &mut fastrand::Rng| -> String {
            (0..random.usize(..4)).map(|_| ['\0', '\u{1}', 'a', 'é'][random.usize(..4)]).collect()
        };
        match random.u8(..if depth < 2 { 10 } else { 8 }) {
            0 => Value::Null,
            1 => random.bool().into(),
            2 => Decimal::new(random.i128(-300..300), random.u32(..3)).into(),
            3 | 4 => Decimal::new(random.i128(..) >> random.u32(2..128), random.u32(..256) >> random.u32(..9)).into(),
            5 => text(random).into(),
            6 => Timestamp::from_nanos(random.i64(..) >> random.u32(..64)).into(),
            7 => (0..random.usize(..4)).map(|_| [0, 1, 255][random.usize(..3)]).collect::<Vec<u8>>().into(),
            8 => Value::List((0..random.usize(..3)).map(|_| any_value(random, depth + 1)).collect()),
            _ => Value::Object(
                (0..random.usize(..3)).map(|_| (text(random).into(), any_value(random, depth + 1))).collect(),
            ),
        }
    }

    #[test]
    fn rows_come_back_as_they_were_and_their_bytes_sort_as_they_do() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..30_000 {
            let direction = |_| SortDirection { is_descending: random.bool(), has_nulls_first: random.bool() };
            let order = SortOrder([0; 3].map(direction).into());
            let left = [0; 3].map(|_| any_value(&mut random, 0));
            let right = left.clone().map(|same| if random.bool() { same } else { any_value(&mut random, 0) });
            let pack = |row: &[Value]| {
                let mut packed = Packed::default();
                row.iter().zip(&order.0).for_each(|(value, direction)| packed.push(value, *direction));
                packed
            };
            assert_eq!(
                pack(&left)[..].cmp(&pack(&right)),
                order.compare(&left, &right),
                "{left:?} {right:?} {order:?}"
            );
            assert_eq!(unpack(&pack(&left))[..], left);
            assert_eq!(split(&pack(&left), 2).0, &pack(&left[..2])[..]);
        }
    }

    #[test]
    fn places_sort_as_they_do() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut any_place = || {
            let [time, stream, position, ordinal] = [0; 4].map(|_| [0, 1, 256][random.usize(..3)]);
            let (time, key) =
                (Timestamp::from_nanos(time as i64 - 1), ["", "a", "a\0", "ab"][random.usize(..4)].into());
            Place { time, stream, key, position, ordinal: ordinal as u32 }
        };
        for _ in 0..5000 {
            let (left, right, pack) = (any_place(), any_place(), |place| Packed::default().with_place(place));
            assert_eq!(pack(&left)[..].cmp(&pack(&right)), left.cmp(&right));
        }
    }

    #[test]
    fn bytes_that_no_row_has_cause_no_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..30_000 {
            let byte = |_| random.u8(..=BYTES + 1) ^ [0, FLIPPED][random.usize(..2)];
            let bytes: Vec<_> = (0..40).map(byte).collect();
            assert!(unpack(&bytes).len() <= bytes.len() && split(&bytes, 3).0.len() <= bytes.len());
        }
        assert!(unpack(&[LIST; 100_000]).is_empty());
        assert!(unpack(&[OBJECT, TEXT, END, END].repeat(100_000)).is_empty());
    }
}
