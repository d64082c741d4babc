//! Another job's table, as a source. The sink is an operator of the plan, since its rows are the job's state.

use keyweir_connectors::format::Syntax;
use keyweir_plan::SpannedErrors;
use keyweir_plan::settings::Section;

use super::source::{SourceConnector, SourceInput, refuse_encoding};
use super::{ConnectorType, End};
use crate::access::ConnectorContext;

pub(super) const CONNECTOR: ConnectorType =
    ConnectorType { name: "table", source: Some(End { keys: &["table"], read: source }), sink: None };

fn source(section: &Section<'_>, _: &mut ConnectorContext) -> Result<SourceConnector, SpannedErrors> {
    refuse_encoding(section)?;
    section.choice("format", &["jsonl"])?;
    // A table's sink calls it by `name`, so that does here too.
    let key = if section.has("name") && !section.has("table") { "name" } else { "table" };
    let table = section.require(key, "\"latest\"", Section::text)?.value;
    let mut source = SourceConnector::fed_by(section, format!("`{table}` and its changes"), SourceInput::Table(table))?;
    source.format.layout.syntax = Some(Syntax::JsonLines);
    Ok(source)
}
