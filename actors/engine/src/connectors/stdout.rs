//! Standard output.

use keyweir_connectors::format::Syntax;
use keyweir_connectors::stdout;
use keyweir_plan::Flaws;
use keyweir_plan::settings::Section;

use super::sink::{self, Results, SinkConnector};
use super::{Connector, End};
use crate::access::Surroundings;

pub(super) const CONNECTOR: Connector =
    Connector { name: "stdout", source: None, sink: Some(End { keys: &["allow_formulas"], read: sink }) };

fn sink(section: &Section<'_>, _: &mut Surroundings) -> Result<SinkConnector, Flaws> {
    let connect: sink::Connect = Box::new(|Results { encoding, .. }| Box::new(stdout::sink().encoding(encoding)));
    Ok(SinkConnector::new(section, "stdout".to_owned(), Syntax::JsonLines, connect)?)
}
