//! What the engine makes of doubtful records: local times that come twice, no time at all, and fields that never come.

use keyweir::format::{self, TimeSettings};
use keyweir::{JobFile, Node, Pipeline, Reject, Timestamp, memory};
use serde::Deserialize;

use crate::until;

#[derive(Deserialize)]
struct Reading {
    at: Timestamp,
}

/// The times of day, in UTC, of readings on the night when Berlin's clocks went back. Each request is one chunk.
async fn instants(requests: std::slice::Chunks<'_, &str>) -> Vec<String> {
    let (pipeline, sink) = (Pipeline::new("readings"), memory::sink());
    let format = format::json::<Reading>().times(TimeSettings::new().zone("Europe/Berlin".parse().unwrap()));
    let readings = pipeline.inbox(format).event_time(|reading| reading.at, std::time::Duration::from_hours(5));
    readings.map_with_time(|_, time| time.to_string()[11..16].to_owned()).write(sink.clone());
    let (job, mut count) = (Node::temporary().await.unwrap().submit(pipeline).await.unwrap(), 0);
    for request in requests {
        let lines: String = request.iter().map(|time| format!("{{\"at\":\"2025-10-26 {time}\"}}\n")).collect();
        job.send(&lines, None).await.unwrap();
        count += request.len();
    }
    until(async || sink.results().len() == count).await;
    sink.results()
}

#[tokio::test]
async fn a_local_time_that_comes_twice_goes_by_its_split_s_greatest_time_wherever_chunks_are_cut() {
    let local = ["01:59", "02:10", "02:55", "02:45", "02:44", "02:05", "02:30+02:00", "02:50", "03:00"];
    let utc = ["23:59", "00:10", "00:55", "00:45", "01:44", "01:05", "00:30", "01:50", "02:00"];
    for records in [1, 2, 4, 9] {
        assert_eq!(instants(local.chunks(records)).await, utc, "in chunks of {records}");
    }
}

#[tokio::test]
async fn a_record_with_no_time_is_left_out_only_by_a_filter_that_doesn_t_go_by_time() {
    let (pipeline, sink) = (Pipeline::new("timeless"), memory::sink());
    pipeline
        .read(memory::source([0, -1, 5]))
        .try_event_time(|&n| (n > 0).then(|| Timestamp::from_seconds(n)).ok_or(Reject::new("no time")), None)
        .filter(|n| *n != 0)
        .map_with_time(|_, time| time.as_seconds())
        .filter(|second| *second > 1)
        .write(sink.clone());
    let summary = Node::temporary().await.unwrap().submit(pipeline).await.unwrap().finished().await.unwrap();
    assert_eq!((sink.results(), summary.left_out, summary.rejected), (vec![5], 1, 1));
    assert_eq!(summary.first_rejects[0].cause, "no time");
}

#[tokio::test]
async fn a_field_that_no_request_has_had_draws_a_warning() {
    let text = "name = 'scores'\nsource = [{ type = 'http', encoding = 'latin1' }]\n\
                stage = [{ type = 'map', select = 'id, pionts, bonus' }]\n\
                sink = [{ type = 'table', name = 'scores', key = 'id' }]";
    let node = Node::temporary().await.unwrap();
    let job = node.submit(JobFile::parse(text, ".").unwrap().into_pipeline()).await.unwrap();
    for (read, request) in (1..).zip(["{\"id\":1,\"points\":7}", "broken", "\u{feff}{\"id\":2,\"bonus\":1}"]) {
        job.send(request, None).await.unwrap();
        until(async || job.progress().await.read == read).await;
        assert_eq!(job.progress().await.notes.len(), if read < 3 { 2 } else { 1 });
    }
    let warning = "warning: no record so far has the field `pionts`; the fields seen are id, points";
    assert_eq!(job.progress().await.notes, [warning]);
    assert_eq!(job.inbox_encoding().unwrap().to_string(), "windows-1252");
}
