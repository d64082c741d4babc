//! What a node holds on to: connections that say nothing, and jobs that were cancelled.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use keyweir_tests::{Api, NodeProcess, Process, free_port, keyweir, totals_job, wait_for};
use tempfile::TempDir;

use crate::http::wait_for_status;

/// The limit is an eighth of the usual 1,024, so that this process needs no more than that for its own ends.
#[cfg(unix)]
#[test]
fn more_stalled_connections_than_descriptors_leave_a_node_answering() {
    const DESCRIPTORS: usize = 128;
    let (folder, port) = (TempDir::new().unwrap(), free_port());
    let mut command = Command::new("sh");
    command.args(["-c", &format!("ulimit -n {DESCRIPTORS} && exec \"$@\""), "sh"]).arg(keyweir().get_program());
    command.args(["node", "--state", "state", "--threads", "2", "--listen", &format!("127.0.0.1:{port}")]);
    let mut node = Process::start(command.env_clear().current_dir(folder.path()), &folder.path().join("log"));
    node.wait_for_output("listening on");

    let head = "POST /api/pipelines HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/toml\r\n";
    for sent in ["", head, &format!("{head}Content-Length: 9\r\n\r\nname")] {
        let connect = |_| {
            let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
            socket.write_all(sent.as_bytes()).unwrap();
            socket
        };
        let _stalled: Vec<_> = (0..DESCRIPTORS + 6).map(connect).collect();
        // That is before any of them times out.
        let api = Api::new(port, Duration::from_secs(8));
        assert_eq!(api.get("/healthz").status, 200, "{sent}");
        api.submit(&totals_job("key_groups = 1")).json().unwrap();
    }
}

#[test]
fn a_cancelled_job_leaves_no_metrics() {
    let node = NodeProcess::start(&[], &[]);
    let job =
        |name| format!("name = '{name}'\n[[source]]\ntype = 'http'\n[[sink]]\ntype = 'table'\nname = 't'\nkey = 'k'");
    let lines_of = |name: &str| node.api.get("/metrics").text.matches(&format!("job=\"{name}\"")).count();
    for name in ["kept", "gone"] {
        node.api.submit(&job(name)).json().unwrap();
        wait_for_status(&node, name, "RUNNING");
        node.api.send(name, "1", "{\"k\": 1}").json().unwrap();
    }
    wait_for("both jobs' counts", || match node.api.metric("keyweir_events_in_total") {
        Some(2.0) => Ok(()),
        other => Err(format!("{other:?}")),
    });
    assert_eq!(node.api.call("DELETE", "/api/pipelines/gone", &[], "").status, 204);
    assert_eq!(lines_of("gone"), 0);
    assert_eq!(node.api.metric("keyweir_events_in_total"), Some(1.0));
    let text = node.api.get("/metrics").text;
    assert_eq!(text.matches("# TYPE keyweir_events_in_total counter\n").count(), 1, "{text}");
}
