use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use keyweir_state::Row;

use crate::file::cutter::TextPosition;
use crate::file::rotation::FileId;
use crate::file::tests::gzip;
use crate::file::{FileSource, source};
use crate::testing::Taken;
use crate::{ConnectorErrorKind, Read, Source, Split, SplitReader, SplitStatus};
use crate::{RowFormat, rows};

type Reader = Box<dyn SplitReader<Row>>;

/// Does what the engine does, a step at a time.
struct Engine {
    folder: tempfile::TempDir,
    pattern: &'static str,
    source: FileSource<RowFormat>,
    splits: Vec<(SplitStatus, Option<Reader>)>,
    taken: Taken<Row>,
}

fn follow(folder: &tempfile::TempDir, pattern: &str) -> FileSource<RowFormat> {
    source(pattern).relative_to(folder.path()).follow().confined().format(rows().field("n"))
}

/// A CSV file with these numbers.
fn csv(numbers: &[u32]) -> String {
    numbers.iter().fold("n,pad\n".to_owned(), |text, number| format!("{text}{number},x\n"))
}

impl Engine {
    fn new(pattern: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { source: follow(&folder, pattern), folder, pattern, splits: Vec::new(), taken: Taken::default() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    fn append(&self, name: &str, text: &str) {
        fs::File::options().append(true).open(self.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// Makes it look as if the file was last written this long ago.
    fn age(&self, name: &str, minutes: u64) {
        let time = SystemTime::now() - Duration::from_mins(minutes);
        fs::File::options().write(true).open(self.path(name)).unwrap().set_modified(time).unwrap();
    }

    /// Makes it look as if the file was last written this long from now.
    fn postdate(&self, name: &str, seconds: u64) {
        let time = SystemTime::now() + Duration::from_secs(seconds);
        fs::File::options().write(true).open(self.path(name)).unwrap().set_modified(time).unwrap();
    }

    /// Does what `gzip` does, but for the time.
    fn pack(&self, name: &str) {
        self.write(&format!("{name}.gz"), gzip(&fs::read(self.path(name)).unwrap()));
        fs::remove_file(self.path(name)).unwrap();
    }

    fn copy_and_truncate(&self, name: &str, copy: &str) {
        fs::copy(self.path(name), self.path(copy)).unwrap();
        self.write(name, "");
    }

    fn restart(&mut self) {
        self.source = follow(&self.folder, self.pattern);
        self.splits.iter_mut().for_each(|(_, reader)| *reader = None);
    }

    /// Reads all that there is, and gives the numbers that are new.
    async fn read(&mut self) -> String {
        // A reader may have looked ahead before the files were changed, and a split that ends may leave another.
        for _ in 0..4 {
            let known: Vec<_> = self.splits.iter().map(|(status, _)| status.clone()).collect();
            let new = self.source.splits(&known).await.unwrap();
            self.splits.extend(new.into_iter().map(|split| (SplitStatus::new(split, None, false), None)));
            for (status, reader) in self.splits.iter_mut().filter(|(status, _)| !status.finished) {
                if reader.is_none() {
                    *reader = Some(self.source.open(&status.split, status.cursor.as_deref()).await.unwrap());
                }
                loop {
                    match reader.as_mut().unwrap().read(None).await.unwrap() {
                        Read::Chunk(chunk) => {
                            chunk.records.decode(&mut self.taken);
                            status.cursor = Some(chunk.cursor);
                        }
                        other => break status.finished = matches!(other, Read::End),
                    }
                }
            }
        }
        assert_eq!(self.taken.rejects, []);
        self.taken.events.drain(..).map(|row| row[0].to_string()).collect::<Vec<_>>().join(" ")
    }

    /// Forgets the splits that it may, and gives the ranks of the rest.
    async fn prune(&mut self) -> Vec<u32> {
        let known: Vec<_> = self.splits.iter().map(|(status, _)| status.clone()).collect();
        let (mut obsolete, last) = (self.source.obsolete(&known).await, known.last().map(|last| last.split.rank));
        obsolete.retain(|rank| Some(*rank) != last);
        self.splits.retain(|(status, _)| !obsolete.contains(&status.split.rank));
        self.splits.iter().map(|(status, _)| status.split.rank).collect()
    }

    /// Reads the first split again from its start, as after a crash that left its one cut unacknowledged.
    async fn repeat(&mut self) -> usize {
        self.restart();
        let (status, reader) = &mut self.splits[0];
        let reader = reader.insert(self.source.open(&status.split, None).await.unwrap());
        let Read::Chunk(chunk) = reader.read(status.cursor.as_deref()).await.unwrap() else { panic!("no chunk") };
        assert_eq!(Some(&chunk.cursor), status.cursor.as_ref());
        let mut taken = Taken::default();
        chunk.records.decode(&mut taken);
        taken.events.len()
    }

    fn has_warned(&self) -> bool {
        self.taken.notes.iter().any(|note| note.contains("truncated, replaced or removed"))
    }
}

#[tokio::test]
async fn a_half_written_record_waits_for_its_end() {
    let mut engine = Engine::new("t.csv");
    engine.write("t.csv", "");
    for (text, expected) in [("n,p", ""), ("ad\n", ""), ("1", ""), ("2,x\n3", "12"), ("4,\"a\nb", ""), ("\"\n", "34")] {
        engine.append("t.csv", text);
        assert_eq!(engine.read().await, expected, "after {text:?}");
        if text.ends_with('3') {
            engine.restart();
        }
    }
    assert_eq!((engine.splits.len(), engine.taken.positions), (2, vec![2, 3]), "one split is of the empty file");
}

#[tokio::test]
async fn each_line_is_read_once_through_every_kind_of_rotation() {
    type Rotate = fn(&Engine);
    let rotations: [(&str, Rotate); 4] = [
        ("copy, truncate, then compress", |engine| {
            engine.copy_and_truncate("t.csv", "t.csv.1");
            engine.pack("t.csv.1");
        }),
        ("rename", |engine| engine.rename("t.csv", "t.csv.1")),
        ("copy, then truncate", |engine| _ = fs::copy(engine.path("t.csv"), engine.path("t.csv.1")).unwrap()),
        ("compress", |engine| {
            let packed = zstd::encode_all(&*fs::read(engine.path("t.csv")).unwrap(), 1).unwrap();
            engine.write("t.csv.1.zst", packed);
            fs::remove_file(engine.path("t.csv")).unwrap();
        }),
    ];
    for (name, rotate) in rotations {
        for (pattern, is_stopped) in [("t.csv", false), ("t.csv", true), ("t.csv*", false), ("t.csv*", true)] {
            let (mut engine, case) = (Engine::new(pattern), format!("{name} under {pattern}, stopped: {is_stopped}"));
            engine.write("t.csv", csv(&[1, 2]));
            assert_eq!(engine.read().await, "1 2", "{case}");
            if is_stopped {
                engine.restart();
            }
            engine.append("t.csv", "3,x\n");
            rotate(&engine);
            engine.write("t.csv", csv(&[4, 5, 6, 7]));
            assert_eq!(engine.read().await, "3 4 5 6 7", "{case}");
            engine.restart();
            engine.append("t.csv", "8,x\n");
            assert_eq!(engine.read().await, "8", "{case}");
            assert!(!engine.has_warned(), "{case}");
        }
    }
}

#[tokio::test]
async fn a_truncated_file_is_read_from_its_start_with_a_warning() {
    for after in [&[1][..], &[7, 8], &[1, 8, 9]] {
        let mut engine = Engine::new("t.csv");
        engine.write("t.csv", csv(&[1]));
        assert_eq!(engine.read().await, "1");
        engine.append("t.csv", "2,x\n3");
        assert_eq!(engine.read().await, "2");
        engine.write("t.csv", csv(after));
        assert_eq!(engine.read().await, after.iter().map(u32::to_string).collect::<Vec<_>>().join(" "));
        assert!(engine.has_warned());
    }
}

#[tokio::test]
async fn a_file_that_is_replaced_by_a_longer_copy_goes_on() {
    let mut engine = Engine::new("t.csv");
    engine.write("t.csv", csv(&[1]));
    assert_eq!(engine.read().await, "1");
    engine.write("saved", csv(&[1, 2]));
    engine.rename("saved", "t.csv");
    assert_eq!(engine.read().await, "2");
    assert_eq!(engine.taken.positions, [2, 3]);
}

#[tokio::test]
async fn a_removed_file_gives_its_last_line_though_that_has_no_end() {
    let mut engine = Engine::new("*.jsonl");
    engine.write("a.jsonl", "{\"n\":1}\n{\"n\":2}");
    assert_eq!(engine.read().await, "1");
    fs::remove_file(engine.path("a.jsonl")).unwrap();
    assert_eq!(engine.read().await, "2");
    assert!(engine.splits[0].0.finished);
}

#[tokio::test]
async fn new_files_under_a_glob_are_read_however_alike_they_are() {
    let mut engine = Engine::new("*");
    engine.source.verify(&[]).await.unwrap();
    assert_eq!(engine.read().await, "");
    engine.write("b.csv", csv(&[1]));
    assert_eq!(engine.read().await, "1");
    engine.write("a.csv", csv(&[1]));
    engine.write("c.csv.zst", zstd::encode_all(csv(&[2]).trim_end().as_bytes(), 1).unwrap());
    assert_eq!(engine.read().await, "1", "a packed file may be half written");
    engine.age("c.csv.zst", 10);
    assert_eq!(engine.read().await, "2");
    engine.restart();
    engine.append("b.csv", "3,x\n");
    assert_eq!(engine.read().await, "3");
    assert_eq!(engine.splits.len(), 3);
}

#[tokio::test]
async fn an_old_file_under_a_glob_is_closed_until_it_grows() {
    let mut engine = Engine::new("*.csv");
    engine.write("t.csv", csv(&[1]));
    fs::File::options().write(true).open(engine.path("t.csv")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    assert_eq!(engine.read().await, "1");
    assert!(engine.splits.len() == 1 && engine.splits[0].0.finished);
    engine.append("t.csv", "2,x\n");
    assert_eq!(engine.read().await, "2");
}

#[tokio::test]
async fn a_cut_is_repeated_from_a_rotated_copy_and_a_lost_one_does_not_stop_the_job() {
    let mut engine = Engine::new("t.csv");
    engine.write("t.csv", csv(&[1, 2]));
    assert_eq!(engine.read().await, "1 2");
    engine.append("t.csv", "3,x\n");
    assert_eq!(engine.repeat().await, 2);
    fs::copy(engine.path("t.csv"), engine.path("t.csv.1")).unwrap();
    engine.write("t.csv", csv(&[4]));
    assert_eq!(engine.repeat().await, 2);
    fs::remove_file(engine.path("t.csv.1")).unwrap();
    assert_eq!(engine.repeat().await, 0);
    assert_eq!(engine.read().await, "4");
    assert!(engine.has_warned());
}

#[tokio::test]
async fn a_path_that_can_never_match_is_refused() {
    let engine = Engine::new("t.csv");
    engine.write("t.csv", "");
    fs::create_dir(engine.path("logs")).unwrap();
    for (pattern, words) in [("u.csv", "u.csv does not exist"), ("log/*.csv", "log does not"), ("logs", "is a folder")]
    {
        let error = follow(&engine.folder, pattern).verify(&[]).await.unwrap_err();
        assert!(error.kind() == ConnectorErrorKind::Invalid && error.to_string().contains(words), "{error}");
    }
    let mixed = source(["t.csv", "-"]).relative_to(engine.folder.path()).follow().format(rows());
    assert!(mixed.verify(&[]).await.unwrap_err().to_string().contains("name it alone"));
}

#[cfg(unix)]
#[tokio::test]
async fn a_link_that_appears_later_cannot_lead_out_of_a_confined_folder() {
    let (engine, outside) = (Engine::new("*.csv"), Engine::new("*.csv"));
    outside.write("private.csv", csv(&[1]));
    std::os::unix::fs::symlink(outside.path("private.csv"), engine.path("t.csv")).unwrap();
    assert!(engine.source.splits(&[]).await.unwrap_err().to_string().contains("leads outside"));
}

#[tokio::test]
async fn a_copy_that_is_half_packed_is_waited_for() {
    let mut engine = Engine::new("t.csv");
    engine.write("t.csv", csv(&[1]));
    assert_eq!(engine.read().await, "1");
    let packed = gzip(csv(&[1, 2]).as_bytes());
    engine.write("t.csv", csv(&[3]));
    engine.write("t.csv.1.gz", &packed[..packed.len() - 4]);
    assert_eq!(engine.read().await, "");
    engine.write("t.csv.1.gz", packed);
    assert_eq!(engine.read().await, "2 3");
    assert!(!engine.has_warned());
}

#[tokio::test]
async fn the_last_line_of_a_copy_needs_no_end() {
    let mut engine = Engine::new("t.csv");
    engine.write("t.csv", csv(&[1]) + "2,x");
    assert_eq!(engine.read().await, "1");
    engine.copy_and_truncate("t.csv", "t.csv.1");
    assert_eq!(engine.read().await, "2");
}

#[tokio::test]
async fn a_file_that_is_renamed_and_then_packed_is_read_once() {
    for renamed in ["app-2025-03-03.log", "app.1.log", "monday"] {
        for (is_stopped, is_seen_renamed) in [(false, false), (false, true), (true, false), (true, true)] {
            let (mut engine, case) = (Engine::new("*"), format!("{renamed} {is_stopped} {is_seen_renamed}"));
            engine.write("app.log", csv(&[1]));
            assert_eq!(engine.read().await, "1", "{case}");
            engine.append("app.log", "2,x\n");
            engine.rename("app.log", renamed);
            let early = if is_seen_renamed { engine.read().await } else { String::new() };
            if is_stopped {
                engine.restart();
            }
            engine.pack(renamed);
            engine.age(&format!("{renamed}.gz"), 10);
            assert_eq!(early + &engine.read().await, "2", "{case}");
            engine.restart();
            engine.write("app.log", csv(&[3]));
            assert_eq!(engine.read().await, "3", "{case}");
        }
    }
}

#[tokio::test]
async fn a_file_that_is_rotated_twice_unseen_loses_no_line_and_older_copies_stay_unread() {
    let mut engine = Engine::new("t.csv");
    engine.write("t.csv.4", csv(&[99]));
    engine.age("t.csv.4", 40);
    engine.write("t.csv", csv(&[1]));
    assert_eq!(engine.read().await, "1");
    for (row, copy, age) in [("2,x\n", "t.csv.3", 30), ("3,x\n", "t.csv.2", 20), ("4,x\n", "t.csv.1", 10)] {
        engine.append("t.csv", row);
        engine.copy_and_truncate("t.csv", copy);
        engine.pack(copy);
        engine.age(&format!("{copy}.gz"), age);
    }
    engine.write("t.1.csv", csv(&[98]));
    assert_eq!(engine.read().await, "2 3 4");
    engine.restart();
    engine.append("t.csv", "5,x\n");
    assert_eq!(engine.read().await, "5");
    assert!(!engine.has_warned());
}

#[tokio::test]
async fn a_truncated_csv_keeps_its_header_unless_it_gets_another() {
    let mut engine = Engine::new("t.csv");
    engine.write("t.csv", "pad,n\nx,1\n");
    assert_eq!(engine.read().await, "1");
    for (text, expected, lines) in [
        ("x,2\n", "2", &[1][..]),
        ("x,3\nx,4\n", "3 4", &[1, 2]),
        ("x,five\n", "five", &[1]),
        ("pad,n\nx,6\n", "6", &[2]),
        ("n,more,pad\n7,y,x\n", "7", &[2]),
        ("8,y,x\n", "8", &[1]),
    ] {
        engine.write("t.csv", text);
        engine.taken.positions.clear();
        assert_eq!((engine.read().await.as_str(), &engine.taken.positions[..]), (expected, lines));
        engine.restart();
    }
    engine.append("t.csv", "9,y,x\n");
    assert_eq!(engine.read().await, "9");
}

#[tokio::test]
async fn a_split_of_format_1_goes_on_and_its_header_outlives_a_truncation() {
    let mut engine = Engine::new("t.csv");
    engine.write("t.csv", csv(&[1, 2]));
    let (file, mut head) = (FileId::of(&engine.path("t.csv").metadata().unwrap()), TextPosition::default());
    head.advance(csv(&[1]).as_bytes());
    let split =
        Split { detail: crate::stored::encode(&(file, head, TextPosition::default())), ..Split::new(0, "t.csv") };
    engine.splits.push((SplitStatus::new(split, Some(head.to_cursor()), false), None));
    assert_eq!(engine.read().await, "2");
    engine.write("t.csv", "3,x\n");
    assert_eq!(engine.read().await, "3");
}

#[tokio::test]
async fn numbered_files_that_start_alike_are_all_read() {
    let mut engine = Engine::new("*");
    engine.write("part-00001", csv(&[1]));
    engine.write("part-00002", csv(&[1, 2]));
    assert_eq!(engine.read().await, "1 1 2");
}

#[tokio::test]
async fn a_quiet_reader_is_woken_when_its_file_grows() {
    let mut engine = Engine::new("t.csv");
    engine.write("t.csv", csv(&[1]));
    assert_eq!(engine.read().await, "1");
    let Read::Wait(wait) = engine.splits[0].1.as_mut().unwrap().read(None).await.unwrap() else { panic!("no wait") };
    assert!(wait.is_caught_up);
    engine.append("t.csv", "2,x\n");
    tokio::time::timeout(Duration::from_secs(60), wait.until).await.unwrap();
    assert_eq!(engine.read().await, "2");
}

#[tokio::test]
async fn a_file_that_was_closed_for_others_is_found_again_after_a_rotation() {
    let mut engine = Engine::new("*.csv");
    (0..300).for_each(|index| engine.write(&format!("{index:03}.csv"), csv(&[index])));
    assert_eq!(engine.read().await.split(' ').count(), 300);
    for name in ["000.csv", "001.csv", "002.csv"] {
        engine.append(name, "1000,x\n");
    }
    engine.rename("001.csv", "elsewhere");
    engine.pack("002.csv");
    assert_eq!(engine.read().await, "1000 1000 1000");
    assert!(!engine.has_warned());
}

#[tokio::test]
async fn a_new_file_that_starts_like_the_rotated_one_is_read_whole() {
    for pattern in ["app.log", "app.log*"] {
        for (is_stopped, is_packed) in [(false, false), (false, true), (true, false), (true, true)] {
            let mut engine = Engine::new(pattern);
            engine.write("app.log", "{\"n\":1}\n");
            assert_eq!(engine.read().await, "1");
            if is_stopped {
                engine.restart();
            }
            engine.rename("app.log", "app.log.1");
            engine.write("app.log", "{\"n\":1}\n{\"n\":2}\n");
            if is_packed {
                engine.pack("app.log.1");
            }
            assert_eq!(engine.read().await, "1 2", "{pattern} {is_stopped} {is_packed}");
            engine.restart();
            assert_eq!(engine.read().await, "", "{pattern} {is_stopped} {is_packed}");
        }
    }
}

#[tokio::test]
async fn a_lone_new_header_after_a_truncation_is_no_record() {
    let mut engine = Engine::new("t.csv");
    engine.write("t.csv", "n,qty\n1,5\n");
    assert_eq!(engine.read().await, "1");
    engine.write("t.csv", "n,amount\n");
    assert_eq!(engine.read().await, "");
    engine.append("t.csv", "2,6\n");
    assert_eq!(engine.read().await, "2");
}

#[tokio::test]
async fn copies_are_read_though_the_file_was_empty_or_its_own_copy_has_gone() {
    for (first, expected) in [(String::new(), ""), (csv(&[1]), "1")] {
        let mut engine = Engine::new("t.csv");
        engine.write("t.csv.9", csv(&[99]));
        engine.age("t.csv.9", 40);
        engine.write("t.csv", first);
        assert_eq!(engine.read().await, expected);
        engine.restart();
        for (number, copy) in [(2, "t.csv.2"), (3, "t.csv.1")] {
            engine.write("t.csv", csv(&[number]));
            engine.rename("t.csv", copy);
            engine.postdate(copy, number.into());
        }
        engine.write("t.csv", csv(&[4]));
        assert_eq!(engine.read().await, "2 3 4");
        engine.restart();
        engine.write("t.csv", csv(&[5]));
        assert_eq!(engine.read().await, "5");
    }
}

#[tokio::test]
async fn a_renamed_file_that_grows_after_it_was_let_go_is_read_on() {
    for (rotated, is_stopped) in [("t.csv.1", false), ("t.csv.1", true), ("before.txt", false)] {
        let mut engine = Engine::new("t.csv");
        engine.write("t.csv", csv(&[1]));
        assert_eq!(engine.read().await, "1");
        engine.rename("t.csv", rotated);
        engine.write("t.csv", csv(&[2]));
        assert_eq!((engine.read().await.as_str(), engine.splits[0].0.finished), ("2", true));
        if is_stopped {
            engine.restart();
        }
        engine.append(rotated, "3,x\n");
        assert_eq!(engine.read().await, "3", "{rotated}");
        engine.rename(rotated, "t.csv.2");
        assert_eq!(engine.read().await, "");
        engine.append("t.csv.2", "4,x\n");
        assert_eq!(engine.read().await, "4", "{rotated}");
    }
}

#[tokio::test]
async fn another_file_with_the_inode_of_one_that_was_let_go_is_not_read() {
    let mut engine = Engine::new("t.csv");
    engine.write("t.csv", csv(&[1]));
    assert_eq!(engine.read().await, "1");
    engine.rename("t.csv", "notes.csv");
    assert_eq!((engine.read().await.as_str(), engine.splits[0].0.finished), ("", true));
    engine.write("notes.csv", csv(&[7, 8, 9]));
    assert_eq!(engine.read().await, "");
}

#[tokio::test]
async fn a_new_file_waits_until_the_reader_of_the_renamed_one_has_woken() {
    let mut engine = Engine::new("t.csv");
    engine.write("t.csv", csv(&[1]));
    assert_eq!(engine.read().await, "1");
    engine.append("t.csv", "2,x\n");
    engine.rename("t.csv", "t.csv.1");
    engine.write("t.csv", csv(&[3]));
    assert_eq!(engine.source.splits(&[engine.splits[0].0.clone()]).await.unwrap(), []);
    assert_eq!(engine.read().await, "2 3");
}

#[tokio::test]
async fn a_generation_is_forgotten_only_once_no_file_has_its_text() {
    let mut engine = Engine::new("t.csv*");
    engine.write("t.csv", csv(&[1]));
    assert_eq!(engine.read().await, "1");
    for (number, copy) in [(2, "t.csv.1"), (3, "t.csv.2")] {
        engine.copy_and_truncate("t.csv", copy);
        engine.write("t.csv", csv(&[number]));
        assert_eq!(engine.read().await, number.to_string());
    }
    engine.pack("t.csv.2");
    engine.age("t.csv.2.gz", 10);
    assert_eq!([engine.prune().await, engine.prune().await], [[0, 1, 2]; 2]);

    fs::remove_file(engine.path("t.csv.1")).unwrap();
    assert_eq!(engine.prune().await, [0, 1, 2], "it may be out of sight for only a moment");
    assert_eq!(engine.prune().await, [1, 2]);
    engine.restart();
    engine.copy_and_truncate("t.csv", "t.csv.3");
    engine.write("t.csv", csv(&[4]));
    assert_eq!((engine.read().await.as_str(), engine.prune().await), ("4", vec![1, 2, 3]));
}

#[tokio::test]
async fn a_file_that_was_first_seen_empty_is_forgotten_too() {
    let mut engine = Engine::new("*.csv");
    engine.write("a.csv", "");
    assert_eq!(engine.read().await, "");
    engine.write("a.csv", csv(&[1]));
    engine.write("b.csv", csv(&[2]));
    assert_eq!(engine.read().await, "1 2");
    fs::remove_file(engine.path("a.csv")).unwrap();
    engine.restart();
    assert_eq!(engine.read().await, "");
    assert_eq!([engine.prune().await, engine.prune().await], [vec![0, 1, 2], vec![2]]);
}
