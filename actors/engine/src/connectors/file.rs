//! Files, by their paths.

use keyweir_plan::SpannedErrors;
use keyweir_plan::settings::Section;

use super::sink::{self, ResultShape, SinkConnector};
use super::source::SourceConnector;
use super::{ConnectorType, End, format};
use crate::access::ConnectorContext;

pub(super) const CONNECTOR: ConnectorType = ConnectorType {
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
            "region",
            "endpoint",
            "allow_cleartext",
        ],
        read: source,
    }),
    sink: Some(End {
        keys: &["path", "allow_formulas", "replace", "plain", "region", "endpoint", "allow_cleartext"],
        read: sink,
    }),
};

fn source(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SourceConnector, SpannedErrors> {
    let follows = section.flag("follow")?;
    let written = section.require("path", "\"trades.jsonl\"", Section::names)?;
    if written.is_empty() {
        return Err(written.flaw("`path` names no file").hint("name one, or a glob").into());
    }
    let paths = written.iter().map(|path| context.expand(path)).collect::<Result<Vec<_>, _>>()?;
    let s3 = context.s3(&paths, Some(section))?;
    let files = context.paths.input(&paths, follows)?.s3(s3);
    let place = written.iter().map(|path| path.as_str()).collect::<Vec<_>>().join(", ");
    let place = if follows { format!("{place}, followed") } else { place };
    let read = files.clone();
    let mut source = SourceConnector::new(section, place, Box::new(move |rows| Box::new(read.clone().format(rows))))?;
    format::read_file_layout(section, &mut source.format.layout)?;
    source.files = Some(files);
    Ok(source)
}

fn sink(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SinkConnector, SpannedErrors> {
    let written = section.require("path", "\"results.jsonl\"", Section::text)?;
    let path = context.expand(&written)?;
    let replaces = section.flag_or("replace", !context.paths.is_confined())?;
    let sink = context.output(&path, Some(section))?.replace(replaces).replace_option("replace = true");
    let sink = if section.flag("plain")? { sink.plain() } else { sink };
    let (usual, checked) = (sink.syntax(), sink.clone());
    let connect: sink::MakeSink =
        Box::new(move |ResultShape { encoding, .. }| Box::new(sink.clone().encoding(encoding)));
    let connector = SinkConnector::new(section, format!("file {}", written.value), usual, connect)?;
    let fields = checked.encoding(connector.encoding.clone()).path_fields();
    let fields = fields.map_err(|error| {
        written.flaw(context.secrets.conceal_error(error)).hint("to write text under this very name, add plain = true")
    })?;
    Ok(SinkConnector { path_fields: written.with(fields), ..connector })
}
