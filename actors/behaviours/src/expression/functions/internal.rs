//! The functions that other forms are lowered to. No expression can name them.

use compact_str::CompactString;
use keyweir_state::Value;

use super::text::join;
use super::{AN_ARGUMENT, ANY, Function, MANY, TEXT};
use crate::Reject;
use crate::coercion::sort_value;
use crate::expression::convert::text;
use crate::expression::keys::missing_key;
use crate::expression::order::SortOrder;

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new(&["$sort_value"], 1..=1, ANY, |args| Ok(sort_value(&args[0]).into_owned())),
    Function::new(&["$join"], 2..=2, TEXT, |args| join(&text(&args[1]), items(&args[0]))),
    Function::new(&["$ranked"], 2..=MANY, ANY, ranked).seeing_null(),
    Function::new(&["$in_order"], 2..=2, ANY, in_order),
    Function::new(&["$key"], 2..=2, AN_ARGUMENT, key).seeing_null(),
    Function::new(&["$object"], 2..=MANY, ANY, object).seeing_null(),
    Function::new(&["$with"], 3..=3, ANY, with).seeing_null(),
    Function::new(&["$without"], 1..=MANY, ANY, without),
    Function::new(&["$record"], 1..=MANY, ANY, record).seeing_null(),
    Function::new(&["$only"], 2..=MANY, ANY, only).seeing_null(),
];

fn fields(object: &Value) -> &[(CompactString, Value)] {
    if let Value::Object(fields) = object { fields } else { &[] }
}

/// A stage's key, given with its name.
fn key(args: &[Value]) -> Result<Value, Reject> {
    if args[0].is_null() { Err(missing_key(&text(&args[1]))) } else { Ok(args[0].clone()) }
}

/// A column that names no table, given with its name and then its value in each table that may have it.
fn only(args: &[Value]) -> Result<Value, Reject> {
    let mut values = args[1..].iter().filter(|value| !value.is_null());
    let Some(first) = values.next() else { return Ok(Value::Null) };
    if values.all(|other| sort_value(other) == sort_value(first)) {
        return Ok(first.clone());
    }
    Err(Reject::new(format_args!("`{0}` is in more than one table; say which, as in `t.{0}`", text(&args[0]))))
}

/// An object of names and values in turn.
fn object(args: &[Value]) -> Result<Value, Reject> {
    Ok(Value::Object(args.as_chunks().0.iter().map(|[name, value]| (text(name).into(), value.clone())).collect()))
}

/// An object with another value in one of its fields.
fn with(args: &[Value]) -> Result<Value, Reject> {
    let changed = text(&args[1]);
    let field =
        |(name, old): &(CompactString, Value)| (name.clone(), if *name == changed { &args[2] } else { old }.clone());
    Ok(Value::Object(fields(&args[0]).iter().map(field).collect()))
}

fn without(args: &[Value]) -> Result<Value, Reject> {
    let is_kept = |(name, _): &&(CompactString, Value)| args[1..].iter().all(|other| *name != text(other));
    Ok(Value::Object(fields(&args[0]).iter().filter(is_kept).cloned().collect()))
}

/// The fields of several objects. A name that is taken gets a number, as in `ts_1`.
fn record(args: &[Value]) -> Result<Value, Reject> {
    let mut all = fields(&args[0]).to_vec();
    for (name, value) in args[1..].iter().flat_map(fields) {
        let mut names = [name.clone()].into_iter().chain((1..).map(|turn| format!("{name}_{turn}").into()));
        let free = names.find(|name| all.iter().all(|(taken, _)| taken != name)).expect("there are endlessly many");
        all.push((free, value.clone()));
    }
    Ok(Value::Object(all.into()))
}

fn items(list: &Value) -> &[Value] {
    if let Value::List(items) = list { items } else { &[] }
}

/// What a value is ordered by, and then the value. It is NULL if the value is.
fn ranked(args: &[Value]) -> Result<Value, Reject> {
    let ranks = args[1..].iter().map(|rank| sort_value(rank).into_owned());
    Ok(if args[0].is_null() { Value::Null } else { Value::List(ranks.chain([args[0].clone()]).collect()) })
}

/// The values of a list that [`ranked`] made, in the order that the second argument spells.
fn in_order(args: &[Value]) -> Result<Value, Reject> {
    let order = SortOrder::of_value(&args[1]);
    let mut entries: Vec<_> = items(&args[0]).iter().filter_map(|entry| items(entry).split_last()).collect();
    entries.sort_by(|(_, left), (_, right)| order.compare(left, right));
    Ok(Value::List(entries.into_iter().map(|(value, _)| value.clone()).collect()))
}
