//! The functions of one record. All are pure, since every copy and every replay must get the same results.

mod number;
mod text;
pub(crate) mod time;

use std::fmt;
use std::ops::RangeInclusive;

use keyweir_state::Value;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::ColumnType;
use super::tree::Node;
use crate::Reject;

type Body = fn(&[Value]) -> Result<Value, Reject>;
type Check = fn(&Value) -> Result<(), Reject>;

/// For a function that takes any number of arguments.
pub(crate) const MANY: usize = usize::MAX;

// What a function may give.
const TRUTH: Option<ColumnType> = Some(ColumnType::Truth);
const NUMBER: Option<ColumnType> = Some(ColumnType::Number);
const TEXT: Option<ColumnType> = Some(ColumnType::Text);
const TIME: Option<ColumnType> = Some(ColumnType::Time);
const ANY: Option<ColumnType> = Some(ColumnType::Any);
const AN_ARGUMENT: Option<ColumnType> = None;

pub(crate) struct Function {
    /// Its name, then its other names.
    names: &'static [&'static str],
    pub(crate) arguments: RangeInclusive<usize>,
    /// How many of its first arguments are in the unit of its result, as those of `least` are.
    pub(crate) arguments_in_unit: usize,
    /// Whether the body is called with NULL. Otherwise any NULL gives NULL.
    sees_null: bool,
    /// An argument, such as a unit's name, that is checked before the job runs if it is a constant.
    checked: Option<(usize, Check)>,
    /// The type of its result. `None` if that is the type of its arguments.
    pub(crate) gives: Option<ColumnType>,
    body: Body,
}

impl Function {
    const fn new(
        names: &'static [&'static str],
        arguments: RangeInclusive<usize>,
        gives: Option<ColumnType>,
        body: Body,
    ) -> Self {
        Self { names, arguments, arguments_in_unit: 0, sees_null: false, checked: None, gives, body }
    }

    const fn keeping_unit(self, arguments_in_unit: usize) -> Self {
        Self { arguments_in_unit, ..self }
    }

    const fn seeing_null(self) -> Self {
        Self { sees_null: true, ..self }
    }

    const fn checking(self, argument: usize, check: Check) -> Self {
        Self { checked: Some((argument, check)), ..self }
    }

    fn all() -> impl Iterator<Item = &'static Self> {
        text::FUNCTIONS.iter().chain(number::FUNCTIONS).chain(time::FUNCTIONS)
    }

    pub(crate) fn names() -> impl Iterator<Item = &'static str> {
        Self::all().flat_map(|function| function.names.iter().copied())
    }

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|function| function.names.contains(&name))
    }

    pub(crate) fn check_constants(&self, arguments: &[Node]) -> Result<(), Reject> {
        let Some((index, check)) = self.checked else { return Ok(()) };
        match arguments.get(index) {
            Some(Node::Constant(value)) if !value.is_null() => check(value),
            _ => Ok(()),
        }
    }

    pub(crate) fn call(&self, arguments: &[Value]) -> Result<Value, Reject> {
        if !self.sees_null && arguments.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        (self.body)(arguments)
    }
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
