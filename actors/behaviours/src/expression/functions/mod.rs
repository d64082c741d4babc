//! The functions of one record. All are pure, since every copy and every replay must get the same results.

mod bytes;
mod internal;
mod number;
mod pattern;
mod text;
pub(crate) mod time;

use std::fmt;
use std::ops::RangeInclusive;

use keyweir_state::{Value, redo};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::ColumnType;
use super::tree::Term;
use crate::Reject;

type FunctionBody = fn(&[Value]) -> Result<Value, Reject>;
type Reshape = fn(&mut [Value]) -> Value;
type ArgumentCheck = fn(&Value) -> Result<(), Reject>;

/// For a function that takes any number of arguments.
pub(crate) const MANY: usize = usize::MAX;
/// The longest text or bytes that a function may give: as much as a record may be. Each stage could otherwise double it.
const MAX_RESULT_BYTES: usize = 16 << 20;

// What a function may give.
const TRUTH: Option<ColumnType> = Some(ColumnType::Truth);
const NUMBER: Option<ColumnType> = Some(ColumnType::Number);
const TEXT: Option<ColumnType> = Some(ColumnType::Text);
const BYTES: Option<ColumnType> = Some(ColumnType::Bytes);
const TIME: Option<ColumnType> = Some(ColumnType::Time);
const ANY: Option<ColumnType> = Some(ColumnType::Any);
const AN_ARGUMENT: Option<ColumnType> = None;

/// A function of one record.
pub struct Function {
    /// Its name, then its other names.
    names: &'static [&'static str],
    pub(crate) arguments: RangeInclusive<usize>,
    /// How many of its first arguments are in the unit of its result, as those of `least` are.
    pub(crate) arguments_in_unit: usize,
    /// Whether the body is called with NULL. Otherwise any NULL gives NULL.
    sees_null: bool,
    /// An argument, such as a unit's name, that is checked before the job runs if it is a constant.
    checked: Option<(usize, ArgumentCheck)>,
    /// The type of its result. `None` if that is the type of its arguments.
    pub(crate) gives: Option<ColumnType>,
    body: FunctionBody,
    /// The same, using its arguments up, if it makes a record of them.
    pub(crate) reshape: Option<Reshape>,
}

impl Function {
    const fn new(
        names: &'static [&'static str],
        arguments: RangeInclusive<usize>,
        gives: Option<ColumnType>,
        body: FunctionBody,
    ) -> Self {
        Self { names, arguments, arguments_in_unit: 0, sees_null: false, checked: None, gives, body, reshape: None }
    }

    const fn keeping_unit(self, arguments_in_unit: usize) -> Self {
        Self { arguments_in_unit, ..self }
    }

    const fn seeing_null(self) -> Self {
        Self { sees_null: true, ..self }
    }

    const fn reshaping(self, reshape: Reshape) -> Self {
        Self { sees_null: true, reshape: Some(reshape), ..self }
    }

    const fn checking(self, argument: usize, check: ArgumentCheck) -> Self {
        Self { checked: Some((argument, check)), ..self }
    }

    /// Its first name.
    pub fn name(&self) -> &'static str {
        self.names[0]
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        [text::FUNCTIONS, number::FUNCTIONS, time::FUNCTIONS, bytes::FUNCTIONS, pattern::FUNCTIONS, internal::FUNCTIONS]
            .into_iter()
            .flatten()
    }

    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        Self::all().flat_map(|function| function.names.iter().copied()).filter(|name| !name.starts_with('$'))
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|function| function.names.contains(&name))
    }

    pub(crate) fn check_constants(&self, arguments: &[Term]) -> Result<(), Reject> {
        let Some((index, check)) = self.checked else { return Ok(()) };
        match arguments.get(index) {
            Some(Term::Constant(value)) if !value.is_null() => check(value),
            _ => Ok(()),
        }
    }

    pub(crate) fn call(&self, arguments: &[Value]) -> Result<Value, Reject> {
        if !self.sees_null && arguments.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        let result = (self.body)(arguments)?;
        check_result_size(size(&result))?;
        Ok(result)
    }
}

/// The bytes that text or bytes hold. Any other value counts as none.
fn size(value: &Value) -> usize {
    match value {
        Value::Text(text) => text.len(),
        Value::Bytes(bytes) => bytes.len(),
        _ => 0,
    }
}

/// A function that could make far more than it is given asks before it does.
fn check_result_size(bytes: usize) -> Result<(), Reject> {
    if bytes > MAX_RESULT_BYTES && !redo::is_format_1() { Err(too_long()) } else { Ok(()) }
}

#[cold]
fn too_long() -> Reject {
    Reject::new(format_args!("the text would be longer than {} MiB", MAX_RESULT_BYTES >> 20))
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.names == other.names
    }
}

/// A plan stores it by its name.
impl Serialize for Function {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.names[0])
    }
}

impl<'de> Deserialize<'de> for &'static Function {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Function::named(&name).ok_or_else(|| de::Error::custom(format_args!("there is no function `{name}`")))
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.names[0])
    }
}
