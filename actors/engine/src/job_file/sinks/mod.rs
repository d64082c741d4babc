//! The types of `[[sink]]`. To add one, write its file and list it here.

mod file;
#[cfg(feature = "http")]
mod http;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kinesis")]
mod kinesis;
#[cfg(any(feature = "kafka", feature = "kinesis", feature = "nats"))]
mod messages;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "postgres")]
mod postgres;
mod stdout;
mod table;

use keyweir_connectors::Sink;
use keyweir_connectors::format::{Encoding, Syntax};
use keyweir_state::Value;

use super::concealed::Concealed;
use super::error::Fault;
use super::flow::{Demand, Flow};
use super::graph::Role;
use super::parts::Catalogue;
use super::promise::Promise;
use super::secrets::Secrets;
use super::section::Section;

pub(super) const CATALOGUE: Catalogue<Box<dyn SinkPlan>> = Catalogue {
    role: Role::Sink,
    keys: &["type", "name", "from", "format", "time_format"],
    types: &[
        stdout::TYPE,
        file::TYPE,
        table::TYPE,
        // Each of these needs its cargo feature.
        #[cfg(feature = "nats")]
        nats::TYPE,
        #[cfg(feature = "kafka")]
        kafka::TYPE,
        #[cfg(feature = "kinesis")]
        kinesis::TYPE,
        #[cfg(feature = "http")]
        http::TYPE,
        #[cfg(feature = "postgres")]
        postgres::TYPE,
    ],
    unbuilt: &["http", "kafka", "kinesis", "nats", "postgres"],
};

pub(super) trait SinkPlan {
    /// Its type and where it writes, as the file wrote it.
    fn describe(&self) -> String;

    /// What must not change under old state, beyond what the connector says of itself.
    fn identity(&self) -> String;

    fn demand(&self) -> Demand {
        Demand::whole_record()
    }

    /// What makes its sink, if any other sink of text could take that one's place.
    fn connector(&mut self) -> Option<&mut Connect> {
        None
    }

    fn build(&self, input: Flow, secrets: &Secrets) -> Result<Promise, Fault>;
}

pub(super) fn json_lines() -> Encoding {
    Encoding::new(Syntax::JsonLines)
}

fn writes_unix_ms(section: &Section<'_>) -> Result<bool, Fault> {
    Ok(section.choice("time_format", &["rfc3339", "unix_ms"])? == Some("unix_ms"))
}

/// Makes a sink, once its columns are known.
pub(super) type Connect = Box<dyn Fn(Encoding) -> Box<dyn Sink<Value>>>;

/// A sink that writes each result as CSV or JSON.
struct Encoded {
    description: String,
    syntax: Syntax,
    encoding: Encoding,
    connect: Connect,
}

impl Encoded {
    fn read(section: &Section<'_>, description: String, usual: Syntax, connect: Connect) -> Result<Self, Fault> {
        let syntax = section.parsed("format")?.unwrap_or(usual);
        let mut encoding = Encoding::new(syntax);
        if writes_unix_ms(section)? {
            encoding = encoding.unix_ms();
        }
        if section.flag("allow_formulas")? {
            encoding = encoding.allow_formulas();
        }
        Ok(Self { description: format!("{description} as {syntax}"), syntax, encoding, connect })
    }
}

impl SinkPlan for Encoded {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn identity(&self) -> String {
        "whole records".to_owned()
    }

    fn demand(&self) -> Demand {
        if self.syntax == Syntax::JsonLines { Demand::whole_record() } else { Demand::every_column() }
    }

    fn connector(&mut self) -> Option<&mut Connect> {
        Some(&mut self.connect)
    }

    fn build(&self, input: Flow, secrets: &Secrets) -> Result<Promise, Fault> {
        let encoding = input.layout.columns().into_iter().fold(self.encoding.clone(), Encoding::columns);
        Ok(write(input, (self.connect)(encoding), secrets))
    }
}

/// Gives `sink` each row as a whole record.
fn write(Flow { rows, layout }: Flow, sink: Box<dyn Sink<Value>>, secrets: &Secrets) -> Promise {
    let sink = Concealed::new(sink, secrets);
    let promise = Promise::of_sink(&sink);
    rows.map(move |row| layout.record(row)).write(sink);
    promise
}
