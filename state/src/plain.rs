use crate::{Decimal, Value};

/// A field as a reader finds it, before a [`Value`] is made of it.
#[derive(Clone, Copy, Debug)]
pub enum PlainField<'a> {
    /// A number.
    Number(Decimal),
    /// Text.
    Text(&'a str),
    /// Any other value that is sure to be read without fault.
    Other,
}

impl<'a> From<&'a Value> for PlainField<'a> {
    #[inline(always)]
    fn from(value: &'a Value) -> Self {
        match value {
            Value::Number(number) => Self::Number(*number),
            Value::Text(text) => Self::Text(text),
            _ => Self::Other,
        }
    }
}
