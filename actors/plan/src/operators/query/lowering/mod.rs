//! Lays a query's relations out as steps, each with only the columns that those after it read.

mod joins;
mod needs;
mod net_rows;
mod partitions;
mod windows;

use std::collections::BTreeSet;
use std::time::Duration;

use keyweir_behaviours::Delivery;
use keyweir_behaviours::expression::{Condition, Expression, ExpressionError, Projection, RowLayout, SelectList, Term};
use keyweir_behaviours::query::{Changelog, Flush, OP, Schedule, TICK};
use keyweir_state::Span;

use super::Emit;
use super::binder::Answer;
use super::finality::{Facts, facts};
use super::relation::{Computed, RelationGraph, RelationId, RelationKind, all_of, copy, field, label, too_large};
use super::steps::{PLACE, STAMP, Step, StepKind, UNWRITTEN, described};
use crate::schema::TableTime;
use crate::{Demand, Schema};

/// Each has all the job's key groups.
const MAX_STEPS_WITH_STATE: usize = 32;
/// Each time that a relation is read twice and the two meet again, the code that is fused into its source doubles.
const MAX_ROUTES: usize = 256;

pub(super) struct Lowered {
    pub steps: Vec<Step>,
    pub demands: Vec<Demand>,
    pub output: Schema,
}

/// The rows of one step.
#[derive(Clone, Copy, Default)]
struct Flow {
    step: usize,
    has_deletions: bool,
    /// Whether those come as they are committed. Put in the order of time, one could overtake its insertion.
    is_by_arrival: bool,
    routes: usize,
}

type Outcome = Result<Flow, ExpressionError>;

struct Lowering<'a> {
    graph: &'a RelationGraph,
    facts: Vec<Facts>,
    /// The columns that are read of each relation.
    needed: Vec<BTreeSet<String>>,
    flows: Vec<Flow>,
    emit: Option<Emit>,
    expire: Option<Duration>,
    is_endless: bool,
    steps: Vec<Step>,
}

pub(super) fn lower(
    graph: &RelationGraph,
    answer: &Answer,
    tables: &[&Schema],
    opened: Vec<bool>,
    emit: Option<Emit>,
    expire: Option<Duration>,
) -> Result<Lowered, ExpressionError> {
    let root = answer.relation;
    let mut lowering = Lowering {
        graph,
        facts: facts(graph, root, tables, &opened)?,
        needed: needs::needed(graph, answer),
        flows: vec![Flow::default(); root + 1],
        emit,
        expire: expire.filter(|_| emit != Some(Emit::End)),
        is_endless: tables.iter().any(|table| table.time.is_endless),
        steps: Vec::new(),
    };
    let (readers, mut demands) = (graph.readers(root), vec![Demand::default(); tables.len()]);
    let taken_in: Vec<_> = (0..=root).filter_map(|id| lowering.folded_windows(id)).collect();
    for id in (0..=root).filter(|id| readers[*id] > 0 && !taken_in.contains(id)) {
        if lowering.facts[id].looks_ahead && opened[id] && matches!(emit, Some(Emit::Every(_))) {
            return Err(ExpressionError::new(
                "ticks can't show rows that wait for later ones, as for `lead` or a session's end",
            )
            .hint("make those rows in a stage of their own, and read that")
            .word("SELECT"));
        }
        let mut flow = match &graph.relations[id].kind {
            RelationKind::Scan(table, columns) => {
                lowering.read(id, *table, columns, tables[*table], &mut demands[*table])?
            }
            _ => lowering.relation(id)?,
        };
        if let Some(filter) = all_of(&graph.relations[id].filters) {
            Condition::new(&filter, lowering.layout(flow))?;
            flow = lowering.add(StepKind::Filter(filter), &[flow], lowering.layout(flow).clone())?;
        }
        lowering.flows[id] = flow;
    }
    let output = lowering.answer(answer, tables)?;
    Ok(Lowered { steps: lowering.steps, demands, output })
}

fn list(columns: impl IntoIterator<Item = Computed>) -> SelectList {
    SelectList::of_columns(columns.into_iter().map(|it| (it.name, it.value)).collect())
}

fn copies<'a>(names: impl IntoIterator<Item = &'a String>) -> impl Iterator<Item = Computed> {
    names.into_iter().map(|name| Computed { name: name.clone(), value: copy(name) })
}

/// "by `a`, `b`", for people.
fn by<'a>(columns: impl IntoIterator<Item = &'a String>) -> String {
    let labels: Vec<_> = columns.into_iter().map(|name| label(name)).collect();
    if labels.is_empty() { "with one global key".to_owned() } else { format!("by `{}`", labels.join("`, `")) }
}

impl Lowering<'_> {
    fn layout(&self, flow: Flow) -> &RowLayout {
        &self.steps[flow.step].layout
    }

    fn input(&self, id: RelationId, index: usize) -> Flow {
        self.flows[self.graph.relations[id].inputs[index]]
    }

    fn input_facts(&self, id: RelationId, index: usize) -> &Facts {
        &self.facts[self.graph.relations[id].inputs[index]]
    }

    /// The columns of its input at `index` that are read of the relation `id`.
    fn passed_on(&self, id: RelationId, index: usize) -> Vec<String> {
        let input = self.graph.relations[id].inputs[index];
        self.needed[id].iter().filter(|name| self.graph.gives(input, name)).cloned().collect()
    }

    fn own<'c>(&self, id: RelationId, columns: &'c [Computed]) -> impl Iterator<Item = Computed> + use<'c, '_> {
        let needed = self.needed[id].clone();
        columns.iter().filter(move |it| needed.contains(&it.name)).cloned()
    }

    /// Adds a step with no state.
    fn add(&mut self, kind: StepKind, inputs: &[Flow], layout: RowLayout) -> Outcome {
        let flow = Flow {
            step: self.steps.len(),
            has_deletions: inputs.iter().any(|input| input.has_deletions),
            is_by_arrival: inputs.iter().any(|input| input.is_by_arrival),
            routes: inputs.iter().map(|input| input.routes).sum::<usize>().max(1),
        };
        let inputs = inputs.iter().map(|input| input.step).collect();
        self.steps.push(Step { kind, inputs, layout, schedule: Schedule::IN_ORDER, stage: None, keeps: String::new() });
        if flow.routes > MAX_ROUTES {
            Err(too_large(&format!("{MAX_ROUTES} ways from a table to one step")))
        } else {
            Ok(flow)
        }
    }

    /// Adds a step with state. `keeps` says what and for how long.
    fn add_stateful(
        &mut self,
        kind: StepKind,
        inputs: &[Flow],
        layout: RowLayout,
        schedule: Schedule,
        keeps: &str,
    ) -> Outcome {
        if self.steps.iter().filter(|step| !step.keeps.is_empty()).count() == MAX_STEPS_WITH_STATE {
            return Err(too_large(&format!("{MAX_STEPS_WITH_STATE} joins, groupings and other steps with state")));
        }
        let flow = self.add(kind, inputs, layout)?;
        let has_deletions = matches!(schedule.flush, Flush::EachTick(_) | Flush::EachBatch);
        (self.steps[flow.step].schedule, self.steps[flow.step].keeps) = (schedule, described(keeps, has_deletions));
        Ok(Flow { step: flow.step, has_deletions, is_by_arrival: schedule.flush == Flush::EachBatch, routes: 1 })
    }

    fn project(&mut self, input: Flow, columns: impl IntoIterator<Item = Computed>) -> Outcome {
        let select = list(columns);
        let layout = Projection::new(&select, self.layout(input))?.layout().clone();
        self.add(StepKind::Project(select), &[input], layout)
    }

    /// When a relation whose rows may change gives them out.
    fn flush(&self, id: RelationId) -> Flush {
        match self.emit.filter(|_| self.facts[id].is_updating) {
            Some(Emit::Now) => Flush::EachBatch,
            Some(Emit::Every(tick)) => Flush::EachTick(tick.as_nanos().try_into().unwrap_or(i64::MAX)),
            Some(Emit::End) | None => Flush::AtClose,
        }
    }

    /// The schedule of a relation whose results don't depend on the order of its `input`, and how long it keeps a key.
    fn schedule_in_any_order(&self, id: RelationId, input: Flow) -> (Schedule, String) {
        let (flush, closes) = (self.flush(id), self.facts[id].closes_at[0].is_some());
        let delivery = match flush {
            _ if input.is_by_arrival => Delivery::Arrival,
            Flush::EachTick(_) => Delivery::EventTime,
            Flush::EachBatch if !closes => Delivery::Arrival,
            _ => Delivery::AnyOrder,
        };
        let is_never_late = !closes && delivery != Delivery::EventTime;
        (Schedule { flush, delivery, is_never_late, expire: self.expire.filter(|_| !closes) }, self.how_long(closes))
    }

    fn how_long(&self, closes: bool) -> String {
        match self.expire {
            _ if closes => "until time has passed them".to_owned(),
            Some(quiet) => format!("until their key has been quiet for {}", Span::from(quiet)),
            None => "for good".to_owned(),
        }
    }

    fn closes_at(&self, id: RelationId, side: usize) -> Option<Expression> {
        let closes_at = self.facts[id].closes_at[side].clone()?;
        let text = closes_at.fields().first().map_or("", |name| label(name)).to_owned();
        Some(Expression::new(closes_at, text))
    }

    fn read(
        &mut self,
        id: RelationId,
        table: usize,
        columns: &[Computed],
        schema: &Schema,
        demand: &mut Demand,
    ) -> Outcome {
        let (select, is_changelog) = (list(self.own(id, columns)), schema.time.changes.is_some());
        let fields =
            select.fields().into_iter().filter(|name| ![STAMP, PLACE].contains(name)).chain(is_changelog.then_some(OP));
        *demand = std::mem::take(demand).with_fields(fields);
        let layout = Projection::new(
            &select,
            &schema.layout.clone().with_slot(STAMP).with_slot(PLACE).with_slot(RowLayout::WHOLE),
        )?
        .layout()
        .clone();
        let flow = self.add(StepKind::Read { table, select, is_changelog }, &[], layout)?;
        Ok(Flow { has_deletions: is_changelog, is_by_arrival: schema.time.changes == Some(Emit::Now), ..flow })
    }

    fn relation(&mut self, id: RelationId) -> Outcome {
        let (graph, input) = (self.graph, self.input(id, 0));
        match &graph.relations[id].kind {
            RelationKind::Scan(..) => unreachable!("it reads a table"),
            RelationKind::Extend(columns) if self.own(id, columns).next().is_none() => Ok(input),
            RelationKind::Extend(columns) => {
                let all: Vec<_> = copies(&self.passed_on(id, 0)).chain(self.own(id, columns)).collect();
                self.project(input, all)
            }
            RelationKind::Select(columns) => self.project(input, self.own(id, columns).collect::<Vec<_>>()),
            RelationKind::Unnest(Computed { name, value }) => {
                Projection::new(&list([Computed { name: name.clone(), value: value.clone() }]), self.layout(input))?;
                self.add(StepKind::Unnest(value.clone()), &[input], self.layout(input).clone().with_slot(name))
            }
            RelationKind::Union => {
                let names = self.needed[id].clone();
                let inputs = [self.project(input, copies(&names))?, self.project(self.input(id, 1), copies(&names))?];
                let layout = RowLayout::new(&names).typed_as(inputs.map(|input| self.layout(input)));
                self.add(StepKind::Union, &inputs, layout)
            }
            RelationKind::Windows(windows) => self.assign(id, windows),
            RelationKind::Group { keys, aggregates } => self.group(id, keys, aggregates),
            RelationKind::Join { kind, conditions, matches_null, may_have_no_key } => {
                self.join(id, *kind, conditions, *matches_null, *may_have_no_key)
            }
            RelationKind::AsOf { keeps_unmatched, conditions } => self.as_of(id, *keeps_unmatched, conditions),
            RelationKind::Over(by, added) => self.over(id, by, added.clone()),
            RelationKind::Rank { by, ranking, name, limit } => self.rank(id, by, *ranking, name.as_ref(), *limit),
        }
    }

    /// Adds the last steps, and says what they give.
    fn answer(&mut self, answer: &Answer, tables: &[&Schema]) -> Result<Schema, ExpressionError> {
        let Answer { relation, columns, .. } = answer;
        let mut flow = self.project(self.flows[*relation], columns.clone())?;
        let changes = self.emit.filter(|emit| *emit != Emit::End);
        if changes.is_some() || flow.has_deletions {
            self.facts[*relation].is_updating = true;
            let flush = self.flush(*relation);
            let delivery = if matches!(flush, Flush::EachTick(_)) { Delivery::EventTime } else { Delivery::Arrival };
            let schedule = Schedule { flush, delivery, ..Schedule::IN_ORDER };
            let layout = Changelog.bind(self.layout(flow), schedule)?.layout;
            let is_net = flush.has_ticks() && net_rows::are_net(&self.steps, flow.step, tables);
            flow = self.add_stateful(StepKind::Changelog(Changelog), &[flow], layout, schedule, UNWRITTEN)?;
            if is_net {
                self.steps[flow.step].keeps.clear();
            }
        }
        let is_open = columns[0].name == RowLayout::WHOLE;
        if is_open && changes.is_some() {
            let own = Term::call(
                "$object",
                [OP, TICK].into_iter().flat_map(|name| [Term::Constant(name.into()), field(name)]),
            );
            let value = Expression::new(Term::call("$record", [own, field(RowLayout::WHOLE)]), "*");
            flow = self.project(flow, [Computed { name: RowLayout::WHOLE.to_owned(), value }])?;
        }
        let layout = if is_open { RowLayout::open([RowLayout::WHOLE]) } else { self.layout(flow).clone() };
        let types =
            columns.iter().filter(|_| !is_open).map(|it| (it.name.as_str(), self.graph.type_of(it.value.term())));
        let mut output = Schema::new(layout, types.chain(changes.into_iter().flat_map(|_| TableTime::CHANGE_COLUMNS)));
        let times = &self.facts[*relation].times;
        let time_columns = columns.iter().filter_map(|it| Some((it.name.clone(), times.of(it.value.term())?.ahead)));
        output.time = TableTime {
            columns: time_columns.filter(|_| changes.is_none()).collect(),
            changes,
            is_timed: tables.iter().any(|table| table.time.is_timed),
            is_endless: self.is_endless,
            is_of_source: false,
        };
        Ok(output)
    }
}
