use keyweir_connectors::format::Syntax;

use super::{Feed, SourcePlan, format};
use crate::job_file::error::Faults;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<SourcePlan> = Type {
    name: "http",
    keys: &["skip_lines", "header_lines", "unit_lines", "columns", "min_cells", "max_cells", "numbers"],
    read,
};

fn read(section: &Section<'_>, _: &mut Surroundings) -> Result<SourcePlan, Faults> {
    let mut plan = SourcePlan::fed_by(section, "requests to its `events` route".to_owned(), Feed::Inbox)?;
    // Left to detection, a request whose first line is broken would be read as CSV.
    plan.format.layout.syntax.get_or_insert(Syntax::JsonLines);
    format::read_file_layout(section, &mut plan.format.layout)?;
    Ok(plan)
}
