use keyweir_connectors::RowFormat;
use keyweir_connectors::file::{FileLayout, FileSource};

use super::{SourcePlan, format};
use crate::job_file::error::Faults;
use crate::job_file::flow::Demand;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::secrets::Secrets;
use crate::job_file::section::Section;

pub(super) const TYPE: Type<SourcePlan> = Type {
    name: "file",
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
    read,
};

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
    let read = files.clone();
    let mut plan = SourcePlan::new(section, place, Box::new(move |format| Box::new(read.clone().format(format))))?;
    format::read_file_layout(section, &mut plan.format.layout)?;
    Ok(SourcePlan { files: Some(files), ..plan })
}

/// The files of one source, as the job would read them.
pub(in crate::job_file) struct InputFiles {
    source: FileSource<RowFormat>,
    secrets: Secrets,
}

impl InputFiles {
    pub fn of(plan: &SourcePlan, demand: &Demand, secrets: &Secrets) -> Option<Self> {
        let source = plan.files.clone()?.format(demand.format().settings(plan.format.clone()));
        Some(Self { source, secrets: secrets.clone() })
    }

    pub fn layouts(&self) -> Vec<FileLayout> {
        let mut files = self.source.layouts();
        for file in &mut files {
            file.name = self.secrets.conceal_name(&file.name);
            if let Err(error) = &mut file.layout {
                *error = self.secrets.conceal_error(error.clone());
            }
        }
        files
    }
}
