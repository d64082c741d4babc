use super::definition::Definition;
use super::{Schemas, avro, protobuf};
use crate::format::json_value;

const AVRO: &str = r#"{"type": "record", "name": "A", "fields": [
    {"name": "n", "type": "long"},
    {"name": "price", "type": ["null", {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}]},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-micros"}},
    {"name": "side", "type": {"type": "enum", "name": "Side", "symbols": ["BUY", "SELL"]}},
    {"name": "tags", "type": {"type": "map", "values": {"type": "array", "items": "string"}}},
    {"name": "next", "type": ["null", "A"], "default": null}]}"#;
const PROTOBUF: &str = r#"syntax = "proto3"; import "google/protobuf/timestamp.proto";
    message A { int64 n = 1; optional double price = 2; google.protobuf.Timestamp at = 3; Side side = 4;
        map<string, int32> tags = 5; A next = 6; }
    enum Side { BUY = 0; SELL = 1; }"#;
const START: &str = r#"{"n":-7,"price":12.5,"at":"2025-03-13T14:05:09.000001Z","side":"SELL""#;

fn definition(text: &str) -> Definition {
    Definition { text: text.to_owned(), references: Vec::new() }
}

fn encode(schemas: &Schemas, schema: &str, json: &str) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    schemas.compile(&definition(schema), None)?.encoder()?(&json_value(json)?, &mut bytes)?;
    Ok(bytes)
}

fn decode(schemas: &Schemas, schema: &str, bytes: &[u8]) -> Result<String, String> {
    Ok(schemas.compile(&definition(schema), None)?.decoder()?(bytes)?.to_json())
}

#[test]
fn values_come_back_exactly_and_a_misfit_names_its_field() {
    for (schemas, schema, tags) in [(avro(), AVRO, r#"{"a":["é"],"b":[]}"#), (protobuf(), PROTOBUF, r#"{"a":1,"b":0}"#)]
    {
        let json = format!(r#"{START},"tags":{tags},"next":null}}"#);
        let bytes = encode(&schemas, schema, &json).unwrap();
        assert_eq!(decode(&schemas, schema, &bytes).unwrap(), json);
        assert!(decode(&schemas, schema, &bytes[..bytes.len() - 1]).is_err());
        for (right, wrong, words) in [("-7", "0.5", "n: "), ("SELL", "HOLD", "side: "), ("next", "last", "no field")] {
            let cause = encode(&schemas, schema, &json.replace(right, wrong)).unwrap_err();
            assert!(cause.contains(words), "{cause}");
        }
    }
}

#[test]
fn a_message_or_a_schema_that_is_too_deep_or_claims_too_much_is_refused() {
    let chain = r#"{"type": "record", "name": "A", "fields": [{"name": "next", "type": ["null", "A"]}]}"#;
    assert!(decode(&avro(), chain, &[vec![2; 8], vec![0]].concat()).is_ok());
    assert!(decode(&avro(), chain, &[vec![2; 500_000], vec![0]].concat()).is_err());
    let itself = r#"{"type": "record", "name": "A", "fields": [{"name": "next", "type": "A"}]}"#;
    assert!(decode(&avro(), itself, &[]).is_err());
    let nulls = r#"{"type": "array", "items": {"type": "array", "items": "null"}}"#;
    let million = [0x80, 0x89, 0x7a, 0];
    assert!(decode(&avro(), nulls, &[&[0xd0, 0x0f], &million.repeat(1000)[..], &[0]].concat()).is_err());
    assert!(decode(&avro(), r#""string""#, &[0xfe, 0xff, 0xff, 0xff, 0xff, 0x0f]).is_err());
    assert!(decode(&avro(), &r#"{"type": "array", "items": "#.repeat(10_000), &[]).is_err());
    assert!(decode(&protobuf(), &"message A { ".repeat(10_000), &[]).is_err());
    assert!(decode(&protobuf(), PROTOBUF, &[0x3b; 100_000]).is_err());
}
