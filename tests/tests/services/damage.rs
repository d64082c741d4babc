//! A node whose store has a flipped bit is repaired from the other copy, if there is one.

use std::os::unix::fs::FileExt;

use keyweir_tests::{Cluster, NodeProcess, totals_job, wait_for};

use crate::copies::{batch, deliver};
use crate::faults::{Trial, take_turn};

const JOB: &str =
    "name = 'notes'\nkey_groups = 4\n[[source]]\ntype = 'http'\n[[sink]]\ntype = 'table'\nname = 'notes'\nkey = 'id'";
/// More in all than the store keeps in memory.
const NOTES: usize = 400;

fn note(id: usize) -> String {
    format!("<note {id}>{}", "x".repeat(60_000))
}

/// Flips one bit wherever `text` stands in the store. Only one of those places need be in use.
fn flip(node: &NodeProcess, text: &str) {
    let path = node.path("state/store.redb");
    let (bytes, file) = (std::fs::read(&path).unwrap(), std::fs::File::options().write(true).open(&path).unwrap());
    let places: Vec<_> = memchr::memmem::find_iter(&bytes, text).collect();
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| file.write_all_at(&[bytes[at] ^ 1], at as u64).unwrap());
}

/// A read may fail while a node is repaired, but may never be wrong.
fn read_every_note(node: &NodeProcess) {
    for id in 0..NOTES {
        let row = wait_for("a note", || node.api.get(&format!("/api/tables/notes/{id}")).json());
        assert!(row["text"] == note(id), "note {id} is wrong");
    }
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn damage_is_found_on_reading_or_on_opening_and_repaired_from_the_other_copy() {
    let _turn = take_turn();
    let mut cluster = Cluster::start(0);
    (0..2).for_each(|_| cluster.add_node(&["--memory-budget", "1MiB"]));
    cluster.wait_until_whole();
    assert_eq!(cluster.nodes[0].api.submit(JOB).status, 201);
    cluster.wait_until_whole();
    for first in (0..NOTES).step_by(10) {
        let lines: String =
            (first..first + 10).map(|id| format!("{{\"id\":{id},\"text\":\"{}\"}}\n", note(id))).collect();
        wait_for("notes to be taken", || {
            let reply = cluster.nodes[0].api.send("notes", &first.to_string(), &lines);
            (reply.status == 200).then_some(()).ok_or(reply.text)
        });
    }
    read_every_note(&cluster.nodes[1]);
    cluster.wait_until_whole();

    flip(&cluster.nodes[0], "<note ");
    read_every_note(&cluster.nodes[1]);
    cluster.nodes[0].process.wait_for_output("is repaired from the other copies");
    cluster.wait_until_whole();

    cluster.nodes[1].process.kill();
    flip(&cluster.nodes[1], "<note 7>");
    cluster.nodes[1].restart();
    cluster.nodes[1].process.wait_for_output("is repaired from the other copies");
    cluster.wait_until_whole();
    read_every_note(&cluster.nodes[1]);
    assert!(cluster.nodes.iter().all(|node| node.path("state/damaged-1.redb").exists()));
}

/// Flips the bit that says which of the store's last two commits counts, and returns the file.
fn flip_the_commit_bit(node: &mut NodeProcess) -> Vec<u8> {
    node.process.kill();
    let mut file = std::fs::read(node.path("state/store.redb")).unwrap();
    file[9] ^= 1;
    std::fs::write(node.path("state/store.redb"), &file).unwrap();
    file
}

fn assert_left_as_it_was(node: &NodeProcess, file: &[u8]) {
    assert!(std::fs::read(node.path("state/store.redb")).unwrap() == file);
    assert!(!node.path("state/damaged-1.redb").exists());
}

#[test]
fn a_node_that_runs_alone_stops_at_a_flipped_commit_bit() {
    let mut node = NodeProcess::start(&[], &[]);
    node.api.submit(&totals_job("key_groups = 1")).json().unwrap();
    deliver(&node, "first", &batch(&mut Default::default()));
    let file = flip_the_commit_bit(&mut node);
    node.relaunch();
    assert_eq!(node.process.wait().code(), Some(1));
    assert!(node.process.output().contains("is damaged (its header fails its checksum)"));
    assert_left_as_it_was(&node, &file);
}

#[test]
#[ignore = "needs NATS: run tests/with-services"]
fn a_store_is_set_aside_only_once_another_copy_is_known() {
    let _turn = take_turn();
    let Trial { mut cluster, mut totals } = Trial::start(Cluster::start(2), "key_groups = 2\nmin_copies = 1");
    deliver(&cluster.nodes[0], "first", &batch(&mut totals));
    cluster.nodes[1].process.kill();
    let file = flip_the_commit_bit(&mut cluster.nodes[0]);
    cluster.nodes[0].relaunch();
    cluster.nodes[0].process.wait_for_output("no node with another copy of job `totals` is running");
    assert_left_as_it_was(&cluster.nodes[0], &file);
    cluster.nodes[1].restart();
    cluster.nodes[0].process.wait_for_output("is repaired from the other copies");
    cluster.wait_until_whole();
    totals.wait_until_exact(&cluster.nodes[0].api, "after the repair");

    cluster.nodes[0].process.kill();
    cluster.wait_for_failover(1, 0);
    deliver(&cluster.nodes[1], "second", &batch(&mut totals));
    let last = &mut cluster.nodes[1];
    let file = flip_the_commit_bit(last);
    last.relaunch();
    assert_eq!(last.process.wait().code(), Some(1));
    assert!(last.process.output().contains("has the only in-sync copy"), "{}", last.process.output());
    assert_left_as_it_was(last, &file);
}
