//! Files, by their paths.

use std::path::Path;

use keyweir_connectors::format::Syntax;
use keyweir_plan::Flaws;
use keyweir_plan::settings::Section;

use super::sink::{self, Results, SinkConnector};
use super::source::SourceConnector;
use super::{Connector, End, format};
use crate::access::Surroundings;

pub(super) const CONNECTOR: Connector = Connector {
    name: "file",
    source: Some(End {
        keys: &[
            "path",
            "follow",
            "line_ends",
            "json_array",
            "skip_lines",
            "header_lines",
            "unit_lines",
            "columns",
            "min_cells",
            "max_cells",
            "numbers",
        ],
        read: source,
    }),
    sink: Some(End { keys: &["path", "allow_formulas", "replace"], read: sink }),
};

fn source(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<SourceConnector, Flaws> {
    let follows = section.flag("follow")?;
    let written = section.require("path", "\"trades.jsonl\"", Section::names)?;
    if written.is_empty() {
        return Err(written.flaw("`path` names no file").hint("name one, or a glob").into());
    }
    let paths = written.iter().map(|path| surroundings.expand(path)).collect::<Result<Vec<_>, _>>()?;
    let files = surroundings.paths.input(&paths, follows)?;
    let place = written.iter().map(|path| path.as_str()).collect::<Vec<_>>().join(", ");
    let place = if follows { format!("{place}, followed") } else { place };
    let read = files.clone();
    let mut source = SourceConnector::new(section, place, Box::new(move |rows| Box::new(read.clone().format(rows))))?;
    format::read_file_layout(section, &mut source.format.layout)?;
    source.files = Some(files);
    Ok(source)
}

fn sink(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<SinkConnector, Flaws> {
    let written = section.require("path", "\"results.jsonl\"", Section::text)?;
    let path = surroundings.expand(&written)?;
    let replaces = section.flag_or("replace", !surroundings.paths.is_confined())?;
    let sink = surroundings.paths.output(&path)?.replace(replaces).replace_option("replace = true");
    let usual = Syntax::of_path(Path::new(path.as_str())).unwrap_or(Syntax::JsonLines);
    let connect: sink::Connect = Box::new(move |Results { encoding, .. }| Box::new(sink.clone().encoding(encoding)));
    Ok(SinkConnector::new(section, format!("file {}", written.value), usual, connect)?)
}
