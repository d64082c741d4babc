use super::SourcePlan;
use crate::job_file::error::Faults;
use crate::job_file::parts::{Surroundings, Type, unbuilt_key};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<SourcePlan> = Type { name: "file", keys: &["path", "follow"], read };

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<SourcePlan, Faults> {
    if section.flag("follow")? {
        return Err(unbuilt_key(section, "follow", "leave it out, and the files are read to their ends").into());
    }
    let written = section.require("path", "\"trades.jsonl\"", Section::names)?;
    if written.is_empty() {
        return Err(written.fault("`path` names no file").hint("name one, or a glob").into());
    }
    let paths = written.iter().map(|path| surroundings.expand(path)).collect::<Result<Vec<_>, _>>()?;
    let files = surroundings.paths.input(&paths)?;
    let place = written.iter().map(|path| path.as_str()).collect::<Vec<_>>().join(", ");
    Ok(SourcePlan::new(section, place, Box::new(move |format| Box::new(files.clone().format(format))))?)
}
