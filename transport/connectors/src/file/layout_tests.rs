//! A file's layout is detected once, or stated, and the file is read by it from then on.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use keyweir_state::{Row, codec};

use super::*;
use crate::format::{DateOrder, Decoder, Format, FormatSettings, Head, Layout, LineEnds, Table, TimeSettings};
use crate::testing::{Taken, read_all};
use crate::{ConnectorError, Read, RowFormat, Source, Split, rows};

fn whole_rows(layout: Layout) -> RowFormat {
    rows().record().settings(FormatSettings { layout, ..FormatSettings::default() })
}

fn folder_with(text: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("t"), text).unwrap();
    folder
}

async fn read(format: RowFormat, text: &str) -> Taken<Row> {
    read_all(&source("t").relative_to(folder_with(text).path()).format(format)).await.0
}

fn shown(taken: &Taken<Row>) -> String {
    taken.events.iter().map(|row| row[0].to_json()).collect()
}

async fn read_split<S: Source>(source: &S, split: &Split) -> Taken<S::Event> {
    let (mut reader, mut taken) = (source.open(split, None).await.unwrap(), Taken::default());
    while let Read::Chunk(chunk) = reader.read(None).await.unwrap() {
        chunk.records.decode(&mut taken);
    }
    taken
}

/// Reading by a layout must give what detecting it as the file is read gives, for any head.
#[test]
fn a_detected_layout_is_whole_and_reads_the_same() {
    let cells = ["", "a", "b", "t", "kg", "7", "1,5", "1.234", "1.10", "$2", "13/03/2025", "\"x\ny\"", "\"", "n/a"];
    let (mut random, mut compared) = (fastrand::Rng::with_seed(5), 0);
    for _ in 0..1500 {
        let (delimiter, width) = (*random.choice(&[",", ";", "\t"]).unwrap(), random.usize(1..5));
        let mut text = if random.u8(..10) == 0 { format!("sep={delimiter}\n") } else { String::new() };
        for line in 0..random.usize(..9) {
            let (choices, width) = (if line < 2 { &cells[..5] } else { &cells[..] }, width + random.usize(..6) / 5);
            text += &(0..width).map(|_| *random.choice(choices).unwrap()).collect::<Vec<_>>().join(delimiter);
            text.push('\n');
        }
        let (format, head) = (rows().record().field("a"), Head::new("t", &text, true));
        let Ok(detecting) = format.decoder(&head) else { continue };
        let layout: Layout = codec::decode(&codec::encode(detecting.layout().unwrap())).unwrap();
        let given = format.decoder(&head.with_layout(&layout)).unwrap();
        let (mut expected, mut taken) = (Taken::default(), Taken::default());
        detecting.decode(&crate::format::Block::new(&text, 1), &mut expected);
        given.decode(&crate::format::Block::new(&text, 1), &mut taken);
        assert_eq!((taken, given.layout()), (expected, Some(&layout)), "{text}");
        compared += 1;
    }
    assert!(compared > 1200);
}

/// Takes its header to be the row with `a`, or with `c` once it has changed, as a later release's detection might.
struct Changing(Arc<AtomicBool>);

impl Format for Changing {
    type Event = String;

    fn describe(&self) -> String {
        "changing".to_owned()
    }

    fn decoder(&self, head: &Head<'_>) -> Result<Box<dyn Decoder<String>>, ConnectorError> {
        let name = if self.0.load(Ordering::Relaxed) { "c" } else { "a" };
        let mut table = Table::new(head, None, |cell| cell == name);
        let first = table.column_at(0);
        Ok(table.decoder(move |record| Ok(record.text(&first).unwrap_or_default().into_owned())))
    }
}

#[tokio::test]
async fn a_split_keeps_its_layout_though_detection_would_now_find_another() {
    let folder = folder_with("a;b\nc;d\ne;f\n");
    for files in [source("t"), source("t").follow()] {
        let has_changed = Arc::new(AtomicBool::new(false));
        let start = || files.clone().relative_to(folder.path()).format(Changing(has_changed.clone()));
        let logged = start().splits(&[]).await.unwrap().remove(0);
        has_changed.store(true, Ordering::Relaxed);
        assert_eq!(read_split(&start(), &logged).await.events, ["c", "e"]);
        assert_eq!(read_split(&start(), &start().splits(&[]).await.unwrap()[0]).await.events, ["e"]);
    }
}

#[tokio::test]
async fn a_split_of_format_1_has_its_layout_detected_when_it_is_opened() {
    let text = "Prices\nname;price\npear;1.234,5\n";
    let folder = folder_with(text);
    let source = source("t").relative_to(folder.path()).format(whole_rows(Layout::default()));
    let detail = codec::encode(&(0_u8, crc32fast::hash(text.as_bytes())));
    let split = Split { size: Some(text.len() as u64), detail, ..Split::new(0, "t") };
    source.verify(&[crate::SplitStatus::new(split.clone(), None, false)]).await.unwrap();
    assert_eq!(shown(&read_split(&source, &split).await), r#"{"name":"pear","price":1234.5}"#);
}

#[tokio::test]
async fn each_setting_can_be_stated() {
    let none = Layout::default;
    let columns = || Layout { columns: Some(vec!["a".to_owned(), "b".to_owned()]), ..none() };
    let numbers =
        |name: &str, format: &str| Layout { numbers: [(name.into(), format.parse().unwrap())].into(), ..none() };
    let one_row = r#"{"a":"x","b":1}"#;
    for (layout, text, expected) in [
        (Layout { delimiter: Some('^'), ..none() }, "a^b\nx^1\n", one_row),
        (columns(), "x,1\n", one_row),
        (columns(), "x,y\nz,w\n", r#"{"a":"x","b":"y"}{"a":"z","b":"w"}"#),
        (columns(), "Title\nA,B\nx,1\n", one_row),
        (Layout { header_lines: Some(1), ..columns() }, "name,count\nx,1\n", one_row),
        (Layout { skip_lines: Some(2), ..columns() }, "y,2\n\"\nx,1\n", one_row),
        (Layout { skip_lines: Some(2), ..none() }, "c,d\ny,2\na,b\nx,1\n", one_row),
        (Layout { header_lines: Some(2), ..none() }, "a,\n,b\nx,1\n", one_row),
        (
            Layout { unit_lines: Some(0), ..none() },
            "a,b\nx,kg\nx,1\nx,1\n",
            &*format!(r#"{{"a":"x","b":"kg"}}{one_row}{one_row}"#),
        ),
        (Layout { min_cells: Some(1), ..none() }, "a,b\nx,1\ny\n", r#"{"a":"x","b":1}{"a":"y","b":null}"#),
        (Layout { max_cells: Some(3), ..none() }, "a,b\nx,1,2\n", one_row),
        (numbers("B", "comma formatted"), "a;b\nx;1.234\n", r#"{"a":"x","b":1234}"#),
        (numbers("#2", "plain verbatim"), "a,b\nx,1.10\n", r#"{"a":"x","b":"1.10"}"#),
        (Layout { line_ends: Some(LineEnds::Lf), ..none() }, "a,b\n\"x\r\r\r\",1\n", r#"{"a":"x\r\r\r","b":1}"#),
        (Layout { json_array: Some(false), ..columns() }, "[{,1\n", r#"{"a":"[{","b":1}"#),
    ] {
        let taken = read(whole_rows(layout.clone()), text).await;
        assert_eq!((shown(&taken), taken.rejects), (expected.to_owned(), vec![]), "{layout}");
    }
    let dated = whole_rows(Layout { date_order: Some(DateOrder::DayFirst), ..none() }).time("t", TimeSettings::new());
    assert_eq!(read(dated, "t,n\n03/04/2025,1\n").await.times, ["2025-04-03T00:00:00Z".parse().unwrap()]);
}

#[tokio::test]
async fn a_setting_that_the_file_doesn_t_bear_out_is_named() {
    let renamed = Layout { columns: Some(vec!["a".to_owned(), "b".to_owned()]), ..Layout::default() };
    assert!(read(whole_rows(renamed), "name,count\nx,1\n").await.notes[0].contains("set `header_lines` to 1"));
    let misspelt = Layout { numbers: [("c".to_owned(), "point".parse().unwrap())].into(), ..Layout::default() };
    assert!(read(whole_rows(misspelt), "a,b\nx,1\n").await.notes[0].contains("`numbers` has `c`"));
    for (layout, words) in [
        (Layout { header_lines: Some(0), ..Layout::default() }, "name its `columns`"),
        (Layout { delimiter: Some('é'), ..Layout::default() }, "can't be the `delimiter`"),
        (Layout { skip_lines: Some(u64::MAX), ..Layout::default() }, "at most 1000 lines"),
    ] {
        let folder = folder_with("x,1\n");
        let refused = source("t").relative_to(folder.path()).format(whole_rows(layout)).splits(&[]).await;
        assert!(refused.unwrap_err().to_string().contains(words), "{words}");
    }
}

#[tokio::test]
async fn a_followed_file_is_not_judged_by_the_lines_that_are_skipped() {
    let folder = folder_with("one\ntwo\n");
    let format = whole_rows(Layout { skip_lines: Some(2), ..Layout::default() });
    let source = source("t").relative_to(folder.path()).follow().format(format);
    let waiting = source.splits(&[]).await.unwrap();
    assert!(read_split(&source, &waiting[0]).await.events.is_empty());
    fs::write(folder.path().join("t"), "one\ntwo\na;b\nx;1\n").unwrap();
    let found = source.splits(&[crate::SplitStatus::new(waiting[0].clone(), None, true)]).await.unwrap();
    assert_eq!(shown(&read_split(&source, &found[0]).await), r#"{"a":"x","b":1}"#);
}
