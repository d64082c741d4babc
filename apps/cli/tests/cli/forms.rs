//! Files as people save them give the result of a clean file, or a message that says what would settle the doubt.

use crate::program::Folder;

const CANDLES: &str = "symbol,window_start,window_end,open,high,low,close,volume,count,vwap
Café,2025-03-13T14:05:00Z,2025-03-13T14:06:00Z,1234.5,1234.5,7.25,7.25,2,2,620.875
";
const JOB: &str = "name = 'candles'
[[source]]
type = 'file'
path = 'trades'
time = 'time'
[[stage]]
type = 'tumbling'
name = 'minute'
key = 'symbol'
size = '1m'
select = '''first(price) AS open, max(price) AS high, min(price) AS low, last(price) AS close,
    sum(quantity) AS volume, count(*) AS count, avg(price) AS vwap'''
[[sink]]
type = 'stdout'
format = 'csv'
";
const EVERY_COLUMN: &str = "name = 'all'\n[[source]]\ntype = 'file'\npath = 't.csv'\n[[stage]]\ntype = 'map'\n\
                            select = '*'\n[[sink]]\ntype = 'stdout'\nformat = 'csv'";
const CLEAN: &str = "time,symbol,price,quantity\n2025-03-13 14:05:15,Café,1234.5,1\n2025-03-13 14:05:45,Café,7.25,1\n";

/// Both `keyweir ohlc` and a job file must make the candle, and reject nothing.
#[track_caller]
fn reads_as_clean(form: &str, trades: impl AsRef<[u8]>) {
    let folder = Folder::with("trades", trades);
    folder.write("job.toml", JOB);
    for command in ["ohlc trades", "run job.toml"] {
        let ran = folder.run(command);
        assert!(ran.stdout == CANDLES && ran.stderr.contains("0 rejected"), "{form}, by `{command}`: {ran:?}");
    }
}

fn with_cells(from: [&str; 2], to: [&str; 2]) -> String {
    CLEAN.replace(from[0], to[0]).replace(from[1], to[1])
}

#[test]
fn layouts() {
    reads_as_clean("clean", CLEAN);
    reads_as_clean("title rows", format!("Trades of March\nExported by,the desk\n\n{CLEAN}"));
    reads_as_clean("a sep= line", format!("sep=;\n{}", CLEAN.replace(',', ";")));
    reads_as_clean("a header of two rows", format!("When,What,How much,\n{CLEAN}"));
    let header = "time,symbol,price,quantity";
    reads_as_clean("merged cells", CLEAN.replace(header, "time,symbol,Deal,\n,,price,quantity"));
    reads_as_clean("merged cells above", CLEAN.replace(header, "time,Deal,,\n,symbol,price,quantity"));
    reads_as_clean("empty columns", CLEAN.replace(',', ",,").replace('\n', ",,\n"));
    reads_as_clean("padding", CLEAN.replace(',', "  ,\t "));
    reads_as_clean("no-break spaces", CLEAN.replace(',', "\u{a0},\u{a0}"));
    reads_as_clean(
        "line breaks in quotes",
        CLEAN.replace("quantity", "quantity,note").replace(",1\n", ",1,\"a\r\nb\"\n"),
    );
    let trade = |second, price| {
        format!(r#"{{"time":"2025-03-13T14:05:{second}Z","symbol":"Café","price":{price},"quantity":1}}"#)
    };
    reads_as_clean("a JSON array", format!("[\n  {},\n  {}\n]", trade(15, 1234.5), trade(45, 7.25)));
}

#[test]
fn a_row_of_units_under_the_header_is_one_reject() {
    let folder = Folder::with("t.csv", CLEAN.replace("quantity\n", "quantity\nUTC,,EUR,lots\n"));
    folder.write("job.toml", EVERY_COLUMN);
    for (command, expected) in [("ohlc t.csv", CANDLES), ("run job.toml", CLEAN)] {
        let ran = folder.run(command).succeeds();
        assert!(
            ran.stdout == expected && ran.stderr.contains("t.csv:2: the row looks like a second header"),
            "{ran:?}"
        );
    }
}

#[test]
fn a_name_may_be_spread_over_two_rows() {
    let folder = Folder::with("t.csv", "Unit,Lot,Shop\nPrice,Size,Name\n2.5,4,north\n");
    folder.write("job.toml", EVERY_COLUMN.replace('*', "unit_price * lot_size AS value, shop"));
    assert_eq!(folder.run("run job.toml").succeeds().stdout, "value,shop\n10,north\n");
}

#[test]
fn columns_with_one_name_are_told_apart_or_named_in_a_warning() {
    let folder = Folder::with("t.csv", "shop,Bid,,Ask,\n,price,size,price,size\nn,1,2,3,4\n");
    let run = |select: &str| {
        folder.write("job.toml", EVERY_COLUMN.replace('*', select));
        folder.run("run job.toml").succeeds()
    };
    let ran = run("shop, bid_size, ask_size");
    assert!(ran.stdout == "shop,bid_size,ask_size\nn,2,4\n" && !ran.stderr.contains("warning"), "{ran:?}");
    assert!(run("shop, size").stderr.contains("several columns named `size`"));
    assert!(run("*").stdout.ends_with("price,size,price (column 4),size (column 5)\nn,1,2,3,4\n"));
}

#[test]
fn a_guess_at_the_decimal_mark_is_named_when_every_column_is_passed_on() {
    let folder = Folder::with("t.csv", "item;price\na;1.234 €\n");
    folder.write("job.toml", EVERY_COLUMN);
    assert!(folder.run("run job.toml").succeeds().stderr.contains("set decimal_mark"));
}

#[test]
fn numbers() {
    for prices in [
        ["\"1,234.5\"", "7.25"],
        ["1\u{a0}234.5", "7.25"],
        ["1'234.5", "7.25"],
        ["\"1234,5\"", "\"7,25\""],
        ["\"1.234,50\"", "\"7,25\""],
        ["\"$1,234.50\"", "$7.25"],
        ["\"1.234,50 €\"", "\"7,25 €\""],
        ["\"R$ 1.234,50\"", "\"R$ 7,25\""],
        ["1 234.50 kr", "7.25 kr"],
        ["１２３４．５", "７．２５"],
    ] {
        reads_as_clean(prices[0], with_cells(["1234.5", "7.25"], prices));
    }
    reads_as_clean("semicolons and decimal commas", CLEAN.replace(',', ";").replace('.', ","));
}

#[test]
fn dates() {
    for date in ["13/03/2025", "3/13/2025", "13.03.2025", "2025.03.13", "13 Mar 2025", "13-MAR-25", "March 13 2025"] {
        reads_as_clean(date, CLEAN.replace("2025-03-13", date));
    }
}

#[test]
fn encodings_and_line_ends() {
    let units = || "\u{feff}".encode_utf16().chain(CLEAN.encode_utf16());
    reads_as_clean("UTF-16LE", units().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    reads_as_clean("UTF-16BE", units().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    reads_as_clean("a byte order mark and CRLF", format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")));
    reads_as_clean("old Mac line ends", CLEAN.replace('\n', "\r"));
}

#[test]
fn text_with_no_mark_that_isn_t_utf_8_needs_its_encoding() {
    for (encoding, trades) in [
        ("windows-1252", CLEAN.chars().map(|character| character as u8).collect::<Vec<_>>()),
        ("utf-16be", CLEAN.encode_utf16().flat_map(u16::to_be_bytes).collect()),
    ] {
        let folder = Folder::with("trades", trades);
        folder.write("job.toml", JOB);
        for (command, setting) in [("ohlc trades", "set --encoding"), ("run job.toml", "set `encoding`")] {
            let ran = folder.run(command);
            assert!(ran.status != Some(0) && ran.stderr.contains(setting) && !ran.stdout.contains("Caf"), "{ran:?}");
        }
        assert_eq!(folder.run(&format!("ohlc trades --encoding {encoding}")).succeeds().stdout, CANDLES);
        folder.write("job.toml", JOB.replace("[[stage]]", &format!("encoding = '{encoding}'\n[[stage]]")));
        assert_eq!(folder.run("run job.toml").succeeds().stdout, CANDLES);
    }
}

#[test]
fn one_bad_byte_rejects_its_record_and_makes_no_new_key() {
    let folder = Folder::with("trades", [CLEAN.as_bytes(), b"2025-03-13 14:05:50,Caf\xc3\xa9\xff,1,1\n"].concat());
    assert_eq!(folder.run("ohlc trades --rejects rejects --state state").succeeds().stdout, CANDLES);
    assert!(folder.read("rejects").contains(r"14:05:50,Café\\xff,1,1"), "{}", folder.read("rejects"));
    // The setting is no part of what a state folder is known by.
    folder.run("ohlc trades --rejects rejects --state state --encoding windows-1252").succeeds();
}

#[test]
fn doubt_names_the_option_that_settles_it() {
    let times = ["2025-03-13 14:05:15", "2025-03-13 14:05:45"];
    let in_march = CANDLES.replace("-13T", "-04T");
    let in_thousands = CANDLES.replace("1234.5,1234.5,7.25,7.25,2,2,620.875", "1234,1234,1234,1234,2,2,1234");
    for (trades, option, value, candles) in [
        (with_cells(times, ["45729.586979", "45729.587326"]), "--time-unit", "spreadsheet", CANDLES),
        (with_cells(times, ["04/03/2025T14:05:15", "04/03/2025T14:05:45"]), "--time-format", "%d/%m/%YT%T", &in_march),
        (with_cells(["1234.5", "7.25"], ["\"1,234\""; 2]), "--decimal-mark", "point", &in_thousands),
    ] {
        let folder = Folder::with("trades", trades);
        folder.write("job.toml", JOB);
        for (command, named) in [("ohlc trades", option.to_owned()), ("run job.toml", option[2..].replace('-', "_"))] {
            let ran = folder.run(command);
            assert!(ran.status != Some(0) && ran.stderr.contains(&named) && !ran.stdout.contains("Café"), "{ran:?}");
        }
        assert_eq!(folder.run(&format!("ohlc trades {option} {value}")).succeeds().stdout, candles);
        let setting = format!("{} = '{value}'\n[[stage]]", option[2..].replace('-', "_"));
        folder.write("job.toml", JOB.replace("[[stage]]", &setting));
        assert_eq!(folder.run("run job.toml").succeeds().stdout, candles);
    }
}

#[test]
fn a_job_file_may_have_a_byte_order_mark_and_crlf() {
    let folder = Folder::with("trades", CLEAN);
    let job = format!("\u{feff}{}", JOB.replace('\n', "\r\n"));
    for bytes in [job.encode_utf16().flat_map(u16::to_le_bytes).collect(), job.into_bytes()] {
        folder.write("job.toml", bytes);
        assert_eq!(folder.run("run job.toml").succeeds().stdout, CANDLES);
    }
}

#[test]
fn text_becomes_a_formula_only_on_request() {
    let folder = Folder::with("trades", CLEAN.replace("Café", "=A1"));
    assert_eq!(folder.run("ohlc trades").succeeds().stdout, CANDLES.replace("Café", "'=A1"));
    assert_eq!(folder.run("ohlc trades --allow-formulas").succeeds().stdout, CANDLES.replace("Café", "=A1"));
    folder.write("job.toml", JOB.replace("sum(quantity)", "-sum(quantity)"));
    assert_eq!(
        folder.run("run job.toml").succeeds().stdout,
        CANDLES.replace("Café", "'=A1").replace(",2,2,", ",-2,2,")
    );
}

#[test]
fn a_date_at_midnight_or_a_serial_day_goes_with_its_time_of_day() {
    for (date, clocks, options) in [
        ("2025-03-13 00:00:00", ["14:05:15", "14:05:45"], ""),
        ("3/13/2025 12:00:00 AM", ["2:05:15 PM", "2:05:45 PM"], ""),
        ("45729", ["0.586979", "0.587326"], " --time-unit spreadsheet"),
        ("45729", ["14:05:15", "2:05:45 PM"], " --time-unit spreadsheet"),
    ] {
        let times = clocks.map(|clock| format!("{date},{clock}"));
        let trades = with_cells(["2025-03-13 14:05:15", "2025-03-13 14:05:45"], [&times[0], &times[1]]);
        let folder = Folder::with("t.csv", format!("date,{trades}"));
        assert_eq!(folder.run(&format!("ohlc t.csv{options}")).succeeds().stdout, CANDLES);
    }
}

#[test]
fn what_may_be_misread_is_named() {
    let trade = r#"{"time":1741874715,"price":1,"quantity":1}"#;
    for (trades, message) in [
        ("time;price;quantity\n1741874715;1.234;1\n".to_owned(), "set --decimal-mark to point or comma"),
        (CLEAN.replace('\n', ",\n").replace("1234.5,1,", "1,234.5,1"), "the row has 5 cells"),
        (format!("[{trade},"), "1 rejected"),
        (format!("{CLEAN}time,symbol,quantity,price\n"), "the header comes again in another order"),
        (format!("{CLEAN}2025-03-13 14:05:50,Café,1,1e38\n"), "38 digits before its point"),
    ] {
        let ran = Folder::with("t", trades).run("ohlc t").succeeds();
        assert!(ran.stderr.contains(message) && ran.stdout.lines().count() == 2, "{ran:?}");
    }
}

#[test]
fn a_job_file_tells_numbers_from_text() {
    for (text, expected) in [
        ("ip;n\n192.168.100.200;1,5\n10.0.0.1;7-\n", "ip,n\n192.168.100.200,1.5\n10.0.0.1,-7\n"),
        ("id,n\n1,\"$1,234.50\"\n2,n/a\n3,n/a\n", "id,n\n1,1234.5\n2,n/a\n3,n/a\n"),
        ("course;fee\nCAD 101;CAD 1.50\nCAD 102;CAD 2\n", "course,fee\nCAD 101,1.5\nCAD 102,2\n"),
        ("name,city,\nann,paris,vip\nbob,rome,\n", "name,city,column 3\nann,paris,vip\nbob,rome,\n"),
        ("item;price\na;10.- CHF\nb;12,-\n", "item,price\na,10\nb,12\n"),
        ("name,score\nann,absent\nbob,5\n", "name,score\nann,absent\nbob,5\n"),
        ("Account,Main\nFrom,2025-03-01\nid,name,n\n1,a,5\n2,b,6\n", "id,name,n\n1,a,5\n2,b,6\n"),
    ] {
        let folder = Folder::with("t.csv", text);
        folder.write("job.toml", EVERY_COLUMN);
        assert_eq!(folder.run("run job.toml").succeeds().stdout, expected);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_terminal_gets_no_control_character_of_a_record() {
    use std::io::Read;

    use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

    let escape = "\u{1b}[2J";
    let folder = Folder::with("t.csv", format!("{}1741874745,A,{escape},1\n", CLEAN.replace("Café", escape)));
    for arguments in ["ohlc t.csv", "ohlc t.csv --out /dev/stdout"] {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let screen = openpt(flags).unwrap();
        unlockpt(&screen).unwrap();
        let terminal = ioctl_tiocgptpeer(&screen, flags).unwrap();
        let ran = crate::program::Ran::from(folder.command(arguments).stdout(terminal).output().unwrap()).succeeds();
        let mut shown = Vec::new();
        // A terminal that nothing writes to any more ends with an error.
        let _ = std::fs::File::from(screen).read_to_end(&mut shown);
        let shown = String::from_utf8(shown).unwrap();
        assert!(shown.contains("\\u001b[2J") && ran.stderr.contains("[2J"), "{shown} {ran:?}");
        assert!(!shown.contains('\u{1b}') && !ran.stderr.contains('\u{1b}'));
    }
}

#[test]
fn the_layout_that_check_prints_can_be_pasted_into_the_job_file() {
    let text = "Stock\nname;price;;made\n;EUR;;\npear;1.234,5;7;13/03/2025\nfig;2;8;01/04/2025\n";
    let (folder, job) = (Folder::with("t.csv", text), EVERY_COLUMN.replace("'t.csv'\n", "'t*.csv'\ntime = 'made'\n"));
    folder.write("t2.csv", text);
    folder.write("job.toml", &job);
    let (checked, detected) = (folder.run("check job.toml").succeeds().stdout, folder.run("run job.toml").succeeds());
    let (_, layout) = checked.split_once("layout of t.csv and 1 more\n").expect(&checked);
    for line in ["delimiter = \";\"", "skip_lines = 1", "unit_lines = 1", "\"price\" = \"comma formatted", "day-first"]
    {
        assert!(layout.contains(line), "{line}: {layout}");
    }
    folder.write("job.toml", job.replace("[[stage]]", &format!("{layout}[[stage]]")));
    assert!(folder.run("check job.toml").succeeds().stdout.ends_with(layout));
    assert_eq!(folder.run("run job.toml").succeeds().stdout, detected.stdout);
    assert!(detected.stdout.contains("pear,1234.5,7,"), "{detected:?}");

    folder.write("job.toml", &job);
    folder.write("t2.csv", text.replace("13/", "12/"));
    assert!(folder.run("check job.toml").succeeds().stdout.contains("warning: a run would stop: t2.csv"));
}

#[test]
fn a_file_with_no_header_is_read_by_its_stated_columns() {
    let folder = Folder::with("t.csv", "pear:1\nfig:2\n");
    let with_keys =
        |keys: &str| folder.write("job.toml", EVERY_COLUMN.replace("[[stage]]", &format!("{keys}\n[[stage]]")));
    with_keys("delimiter = ':'\ncolumns = ['name', 'n']");
    assert_eq!(folder.run("run job.toml").succeeds().stdout, "name,n\npear,1\nfig,2\n");
    for (keys, words) in [
        ("delimiter = '::'", "one character"),
        ("header_lines = 0", "columns = "),
        ("format = 'jsonl'\ncolumns = ['a']", "only for CSV"),
        ("numbers = { n = 'dot' }", "start with one of point, comma"),
    ] {
        with_keys(keys);
        folder.run("check job.toml").fails(2, words);
    }
}
