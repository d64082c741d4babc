//! How the steps of an edited query go on with the state of the old one's.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::mem::discriminant;

use keyweir_behaviours::expression::{Expression, ExpressionError, RowLayout, Slots};
use keyweir_behaviours::query::{Flush, JoinKind, OP, Over, OverColumn, OverFunction, SortKey, TICK};

use super::origins::Origin;
use super::steps::{UNWRITTEN, described, name_stages};
use super::{EarlierAnswer, QueryOperator, Step, StepKind};
use crate::meaning::{Meaning, Meanings, are_same, hash, same_values};
use crate::operators::succession::{Fate, Heritage, Reader, TAKES_DELETIONS, without_numbers};

/// A query's steps, and what the rows of each mean.
struct Traced<'a> {
    steps: &'a [Step],
    meanings: Vec<Meanings>,
}

fn of_expressions<'a>(input: &Meanings, expressions: impl IntoIterator<Item = &'a Expression>) -> Vec<Meaning> {
    input.terms(expressions.into_iter().map(Expression::term))
}

fn of_order(input: &Meanings, order: &[SortKey]) -> Vec<Meaning> {
    order.iter().map(|key| input.term(key.value.term()).with(&key.direction)).collect()
}

fn of_functions(input: &Meanings, over: &Over) -> Vec<Meaning> {
    let function = |function: &OverFunction| match function {
        OverFunction::Aggregate(value) => input.term(value.term()),
        OverFunction::Ema(value, span) => input.term(value.term()).with(span),
        OverFunction::Rank(ranking) => Meaning::default().with(ranking),
        OverFunction::First(values) | OverFunction::Last(values) => {
            Meaning::of_all(of_expressions(input, values)).with(&matches!(function, OverFunction::First(_)))
        }
    };
    over.added.iter().map(|column| function(&column.function).with(&column.frame)).collect()
}

/// The columns of both sides of a join. A table may be joined to itself, so each says which side it is from.
fn paired(inputs: &[&Meanings], columns: [&Vec<String>; 2]) -> Meanings {
    let mut pair = Meanings::united(inputs).without_fields();
    for (side, names) in columns.into_iter().enumerate() {
        names.iter().for_each(|name| pair.set(name, inputs[side].field(name).with(&side)));
    }
    pair.rows = hash(&[inputs[0].rows, inputs[1].rows]);
    pair
}

/// What must be the same for a step's state to be used: its keys, and whatever else decides what it keeps.
fn settings(step: &Step, inputs: &[&Meanings]) -> Vec<Meaning> {
    let (input, plain) = (inputs[0], Meaning::default());
    match &step.kind {
        StepKind::Windows(it) => [input.fields(it.key.names()), vec![plain.with(&it.frame)]].concat(),
        StepKind::GroupBy(it) => {
            let flags = vec![plain.with(&(it.is_total, it.takes_deletions))];
            [input.fields(&it.columns), of_expressions(input, &it.closes_at), flags].concat()
        }
        StepKind::Join(it) => {
            let mut all = vec![plain.with(&(it.kind, it.matches_null))];
            for (side, input) in it.sides.iter().zip(inputs) {
                all.extend(of_expressions(input, side.key.iter().chain(&side.expires_at)));
                all.push(plain.with(&(side.longest_wait, side.takes_deletions)));
            }
            // Where a row's matches are counted, or taken back, they must stay the same.
            if it.kind != JoinKind::Inner || it.sides.iter().any(|side| side.takes_deletions) {
                let pair = paired(inputs, it.sides.each_ref().map(|side| &side.columns));
                all.extend(of_expressions(&pair, &it.condition));
            }
            all
        }
        StepKind::AsOf(it) => {
            let side = |side: usize| of_expressions(inputs[side], it.keys[side].iter().chain([&it.times[side]]));
            [side(0), side(1), vec![plain.with(&(it.comparison, it.least_ahead))]].concat()
        }
        StepKind::Over(it) => {
            [of_expressions(input, &it.partition), of_order(input, &it.order), vec![plain.with(&it.ahead)]].concat()
        }
        StepKind::Rank(it) => {
            let flags = vec![plain.with(&(it.ranking, it.limit, it.name.is_some(), it.takes_deletions))];
            [of_expressions(input, it.partition.iter().chain(&it.closes_at)), of_order(input, &it.order), flags]
                .concat()
        }
        StepKind::Hold(it) => {
            [of_expressions(input, it.key.iter().chain([&it.until])), vec![plain.with(&it.session.is_some())]].concat()
        }
        _ => Vec::new(),
    }
}

/// What the rows of a step mean. One that reads a table is given that as its input.
fn meanings(step: &Step, inputs: &[&Meanings]) -> Meanings {
    let (input, own) = (inputs[0], Meaning::of_all(settings(step, inputs)));
    let adding = |names: &[String], meaning: Meaning| {
        let mut output = input.clone();
        names.iter().enumerate().for_each(|(index, name)| output.set(name, meaning.with(&index)));
        output
    };
    let last = |count: usize| &step.layout.names()[step.layout.names().len() - count..];
    match &step.kind {
        StepKind::Read { select, .. } | StepKind::Project(select) => input.selecting(select, None),
        StepKind::Filter(condition) => input.filtered(input.term(condition.term())),
        StepKind::Unnest(list) => adding(last(1), input.term(list.term())).filtered(input.term(list.term())),
        StepKind::Assign { time, windowing } => {
            let windows = input.term(time.term()).with(windowing);
            adding(last(2), windows).filtered(windows)
        }
        StepKind::Union => Meanings::united(inputs),
        StepKind::Windows(it) => it.meanings(input),
        StepKind::GroupBy(it) => input.selecting(&it.aggregates, Some(own)).kept(own),
        StepKind::Join(it) => {
            let pair = paired(inputs, it.sides.each_ref().map(|side| &side.columns));
            let condition = of_expressions(&pair, &it.condition);
            pair.kept(Meaning::of_all(condition.into_iter().chain([own])))
        }
        StepKind::AsOf(it) => paired(inputs, it.columns.each_ref()).kept(own.with(&it.keeps_unmatched)),
        StepKind::Over(it) => {
            let mut output = input.clone();
            for (column, function) in it.added.iter().zip(of_functions(input, it)) {
                output.set(&column.name, Meaning::of_all([function, own]));
            }
            output.kept(own)
        }
        StepKind::Rank(it) => adding(it.name.as_slice(), own).kept(own),
        StepKind::Hold(it) => adding(it.session.as_ref().map_or(&[], |names| names), own).kept(own),
        StepKind::Changelog(_) => input.clone().kept(own),
    }
}

impl Traced<'_> {
    fn inputs(&self, index: usize) -> Vec<&Meanings> {
        self.steps[index].inputs.iter().map(|input| &self.meanings[*input]).collect()
    }

    fn layout(&self, index: usize) -> &RowLayout {
        &self.steps[self.steps[index].inputs[0]].layout
    }

    /// Those that are known of the columns `names` of one input of the step at `index`, each after its place among them.
    fn origins(&self, index: usize, side: usize, names: &[String]) -> Vec<(usize, Origin<'_>)> {
        let input = self.steps[index].inputs[side];
        names.iter().enumerate().filter_map(|(at, name)| Some((at, Origin::of(self.steps, input, name)?))).collect()
    }

    fn stateful(&self) -> Vec<usize> {
        (0..self.steps.len()).filter(|index| self.steps[*index].stage.is_some()).collect()
    }

    /// Its changelog, if that has no stage.
    fn unnetted(&self) -> Option<usize> {
        self.steps.iter().position(|step| matches!(step.kind, StepKind::Changelog(_)) && step.stage.is_none())
    }

    /// Whether the changelog at `index` gets the same rows as the `old` query's.
    fn has_answer_of(&self, index: usize, old: &Self, old_index: usize) -> bool {
        let (names, input, old_input) = (self.layout(index).names(), self.inputs(index)[0], old.inputs(old_index)[0]);
        names == old.layout(old_index).names()
            && input.filters.is(old_input.filters)
            && are_same(&input.fields(names), &old_input.fields(names))
    }

    /// The step whose rows become those of the step at `index` with no more than filters and projections between.
    fn origin(&self, index: usize) -> usize {
        let input = self.steps[index].inputs[0];
        let is_between =
            matches!(self.steps[input].kind, StepKind::Filter(_) | StepKind::Project(_) | StepKind::Unnest(_));
        if is_between { self.origin(input) } else { input }
    }

    /// For each step with state, its partner's place among those of `old`. Similar steps are told apart by what they give.
    fn partners(&self, old: &Self) -> Result<Vec<Option<usize>>, String> {
        let (keeping, kept_before) = (self.stateful(), old.stateful());
        let likeness = |index: usize, old_index: usize| {
            let values = |query: &Self, index: usize| {
                let names = query.steps[index].layout.names();
                query.meanings[index].fields(names).iter().map(|it| it.far).collect::<BTreeSet<_>>()
            };
            let (now, then) = (&self.meanings[index], &old.meanings[old_index]);
            let shared = values(self, index).intersection(&values(old, old_index)).count();
            self.is_like(index, old, old_index).then_some((now.rows == then.rows, now.sources == then.sources, shared))
        };
        let pairs = (0..keeping.len()).flat_map(|at| (0..kept_before.len()).map(move |old_at| (at, old_at)));
        let mut pairs: Vec<_> =
            pairs.filter_map(|(at, old_at)| Some((likeness(keeping[at], kept_before[old_at])?, at, old_at))).collect();
        pairs.sort_by_key(|(likeness, at, old_at)| (*likeness, Reverse((*at, *old_at))));
        let mut found = vec![None; keeping.len()];
        while let Some((likeness @ (has_same_rows, ..), at, old_at)) = pairs.pop() {
            if !has_same_rows && pairs.iter().any(|other| other.0 == likeness && (other.1 == at || other.2 == old_at)) {
                return Err(
                    "several of its steps are alike, and it can't tell which is which; make one edit at a time"
                        .to_owned(),
                );
            }
            pairs.retain(|other| other.1 != at && other.2 != old_at);
            found[at] = Some(old_at);
        }
        Ok(found)
    }

    fn is_like(&self, index: usize, other: &Self, other_index: usize) -> bool {
        let (step, other_step) = (&self.steps[index], &other.steps[other_index]);
        let timing = |Step { schedule: it, .. }: &Step| (discriminant(&it.flush), it.delivery, it.expire);
        discriminant(&step.kind) == discriminant(&other_step.kind)
            && timing(step) == timing(other_step)
            && are_same(&settings(step, &self.inputs(index)), &settings(other_step, &other.inputs(other_index)))
    }
}

/// The slots of some `new` values. Rows that may be deleted are found by all that they hold, so there none may differ.
fn following(new: &[Meaning], (old, slots): (&[Meaning], &Slots), takes_deletions: bool) -> Result<Slots, String> {
    let kept = same_values(new, old);
    let is_same = |(new, index): (&Meaning, &Option<usize>)| index.is_some_and(|index| old[index].far == new.far);
    if takes_deletions && !(new.len() == old.len() && new.iter().zip(&kept).all(is_same)) {
        return Err(TAKES_DELETIONS.to_owned());
    }
    Ok(slots.followed_by(old.len(), kept))
}

fn takes_deletions(kind: &StepKind, input: usize) -> bool {
    match kind {
        StepKind::GroupBy(it) => it.takes_deletions,
        StepKind::Rank(it) => it.takes_deletions,
        StepKind::Join(it) => it.sides[input].takes_deletions,
        _ => false,
    }
}

/// Whether one side of a join is now what the `other` was, and not what it was itself.
fn is_other_side(side: &Meanings, own: &Meanings, other: &Meanings) -> bool {
    side.rows != own.rows && side.rows == other.rows
        || side.sources.is_disjoint(&own.sources) && !side.sources.is_disjoint(&other.sources)
}

/// Has `kind`, which is the step at `index` of `new`, store its values where the step at `old_index` does.
fn take_slots(
    kind: &mut StepKind,
    [(new, index), (old, old_index)]: [(&Traced<'_>, usize); 2],
    heritage: &mut Heritage,
    has_history: bool,
) -> Result<(), String> {
    let (inputs, old_inputs) = (new.inputs(index), old.inputs(old_index));
    if (0..inputs.len()).any(|side| takes_deletions(kind, side) && inputs[side].rows != old_inputs[side].rows) {
        return Err(TAKES_DELETIONS.to_owned());
    }
    if let ([left, right], [old_left, old_right]) = (&inputs[..], &old_inputs[..])
        && (is_other_side(left, old_left, old_right) || is_other_side(right, old_right, old_left))
    {
        return Err("the two sides of a join have changed places".to_owned());
    }
    let (layout, old_layout, text) = (new.layout(index), old.layout(old_index), |it: ExpressionError| it.to_string());
    let with_records = |side: usize, [names, old_names]: [&[String]; 2], mut slots: Slots| {
        let (origins, records) = (new.origins(index, side, names), old.origins(old_index, side, old_names));
        for ((at, origin), (record_at, record)) in origins.iter().flat_map(|it| std::iter::repeat(it).zip(&records)) {
            record.path_of(origin).into_iter().for_each(|path| slots.find_within(*at, *record_at, path));
        }
        slots
    };
    let columns = |side: usize, new: &[String], (old, slots): (&[String], &Slots), takes_deletions| {
        let (now, then) = (inputs[side].fields(new), old_inputs[side].fields(old));
        let has_all =
            inputs[side].rows == old_inputs[side].rows && now.iter().all(|it| then.iter().any(|old| old.far == it.far));
        if inputs[side].is_reference && !has_all {
            return Err("it needs other rows or columns of a reference table, which must be read again".to_owned());
        }
        following(&now, (&then, slots), takes_deletions).map(|slots| with_records(side, [new, old], slots))
    };
    match (kind, &old.steps[old_index].kind) {
        (StepKind::Windows(it), StepKind::Windows(before)) => {
            let (now, then) = (it.grouping(layout).map_err(text)?, before.grouping(old_layout).map_err(text)?);
            it.slots = Some(heritage.take_aggregates([(&now, inputs[0]), (&then, old_inputs[0])], true, has_history));
        }
        (StepKind::GroupBy(it), StepKind::GroupBy(before)) => {
            let (now, then) = (it.grouping(layout).map_err(text)?, before.grouping(old_layout).map_err(text)?);
            let groupings = [(&now, inputs[0]), (&then, old_inputs[0])];
            it.aggregate_slots = Some(heritage.take_aggregates(groupings, it.closes_at.is_some(), has_history));
            let known: Vec<_> = old_inputs[0].terms(&then.argument_terms).iter().map(|it| it.far).collect();
            let has_other = inputs[0].terms(&now.argument_terms).iter().any(|it| !known.contains(&it.far));
            let has_new =
                heritage.aggregates.iter().any(|(_, fate)| matches!(fate, Fate::StartsEmpty | Fate::FilledIn));
            if it.takes_deletions && (has_other || has_new) {
                return Err("a new aggregate can't take the deletions of rows that it never had".to_owned());
            }
            let given =
                |query: &Traced<'_>, index: usize| query.meanings[index].fields(query.steps[index].layout.names());
            it.slots = following(&given(new, index), (&given(old, old_index), &before.slots), false)?;
        }
        (StepKind::Join(it), StepKind::Join(before)) => {
            for (side, (it, before)) in it.sides.iter_mut().zip(&before.sides).enumerate() {
                it.slots = columns(side, &it.columns, (&before.columns, &before.slots), it.takes_deletions)?;
            }
        }
        (StepKind::AsOf(it), StepKind::AsOf(before)) => {
            for side in 0..2 {
                it.slots[side] = columns(side, &it.columns[side], (&before.columns[side], &before.slots[side]), false)?;
            }
        }
        (StepKind::Rank(it), StepKind::Rank(before)) => {
            it.slots = columns(0, &it.columns, (&before.columns, &before.slots), it.takes_deletions)?;
        }
        (StepKind::Hold(it), StepKind::Hold(before)) => {
            it.slots = columns(0, &it.columns, (&before.columns, &before.slots), false)?;
        }
        (StepKind::Over(it), StepKind::Over(before)) => {
            let (functions, old_functions) = (of_functions(inputs[0], it), of_functions(old_inputs[0], before));
            let stored = |over: &Over, layout, input: &Meanings, functions: &[Meaning]| {
                let meaning = |(function, term): (Option<usize>, _)| {
                    Meaning::of_all(function.map(|index| functions[index]).into_iter().chain([input.term(&term)]))
                };
                over.stored_values(layout)
                    .map(|values| values.into_iter().map(meaning).collect::<Vec<_>>())
                    .map_err(text)
            };
            let then = stored(before, old_layout, old_inputs[0], &old_functions)?;
            let slots = following(&stored(it, layout, inputs[0], &functions)?, (&then, &before.slots), false)?;
            it.slots = with_records(0, [&it.columns, &before.columns], slots);
            it.frame_slots = following(&functions, (&old_functions, &before.frame_slots), false)?;
            let fate = |kept: Option<usize>| kept.map_or(Fate::StartsEmpty, |_| Fate::Kept);
            let label = |column: &OverColumn| match &column.function {
                OverFunction::Aggregate(call) => without_numbers(&call.to_string()),
                _ => super::relation::label(&column.name).to_owned(),
            };
            let kept = same_values(&functions, &old_functions);
            let gone = before.added.iter().enumerate().filter(|(index, _)| !kept.contains(&Some(*index)));
            heritage.aggregates = it.added.iter().map(label).zip(kept.iter().copied().map(fate)).collect();
            heritage.aggregates.extend(gone.map(|(_, column)| (label(column), Fate::Dropped)));
        }
        _ => {}
    }
    Ok(())
}

/// Whether a step holds all the rows that it has given and may take back.
fn can_restate(step: &Step) -> bool {
    match &step.kind {
        StepKind::GroupBy(_) | StepKind::Rank(_) => step.schedule.flush != Flush::AtClose,
        StepKind::Join(join) => join.sides.iter().all(|side| side.expires_at.is_none()),
        _ => false,
    }
}

impl QueryOperator {
    /// What the rows of each step mean.
    pub(in crate::operators) fn meanings(&self, tables: &[&Meanings]) -> Vec<Meanings> {
        let mut all: Vec<Meanings> = Vec::new();
        for step in &self.steps {
            all.push(match step.kind {
                StepKind::Read { .. } if self.merges_inputs() => meanings(step, &[&Meanings::merged(tables)]),
                StepKind::Read { table, .. } => meanings(step, &[&Meanings::merged(&[tables[table]])]),
                _ => meanings(step, &step.inputs.iter().map(|input| &all[*input]).collect::<Vec<_>>()),
            });
        }
        all
    }

    pub(in crate::operators) fn succeed(
        &mut self,
        tables: &[&Meanings],
        before: &Reader<'_, &Self>,
        has_history: bool,
    ) -> Result<Vec<Heritage>, String> {
        let old = Traced { steps: &before.it.steps, meanings: before.it.meanings(before.inputs) };
        // State follows a value to its new name, and the old answer has it under the old one.
        let has_swapped = tables.iter().zip(before.inputs).any(|(now, then)| now.has_swapped_fields(then));
        let (meanings, unnetted) = (self.meanings(tables), old.unnetted());
        let new = Traced { steps: &self.steps, meanings };
        if let Some(index) = new.unnetted() {
            let is_same = |old_index: usize| {
                new.steps[index].schedule == old.steps[old_index].schedule && new.has_answer_of(index, &old, old_index)
            };
            if has_swapped || !unnetted.is_some_and(is_same) {
                self.net_changes(index);
            }
        }
        let steps = self.steps.clone();
        let new = Traced { steps: &steps, meanings: self.meanings(tables) };
        let (keeping, kept_before) = (new.stateful(), old.stateful());
        let found = new.partners(&old)?;
        if let Some(gone) = (0..kept_before.len()).find(|at| !found.contains(&Some(*at))) {
            let [now, then] = [&*self, before.it].map(|it| it.output.time.changes.as_ref().map(discriminant));
            let keeps = old.steps[kept_before[gone]].keeps.split(';').next().unwrap_or_default();
            return Err(if now == then {
                format!("no step of the new query keeps the same as the old one's {keeps:?}")
            } else {
                "its `emit` differs".to_owned()
            });
        }
        let partner = |index| Some(kept_before[found[keeping.iter().position(|it| *it == index)?]?]);
        let (mut stages, mut restated) = (Vec::new(), None);
        for &index in &keeping {
            let Step { stage, keeps, inputs, kind, .. } = &steps[index];
            let mut heritage = Heritage { new: stage.clone(), what: keeps.clone(), ..Heritage::default() };
            let is_changelog = matches!(kind, StepKind::Changelog(_));
            match partner(index).or(unnetted.filter(|_| is_changelog)) {
                Some(old_index) if is_changelog => {
                    restated =
                        self.follow_answer([(&new, index), (&old, old_index)], before.it, &partner, has_swapped)?;
                }
                Some(old_index) => {
                    take_slots(
                        &mut self.steps[index].kind,
                        [(&new, index), (&old, old_index)],
                        &mut heritage,
                        has_history,
                    )?;
                }
                None if kept_before.is_empty() => {}
                None if is_changelog => return Err("its `emit` differs".to_owned()),
                None if (0..inputs.len()).any(|side| takes_deletions(kind, side)) => {
                    return Err(TAKES_DELETIONS.to_owned());
                }
                None => {}
            }
            // A changelog that only now gets a stage has lost nothing.
            if is_changelog && unnetted.is_some() {
                heritage.what.clear();
            }
            heritage.old = partner(index).and_then(|old_index| old.steps[old_index].stage.clone());
            stages.push(heritage);
        }
        stages.iter_mut().zip(keeping).for_each(|(stage, index)| stage.visits.restates = restated == Some(index));
        Ok(stages)
    }

    /// Gives the changelog at `index` a stage. What an edit takes back and gives again must be netted with its tick's changes.
    fn net_changes(&mut self, index: usize) {
        let name = self.steps.iter().rev().find_map(|step| step.stage.clone()).unwrap_or_default();
        self.steps[index].keeps = described(UNWRITTEN, true);
        name_stages(&mut self.steps, &name);
    }

    /// Has the old answer turned into the new, if they differ, and gives the step that does it.
    fn follow_answer(
        &mut self,
        [(new, index), (old, old_index)]: [(&Traced<'_>, usize); 2],
        before: &Self,
        partner: &dyn Fn(usize) -> Option<usize>,
        has_swapped: bool,
    ) -> Result<Option<usize>, String> {
        let (names, old_names) = (new.layout(index).names(), old.layout(old_index).names());
        self.earlier_columns.clone_from(&before.earlier_columns);
        if names != old_names {
            self.earlier_columns.push([OP, TICK].map(str::to_owned).into_iter().chain(old_names.to_vec()).collect());
        }
        if !self.earlier_columns.is_empty() {
            self.output.layout = self.output.layout.clone().with_slot(RowLayout::WHOLE);
        }
        if !has_swapped && new.has_answer_of(index, old, old_index) {
            return Ok(None);
        }
        let (step, old_step) = (new.origin(index), old.origin(old_index));
        let readers = new.steps.iter().filter(|it| it.inputs.contains(&step)).count();
        let is_open = |names: &[String]| names[0] == RowLayout::WHOLE;
        let is_held = partner(step) == Some(old_step) && can_restate(&new.steps[step]) && readers == 1;
        if !is_held || is_open(names) != is_open(old_names) {
            return Err(
                "its answer changes, and its state doesn't hold the rows that it would have to take back".to_owned()
            );
        }
        let (mut steps, mut at) = (Vec::new(), old.steps[old_index].inputs[0]);
        while at != old_step {
            steps.insert(0, old.steps[at].clone());
            at = old.steps[at].inputs[0];
        }
        let (layout, columns) = (old.steps[old_step].layout.clone(), before.earlier_columns.len());
        self.earlier = Some(Box::new(EarlierAnswer { step, layout, steps, columns }));
        Ok(Some(step))
    }
}
