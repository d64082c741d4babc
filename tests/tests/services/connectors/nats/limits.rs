//! Limits that a server or a stream sets on those who use it.

use std::time::{Duration, Instant};

use keyweir::{Node, Output, Pipeline, Sink, Takeover, memory, nats};
use keyweir_tests::{NatsServer, free_port, wait_for};
use serde_json::{Value, json};

use super::JetStream;
use super::jetstream::USERS;
use crate::connectors::suite::Lives;

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn the_source_keeps_within_the_limits_on_consumers() {
    let settings = format!("jetstream {{ store_dir: store, limits {{ max_request_batch: 7 }} }}\n{USERS}");
    let server = JetStream::on(NatsServer::start_bare(&settings));
    let limits = json!({ "inactive_threshold": 5_000_000_000_u64, "max_ack_pending": 3 });
    server.create(json!({ "name": "LIMITED", "subjects": ["limited"], "consumer_limits": limits }));
    (1..=100).for_each(|n| drop(server.ask("limited", &[], json!({ "n": n }).to_string())));
    Lives::new().reaches(nats::source(server.url(), "LIMITED").json(), 1..=100);
}

/// Three servers of NATS 2.10 that hold `stream`. Now and then one of them never joins, and only a new start helps.
fn oldest_cluster(stream: &Value) -> Result<(JetStream, [NatsServer; 2]), String> {
    let ports = [(); 3].map(|()| free_port());
    let routes = ports.map(|port| format!("\"nats://127.0.0.1:{port}\"")).join(", ");
    let [first, others @ ..] = ports.map(|port| {
        let cluster = format!("cluster {{ name: old, listen: \"127.0.0.1:{port}\", routes: [{routes}] }}");
        NatsServer::start_oldest(&format!("server_name: n{port}\n{cluster}\n{USERS}"))
    });
    let (server, started) = (JetStream::on(first), Instant::now());
    loop {
        match server.try_call("STREAM.CREATE.EVENTS", stream) {
            Ok(()) => return Ok((server, others)),
            Err(error) if started.elapsed() > Duration::from_secs(20) => return Err(error),
            Err(_) => std::thread::sleep(Duration::from_millis(100)),
        }
    }
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_result_that_a_full_stream_refused_is_not_written_whatever_nats_2_10_says() {
    let config = |most: i64, window_ms: u64| {
        json!({ "name": "EVENTS", "subjects": ["events"], "num_replicas": 3, "discard": "new", "max_msgs": most,
                "duplicate_window": window_ms * 1_000_000 })
    };
    let (server, _others) = wait_for("the cluster", || oldest_cluster(&config(10, 60_000)));

    let pipeline = Pipeline::new("full");
    pipeline.read(memory::source(1..=100_u64)).arrival_time().write(nats::sink(server.url(), "events"));
    let node = server.runtime.block_on(Node::temporary()).unwrap();
    let job = server.runtime.block_on(node.submit(pipeline)).unwrap();
    wait_for("the sink to say what is wrong", || {
        let said = format!("{:?}", server.runtime.block_on(job.metrics()));
        said.contains("hasn't stored").then_some(()).ok_or(said)
    });
    assert!(server.runtime.block_on(job.progress()).written <= 10);

    // The server forgets ids on a timer, which only a change of the window sets again.
    server.call("STREAM.UPDATE.EVENTS", config(-1, 100));
    wait_for("the job to end", || (job.status() == keyweir::JobStatus::Completed).then_some(()).ok_or("it runs"));
    server.runtime.block_on(node.stop());
    let mut server = server;
    let mut numbers: Vec<u64> = server.messages().iter().map(|(_, payload)| payload.parse().unwrap()).collect();
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter(1..=100));
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn what_a_full_stream_did_take_is_not_sent_again() {
    let mut server = JetStream::new();
    let config = |most: i64| {
        json!({ "name": "EVENTS", "subjects": ["events.>"], "discard": "new", "max_msgs": most,
                "duplicate_window": 100_000_000 })
    };
    server.call("STREAM.UPDATE.EVENTS", config(2));
    let sink = nats::sink::<u32>(server.url(), "events.out");
    let encode = |result| {
        let mut bytes = Vec::new();
        sink.encode(&result, &mut bytes).map(|()| bytes).unwrap()
    };
    let encoded = [1, 2, 3, 4].map(encode);
    let results: Vec<_> = encoded.iter().zip(1..).map(|(bytes, id)| Output::new(bytes, id)).collect();
    let write =
        || server.runtime.block_on(async { sink.open(Takeover::default()).await?.writer.write(&results, &[]).await });
    assert!(write().unwrap_err().to_string().contains("maximum messages"));

    server.call("STREAM.UPDATE.EVENTS", config(-1));
    let probe = || server.ask("events.probe", &[("Nats-Msg-Id", "later")], "0".to_owned())["duplicate"].is_null();
    probe();
    wait_for("the stream to forget its ids", || probe().then_some(()).ok_or("it remembers"));
    write().unwrap();
    let written = server.messages().iter().filter(|(subject, _)| subject == "events.out");
    assert_eq!(written.map(|(_, payload)| payload.as_str()).collect::<Vec<_>>(), ["1", "2", "3", "4"]);
}
