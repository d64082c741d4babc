//! What becomes of single messages, through the builder.

use fe2o3_amqp::types::messaging::{AmqpValue, ApplicationProperties, Body, Data, Message, Properties};
use fe2o3_amqp::types::primitives::{Binary, OrderedMap, Timestamp, Value};
use keyweir::{Node, Pipeline, amqp};
use keyweir_tests::{free_port, wait_for};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::TempDir;

use super::{ActiveMq, wait_until_acknowledged};

fn message(id: u64, body: Body<Value>) -> Message<Body<Value>> {
    let properties = Properties::builder().message_id(id).group_id("g".to_owned());
    Message::builder()
        .properties(properties.creation_time(Timestamp::from_milliseconds(1_700_000_000_000)).build())
        .application_properties(ApplicationProperties::builder().insert("tier", 3).build())
        .body(body)
        .build()
}

fn text(text: &str) -> Body<Value> {
    Body::Value(AmqpValue(text.into()))
}

fn bytes(bytes: impl Into<Vec<u8>>) -> Body<Value> {
    Body::Data(vec![Data(Binary::from(bytes.into()))].into())
}

#[derive(Serialize, Deserialize)]
struct Order {
    price: keyweir::Decimal,
    #[serde(rename(deserialize = "_key"))]
    group: String,
    #[serde(rename(deserialize = "_headers.tier"))]
    tier: u8,
    #[serde(rename(deserialize = "_time"))]
    sent: keyweir::Timestamp,
}

/// Copies `queue` to a file in `folder`, where its state is too.
async fn copy(queue: amqp::SourceBuilder, folder: &TempDir) -> (Node, keyweir::Job) {
    let (pipeline, file) = (Pipeline::new("orders"), keyweir::file::sink(folder.path().join("out.jsonl")));
    pipeline.read(queue.json::<Order>()).arrival_time().write(file);
    let node = Node::open(folder.path().join("state")).await.unwrap();
    let job = node.submit(pipeline).await.unwrap();
    (node, job)
}

#[track_caller]
fn wait_for_prices(folder: &TempDir, prices: &[f64]) {
    let order = |price| json!({ "price": price, "group": "g", "tier": 3, "sent": "2023-11-14T22:13:20Z" });
    wait_for("the orders", || {
        let written = std::fs::read_to_string(folder.path().join("out.jsonl")).unwrap_or_default();
        let orders = written.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap_or_default());
        orders.eq(prices.iter().map(order)).then_some(()).ok_or(written.clone())
    });
}

pub async fn each_kind_of_body_is_a_record_or_a_reject(broker: &ActiveMq) {
    let map: OrderedMap<Value, Value> = [("price".into(), Value::from(0.1_f64))].into_iter().collect();
    let decimal = Value::Decimal64(0x3180_0000_0000_04E3_u64.to_be_bytes().into());
    let decimal: OrderedMap<Value, Value> = [("price".into(), decimal)].into_iter().collect();
    let bodies = [
        text(r#"{"price":1.5}"#),
        bytes([0xac, 0xed, 0, 5]),
        bytes(r#"{"price":2.5}"#),
        bytes(vec![b'x'; 5 << 20]),
        Body::Value(AmqpValue(Value::Map(map))),
        text("{broken"),
        Body::Value(AmqpValue(Value::Map(decimal))),
    ];
    broker.send("open.kinds", (1..).zip(bodies).map(|(id, body)| message(id, body))).await;
    assert!(broker.holds_messages("open.kinds"));

    let folder = TempDir::new().unwrap();
    let queue = amqp::source(format!("amqps://127.0.0.1:{}", free_port()), "open.kinds")
        .standby(format!("amqps://127.0.0.1:{}", broker.amqps_port))
        .user_and_password("ann", "hunter2")
        .tls_ca_file(broker.file("ca.pem"));
    let (node, job) = copy(queue, &folder).await;
    wait_for_prices(&folder, &[1.5, 2.5, 0.1, 12.51]);
    wait_until_acknowledged(broker, "open.kinds");
    let rejects = job.progress().await.first_rejects;
    let positions: Vec<_> = rejects.iter().map(|it| it.position.as_str()).collect();
    assert_eq!(positions, ["open.kinds:2", "open.kinds:4", "open.kinds:6"]);
    let dead = broker.take("ActiveMQ.DLQ", 3).await;
    assert!(dead.iter().map(|it| it.properties.clone().unwrap().message_id).eq([2, 4, 6].map(|id| Some(id.into()))));
    assert!(dead[1].body == bytes(vec![b'x'; 5 << 20]));
    assert!(rejects[0].cause.contains("UTF-8") && rejects[1].cause.contains("the limit is"), "{rejects:?}");
    node.stop().await;
}

pub async fn an_id_is_remembered_across_a_restart(broker: &ActiveMq) {
    let order = |(id, price): (u64, f64)| message(id, text(&json!({ "price": price }).to_string()));
    let (folder, queue) = (TempDir::new().unwrap(), amqp::source(broker.url(), "open.ids"));
    broker.send("open.ids", [(1, 1.5), (1, 1.5), (2, 1.5)].map(order)).await;
    let (node, job) = copy(queue.clone(), &folder).await;
    wait_for_prices(&folder, &[1.5, 1.5]);
    node.stop().await;
    drop((node, job));

    // The second has an id that is known, and is another message.
    broker.send("open.ids", [(2, 1.5), (1, 2.5), (3, 3.5)].map(order)).await;
    let (node, _job) = copy(queue, &folder).await;
    wait_for_prices(&folder, &[1.5, 1.5, 2.5, 3.5]);
    wait_until_acknowledged(broker, "open.ids");
    node.stop().await;
}

pub async fn an_id_that_is_used_again_for_another_group_or_property_is_another_message(broker: &ActiveMq) {
    let mut orders = [(); 4].map(|()| message(1, text(r#"{"price":1.5}"#)));
    orders[1].properties.as_mut().unwrap().group_id = Some("h".to_owned());
    orders[2].application_properties = Some(ApplicationProperties::builder().insert("tier", 4).build());
    broker.send("open.again", orders.into_iter().chain([message(2, text(r#"{"price":2.5}"#))])).await;
    let folder = TempDir::new().unwrap();
    let (node, _job) = copy(amqp::source(broker.url(), "open.again"), &folder).await;
    let written = wait_for("the last order", || {
        let written = std::fs::read_to_string(folder.path().join("out.jsonl")).unwrap_or_default();
        if written.contains("2.5") { Ok(written) } else { Err(written) }
    });
    let orders = written.lines().map(|line| line.parse::<serde_json::Value>().unwrap());
    let orders: Vec<_> = orders.map(|order| format!("{}{}", order["group"].as_str().unwrap(), order["tier"])).collect();
    assert_eq!(orders, ["g3", "h3", "g4", "g3"]);
    node.stop().await;
}

pub async fn a_node_with_no_state_folder_consumes_nothing(broker: &ActiveMq) {
    broker.send("open.kept", [message(1, text(r#"{"price":1.5}"#))]).await;
    for node in [Node::builder(), Node::builder().in_memory()] {
        let (pipeline, queue) = (Pipeline::new("orders"), amqp::source(broker.url(), "open.kept"));
        pipeline.read(queue.json::<Order>()).arrival_time().write(keyweir::log::sink("orders"));
        let error = node.open().await.unwrap().submit(pipeline).await.err().unwrap();
        assert!(error.to_string().contains("keep the state in a folder"), "{error}");
    }
    assert!(broker.holds_messages("open.kept"));
}
