//! A NATS server of a test's own, with one stream, `EVENTS`, that takes the subjects under `events.`.

use std::time::Duration;

use async_nats::{Client, ConnectOptions, HeaderMap, Request};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keyweir_tests::{NatsServer, Proxy};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::connectors::suite::Server;

pub const USERS: &str = r#"authorization { users = [
    { user: ann, password: hunter2 },
    { user: bob, password: hunter3, permissions: { publish: ["$JS.API.STREAM.>"] } }
] }"#;

pub struct JetStream {
    client: Client,
    pub runtime: Runtime,
    server: NatsServer,
    link: Proxy,
    read: Vec<(String, String)>,
}

fn connect(runtime: &Runtime, server: &NatsServer) -> Client {
    let options = ConnectOptions::with_user_and_password("ann".into(), "hunter2".into());
    runtime.block_on(options.request_timeout(Some(keyweir_tests::PATIENCE)).connect(server.url())).unwrap()
}

impl JetStream {
    pub fn new() -> Self {
        Self::on(NatsServer::start(USERS)).with_events()
    }

    /// The same on the oldest version that is supported.
    pub fn oldest() -> Self {
        Self::on(NatsServer::start_oldest(USERS)).with_events()
    }

    /// Uses a server that has [`USERS`], and makes no stream.
    pub fn on(server: NatsServer) -> Self {
        let runtime = Runtime::new().unwrap();
        let (client, link) = (connect(&runtime, &server), Proxy::start(server.port()));
        Self { client, link, runtime, server, read: Vec::new() }
    }

    fn with_events(self) -> Self {
        self.create(json!({ "name": "EVENTS", "subjects": ["events.>"] }));
        self
    }

    /// The URL by way of the link, with the login.
    pub fn url(&self) -> String {
        self.link.nats_url().replace("//", "//ann:hunter2@")
    }

    pub fn create(&self, config: Value) {
        self.call(&format!("STREAM.CREATE.{}", config["name"].as_str().unwrap()), config);
    }

    pub fn call(&self, route: &str, body: Value) -> Value {
        self.ask(&format!("$JS.API.{route}"), &[], body.to_string())
    }

    /// Calls a cluster that may have no leader yet, and then doesn't answer.
    pub fn try_call(&self, route: &str, body: &Value) -> Result<(), String> {
        let request = Request::new().payload(body.to_string().into()).timeout(Some(Duration::from_secs(2)));
        let reply = self.runtime.block_on(self.client.send_request(format!("$JS.API.{route}"), request));
        let reply: Value = serde_json::from_slice(&reply.map_err(|error| error.to_string())?.payload).unwrap();
        reply["error"].is_null().then_some(()).ok_or(reply.to_string())
    }

    /// Publishes, and gives JetStream's answer.
    pub fn ask(&self, subject: &str, headers: &[(&str, &str)], payload: String) -> Value {
        let mut map = HeaderMap::new();
        headers.iter().for_each(|(name, value)| map.insert(*name, *value));
        let reply = self.runtime.block_on(self.client.request_with_headers(subject.to_owned(), map, payload.into()));
        let reply: Value = serde_json::from_slice(&reply.unwrap().payload).unwrap();
        assert!(reply["error"].is_null(), "{reply}");
        reply
    }

    /// The subject and the payload of each message of `EVENTS`.
    pub fn messages(&mut self) -> &[(String, String)] {
        let last = self.call("STREAM.INFO.EVENTS", json!({}))["state"]["last_seq"].as_u64().unwrap();
        let read = |seq| {
            let message = &self.call("STREAM.MSG.GET.EVENTS", json!({ "seq": seq }))["message"];
            let payload = STANDARD.decode(message["data"].as_str().unwrap()).unwrap();
            (message["subject"].as_str().unwrap().to_owned(), String::from_utf8(payload).unwrap())
        };
        let new: Vec<_> = (self.read.len() as u64 + 1..=last).map(read).collect();
        self.read.extend(new);
        &self.read
    }
}

impl Server for JetStream {
    fn link(&self) -> &Proxy {
        &self.link
    }

    fn stop(&mut self) {
        self.server.kill();
    }

    fn start(&mut self) {
        self.server.restart();
        self.read.clear();
        self.client = connect(&self.runtime, &self.server);
    }
}
