use std::fs;
use std::io::Write;
use std::path::Path;

use keyweir_state::Row;

use super::*;
use crate::format::{FormatSettings, MAX_RECORD_BYTES};
use crate::testing::{Taken, read_all};
use crate::{ConnectorErrorKind, Read, RowFormat, Source, rows};

fn source_of(folder: &Path, paths: impl IntoPaths, chunk_bytes: usize) -> FileSource<RowFormat> {
    let mut source = source(paths).relative_to(folder).format(rows().field("a").field("b"));
    source.chunk_bytes = chunk_bytes;
    source
}

async fn read_bytes(bytes: &[u8], chunk_bytes: usize) -> Taken<Row> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("t"), bytes).unwrap();
    read_all(&source_of(folder.path(), "t", chunk_bytes)).await.0
}

pub(super) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zip(files: &[(&str, &str)]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, text) in files {
        writer.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(text.as_bytes()).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

#[tokio::test]
async fn packing_and_encoding_change_nothing() {
    let text = "a,b\né,1\n€,2\n";
    let expected = read_bytes(text.as_bytes(), 1024).await.events;
    assert_eq!(expected[1][0], "€".into());
    for bytes in [
        [gzip(&text.as_bytes()[..5]), gzip(&text.as_bytes()[5..])].concat(),
        zstd::encode_all(text.as_bytes(), 1).unwrap(),
        zip(&[("__MACOSX/._t.csv", "x"), ("t.csv", text)]),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip(&format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>()),
        format!("\u{feff}{}", text.replace('\n', "\r")).into_bytes(),
        "\u{feff}\"a\",b\né,1\n\u{feff}\"a\",b\n€,2\n".into(),
        "\0\0\0{\"a\":\"é\",\"b\":1}\n\u{feff}{\"a\":\"€\",\"b\":2}".into(),
        "[\n {\"a\": \"é\", \"c\": [\"\\\",]\"],\n  \"b\": 1},\n {\"a\": \"€\", \"b\": 2}\n]\n".into(),
    ] {
        let taken = read_bytes(&bytes, 7).await;
        assert_eq!((&taken.events, taken.rejects), (&expected, vec![]), "{}", bytes.escape_ascii());
    }
}

fn source_in(folder: &Path, encoding: &str, chunk_bytes: usize) -> FileSource<RowFormat> {
    let format = rows()
        .field("a")
        .field("b")
        .settings(FormatSettings { encoding: encoding.parse().unwrap(), ..FormatSettings::default() });
    let mut source = source("t").relative_to(folder).format(format);
    source.chunk_bytes = chunk_bytes;
    source
}

fn first_cells(taken: &Taken<Row>) -> Vec<String> {
    taken.events.iter().map(|row| row[0].to_string()).collect()
}

fn utf_16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[tokio::test]
async fn a_stated_encoding_is_read_unless_there_is_a_mark() {
    let folder = tempfile::tempdir().unwrap();
    for (encoding, bytes, expected) in [
        ("windows-1252", b"a,b\n\xe9,1\n\x80,2".to_vec(), ["é", "€"]),
        ("windows-1251", gzip(b"a,b\n\xc4\xe0,1\n\xd0\xb0,2"), ["Да", "Р°"]),
        ("shift_jis", b"a|b\n\x83\x7c|1\n\x95\x5c|2\n".to_vec(), ["ポ", "表"]),
        ("shift_jis", b"[{\"a\":\"\x95\x5c\"},{\"a\":\"x\"}]".to_vec(), ["表", "x"]),
        ("utf-16le", utf_16("a,b\n😀,1\n€,2\n"), ["😀", "€"]),
        ("windows-1252", utf_16("\u{feff}a,b\né,1\n€,2\n"), ["é", "€"]),
        ("windows-1252", "\u{feff}a,b\né,1\n€,2\n".into(), ["é", "€"]),
    ] {
        fs::write(folder.path().join("t"), &bytes).unwrap();
        let taken = read_all(&source_in(folder.path(), encoding, 3)).await.0;
        assert_eq!((first_cells(&taken), taken.rejects), (expected.map(String::from).into(), vec![]), "{encoding}");
    }
}

#[tokio::test]
async fn a_record_that_doesn_t_fit_the_encoding_is_one_reject_wherever_chunks_are_cut() {
    let half_a_pair = [utf_16("\u{feff}a,b\né,1\n\"x\n"), vec![0, 0xd8], utf_16("\",2\n€,3\n")].concat();
    for bytes in [b"a,b\n\xc3\xa9,1\n\"x\n\xe9\",2\n\xe2\x82\xac,3\n".to_vec(), half_a_pair] {
        for chunk_bytes in [1, 9, 1000] {
            let taken = read_bytes(&bytes, chunk_bytes).await;
            assert_eq!((first_cells(&taken), &taken.positions[..]), (vec!["é".into(), "€".into()], &[2, 5][..]));
            assert!(matches!(&taken.rejects[..], [(3, cause)] if cause.contains("`encoding`")), "{:?}", taken.rejects);
        }
    }
}

#[tokio::test]
async fn a_header_that_doesn_t_fit_the_encoding_refuses_the_file() {
    let folder = tempfile::tempdir().unwrap();
    for bytes in [b"a,b,Gr\xf6\xdfe\nx,1,2\n".to_vec(), utf_16("a,b\nx,1\n")] {
        fs::write(folder.path().join("t"), bytes).unwrap();
        let error = source_of(folder.path(), "t", 100).splits(&[]).await.unwrap_err();
        assert!(error.to_string().contains("set `encoding`"), "{error}");
    }
}

#[tokio::test]
async fn a_cut_is_repeated_in_the_encoding_that_it_was_made_in() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("t"), b"a,b\n\xc3\xa9,1\n\xe9,2\n").unwrap();
    for (then, now) in [("utf-8", "windows-1252"), ("windows-1251", "utf-8")] {
        let (first, statuses) = read_all(&source_in(folder.path(), then, 100)).await;
        let (source, cursor) = (source_in(folder.path(), now, 100), statuses[0].cursor.as_deref());
        source.verify(&statuses).await.unwrap();
        let read = source.open(&statuses[0].split, None).await.unwrap().read(cursor).await.unwrap();
        let (Read::Chunk(chunk), mut again) = (read, Taken::default()) else { panic!("there are records") };
        chunk.records.decode(&mut again);
        assert_eq!((Some(&chunk.cursor[..]), again), (cursor, first));
    }
}

#[tokio::test]
async fn what_format_1_had_read_is_redone_its_way_and_the_rest_is_read_as_stated() {
    // A file, and what format 1 counted as its text up to the end of the first record.
    type Case<'a> = (Vec<u8>, &'a [u8], &'a str, &'a [&'a str]);
    let files: [Case<'_>; 5] = [
        (b"a,b\n\xe9,1\n\x80,2\n".to_vec(), b"a,b\n\xe9,1\n", "utf-8", &["é"]),
        (b"a,b\n\xe9,1\n\x80,2\n".to_vec(), b"a,b\n\xe9,1\n", "windows-1252", &["é", "€"]),
        ("\u{feff}a,b\né,1\n€,2\n".into(), "\u{feff}a,b\né,1\n".as_bytes(), "utf-8", &["é", "€"]),
        (utf_16("\u{feff}a,b\né,1\n€,2\n"), "a,b\né,1\n".as_bytes(), "utf-8", &["é", "€"]),
        (utf_16("a,b\né,1\n€,2\n"), "a,b\né,1\n".as_bytes(), "utf-16le", &["é", "€"]),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (bytes, read, encoding, expected) in files {
        fs::write(folder.path().join("t"), bytes).unwrap();
        let cursor = crate::stored::encode(&(read.len() as u64, 2_u64, crc32fast::hash(read)));
        let detail = keyweir_state::codec::encode(&(0_u8, crc32fast::hash("a,b\né,1\n€,2\n".as_bytes())));
        let split = crate::Split { detail, ..crate::Split::new(0, "t") };
        let source = source_in(folder.path(), encoding, 100);
        source.verify(&[crate::SplitStatus::new(split.clone(), Some(cursor.clone()), false)]).await.unwrap();

        let mut taken = Taken::default();
        for (from, repeat) in [(None, Some(&cursor[..])), (Some(&cursor[..]), None)] {
            let read = source.open(&split, from).await.unwrap().read(repeat).await.unwrap();
            let Read::Chunk(chunk) = read else { panic!("there are records left") };
            keyweir_state::redo::scope(repeat.is_some(), || chunk.records.decode(&mut taken));
        }
        assert_eq!(first_cells(&taken), expected, "{encoding}");
        assert_eq!(taken.rejects.len(), 2 - expected.len());
    }
}

/// CSV with line breaks in quotes, stray quotes and blank lines.
fn untidy_csv(seed: u64) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    let cells = ["x", "y", "z", "\"p\nq\"", "\"p\"\"\n\nq\"", "\"", "5\"", "\"a,b\"", " \"s\" ", "\n"];
    (0..300).fold("a,b\n".to_owned(), |text, row| text + &format!("{},{row}\n", random.choice(cells).unwrap()))
}

#[tokio::test]
async fn where_chunks_are_cut_changes_nothing() {
    for seed in 0..10 {
        let text = untidy_csv(seed);
        let whole = read_bytes(text.as_bytes(), 1 << 20).await;
        assert!(whole.events.len() > 150 && !whole.rejects.is_empty());
        for chunk_bytes in [1, 13, 200] {
            assert_eq!(read_bytes(text.as_bytes(), chunk_bytes).await, whole, "seed {seed}");
        }
    }
}

#[tokio::test]
async fn a_reader_resumes_at_any_cursor_and_repeats_old_cuts() {
    let folder = tempfile::tempdir().unwrap();
    for bytes in [untidy_csv(1).into_bytes(), gzip(untidy_csv(1).as_bytes())] {
        fs::write(folder.path().join("t"), bytes).unwrap();
        let (whole, statuses) = read_all(&source_of(folder.path(), "t", 400)).await;
        for from in 0..statuses.len() - 2 {
            let source = source_of(folder.path(), "t", 150);
            source.verify(&statuses[from + 2..from + 3]).await.unwrap();
            let mut reader = source.open(&statuses[from].split, statuses[from].cursor.as_deref()).await.unwrap();
            let mut repeats = statuses[from + 1..from + 3].iter().map(|status| status.cursor.as_deref().unwrap());
            let mut taken = Taken::default();
            while let Read::Chunk(chunk) = reader.read(repeats.next()).await.unwrap() {
                chunk.records.decode(&mut taken);
            }
            assert!(!taken.events.is_empty() && whole.events.ends_with(&taken.events));
            assert!(whole.positions.ends_with(&taken.positions));
        }
    }
}

#[tokio::test]
async fn an_oversized_line_is_one_reject() {
    let line = |length: usize| format!("{{\"c\":\"{}\",\"a\":1}}\n", "x".repeat(length - 15));
    let text = line(MAX_RECORD_BYTES + 1) + &line(20) + &line(2 * MAX_RECORD_BYTES + 5) + &line(20);
    let taken = read_bytes(text.as_bytes(), 1 << 20).await;
    assert_eq!(taken.positions, [2, 4]);
    assert_eq!(taken.rejects, [1, 3].map(|line| (line, "the line is longer than 16 MiB".to_owned())));
}

#[tokio::test]
async fn a_changed_input_is_refused_and_a_copy_is_not() {
    let (folder, copy) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let text = (0..5000).fold("a,b\n".to_owned(), |text, row| text + &format!("x,{row}\n"));
    fs::write(folder.path().join("1.csv"), &text).unwrap();
    let known = read_all(&source_of(folder.path(), "*.csv", 1 << 20)).await.1;
    assert_eq!(known[0].split.name, "1.csv");

    let verify = async |name: &str, text: &str| {
        fs::write(copy.path().join(name), text).unwrap();
        source_of(copy.path(), "./*.csv", 1 << 20).verify(&known).await.map_err(|error| error.to_string())
    };
    assert!(verify("1.csv", &text.replace("x,4000", "y,4000")).await.unwrap_err().contains("first 5001 lines"));
    assert!(verify("1.csv", &text.replace("a,b", "b,a")).await.unwrap_err().contains("first lines are different"));
    assert!(verify("1.csv", &(text.clone() + "x,1\n")).await.unwrap_err().contains("bytes, and had"));
    assert_eq!(verify("1.csv", &text).await, Ok(()));
    assert!(verify("2.csv", &text).await.unwrap_err().contains("2.csv is new"));
}

#[tokio::test]
async fn what_can_t_be_read_is_named() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("cut.gz"), &gzip(untidy_csv(0).as_bytes())[..100]).unwrap();
    fs::write(folder.path().join("two.zip"), zip(&[("1.csv", "a"), ("2.csv", "a")])).unwrap();
    fs::create_dir(folder.path().join("inner")).unwrap();
    for (path, words) in [
        ("none.csv", "none.csv does not exist"),
        ("*.csv", "no file matches *.csv"),
        ("cut.gz", "cut.gz is damaged"),
        ("two.zip", "holds 2 files"),
        ("inner", "inner is a folder"),
    ] {
        let error = source_of(folder.path(), path, 100).splits(&[]).await.unwrap_err();
        assert!(error.kind() == ConnectorErrorKind::Invalid && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn an_output_may_not_be_an_input() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.csv"), "a\n").unwrap();
    fs::hard_link(folder.path().join("in.csv"), folder.path().join("link")).unwrap();
    let files = source("*.csv").relative_to(folder.path());
    let allowed =
        ["link", "new.csv", "new.jsonl"].map(|name| files.check_not_overwritten_by(&folder.path().join(name)).is_ok());
    assert_eq!(allowed, [false, false, true]);
}

#[tokio::test]
async fn a_chunk_of_tiny_lines_is_cut_short_between_records() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("t"), format!("a,b\n{}\"x\ny\",1\nz,2\n", "\n".repeat(99_998))).unwrap();
    let (taken, statuses) = read_all(&source_of(folder.path(), "t", 1 << 20)).await;
    assert_eq!((taken.positions, taken.rejects, statuses.len()), (vec![100_000, 100_002], vec![], 2));
}

#[tokio::test]
async fn a_short_file_takes_little_memory() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("t"), "a,b\n1,2\n").unwrap();
    let source = source_of(folder.path(), "t", 1 << 20);
    let mut reader = source.open(&source.splits(&[]).await.unwrap()[0], None).await.unwrap();
    assert!(matches!(reader.read(None).await.unwrap(), Read::Chunk(chunk) if chunk.bytes <= 4096));
}
