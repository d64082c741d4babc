//! What a stream's leader says of it.

use keyweir_bus::nats::{Connection, RequestError, code};
use keyweir_state::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::server;
use crate::ConnectorError;

#[derive(Deserialize)]
pub(super) struct Info {
    pub config: StreamConfig,
    pub state: StreamState,
    pub created: Timestamp,
}

#[derive(Deserialize)]
pub(super) struct StreamConfig {
    pub retention: String,
    #[serde(default)]
    pub subjects: Vec<String>,
    /// Not above 0 if there is no limit.
    #[serde(default)]
    pub max_msg_size: i64,
    #[serde(default)]
    pub no_ack: bool,
    #[serde(default)]
    max_msgs_per_subject: i64,
    #[serde(default)]
    allow_msg_ttl: bool,
    #[serde(default)]
    allow_rollup_hdrs: bool,
    #[serde(default)]
    discard_new_per_subject: bool,
    mirror: Option<Mirror>,
    #[serde(default)]
    pub consumer_limits: ConsumerLimits,
}

#[derive(Deserialize)]
struct Mirror {
    filter_subject: Option<String>,
    subject_transforms: Option<Vec<Value>>,
}

#[derive(Default, Deserialize)]
pub(super) struct ConsumerLimits {
    /// In nanoseconds.
    pub inactive_threshold: Option<u64>,
}

impl StreamConfig {
    /// Whether a limit may remove a message while older ones stay.
    pub fn removes_from_the_middle(&self) -> bool {
        self.max_msgs_per_subject > 0 && !self.discard_new_per_subject || self.allow_msg_ttl || self.allow_rollup_hdrs
    }

    /// Whether some sequences never had a message. A mirror of some of a stream's subjects keeps that one's sequences.
    pub fn skips_sequences(&self) -> bool {
        self.mirror.as_ref().is_some_and(|it| it.filter_subject.is_some() || it.subject_transforms.is_some())
    }
}

#[derive(Deserialize)]
pub(super) struct StreamState {
    /// One above the last if everything has been removed, and 0 if nothing was ever stored.
    pub first_seq: u64,
    pub last_seq: u64,
    messages: u64,
}

impl StreamState {
    /// How many sequences from the first to the last have no message.
    pub fn holes(&self) -> u64 {
        (self.last_seq + 1).saturating_sub(self.first_seq.max(1) + self.messages)
    }
}

/// Tells a message from any other, in its own stream and in a later one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
pub(super) struct MessageStamp {
    pub seq: u64,
    pub time: Timestamp,
}

pub(super) struct NatsStream {
    pub connection: Connection,
    pub name: String,
}

impl NatsStream {
    pub fn explain(&self, fault: RequestError) -> ConnectorError {
        server::explain(&self.connection, &format!("use the stream `{}`", self.name), fault)
    }

    pub async fn info(&self) -> Result<Info, ConnectorError> {
        let route = format!("STREAM.INFO.{}", self.name);
        self.connection.call(&route, &json!({})).await.map_err(|fault| self.explain(fault))
    }

    /// The message with this sequence, unless it has been removed.
    pub async fn at(&self, sequence: u64) -> Result<Option<MessageStamp>, ConnectorError> {
        self.get(json!({ "seq": sequence })).await
    }

    /// The first message from `sequence` on whose subject matches `filter`.
    pub async fn first_from(
        &self,
        sequence: u64,
        filter: Option<&str>,
    ) -> Result<Option<MessageStamp>, ConnectorError> {
        self.get(json!({ "seq": sequence, "next_by_subj": filter.unwrap_or(">") })).await
    }

    async fn get(&self, query: Value) -> Result<Option<MessageStamp>, ConnectorError> {
        #[derive(Deserialize)]
        struct ApiReply {
            message: MessageStamp,
        }
        match self.connection.call::<ApiReply>(&format!("STREAM.MSG.GET.{}", self.name), &query).await {
            Ok(reply) => Ok(Some(reply.message)),
            Err(RequestError::Refused { code: code::NO_MESSAGE, .. }) => Ok(None),
            Err(fault) => Err(self.explain(fault)),
        }
    }
}
