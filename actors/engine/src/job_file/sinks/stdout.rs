use keyweir_connectors::format::Syntax;
use keyweir_connectors::stdout;

use super::{Connect, Encoded, SinkPlan};
use crate::job_file::error::Faults;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<Box<dyn SinkPlan>> = Type { name: "stdout", keys: &["allow_formulas"], read };

fn read(section: &Section<'_>, _: &mut Surroundings) -> Result<Box<dyn SinkPlan>, Faults> {
    let connect: Connect = Box::new(|encoding| Box::new(stdout::sink().encoding(encoding)));
    Ok(Box::new(Encoded::read(section, "stdout".to_owned(), Syntax::JsonLines, connect)?))
}
