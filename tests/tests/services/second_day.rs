//! Jobs that are changed, backed up and moved, and clusters that are upgraded, all under load.

use std::fs;
use std::path::Path;
use std::process::Command;

use keyweir_tests::{Cluster, Load, NodeProcess, Pace, keyweir, totals_job, wait_for};
use serde_json::json;

use crate::commands::expect;
use crate::faults::take_turn;
use crate::http::{assert_problem, wait_for_status};

const TOML: (&str, &str) = ("Content-Type", "application/toml");

/// Runs each `sh` block of a page, applies each `diff` to its job file, and compares each `text` with the block before it.
fn follow_the_manual(page: &str, job_file: &str) -> NodeProcess {
    let node = NodeProcess::start(&["--files", "files"], &[]);
    let page = fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(page)).unwrap();
    let blocks: Vec<_> = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')).collect();
    let functions = page.lines().filter(|line| line.contains("() {")).collect::<Vec<_>>().join("\n");
    let program = Path::new(keyweir().get_program()).to_owned();
    let run = |script: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-ec", &format!("keyweir() {{ \"$0\" \"$@\"; }}\n{functions}\n{script}")]).arg(&program);
        let output =
            shell.env("KEYWEIR_URL", node.api.url()).env("no_proxy", "*").current_dir(node.path("")).output().unwrap();
        assert!(output.status.success(), "{script}{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    };
    let file = node.path(job_file);
    for (index, (language, block)) in blocks.iter().enumerate() {
        let side = |other: char| {
            block.lines().filter(|line| !line.starts_with(other)).map(|line| &line[1..]).collect::<Vec<_>>().join("\n")
        };
        match *language {
            "toml" => fs::write(&file, block).unwrap(),
            "diff" => fs::write(&file, fs::read_to_string(&file).unwrap().replacen(&side('+'), &side('-'), 1)).unwrap(),
            "sh" => drop(run(block)),
            _ => wait_for("the output that the page shows", || {
                let output = run(blocks[index - 1].1);
                (output.trim() == block.trim()).then_some(()).ok_or(output)
            }),
        }
    }
    node
}

#[test]
fn the_tutorials_commands_do_what_it_says() {
    follow_the_manual("tutorial.md", "candles.toml");
}

#[test]
fn the_commands_of_operations_do_what_it_says() {
    let node = follow_the_manual("operations.md", "orders.toml");
    assert_eq!(node.api.get("/api/pipelines/orders/file").text, fs::read_to_string(node.path("orders.toml")).unwrap());
    let groups = node.api.get("/api/pipelines/orders/groups").json().unwrap();
    assert_eq!(groups.as_array().unwrap().iter().filter(|group| group["stage"] == "totals").count(), 128);
}

#[test]
fn a_change_that_costs_state_is_refused_until_the_stage_is_named() {
    let mut node = NodeProcess::start(&[], &[]);
    let first = totals_job("key_groups = 2");
    node.api.submit(&first).json().unwrap();
    let load = Load::start(&[node.port()], Pace::STEADY);
    let rekeyed = first.replacen("key = \"account\"", "key = [\"account\", \"amount\"]", 1);
    fs::write(node.path("rekeyed.toml"), &rekeyed).unwrap();
    load.wait_for_progress();
    expect(&node, "job update rekeyed.toml", 2, "--drop-state sums");
    expect(&node, "job update rekeyed.toml --drop-state sum", 2, "`sums`");
    expect(&node, "job update rekeyed.toml --dry-run", 0, "dropped");
    assert_problem(&node.api.call("PUT", "/api/pipelines/totals?dryrun=true", &[TOML], &rekeyed), 400, "`dry_run`");
    for text in [
        first.replace("sum(amount) AS total", "max(amount) AS most, sum(amount) AS total"),
        totals_job("key_groups = 5"),
    ] {
        node.api.call("PUT", "/api/pipelines/totals", &[TOML], &text).json().unwrap();
        load.wait_for_progress();
    }
    node.process.wait_for_output("job `totals` was updated to version 2 role=local");
    node.restart();
    load.stop().wait_until_exact(&node.api, "after two changes");
    expect(&node, "job update rekeyed.toml --drop-state sums", 0, "version 3");
    node.api.send("totals", "afresh", r#"{"account": "a1", "amount": 7}"#).json().unwrap();
    wait_for("the stage to start empty", || {
        let row = node.api.get("/api/tables/totals/a1").json()?;
        (row["total"] == 7).then_some(()).ok_or(row.to_string())
    });
    assert_eq!(node.api.get("/api/pipelines/totals").json().unwrap()["versions"].as_array().unwrap().len(), 4);
}

#[test]
fn a_failed_job_goes_on_once_its_mistake_is_mended() {
    let node = NodeProcess::start(&[], &[]);
    let wrong = totals_job("strict = true\nkey_groups = 2");
    node.api.submit(&wrong).json().unwrap();
    node.api.send("totals", "1", r#"{"account": "a", "amount": 1}"#).json().unwrap();
    node.api.send("totals", "2", "{broken").json().unwrap();
    wait_for_status(&node, "totals", "FAILED");
    fs::write(node.path("job.toml"), wrong.replace("strict = true", "")).unwrap();
    expect(&node, "job update job.toml", 0, "version 1");
    expect(&node, "job resume totals", 0, "");
    wait_for("events to be taken", || node.api.send("totals", "3", r#"{"account": "a", "amount": 2}"#).json());
    wait_for("the total", || {
        Some(node.api.get("/api/tables/totals/a").json()?).filter(|row| row["total"] == 3).ok_or("no".to_owned())
    });
}

#[test]
fn a_damaged_backup_makes_no_job_and_no_output_is_cut_back_unasked() {
    let mut node = NodeProcess::start(&["--files", "files"], &[]);
    let job = "name = 'copy'\nbackup = { every = '1s', to = 'kept', keep = 2 }\n\
               source = [{ type = 'http' }]\nsink = [{ type = 'file', path = 'out.jsonl' }]";
    let send = |node: &NodeProcess, n: u32, written: &str| {
        node.api.send("copy", &n.to_string(), &json!({ "n": n }).to_string()).json().unwrap();
        let read = || {
            fs::read_to_string(node.path("files/out.jsonl"))
                .unwrap_or_default()
                .replace(|it: char| !it.is_numeric(), "")
        };
        wait_for("the output", || Some(read()).filter(|found| found == written).ok_or_else(read));
    };
    node.api.submit(job).json().unwrap();
    send(&node, 1, "1");
    node.process.kill();
    expect(&node, "job export copy whole --state state", 0, "exported");
    node.restart();
    send(&node, 2, "12");
    let mut seen = std::collections::BTreeSet::new();
    wait_for("scheduled backups to replace each other", || {
        let names = fs::read_dir(node.path("files/kept")).into_iter().flatten().map(|entry| entry.unwrap().file_name());
        let names: Vec<_> = names.filter(|name| name.to_string_lossy().ends_with(".backup")).collect();
        seen.extend(names.clone());
        (seen.len() > 3 && names.len() == 2).then_some(()).ok_or(format!("{names:?}"))
    });
    expect(&node, "job import whole", 2, "already a job");
    expect(&node, "job export copy files/out.jsonl", 2, "no backup");
    expect(&node, "job cancel copy", 0, "");

    let whole = fs::read(node.path("whole")).unwrap();
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 1], &whole[at + 1..]].concat();
    let length = whole.len();
    for damaged in [
        vec![],
        whole[..length - 1].to_vec(),
        [&whole[..], b"\n"].concat(),
        flipped(3),
        flipped(length / 2),
        flipped(length - 1),
    ] {
        fs::write(node.path("damaged"), damaged).unwrap();
        expect(&node, "job import damaged --rewind-outputs", 2, "backup");
    }
    expect(&node, "job import whole", 2, "--rewind-outputs");
    expect(&node, "job list", 0, "CANCELLED");
    assert_eq!(fs::read_to_string(node.path("files/out.jsonl")).unwrap(), "{\"n\":1}\n{\"n\":2}\n");
    expect(&node, "job import whole --rewind-outputs", 0, "imported");
    send(&node, 1, "1");
    send(&node, 3, "13");
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_lone_nodes_job_moves_to_a_cluster_of_three_with_other_key_groups() {
    let _turn = take_turn();
    let alone = NodeProcess::start(&[], &[]);
    alone.api.submit(&totals_job("key_groups = 3")).json().unwrap();
    let (load, mut line) = (Load::start(&[alone.port()], Pace::STEADY), String::new());
    load.wait_for_progress();
    let mut totals = load.stop();
    totals.record("once", 5, &mut line);
    alone.api.send("totals", "once", &line).json().unwrap();
    expect(&alone, "job export totals totals.backup", 0, "exported");

    let mut cluster = Cluster::start(3);
    fs::copy(alone.path("totals.backup"), cluster.nodes[0].path("totals.backup")).unwrap();
    fs::write(cluster.nodes[0].path("job.toml"), totals_job("key_groups = 8")).unwrap();
    expect(&cluster.nodes[0], "job import totals.backup --job job.toml", 0, "imported");
    totals.wait_until_exact(&cluster.nodes[1].api, "after the move");
    wait_for("a repeat to be answered", || cluster.nodes[2].api.send("totals", "once", &line).json());
    let load = Load::start(&cluster.ports(), Pace::STEADY);
    cluster.wait_until_whole();
    let groups = cluster.nodes[1].api.get("/api/pipelines/totals/groups").json().unwrap();
    let sums: Vec<_> = groups.as_array().unwrap().iter().filter(|group| group["stage"] == "sums").collect();
    assert!(sums.len() == 8 && sums.iter().all(|group| group["replicas"].as_array().unwrap().len() == 2), "{groups}");
    cluster.nodes[0].wipe();
    cluster.wait_for_failover(1, 0);
    load.wait_for_progress();
    totals.add(&load.stop());
    totals.wait_until_exact(&cluster.nodes[1].api, "after a node's loss");
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_cluster_is_rolled_to_the_next_release_and_back_and_then_upgraded() {
    let _turn = take_turn();
    let mut cluster = Cluster::start(3);
    cluster.nodes[0].api.submit(&totals_job("key_groups = 4")).json().unwrap();
    let load = Load::start(&cluster.ports(), Pace::STEADY);
    let roll = |cluster: &mut Cluster, index: usize, is_next: bool| {
        cluster.wait_until_whole();
        cluster.nodes[index].process.signal("TERM");
        assert!(cluster.nodes[index].process.wait().success());
        cluster.nodes[index].install(is_next);
        cluster.nodes[index].restart();
        cluster.wait_until_whole();
        load.wait_for_progress();
        let status = cluster.nodes[index].api.get("/api/cluster").json().unwrap();
        assert_eq!(status["nodes"][index]["versions"], if is_next { json!([2, 3]) } else { json!([2]) }, "{status}");
    };
    (0..2).for_each(|index| roll(&mut cluster, index, true));
    expect(&cluster.nodes[0], "cluster status", 0, "2, 3");
    expect(&cluster.nodes[0], "cluster upgrade", 2, "n2");
    (0..2).for_each(|index| roll(&mut cluster, index, false));
    (0..3).for_each(|index| roll(&mut cluster, index, true));
    expect(&cluster.nodes[1], "cluster upgrade", 0, "from version 2 to 3");
    roll(&mut cluster, 0, true);
    load.stop().wait_until_exact(&cluster.nodes[2].api, "after the upgrade");

    cluster.nodes[0].install(false);
    cluster.nodes[0].relaunch();
    assert!(!cluster.nodes[0].process.wait().success());
    assert!(cluster.nodes[0].process.output().contains("newer version of Keyweir"));
}
