//! The types of `[[source]]`, and the keys that all of them have. To add one, write its file and list it here.

#[cfg(feature = "amqp")]
mod amqp;
mod file;
mod format;
mod http;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kinesis")]
mod kinesis;
#[cfg(any(feature = "amqp", feature = "kafka", feature = "kinesis", feature = "nats"))]
mod messages;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "postgres")]
mod postgres;
mod table;

use std::ops::Range;

use keyweir_connectors::file::SourceBuilder;
use keyweir_connectors::format::FormatSettings;
use keyweir_connectors::{RowFormat, Source};
use keyweir_state::{Row, Span};

pub(super) use self::file::InputFiles;
use super::concealed::Concealed;
use super::error::Fault;
use super::flow::{Demand, Flow};
use super::graph::Role;
use super::parts::Catalogue;
use super::promise::Promise;
use super::secrets::Secrets;
use super::section::Section;
use crate::Pipeline;

pub(super) const CATALOGUE: Catalogue<SourcePlan> = Catalogue {
    role: Role::Source,
    keys: &[
        "type",
        "name",
        "format",
        "encoding",
        "delimiter",
        "decimal_mark",
        "time",
        "time_unit",
        "time_format",
        "time_zone",
        "date_order",
        "lag",
        "idle",
        "when_idle",
        "max_ahead",
    ],
    types: &[
        file::TYPE,
        http::TYPE,
        table::TYPE,
        // Each of these needs its cargo feature.
        #[cfg(feature = "amqp")]
        amqp::TYPE,
        #[cfg(feature = "nats")]
        nats::TYPE,
        #[cfg(feature = "kafka")]
        kafka::TYPE,
        #[cfg(feature = "kinesis")]
        kinesis::TYPE,
        #[cfg(feature = "postgres")]
        postgres::TYPE,
    ],
    unbuilt: &["kafka", "kinesis", "nats", "amqp", "postgres"],
};

/// Makes a source, once it is known which fields the job reads.
pub(super) type Connect = Box<dyn Fn(RowFormat) -> Box<dyn Source<Event = Row>>>;

/// Where a source's records come from.
enum Feed {
    Connector(Connect),
    Inbox,
    /// The table with this name.
    Table(String),
}

pub(super) struct SourcePlan {
    header: Range<usize>,
    /// Where it reads, as the file wrote it.
    place: String,
    feed: Feed,
    /// What it reads, if that is files.
    files: Option<SourceBuilder>,
    format: FormatSettings,
    lag: Option<Span>,
    idle: Option<Span>,
    advances_when_idle: bool,
    max_ahead: Option<Span>,
}

impl SourcePlan {
    fn new(section: &Section<'_>, place: String, connect: Connect) -> Result<Self, Fault> {
        Self::fed_by(section, place, Feed::Connector(connect))
    }

    /// Reads the keys that every source has.
    fn fed_by(section: &Section<'_>, place: String, feed: Feed) -> Result<Self, Fault> {
        Ok(Self {
            header: section.span.clone(),
            place,
            feed,
            files: None,
            format: format::settings(section)?,
            lag: section.span("lag")?.map(|lag| lag.value),
            idle: section.positive_span("idle")?.map(|idle| idle.value),
            advances_when_idle: section.choice("when_idle", &["wait", "advance"])? == Some("advance"),
            max_ahead: section.span("max_ahead")?.map(|limit| limit.value),
        })
    }

    /// Reads what `connect` makes, in place of what its `type` names.
    pub fn replace_feed(&mut self, connect: Connect) {
        self.feed = Feed::Connector(connect);
    }

    pub fn is_endless(&self) -> bool {
        match &self.feed {
            Feed::Connector(connect) => !connect(Demand::default().format()).is_finite(),
            Feed::Inbox | Feed::Table(_) => true,
        }
    }

    pub fn promise(&self) -> Promise {
        match &self.feed {
            Feed::Connector(connect) => Promise::of_source(&*connect(Demand::default().format())),
            Feed::Inbox => Promise::exactly_once("if a request that is sent again has its Idempotency-Key"),
            Feed::Table(_) => Promise::exactly_once("but a job that falls behind gets only each key's latest row"),
        }
    }

    pub fn describe(&self) -> String {
        match (self.format.time.as_ref().map(|time| &time.name), self.lag) {
            (None, _) => format!("{}, stamped on arrival", self.place),
            (Some(field), None) => format!("{}, time from `{field}`, nothing is late", self.place),
            (Some(field), Some(lag)) => format!("{}, time from `{field}`, lag {lag}", self.place),
        }
    }

    pub fn build(&self, pipeline: &Pipeline, demand: &Demand, secrets: &Secrets) -> Result<Flow, Fault> {
        let format = demand.format().settings(self.format.clone());
        let (is_finite, mut input) = match &self.feed {
            Feed::Connector(connect) => {
                let source = connect(format);
                (source.is_finite(), pipeline.read(Concealed::new(source, secrets)))
            }
            Feed::Inbox => (false, pipeline.inbox(format)),
            Feed::Table(name) => (false, pipeline.read_table(name, format)),
        };
        if !is_finite && self.format.time.is_some() && self.lag.is_none() {
            return Err(Fault::new(&self.header, "an endless source that has a `time` must state its `lag`")
                .hint("say how far out of order records may be, as in lag = \"5s\""));
        }
        if let Some(limit) = self.max_ahead {
            input = input.max_ahead(limit.to_duration());
        }
        if let Some(idle) = self.idle {
            input = input.idle(idle.to_duration());
        }
        if self.advances_when_idle {
            input = input.advance_when_idle();
        }
        let rows = match self.format.time {
            Some(_) => input.source_time(self.lag.map(Span::to_duration)),
            None => input.arrival_time(),
        };
        Ok(Flow { rows, layout: demand.layout() })
    }
}

/// For a source whose records are text already.
fn refuse_encoding(section: &Section<'_>) -> Result<(), Fault> {
    match section.has("encoding") {
        true => Err(section.fault_at("encoding", "this source reads rows, not bytes").hint("leave `encoding` out")),
        false => Ok(()),
    }
}
