//! What the sources and the sinks of messages share.

use keyweir_connectors::format::Syntax;
use keyweir_connectors::message::{Message, MessageFormat};
use keyweir_connectors::{RowFormat, Sink, Source};
use keyweir_plan::SpannedError;
use keyweir_plan::settings::Section;
use keyweir_state::{Row, Value};

use super::format::{self, Envelope};
use crate::access::ConnectorContext;

/// How payloads are written.
#[derive(Clone)]
pub(super) struct Payloads {
    /// Those of CSV.
    columns: Option<Vec<String>>,
    #[cfg(any(feature = "avro", feature = "protobuf"))]
    schemas: Option<keyweir_connectors::schemas::Schemas>,
}

#[allow(dead_code, reason = "each connector uses a part")]
impl Payloads {
    /// Those of a source.
    pub fn read(section: &Section<'_>, context: &mut ConnectorContext) -> Result<Self, SpannedError> {
        let columns = match format::syntax(section)? {
            Some(Syntax::Csv) => Some(section.require("columns", "[\"time\", \"price\"]", Section::names)?),
            _ if section.has("columns") => {
                return Err(section.flaw_at("columns", "`columns` is only for CSV").hint("add format = \"csv\""));
            }
            _ => None,
        };
        let columns = columns.map(|names| names.iter().map(|name| name.value.clone()).collect());
        Ok(Self { columns, ..Self::of_sink(section, context)? })
    }

    #[cfg_attr(not(any(feature = "avro", feature = "protobuf")), allow(unused_variables))]
    pub fn of_sink(section: &Section<'_>, context: &mut ConnectorContext) -> Result<Self, SpannedError> {
        let payloads = Self {
            columns: None,
            #[cfg(any(feature = "avro", feature = "protobuf"))]
            schemas: super::schemas::read(section, context)?,
        };
        let stray = ["schema", "registry", "message", "registry_subject", "skip_refused"]
            .into_iter()
            .find(|key| section.has(key));
        match (Envelope::of(section)?, stray) {
            _ if payloads.has_schemas() => Ok(payloads),
            (Some(binary @ (Envelope::Avro | Envelope::Protobuf)), _) => Err(section
                .flaw_at("format", format_args!("this build of Keyweir has no {binary}"))
                .hint(format_args!("build `keyweir` with its cargo feature `{binary}`"))),
            (_, Some(key)) => Err(section
                .flaw_at(key, format_args!("`{key}` is only for Avro and Protobuf"))
                .hint("add format = \"avro\" or \"protobuf\"")),
            _ => Ok(payloads),
        }
    }

    fn has_schemas(&self) -> bool {
        #[cfg(any(feature = "avro", feature = "protobuf"))]
        return self.schemas.is_some();
        #[cfg(not(any(feature = "avro", feature = "protobuf")))]
        false
    }

    /// Reads them as text.
    pub fn format(&self, rows: RowFormat) -> MessageFormat<Row> {
        match &self.columns {
            Some(columns) => MessageFormat::csv(rows.syntax(Syntax::Csv), columns),
            None => MessageFormat::json(rows.usual_syntax(Syntax::JsonLines)),
        }
    }

    /// The source that `of_rows` makes, or that `of_messages` does if a schema stands in between.
    #[cfg_attr(not(any(feature = "avro", feature = "protobuf")), allow(unused_variables))]
    pub fn source<R: Source<Event = Row>, M: Source<Event = Message>>(
        &self,
        rows: RowFormat,
        of_rows: impl FnOnce(MessageFormat<Row>) -> R,
        of_messages: impl FnOnce(MessageFormat<Message>) -> M,
    ) -> Box<dyn Source<Event = Row>> {
        #[cfg(any(feature = "avro", feature = "protobuf"))]
        if let Some(schemas) = self.schemas.clone() {
            return Box::new(schemas.source(of_messages(MessageFormat::whole()), self.format(rows)));
        }
        Box::new(of_rows(self.format(rows)))
    }
}

/// How a sink writes its payloads.
#[allow(dead_code, reason = "only Avro and Protobuf need it all")]
pub(super) struct SinkPayloads {
    payloads: Payloads,
    subject: String,
    skips_refused: bool,
}

#[allow(dead_code, reason = "not every connector has a sink")]
impl SinkPayloads {
    /// `destination` is the name of its topic, its stream or its subject.
    pub fn read(
        section: &Section<'_>,
        context: &mut ConnectorContext,
        destination: &str,
    ) -> Result<Self, SpannedError> {
        let subject = section.text("registry_subject")?.map_or_else(|| format!("{destination}-value"), |it| it.value);
        Ok(Self {
            payloads: Payloads::of_sink(section, context)?,
            subject,
            skips_refused: section.flag("skip_refused")?,
        })
    }

    pub fn sink(&self, of_text: impl Sink<Value>) -> Box<dyn Sink<Value>> {
        #[cfg(any(feature = "avro", feature = "protobuf"))]
        if let Some(schemas) = self.payloads.schemas.clone() {
            let sink = schemas.sink(of_text, &self.subject);
            return Box::new(if self.skips_refused { sink.skip_refused() } else { sink });
        }
        Box::new(of_text)
    }
}
