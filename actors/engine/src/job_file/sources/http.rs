use keyweir_connectors::format::Syntax;

use super::{Feed, SourcePlan};
use crate::job_file::error::Faults;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<SourcePlan> = Type { name: "http", keys: &[], read };

fn read(section: &Section<'_>, _: &mut Surroundings) -> Result<SourcePlan, Faults> {
    let mut plan = SourcePlan::fed_by(section, "requests to its `events` route".to_owned(), Feed::Inbox)?;
    // Left to detection, a request whose first line is broken would be read as CSV.
    plan.syntax.get_or_insert(Syntax::JsonLines);
    Ok(plan)
}
