//! The four calls of JetStream's wire API that the registry needs.
//!
//! The client's key-value layer isn't used: it turns on direct gets, which are stale on a replica, and its watchers are
//! consumers, whose state can be lost with a server.

use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, HeaderMap, Request, RequestErrorKind};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// Far above a synced write, and short enough for a caller to try again soon after NATS elects a new leader.
const TIMEOUT: Duration = Duration::from_secs(3);

/// The codes of the server's `errors.json`.
pub mod code {
    /// Too few servers are up to hold a new stream.
    pub const NO_PEERS: u32 = 10005;
    /// JetStream has no leader for now.
    pub const UNAVAILABLE: u32 = 10008;
    /// The stream has no such message.
    pub const NO_MESSAGE: u32 = 10037;
    /// The user's account may not use JetStream.
    pub const NOT_FOR_ACCOUNT: u32 = 10039;
    /// The message is larger than the stream allows.
    pub const TOO_LARGE: u32 = 10054;
    /// Another stream has that name.
    pub const NAME_IN_USE: u32 = 10058;
    /// No stream has that name.
    pub const NO_STREAM: u32 = 10059;
    /// The subject's last message is not the expected one.
    pub const WRONG_SEQUENCE: u32 = 10071;
    /// The stream takes no more messages, for good.
    pub const SEALED: u32 = 10109;
    /// The servers that hold the stream are down.
    pub const STREAM_OFFLINE: u32 = 10118;
    /// Another write to the subject is being replicated, and may yet fail.
    pub const WRITE_UNDER_WAY: u32 = 10164;
}

/// Why JetStream didn't do what was asked.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RequestError {
    /// It said no.
    #[error("{description} (JetStream error {code})")]
    Refused {
        /// One of [`code`], or another.
        code: u32,
        /// The server's words.
        description: String,
    },
    /// Nothing listens on the subject.
    #[error("nothing in JetStream answers for it")]
    NoResponders,
    /// The user may not publish or subscribe there.
    #[error("{0}")]
    Denied(String),
    /// No answer came, so it may or may not have been done.
    #[error("{0}")]
    Unanswered(String),
}

#[derive(Deserialize)]
pub(super) struct StreamInfo {
    pub config: StreamConfig,
    pub state: StreamState,
}

#[derive(Deserialize)]
pub(super) struct StreamConfig {
    #[serde(default)]
    pub subjects: Vec<String>,
    pub num_replicas: usize,
    #[serde(default)]
    pub max_age: u64,
    pub storage: String,
}

#[derive(Deserialize)]
pub(super) struct StreamState {
    pub last_seq: u64,
}

pub(super) struct StoredMessage {
    pub subject: String,
    pub sequence: u64,
    pub value: Bytes,
}

/// One stream, by its name.
pub(super) struct StreamApi {
    pub client: Client,
    pub name: String,
}

impl StreamApi {
    pub async fn create(&self, config: &Value) -> Result<StreamInfo, RequestError> {
        self.call(format!("$JS.API.STREAM.CREATE.{}", self.name), json_request(config)).await
    }

    pub async fn info(&self) -> Result<StreamInfo, RequestError> {
        self.call(format!("$JS.API.STREAM.INFO.{}", self.name), Request::new()).await
    }

    /// Stores a message, if its subject's last has the sequence number `expected`, and returns its own number.
    pub async fn publish(&self, subject: String, expected: Option<u64>, value: Bytes) -> Result<u64, RequestError> {
        #[derive(Deserialize)]
        struct Acknowledgement {
            seq: u64,
        }
        let mut request = Request::new().payload(value);
        if let Some(expected) = expected {
            let mut headers = HeaderMap::new();
            headers.insert("Nats-Expected-Last-Subject-Sequence", expected.to_string());
            request = request.headers(headers);
        }
        Ok(self.call::<Acknowledgement>(subject, request).await?.seq)
    }

    /// The last message whose subject matches.
    pub async fn last(&self, subject: &str) -> Result<Option<StoredMessage>, RequestError> {
        self.get(json!({ "last_by_subj": subject })).await
    }

    /// The first message at or after `sequence` whose subject matches.
    pub async fn next(&self, subject: &str, sequence: u64) -> Result<Option<StoredMessage>, RequestError> {
        self.get(json!({ "next_by_subj": subject, "seq": sequence })).await
    }

    /// Only the stream's leader answers this.
    async fn get(&self, query: Value) -> Result<Option<StoredMessage>, RequestError> {
        #[derive(Deserialize)]
        struct ApiReply {
            message: Encoded,
        }
        #[derive(Deserialize)]
        struct Encoded {
            subject: String,
            seq: u64,
            #[serde(default)]
            data: String,
        }
        let subject = format!("$JS.API.STREAM.MSG.GET.{}", self.name);
        let Encoded { subject, seq, data } = match self.call::<ApiReply>(subject, json_request(&query)).await {
            Err(RequestError::Refused { code: code::NO_MESSAGE, .. }) => return Ok(None),
            reply => reply?.message,
        };
        Ok(Some(StoredMessage { subject, sequence: seq, value: STANDARD.decode(data).map_err(garbled)?.into() }))
    }

    async fn call<T: DeserializeOwned>(&self, subject: String, request: Request) -> Result<T, RequestError> {
        call(&self.client, subject, request).await
    }
}

pub(super) async fn call<T: DeserializeOwned>(
    client: &Client,
    subject: String,
    request: Request,
) -> Result<T, RequestError> {
    // The client would hold the request until it is connected again, long after the caller has given up.
    if client.connection_state() != State::Connected {
        return Err(RequestError::Unanswered("there is no connection to NATS".into()));
    }
    match tokio::time::timeout(TIMEOUT, client.send_request(subject, request)).await {
        Ok(Ok(reply)) => read_reply(&reply.payload),
        Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => Err(RequestError::NoResponders),
        Ok(Err(error)) => Err(RequestError::Unanswered(error.to_string())),
        Err(_) => Err(RequestError::Unanswered(format!("NATS was silent for {TIMEOUT:?}"))),
    }
}

/// Reads JetStream's answer to a call or to a published message.
pub fn read_reply<T: DeserializeOwned>(payload: &[u8]) -> Result<T, RequestError> {
    #[derive(Deserialize)]
    struct Envelope {
        error: Option<ApiError>,
    }
    #[derive(Deserialize)]
    struct ApiError {
        #[serde(default)]
        err_code: u32,
        #[serde(default)]
        description: String,
    }
    match serde_json::from_slice::<Envelope>(payload).map_err(garbled)?.error {
        Some(ApiError { err_code, description }) => Err(RequestError::Refused { code: err_code, description }),
        None => serde_json::from_slice(payload).map_err(garbled),
    }
}

pub(super) fn json_request(body: &Value) -> Request {
    Request::new().payload(body.to_string().into())
}

fn garbled(error: impl std::error::Error) -> RequestError {
    RequestError::Unanswered(format!("its reply can't be read: {error}"))
}
