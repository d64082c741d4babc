//! `filter` and `map`.

use keyweir_behaviours::expression::{Condition, Expression, Projection, SelectList};

use super::StagePlan;
use crate::job_file::error::{Fault, Faults};
use crate::job_file::flow::{Demand, Flow};
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::{Located, Section};

pub(super) const FILTER: Type<Box<dyn StagePlan>> = Type { name: "filter", keys: &["where"], read: read_filter };
pub(super) const MAP: Type<Box<dyn StagePlan>> = Type { name: "map", keys: &["select"], read: read_map };

struct Filter(Located<Expression>);

fn read_filter(section: &Section<'_>, _: &mut Surroundings) -> Result<Box<dyn StagePlan>, Faults> {
    Ok(Box::new(Filter(section.require("where", "\"price > 0\"", Section::expression)?)))
}

impl StagePlan for Filter {
    fn describe(&self) -> String {
        format!("where {}", self.0.value)
    }

    fn demand(&self, of_output: Demand) -> Demand {
        of_output.with_fields(self.0.fields())
    }

    fn build(&self, _: &str, Flow { rows, layout }: Flow) -> Result<Flow, Fault> {
        let condition = self.0.blame(Condition::new(&self.0, &layout))?;
        Ok(Flow { rows: rows.try_filter(move |row| condition.holds(row)), layout })
    }
}

struct Map(Located<SelectList>);

fn read_map(section: &Section<'_>, _: &mut Surroundings) -> Result<Box<dyn StagePlan>, Faults> {
    Ok(Box::new(Map(section.require("select", "\"*, price * quantity AS value\"", Section::select_list)?)))
}

impl StagePlan for Map {
    fn describe(&self) -> String {
        format!("select {}", self.0.value)
    }

    fn demand(&self, of_output: Demand) -> Demand {
        let select = &self.0;
        let demand = if select.has_wildcard() { Demand::every_column() } else { Demand::default() };
        demand.with_fields(select.fields()).with_keys(of_output.keys().filter_map(|key| select.origin(key)))
    }

    fn build(&self, _: &str, Flow { rows, layout }: Flow) -> Result<Flow, Fault> {
        let projection = self.0.blame(Projection::new(&self.0, &layout))?;
        let layout = projection.layout().clone();
        Ok(Flow { rows: rows.try_map(move |row| projection.apply(&row)), layout })
    }
}
