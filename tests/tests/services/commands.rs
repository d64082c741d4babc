//! The settings of `keyweir node`, and the commands that drive one.

use std::fs;

use keyweir_tests::{Api, NodeProcess, PATIENCE, Process, free_port, keyweir, totals_job, wait_for};
use serde_json::Value;
use tempfile::TempDir;

#[track_caller]
pub fn expect(node: &NodeProcess, command: &str, status: i32, words: &str) -> String {
    let (ended, output) = node.command(&command.split(' ').collect::<Vec<_>>());
    assert!(ended == status && output.contains(words), "`{command}` ended with {ended}: {output}");
    output
}

#[test]
fn jobs_are_driven_from_the_command_line() {
    let mut node = NodeProcess::start(&[], &[]);
    fs::write(node.path("job.toml"), totals_job("key_groups = 2")).unwrap();
    fs::write(node.path("other.toml"), totals_job("key_groups = 3")).unwrap();
    fs::write(node.path("wrong.toml"), totals_job("copys = 2")).unwrap();
    expect(&node, "job submit job.toml", 0, "job `totals` submitted");
    expect(&node, "job submit job.toml", 0, "already");
    expect(&node, "job submit other.toml", 2, "update");
    expect(&node, "job submit wrong.toml", 2, "line 2");
    expect(&node, "job submit missing.toml", 2, "missing.toml");
    node.process.wait_for_output("job `totals` is RUNNING");
    let run = keyweir().arg("run").arg(node.path("job.toml")).output().unwrap();
    assert!(run.status.code() == Some(2) && String::from_utf8_lossy(&run.stderr).contains("keyweir job submit"));
    expect(&node, "job list", 0, "totals  RUNNING  ");
    node.api.send("totals", "one", r#"{"account":"a","amount":1}"#).json().unwrap();
    wait_for("the stage to show its event", || {
        let shown = expect(&node, "job show totals", 0, "sums");
        let is_shown = |line: &str| line.split_whitespace().take(5).eq(["sums", "stage", "2", "1", "-"]);
        if shown.lines().any(is_shown) { Ok(()) } else { Err(shown) }
    });
    expect(&node, "job show no/such?job", 1, "no/such?job");
    expect(&node, "job suspend totals", 0, "SUSPENDED");
    let resumed: Value = serde_json::from_str(&expect(&node, "job resume totals --json", 0, "")).unwrap();
    assert_eq!(resumed["status"], "RUNNING");
    expect(&node, "cluster status", 0, "local  alive  ");
    expect(&node, "cluster accept-loss totals --yes", 0, "nothing was changed");
    expect(&node, "job cancel totals", 0, "CANCELLED");
    node.process.kill();
    expect(&node, "job list", 1, node.api.url());
}

#[test]
fn a_flag_outranks_the_environment_which_outranks_the_config_file() {
    let (folder, port) = (TempDir::new().unwrap(), free_port());
    fs::create_dir(folder.path().join("etc")).unwrap();
    let config =
        format!("state = 'kept'\nlisten = '127.0.0.1:{port}'\nname = 'file'\nthreads = 1\nmemory_budget = '8MiB'");
    fs::write(folder.path().join("etc/node.toml"), config).unwrap();
    for (variable, flag, name) in
        [(None, None, "file"), (Some("variable"), None, "variable"), (Some("variable"), Some("--name=flag"), "flag")]
    {
        let mut command = keyweir();
        command
            .args(["node", "--config", "etc/node.toml"])
            .args(flag)
            .envs(variable.map(|name| ("KEYWEIR_NAME", name)));
        let mut process = Process::start(command.current_dir(&folder), &folder.path().join("log"));
        process.wait_for_output("listening on");
        assert_eq!(Api::new(port, PATIENCE).get("/api/cluster").json().unwrap()["nodes"][0]["name"], name);
    }
    assert!(folder.path().join("etc/kept").is_dir(), "the file's paths start from its own folder");
}

#[test]
fn a_wrong_setting_is_named_and_no_secret_is() {
    let (folder, listen) = (TempDir::new().unwrap(), format!("--listen=127.0.0.1:{}", free_port()));
    let nats = format!("nats = 'ann:hunter2@127.0.0.1:{}'\nstate = 's'", free_port());
    for (config, status, words) in [
        (String::new(), 2, "--state"),
        ("\ntokn = 'hunter2'".to_owned(), 2, "line 2: `tokn` isn't a setting; the nearest is `token`"),
        ("token = hunter2".to_owned(), 2, "line 1"),
        ("token = 'hunter2 hunter2'".to_owned(), 2, "no spaces"),
        ("failure_timeout = 'soon'".to_owned(), 2, "soon"),
        ("state = 's'\nthreads = 0".to_owned(), 2, "threads"),
        ("state = 's'\nfiles = 'nowhere'".to_owned(), 2, "nowhere"),
        ("state = 's'\ncluster = 'c'".to_owned(), 2, "--nats"),
        (nats.clone(), 2, "--name"),
        (format!("{nats}\nname = 'n'\ncluster = 'a b'"), 2, "`a b`"),
        (format!("{nats}\nname = 'n'\nnats_password = 'hunter2'"), 2, "--nats-user"),
    ] {
        fs::write(folder.path().join("node.toml"), &config).unwrap();
        let mut command = keyweir();
        command.args(["node", "--config", "node.toml", &listen]).current_dir(&folder);
        let mut process = Process::start(&mut command, &folder.path().join("log"));
        let (ended, output) = (process.wait().code(), process.output());
        assert!(ended == Some(status) && output.contains(words) && !output.contains("hunter2"), "{config}: {output}");
    }
}
