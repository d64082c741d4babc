//! The HTTP sink: in the suite against a second node, and against a receiver that answers as it is told.

pub mod receiver;

use std::time::Duration;

use keyweir::format::{Encoding, Syntax};
use keyweir::http::{self, Body, HttpSink};
use keyweir::{Node, Pipeline, memory};
use keyweir_tests::{Proxy, free_port, wait_for};
use receiver::{OK, Receiver, SILENCE};
use serde::Serialize;
use tempfile::TempDir;

use super::suite::{Event, FILE_SINK, Job, Server, SinkCase, refuses_sink, sink_survives};
use crate::nats_security::make_certificate;

/// A node's inbox drops a repeated key, and refuses one that comes with another body.
struct Case {
    receiver: Job,
    link: Proxy,
}

impl Server for Case {
    fn link(&self) -> &Proxy {
        &self.link
    }

    fn stop(&mut self) {
        self.receiver.node.process.kill();
    }

    fn start(&mut self) {
        self.receiver.node.restart();
    }
}

impl SinkCase for Case {
    const GUARANTEE: &str = "at least once";

    fn sink(&self) -> String {
        format!("type = 'http'\nurl = 'http://127.0.0.1:{}/api/pipelines/trial/events'\nbatch = 40", self.link.port())
    }

    fn results(&mut self) -> Vec<Event> {
        self.receiver.written()
    }
}

#[test]
#[ignore = "part of the crash suite: run tests/with-services"]
fn the_sink_survives_and_a_receiver_that_drops_repeated_keys_has_no_repeats() {
    let receiver = Job::writing(FILE_SINK, "exactly once");
    let mut case = Case { link: Proxy::start(receiver.node.port()), receiver };
    sink_survives(&mut case);
    let results = case.results();
    assert_eq!(results.iter().map(|event| event.seq).max(), Some(results.len() as u64));
}

#[derive(Serialize)]
struct Count {
    n: u32,
}

async fn post(count: u32, sink: HttpSink) -> Result<(), keyweir::Error> {
    let pipeline = Pipeline::new("counts");
    pipeline.read(memory::source(1..=count)).arrival_time().map(|n| Count { n }).write(sink);
    assert_eq!(Node::temporary().await?.submit(pipeline).await?.finished().await?.written, u64::from(count));
    Ok(())
}

#[tokio::test]
async fn results_go_in_batches_of_each_shape() {
    let receiver = Receiver::start(&[], None);
    let sink = http::sink(receiver.url()).header("Authorization", "Bearer hunter2").batch(2);
    let mut keys = std::collections::BTreeSet::new();
    for (sink, content_type, bodies) in [
        (sink.clone(), "application/x-ndjson", &["{\"n\":1}\n{\"n\":2}\n", "{\"n\":3}\n"][..]),
        (sink.clone().body(Body::Array), "application/json", &[r#"[{"n":1},{"n":2}]"#, r#"[{"n":3}]"#]),
        (sink.clone().body(Body::Single), "application/json", &[r#"{"n":1}"#, r#"{"n":2}"#, r#"{"n":3}"#]),
        (sink.clone().encoding(Encoding::new(Syntax::Csv)), "text/csv; charset=utf-8", &["n\n1\n2\n", "n\n3\n"]),
    ] {
        assert!(!format!("{sink:?}").contains("hunter"));
        post(3, sink).await.unwrap();
        let requests = receiver.take();
        assert_eq!(requests.iter().map(|request| &request.body).collect::<Vec<_>>(), bodies);
        for request in requests {
            assert_eq!(request.headers["content-type"], content_type);
            assert_eq!(request.headers["authorization"], "Bearer hunter2");
            assert!(keys.insert(request.headers["idempotency-key"].clone()), "two requests share a key");
        }
    }
}

#[tokio::test]
async fn a_request_is_repeated_as_it_was_and_no_sooner_than_the_server_asks() {
    let receiver = Receiver::start(&[OK, "429 Wait\r\nRetry-After: 1", "500 Oops", SILENCE], None);
    post(3, http::sink(receiver.url()).batch(1).timeout(Duration::from_secs(2))).await.unwrap();
    let requests = receiver.take();
    assert_eq!(
        requests.iter().map(|it| it.body.trim_matches(|it: char| !it.is_numeric())).collect::<String>(),
        "122223"
    );
    assert!(requests[2..5].iter().all(|repeat| repeat.headers == requests[1].headers));
    assert!(requests[2].at - requests[1].at >= Duration::from_secs(1));
}

#[tokio::test]
async fn an_answer_that_quotes_a_credential_is_shown_without_it() {
    let receiver = Receiver::start(&["401 Who"], None);
    let sink = http::sink(receiver.url()).header("Authorization", format!("Key {}", "hunter2".repeat(50)));
    let error = post(1, sink).await.unwrap_err().to_string();
    assert!(error.contains("(the reason: Key ***)"), "{error}");
}

#[tokio::test]
async fn a_stopped_job_goes_on_at_another_address_or_past_a_refused_request() {
    let (wrong, right) = (Receiver::start(&["404 No"], None), Receiver::start(&["400 No", "400 No"], None));
    let state = TempDir::new().unwrap();
    let run = async |sink: HttpSink| {
        let (pipeline, node) = (Pipeline::new("counts"), Node::open(state.path()).await.unwrap());
        pipeline.read(memory::source(1..=2)).arrival_time().map(|n| Count { n }).write(sink.batch(1));
        let outcome = node.submit(pipeline).await.unwrap().finished().await;
        node.stop().await;
        outcome.err().map(|error| error.to_string()).unwrap_or_default()
    };
    assert!(run(http::sink(wrong.url())).await.contains("404"));
    assert!(run(http::sink(right.url())).await.contains("skip_refused"));
    assert_eq!(run(http::sink(right.url()).skip_refused()).await, "");
    let bodies: String = right.take().into_iter().map(|request| request.body).collect();
    assert_eq!(bodies, "{\"n\":1}\n{\"n\":1}\n{\"n\":2}\n");
}

#[test]
fn a_request_outlives_a_crash_while_more_results_wait_behind_it() {
    let receiver = Receiver::start(&["503 Busy\r\nRetry-After: 600"], None);
    let mut job = Job::writing(&format!("type = 'http'\nurl = '{}'", receiver.url()), "at least once");
    let events = [1, 2].map(|seq| Event::random(seq, &mut fastrand::Rng::with_seed(seq)));
    job.send(&events[..1]);
    let problem =
        wait_for("the status to say why", || job.problem().filter(|it| it.contains("503")).ok_or("it doesn't"));
    assert!(problem.contains("wait 600s"), "{problem}");
    job.send(&events[1..]);
    job.node.restart();
    let mut requests = Vec::new();
    wait_for("three requests", || {
        requests.extend(receiver.take());
        (requests.len() >= 3).then_some(()).ok_or(requests.len())
    });
    assert_eq!(requests[0].headers, requests[1].headers);
    assert_eq!(requests.iter().map(|it| Event::parse(&it.body).seq).collect::<Vec<_>>(), [1, 1, 2]);
}

#[test]
fn wrong_settings_are_clear_errors() {
    let sink = |url: &str| format!("type = 'http'\nurl = '{url}'\n");
    refuses_sink(&sink(&format!("http://127.0.0.1:{}", free_port())), "Connection refused");
    for (answer, words) in [
        ("401 Unauthorized", "check the credentials"),
        ("404 Not Found", "check the URL"),
        ("307 Moved\r\nLocation: /elsewhere", "redirects aren't followed"),
        ("422 No", "422 Unprocessable Entity (the reason)"),
    ] {
        let receiver = Receiver::start(&[answer], None);
        refuses_sink(&sink(&receiver.url()), words);
        assert_eq!(receiver.take().len(), 1);
    }
    let receiver = Receiver::start(&[], None);
    let url = receiver.url();
    refuses_sink(&sink(&url.replace("http:", "ftp:")), "not a URL");
    refuses_sink(&sink(&url.replace("//", "//ann@")), "Authorization header");
    refuses_sink(&(sink(&url) + "headers = { Idempotency-Key = '1' }"), "set by the sink");
    refuses_sink(&(sink(&url) + "headers = { A = \"1\\r\\nB: 2\" }"), "control character");
    refuses_sink(&(sink(&url) + "body = 'array'\nformat = 'csv'"), "CSV can only");
    assert!(http::sink("http://127.0.0.1:99999/").check().unwrap_err().to_string().contains("port"));
    assert!(receiver.take().is_empty());
}

#[tokio::test]
#[ignore = "needs openssl: run tests/with-services"]
async fn https_needs_a_trusted_certificate() {
    let folder = TempDir::new().unwrap();
    for (name, authority) in [("ca", None), ("server", Some("ca"))] {
        make_certificate(folder.path(), name, authority);
    }
    let file = |name: &str| folder.path().join(name);
    let receiver = Receiver::start(&[], Some([&file("server.pem"), &file("server.key")]));
    let error = post(1, http::sink(receiver.url())).await.unwrap_err();
    assert!(error.to_string().contains("invalid peer certificate"), "{error}");
    post(1, http::sink(receiver.url()).tls_ca_file(file("ca.pem"))).await.unwrap();
    assert_eq!(receiver.take().len(), 1);
}

#[derive(Serialize)]
struct Note {
    n: u32,
    text: String,
}

#[tokio::test]
async fn no_request_passes_what_an_inbox_takes() {
    let (receiver, pipeline) = (Receiver::start(&[], None), Pipeline::new("notes"));
    let notes = pipeline.read(memory::source(1..=9)).arrival_time().map(|n| Note { n, text: "x".repeat(1 << 20) });
    notes.write(http::sink(receiver.url()));
    Node::temporary().await.unwrap().submit(pipeline).await.unwrap().finished().await.unwrap();
    let requests = receiver.take();
    assert!(requests.iter().all(|request| request.body.len() <= 4 << 20));
    let numbers: String = requests.iter().flat_map(|request| request.body.lines()).map(|line| &line[5..6]).collect();
    assert_eq!(numbers, "123456789");
}

#[tokio::test]
async fn a_request_that_is_too_large_is_sent_in_parts_that_are_repeated_as_they_were() {
    let receiver = Receiver::start(&["413 Large", OK, "503 Busy"], None);
    post(4, http::sink(receiver.url()).body(Body::Array)).await.unwrap();
    let requests = receiver.take();
    let bodies: Vec<_> = requests.iter().map(|request| request.body.replace("\"n\":", "")).collect();
    assert_eq!(bodies, ["[{1},{2},{3},{4}]", "[{1}]", "[{2}]", "[{2}]", "[{3}]", "[{4}]"]);
    let keys: Vec<_> = requests.iter().map(|request| &request.headers["idempotency-key"]).collect();
    assert!(keys[2] == keys[3] && std::collections::BTreeSet::from_iter(keys).len() == 5);
}

#[tokio::test]
async fn a_request_that_format_1_was_stuck_on_is_sent_in_parts() {
    let (receiver, mut takeover) = (Receiver::start(&["413 Large"], None), keyweir::Takeover::default());
    takeover.committed = Some(b"\0\x01\x01k\x06n\n1\n2\n".to_vec());
    let sink = http::sink(receiver.url()).encoding(Encoding::new(Syntax::Csv));
    let mut writer = keyweir::Sink::<Count>::open(&sink, takeover).await.unwrap().writer;
    while writer.is_holding() {
        writer.deliver().await.unwrap();
    }
    let sent: Vec<_> =
        receiver.take().iter().map(|it| format!("{} {}", it.headers["idempotency-key"], it.body)).collect();
    assert_eq!(sent, ["k n\n1\n2\n", "k.1 n\n1\n", "k.2 n\n2\n"]);
}

#[test]
fn a_job_on_a_node_goes_on_past_a_result_that_can_never_fit() {
    let receiver = Job::writing(FILE_SINK, "exactly once");
    let url = format!("{}/api/pipelines/trial/events", receiver.node.api.url());
    let mut events = [1, 9, 2].map(|seq| Event::random(seq, &mut fastrand::Rng::with_seed(seq)));
    events[1].note = "x".repeat(4 << 20);
    let input = TempDir::new().unwrap();
    std::fs::write(input.path().join("in.jsonl"), events.each_ref().map(Event::json).join("\n")).unwrap();
    let node = keyweir_tests::NodeProcess::start(&["--files", input.path().to_str().unwrap()], &[]);
    node.wait_until_ready();
    let job = Job::submit(node, "type = 'file'\npath = 'in.jsonl'", &format!("type = 'http'\nurl = '{url}'"));
    let error = job.wait_for_failure();
    assert!(error.contains("413") && error.contains("to one result of"), "{error}");
    receiver.wait_for_written(&events[..1]);
    job.resume_with("url = ", "skip_refused = true");
    receiver.wait_for_written(&[events[0].clone(), events[2].clone()]);
}
