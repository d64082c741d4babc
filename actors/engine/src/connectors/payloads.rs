//! What the sources that read a broker's messages share.

use keyweir_connectors::RowFormat;
use keyweir_connectors::format::Syntax;
use keyweir_connectors::message::MessageFormat;
use keyweir_plan::SpannedError;
use keyweir_plan::settings::Section;
use keyweir_state::Row;

/// How payloads are written: as JSON, or as CSV rows that have these `columns`.
#[derive(Clone)]
pub(super) struct Payloads(Option<Vec<String>>);

impl Payloads {
    pub fn read(section: &Section<'_>) -> Result<Self, SpannedError> {
        if section.parsed("format")? == Some(Syntax::Csv) {
            let columns = section.require("columns", "[\"time\", \"price\"]", Section::names)?;
            return Ok(Self(Some(columns.iter().map(|name| name.value.clone()).collect())));
        }
        if section.has("columns") {
            return Err(section.flaw_at("columns", "`columns` is only for CSV").hint("add format = \"csv\""));
        }
        Ok(Self(None))
    }

    pub fn format(&self, rows: RowFormat) -> MessageFormat<Row> {
        match &self.0 {
            Some(columns) => MessageFormat::csv(rows.syntax(Syntax::Csv), columns),
            None => MessageFormat::json(rows.syntax(Syntax::JsonLines)),
        }
    }
}
