//! Turns state and events into values that a person can read.

use keyweir_state::codec::Data;
use keyweir_state::keyed::OWN_SLOT;
pub use keyweir_state::object;
use keyweir_state::{Timestamp, Value};
use serde::Serialize;

use crate::{Context, Reject};

/// A value's human-readable serde form, with exact numbers.
pub fn to_value<T: Serialize + ?Sized>(value: &T) -> Value {
    Value::of(value).unwrap_or_else(|cause| failure(&cause))
}

/// A result, or why there is none.
pub(crate) fn outcome<T: Serialize>(result: Result<T, Reject>) -> Value {
    result.map_or_else(|cause| failure(&cause), |value| to_value(&value))
}

pub(crate) fn failure(cause: &dyn std::fmt::Display) -> Value {
    object([("error", cause.to_string().into())])
}

/// The open windows of a key, each with its bounds and what its events make so far.
pub(crate) fn windows(open: impl IntoIterator<Item = ((Timestamp, Timestamp), Value)>) -> Value {
    let window = |((start, end), value): ((Timestamp, Timestamp), Value)| {
        object([("window_start", start.into()), ("window_end", end.into()), ("value", value)])
    };
    let open: Box<[Value]> = open.into_iter().map(window).collect();
    if open.is_empty() { Value::Null } else { object([("windows", Value::List(open))]) }
}

/// A key's own state alone, or with its other slots if it has any.
pub(crate) fn slots<State: Data + Default, Output>(slots: &[i64], context: &mut Context<'_, State, Output>) -> Value {
    let own = to_value(&context.peek_state());
    let others = slots.iter().filter(|slot| **slot != OWN_SLOT);
    let others: Vec<_> = others.map(|slot| (slot.to_string(), to_value(&context.peek_at(*slot)))).collect();
    if others.is_empty() { own } else { object([("state", own), ("slots", object(others))]) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use keyweir_state::Decimal;

    use super::*;

    #[derive(Serialize)]
    enum Shape {
        Dot,
        Circle(f64),
        Line(u8, u8),
        Box { side: u128 },
    }

    #[test]
    fn any_serde_type_is_shown_with_exact_numbers() {
        let price: Decimal = "0.1234567890123456789".parse().unwrap();
        let shapes = [Shape::Dot, Shape::Circle(f64::NAN), Shape::Line(1, 2), Shape::Box { side: u128::MAX }];
        let value = (price, Timestamp::from_seconds(1), BTreeMap::from([((1, 'a'), Some(1.5))]), shapes);
        let expected = concat!(
            r#"[0.1234567890123456789,"1970-01-01T00:00:01Z",{"[1,\"a\"]":1.5},"#,
            r#"["Dot",{"Circle":"NaN"},{"Line":[1,2]},{"Box":{"side":"340282366920938463463374607431768211455"}}]]"#
        );
        assert_eq!(to_value(&value).to_json(), expected);
    }
}
