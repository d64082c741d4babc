use keyweir_state::{Row, Timestamp, Value};
use serde::Deserialize;

use super::{Message, MessageFormat, pack, text_of, unpack};
use crate::ConnectorError;
use crate::format::{self, Decoder, Encoding, Format, Head, Syntax, Table, TimeSettings};
use crate::rows;
use crate::testing::Taken;

fn decode<T: Send + 'static>(format: MessageFormat<T>, messages: Vec<Message>) -> Taken<T> {
    let mut taken = Taken::default();
    format.check().unwrap();
    format.chunk(messages, Vec::new()).records.decode(&mut taken);
    taken
}

fn numbered<const N: usize>(payloads: [&[u8]; N]) -> Vec<Message> {
    (10..).step_by(10).zip(payloads).map(|(position, payload)| Message::new(position, payload)).collect()
}

fn spelt(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|row| row.iter().map(Value::to_json).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn each_message_is_one_record_at_its_own_position() {
    let payloads: [&[u8]; 6] = [b"{\n  \"a\": 1\r\n}\n", b"", b"\xff", b"{\"a\":2}\n{\"a\":3}", b"oops", b"{\"a\":4}"];
    let taken = decode(MessageFormat::json(rows().field("a")), numbered(payloads));
    assert_eq!(spelt(&taken.events), ["1", "4"]);
    assert_eq!(taken.positions, [10, 60]);
    assert_eq!(taken.rejects.iter().map(|(position, _)| *position).collect::<Vec<_>>(), [30, 40, 50]);
    assert!(taken.notes[0].contains("tombstones"), "{:?}", taken.notes);
}

#[test]
fn payloads_are_in_the_encoding_of_their_mark_or_of_the_format() {
    let payloads: [&[u8]; 2] = [b"{\"a\":\"\xe9\"}", "\u{feff}{\"a\":\"é\"}".as_bytes()];
    let in_utf_8 = decode(MessageFormat::json(rows().field("a")), numbered(payloads));
    assert!(in_utf_8.positions == [20] && in_utf_8.rejects[0].1.contains("set `encoding`"), "{in_utf_8:?}");
    let stated = MessageFormat::json(
        rows()
            .field("a")
            .settings(format::FormatSettings { encoding: "latin1".parse().unwrap(), ..Default::default() }),
    );
    assert_eq!(spelt(&decode(stated.clone(), numbered(payloads)).events), ["\"é\""; 2]);
    assert_eq!(keyweir_state::redo::scope(true, || decode(stated, numbered(payloads))).positions, [20]);
}

#[test]
fn a_field_that_no_message_has_is_reported() {
    let format = MessageFormat::json(rows().field("price").field("prize").key("_key"));
    let missing = decode(format.clone(), numbered([b"{}", b"{\"price\":\n1}"])).missing_fields.unwrap();
    let warning = "warning: no record so far has the field `prize`; the fields seen are price";
    assert_eq!(missing.into_values().collect::<Vec<_>>(), [warning]);
    let missing = decode(format, numbered([b"{\"price\":1,\"prize\":2}"])).missing_fields;
    assert_eq!(missing, Some(Default::default()));
}

#[test]
fn attributes_are_fields_only_where_they_are_named() {
    let time = Timestamp::from_millis(1_700_000_000_123);
    let message = |payload: &str| Message::new(0, payload).at(time).with("_key", "007").with_header("group", "g\"1");
    let messages = vec![message(r#"{"_key":"forged","_id":5}"#), message("{ }")];
    let format = rows().key("_key").field("_headers.group").field("_headers.other").field("_id");
    let taken = decode(MessageFormat::json(format.time("_time", TimeSettings::new())), messages.clone());
    assert_eq!(spelt(&taken.events), [r#""007" "g\"1" null 5"#, r#""007" "g\"1" null null"#]);
    assert_eq!(taken.times, [time, time]);

    let whole = decode(MessageFormat::json(rows().record()), messages);
    assert_eq!(spelt(&whole.events), [r#"{"_key":"forged","_id":5}"#, "{}"]);
}

#[test]
fn a_struct_takes_attributes_by_name() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Visit {
        page: String,
        #[serde(rename = "_headers.user")]
        user: Option<u32>,
    }
    let visit = |user| Visit { page: "home".to_owned(), user };
    let pair = |payload: &str| vec![Message::new(0, payload).with_header("user", "7"), Message::new(1, payload)];
    let json = decode(MessageFormat::json(format::json::<Visit>()), pair(r#"{"page":"home"}"#));
    assert_eq!(json.events, [visit(Some(7)), visit(None)]);
    let csv = decode(MessageFormat::csv(format::csv::<Visit>(), ["page"]), pair("home"));
    assert_eq!(csv.events, json.events);
}

#[test]
fn a_row_of_csv_must_fit_its_columns() {
    let format = MessageFormat::csv(rows().field("b"), ["a", "b"]);
    let taken = decode(format, numbered([b"1,2\n", b"1", b"1,2,3", b"1,2\n3,4", b"1,\"x\ny\""]));
    assert_eq!(spelt(&taken.events), ["2", r#""x\ny""#]);
    assert_eq!(taken.rejects.iter().map(|(position, _)| *position).collect::<Vec<_>>(), [20, 30, 40]);
}

#[test]
fn a_format_that_chooses_its_fields_sees_each_shape_of_message() {
    struct Prices;

    impl Format for Prices {
        type Event = String;

        fn describe(&self) -> String {
            "prices".to_owned()
        }

        fn decoder(&self, head: &Head<'_>) -> Result<Box<dyn Decoder<String>>, ConnectorError> {
            let mut table = Table::new(head, None, |_| false);
            let found = table.position("price").or(table.position("p"));
            let column = table.column_at(found.ok_or_else(|| ConnectorError::invalid("no price"))?);
            Ok(table.decoder(move |record| Ok(record.decimal(&column)?.to_string())))
        }
    }
    let messages = numbered([br#"{"ping":0}"#, br#"{"p":1}"#, br#"{"p":2}"#, br#"{"price":3}"#, br#"{"p":4}"#]);
    let taken = decode(MessageFormat::json(Prices), messages);
    assert_eq!(taken.events, ["1", "2", "3", "4"]);
    assert_eq!(taken.rejects, [(10, "no price".to_owned())]);
}

#[test]
fn a_function_gets_binary_payloads() {
    let format = MessageFormat::custom(|message| match message.payload() {
        [byte] => Ok((*byte, message.attribute("_key"))),
        _ => Err("too long".to_owned()),
    });
    let taken = decode(format, vec![Message::new(1, [0xff]).with("_key", text_of(&[0, 0xfe])), Message::new(2, "ab")]);
    assert_eq!(taken.events, [(0xff, Some("0x00fe".to_owned()))]);
    assert_eq!(taken.rejects, [(2, "too long".to_owned())]);
}

#[test]
fn a_result_keeps_its_key_and_has_no_line_end() {
    let result: Value = serde_json::from_str(r#"{"a":1,"b":"x,y"}"#).unwrap();
    let cases = [(None, Syntax::JsonLines, r#"{"a":1,"b":"x,y"}"#), (Some(&b""[..]), Syntax::Csv, r#"1,"x,y""#)];
    for (key, syntax, payload) in cases {
        let mut bytes = Vec::new();
        pack(key, &mut bytes).unwrap();
        Encoding::new(syntax).encode_message(&result, &mut bytes).unwrap();
        assert_eq!(unpack(&bytes).unwrap(), (key, payload.as_bytes()));
    }
    assert!(unpack(&[1, 9, 0, 0, 0]).is_err());
}

#[test]
fn a_row_of_csv_may_have_a_stated_delimiter() {
    let format = MessageFormat::csv(format::csv::<(String, u8)>().delimiter(';'), ["a", "b"]);
    assert_eq!(decode(format, vec![Message::new(1, "x,y;2")]).events, [("x,y".to_owned(), 2)]);
}
