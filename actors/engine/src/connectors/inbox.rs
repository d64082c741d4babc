//! The `http` source: a node's inbox.

use keyweir_connectors::format::Syntax;
use keyweir_plan::SpannedErrors;
use keyweir_plan::settings::Section;

use super::source::{SourceConnector, SourceInput};
use super::{ConnectorType, End, format};
use crate::access::ConnectorContext;

pub(super) const CONNECTOR: ConnectorType = ConnectorType {
    name: "http",
    source: Some(End {
        keys: &["skip_lines", "header_lines", "unit_lines", "columns", "min_cells", "max_cells", "numbers"],
        read: source,
    }),
    sink: None,
};

fn source(section: &Section<'_>, _: &mut ConnectorContext) -> Result<SourceConnector, SpannedErrors> {
    let mut source = SourceConnector::fed_by(section, "requests to its `events` route".to_owned(), SourceInput::Inbox)?;
    // Left to detection, a request whose first line is broken would be read as CSV.
    let layout = &mut source.format.layout;
    layout.syntax.get_or_insert(if layout.pattern.is_some() { Syntax::Lines } else { Syntax::JsonLines });
    format::read_file_layout(section, &mut source.format.layout)?;
    Ok(source)
}
