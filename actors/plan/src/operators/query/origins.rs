//! Follows a column back to the table that it was read from.

use keyweir_behaviours::expression::{Operation, RowLayout, Term};
use keyweir_state::Value;

use super::steps::{PLACE, STAMP, Step, StepKind};

/// How a column that has only been copied since was read.
pub(super) struct Origin<'a> {
    term: &'a Term,
    /// The input by which it came to each step that has two. Columns of one row that agree in this are of one record.
    sides: Vec<usize>,
}

impl<'a> Origin<'a> {
    /// That of the column `name` of the step at `index`.
    pub fn of(steps: &'a [Step], index: usize, name: &str) -> Option<Self> {
        let Step { kind, inputs, .. } = &steps[index];
        match kind {
            StepKind::Read { select, .. } => Some(Self { term: select.term_of(name)?, sides: Vec::new() }),
            StepKind::Project(select) => {
                if let Term::Field(name) = select.term_of(name)? {
                    Self::of(steps, inputs[0], name)
                } else {
                    None
                }
            }
            StepKind::Union | StepKind::Windows(_) | StepKind::GroupBy(_) | StepKind::Changelog(_) => None,
            _ => {
                let side = inputs.iter().position(|input| steps[*input].layout.slot(name).is_some())?;
                let mut origin = Self::of(steps, inputs[side], name)?;
                origin.sides.extend((inputs.len() > 1).then_some(side));
                Some(origin)
            }
        }
    }

    /// Where the column `other` lies in this one, if this is the whole of its record.
    pub fn path_of(&self, other: &Self) -> Option<String> {
        let (mut whole, mut stamped) = (self.term, None);
        while let Some([inner, Term::Constant(Value::Text(name)), _]) = arguments(whole, "$with") {
            (whole, stamped) = (inner, Some(name));
        }
        let is_whole = |term: &Term| matches!(term, Term::Field(name) if name == RowLayout::WHOLE);
        match other.term {
            _ if !is_whole(whole) || self.sides != other.sides => None,
            Term::Field(name) if name == STAMP => stamped.map(ToString::to_string),
            Term::Field(name) if name != PLACE && name != RowLayout::WHOLE => Some(name.to_string()),
            Term::Apply(Operation::Member(path), of) if is_whole(&of[0]) => Some(path.to_string()),
            _ => None,
        }
    }
}

/// Those of a call of the function `name`.
pub(super) fn arguments<'a>(term: &'a Term, name: &str) -> Option<&'a [Term]> {
    if let Term::Apply(Operation::Call(function), all) = term { (function.name() == name).then_some(all) } else { None }
}
