use super::SourcePlan;
use crate::job_file::error::Faults;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<SourcePlan> = Type { name: "file", keys: &["path", "follow"], read };

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<SourcePlan, Faults> {
    let follows = section.flag("follow")?;
    let written = section.require("path", "\"trades.jsonl\"", Section::names)?;
    if written.is_empty() {
        return Err(written.fault("`path` names no file").hint("name one, or a glob").into());
    }
    let paths = written.iter().map(|path| surroundings.expand(path)).collect::<Result<Vec<_>, _>>()?;
    let files = surroundings.paths.input(&paths, follows)?;
    let place = written.iter().map(|path| path.as_str()).collect::<Vec<_>>().join(", ");
    let place = if follows { format!("{place}, followed") } else { place };
    Ok(SourcePlan::new(section, place, Box::new(move |format| Box::new(files.clone().format(format))))?)
}
