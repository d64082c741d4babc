//! Standard output.

use keyweir_connectors::format::Syntax;
use keyweir_connectors::stdout;
use keyweir_plan::SpannedErrors;
use keyweir_plan::settings::Section;

use super::sink::{self, ResultShape, SinkConnector};
use super::{ConnectorType, End};
use crate::access::ConnectorContext;

pub(super) const CONNECTOR: ConnectorType =
    ConnectorType { name: "stdout", source: None, sink: Some(End { keys: &["allow_formulas"], read: sink }) };

fn sink(section: &Section<'_>, _: &mut ConnectorContext) -> Result<SinkConnector, SpannedErrors> {
    let connect: sink::MakeSink = Box::new(|ResultShape { encoding, .. }| Box::new(stdout::sink().encoding(encoding)));
    Ok(SinkConnector::new(section, "stdout".to_owned(), Syntax::JsonLines, connect)?)
}
