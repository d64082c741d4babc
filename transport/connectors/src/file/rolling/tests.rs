use std::collections::BTreeMap;
use std::path::Path;

use keyweir_state::{Timestamp, Value, object};

use super::template::Template;
use crate::{Output, Sink, Takeover, file};

#[test]
fn no_value_leads_out_of_the_folder_or_shares_a_name() {
    let template = Template::parse("{k}/{k}.csv").unwrap();
    let path =
        |value: Value| template.names_of(&object([("k", value)])).map(|names| template.fill(&names, Timestamp::MIN));
    let names = [
        ("..", "%2E%2E"),
        ("/etc", "%2Fetc"),
        ("%2Fetc", "%252Fetc"),
        ("a\\b\0", "a%5Cb%00"),
        ("", "EMPTY"),
        ("é.1", "é.1"),
    ];
    for (value, name) in names {
        assert_eq!(path(value.into()).unwrap(), format!("{name}/{name}.csv"));
    }
    assert!(path("x".repeat(300).into()).is_err());
    for wrong in ["{time:%H}.csv", "{time:%Y-%d}.csv", "{time:%Q}.csv", "{k}/../a.csv", "{k.csv", "{}.csv"] {
        assert!(Template::parse(wrong).is_err(), "{wrong}");
    }
}

/// The second of each result, and the watermark that follows it.
const STEPS: [(i64, i64); 6] = [(5, 0), (61, 0), (59, 60), (7, 60), (125, 120), (8, i64::MAX)];

/// Takes the steps, and loses the outcome of the call with the number `crash`. Gives the files, and how many calls there were.
async fn run(folder: &Path, crash: usize) -> (BTreeMap<String, String>, usize) {
    let sink = file::sink(folder.join("{time:%F-%H%M}.jsonl"));
    let (mut takeover, mut calls, mut next) = (Takeover::default(), 0, 0);
    let mut writer = Sink::<Value>::open(&sink, takeover.clone()).await.unwrap().writer;
    while next < 2 * STEPS.len() || writer.is_holding() {
        let is_holding = writer.is_holding();
        let state = match (STEPS.get(next / 2), next % 2) {
            _ if is_holding => writer.deliver().await,
            (Some((second, _)), 0) => {
                // Every other one is long enough to leave the writer's state for a segment.
                let (mut bytes, filler) = (Vec::new(), " ".repeat(next % 4 * 20_000));
                sink.encode(&object([(format!("{second}{filler}").as_str(), true.into())]), &mut bytes).unwrap();
                writer.write(&[Output::new(&bytes, 0).at(Timestamp::from_seconds(*second))], &[]).await
            }
            (step, _) => writer.advance(Timestamp::from_nanos(step.unwrap().1.saturating_mul(1_000_000_000))).await,
        };
        calls += 1;
        if calls == crash {
            takeover.epoch += 1;
            writer = Sink::<Value>::open(&sink, takeover.clone()).await.unwrap().writer;
        } else {
            (takeover.committed, next) = (Some(state.unwrap()), next + usize::from(!is_holding));
        }
    }
    let seconds = |path| std::fs::read_to_string(path).unwrap().replace(|it: char| !it.is_numeric() && it != '\n', "");
    let files = folder.read_dir().unwrap().map(Result::unwrap);
    (
        files
            .map(|it| (it.file_name().into_string().unwrap().replace("1970-01-01-", ""), seconds(it.path())))
            .collect(),
        calls,
    )
}

#[tokio::test]
async fn a_crash_at_any_step_gives_the_same_files_and_late_results_get_numbered_ones() {
    let (expected, calls) = run(tempfile::tempdir().unwrap().path(), 0).await;
    let files = [("0000", "5\n59\n"), ("0000~1", "7\n"), ("0000~2", "8\n"), ("0001", "61\n"), ("0002", "125\n")];
    assert_eq!(expected, files.map(|(name, text)| (format!("{name}.jsonl"), text.to_owned())).into());
    for crash in 1..=calls {
        let folder = tempfile::tempdir().unwrap();
        for earlier in ["1970-01-01-0001.jsonl", "1970-01-01-0001~7.jsonl"] {
            std::fs::write(folder.path().join(earlier), "").unwrap();
        }
        assert_eq!(run(folder.path(), crash).await.0, expected, "call {crash}");
    }
}

#[tokio::test]
async fn a_restored_sink_says_so_if_results_that_waited_are_gone() {
    let ([here, there], mut bytes) = ([(); 2].map(|()| tempfile::tempdir().unwrap()), Vec::new());
    let [sink, moved] = [&here, &there].map(|folder| file::sink(folder.path().join("{time:%Y}.jsonl")));
    let (mut restored, long) = (Takeover::default(), Value::from("x".repeat(40_000)));
    let mut writer = Sink::<Value>::open(&sink, restored.clone()).await.unwrap().writer;
    sink.encode(&long, &mut bytes).unwrap();
    (restored.id, restored.committed) =
        ("another".into(), Some(writer.write(&[Output::new(&bytes, 0)], &[]).await.unwrap()));
    let error = Sink::<Value>::open(&moved, restored.clone()).await.err().unwrap();
    assert!(error.to_string().contains("results for 1970.jsonl were waiting"), "{error}");
    writer.advance(Timestamp::MAX).await.unwrap();
    while writer.is_holding() {
        writer.deliver().await.unwrap();
    }
    assert!(Sink::<Value>::open(&sink, restored).await.is_ok());
}
