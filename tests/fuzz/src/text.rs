//! Records, and the times and numbers in them.

use std::collections::BTreeMap;

use keyweir::format::{self, Block, Format, Head, Syntax, TimeSettings, TimeUnit};
use keyweir::{Decimal, Origin, Records, Span, TimeZone, Timestamp};
use keyweir_connectors::{rows, tidy_lines};
use keyweir_state::Value;
use keyweir_trading::{ColumnChoices, TradeFormat};
use serde::Deserialize;
use serde::de::IgnoredAny;

pub const RECORDS: &[&str] = &[
    "{\"a\":1,\"b\":\"x\",\"c\":2.50}\n{\"a\":22,\"b\":\"y\",\"c\":0.5}\n{\"a\":3,\"b\":\"\",\"c\":7}\n\
     {\"c\":-1e3, \"a\":{\"b\":[true,null,\"\\u00e9\\n\"]}}\r\n{\"b\":\"a text that is long enough to fill a window of marks\"}\n",
    "sep=;\nReport\nsymbol;time;price;qty\n\"A\"\"B\";13.03.2025 14:05;1.234,5;2\n\"two\nlines\"; 1741874709 ;€7;(3)\r\n;;;\n",
    "a,b,c\n1,x,2.5\n007,\"y\",\n\u{feff}a,b,c\n",
    "1,4261.48,0.1,426.148,1502942428322,True,True\n",
];
pub const TIMES: &[&str] = &[
    "2025-03-13T14:05:09.25+01:00",
    "13/03/2025 2:05:09 PM\n14.03.25 14.05",
    "March 13, 2025, 2:05:09 pm UTC\n13-MAR-25",
    "20250313 140509\n20250313140509123\n1741874709.25\n45729.5",
    "%d/%m/%Y %H:%M\n13/03/2025 14:05",
    "-1h30m",
    "Europe/Berlin",
];
pub const NUMBERS: &[&str] =
    &["1234.50\n-1.2e-7", "1.234,5\n(7,25 €)", "1 234\n$1,234.5-", "99999999999999999999999999999999999999\n.3"];

/// The events by their lines, and how many records were rejected.
struct Taken<T>(BTreeMap<u64, T>, usize);

impl<T> Records<T> for Taken<T> {
    fn event(&mut self, origin: &Origin<'_>, event: T) {
        assert!(self.0.insert(origin.position, event).is_none(), "two records have one position");
    }

    fn reject(&mut self, _: &Origin<'_>, cause: &str) {
        assert!(!cause.is_empty() && cause.len() < 8000, "a cause is empty, or quotes too much");
        self.1 += 1;
    }

    fn note(&mut self, _: &str) {}
}

fn decode<F: Format>(format: &F, text: &str) -> Taken<F::Event> {
    let mut taken = Taken(BTreeMap::new(), 0);
    if let Ok(decoder) = format.decoder(&Head::new("input", text, true)) {
        decoder.decode(&Block::new(text, 1), &mut taken);
    }
    taken
}

#[derive(Deserialize)]
#[expect(dead_code)]
struct Typed {
    a: Option<Decimal>,
    b: Option<String>,
    c: Option<Value>,
    time: Option<Timestamp>,
}

pub fn records(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let text = &*tidy_lines(text);
    decode(&rows().record().key("b").field("a.b"), text);
    decode(&if input.len().is_multiple_of(2) { format::json::<Typed>() } else { format::csv() }, text);
    let (columns, times) = (ColumnChoices::default(), TimeSettings::new());
    decode(
        &TradeFormat {
            layout: Default::default(),
            columns,
            encoding: Default::default(),
            times,
            decimal_mark: None,
            default_symbol: "A".to_owned(),
        },
        text,
    );

    // With no number to read, a line is taken just if serde_json takes it.
    let objects = decode(&rows().syntax(Syntax::JsonLines), text).0;
    let fields = decode(&rows().field("b").syntax(Syntax::JsonLines), text).0;
    for (number, line) in (1..).zip(text.split('\n')) {
        let is_object = line.trim_start().starts_with('{') && serde_json::from_str::<IgnoredAny>(line).is_ok();
        let is_shallow = line.matches(['[', '{']).count() < 128;
        assert!(objects.contains_key(&number) == is_object || is_object && !is_shallow, "{line:?}");
        if let (Some(row), Ok(record)) = (fields.get(&number), serde_json::from_str::<serde_json::Value>(line)) {
            let text = if let Value::Text(text) = &row[0] { Some(text.as_str()) } else { None };
            assert_eq!((text, row[0].is_null()), (record["b"].as_str(), record["b"].is_null()), "{line:?}");
        }
    }
}

pub fn times(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    if let Ok(time) = text.parse::<Timestamp>() {
        assert_eq!(time.to_string().parse(), Ok(time));
    }
    if let Ok(span) = Span::parse_signed(text) {
        assert_eq!(Span::parse_signed(&span.to_string()).map(Span::to_duration), Ok(span.to_duration()));
    }
    let (first, rest) = text.split_once('\n').unwrap_or((text, ""));
    let usual = TimeSettings::new().zone(first.parse::<TimeZone>().unwrap_or_default());
    let settings =
        [(usual.clone(), text), (usual.clone().unit(TimeUnit::Spreadsheet), text), (usual.format(first), rest)];
    for (settings, cells) in settings {
        decode(&rows().time("t", settings), &format!("sep=|\nt\n{cells}"));
    }
}

pub fn numbers(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    decode(&rows().field("n"), &format!("sep=;\nn\n{text}"));
    let numbers: Vec<(&str, Decimal)> =
        text.lines().take(2).filter_map(|line| Some((line, line.parse().ok()?))).collect();
    for (text, number) in &numbers {
        assert_eq!(number.to_string().parse(), Ok(*number));
        let float: f64 = text.parse().expect("a decimal's text is a float's");
        assert!((float - number.to_f64()).abs() <= (float.abs() * f64::EPSILON).max(1e-255), "{text}");
    }
    let [(_, left), (_, right)] = numbers[..] else { return };
    if let Some(difference) = left.checked_sub(right) {
        assert_eq!((difference.cmp(&Decimal::ZERO), left < right), (left.cmp(&right), difference.is_negative()));
        // Rounding takes places away.
        if difference.scale() == left.scale().max(right.scale()) {
            assert_eq!(difference.checked_add(right), Some(left));
        }
    }
    let is_unrounded = |product: &Decimal| product.scale() == left.scale() + right.scale();
    if let Some(product) = left.checked_mul(right).filter(|product| is_unrounded(product) && !right.is_zero()) {
        assert_eq!((product.checked_div(right), product == Decimal::ZERO), (Some(left), left.is_zero()));
    }
    assert!(left.checked_rem(right).is_none_or(|rest| rest.abs() < right.abs()));
}
