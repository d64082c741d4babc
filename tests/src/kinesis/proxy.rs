//! Does to a client what Kinesis may do and kinesalite never does.

use std::collections::BTreeMap;
use std::future::IntoFuture;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::extract::DefaultBodyLimit;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use super::{items, text};

const JSON: &str = "application/x-amz-json-1.1";
const API: &str = "Kinesis_20131202.";
const THROTTLED: &str = "ProvisionedThroughputExceededException";
const SHARDS_A_PAGE: usize = 2;

/// A reply, or an HTTP status and an error.
type Answer<T = Value> = Result<T, (u16, Value)>;

fn refuse<T>(code: &str) -> Answer<T> {
    Err((400, json!({"__type": code, "message": "the proxy says so"})))
}

/// Stands before kinesalite. It also stores each request's records in a shuffled order, cuts replies at random, and
/// lists two shards a page.
pub struct KinesisProxy {
    /// How many records in a hundred are refused. A quarter as many requests are refused whole.
    pub throttled_percent: u32,
    /// How many reads in a hundred come back empty though there is more, how many find their iterator expired, and how
    /// many are throttled.
    pub read_trouble_percent: u32,
    /// The only access key that it takes.
    pub access_key: &'static str,
    /// Has streams say that they keep their records for no time at all.
    pub has_no_retention: bool,
    /// Has the record at which an iterator is asked to start be gone.
    pub has_trimmed: bool,
    /// Has records seem to have arrived this many hours earlier.
    pub age_hours: u32,
    counts: BTreeMap<&'static str, u64>,
    random: fastrand::Rng,
    agent: ureq::Agent,
    inner_url: String,
}

/// Serves `proxy` on a thread of its own, until the sender is dropped. Gives its port.
pub(super) fn serve(proxy: Arc<Mutex<KinesisProxy>>) -> (u16, oneshot::Sender<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a loopback port");
    listener.set_nonblocking(true).expect("a socket");
    let (port, (serving, dropped)) = (listener.local_addr().expect("an address").port(), oneshot::channel());
    // It blocks, so requests go one at a time. That is as well: kinesalite can skip a record that races with a read.
    let handle = async move |headers: HeaderMap, body: String| {
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let (action, request) = (header("x-amz-target").trim_start_matches(API), body.parse().unwrap_or_default());
        let answer =
            proxy.lock().unwrap_or_else(PoisonError::into_inner).answer(header("authorization"), action, request);
        let (status, reply) = answer.map_or_else(|refusal| refusal, |reply| (200, reply));
        (StatusCode::from_u16(status).expect("a status"), [("content-type", JSON)], reply.to_string())
    };
    let router = Router::new().route("/", post(handle)).layer(DefaultBodyLimit::disable());
    std::thread::spawn(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime").block_on(async {
            tokio::spawn(
                axum::serve(tokio::net::TcpListener::from_std(listener).expect("a socket"), router).into_future(),
            );
            let _ = dropped.await;
        });
    });
    (port, serving)
}

impl KinesisProxy {
    pub(super) fn new(inner_port: u16) -> Self {
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).max_idle_connections(0);
        Self {
            throttled_percent: 4,
            read_trouble_percent: 3,
            access_key: "test",
            has_no_retention: false,
            has_trimmed: false,
            age_hours: 0,
            counts: BTreeMap::new(),
            random: fastrand::Rng::with_seed(1),
            agent: config.build().into(),
            inner_url: format!("http://127.0.0.1:{inner_port}/"),
        }
    }

    /// How often it has seen or done one of these: `write`, `throttled write`, `throttled record`, `read`, `empty read`,
    /// `expired read`, `throttled read`, `further page`.
    pub fn count(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or(0)
    }

    /// What can happen does so at its first chance, so that no test misses it by luck.
    fn happens(&mut self, what: &'static str, percent: u32) -> bool {
        let happens = self.random.u32(..100) < percent || percent > 0 && self.count(what) == 0;
        *self.counts.entry(what).or_default() += u64::from(happens);
        happens
    }

    pub(super) fn forward(&self, action: &str, request: &Value) -> Answer {
        let call = self.agent.post(&self.inner_url).content_type(JSON).header("x-amz-target", format!("{API}{action}"));
        // kinesalite wants these to be there, and checks nothing in them.
        let call = call.header("authorization", "AWS4-HMAC-SHA256 Credential=a, Signature=b, SignedHeaders=c");
        let down = |error: ureq::Error| (503, json!({"__type": "ServiceUnavailable", "message": error.to_string()}));
        let mut response = call.header("x-amz-date", "20260101T000000Z").send(request.to_string()).map_err(down)?;
        let reply = response.body_mut().with_config().limit(u64::MAX).read_to_string().map_err(down)?;
        match (response.status().as_u16(), reply.parse().unwrap_or_default()) {
            (200, reply) => Ok(reply),
            refusal => Err(refusal),
        }
    }

    pub(super) fn records(&self, stream: &str, shard: &str) -> Answer<Vec<Value>> {
        let start = json!({"StreamName": stream, "ShardId": shard, "ShardIteratorType": "TRIM_HORIZON"});
        let (mut iterator, mut records) =
            (self.forward("GetShardIterator", &start)?["ShardIterator"].take(), Vec::new());
        loop {
            let mut page = self.forward("GetRecords", &json!({"ShardIterator": iterator}))?;
            if items(&page["Records"]).is_empty() {
                return Ok(records);
            }
            records.extend_from_slice(items(&page["Records"]));
            iterator = page["NextShardIterator"].take();
        }
    }

    fn answer(&mut self, authorization: &str, action: &str, request: Value) -> Answer {
        if !authorization.contains(&format!("Credential={}/", self.access_key)) {
            return refuse("UnrecognizedClientException");
        }
        match action {
            "PutRecords" => self.write(request),
            "GetRecords" => self.read(request),
            "GetShardIterator" => self.iterator(request),
            "ListShards" => self.list(&request),
            "DescribeStreamSummary" if self.has_no_retention => self.forward(action, &request).map(|mut reply| {
                reply["StreamDescriptionSummary"]["RetentionPeriodHours"] = 0.into();
                reply
            }),
            _ => self.forward(action, &request),
        }
    }

    fn write(&mut self, mut request: Value) -> Answer {
        self.happens("write", 100);
        if self.happens("throttled write", self.throttled_percent / 4) {
            return refuse(THROTTLED);
        }
        let records = request["Records"].take();
        let mut results = vec![json!({"ErrorCode": THROTTLED, "ErrorMessage": "Rate exceeded"}); items(&records).len()];
        let mut taken: Vec<_> =
            (0..results.len()).filter(|_| !self.happens("throttled record", self.throttled_percent)).collect();
        self.random.shuffle(&mut taken);
        if !taken.is_empty() {
            request["Records"] = taken.iter().map(|at| records[at].clone()).collect();
            let reply = self.forward("PutRecords", &request)?;
            taken.iter().zip(items(&reply["Records"])).for_each(|(at, result)| results[*at] = result.clone());
        }
        Ok(json!({"FailedRecordCount": results.len() - taken.len(), "Records": results}))
    }

    fn read(&mut self, mut request: Value) -> Answer {
        self.happens("read", 100);
        if self.happens("empty read", self.read_trouble_percent) {
            return Ok(
                json!({"Records": [], "NextShardIterator": request["ShardIterator"], "MillisBehindLatest": 1000}),
            );
        }
        if self.happens("expired read", self.read_trouble_percent) {
            return refuse("ExpiredIteratorException");
        }
        if self.happens("throttled read", self.read_trouble_percent) {
            return refuse(THROTTLED);
        }
        request["Limit"] = request["Limit"].as_u64().unwrap_or(10_000).min(self.random.u64(30..300)).into();
        let mut reply = self.forward("GetRecords", &request)?;
        for record in reply["Records"].as_array_mut().into_iter().flatten() {
            let arrival = &mut record["ApproximateArrivalTimestamp"];
            *arrival = arrival.as_f64().map(|seconds| seconds - 3600.0 * f64::from(self.age_hours)).into();
        }
        Ok(reply)
    }

    fn iterator(&self, mut request: Value) -> Answer {
        if self.has_trimmed && request["ShardIteratorType"] == "AT_SEQUENCE_NUMBER" {
            request["ShardIteratorType"] = "AFTER_SEQUENCE_NUMBER".into();
        }
        // kinesalite never answers a request for a time that no record has reached.
        if let Some(time) = request["Timestamp"].as_f64() {
            let records = self.records(text(&request["StreamName"]), text(&request["ShardId"]))?;
            if records.iter().all(|record| record["ApproximateArrivalTimestamp"].as_f64() < Some(time)) {
                request["ShardIteratorType"] = "LATEST".into();
            }
        }
        self.forward("GetShardIterator", &request)
    }

    /// A token is how many shards came before, and the stream's name.
    fn list(&mut self, request: &Value) -> Answer {
        let (start, stream) = match (request["StreamName"].as_str(), text(&request["NextToken"]).split_once(' ')) {
            (Some(stream), None) => (0, stream),
            (None, Some((start, stream))) => (start.parse().unwrap_or(0), stream),
            _ => return refuse("InvalidArgumentException"),
        };
        self.happens("further page", if start > 0 { 100 } else { 0 });
        let all = self.forward("ListShards", &json!({"StreamName": stream}))?;
        let (all, end) = (items(&all["Shards"]), start + SHARDS_A_PAGE);
        let token = (end < all.len()).then(|| format!("{end} {stream}"));
        Ok(json!({"Shards": all[start..end.min(all.len())], "NextToken": token}))
    }
}
