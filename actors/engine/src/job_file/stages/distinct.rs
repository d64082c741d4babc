use std::time::Duration;

use keyweir_behaviours::builtin::Distinct;
use keyweir_state::{Row, Span};

use super::{KeyPlan, StagePlan, clause, require_name};
use crate::job_file::error::{Fault, Faults};
use crate::job_file::flow::{Demand, Flow};
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<Box<dyn StagePlan>> = Type { name: "distinct", keys: &["key", "within"], read };

struct DistinctStage {
    key: KeyPlan,
    within: Option<Duration>,
}

fn read(section: &Section<'_>, _: &mut Surroundings) -> Result<Box<dyn StagePlan>, Faults> {
    let (key, within) = (KeyPlan::required(section)?, section.duration("within")?);
    require_name(section)?;
    Ok(Box::new(DistinctStage { key, within }))
}

impl StagePlan for DistinctStage {
    fn describe(&self) -> String {
        format!("{}{}", self.key, clause("within", self.within.map(Span::from)))
    }

    fn demand(&self, of_output: Demand) -> Demand {
        of_output.and(&self.key.demand())
    }

    fn build(&self, name: &str, Flow { rows, layout }: Flow) -> Result<Flow, Fault> {
        let (keyed, _) = self.key.build(rows, &layout)?;
        let named = layout.clone();
        let distinct = Distinct::within(self.within).showing(move |row: &Row| named.record(row.clone()));
        Ok(Flow { rows: keyed.process(name, distinct), layout })
    }
}
