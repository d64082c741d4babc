//! A node whose store has a flipped bit is repaired from the other copy.

use std::os::unix::fs::FileExt;

use keyweir_tests::{Cluster, NodeProcess, wait_for};

use crate::faults::take_turn;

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
