use std::collections::BTreeMap;

use fastrand::Rng;
use keyweir_state::{Decimal, Row, Timestamp, Value};
use serde::{Deserialize, Serialize};

use super::vectors::both_ways;
use super::*;
use crate::testing::Taken;
use crate::{RowFormat, rows};

fn decode<F: Format>(format: &F, text: &str) -> Taken<F::Event> {
    let mut taken = Taken::default();
    format.decoder(&Head::new("t", text, true)).unwrap().decode(&Block::new(text, 1), &mut taken);
    taken
}

fn shown(rows: &[Row]) -> Vec<String> {
    rows.iter().map(|row| Value::List(row.to_vec().into()).to_json()).collect()
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

const KEYS: [&str; 7] =
    ["a", "b", "\\u0061", "ab", "a_key_of_more_than_sixteen_1", "a_key_of_more_than_sixteen_2", "é"];

fn random_json(random: &mut Rng, depth: u32, out: &mut String) {
    let space = |random: &mut Rng| if random.u8(..12) == 0 { pick(random, &[" ", "\t", "  \r"]) } else { "" };
    *out += space(random);
    match if depth == 0 {
        0
    } else {
        random.u8(..if depth > 2 { 1 } else { 2 }) + random.u8(..8) + u8::from(depth > 2) * 2
    } {
        kind @ (0 | 1) => {
            out.push(if kind == 0 { '{' } else { '[' });
            for index in 0..random.usize(..5) {
                *out += if index > 0 { "," } else { "" };
                if kind == 0 {
                    // Mostly the same keys in the same order, so that predictions both hold and fail.
                    let key = if random.u8(..4) == 0 { pick(random, &KEYS) } else { KEYS[index * 2 % 7] };
                    *out += &format!("{}\"{key}\"{}:", space(random), space(random));
                }
                random_json(random, depth + 1, out);
            }
            *out += space(random);
            out.push(if kind == 0 { '}' } else { ']' });
        }
        2..=4 => {
            *out += pick(random, &["0", "-7", "12.50", "1234567890123", "1e3", "-2.5E-2", "true", "false", "null"])
        }
        _ => {
            let pieces =
                ["x", "long enough", "\\n", "\\\"", "\\\\", "\\u00e9", "\\ud83d\\ude00", "日本", "}", ",", "\\/"];
            *out += &format!("\"{}\"", (0..random.usize(..4)).map(|_| pick(random, &pieces)).collect::<String>());
        }
    }
    *out += space(random);
}

fn damage(random: &mut Rng, line: &str) -> String {
    let mut characters: Vec<char> = line.chars().collect();
    let at = random.usize(..characters.len());
    let junk = char::from(*random.choice(b"{}[]\",:\\0-.x \x01").unwrap());
    match random.u8(..4) {
        0 => characters.truncate(at + 1),
        1 => characters.insert(at, junk),
        2 => characters[at] = junk,
        _ => drop(characters.remove(at)),
    }
    characters.into_iter().collect()
}

#[test]
fn json_fields_agree_with_serde_json() {
    let mut random = Rng::with_seed(7);
    let line = |_| {
        let mut line = String::new();
        random_json(&mut random, 0, &mut line);
        if random.u8(..3) == 0 { damage(&mut random, &line) } else { line }
    };
    let lines: Vec<_> = (0..6000).map(line).collect();
    both_ways(|| check_against_serde_json(&lines));
}

/// Runs of lines have the same keys in the same order, or in any, which the scanner has a way of its own for.
#[test]
fn json_lines_that_are_alike_agree_with_serde_json() {
    let (mut random, mut keys, mut space, mut is_shuffled) = (Rng::with_seed(9), KEYS.to_vec(), "", false);
    let line = |_| {
        if random.u8(..40) == 0 {
            let more = ["b", "a:", "a_key_of_more_than_sixteen_3", "a_key_that_is_longer_than_a_window_1"];
            keys = KEYS.into_iter().chain(more).filter(|_| random.bool()).collect();
            (space, is_shuffled) = (pick(&mut random, &["", "", " "]), random.u8(..3) == 0);
        }
        if is_shuffled {
            random.shuffle(&mut keys);
        }
        let member = |key: &&str| {
            let mut value = match random.u8(..12) {
                0..4 => random.u64(..1 << 40).to_string(),
                4..7 => format!("{}.{:02}", random.u8(..), random.u8(..100)),
                7 => format!("1.5{}", "0".repeat(random.usize(25..35))),
                8..11 => format!("\"{}\"", "x".repeat(random.usize(..130))),
                _ => String::new(),
            };
            if value.is_empty() {
                random_json(&mut random, 1, &mut value);
            }
            format!("\"{key}\":{space}{value}")
        };
        let line = format!("{{{}}}{space}", keys.iter().map(member).collect::<Vec<_>>().join(&format!(",{space}")));
        if random.u8(..5) == 0 { damage(&mut random, &line) } else { line }
    };
    let lines: Vec<_> = (0..12_000).map(line).collect();
    both_ways(|| check_against_serde_json(&lines));
}

fn check_against_serde_json(lines: &[String]) {
    let fields = ["a", "b", KEYS[4], KEYS[5], "é", "a.a"];
    let format = fields.iter().fold(rows(), |format, field| format.field(*field)).syntax(Syntax::JsonLines);
    let taken = decode(&format, &lines.join("\n"));
    assert!(taken.events.len() > 4000 && taken.rejects.len() > 1000);
    assert_eq!(taken.events.len() + taken.rejects.len(), lines.iter().filter(|line| !line.trim().is_empty()).count());

    let found: BTreeMap<u64, &Row> = taken.positions.iter().copied().zip(&taken.events).collect();
    for (number, line) in (1..).zip(lines) {
        let is_object = serde_json::from_str::<serde::de::IgnoredAny>(line).is_ok() && line.trim().starts_with('{');
        let has_too_many_digits = taken.rejects.iter().any(|(at, cause)| *at == number && cause.contains("overflow"));
        assert_eq!(found.contains_key(&number) || has_too_many_digits, is_object, "{line}");
        // serde_json refuses to read half of a surrogate pair.
        let (Some(row), Ok(record)) = (found.get(&number), serde_json::from_str::<Value>(line)) else { continue };
        for (field, value) in fields.iter().zip(row.iter()) {
            let expected = field.split('.').try_fold(&record, Value::field).unwrap_or(&Value::Null);
            assert_eq!(value, expected, "{field} of {line}");
        }
    }
}

#[test]
fn csv_cells_agree_with_the_csv_crate() {
    let mut random = Rng::with_seed(8);
    for separator in [b',', b';', b'\t', b'|'] {
        let mut writer = ::csv::WriterBuilder::new()
            .delimiter(separator)
            .terminator(if random.bool() { ::csv::Terminator::CRLF } else { ::csv::Terminator::Any(b'\n') })
            .quote_style(if separator == b';' { ::csv::QuoteStyle::Always } else { ::csv::QuoteStyle::Necessary })
            .from_writer(Vec::new());
        writer.write_record(["a", "b", "c"]).unwrap();
        let pieces = ["x", "y z", "\"", ",", ";", "|", "x\ty", "x\ny", "x\r\ny", "é", "7"];
        let plain = ["x", "é", "7", &"long".repeat(20)];
        for _ in 0..500 {
            // Half of the rows need no quotes.
            let pieces = if random.bool() { &pieces[..] } else { &plain[..] };
            let mut cell = || (0..random.usize(..4)).map(|_| pick(&mut random, pieces)).collect::<String>();
            writer.write_record([cell(), cell() + ".", cell()]).unwrap();
        }
        let text = String::from_utf8(writer.into_inner().unwrap()).unwrap();

        let mut reader = ::csv::ReaderBuilder::new().delimiter(separator).from_reader(text.as_bytes());
        let expected: Vec<BTreeMap<String, String>> = reader.deserialize().map(Result::unwrap).collect();
        #[derive(Deserialize)]
        struct Cells {
            a: String,
            b: String,
            c: String,
        }
        both_ways(|| {
            let taken = decode(&csv::<Cells>(), &text);
            assert_eq!((taken.rejects, taken.events.len()), (vec![], 500));
            for (cells, expected) in taken.events.iter().zip(&expected) {
                assert_eq!([&cells.a, &cells.b, &cells.c], [&expected["a"], &expected["b"], &expected["c"]]);
            }
        });
    }
}

#[test]
fn a_csv_file_reads_the_same_however_it_was_saved() {
    let format = rows().field("name").field("price");
    for text in [
        "name,price\npear,1234.5\nfig,2\n",
        "Fruit, in stock\n\nName;Price\r\npear;1.234,5\r\n;\r\nfig;2\r\n;;;\r\n",
        "sep=|\nname|price\npear|1234,5\nname|price\nfig|2",
        "# Exported: 2025-03-03\nDetails,Values\nname,price,\npear,\"1,234.5\",\nfig,2,\n",
        "name \t price\n pear\u{a0}\t 1\u{a0}234,5\n\"fig\" \t \"2\"\n",
        "name,price\npear,$1234.5\nname,price\nfig,$2\n",
        "{\"price\":1234.5,\"name\":\"pear\"}\r\n\n{ \"name\": \"fig\", \"price\": 2 }",
    ] {
        let taken = decode(&format, text);
        assert_eq!(shown(&taken.events), [r#"["pear",1234.5]"#, r#"["fig",2]"#], "{text}");
        assert_eq!(taken.rejects, [], "{text}");
    }
}

#[test]
fn a_bad_row_is_one_reject_at_its_line() {
    let text = "a,b\n\"open,1\nx,2\n\"two\nlines\",3\ny,1,234\nz\n\"q\"r,4\nw,5\n";
    let taken = decode(&rows().field("b"), text);
    assert_eq!((shown(&taken.events).concat(), taken.positions), ("[2][3][5]".to_owned(), vec![3, 4, 9]));
    assert_eq!(taken.rejects.iter().map(|(line, _)| *line).collect::<Vec<_>>(), [2, 6, 7, 8]);
}

#[test]
fn rows_that_are_all_too_long_are_read_only_if_nothing_can_have_shifted() {
    let added = decode(&rows().field("price"), "price,side\n5,buy,0\n6,sell,0\n");
    assert!(added.events.len() == 2 && added.notes[0].starts_with("warning: "));
    assert_eq!(decode(&rows().field("price"), "price,side\n5,100.5,buy\n6,200.5,sell\n").rejects.len(), 2);
}

#[test]
fn csv_cells_keep_their_meaning_in_rows() {
    let taken = decode(&rows().key("v").record(), "v,id,tags,\n1.10,007,\"1,5\",\n7,12e345,a,\n");
    assert_eq!(
        shown(&taken.events),
        [r#"["1.10",{"v":1.1,"id":"007","tags":"1,5"}]"#, r#"[7,{"v":7,"id":"12e345","tags":"a"}]"#]
    );
}

#[test]
fn a_header_that_looks_like_a_title_costs_no_record() {
    for text in [",price\n0,1.5\n1,2\n", "price,\n1.5,0\n2,1\n", "price\n1,5\n2\n", "price\n1,5\n2,0\n"] {
        let taken = decode(&rows().field("price"), text);
        assert_eq!((shown(&taken.events).concat(), taken.notes), ("[1.5][2]".to_owned(), vec![]), "{text}");
    }
    for text in [",price\n0,1.5\n1,2\n", ",on\nann,yes\nbob,no\n", ",a,b\nx,y,z\nu,v,w\n", ",gain\n0,\n1,0.5\n"] {
        let taken = decode(&rows().record(), &[text, text.lines().last().unwrap()].concat());
        assert_eq!((taken.positions, taken.notes), (vec![2, 3, 4], vec![]), "{text}");
    }
    assert!(decode(&rows().record(), "land,2023,2024\nDE,1,2\n").notes.is_empty());
    assert_eq!(decode(&rows().record(), ",Name,Name\nid,first,last\na,b,c\nd,e,f\n").positions, [3, 4]);
    assert!(
        decode(&rows().record(), "pear,1.5\nfig,2\n").notes[0].starts_with("warning: line 1 is taken for the header")
    );
}

#[test]
fn a_column_shows_how_its_digits_are_grouped() {
    let layout = Layout { decimal_mark: Some(DecimalMark::Comma), ..Layout::default() };
    let with_commas = || rows().settings(FormatSettings { layout: layout.clone(), ..FormatSettings::default() });
    let read = |format: RowFormat, cells: &[&str]| {
        let text: String = cells.iter().map(|cell| format!("x\t{cell}\n")).collect();
        shown(&decode(&format.field("n"), &format!("name\tn\n{text}")).events).concat()
    };
    assert_eq!(read(rows(), &["950 €", "1.234 €", "1.234.567 €"]), "[950][1234][1234567]");
    assert_eq!(read(rows(), &["1.234", "1.234.567"]), "[1234][1234567]");
    assert_eq!(read(rows(), &["1 234", "500", "(7)"]), "[1234][500][-7]");
    assert_eq!(read(rows(), &["612 345 678", "699 000 111"]), r#"["612 345 678"]["699 000 111"]"#);
    assert_eq!(read(rows(), &["612 345 678", "+34 612 345 678"]), r#"["612 345 678"]["+34 612 345 678"]"#);
    assert_eq!(read(with_commas(), &["03.2025", "10.2020"]), r#"["03.2025"]["10.2020"]"#);
    assert_eq!(read(rows(), &["+1 234,50", "-2 000"]), "[1234.5][-2000]");
    assert_eq!(read(rows(), &["100.200.300", "7"]), r#"["100.200.300"][7]"#);
    assert_eq!(read(with_commas(), &["1 234", "2 500"]), "[1234][2500]");
}

#[test]
fn a_column_of_text_and_a_key_keep_their_spelling() {
    let read = |format: RowFormat, cells: &str| {
        shown(&decode(&format, &format!("v,w\n{},x\n", cells.replace(' ', ",x\n"))).events).concat()
    };
    let field = |cells: &str| read(rows().field("v"), cells);
    assert_eq!(field("1.10 1.1 beta 7"), r#"["1.10"]["1.1"]["beta"][7]"#);
    assert_eq!(field("1.1 alpha beta"), r#"["1.1"]["alpha"]["beta"]"#);
    assert!(field(&format!("1.10 {}2.0.1", "1.9 ".repeat(50))).starts_with(r#"["1.10"]["1.9"]"#));
    assert!(field(&format!("1.10 {}oops", "1.9 ".repeat(50))).starts_with("[1.1][1.9]"));
    assert_eq!(field("1.10 2.50 n/a"), r#"[1.1][2.5]["n/a"]"#);
    assert_eq!(field("1.5 2.5 oops"), r#"[1.5][2.5]["oops"]"#);
    assert_eq!(keyweir_state::redo::scope(true, || field("1.10 2.0.1")), r#"[1.1]["2.0.1"]"#);
    let long = format!("0.{}", "1".repeat(40));
    assert_eq!(read(rows().key("v"), &format!("{long} 1.5")), format!(r#"["{long}"][1.5]"#));
}

#[test]
fn a_path_leads_through_keys_that_hold_dots() {
    let format = rows().field("zones.a.example.n").field("b.example.n").field("zones.a.n");
    let line = r#"{"zones":{"a":{"n":4},"a.example":{"n":5}},"b":{},"b.example":{"n":6}}"#;
    let read = || shown(&decode(&format, line).events);
    assert_eq!(read(), ["[5,6,4]"]);
    assert_eq!(keyweir_state::redo::scope(true, read), ["[null,null,4]"]);
}

#[test]
fn a_lone_point_draws_a_warning_unless_the_file_shows_that_it_is_a_decimal_point() {
    for (text, value, warnings) in [
        ("month;price;n\n03.2025;12,50;1.500\n", "[1500]", 1),
        ("month;n\n03.2025;1.500\n", "[1.5]", 1),
        ("total\tn\n1.234.567\t1.500\n", "[1.5]", 1),
        ("price\tlist\tn\n2.5\t1,5\t1.500\n", "[1.5]", 1),
        ("fee;list;n\n0.25;12,37;1.500\n", "[1.5]", 1),
        ("address,n\n192.168.100.200,1.500\n", "[1.5]", 0),
        ("price,n\n2.5,1.500\n", "[1.5]", 0),
    ] {
        let taken = decode(&rows().field("n"), text);
        assert_eq!((shown(&taken.events).concat(), taken.notes.len()), (value.to_owned(), warnings), "{text}");
    }
}

#[test]
fn amounts_in_a_spreadsheet_s_accounting_format_are_numbers() {
    let taken = decode(&rows().field("n"), "a,n\nx,\" $1,234.50 \"\ny, $-   \nz,NaN\nw, $(5.00)\n");
    assert_eq!(shown(&taken.events).concat(), r#"[1234.5][0]["NaN"][-5]"#);
}

#[test]
fn a_zone_in_the_time_column_s_name_draws_a_warning() {
    let warns = |name: &str, time: &str, zone: &str| {
        let format = rows().time(name, TimeSettings::new().zone(zone.parse().unwrap()));
        decode(&format, &format!("{name},n\n{time},1\n")).notes.iter().any(|note| note.contains("set time_zone"))
    };
    let local = "2025-03-13 14:05:09";
    assert!(
        ["Time (UTC+8)", "Date(GMT-03:30)", "Time ET", "Time (Asia/Tokyo)"]
            .iter()
            .all(|name| warns(name, local, "UTC"))
    );
    assert!(!["Time (UTC)", "Date(UTC+00:00)", "latest", "arrival_est"].iter().any(|name| warns(name, local, "UTC")));
    assert!(!warns("Time (UTC+8)", local, "+08:00") && !warns("Time (UTC+8)", "2025-03-13T14:05:09+08:00", "UTC"));
}

#[test]
fn a_guess_at_the_decimal_mark_below_the_head_draws_a_warning() {
    let head = "a;b\nx;950\n";
    for (later, warnings) in [("x;1.000\nx;2.000\n", 1), ("x;1,234\n", 1), ("x;1,5\n1.000;7\n", 0)] {
        let (decoder, mut taken) = (rows().field("b").decoder(&Head::new("t", head, false)).unwrap(), Taken::default());
        decoder.decode(&Block::new(&[head, later].concat(), 1), &mut taken);
        assert_eq!(taken.notes.iter().filter(|note| note.contains("set decimal_mark")).count(), warnings, "{later}");
    }
}

#[test]
fn a_csv_record_has_limits_to_its_lines_and_cells() {
    let with_breaks = |breaks| decode(&rows().field("a"), &format!("a,b\n1,\"x{}\"\n2,y\n", "\n".repeat(breaks)));
    assert_eq!(shown(&with_breaks(999).events), ["[1]", "[2]"]);
    assert!(with_breaks(1001).rejects[0].1.contains("within 1,000 lines"));
    let with_cells = |cells: usize| decode(&rows().field("a"), &format!("a,b\n1{}\n2,y\n", ",".repeat(cells - 1)));
    assert_eq!(shown(&with_cells(100_000).events), ["[1]", "[2]"]);
    let taken = with_cells(100_001);
    assert!(taken.rejects[0].1.contains("more than 100,000 cells") && shown(&taken.events) == ["[2]"]);
}

#[test]
fn a_field_that_no_record_has_draws_a_warning() {
    let taken = decode(&rows().field("prise").field("who.id"), "{\"price\":1,\"who\":{\"id\":2}}\n");
    assert_eq!(shown(&taken.events), ["[null,2]"]);
    assert_eq!(taken.notes, ["warning: no record of t has the field `prise`; the fields seen are price, who, who.id"]);
}

#[test]
fn the_time_field_is_the_source_s_own_time() {
    let taken = decode(&rows().time("d,t", TimeSettings::new()), "d,t\n19700101,000001\n19700101,\n");
    assert_eq!(
        (taken.times, taken.rejects),
        (vec![Timestamp::from_millis(1000)], vec![(3, "t is missing".to_owned())])
    );
}

#[test]
fn nesting_has_a_limit() {
    let nested = |depth| format!("{{\"a\":{}{}}}\n", "[".repeat(depth), "]".repeat(depth));
    let taken = decode(&rows().record(), &(nested(127) + &nested(100_000)));
    assert_eq!((taken.events.len(), taken.rejects), (1, vec![(2, "the JSON is nested more than 128 deep".to_owned())]));
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Side {
    Buy,
    Swap { legs: Vec<Decimal> },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Order {
    id: u64,
    #[serde(alias = "Price")]
    price: Decimal,
    time: Timestamp,
    side: Side,
    note: Option<String>,
}

const DIGITS: &str = "12345678901234567890.123456789";

fn order(side: Side, note: Option<&str>) -> Order {
    let time = "2025-04-03T00:00:00Z".parse().unwrap();
    Order { id: 7, price: DIGITS.parse().unwrap(), time, side, note: note.map(String::from) }
}

#[test]
fn typed_records_keep_every_digit() {
    let line =
        format!(r#"{{"x":[],"id":"7","price":{DIGITS},"time":1743638400,"side":{{"Swap":{{"legs":[{DIGITS}]}}}}}}"#);
    let taken = decode(&json::<Order>(), &format!("{line}\n{{\"id\":1.5}}\n{{\"id\":1}}"));
    assert_eq!(taken.events, [order(Side::Swap { legs: vec![DIGITS.parse().unwrap()] }, None)]);
    assert_eq!(taken.rejects[0], (2, "id `1.5` doesn't fit u64".to_owned()));
    assert!(taken.rejects[1].1.starts_with("price is missing; the fields seen are x, id"));

    let text =
        format!("ID;Price;Time;Side;Note\n7;{};03/04/2025;Buy;\n8;1;13/04/2025;Buy;x\n", DIGITS.replace('.', ","));
    assert_eq!(decode(&csv::<Order>(), &text).events[0], order(Side::Buy, None));
    let in_doubt = csv::<Order>().decoder(&Head::new("t", &text.replace("13/", "12/"), true));
    assert!(in_doubt.err().unwrap().to_string().contains("time_format"));
}

#[test]
fn any_serde_type_can_be_read() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(tag = "kind")]
    enum Event {
        Pay { amount: Decimal, rate: f64 },
    }
    let taken = decode(&json::<Event>(), &format!(r#"{{"amount":{DIGITS},"rate":0.1,"kind":"Pay"}}"#));
    assert_eq!(taken.events, [Event::Pay { amount: DIGITS.parse().unwrap(), rate: 0.1 }]);
    assert_eq!(decode(&json::<(u8, bool)>(), "[1, true]\n").events, [(1, true)]);
    assert_eq!(decode(&csv::<(String, u8)>(), "a,1\nb,2\n").events, [("a".to_owned(), 1), ("b".to_owned(), 2)]);
}

fn written<T: Serialize>(encoding: Encoding, results: &[T]) -> Result<String, String> {
    let (mut writer, mut out) = (LineWriter::new(encoding.clone(), None), Vec::new());
    writer.write_header(&mut out);
    for result in results {
        let mut encoded = Vec::new();
        encoding.encode(result, &mut encoded)?;
        writer.write(&encoded, &mut out)?;
    }
    Ok(String::from_utf8(out).unwrap())
}

#[test]
fn results_are_written_with_bare_numbers() {
    let orders = [order(Side::Swap { legs: vec![Decimal::ONE] }, Some("a,\"b\""))];
    assert_eq!(
        written(Encoding::new(Syntax::JsonLines), &orders).unwrap().trim_end(),
        format!(
            r#"{{"id":7,"price":{DIGITS},"time":"2025-04-03T00:00:00Z","side":{{"Swap":{{"legs":[1]}}}},"note":"a,\"b\""}}"#
        )
    );
    assert_eq!(
        written(Encoding::new(Syntax::Csv).unix_ms(), &orders).unwrap(),
        format!(
            "id,price,time,side,note\n7,{DIGITS},1743638400000,\"{{\"\"Swap\"\":{{\"\"legs\"\":[1]}}}}\",\"a,\"\"b\"\"\"\n"
        )
    );
}

#[test]
fn csv_values_stay_under_their_own_names() {
    let results = [BTreeMap::from([(1, 'a'), (2, 'b')]), BTreeMap::from([(2, 'c')])];
    let encoding = Encoding::new(Syntax::Csv);
    assert_eq!(written(encoding.clone(), &results).unwrap(), "1,2\na,b\n,c\n");
    assert_eq!(written(encoding.clone().columns(["2", "1"]), &results).unwrap(), "2,1\nb,a\nc,\n");
    assert_eq!(written(encoding.clone().columns(["2"]), &results[..0]).unwrap(), "2\n");
    assert!(written(encoding.columns(["2"]), &results).unwrap_err().contains("`1`"));
}

#[test]
fn text_can_t_become_a_formula() {
    let results = [("=1+1", "@A1", "-2+3", "-2.5", -2, "+inf")];
    assert_eq!(written(Encoding::new(Syntax::Csv), &results).unwrap(), "'=1+1,'@A1,'-2+3,-2.5,-2,'+inf\n");
    assert_eq!(written(Encoding::new(Syntax::Csv).allow_formulas(), &results).unwrap(), "=1+1,@A1,-2+3,-2.5,-2,+inf\n");
}

#[test]
fn a_cell_is_quoted_if_any_reader_could_take_it_apart() {
    let results = [("a b", " a", "a;b", "a\tb", "a\nb", "\"", " =1", "", None::<u8>, ["a;b"])];
    let expected = "a b,\" a\",\"a;b\",\"a\tb\",\"a\nb\",\"\"\"\",\"' =1\",,,\"[\"\"a;b\"\"]\"\n";
    assert_eq!(written(Encoding::new(Syntax::Csv), &results).unwrap(), expected);
    assert_eq!(written(Encoding::new(Syntax::Csv), &[None, Some("null"), Some(" ")]).unwrap(), "\"\"\nnull\n\" \"\n");
}

/// Format 1 made each row from the result's JSON, and a job that is resumed must go on with the same bytes.
#[test]
fn a_row_is_the_same_as_format_1_made_it() {
    #[derive(Serialize)]
    enum Shape {
        Dot,
        Circle(f64),
        Line(u8, char),
        Box { side: Decimal },
    }
    fn check<T: Serialize>(result: T) {
        for encoding in [Encoding::new(Syntax::Csv), Encoding::new(Syntax::Csv).unix_ms()] {
            let write = || written(encoding.clone(), &[&result]).unwrap();
            assert_eq!(write(), keyweir_state::redo::scope(true, write));
        }
    }
    let shapes = [Shape::Dot, Shape::Circle(f64::NAN), Shape::Line(1, '='), Shape::Box { side: Decimal::ONE }];
    shapes.iter().for_each(check);
    check((&shapes, Shape::Dot, '=', 1.0, (), Timestamp::from_millis(5)));
    check(Timestamp::from_millis(5));
    check(order(Side::Buy, Some("-x")));
    let mut random = Rng::with_seed(3);
    for _ in 0..2000 {
        let mut json = String::new();
        random_json(&mut random, 0, &mut json);
        check(serde_json::from_str::<Value>(&json).unwrap());
    }
}

#[test]
fn a_result_with_another_field_is_refused_as_json() {
    let (encoding, mut encoded) = (Encoding::new(Syntax::Csv), Vec::new());
    let json = r#"{"a":"1","b":1,"c":null,"d":"","e":["\"x"]}"#;
    encoding.encode(&serde_json::from_str::<Value>(json).unwrap(), &mut encoded).unwrap();
    let refusals = LineWriter::new(encoding, Some(vec!["a".to_owned()])).screen(&[&encoded]);
    assert!(refusals[0].cause.contains("`b`") && refusals[0].record.as_deref() == Some(json), "{refusals:?}");
}
