//! Works out which relations have final rows, and when their state can be freed.

use keyweir_behaviours::expression::{Arithmetic, Comparison, Expression, ExpressionError, Operation, Term};
use keyweir_behaviours::query::{JoinKind, OverColumn, OverFunction};
use keyweir_state::{Span, Timestamp};

use super::Emit;
use super::relation::{
    Computed, Partitioning, Relation, RelationGraph, RelationId, RelationKind, SortColumn, Windows, field, label,
};
use super::steps::STAMP;
use super::time_bounds::{TimeColumn, Times, shifted};
use crate::Schema;
use crate::operators::Windowing;
use crate::schema::Ahead;

/// What is known of one relation's rows.
#[derive(Clone, Default)]
pub(super) struct Facts {
    pub times: Times,
    /// Whether they are whole before the first event.
    pub is_reference: bool,
    /// Whether they may change as time passes.
    pub is_updating: bool,
    /// For its own state: when a row's key closes, or when a row of each side of a join expires.
    pub closes_at: [Option<Term>; 2],
    /// Whether it needs its input in the order of time, and so can't take deletions.
    pub follows_time: bool,
    /// Whether it holds a row back until it has seen later ones.
    pub looks_ahead: bool,
}

pub(super) fn nanos(span: Span) -> i64 {
    span.to_duration().as_nanos().try_into().unwrap_or(i64::MAX)
}

/// The facts of each relation up to `root`. Those that are `opened` show their rows before they are final.
pub(super) fn facts(
    graph: &RelationGraph,
    root: RelationId,
    tables: &[&Schema],
    opened: &[bool],
) -> Result<Vec<Facts>, ExpressionError> {
    let mut all: Vec<Facts> = Vec::new();
    for (id, relation) in graph.relations[..=root].iter().enumerate() {
        let inputs: Vec<_> = relation.inputs.iter().map(|input| &all[*input]).collect();
        let mut facts = Facts {
            times: inputs.first().map(|input| input.times.clone()).unwrap_or_default(),
            is_reference: inputs.iter().all(|input| input.is_reference),
            is_updating: inputs.iter().any(|input| input.is_updating),
            ..Facts::default()
        };
        facts.describe(graph, relation, &inputs, tables, opened.get(id) == Some(&true))?;
        if facts.is_updating {
            facts.times = Times::default();
        }
        all.push(facts);
    }
    Ok(all)
}

fn no_deletions(input: &Facts, what: &str, word: &str) -> Result<(), ExpressionError> {
    if !input.is_updating {
        return Ok(());
    }
    Err(ExpressionError::new(format!("{what} can't read an updating answer, whose rows may be deleted"))
        .hint("make its rows final first, by grouping them in a TUMBLE window or bounding their join in time")
        .word(word))
}

fn is_no_time(column: &str) -> ExpressionError {
    ExpressionError::new(format!("`{}` is not usable as event time here", label(column)))
        .hint(
            "use its source's `time` field, that shifted by an interval, or a window's start or end, before any `lead`",
        )
        .word(label(column))
}

/// The times of `columns`, which are worked out from rows with `times`.
fn computed_times(times: &Times, columns: &[Computed]) -> Times {
    Times(columns.iter().filter_map(|it| Some((it.name.clone(), times.of(it.value.term())?))).collect())
}

impl Facts {
    fn describe(
        &mut self,
        graph: &RelationGraph,
        relation: &Relation,
        inputs: &[&Facts],
        tables: &[&Schema],
        is_opened: bool,
    ) -> Result<(), ExpressionError> {
        match &relation.kind {
            RelationKind::Scan(table, columns) => {
                let time = &tables[*table].time;
                (self.is_reference, self.is_updating) = (time.is_reference(), time.changes.is_some());
                let stamp = time.is_timed.then(|| (STAMP.to_owned(), Ahead::default()));
                let fields = time.columns.clone().into_iter().chain(stamp);
                let times = fields.map(|(name, ahead)| (name.clone(), TimeColumn { ahead, origin: name }));
                self.select(&Times(times.collect()), columns);
            }
            RelationKind::Select(columns) => self.select(&inputs[0].times, columns),
            RelationKind::Extend(columns) => self.times.0.extend(computed_times(&inputs[0].times, columns).0),
            RelationKind::Unnest(_) => {}
            RelationKind::Union => {
                let either = |(name, left): (&String, &TimeColumn)| {
                    let ahead = left.ahead.or(inputs[1].times.0.get(name)?.ahead);
                    Some((name.clone(), TimeColumn { ahead, origin: name.clone() }))
                };
                self.times = Times(inputs[0].times.0.iter().filter_map(either).collect());
            }
            RelationKind::Windows(windows) => self.assign(windows, inputs[0])?,
            RelationKind::Group { keys, aggregates } => {
                self.times = computed_times(&inputs[0].times, keys);
                let at_once = self.times.clone();
                self.close(keys.iter().map(|key| &key.name), is_opened);
                // A key by itself is final as soon as it is seen.
                if aggregates.is_empty() && !inputs[0].is_updating && !is_foldable(graph, relation, &at_once) {
                    (self.is_updating, self.times) = (false, at_once);
                }
            }
            RelationKind::Join { kind, conditions, .. } => {
                self.join(graph, relation, *kind, conditions, inputs, is_opened)
            }
            RelationKind::AsOf { conditions, .. } => {
                inputs.iter().try_for_each(|input| no_deletions(input, "an as-of join", "ASOF"))?;
                let AsOfCondition { times: [left, right], comparison, .. } =
                    as_of_condition(graph, relation, conditions)?;
                let settled = inputs[1].times.of(&right).map(|time| time.ahead.least);
                if settled.is_none() && !inputs[1].is_reference {
                    return Err(is_no_time(right.fields()[0]));
                }
                let looks_back = matches!(comparison, Comparison::Greater | Comparison::GreaterOrEqual);
                (self.follows_time, self.looks_ahead) = (true, !looks_back && settled.is_some());
                self.times = match (settled, inputs[0].times.of(&left)) {
                    (None, _) => inputs[0].times.clone(),
                    (Some(settled), Some(TimeColumn { ahead, .. })) if looks_back => {
                        let [least, most] = [ahead.least, ahead.most].map(|it| it.saturating_sub(settled).max(0));
                        inputs[0].times.delayed(least, most)
                    }
                    _ => Times::default(),
                };
            }
            RelationKind::Over(by, added) => {
                no_deletions(inputs[0], "OVER by time", "OVER")?;
                if let Some(first) = by.order.first().filter(|_| !inputs[0].is_in_time_order(by)) {
                    return Err(match first.direction.is_descending {
                        true => ExpressionError::new("frames and `lag` go forwards in time only")
                            .hint("order by the time ascending, and swap `lag` and `lead`, or PRECEDING and FOLLOWING")
                            .word("DESC"),
                        false => is_no_time(&first.name),
                    });
                }
                self.frame(by, added);
            }
            RelationKind::Rank { by, .. } if inputs[0].is_in_time_order(by) && !self.is_reference => {
                self.frame(by, &[])
            }
            RelationKind::Rank { by, .. } => self.close(&by.partition, is_opened),
        }
        Ok(())
    }

    /// Each reader of a relation has rows of its own, so its columns get origins of their own.
    fn select(&mut self, times: &Times, columns: &[Computed]) {
        let old = computed_times(times, columns);
        let first_with = |origin: &str| old.0.iter().find(|(_, it)| it.origin == origin).map(|(name, _)| name.clone());
        let renamed = |time: &TimeColumn| TimeColumn { origin: first_with(&time.origin).unwrap_or_default(), ..*time };
        self.times = Times(old.0.iter().map(|(name, time)| (name.clone(), renamed(time))).collect());
    }

    /// Whether its rows can be numbered in this order as they come.
    pub fn is_in_time_order(&self, by: &Partitioning) -> bool {
        let is_time =
            |first: &SortColumn| self.times.0.contains_key(&first.name) && first.direction == Default::default();
        !self.is_updating && (self.is_reference || by.order.first().is_none_or(is_time))
    }

    /// The rows are final if a time among `keys` closes them.
    fn close<'a>(&mut self, keys: impl IntoIterator<Item = &'a String>, is_opened: bool) {
        if let Some((key, time)) = self.times.closing(keys) {
            self.closes_at[0] = Some(shifted(field(key), time.ahead.least.saturating_neg()));
            self.times = self.times.held(time);
        }
        self.is_updating |= !self.is_reference && (self.closes_at[0].is_none() || is_opened);
    }

    fn assign(
        &mut self,
        Windows { time, windowing, start, end, .. }: &Windows,
        input: &Facts,
    ) -> Result<(), ExpressionError> {
        no_deletions(input, "a window", label(time))?;
        self.follows_time = true;
        let Some(own) = input.times.0.get(time) else {
            return if input.is_reference { Ok(()) } else { Err(is_no_time(time)) };
        };
        let (Windowing::Tumbling(alignment) | Windowing::Sliding { alignment, .. }) = windowing else {
            self.looks_ahead = true;
            let ahead = Ahead { least: own.ahead.least, most: own.ahead.least }.moved(1);
            self.times = Times([(end.clone(), TimeColumn { ahead, origin: end.clone() })].into());
            return Ok(());
        };
        let (Ahead { least, most }, lengths) = (own.ahead, alignment.lengths());
        let longest = lengths.most;
        let of_end = Ahead { least: least.saturating_add(1), most: most.saturating_add(longest) };
        let origin = if lengths.width() == 0 { end } else { start }.clone();
        self.times.0.insert(start.clone(), TimeColumn { ahead: of_end.moved(-longest), origin });
        self.times.0.insert(end.clone(), TimeColumn { ahead: of_end, origin: end.clone() });
        Ok(())
    }

    fn frame(&mut self, by: &Partitioning, added: &[OverColumn]) {
        let first = by.order.first().and_then(|first| Some((&first.name, self.times.0.get(&first.name)?.clone())));
        self.times = first.as_ref().map_or(self.times.clone(), |(_, time)| self.times.held(time));
        let reach = |OverColumn { function, frame, .. }: &OverColumn| match function {
            OverFunction::Ema(..) => None,
            _ => Some(frame.start?.saturating_neg().max(frame.end?).max(0)).filter(|_| frame.is_range),
        };
        let reach = added.iter().map(reach).reduce(|all, next| Some(all?.max(next?))).flatten();
        self.closes_at[0] = match (self.times.closing(&by.partition), first.zip(reach)) {
            _ if self.is_reference => Some(Term::Constant(Timestamp::MIN.into())),
            (Some((key, time)), _) => Some(shifted(field(key), time.ahead.least.saturating_neg())),
            (None, Some(((name, time), reach))) => Some(shifted(field(name), reach.saturating_sub(time.ahead.least))),
            (None, None) => None,
        };
        let wait = |OverColumn { frame, .. }: &OverColumn| frame.end.filter(|end| frame.is_range || *end <= 0);
        let longest_wait = added.iter().map(wait).try_fold(0, |longest, wait| Some(wait?.max(longest)));
        self.times = longest_wait.map(|wait| self.times.delayed(0, wait)).unwrap_or_default();
        (self.follows_time, self.looks_ahead) = (true, longest_wait != Some(0) && !self.is_reference);
    }

    fn join(
        &mut self,
        graph: &RelationGraph,
        relation: &Relation,
        kind: JoinKind,
        conditions: &[Expression],
        inputs: &[&Facts],
        is_opened: bool,
    ) {
        let mut times = Times::default();
        for side in 0..2 {
            let (own, other) = (inputs[side], inputs[1 - side]);
            let limits = conditions.iter().flat_map(|condition| upper_limits(condition.term()));
            let expiries: Vec<_> = limits
                .filter(|(_, limit)| !self.is_updating && graph.side_of(&relation.inputs, limit) == Some(side))
                .filter_map(|(time, limit)| Some(shifted(limit, other.times.of(&time)?.ahead.least.saturating_neg())))
                .collect();
            let longest_wait = expiries.iter().filter_map(|it| Some(own.times.of(it)?.ahead.most.max(0))).min();
            self.closes_at[side] = match &expiries[..] {
                _ if other.is_reference => Some(Term::Constant(Timestamp::MIN.into())),
                [] => None,
                [only] => Some(only.clone()),
                _ => Some(Term::call("least", expiries.clone())),
            };
            self.follows_time |= !expiries.is_empty();
            let kept = longest_wait.or(other.is_reference.then_some(0)).map(|wait| own.times.delayed(0, wait));
            let kept = kept.unwrap_or_default();
            times.0.extend(if kind.keeps_unmatched(1 - side) { kept.nullable() } else { kept }.0);
        }
        self.times = times;
        let is_pending = |side: usize| !inputs[1 - side].is_reference && (self.closes_at[side].is_none() || is_opened);
        self.is_updating |= (0..2).any(|side| kind.keeps_unmatched(side) && is_pending(side));
    }
}

/// Each `(time, limit)` of which `condition` says that `time` is at most `limit`.
fn upper_limits(condition: &Term) -> Vec<(Term, Term)> {
    let Term::Apply(Operation::Compare(comparison), operands) = condition else { return Vec::new() };
    let arithmetic =
        |kind, left: &Term, right: &Term| Term::apply(Operation::Arithmetic(kind), [left.clone(), right.clone()]);
    let (left, right) = match &operands[..] {
        [Term::Apply(Operation::Arithmetic(Arithmetic::Subtract), times), length @ Term::Interval(_)] => {
            (times[0].clone(), arithmetic(Arithmetic::Add, &times[1], length))
        }
        [length @ Term::Interval(_), Term::Apply(Operation::Arithmetic(Arithmetic::Subtract), times)] => {
            (arithmetic(Arithmetic::Add, &times[1], length), times[0].clone())
        }
        operands => (operands[0].clone(), operands[1].clone()),
    };
    let limit = |comparison, time: &Term, limit: &Term| match comparison {
        Comparison::Less => Some((time.clone(), shifted(limit.clone(), -1))),
        Comparison::LessOrEqual | Comparison::Equal => Some((time.clone(), limit.clone())),
        _ => None,
    };
    limit(*comparison, &left, &right).into_iter().chain(limit(comparison.mirrored(), &right, &left)).collect()
}

/// A comparison of something of the left with something of the right, in that order.
pub(super) fn across(graph: &RelationGraph, relation: &Relation, condition: &Term) -> Option<(Comparison, [Term; 2])> {
    let Term::Apply(Operation::Compare(comparison), operands) = condition else { return None };
    let [first, second] = [0, 1].map(|at| operands[at].clone());
    match [&first, &second].map(|operand| graph.side_of(&relation.inputs, operand)) {
        [Some(0), Some(1)] => Some((*comparison, [first, second])),
        [Some(1), Some(0)] => Some((comparison.mirrored(), [second, first])),
        _ => None,
    }
}

pub(super) struct AsOfCondition {
    pub keys: Vec<[Term; 2]>,
    pub times: [Term; 2],
    pub comparison: Comparison,
}

pub(super) fn as_of_condition(
    graph: &RelationGraph,
    relation: &Relation,
    conditions: &[Expression],
) -> Result<AsOfCondition, ExpressionError> {
    let compared: Option<Vec<_>> = conditions.iter().map(|it| across(graph, relation, it.term())).collect();
    let (keys, mut rest): (Vec<_>, Vec<_>) = compared.into_iter().flatten().partition(|it| it.0 == Comparison::Equal);
    match rest.pop().filter(|(comparison, _)| rest.is_empty() && *comparison != Comparison::NotEqual) {
        Some((comparison, times)) => {
            Ok(AsOfCondition { keys: keys.into_iter().map(|it| it.1).collect(), times, comparison })
        }
        None => Err(ExpressionError::new("an as-of join takes equal keys, and one comparison of the two times")
            .hint("write it like ON t.symbol = q.symbol AND t.ts >= q.ts, and put any other condition in WHERE")
            .word("ASOF")),
    }
}

/// Whether a `GROUP BY`, whose keys have `times`, is just what a window stage does: it has each window whole, and
/// the windows are of event time itself.
pub(super) fn is_foldable(graph: &RelationGraph, group: &Relation, times: &Times) -> bool {
    let (RelationKind::Group { keys, aggregates }, input) = (&group.kind, &graph.relations[group.inputs[0]]) else {
        return false;
    };
    let RelationKind::Windows(Windows { windowing, keys: session_keys, start, end, .. }) = &input.kind else {
        return false;
    };
    let (bounds, others): (Vec<_>, Vec<_>) = keys.iter().partition(|key| key.name == *start || key.name == *end);
    let reads_bounds = |it: &Computed| it.value.fields().into_iter().any(|name| name == start || name == end);
    let has_session_keys =
        || others.len() == session_keys.len() && others.iter().all(|it| session_keys.contains(&it.name));
    let is_shared = graph.relations.iter().filter(|it| it.inputs.contains(&group.inputs[0])).count() > 1;
    input.filters.is_empty()
        && !is_shared
        && bounds.len() == 2
        && times.0.get(end).is_some_and(|end| end.ahead.least == 1)
        && !others.iter().copied().chain(aggregates).any(reads_bounds)
        && (!matches!(windowing, Windowing::Session { .. }) || has_session_keys())
}

/// What a query is like before `emit` has had its say.
pub(super) struct Shape {
    pub facts: Vec<Facts>,
    /// The last relation with state, if it is an aggregate of final rows in windows.
    last_windows: Option<RelationId>,
    reads_changes_at_once: bool,
}

pub(super) fn shape(graph: &RelationGraph, root: RelationId, tables: &[&Schema]) -> Result<Shape, ExpressionError> {
    let (facts, mut last) = (facts(graph, root, tables, &[])?, root);
    while let RelationKind::Extend(_) | RelationKind::Select(_) | RelationKind::Unnest(_) = graph.relations[last].kind {
        last = graph.relations[last].inputs[0];
    }
    let is_windows =
        matches!(graph.relations[last].kind, RelationKind::Group { .. }) && facts[last].closes_at[0].is_some();
    let reads_changes_at_once = tables.iter().any(|table| table.time.changes == Some(Emit::Now));
    Ok(Shape { facts, last_windows: is_windows.then_some(last), reads_changes_at_once })
}

impl Shape {
    fn answer(&self) -> &Facts {
        &self.facts[self.facts.len() - 1]
    }

    /// The `emit` that holds, given the one that is `stated`. An error has the problem and a hint.
    pub fn emit(&self, stated: Option<Emit>, is_endless: bool) -> Result<Option<Emit>, (&'static str, &'static str)> {
        let Facts { is_updating, is_reference, .. } = *self.answer();
        match stated {
            None => Ok(is_updating.then_some(if is_endless { Emit::Now } else { Emit::End })),
            Some(Emit::End) if is_endless => Err(("the input never ends", "use \"now\", or a length such as \"10s\"")),
            Some(Emit::Every(_)) if self.reads_changes_at_once => Err((
                "ticks can't be made of changes that come with emit = \"now\"",
                "give the earlier stage a length too",
            )),
            Some(Emit::End) if is_reference => Ok(None),
            Some(_) if is_updating || self.last_windows.is_some() => Ok(stated),
            Some(_) if is_reference => {
                Err(("no table of this query has a time", "give one a `time`, or leave `emit` out"))
            }
            Some(_) => Err(("this query's rows are final, so each is written once", "leave `emit` out")),
        }
    }

    /// The relations that must show their rows before they are final, so that the answer is right at each moment.
    pub fn opened(&self, graph: &RelationGraph, emit: Option<Emit>) -> Vec<bool> {
        let root = self.facts.len() - 1;
        let mut opened = vec![false; root + 1];
        if !self.answer().is_updating || emit == Some(Emit::End) {
            self.last_windows.iter().for_each(|id| opened[*id] = emit.is_some_and(|emit| emit != Emit::End));
            return opened;
        }
        opened.fill(true);
        for id in (0..=root).rev() {
            let is_in_one_window = matches!(emit, Some(Emit::Every(_))) && self.joins_equal_times(&graph.relations[id]);
            if !opened[id] || self.facts[id].follows_time && !is_in_one_window {
                graph.relations[id].inputs.iter().for_each(|input| opened[*input] = false);
            }
        }
        opened
    }

    /// Whether it is a join that compares times only for equality.
    fn joins_equal_times(&self, relation: &Relation) -> bool {
        let RelationKind::Join { conditions, .. } = &relation.kind else { return false };
        let is_time = |name: &str| relation.inputs.iter().any(|input| self.facts[*input].times.0.contains_key(name));
        let is_equality = |it: &Expression| matches!(it.term(), Term::Apply(Operation::Compare(Comparison::Equal), _));
        conditions.iter().all(|it| is_equality(it) || !it.fields().into_iter().any(is_time))
    }
}
