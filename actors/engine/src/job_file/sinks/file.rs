use std::path::Path;

use keyweir_connectors::format::Syntax;

use super::{Connect, Encoded, SinkPlan};
use crate::job_file::error::Faults;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<Box<dyn SinkPlan>> =
    Type { name: "file", keys: &["path", "allow_formulas", "replace"], read };

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<Box<dyn SinkPlan>, Faults> {
    let written = section.require("path", "\"results.jsonl\"", Section::text)?;
    let path = surroundings.expand(&written)?;
    let replaces = section.flag_or("replace", !surroundings.paths.is_confined())?;
    let sink = surroundings.paths.output(&path)?.replace(replaces).replace_option("replace = true");
    let usual = Syntax::of_path(Path::new(path.as_str())).unwrap_or(Syntax::JsonLines);
    let connect: Connect = Box::new(move |encoding| Box::new(sink.clone().encoding(encoding)));
    Ok(Box::new(Encoded::read(section, format!("file {}", written.value), usual, connect)?))
}
