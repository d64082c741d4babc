//! The NATS bus and registry, against servers that work, fail and come back.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use keyweir_bus::conformance::{check_bus, check_registry};
use keyweir_bus::nats::{self, NatsError, NatsOptions};
use keyweir_bus::{Bus, Outcome, Registry};
use keyweir_state::StoreId;
use keyweir_tests::{NatsServer, PATIENCE, Proxy, free_port, shared_nats_url, wait_for};

/// Connects as a node does, which tries again while NATS isn't ready.
pub async fn join(options: &NatsOptions, store: u64) -> (Arc<dyn Bus>, Arc<dyn Registry>) {
    let attempt = async || match nats::connect(options, StoreId(store)).await {
        Err(error @ NatsError::NotReady { .. }) => Err(error),
        answer => Ok(answer.unwrap()),
    };
    eventually(attempt).await
}

pub async fn refusal(options: &NatsOptions) -> NatsError {
    nats::connect(options, StoreId(1)).await.err().expect("the connection should have failed")
}

async fn eventually<T, E: Display>(mut attempt: impl AsyncFnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => assert!(started.elapsed() < PATIENCE, "{error}"),
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn check_conformance(options: [NatsOptions; 3]) {
    // Side by side, so that they race to make the registry.
    let (first, second, third) = tokio::join!(join(&options[0], 1), join(&options[1], 2), join(&options[2], 3));
    let nodes = [(StoreId(1), &*first.0), (StoreId(2), &*second.0), (StoreId(3), &*third.0)];
    check_bus(nodes, || tokio::time::sleep(Duration::from_millis(10))).await;
    check_registry(&*first.1, &*second.1).await;
}

fn count_messages(bus: &dyn Bus) -> Arc<AtomicUsize> {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    bus.listen(Box::new(move |_| _ = counter.fetch_add(1, Ordering::SeqCst)));
    count
}

fn wait_until_heard(count: &AtomicUsize, send: impl Fn()) {
    let before = count.load(Ordering::SeqCst);
    wait_for("a message", || {
        send();
        (count.load(Ordering::SeqCst) > before).then_some(()).ok_or("none came")
    });
}

#[tokio::test]
#[ignore = "needs NATS: run tests/with-services"]
async fn one_server_conforms_and_keeps_clusters_apart() {
    let options = |cluster| NatsOptions::new(shared_nats_url()).cluster(format!("{cluster}-{}", std::process::id()));
    let (bus, registry) = join(&options("bystander"), 3).await;
    let heard = count_messages(&*bus);
    check_conformance(["conformance"; 3].map(options)).await;
    assert_eq!((heard.load(Ordering::SeqCst), registry.revision().await), (0, Ok(0)));
}

#[tokio::test]
#[ignore = "needs NATS: run tests/with-services"]
async fn three_servers_conform_and_survive_the_loss_of_one() {
    let ports = [(); 3].map(|()| free_port());
    let routes = ports.map(|port| format!("\"nats://127.0.0.1:{port}\"")).join(",");
    let mut servers = ports.map(|port| {
        let cluster = format!("cluster {{ name: three, listen: \"127.0.0.1:{port}\", routes: [{routes}] }}");
        NatsServer::start(&format!("server_name: s{port}\n{cluster}"))
    });
    let options = servers.each_ref().map(|server| NatsOptions::new(server.url()));
    eventually(async || nats::connect(&options[0].clone().cluster("formed"), StoreId(9)).await).await;
    check_conformance(options.clone()).await;

    let (_, registry) = join(&options[0], 4).await;
    let before = (registry.identity().await.unwrap(), registry.revision().await.unwrap());
    servers[0].kill();
    assert_eq!(eventually(async || registry.revision().await).await, before.1);
    assert_eq!(eventually(async || registry.identity().await).await, before.0);
}

#[tokio::test]
#[ignore = "needs NATS: run tests/with-services"]
async fn nothing_is_missed_across_a_cut_link_and_a_restart() {
    let mut server = NatsServer::start("");
    let link = Proxy::start(server.port());
    let (near_bus, writer) = join(&NatsOptions::new(server.url()), 1).await;
    let (far_bus, follower) = join(&NatsOptions::new(link.nats_url()), 2).await;
    let (identity, heard) = (follower.identity().await.unwrap(), count_messages(&*far_bus));

    link.cut();
    let mut written = BTreeMap::new();
    for step in 0..100 {
        let key = format!("key.{}", step % 7);
        let outcome = writer.compare_and_set(&key, written.get(&key).copied().unwrap_or(0), "value".into()).await;
        let Ok(Outcome::Written(revision)) = outcome else { panic!("{outcome:?}") };
        written.insert(key, revision);
    }
    assert!(follower.changes(0).await.is_err());
    server.restart();
    link.restore();

    let (mut seen, mut after) = (BTreeMap::new(), 0);
    while after < 100 {
        for change in eventually(async || follower.changes(after).await).await {
            after = change.entry.revision;
            seen.insert(change.key, after);
        }
    }
    assert_eq!(seen, written);
    assert_eq!(follower.identity().await, Ok(identity));
    wait_until_heard(&heard, || near_bus.send(StoreId(2), "hello".into()));
}

#[tokio::test]
#[ignore = "needs NATS: run tests/with-services"]
async fn a_node_cannot_carry_on_in_a_registry_that_was_made_again() {
    let mut server = NatsServer::start("");
    let options = NatsOptions::new(server.url());
    let (bus, survivor) = join(&options, 1).await;
    let (identity, heard) = (survivor.identity().await.unwrap(), count_messages(&*bus));
    survivor.compare_and_set("key", 0, "old".into()).await.unwrap();

    server.wipe();
    server.restart();
    let (_, newcomer) = join(&options, 2).await;
    wait_until_heard(&heard, || bus.broadcast("back".into()));
    newcomer.compare_and_set("key", 0, "new".into()).await.unwrap();
    eventually(async || match survivor.changes(0).await {
        Err(error) if !error.0.contains("made again") => Err(error),
        other => Ok(other),
    })
    .await
    .unwrap_err();
    // The notices of a busy successor end every wait early, and must not hide the loss.
    let writing = async {
        for step in 0_u64.. {
            newcomer.compare_and_set(&format!("busy.{step}"), 0, "new".into()).await.unwrap();
        }
    };
    tokio::select! {
        () = writing => unreachable!(),
        changes = survivor.changes(0) => assert!(changes.unwrap_err().0.contains("made again")),
    }
    assert!(survivor.compare_and_set("key", 1, "stale".into()).await.is_err());
    assert!(survivor.revision().await.is_err() && survivor.get("key").await.is_err());
    assert_eq!(newcomer.get("key").await.unwrap().unwrap().value, "new");
    assert_ne!(survivor.identity().await.unwrap(), identity);
}

#[tokio::test]
#[ignore = "needs NATS: run tests/with-services"]
async fn a_server_that_will_not_do_is_refused_with_what_to_change() {
    // The export lets the node's account see the server's settings.
    let accounts = r#"
        accounts {
            SYS { exports: [{ service: "$SYS.REQ.SERVER.*.VARZ" }] }
            APP {
                jetstream: enabled
                users: [{ user: app, password: app }]
                imports: [{ service: { account: SYS, subject: "$SYS.REQ.SERVER.*.VARZ" } }]
            }
        }
        system_account: SYS
        no_auth_user: app"#;
    let forbidding = r#"authorization { users: [{ user: a, password: a, permissions: { publish: "other" } }] }
        no_auth_user: a"#;
    for (server, advice) in [
        (NatsServer::start_bare(""), "--jetstream"),
        (NatsServer::start("max_payload: 4096"), "max_payload"),
        (NatsServer::start_bare(&format!("jetstream {{ store_dir: store }}{accounts}")), "sync_interval: always"),
        (NatsServer::start(forbidding), "publish and subscribe to `keyweir.keyweir.>`"),
    ] {
        let message = refusal(&NatsOptions::new(server.url())).await.to_string();
        assert!(message.contains(advice), "{message}");
    }
    let fit = NatsServer::start(accounts);
    assert_eq!(join(&NatsOptions::new(fit.url()), 1).await.1.revision().await, Ok(0));
}

#[tokio::test]
#[ignore = "needs NATS: run tests/with-services"]
async fn a_wrong_address_is_an_error_that_names_it() {
    let mut server = NatsServer::start("");
    let silent = Proxy::start(server.port());
    silent.cut();
    assert!(matches!(refusal(&NatsOptions::new(silent.nats_url())).await, NatsError::Unreachable { .. }));
    server.kill();
    let message = refusal(&NatsOptions::new(server.url().replace("//", "//ann:hunter2@"))).await.to_string();
    assert!(message.starts_with(&format!("can't reach NATS at {}: ", server.url())), "{message}");
    for options in [NatsOptions::new("nats://ann:hunter2"), NatsOptions::new(server.url()).cluster("a.b")] {
        assert!(matches!(refusal(&options).await, NatsError::Setting(message) if !message.contains("hunter2")));
    }
}
