//! Another job's table, as a source. The sink is an operator of the plan, since its rows are the job's state.

use keyweir_connectors::format::Syntax;
use keyweir_plan::Flaws;
use keyweir_plan::settings::Section;

use super::source::{Feed, SourceConnector, refuse_encoding};
use super::{Connector, End};
use crate::access::Surroundings;

pub(super) const CONNECTOR: Connector =
    Connector { name: "table", source: Some(End { keys: &["table"], read: source }), sink: None };

fn source(section: &Section<'_>, _: &mut Surroundings) -> Result<SourceConnector, Flaws> {
    refuse_encoding(section)?;
    section.choice("format", &["jsonl"])?;
    // A table's sink calls it by `name`, so that does here too.
    let key = if section.has("name") && !section.has("table") { "name" } else { "table" };
    let table = section.require(key, "\"latest\"", Section::text)?.value;
    let mut source = SourceConnector::fed_by(section, format!("`{table}` and its changes"), Feed::Table(table))?;
    source.format.layout.syntax = Some(Syntax::JsonLines);
    Ok(source)
}
