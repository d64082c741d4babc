use std::fs;
use std::path::Path;

use super::{FileSink, sink};
use crate::file::tests::gzip;
use crate::format::{Encoding, Syntax};
use crate::{Output, Sink, SinkWriter, Takeover};

#[derive(serde::Serialize)]
struct Count {
    n: u8,
}

/// Gives the state to commit, which may hold the result.
async fn offer(writer: &mut dyn SinkWriter, sink: &FileSink, n: u8) -> Vec<u8> {
    let mut bytes = Vec::new();
    sink.encode(&Count { n }, &mut bytes).unwrap();
    writer.write(&[Output::new(&bytes, 0)], &[]).await.unwrap()
}

async fn write(writer: &mut dyn SinkWriter, sink: &FileSink, n: u8) -> Vec<u8> {
    let mut committed = offer(writer, sink, n).await;
    while writer.is_holding() {
        committed = writer.deliver().await.unwrap();
    }
    committed
}

fn read(path: &Path) -> String {
    fs::read_to_string(path).unwrap()
}

async fn open(sink: &FileSink, committed: Option<&[u8]>) -> Box<dyn SinkWriter> {
    Sink::<Count>::verify(sink, committed).await.unwrap();
    let takeover = Takeover { committed: committed.map(Vec::from), ..Takeover::default() };
    Sink::<Count>::open(sink, takeover).await.unwrap().writer
}

#[tokio::test]
async fn a_file_sink_cuts_back_to_what_was_committed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.csv");
    fs::write(&path, "from another job").unwrap();
    let sink = sink(&path);
    let mut writer = open(&sink, None).await;
    let committed = write(&mut *writer, &sink, 1).await;
    write(&mut *writer, &sink, 2).await;
    Sink::<Count>::verify(&sink, Some(&committed)).await.unwrap();
    write(&mut *open(&sink, Some(&committed)).await, &sink, 3).await;
    assert_eq!(fs::read_to_string(&path).unwrap(), "n\n1\n3\n");

    fs::write(&path, "n\n7\n8\n").unwrap();
    assert!(Sink::<Count>::verify(&sink, Some(&committed)).await.unwrap_err().to_string().contains("replaced"));
}

#[tokio::test]
async fn named_columns_give_a_header_with_no_results() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out");
    let sink = sink(&path).encoding(Encoding::new(Syntax::Csv).columns(["n"]));
    let committed = open(&sink, None).await.finish().await.unwrap();
    open(&sink, committed.as_deref()).await.finish().await.unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "n\n");
}

#[cfg(unix)]
#[tokio::test]
async fn a_device_is_written_but_never_cut_back() {
    let sink = sink("/dev/null");
    assert_eq!(Sink::<Count>::guarantee(&sink), crate::Guarantee::AtLeastOnce);
    let committed = write(&mut *open(&sink, None).await, &sink, 1).await;
    Sink::<Count>::verify(&sink, Some(&committed)).await.unwrap();
    write(&mut *open(&sink, Some(&committed)).await, &sink, 2).await;
}

type Rotate = fn(&Path);

/// Each leaves all of the file's text in the folder.
const ROTATIONS: [(&str, Rotate); 5] = [
    ("move", |path| fs::rename(path, path.with_file_name("old")).unwrap()),
    ("move and create", |path| {
        fs::rename(path, path.with_extension("csv.1")).unwrap();
        fs::write(path, "").unwrap();
    }),
    ("copy and truncate", |path| {
        fs::copy(path, path.with_extension("csv.1")).unwrap();
        fs::write(path, "").unwrap();
    }),
    ("pack and truncate", |path| {
        fs::write(path.with_extension("csv.1.gz"), gzip(&fs::read(path).unwrap())).unwrap();
        fs::write(path, "").unwrap();
    }),
    ("pack and remove", |path| {
        fs::write(path.with_file_name("out-2025-03-03.csv.gz"), gzip(&fs::read(path).unwrap())).unwrap();
        fs::remove_file(path).unwrap();
    }),
];

#[tokio::test]
async fn results_go_on_in_a_new_file_under_a_header() {
    let losses: [(&str, Rotate); 2] =
        [("remove", |path| fs::remove_file(path).unwrap()), ("truncate", |path| fs::write(path, "").unwrap())];
    for (name, rotate) in ROTATIONS.into_iter().chain(losses) {
        for is_stopped in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("out.csv");
            let sink = sink(&path).replace(false);
            let mut writer = open(&sink, None).await;
            let committed = write(&mut *writer, &sink, 1).await;
            rotate(&path);
            if is_stopped {
                writer = open(&sink, Some(&committed)).await;
            }
            write(&mut *writer, &sink, 2).await;
            let committed = write(&mut *writer, &sink, 3).await;
            write(&mut *open(&sink, Some(&committed)).await, &sink, 4).await;
            assert_eq!(read(&path), "n\n2\n3\n4\n", "{name}, stopped: {is_stopped}");
        }
    }
}

#[tokio::test]
async fn results_that_were_rotated_away_before_their_commit_are_not_written_again() {
    for (name, rotate) in ROTATIONS {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.csv");
        let sink = sink(&path);
        let mut writer = open(&sink, None).await;
        let committed = write(&mut *writer, &sink, 1).await;
        write(&mut *writer, &sink, 2).await;
        write(&mut *writer, &sink, 3).await;
        rotate(&path);
        // They come again in another order, with a new one between, and across another crash.
        let mut writer = open(&sink, Some(&committed)).await;
        write(&mut *writer, &sink, 3).await;
        let committed = write(&mut *writer, &sink, 4).await;
        let mut writer = open(&sink, Some(&committed)).await;
        write(&mut *writer, &sink, 2).await;
        write(&mut *writer, &sink, 2).await;
        assert_eq!(read(&path), "n\n4\n2\n", "{name}");
    }
}

#[tokio::test]
async fn a_crash_in_the_first_write_to_a_new_file_repeats_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.csv");
    let sink = sink(&path).replace(false);
    let mut writer = open(&sink, None).await;
    for n in [1, 2] {
        let committed = offer(&mut *writer, &sink, n).await;
        assert_eq!(read(&path), "", "nothing is written until the state knows the file");
        writer.deliver().await.unwrap();
        writer = open(&sink, Some(&committed)).await;
        writer.deliver().await.unwrap();
        assert_eq!(read(&path), format!("n\n{n}\n"));
        fs::remove_file(&path).unwrap();
    }
}

#[tokio::test]
async fn the_first_results_of_a_file_that_is_rotated_before_their_commit_are_not_written_again() {
    for ((name, rotate), replaces) in ROTATIONS.into_iter().flat_map(|rotation| [(rotation, false), (rotation, true)]) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.csv");
        let sink = sink(&path).replace(replaces);
        let mut writer = open(&sink, None).await;
        let committed = offer(&mut *writer, &sink, 1).await;
        writer.deliver().await.unwrap();
        write(&mut *writer, &sink, 2).await;
        Sink::<Count>::verify(&sink, Some(&committed)).await.unwrap();
        rotate(&path);
        let mut writer = open(&sink, Some(&committed)).await;
        writer.deliver().await.unwrap();
        write(&mut *writer, &sink, 2).await;
        write(&mut *writer, &sink, 3).await;
        assert_eq!(read(&path), "n\n3\n", "{name}");
    }
}

#[tokio::test]
async fn results_that_came_between_a_copy_and_a_truncation_are_written_again() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.csv");
    let sink = sink(&path);
    let mut writer = open(&sink, None).await;
    write(&mut *writer, &sink, 1).await;
    fs::write(path.with_extension("csv.1.gz"), gzip(&fs::read(&path).unwrap())).unwrap();
    write(&mut *writer, &sink, 2).await;
    fs::write(&path, "").unwrap();
    write(&mut *writer, &sink, 3).await;
    assert_eq!(read(&path), "n\n2\n3\n");
}

#[tokio::test]
async fn what_a_truncation_leaves_is_kept() {
    for (left, expected) in [("\n", "\nn\n2\n"), ("n\n", "n\n2\n"), ("n\n1", "n\n1\n2\n")] {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.csv");
        let sink = sink(&path);
        let committed = write(&mut *open(&sink, None).await, &sink, 100).await;
        fs::write(&path, left).unwrap();
        write(&mut *open(&sink, Some(&committed)).await, &sink, 2).await;
        assert_eq!(read(&path), expected);
    }
}

#[tokio::test]
async fn a_file_that_appears_after_the_check_is_not_replaced_either() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.csv");
    let sink = sink(&path).replace(false);
    Sink::<Count>::verify(&sink, None).await.unwrap();
    fs::write(&path, "from another job").unwrap();
    assert!(Sink::<Count>::open(&sink, Takeover::default()).await.is_err());
    assert_eq!(read(&path), "from another job");
}

#[tokio::test]
async fn the_state_of_format_1_is_resumed() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.csv");
    let sink = sink(&path).replace(false);
    let committed = crate::stored::encode(&(4_u64, crc32fast::hash(b"n\n1\n"), Some(vec!["n"])));
    fs::write(&path, "n\n1\n2").unwrap();
    write(&mut *open(&sink, Some(&committed)).await, &sink, 3).await;
    assert_eq!(read(&path), "n\n1\n3\n");
    fs::remove_file(&path).unwrap();
    write(&mut *open(&sink, Some(&committed)).await, &sink, 4).await;
    assert_eq!(read(&path), "n\n4\n");
}

#[tokio::test]
async fn results_in_a_file_that_is_moved_after_a_copy_are_not_written_again() {
    let (folder, archive) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (path, moved) = (folder.path().join("out.csv"), archive.path().join("out.csv"));
    let sink = sink(&path);
    let mut writer = open(&sink, None).await;
    write(&mut *writer, &sink, 1).await;
    fs::copy(&path, path.with_extension("csv.1")).unwrap();
    write(&mut *writer, &sink, 2).await;
    fs::rename(&path, &moved).unwrap();
    write(&mut *writer, &sink, 3).await;
    assert_eq!([read(&moved), read(&path)], ["n\n1\n2\n", "n\n3\n"]);
}
