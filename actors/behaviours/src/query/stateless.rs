//! What a query's steps with no state need of a row.

use keyweir_state::{Place, Row, Timestamp, Value};

use super::OP;
use crate::expression::compiled::Compiled;
use crate::expression::convert::{is_not, time};
use crate::expression::{Expression, ExpressionError, RowLayout};
use crate::{Change, Reject};

/// What gives the items of `list` in a row of `input`. NULL has none.
pub fn items_of(
    list: &Expression,
    input: &RowLayout,
) -> Result<impl Fn(&[Value]) -> Result<Vec<Value>, Reject> + Send + Sync + use<>, ExpressionError> {
    let list = Compiled::of_record(list, input)?;
    Ok(move |row: &[Value]| match list.value(row)? {
        Value::List(items) => Ok(items.into_vec()),
        Value::Null => Ok(Vec::new()),
        other => Err(list.failed(&is_not(&other, "a list"))),
    })
}

/// What gives `value` in a row of `input`, as a time.
pub fn times_of(
    value: &Expression,
    input: &RowLayout,
) -> Result<impl Fn(&[Value]) -> Result<Option<Timestamp>, Reject> + Send + Sync + use<>, ExpressionError> {
    let value = Compiled::of_record(value, input)?;
    Ok(move |row: &[Value]| match value.value(row)? {
        Value::Null => Ok(None),
        other => time(&other).map(Some).map_err(|cause| value.failed(&cause)),
    })
}

/// What makes a change of each row of a changelog with this `layout`.
pub fn signed(layout: &RowLayout) -> impl Fn(Row) -> Change<Row> + Send + Sync + use<> {
    let (op, deletion) = (layout.reader(OP), Value::from("delete"));
    move |row| match op.as_ref().is_some_and(|op| op.value(&row).is_ok_and(|op| *op == deletion)) {
        true => Change::Delete(row),
        false => Change::Insert(row),
    }
}

/// A place, as a value that sorts as places do.
pub fn place_value(place: &Place) -> Value {
    let Place { time, stream, key, position, ordinal } = place;
    let time = time.as_nanos().cast_unsigned() ^ 1 << 63;
    let parts: [&[u8]; 6] = [
        &time.to_be_bytes(),
        &stream.to_be_bytes(),
        key.as_str().as_bytes(),
        &[0, 0],
        &position.to_be_bytes(),
        &ordinal.to_be_bytes(),
    ];
    parts.concat().into()
}
