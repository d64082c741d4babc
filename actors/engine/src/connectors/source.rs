//! What every source has: where it reads, and the format of its records.

use keyweir_behaviours::expression::RowLayout;
use keyweir_connectors::file::{FileLayout, FileSource, SourceBuilder};
use keyweir_connectors::format::FormatSettings;
use keyweir_connectors::{RowFormat, Source, rows};
use keyweir_plan::settings::Section;
use keyweir_plan::{Demand, SpannedError};
use keyweir_state::Row;

use super::{GuaranteeText, format};
use crate::access::Redacted;
use crate::access::secrets::Secrets;
use crate::pipeline::MESSAGE_KEY;
use crate::{Input, Pipeline};

/// Makes a source, once it is known which fields the job reads.
pub(super) type MakeSource = Box<dyn Fn(RowFormat) -> Box<dyn Source<Event = Row>>>;

/// Where a source's records come from.
pub(super) enum SourceInput {
    Connector(MakeSource),
    Inbox,
    /// The table with this name.
    Table(String),
}

pub(crate) struct SourceConnector {
    /// Where it reads, as the file wrote it.
    place: String,
    pub(super) feed: SourceInput,
    /// What it reads, if that is files.
    pub(super) files: Option<SourceBuilder>,
    pub(super) format: FormatSettings,
    /// The columns of the key, if its records are the changes of a table. There are none if each change says.
    pub changes: Option<Vec<String>>,
    /// Whether a change's message must say which row it is of.
    has_message_keys: bool,
}

impl SourceConnector {
    pub(super) fn new(section: &Section<'_>, place: String, connect: MakeSource) -> Result<Self, SpannedError> {
        Self::fed_by(section, place, SourceInput::Connector(connect))
    }

    /// Reads the keys that every source has.
    pub(super) fn fed_by(section: &Section<'_>, place: String, feed: SourceInput) -> Result<Self, SpannedError> {
        let changes = format::changes(section)?;
        let has_message_keys = changes.as_ref().is_some_and(Vec::is_empty);
        Ok(Self { place, feed, files: None, format: format::settings(section)?, changes, has_message_keys })
    }

    pub fn is_endless(&self) -> bool {
        match &self.feed {
            SourceInput::Connector(connect) => !connect(rows()).is_finite(),
            SourceInput::Inbox | SourceInput::Table(_) => true,
        }
    }

    pub fn promise(&self) -> GuaranteeText {
        match &self.feed {
            SourceInput::Connector(connect) => GuaranteeText::of_source(&*connect(rows())),
            SourceInput::Inbox => {
                GuaranteeText::exactly_once("if a request that is sent again has its Idempotency-Key")
            }
            SourceInput::Table(_) => {
                GuaranteeText::exactly_once("but a job that falls behind gets only each key's latest row")
            }
        }
    }

    pub fn describe(&self) -> String {
        match &self.format.time {
            Some(time) => format!("{}, time from `{}`", self.place, time.name),
            None => format!("{}, stamped on arrival", self.place),
        }
    }

    /// The format that fills a slot with each of `fields`, or with a whole change and its message's key.
    fn row_format(&self, fields: &Demand) -> RowFormat {
        if self.changes.is_some() {
            let format = rows().record().settings(self.format.clone());
            return if self.has_message_keys { format.key(MESSAGE_KEY) } else { format };
        }
        let format = fields.fields.iter().fold(rows(), |format, (name, is_key)| match (name.as_str(), is_key) {
            (RowLayout::WHOLE, _) => format.record(),
            (name, true) => format.key(name),
            (name, false) => format.field(name),
        });
        format.settings(self.format.clone())
    }

    /// Its files, if it has any, as a job would read these `fields` of them.
    pub fn input_files(&self, fields: &Demand, secrets: &Secrets) -> Option<InputFiles> {
        Some(InputFiles { source: self.files.clone()?.format(self.row_format(fields)), secrets: secrets.clone() })
    }

    /// Adds it to `pipeline`, to read these `fields`.
    pub fn read(&self, pipeline: &Pipeline, fields: &Demand, secrets: &Secrets) -> Input<Row> {
        match &self.feed {
            SourceInput::Connector(connect) => pipeline.read(Redacted::new(connect(self.row_format(fields)), secrets)),
            SourceInput::Inbox => pipeline.inbox(self.row_format(fields)),
            SourceInput::Table(name) => pipeline.read_table(name, self.row_format(fields)),
        }
    }
}

/// The files of one source, as the job would read them.
pub(crate) struct InputFiles {
    source: FileSource<RowFormat>,
    secrets: Secrets,
}

impl InputFiles {
    pub fn layouts(&self) -> Vec<FileLayout> {
        let mut files = self.source.layouts();
        for file in &mut files {
            file.name = self.secrets.conceal_name(&file.name);
            if let Err(error) = &mut file.layout {
                *error = self.secrets.conceal_error(error.clone());
            }
        }
        files
    }
}

/// For a source whose records are text already.
pub(super) fn refuse_encoding(section: &Section<'_>) -> Result<(), SpannedError> {
    match section.has("encoding") {
        true => Err(section.flaw_at("encoding", "this source reads rows, not bytes").hint("leave `encoding` out")),
        false => Ok(()),
    }
}
