//! An event processor that gives the same results for the same input, whatever crashes.
//!
//! Describe a job as a [`Pipeline`], or load one from a [`JobFile`], and give it to a [`Node`]. With a state folder, the
//! same program resumes after any crash; with a NATS server, the same program on several machines is a cluster.

mod access;
mod backup;
mod change;
mod compiler;
mod connectors;
mod handle;
pub mod harness;
mod inspect;
mod job;
mod job_file;
mod node;
mod pipeline;
mod rejects;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod simulation;
mod snapshot;
mod table_changes;
mod tables;

pub use access::Permissions;
pub use async_trait::async_trait;
pub use backup::{Export, Import};
pub use change::{JobChange, StateChange, Update};
pub use connectors::Connectors;
pub use inspect::{Inspector, KeyEvent, KeyHistory, KeyState, StateFolder};
pub use job::{GroupCopies, Job, JobStatus, Page, RecentReject, RulesChange, StageMetrics, Summary, Table, WaitingFor};
pub use job_file::JobFile;
pub use keyweir_behaviours::{
    Aggregate, Behaviour, Change, Context, Delivery, Reject, Settings, Side, Timer, aggregate, builtin, display, window,
};
#[cfg(feature = "nats")]
pub use keyweir_bus::nats::NatsOptions;
pub use keyweir_bus::{HostPort, HostPortError};
#[cfg(feature = "amqp")]
pub use keyweir_connectors::amqp;
#[cfg(feature = "http")]
pub use keyweir_connectors::http;
#[cfg(feature = "kafka")]
pub use keyweir_connectors::kafka;
#[cfg(feature = "kinesis")]
pub use keyweir_connectors::kinesis;
pub use keyweir_connectors::message::{Message, MessageFormat};
#[cfg(feature = "nats")]
pub use keyweir_connectors::nats;
#[cfg(feature = "postgres")]
pub use keyweir_connectors::postgres;
#[cfg(any(feature = "avro", feature = "protobuf"))]
pub use keyweir_connectors::schemas;
#[cfg(feature = "websocket")]
pub use keyweir_connectors::websocket;
pub use keyweir_connectors::{
    Chunk, ConnectorError, ConnectorErrorKind, Decode, Guarantee, MissingFields, Opened, Origin, Output, Read, Records,
    Refusal, ResultId, Sink, SinkWriter, Source, Split, SplitReader, SplitStatus, Takeover, Visibility, Wait, file,
    format, log, memory, stdout,
};
pub use keyweir_plan::{Column, Emit, Fate, JobFileError, Mistake, OperatorInfo, PlanInfo, StateInfo};
pub use keyweir_protocol::tally::{Gap, Rejected};
pub use keyweir_runtime::backup::BackupFile;
pub use keyweir_runtime::records::JobVersion;
pub use keyweir_runtime::{ClusterUpgrade, Error, ErrorKind, Inexact, Obstacle};
pub use keyweir_state::codec::Data;
#[doc(hidden)]
pub use keyweir_state::redo;
pub use keyweir_state::{
    AsKey, Blob, Decimal, DecimalError, Grid, Key, Place, PlainField, Span, TimeError, TimeZone, Timestamp, Value,
};
pub use node::{ClusterStatus, InProcessCluster, Node, NodeBuilder, NodeStatus, Submitted};
pub use pipeline::{Input, Keyed, Pipeline, Sql, StageInfo, StageKind, Stream, Windows};
pub use rejects::{KeptReject, RejectPage};
pub use snapshot::SnapshotPolicy;
pub use table_changes::{TableChange, TableChanges};

/// Patterns over each key's history, for [`Keyed::rules`]: thresholds, streaks, sequences and absences.
pub mod rules {
    pub use keyweir_behaviours::rules::{Match, Measure, Rule, Rules};
}
