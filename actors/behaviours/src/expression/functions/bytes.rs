//! Functions of bytes.

use keyweir_state::Value;

use super::{BYTES, Function, NUMBER, TEXT};
use crate::Reject;
use crate::expression::convert::{bytes, integer, is_not, text};

pub(super) static FUNCTIONS: &[Function] = &[
    Function::new(&["octet_length"], 1..=1, NUMBER, |args| Ok((bytes(&args[0])?.len() as i64).into())),
    Function::new(&["encode"], 1..=1, BYTES, |args| Ok(text(&args[0]).into_owned().into_bytes().into())),
    Function::new(&["decode"], 1..=1, TEXT, decode),
    Function::new(&["hex", "to_hex"], 1..=1, TEXT, to_hex),
    Function::new(&["unhex", "from_hex"], 1..=1, BYTES, from_hex),
];

fn decode(args: &[Value]) -> Result<Value, Reject> {
    str::from_utf8(&bytes(&args[0])?).map(Value::from).map_err(|_| is_not(&args[0], "UTF-8"))
}

fn to_hex(args: &[Value]) -> Result<Value, Reject> {
    Ok(Value::from(match &args[0] {
        Value::Bytes(bytes) => hex::encode_upper(&**bytes),
        number @ Value::Number(_) => format!("{:X}", integer(number)?),
        other => hex::encode_upper(text(other).as_bytes()),
    }))
}

fn from_hex(args: &[Value]) -> Result<Value, Reject> {
    let digits = text(&args[0]);
    let even = "0".repeat(digits.len() % 2) + &digits;
    hex::decode(even).map(Value::from).map_err(|_| is_not(&args[0], "hexadecimal"))
}
