use keyweir_state::{Place, Row, Timestamp, Value, redo};

use super::*;
use crate::{Aggregate, harness};

const RECORD: &str = r#"{"n": 7, "cell": "1.50", "word": "Straße", "none": null, "yes": true, "tags": ["a", 2],
    "who": {"id": 9, "home": {"town": "Oslo"}}, "Trade Price": 2, "a.b": 1, "user": "u", "date": "d",
    "at": "2024-02-29T23:30:15.5Z", "ms": 1709249415500, "later_ms": 1709249420500,
    "later": "2024-03-01T00:30:20.5+01:00", "day": "2024-02-27", "due": "2024-03-01", "one": 1, "zero": 0}"#;

fn whole() -> RowLayout {
    RowLayout::open([RowLayout::WHOLE])
}

fn row(json: &str) -> Row {
    Row::from_iter([serde_json::from_str(json).unwrap()])
}

fn evaluate(text: &str) -> Result<String, String> {
    let select = SelectList::parse(text).map_err(|error| error.to_string())?;
    let projection = Projection::new(&select, &whole()).map_err(|error| error.to_string())?;
    Ok(projection.apply(&row(RECORD)).map_err(|cause| format!("rejected: {cause}"))?[0].to_json())
}

/// Each line is an expression, `=>`, and its value as JSON.
#[track_caller]
fn check(table: &str) {
    for (text, expected) in table.lines().filter_map(|line| line.split_once("=>")) {
        assert_eq!(evaluate(text).as_deref(), Ok(expected.trim()), "{text}");
    }
}

#[test]
fn numbers_are_exact_and_text_may_spell_them() {
    check(
        r#"
        0.1 + 0.2 => 0.3
        cell * 2 - n => -4
        -n % 4 => -3
        n / 2 => 3.5
        n / 0 => null
        9007199254740993 + n => 9007199254741000
        cell < 2 AND cell < '10' => true
        cell = 1.5 => true
        cell = '1.5' => false
        word = 0 => false
        word < 'T' => true
        round(-2.5) || round(n / 3, 2) || round(1250, -2) => "-32.331300"
        trunc(-2.78, 1) + floor(-0.5) + ceil(cell) + abs(-1) + sign(-n) => -1.7
        power(cell, 2) + power(2, -1) + sqrt(16) + log10(1000) + ln(1) + mod(n, 4) => 12.75
        greatest(1, none, n) - least(n, 3) => 4
        "#,
    );
}

#[test]
fn a_column_against_texts_gives_what_the_general_path_does() {
    let subjects = [Value::Null, "7".into(), "true".into(), "b".into(), 7.into(), true.into()];
    for (text, subject) in ["= '7'", "IN ('true', 'b')"].into_iter().flat_map(|it| subjects.clone().map(|s| (it, s))) {
        let value = |field: &str| {
            let select = SelectList::parse(&format!("{field} {text} AS it")).unwrap();
            Projection::new(&select, &RowLayout::new(["a"])).unwrap().apply(std::slice::from_ref(&subject))
        };
        assert_eq!(value("a"), value("coalesce(a, a)"), "{subject:?} {text}");
    }
}

#[test]
fn null_follows_sql() {
    check(
        "
        none = none => null
        none > 0 OR yes => true
        none > 0 AND NOT yes => false
        none > 0 AND yes => null
        NOT missing => null
        n IN (1, NULL) => null
        n IN (NULL, '7') => true
        n NOT IN (1, 2) => true
        n NOT BETWEEN 1 AND none => null
        none IS NULL AND n IS NOT NULL AND none IS NOT TRUE => true
        none IS DISTINCT FROM n AND none IS NOT DISTINCT FROM missing => true
        none || 'a' => null
        coalesce(none, nullif(n, 7), 3) => 3
        CASE none WHEN NULL THEN 1 END => null
        CASE WHEN n < 0 THEN word + 1 WHEN n < 10 THEN 2 ELSE 3 END => 2
        n < 0 AND word > 1 => false
        ",
    );
}

#[test]
fn names_reach_into_records() {
    check(
        r#"
        who.home.town => "Oslo"
        who.home.street.number => null
        "Trade Price" + "a.b" + who['id'] + tags[2] + tags[-1] => 16
        user || date => "ud"
        "#,
    );
}

#[test]
fn bytes_are_blobs() {
    check(
        r#"
        encode(word) => "Stra\\xC3\\x9Fe"
        decode(encode(word)) || octet_length(encode(word)) => "Straße7"
        hex(X'AA' || '\x00b'::BLOB) || hex('é') || hex(255) => "AA0062C3A9FF"
        unhex('abc') = BLOB '\x0A\xBC' AND unhex('aa') = '\xaa' AND encode(user) IN ('t', 'u') => true
        encode('é') > encode(user) AND encode('é' || user) > 'z' => true
        greatest(X'FF', X'61') || 'a' => "\\xFFa"
        TRY_CAST(word AS BLOB) => null
        "#,
    );
    for (text, cause) in
        [("word::BLOB", "use `encode`"), ("n::BLOB", "7 is not bytes"), ("decode(unhex(n * 14))", "UTF-8")]
    {
        assert!(evaluate(text).unwrap_err().contains(cause), "{text}");
    }
    assert!(evaluate("X'A'").unwrap_err().contains("is not bytes"));
}

#[test]
fn a_key_of_bytes_comes_back_as_bytes() {
    let keys = KeyFields::new(&["a".to_owned(), "b".to_owned()], &RowLayout::new(["a", "b"])).unwrap();
    let (row, mut restored) = ([vec![0, b'\\', 255].into(), r"\x00".into()], Row::new());
    keys.restore(&keys.key(&row).unwrap(), keys.kinds(&row), &mut restored);
    assert_eq!(*restored, row);
}

#[test]
fn no_function_makes_more_than_a_record_may_hold() {
    let half = "a".repeat(8 << 20);
    let row = [half.as_str().into(), half.into_bytes().into()];
    let apply = |text: &str| {
        let select = SelectList::parse(&format!("{text} AS it")).unwrap();
        Projection::new(&select, &RowLayout::new(["s", "b"])).unwrap().apply(&row).map(drop)
    };
    assert_eq!(apply("s || s"), Ok(()));
    for text in
        ["s || s || '.'", "b || b || X'00'", "concat(s, s, s)", "concat_ws(s, 1, 2, 3)", "replace(s || s, s, s || '.')"]
    {
        assert!(apply(text).unwrap_err().to_string().contains("longer than 16 MiB"), "{text}");
    }
    assert_eq!(redo::scope(true, || apply("s || s || '.'")), Ok(()));
}

#[test]
fn text_functions_count_characters() {
    check(
        r#"
        upper(word) || length(word) + 1 => "STRASSE7"
        substring(word FROM 5) || substr(word, 0, 3) || left(word, -5) || right(word, 2) => "ßeStSße"
        trim('  a ') || trim(LEADING 'x' FROM 'xxbx') || rtrim('c..', '.') => "abxc"
        lpad(n, 3, '0') || rpad('abc', 2) || replace(word, 'ß', 'ss') || reverse('ab') => "007abStrasseba"
        concat(none, n) || concat_ws('-', 'a', none, 'b') || split_part('a/b/c', '/', -1) => "7a-bc"
        trim('xax', 'x') || btrim('xybx', 'yx') || ltrim('xc', 'x') => "abc"
        position('e' IN word) => 6
        word LIKE 'St%_e' AND word ILIKE 'sTR%' AND word NOT LIKE 'str%' AND word LIKE word => true
        '5%' LIKE '5!%' ESCAPE '!' AND '55' NOT LIKE '5!%' ESCAPE '!' => true
        starts_with(word, 'St') AND ends_with(word, 'e') AND contains(tags, 2) => true
        CAST(cell AS INTEGER) + cell::DECIMAL(5, 1) + CAST(yes AS INT) => 4.5
        TRY_CAST(word AS DOUBLE) => null
        CAST(n AS TEXT) => "7"
        "#,
    );
}

#[test]
fn time_functions_take_times_text_and_unix_time() {
    check(
        r#"
        CAST(at AS TIMESTAMP) = ms AND at > '2024-02-29' AND at < TIMESTAMP '2024-03-01 00:00:00' => true
        year(at) || month(at) || day(ms) || EXTRACT(HOUR FROM at) || dayofweek(at) => "2024229234"
        day(at AT TIME ZONE 'Asia/Tokyo') => 1
        date_trunc('week', at) => "2024-02-26T00:00:00Z"
        date_trunc('quarter', ms) => "2024-01-01T00:00:00Z"
        CAST(from_unix(-1) AS DATE) => "1969-12-31T00:00:00Z"
        CAST(at AS DATE) + INTERVAL '1' YEAR - INTERVAL '1h 30m' => "2025-02-27T22:30:00Z"
        at::TIMESTAMP - DATE '2024-02-29' > INTERVAL '23 hours' => true
        date_diff('day', at, '2024-03-01') + to_unix_ms(at) - ms => 1
        strftime(strptime('01.03.2024 09:05', '%d.%m.%Y %H:%M'), '%F %R') => "2024-03-01 09:05"
        "#,
    );
}

#[test]
fn only_a_whole_part_overflows() {
    check(
        "
        1e30 + n * 1e-30 => 1000000000000000000000000000000
        round((n / 3) * (n / 3) * (n / 3), 15) => 12.703703703703704
        1e-200 * 1e-200 + exp(-700) + power(0.1, 300) + 1e-300 + CAST('1e-300' AS DOUBLE) => 0
        0.123456789012345678901234567890123456789012 => 0.12345678901234567890123456789012345679
        power(1.5, 30) => 191751.059232884086668491363525390625
        power(1.0001, 1000) => 1.10516539260322
        round(n, -38) + round(9e37, -39) + trunc(9e37, -38) + round(1e-255, -5) => 0
        ",
    );
    let projection = Projection::new(&SelectList::parse("n * 9e37, word + 1").unwrap(), &whole()).unwrap();
    let is_lost = |record| projection.apply(&row(record)).unwrap_err().is_lost_result();
    assert!(is_lost(RECORD) && !is_lost(r#"{"word": "a"}"#));
}

/// Each line is an expression, its value, and what format 1 made of it.
const CHANGED: &str = r#"
    to_unix_ms(ms + n * INTERVAL '1s') - ms => 7000 => 7
    INTERVAL '1h' / 2 + ms => "2024-03-01T00:00:15.5Z" => 1709249417300
    ms - (INTERVAL '1h' + INTERVAL '1m') => "2024-02-29T22:29:15.5Z" => 1709249411840
    ms + -INTERVAL '1h' => "2024-02-29T22:30:15.5Z" => 1709249411900
    ms + CASE WHEN yes THEN INTERVAL '1h' END => "2024-03-01T00:30:15.5Z" => 1709249419100
    ms - ms % INTERVAL '1h' => "2024-02-29T23:00:00Z" => 1709249414400
    later_ms - ms > INTERVAL '1h' => false => true
    abs(ms - later_ms) BETWEEN INTERVAL '4s' AND INTERVAL '6s' => true => false
    coalesce(later_ms - ms, 0) * 2 IN (INTERVAL '10s') => true => false
    (later_ms - ms) / INTERVAL '2s' => 2.5 => 2500
    later_ms - ms + INTERVAL '1m' => 65 => rejected
    CAST(day AS DATE) + 30 => "2024-03-28T00:00:00Z" => "2024-02-27T00:00:30Z"
    1 + DATE '2024-03-01' - 3 => "2024-02-28T00:00:00Z" => "2024-02-29T23:59:58Z"
    CAST(due AS DATE) - CAST(day AS DATE) => 3 => 259200
    coalesce(CAST(none AS DATE), DATE '2024-03-01') - day => 3 => rejected
    day + 1 + 1 => "2024-02-29" => rejected
    due - day => 3 => rejected
    due - day > INTERVAL '2 days' => true => rejected
    later - at => 5 => rejected
    later_ms - at => 5 => rejected
    later::TIMESTAMP - ms / 1000 => 5 => "1970-01-01T00:00:05Z"
    at + 5 => "2024-02-29T23:30:20.5Z" => rejected
    later > at AND at < later_ms AND greatest(at, later) = later => true => rejected
    ms = at => true => false
    one = true AND zero = false AND yes = 1 AND 'yes' = yes AND one = 'TRUE' => true => false
    one <> true OR zero IS DISTINCT FROM false OR one NOT IN (true) => false => true
    one AND NOT zero AND one IS TRUE AND one > false => true => rejected
    round(n, -40) + trunc(n, -40) => 0 => rejected
"#;

#[test]
fn intervals_dates_and_truths_mean_what_sql_means_but_in_a_redo() {
    for line in CHANGED.trim().lines() {
        let [text, today, then] = line.split("=>").map(str::trim).collect::<Vec<_>>()[..] else { panic!("{line}") };
        assert_eq!(evaluate(text).as_deref(), Ok(today), "{text}");
        let projection = Projection::new(&SelectList::parse(text).unwrap(), &whole()).unwrap();
        let redone = redo::scope(true, || projection.apply(&row(RECORD)));
        assert_eq!(redone.map_or("rejected".to_owned(), |row| row[0].to_json()), then, "{text}");
    }
}

#[test]
fn what_is_no_time_or_is_in_seconds_already_stays_a_number() {
    check(
        r#"
        later_ms - ms => 5000
        (later_ms - ms) / 1000 = INTERVAL '5s' AND (later_ms - ms) * 0.001 = INTERVAL '5s' => true
        n - one = INTERVAL '6s' AND n * INTERVAL '1m' = 420 AND n = true IS FALSE => true
        CAST(due AS DATE) - CAST(day AS DATE) = INTERVAL '3 days' => true
        at::TIMESTAMP - 157680000 => "2019-03-02T23:30:15.5Z"
        ms - 1000 + INTERVAL '1m' => "2024-02-29T23:31:14.5Z"
        at - n * INTERVAL '1' MONTH => "2023-07-29T23:30:15.5Z"
        coalesce(at + none * INTERVAL '1' MONTH, ms + none * INTERVAL '1h', CAST(day AS DATE) + none) => null
        "#,
    );
}

#[test]
fn dates_and_lengths_are_known_in_later_stages_and_through_aggregates() {
    let first = SelectList::parse("*, CAST(day AS DATE) AS day, n * INTERVAL '1m' AS wait").unwrap();
    let first = Projection::new(&first, &whole()).unwrap();
    let (layout, record) = (first.layout(), first.apply(&row(RECORD)).unwrap());
    let select = "max(day) + 1, min(ms + wait), max(later) - min(at), max(later_ms) - min(ms) AS span, \
        avg(later_ms - ms) AS mean";
    let having = Expression::parse("span = INTERVAL '5s' AND mean = INTERVAL '5s'").unwrap();
    let (key, select) = (KeyFields::new(&[], layout).unwrap(), SelectList::parse(select).unwrap());
    let grouping = Grouping::new(GroupKind::Window, key, &select, Some(&having), layout).unwrap();
    let finished = harness::aggregate(grouping.aggregates.clone(), [grouping.arguments.event(&record).unwrap()]);
    let context = grouping.context(&Default::default(), &[Timestamp::default(); 2], finished.unwrap());
    assert_eq!(grouping.having.unwrap().holds(&context), Ok(true));
    let result = Value::List(grouping.result.apply(&context).unwrap()[2..].into());
    assert_eq!(result.to_json(), r#"["2024-02-28T00:00:00Z","2024-02-29T23:37:15.5Z",5,5000,5]"#);
}

#[test]
fn mistakes_are_quoted_with_a_hint() {
    for (text, expected) in [
        ("n >> AND", "in `n >> AND`"),
        ("cnt(*)", "no function `cnt`, in `cnt(*)`; did you mean `count`?"),
        ("lowr(word)", "did you mean `lower`?"),
        ("round()", "takes 1 or 2 arguments, not 0"),
        ("sum(n)", "an aggregate can't stand"),
        ("now()", "other results after a crash"),
        ("date_trunc('minuet', at)", "did you mean `minute`?"),
        ("CAST(n AS INTGER)", "did you mean `INTEGER`?"),
        ("at AT TIME ZONE 'Mars/Olympus'", "Mars/Olympus"),
        ("n IN (SELECT 1)", "a subquery"),
        ("n, 1 AS n", "two fields named `n`"),
        ("'a' + 1", "\"a\" is not a number"),
        ("'$1,234.50' + 1", "take its marks out with `replace`"),
        ("'1234567890123456789012345678901234567891' + 1", "at most 38 digits"),
        ("word + 1", "rejected: \"Straße\" is not a number, in `word + 1`"),
        ("word < n", "rejected: \"Straße\" is not a number"),
        ("round(6e37 + n, -38)", "rejected: overflow"),
        ("NOT n", "rejected: 7 is not true or false"),
        ("at + later", "is not a number (it is a time"),
        ("n + INTERVAL '1 hour'", "a time whose unit can be told"),
        ("n > INTERVAL '1 month'", "months have no fixed length"),
        ("at + 0.5 * INTERVAL '1 month'", "0.5 is not a whole number"),
        ("power(n, 900)", "rejected: overflow"),
        ("lpad(word, ms)", "rejected: the text would be longer"),
    ] {
        let message = evaluate(text).unwrap_err();
        assert!(message.contains(expected), "{text}: {message}");
    }
}

#[test]
fn no_size_or_depth_overflows_the_stack() {
    let nested = |open: &str, close: &str, depth| format!("{}n{}", open.repeat(depth), close.repeat(depth));
    let shapes = [("(", ")"), ("abs(", ")"), ("- ", ""), ("", " + 1"), ("", "::INT"), ("CASE WHEN yes THEN ", " END")];
    for (open, close) in shapes {
        assert_eq!(evaluate(&nested(open, close, 12)).map(drop), Ok(()), "{open}{close}");
        for depth in [100, 400, 990, 1990, 100_000] {
            let message = evaluate(&nested(open, close, depth)).unwrap_err();
            assert!(message.len() < 500, "{message}");
        }
    }
    assert!(evaluate(&nested("(", " BETWEEN 1 AND 2)", 18)).unwrap_err().contains("too deeply"));
    assert_eq!(evaluate(&nested("", " + 1", 60)).as_deref(), Ok("67"));
    assert_eq!(evaluate(&format!("n IN ({}7)", "1, ".repeat(10_000))).as_deref(), Ok("true"));
    assert_eq!(evaluate(&format!("{}n = 7", "n = 1 OR ".repeat(60))).as_deref(), Ok("true"));
}

#[test]
fn spacing_and_comments_do_not_change_the_spelling() {
    let spelled = SelectList::parse("sum( a )  as x, -- the total\n b+1 y").unwrap().to_string();
    assert_eq!(spelled, "sum(a) AS x, b + 1 AS y");
}

#[test]
fn a_column_replaces_the_wildcard_field_of_its_name() {
    let select = SelectList::parse("0 AS z, *, a + 1 AS a, 5 AS c").unwrap();
    let closed = (RowLayout::new(["a", "z"]), Row::from_iter([1.into(), 2.into()]));
    for (layout, row) in [closed, (whole(), row(r#"{"a": 1, "z": 2}"#))] {
        let projection = Projection::new(&select, &layout).unwrap();
        let record = projection.layout().record(projection.apply(&row).unwrap());
        assert_eq!(record.to_json(), r#"{"z":0,"a":2,"c":5}"#);
    }
}

fn grouping(select: &str) -> Grouping {
    let key = KeyFields::new(&["k".to_owned()], &whole()).unwrap();
    Grouping::new(GroupKind::Window, key, &SelectList::parse(select).unwrap(), None, &whole()).unwrap()
}

#[test]
fn aggregates_give_one_result_in_any_order_and_grouping() {
    let grouping = grouping(
        "count(*), count(v), count(DISTINCT v), sum(v), avg(v), min(v), max(v), first(v), last(v), min_by(w, v), \
         max_by(w, v), stddev(v), list(w) FILTER (WHERE v > 1), sum(v) FILTER (WHERE v > 9), max(v) - min(v) + k",
    );
    let values = ["null", "\"1\"", "3", "3", "1", "2", "null"];
    let rows: Vec<Row> = (0..7).map(|w| row(&format!(r#"{{"k": 7, "v": {}, "w": {w}}}"#, values[w]))).collect();
    let mut random = fastrand::Rng::with_seed(7);
    for _ in 0..50 {
        let mut order: Vec<usize> = (0..rows.len()).collect();
        random.shuffle(&mut order);
        let mut parts: [Accumulator; 3] = Default::default();
        for position in order {
            let place = Place { position: position as u64, ..Place::default() };
            let event = grouping.arguments.event(&rows[position]).unwrap();
            grouping.aggregates.add(&mut parts[random.usize(..3)], &event, &place).unwrap();
        }
        let mut all = Accumulator::default();
        for part in &parts {
            let stored = keyweir_state::codec::decode(&keyweir_state::codec::encode(part)).unwrap();
            grouping.aggregates.combine(&mut all, &stored).unwrap();
        }
        let finished = grouping.aggregates.finish(&all).unwrap();
        let context = grouping.context(&grouping.key.key(&rows[0]).unwrap(), &[Timestamp::default(); 2], finished);
        let result = grouping.result.apply(&context).unwrap();
        assert_eq!(result[0], 7.into());
        assert_eq!(Value::List(result[3..].into()).to_json(), r#"[7,5,3,10,2,1,3,"1",2,1,2,1,[2,3,5],null,9]"#);
    }
}

#[test]
fn equal_arguments_are_logged_once_and_checked_before() {
    let grouping = grouping("first(p), max(p), min(p), last(p), sum(q), avg(q), count(*)");
    let event = grouping.arguments.event(&row(r#"{"k": "a", "p": 2, "q": "0.50"}"#)).unwrap();
    assert_eq!(Value::List(event[..].into()).to_json(), "[2,0.5]");
    let cause = grouping.arguments.event(&row(r#"{"k": "a", "p": "n/a"}"#)).unwrap_err();
    assert_eq!(cause.to_string(), "\"n/a\" is not a number, in `max(p)`");
}

#[test]
fn a_row_that_becomes_its_event_holds_the_same_as_a_new_one() {
    let (layout, mut random) = (RowLayout::new(["a", "k", "b", "c", "d"]), fastrand::Rng::with_seed(1));
    for _ in 0..200 {
        let mut arguments = ["a", "b", "c", "d", "a + 1"];
        random.shuffle(&mut arguments);
        let select: Vec<_> = arguments[..random.usize(1..5)].iter().map(|it| format!("sum({it})")).collect();
        let (key, select) =
            (KeyFields::new(&["k".to_owned()], &layout).unwrap(), SelectList::parse(&select.join(", ")).unwrap());
        let arguments = Grouping::new(GroupKind::Window, key, &select, None, &layout).unwrap().arguments;
        let mut row = Row::from_iter([1.into(), "key".into(), 2.into(), 3.into(), 4.into()]);
        if random.u8(..4) == 0 {
            row[random.usize(..5)] = [Value::Null, "7".into(), 8.into()][random.usize(..3)].clone();
        }
        assert_eq!(arguments.event_in_place(row.clone()), arguments.event(&row));
    }
}
