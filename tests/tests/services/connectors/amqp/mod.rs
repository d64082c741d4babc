//! The source for JMS queues, against ActiveMQ. A broker takes seconds to start, so most checks share one.

mod activemq;
mod messages;

use activemq::ActiveMq;
use keyweir_tests::{Cluster, free_port, wait_for};
use serde_json::{Value, json};

use super::suite::{Event, SourceCase, refuses_source, source_survives};

fn source(url: &str, queue: &str) -> String {
    format!("type = 'amqp'\nurl = '{url}'\nqueue = '{queue}'\n")
}

impl SourceCase for ActiveMq {
    fn source(&self) -> String {
        source(&self.url(), "open.events") + "prefetch = 100"
    }

    fn put(&mut self, events: &[Event]) {
        self.send_texts("open.events", events.iter().map(|event| (event.key.as_str(), event.json())));
    }
}

#[track_caller]
fn wait_until_acknowledged(broker: &ActiveMq, queue: &str) {
    wait_for("the queue to be empty", || (!broker.holds_messages(queue)).then_some(()).ok_or("it has messages"));
}

#[test]
#[ignore = "needs ActiveMQ: run tests/with-services"]
fn the_source_survives() {
    source_survives(&mut ActiveMq::new());
}

#[test]
#[ignore = "needs ActiveMQ: run tests/with-services"]
fn messages_of_every_kind_and_wrong_settings() {
    let broker = ActiveMq::new();
    wrong_settings_are_refused(&broker);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(messages::each_kind_of_body_is_a_record_or_a_reject(&broker));
    runtime.block_on(messages::an_id_is_remembered_across_a_restart(&broker));
    runtime.block_on(messages::an_id_that_is_used_again_for_another_group_or_property_is_another_message(&broker));
    runtime.block_on(messages::a_node_with_no_state_folder_consumes_nothing(&broker));
}

fn wrong_settings_are_refused(broker: &ActiveMq) {
    let (url, nobody) = (broker.url(), free_port());
    refuses_source(&source(&format!("amqp://127.0.0.1:{nobody}"), "open.q"), &format!("at 127.0.0.1:{nobody}"));
    refuses_source(&source(&url.replace("hunter2", "wrong"), "open.q"), "refused the login");
    refuses_source(&source(&url.replace("ann:hunter2@", ""), "open.q"), "login");
    refuses_source(&source(&url, "closed.q"), "the user's rights");
    refuses_source(&source(&url.replace("amqp:", "tcp:"), "open.q"), "must look like amqp://");
    refuses_source(&source(&url, "open.q"), "with --state");
    let secure = source(&format!("amqps://ann:hunter2@127.0.0.1:{}", broker.amqps_port), "open.q");
    refuses_source(&format!("{secure}ca_file = {:?}", broker.file("stranger.pem")), "TLS failed");
}

#[test]
#[ignore = "needs ActiveMQ and NATS: run tests/with-services"]
fn nothing_is_acknowledged_until_it_is_on_every_copy() {
    let (broker, mut cluster) = (ActiveMq::new(), Cluster::start(2));
    let job = format!(
        "name = 'groups'\nkey_groups = 2\nmin_copies = 2\n[[source]]\n{}\
         [[stage]]\ntype = 'map'\nselect = '_headers.JMSXGroupID AS account, _headers.region AS region, n'\n\
         [[stage]]\ntype = 'running'\nname = 'lists'\nkey = 'account'\norder = 'arrival'\n\
         select = 'list(n) AS seen, last(region) AS region'\n\
         [[sink]]\ntype = 'table'\nname = 'accounts'\nkey = 'account'",
        source(&broker.url(), "open.groups")
    );
    cluster.nodes[0].api.submit(&job).json().unwrap();
    let send = |numbers: std::ops::Range<usize>| {
        broker.send_texts("open.groups", numbers.map(|n| (["a", "b"][n % 2], json!({ "n": n }).to_string())));
    };
    let wait_for_lists = |cluster: &Cluster, end: usize| {
        let row = |first| json!([(first..end).step_by(2).collect::<Vec<_>>(), "north"]);
        wait_for("each group's messages, once and in order", || {
            let rows = cluster.nodes[0].api.rows("accounts", 10)?;
            let rows: Vec<Value> = rows.iter().map(|row| json!([row["seen"], row["region"]])).collect();
            (rows == [row(0), row(1)]).then_some(()).ok_or(format!("{rows:?}"))
        });
    };
    send(0..20);
    wait_for_lists(&cluster, 20);
    wait_until_acknowledged(&broker, "open.groups");

    // Whichever node has the source, it is the one that lives on in one of the rounds, and can't commit alone.
    for victim in 0..2 {
        let end = 40 + 20 * victim;
        cluster.nodes[victim].process.kill();
        send(end - 20..end);
        wait_for("the node to be given up", || {
            let status = cluster.nodes[1 - victim].api.get("/api/cluster").json()?;
            let is_alone = status["nodes"].as_array().unwrap().iter().filter(|node| node["alive"] == true).count() == 1;
            is_alone.then_some(()).ok_or(status.to_string())
        });
        assert!(broker.holds_messages("open.groups"));
        cluster.nodes[victim].restart();
        wait_for_lists(&cluster, end);
        wait_until_acknowledged(&broker, "open.groups");
        cluster.wait_until_whole();
    }
}
