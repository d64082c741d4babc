//! Reads rows that are values already, as Parquet's are, without spelling them as text.

use keyweir_state::Value;

use crate::Records;

/// Consecutive rows, a column at a time.
pub struct ValueRows<'a> {
    /// One for each of [`ValueDecoder::fields`].
    pub columns: &'a [Vec<Value>],
    pub count: usize,
    /// The number of the first, counted from 1.
    pub first: u64,
}

/// A [`Decoder`](super::Decoder) that takes values.
pub trait ValueDecoder<T>: Send + Sync {
    /// The dotted names of the fields that it reads. An empty one stands for the whole row.
    fn fields(&self) -> &[String];

    /// Whether it needs a time with no zone as text, to read it in a zone of its own.
    fn has_zone(&self) -> bool;

    fn decode_values(&self, rows: &ValueRows<'_>, out: &mut dyn Records<T>);
}
