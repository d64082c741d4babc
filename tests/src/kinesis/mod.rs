//! kinesalite, behind a proxy that adds what it lacks of Kinesis.

mod proxy;

use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::oneshot;

pub use self::proxy::KinesisProxy;
use crate::{Process, free_port, from_script, wait_for};

/// kinesalite's own command would listen on every address.
const LISTEN: &str = "require(process.argv[1])({path: 'data', createStreamMs: 0, updateStreamMs: 0, \
                      deleteStreamMs: 0, shardLimit: 100})\
                      .listen(Number(process.argv[2]), '127.0.0.1', () => console.log('listening'))";

/// A Kinesis of a test's own. Its methods go round the proxy's troubles.
pub struct KinesisServer {
    process: Option<Process>,
    /// The proxy's, and kinesalite's.
    port: u16,
    inner_port: u16,
    proxy: Arc<Mutex<KinesisProxy>>,
    /// Dropping it ends the proxy.
    _serving: oneshot::Sender<()>,
    folder: TempDir,
}

impl KinesisServer {
    /// The region to give a client.
    pub const REGION: &str = "us-east-1";
    /// The variables that give a program the credentials that the proxy takes, and keep it from looking elsewhere.
    pub const ENVIRONMENT: [(&str, &str); 3] =
        [("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test"), ("AWS_EC2_METADATA_DISABLED", "true")];

    /// Starts one that has no streams, and makes a little of every trouble.
    pub fn start() -> Self {
        let (folder, inner_port) = (TempDir::new().expect("a temporary folder"), free_port());
        let proxy = Arc::new(Mutex::new(KinesisProxy::new(inner_port)));
        let (port, serving) = proxy::serve(proxy.clone());
        let mut server = Self { process: None, port, inner_port, proxy, _serving: serving, folder };
        server.restart();
        server
    }

    /// The proxy's port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The proxy's URL.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The proxy's settings and counts. It serves nobody while this is held.
    pub fn proxy(&self) -> MutexGuard<'_, KinesisProxy> {
        self.proxy.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Ends kinesalite with SIGKILL. The proxy then answers 503.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Kills it if it is running, and starts it with the same data.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new("node");
        command.args(["-e", LISTEN, &from_script("KEYWEIR_TEST_KINESALITE"), &self.inner_port.to_string()]);
        let process =
            Process::start(command.current_dir(self.folder.path()), &self.folder.path().join("kinesalite.log"));
        self.process.insert(process).wait_for_output("listening");
    }

    #[track_caller]
    fn call(&self, action: &str, request: Value) -> Value {
        self.proxy().forward(action, &request).unwrap_or_else(|refusal| panic!("{action} failed: {refusal:?}"))
    }

    /// Makes a change to a stream, and waits until it is through.
    fn change(&self, action: &str, stream: &str, mut request: Value) {
        request["StreamName"] = stream.into();
        self.call(action, request);
        wait_for("the stream to be active", || {
            let reply = self.call("DescribeStreamSummary", json!({"StreamName": stream}));
            (reply["StreamDescriptionSummary"]["StreamStatus"] == "ACTIVE").then_some(()).ok_or(reply)
        });
    }

    /// Creates a stream, whose shards are numbered from 0.
    pub fn create_stream(&self, stream: &str, shards: u32) {
        self.change("CreateStream", stream, json!({"ShardCount": shards}));
    }

    /// Deletes a stream, and waits until it is gone.
    pub fn delete_stream(&self, stream: &str) {
        self.call("DeleteStream", json!({"StreamName": stream}));
        wait_for("the stream to be gone", || {
            let reply = self.call("ListStreams", json!({}));
            items(&reply["StreamNames"]).iter().all(|name| name != stream).then_some(()).ok_or(reply)
        });
    }

    /// Has a stream keep its records for longer.
    pub fn raise_retention(&self, stream: &str, hours: u32) {
        self.change("IncreaseStreamRetentionPeriod", stream, json!({"RetentionPeriodHours": hours}));
    }

    /// Splits a shard in halves, which get the next two numbers.
    pub fn split(&self, stream: &str, shard: usize) {
        let shard = &self.shards(stream)[shard];
        let hash = |end: &str| text(&shard["HashKeyRange"][end]).parse::<u128>().expect("a hash key");
        let middle = hash("StartingHashKey").midpoint(hash("EndingHashKey")).to_string();
        self.change("SplitShard", stream, json!({"ShardToSplit": shard["ShardId"], "NewStartingHashKey": middle}));
    }

    /// Merges two shards, of which the second covers the hashes just above the first's.
    pub fn merge(&self, stream: &str, shards: [usize; 2]) {
        let [low, high] = shards.map(|shard| self.shards(stream)[shard]["ShardId"].clone());
        self.change("MergeShards", stream, json!({"ShardToMerge": low, "AdjacentShardToMerge": high}));
    }

    fn shards(&self, stream: &str) -> Vec<Value> {
        items(&self.call("ListShards", json!({"StreamName": stream}))["Shards"]).to_vec()
    }

    /// Stores pairs of a key and data, in order.
    pub fn put(&self, stream: &str, records: &[(impl AsRef<str>, impl AsRef<[u8]>)]) {
        for batch in records.chunks(500) {
            let entries = batch
                .iter()
                .map(|(key, data)| json!({"PartitionKey": key.as_ref(), "Data": BASE64_STANDARD.encode(data)}));
            self.call("PutRecords", json!({"StreamName": stream, "Records": entries.collect::<Vec<_>>()}));
        }
    }

    /// The key and the data of every record, shard by shard, parents first.
    pub fn records(&self, stream: &str) -> Vec<(String, Vec<u8>)> {
        let read = |shard: &Value| self.proxy().records(stream, text(&shard["ShardId"])).expect("a shard's records");
        let pair = |record: Value| {
            (text(&record["PartitionKey"]).to_owned(), BASE64_STANDARD.decode(text(&record["Data"])).expect("base64"))
        };
        self.shards(stream).iter().flat_map(read).map(pair).collect()
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
