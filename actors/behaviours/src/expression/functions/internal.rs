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
    Function::new(&["$object"], 2..=MANY, ANY, |args| Ok(object(&mut args.to_vec()))).reshaping(object),
    Function::new(&["$with"], 3..=3, ANY, |args| Ok(with(&mut args.to_vec()))).reshaping(with),
    Function::new(&["$without"], 1..=MANY, ANY, |args| Ok(without(&mut args.to_vec()))).reshaping(without),
    Function::new(&["$record"], 1..=MANY, ANY, |args| Ok(record(&mut args.to_vec()))).reshaping(record),
    Function::new(&["$only"], 2..=MANY, ANY, only).seeing_null(),
];

fn take_fields(object: &mut Value) -> Vec<(CompactString, Value)> {
    if let Value::Object(fields) = std::mem::take(object) { fields.into() } else { Vec::new() }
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
fn object(args: &mut [Value]) -> Value {
    let field = |[name, value]: &mut [Value; 2]| match std::mem::take(name) {
        Value::Text(name) => (name, std::mem::take(value)),
        name => (text(&name).into(), std::mem::take(value)),
    };
    Value::Object(args.as_chunks_mut().0.iter_mut().map(field).collect())
}

/// An object with another value in one of its fields.
fn with(args: &mut [Value]) -> Value {
    let (mut fields, changed) = (take_fields(&mut args[0]), text(&args[1]));
    fields.iter_mut().filter(|(name, _)| *name == changed).for_each(|(_, old)| old.set(&args[2]));
    Value::Object(fields.into())
}

fn without(args: &mut [Value]) -> Value {
    if args[0].is_null() {
        return Value::Null;
    }
    let mut fields = take_fields(&mut args[0]);
    fields.retain(|(name, _)| args[1..].iter().all(|other| *name != text(other)));
    Value::Object(fields.into())
}

/// The fields of several objects. A name that is taken gets a number, as in `ts_1`.
fn record(args: &mut [Value]) -> Value {
    let count = args.iter().map(|it| if let Value::Object(fields) = it { fields.len() } else { 0 }).sum();
    let mut all = Vec::with_capacity(count);
    all.append(&mut take_fields(&mut args[0]));
    let first_count = all.len();
    args[1..].iter_mut().for_each(|object| all.append(&mut take_fields(object)));
    for index in first_count..count {
        let is_free =
            |name: &CompactString| all[..index].iter().all(|(taken, _)| taken.len() != name.len() || taken != name);
        let name = &all[index].0;
        if !is_free(name) {
            let free = (1..).map(|turn| format!("{name}_{turn}").into()).find(is_free);
            all[index].0 = free.expect("there are endlessly many");
        }
    }
    Value::Object(all.into())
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
