//! Where a node's secrets go, and where they don't.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;

use keyweir_tests::{KinesisServer, NodeProcess, Process, free_port, keyweir, wait_for};
use tempfile::TempDir;

use crate::connectors::http::receiver::Receiver;
use crate::http::{assert_problem, wait_for_status};

const TOKEN: (&str, &str) = ("KEYWEIR_SECRET_TOKEN", "hunter2");

fn job(sink: &str) -> String {
    format!("name = 'j'\nkey_groups = 1\n[[source]]\ntype = 'http'\nidle = '50ms'\n[[sink]]\n{sink}")
}

fn posting(url: &str) -> String {
    job(&format!("type = 'http'\nurl = '{url}'\nheaders = {{ Authorization = 'Bearer ${{KEYWEIR_SECRET_TOKEN}}' }}"))
}

fn server_of(receiver: &Receiver) -> String {
    receiver.url().split('/').nth(2).unwrap().to_owned()
}

/// A port that nothing may connect to.
struct Stranger(TcpListener);

impl Stranger {
    fn listen() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    #[track_caller]
    fn assert_untouched(&self) {
        assert_eq!(self.0.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn a_secret_reaches_only_its_server_and_is_never_stored_or_shown() {
    let stranger = Stranger::listen();
    let redirect = format!("307 Temporary Redirect\r\nLocation: {}/hunter2", stranger.url());
    let receiver = Receiver::start(&[redirect.leak()], None);
    let binding = format!("TOKEN={}", server_of(&receiver));
    let arguments = ["--bind-secrets", &binding, "--files", "files", "--log", "trace"];
    let mut node = NodeProcess::start(&arguments, &[TOKEN, ("OTHER", "hunter2")]);
    let mut shown = Vec::new();
    for (file, words) in [
        (posting(&stranger.url()), "--bind-secrets TOKEN=127.0.0.1:"),
        (posting(&receiver.url()).replace("KEYWEIR_SECRET_TOKEN", "OTHER"), "not a secret"),
        (job("type = 'file'\npath = '${KEYWEIR_SECRET_TOKEN}'"), "only in a login"),
    ] {
        shown.push(node.api.submit(&file));
        assert_problem(shown.last().unwrap(), 400, words);
    }

    assert_eq!(node.api.submit(&posting(&receiver.url())).status, 201);
    node.api.send("j", "1", "{\"n\": 1}").json().unwrap();
    assert!(wait_for_status(&node, "j", "FAILED")["error"].to_string().contains("redirects aren't followed"));
    assert_eq!(receiver.take()[0].headers["authorization"], "Bearer hunter2");
    stranger.assert_untouched();

    shown.extend(["/api/pipelines", "/api/pipelines/j", "/metrics"].map(|path| node.api.get(path)));
    node.process.kill();
    let stored = fs::read_dir(node.path("state")).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap());
    let said = shown.into_iter().map(|reply| reply.text).chain([node.process.output()]);
    for text in said.chain(stored.map(|bytes| String::from_utf8_lossy(&bytes).into_owned())) {
        assert!(!text.contains("hunter2"), "{text:.2000}");
    }
}

#[test]
fn aws_credentials_do_not_go_to_an_endpoint_that_a_job_chose() {
    let (stranger, node) = (Stranger::listen(), NodeProcess::start(&[], &KinesisServer::ENVIRONMENT));
    let sink =
        format!("type = 'kinesis'\nstream = 's'\nkey = 'k'\nregion = 'eu-west-1'\nendpoint = '{}'", stranger.url());
    assert_problem(&node.api.submit(&job(&sink)), 400, "--aws-endpoints 127.0.0.1:");
    stranger.assert_untouched();
}

#[test]
fn a_stored_job_that_lacks_a_permission_waits_for_it_with_its_state() {
    let receiver = Receiver::start(&[], None);
    let binding = format!("TOKEN={}", server_of(&receiver));
    let mut node = NodeProcess::start(&["--bind-secrets", &binding], &[TOKEN]);
    let counting = "[[stage]]\ntype = 'running'\nname = 'n'\nkey = 'k'\norder = 'arrival'\nselect = 'count(*) AS n'\n";
    let file = posting(&receiver.url()).replace("[[sink]]", &format!("{counting}[[sink]]"));
    let id = node.api.submit(&file).json().unwrap()["id"].as_str().unwrap().to_owned();
    let count_to = |node: &NodeProcess, count: u32| {
        wait_for("the event to be taken", || node.api.send("j", &count.to_string(), "{\"k\": 1}").json());
        wait_for("its count", || {
            let has_come = receiver.take().iter().any(|request| request.body.contains(&format!("\"n\":{count}")));
            has_come.then_some(()).ok_or("it hasn't come")
        });
    };
    count_to(&node, 1);

    for (count, permission) in (2..).zip([["--bind-secrets", &binding], ["--trusted-jobs", &id]]) {
        node.restart_with(&[]);
        let error = wait_for_status(&node, "j", "WAITING")["error"].to_string();
        assert!(error.contains("--bind-secrets TOKEN=") && error.contains(&format!("--trusted-jobs {id}")), "{error}");
        node.restart_with(&permission);
        count_to(&node, count);
        assert_eq!(node.api.submit(&file).status, 200);
    }
    // The trust is in that job, and not in its name or its text.
    assert_eq!(node.api.call("DELETE", "/api/pipelines/j", &[], "").status, 204);
    assert_problem(&node.api.submit(&file), 400, "--bind-secrets");
}

#[test]
fn a_stopped_job_goes_on_at_another_address_and_its_secret_needs_a_binding_there() {
    let (gone, moved, stranger) =
        (Receiver::start(&["410 Gone"], None), Receiver::start(&[], None), Stranger::listen());
    let (old, new) = (format!("TOKEN={}", server_of(&gone)), format!("TOKEN={}", server_of(&moved)));
    let mut node = NodeProcess::start(&["--bind-secrets", &old], &[TOKEN]);
    let id = node.api.submit(&posting(&gone.url())).json().unwrap()["id"].as_str().unwrap().to_owned();
    node.api.send("j", "1", "{\"n\": 1}").json().unwrap();
    wait_for_status(&node, "j", "FAILED");
    let receive = |body: &str| {
        wait_for(body, || moved.take().iter().any(|it| it.body.contains(body)).then_some(()).ok_or("it hasn't come"));
    };

    node.restart_with(&["--bind-secrets", &new, "--trusted-jobs", &id]);
    let update =
        |url: &str| node.api.call("PUT", "/api/pipelines/j", &[("Content-Type", "application/toml")], &posting(url));
    assert_problem(&update(&stranger.url()), 400, "--bind-secrets TOKEN=127.0.0.1:");
    update(&moved.url()).json().unwrap();
    node.api.call("POST", "/api/pipelines/j/resume", &[], "").json().unwrap();
    receive("\"n\":1");

    // The first address is no longer permitted, and no longer needed.
    node.restart_with(&["--bind-secrets", &new]);
    wait_for("the event to be taken", || node.api.send("j", "2", "{\"n\": 2}").json());
    receive("\"n\":2");
    stranger.assert_untouched();
}

#[test]
fn a_node_does_not_start_with_its_own_login_among_the_files_of_jobs() {
    for flag in ["--token-file", "--nats-credentials", "--config"] {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("login"), "#hunter2").unwrap();
        let mut command = keyweir();
        command.args(["node", "--storage", "memory", "--files", ".", flag, "login"]).current_dir(folder.path());
        command.args(["--listen", &format!("127.0.0.1:{}", free_port())]);
        let mut process = Process::start(&mut command, &folder.path().join("log"));
        assert_eq!(process.wait().code(), Some(2));
        assert!(process.output().contains("login` is inside --files"), "{}", process.output());
    }
}
