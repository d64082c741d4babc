use keyweir_connectors::format::Syntax;

use super::{Feed, SourcePlan, refuse_encoding};
use crate::job_file::error::Faults;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<SourcePlan> = Type { name: "table", keys: &["table"], read };

fn read(section: &Section<'_>, _: &mut Surroundings) -> Result<SourcePlan, Faults> {
    refuse_encoding(section)?;
    section.choice("format", &["jsonl"])?;
    // A table's sink calls it by `name`, so that does here too.
    let key = if section.has("name") && !section.has("table") { "name" } else { "table" };
    let table = section.require(key, "\"latest\"", Section::text)?.value;
    let mut plan = SourcePlan::fed_by(section, format!("`{table}` and its changes"), Feed::Table(table))?;
    plan.format.layout.syntax = Some(Syntax::JsonLines);
    Ok(plan)
}
