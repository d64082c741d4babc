//! How an operator goes on with the state of the one that an edit replaces.

use keyweir_behaviours::expression::{AggregateSlots, Grouping, KeptAggregates};
use keyweir_behaviours::runner::Visits;

use super::{Operator, OperatorKind};
use crate::meaning::{Meaning, Meanings, are_same, hash, same_values};

/// What becomes of a part of a job's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fate {
    /// It goes on.
    Kept,
    /// It starts at the cut.
    StartsEmpty,
    /// It is new, and takes the earlier events that the job's history has.
    FilledIn,
    /// It is removed.
    Dropped,
}

impl std::fmt::Display for Fate {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(match self {
            Self::Kept => "kept",
            Self::StartsEmpty => "starts empty",
            Self::FilledIn => "filled in",
            Self::Dropped => "dropped",
        })
    }
}

/// One stage that an operator has, or had.
#[derive(Clone, Debug, Default)]
pub(crate) struct Heritage {
    /// Its name in the new plan and in the old.
    pub new: Option<String>,
    pub old: Option<String>,
    /// What it keeps, and then each aggregate of that.
    pub what: String,
    pub aggregates: Vec<(String, Fate)>,
    pub visits: Visits,
}

/// An operator and what its inputs mean.
pub(crate) struct Reader<'a, T> {
    pub it: T,
    pub inputs: &'a [&'a Meanings],
}

pub(super) const TAKES_DELETIONS: &str = "it has state that takes deletions, and what it reads has changed";

impl Heritage {
    /// Gives `new` the aggregates of `old` that are the same. Each comes with what its input means.
    pub(super) fn take_aggregates(
        &mut self,
        [(new, input), (old, old_input)]: [(&Grouping, &Meanings); 2],
        is_of_windows: bool,
        has_history: bool,
    ) -> AggregateSlots {
        let arguments = same_values(&input.terms(&new.argument_terms), &old_input.terms(&old.argument_terms));
        let slots = new.slots_after(old, &KeptAggregates { arguments: &arguments, is_of_windows, has_history });
        let calls = new.same_calls(old, &arguments);
        for (index, label) in new.labels().iter().enumerate() {
            let fate = match calls[index] {
                Some(_) => Fate::Kept,
                None if slots.is_filled_in(index) => Fate::FilledIn,
                None => Fate::StartsEmpty,
            };
            self.visits.fills_in |= fate == Fate::FilledIn;
            self.aggregates.push((without_numbers(label), fate));
        }
        let gone = old.labels().iter().enumerate().filter(|(index, _)| !calls.contains(&Some(*index)));
        self.aggregates.extend(gone.map(|(_, label)| (without_numbers(label), Fate::Dropped)));
        slots
    }
}

/// A query's columns end in `#` and a number.
pub(super) fn without_numbers(label: &str) -> String {
    let mut parts = label.split('#');
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |label, part| label + part.trim_start_matches(|it: char| it.is_ascii_digit()))
}

fn require(holds: bool, cause: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| cause.to_owned())
}

impl Operator {
    /// What its rows mean. `identity` tells a source from any other, in both plans.
    pub(crate) fn meanings(&self, inputs: &[&Meanings], identity: u64) -> Meanings {
        let input = Meanings::merged(inputs);
        match &*self.kind {
            OperatorKind::Source(source) => {
                let mut output = input.kept(Meaning { far: hash(&(identity, &source.types)), near: 0 });
                (output.sources, output.is_reference) = ([identity].into(), self.output.time.is_reference());
                output
            }
            OperatorKind::Filter(filter) => input.filtered(input.term(filter.0.term())),
            OperatorKind::Map(map) => input.selecting(&map.0, None),
            OperatorKind::Aggregate(it) => it.meanings(&input),
            OperatorKind::Distinct(it) => {
                input.clone().kept(Meaning::of_all(input.fields(it.key.names())).with(&it.within))
            }
            OperatorKind::Rules(it) => input.clone().kept(Meaning::of_all(input.fields(it.key.names()))),
            OperatorKind::Query(query) => query.meanings(inputs).pop().unwrap_or_default(),
            OperatorKind::Opaque | OperatorKind::Sink(_) | OperatorKind::Table(_) => input,
        }
    }

    /// The stages that hold its state, each with what it keeps.
    pub(crate) fn stages(&self) -> Vec<(String, String)> {
        let what = match &*self.kind {
            OperatorKind::Query(query) => {
                return query.steps.iter().filter_map(|step| Some((step.stage.clone()?, step.keeps.clone()))).collect();
            }
            OperatorKind::Source(_) => "its place in the input".to_owned(),
            OperatorKind::Sink(_) => "its place in the output".to_owned(),
            OperatorKind::Table(it) => format!("the latest row, {}", it.key),
            OperatorKind::Aggregate(it) => format!("{} {}{}", self.kind.type_name(), it.key, it.frame),
            OperatorKind::Distinct(it) => format!("the keys that it has seen, {it}"),
            OperatorKind::Rules(it) => format!("the progress of its rules, {}", it.key),
            OperatorKind::Opaque | OperatorKind::Filter(_) | OperatorKind::Map(_) => return Vec::new(),
        };
        let upserts = self.upserts().map(|it| (it.stage, format!("the answer's rows, {}", it.key)));
        let rows = self.rows_stage().map(|stage| (stage, "the table's rows".to_owned()));
        self.stage.clone().map(|name| (name, what)).into_iter().chain(upserts).chain(rows).collect()
    }

    /// Has it go on with the state of `old`, or says why it can't.
    pub(crate) fn succeed(
        &mut self,
        inputs: &[&Meanings],
        old: &Reader<'_, &Self>,
        has_history: bool,
    ) -> Result<Vec<Heritage>, String> {
        let (input, old_input) = (Meanings::merged(inputs), Meanings::merged(old.inputs));
        let same_key = |new: &super::KeyColumns, old: &super::KeyColumns| {
            let is_same = are_same(&input.fields(new.names()), &old_input.fields(old.names()));
            require(is_same, &format!("it was {old}, and is now {new}"))
        };
        let pair = |((new, what), (old, _))| Heritage { new: Some(new), old: Some(old), what, ..Heritage::default() };
        let mut stages: Vec<_> = self.stages().into_iter().zip(old.it.stages()).map(pair).collect();
        let schedules = [&*self, old.it].map(|it| it.upserts().map(|upserts| upserts.schedule));
        require(schedules[0] == schedules[1], "the `emit` of what it reads, or its `expire`, differs")?;
        let layout = self.input.clone();
        match (&mut *self.kind, &*old.it.kind) {
            (OperatorKind::Source(_), OperatorKind::Source(_)) => {}
            (OperatorKind::Sink(new), OperatorKind::Sink(before)) => {
                let [now, then] = [&layout, &old.it.input].map(|layout| layout.columns());
                let cause = "its CSV header is written, and the columns differ; write them to another `path`";
                require(!new.fixes_columns || !before.fixes_columns || now == then, cause)?;
            }
            (OperatorKind::Table(new), OperatorKind::Table(before)) => {
                same_key(&new.key, &before.key)?;
                require(new.expire == before.expire, "its `expire` differs")?;
            }
            (OperatorKind::Distinct(new), OperatorKind::Distinct(before)) => {
                same_key(&new.key, &before.key)?;
                require(new.within == before.within, "its `within` differs")?;
                let old_names = old.it.input.names();
                let kept = same_values(&input.fields(layout.names()), &old_input.fields(old_names));
                new.slots = before.slots.followed_by(old_names.len(), kept);
            }
            (OperatorKind::Aggregate(new), OperatorKind::Aggregate(before)) => {
                same_key(&new.key, &before.key)?;
                let frames =
                    format!("it was {}{}, and is now {}{}", before.name(), before.frame, new.name(), new.frame);
                require(new.frame == before.frame, &frames)?;
                let [now, then] =
                    [new.bind(&layout), before.bind(&old.it.input)].map(|it| it.map_err(|it| it.to_string()));
                let groupings = [(&now?, &input), (&then?, &old_input)];
                new.slots = Some(stages[0].take_aggregates(groupings, new.is_of_windows(), has_history));
            }
            (OperatorKind::Rules(new), OperatorKind::Rules(before)) => {
                same_key(&new.key, &before.key)?;
                require(new.is_in_arrival_order == before.is_in_arrival_order, "its `order` differs")?;
                new.succeed(&layout, before, &old.it.input);
            }
            (OperatorKind::Query(new), OperatorKind::Query(before)) => {
                return new.succeed(inputs, &Reader { it: before, inputs: old.inputs }, has_history);
            }
            (OperatorKind::Query(_), OperatorKind::Aggregate(_)) => return Err("`emit` is turned on".to_owned()),
            (OperatorKind::Aggregate(_), OperatorKind::Query(_)) => return Err("`emit` is turned off".to_owned()),
            (new, before) => {
                return Err(format!("its type was `{}`, and is now `{}`", before.type_name(), new.type_name()));
            }
        }
        Ok(stages)
    }
}
