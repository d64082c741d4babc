//! Functions of text and lists. Positions count characters from 1.

use keyweir_state::Value;

use super::{AN_ARGUMENT, ANY, Function, MANY, MAX_RESULT_BYTES, NUMBER, TEXT, TRUTH, check_result_size, too_long};
use crate::Reject;
use crate::expression::convert::{equal, integer, is_not, text};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new(&["lower"], 1..=1, TEXT, |args| Ok(text(&args[0]).to_lowercase().into())),
    Function::new(&["upper"], 1..=1, TEXT, |args| Ok(text(&args[0]).to_uppercase().into())),
    Function::new(&["length", "char_length", "len"], 1..=1, NUMBER, length),
    Function::new(&["trim", "btrim"], 1..=2, TEXT, |args| Ok(trim(args, true, true))),
    Function::new(&["ltrim"], 1..=2, TEXT, |args| Ok(trim(args, true, false))),
    Function::new(&["rtrim"], 1..=2, TEXT, |args| Ok(trim(args, false, true))),
    Function::new(&["substring", "substr"], 2..=3, TEXT, substring),
    Function::new(&["left"], 2..=2, TEXT, left),
    Function::new(&["right"], 2..=2, TEXT, right),
    Function::new(&["lpad"], 2..=3, TEXT, |args| pad(args, true)),
    Function::new(&["rpad"], 2..=3, TEXT, |args| pad(args, false)),
    Function::new(&["replace"], 3..=3, TEXT, replace),
    Function::new(&["reverse"], 1..=1, TEXT, |args| Ok(Value::Text(text(&args[0]).chars().rev().collect()))),
    Function::new(&["||"], 2..=2, TEXT, append),
    Function::new(&["concat"], 1..=MANY, TEXT, |args| join("", args)).seeing_null(),
    Function::new(&["concat_ws"], 2..=MANY, TEXT, concat_with).seeing_null(),
    Function::new(&["strpos", "instr"], 2..=2, NUMBER, position),
    Function::new(&["starts_with"], 2..=2, TRUTH, |args| Ok(text(&args[0]).starts_with(&*text(&args[1])).into())),
    Function::new(&["ends_with"], 2..=2, TRUTH, |args| Ok(text(&args[0]).ends_with(&*text(&args[1])).into())),
    Function::new(&["contains"], 2..=2, TRUTH, contains),
    Function::new(&["split_part"], 3..=3, TEXT, split_part),
    Function::new(&["element_at"], 2..=2, ANY, element_at),
    Function::new(&["nullif"], 2..=2, AN_ARGUMENT, null_if).seeing_null().keeping_unit(2),
];

fn count(amount: usize) -> Value {
    Value::Number((amount as u64).into())
}

fn at_least_zero(amount: i64) -> usize {
    usize::try_from(amount).unwrap_or(0)
}

fn characters(whole: &str, skipped: usize, taken: usize) -> Value {
    Value::Text(whole.chars().skip(skipped).take(taken).collect())
}

fn length(args: &[Value]) -> Result<Value, Reject> {
    Ok(count(match &args[0] {
        Value::List(items) => items.len(),
        other => text(other).chars().count(),
    }))
}

fn trim(args: &[Value], at_start: bool, at_end: bool) -> Value {
    let (whole, unwanted) = (text(&args[0]), args.get(1).map(text));
    let is_unwanted =
        |character: char| unwanted.as_ref().map_or(character.is_whitespace(), |set| set.contains(character));
    let rest = if at_start { whole.trim_start_matches(is_unwanted) } else { &whole };
    if at_end { rest.trim_end_matches(is_unwanted).into() } else { rest.into() }
}

fn substring(args: &[Value]) -> Result<Value, Reject> {
    let start = integer(&args[1])?.saturating_sub(1);
    let end = match args.get(2) {
        Some(length) if integer(length)? < 0 => return Err(is_not(length, "a length")),
        Some(length) => at_least_zero(start.saturating_add(integer(length)?)),
        None => usize::MAX,
    };
    Ok(characters(&text(&args[0]), at_least_zero(start), end - at_least_zero(start)))
}

/// How many characters `left` and `right` keep: a negative amount says how many they drop.
fn kept(whole: &str, amount: &Value) -> Result<usize, Reject> {
    let amount = integer(amount)?;
    Ok(at_least_zero(if amount < 0 { whole.chars().count() as i64 + amount } else { amount }))
}

fn left(args: &[Value]) -> Result<Value, Reject> {
    let whole = text(&args[0]);
    Ok(characters(&whole, 0, kept(&whole, &args[1])?))
}

fn right(args: &[Value]) -> Result<Value, Reject> {
    let whole = text(&args[0]);
    Ok(characters(&whole, whole.chars().count().saturating_sub(kept(&whole, &args[1])?), usize::MAX))
}

fn pad(args: &[Value], at_start: bool) -> Result<Value, Reject> {
    let (whole, width) = (text(&args[0]), at_least_zero(integer(&args[1])?));
    if width > MAX_RESULT_BYTES {
        return Err(too_long());
    }
    let filler = args.get(2).map_or(" ".into(), text);
    let padding = filler.chars().cycle().take(width.saturating_sub(whole.chars().count()));
    let kept = whole.chars().take(width);
    Ok(Value::Text(if at_start { padding.chain(kept).collect() } else { kept.chain(padding).collect() }))
}

fn replace(args: &[Value]) -> Result<Value, Reject> {
    let (whole, old, new) = (text(&args[0]), text(&args[1]), text(&args[2]));
    if old.is_empty() {
        return Ok(whole.as_ref().into());
    }
    if whole.matches(&*old).count().saturating_mul(new.len()) > MAX_RESULT_BYTES {
        return Err(too_long());
    }
    Ok(whole.replace(&*old, &new).into())
}

fn append(args: &[Value]) -> Result<Value, Reject> {
    let [Value::Bytes(first), Value::Bytes(second)] = args else { return join("", args) };
    Ok([&**first, &**second].concat().into())
}

pub(super) fn join(separator: &str, parts: &[Value]) -> Result<Value, Reject> {
    let mut joined = compact_str::CompactString::default();
    for (index, part) in parts.iter().filter(|part| !part.is_null()).enumerate() {
        joined.push_str(if index == 0 { "" } else { separator });
        joined.push_str(&text(part));
        check_result_size(joined.len())?;
    }
    Ok(Value::Text(joined))
}

fn concat_with(args: &[Value]) -> Result<Value, Reject> {
    if args[0].is_null() { Ok(Value::Null) } else { join(&text(&args[0]), &args[1..]) }
}

fn position(args: &[Value]) -> Result<Value, Reject> {
    let whole = text(&args[0]);
    Ok(count(whole.find(&*text(&args[1])).map_or(0, |start| whole[..start].chars().count() + 1)))
}

fn contains(args: &[Value]) -> Result<Value, Reject> {
    Ok(Value::Bool(match &args[0] {
        Value::List(items) => items.iter().any(|item| equal(item, &args[1])),
        other => text(other).contains(&*text(&args[1])),
    }))
}

/// The index of the item at `position` among `length`: 1 is the first, and -1 the last.
fn index_of(position: &Value, length: usize) -> Result<Option<usize>, Reject> {
    match integer(position)? {
        0 => Err(is_not(position, "a position: the first is 1, and the last is -1")),
        from_start @ 1.. => Ok(usize::try_from(from_start - 1).ok()),
        from_end => Ok(usize::try_from(length as i64 + from_end).ok()),
    }
}

fn split_part(args: &[Value]) -> Result<Value, Reject> {
    let (whole, separator) = (text(&args[0]), text(&args[1]));
    let (mut characters, position) = (separator.chars(), integer(&args[2])?);
    if let (Some(only), None, Ok(from_start @ 1..)) = (characters.next(), characters.next(), usize::try_from(position))
    {
        return Ok(whole.split([only]).nth(from_start - 1).unwrap_or("").into());
    }
    let parts: Vec<&str> = if separator.is_empty() { vec![&whole] } else { whole.split(&*separator).collect() };
    Ok(index_of(&args[2], parts.len())?.and_then(|index| parts.get(index).copied()).unwrap_or("").into())
}

fn element_at(args: &[Value]) -> Result<Value, Reject> {
    let element = match &args[0] {
        Value::List(items) => index_of(&args[1], items.len())?.and_then(|index| items.get(index)),
        Value::Object(_) => args[0].field(&text(&args[1])),
        other => return Err(is_not(other, "a list or an object")),
    };
    Ok(element.cloned().unwrap_or_default())
}

fn null_if(args: &[Value]) -> Result<Value, Reject> {
    Ok(if equal(&args[0], &args[1]) { Value::Null } else { args[0].clone() })
}
