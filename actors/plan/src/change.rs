//! What a job keeps of its state when its plan is replaced at a cut.

use std::collections::{BTreeMap, BTreeSet};

use keyweir_state::StageId;

use crate::meaning::{Meanings, Test, hash, partners};
use crate::operators::succession::{Fate, Heritage, Reader};
use crate::operators::{Connector, Operator, OperatorId, OperatorKind, Role, SinkOperator, SourceOperator};
use crate::{Options, Plan, Revision, Stage, StageOrigin};

/// One thing that a job keeps, and what a change does to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartChange {
    /// The name of its source, stage or sink.
    pub operator: String,
    /// What it is.
    pub what: String,
    /// What becomes of it.
    pub fate: Fate,
    /// The stage of the old plan that has its keys, if it has any.
    pub held_by: Option<StageId>,
}

/// An operator whose state a change can't keep.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Its name.
    pub operator: String,
    /// A sentence that says why.
    pub cause: String,
    /// Whether it is a later operator that needs it dropped. The plan then keeps it, unless it is made again without.
    pub is_of_another: bool,
}

/// A new plan, made to go on with the state of an old one.
#[derive(Debug)]
pub struct Change {
    /// It is ready once [`Change::number_stages`] has been called.
    pub plan: Plan,
    /// The old plan with the new one's addresses, with which the job gets to the cut.
    pub draining: Plan,
    /// What becomes of each part.
    pub parts: Vec<PartChange>,
    /// What must be dropped. The plan is as it would be then.
    pub refusals: Vec<Refusal>,
    stages: Vec<Heritage>,
}

/// What is known of an operator's rows in the new plan, beyond what they mean.
#[derive(Clone, Default)]
struct Upstream {
    /// The reference tables and the updating answers behind them that are kept, and so won't give their rows again.
    given_once: BTreeSet<String>,
    has_new_source: bool,
    has_reread_source: bool,
}

fn connectors<'a>(new: &'a Operator, old: &'a Operator) -> Option<(&'a Connector, &'a Connector)> {
    new.kind.connector().zip(old.kind.connector()).filter(|_| new.role == old.role)
}

/// A source or a sink goes by what it reads or writes, since its name is optional and its turn may change.
fn pair(new: &[Operator], old: &[Operator]) -> Vec<Option<usize>> {
    let is_same = |new: &Operator, old: &Operator| connectors(new, old).is_some_and(|(new, old)| new == old);
    let goes_on = |new: &Operator, old: &Operator| {
        connectors(new, old).is_some_and(|(now, then)| now.lasting_difference(then, new.role).is_none())
    };
    let replaces = |new: &Operator, old: &Operator| match connectors(new, old) {
        Some((now, then)) if new.role == Role::Sink => now.has_destination_of(then),
        _ => new.id == old.id && new.kind.connector().is_some() == old.kind.connector().is_some(),
    };
    let tests: [Test<'_, Operator, Operator>; 5] = [
        &|new, old| new.id == old.id && is_same(new, old),
        &is_same,
        &|new, old| new.id == old.id && goes_on(new, old),
        &goes_on,
        &replaces,
    ];
    partners(new, old, &tests)
}

fn inputs_of<'a, T>(operator: &Operator, outputs: &'a BTreeMap<OperatorId, T>) -> Vec<&'a T> {
    operator.inputs.iter().filter_map(|id| outputs.get(id)).collect()
}

impl Change {
    /// The change from `old` to `new`, both of job files. The state of those that are `dropped` is not kept in any case.
    pub fn new(old: &Plan, new: &Plan, dropped: &BTreeSet<String>) -> Self {
        let options = Options { keeps_rejects: old.options.keeps_rejects, ..new.options.clone() };
        let plan = Plan { options, sizes: old.sizes, version: old.version + 1, stages: Vec::new(), ..new.clone() };
        let mut change =
            Self { plan, draining: old.clone(), parts: Vec::new(), refusals: Vec::new(), stages: Vec::new() };
        change.draining.options.copies = new.options.copies;
        let mut old_meanings = BTreeMap::new();
        for operator in &old.operators {
            let meanings = operator.meanings(&inputs_of(operator, &old_meanings), hash(&operator.id));
            old_meanings.insert(operator.id.clone(), meanings);
        }
        let found = pair(&new.operators, &old.operators);
        let (mut meanings, mut upstreams) = (BTreeMap::new(), BTreeMap::<_, Upstream>::new());
        for (index, mut operator) in new.operators.iter().cloned().enumerate() {
            let (inputs, mut upstream) = (inputs_of(&operator, &meanings), Upstream::default());
            for input in inputs_of(&operator, &upstreams) {
                upstream.given_once.extend(input.given_once.iter().cloned());
                upstream.has_new_source |= input.has_new_source;
                upstream.has_reread_source |= input.has_reread_source;
            }
            let before = found[index].map(|at| &old.operators[at]).filter(|it| !it.stages().is_empty());
            let kept = before.and_then(|before| {
                let reader = Reader { it: before, inputs: &inputs_of(before, &old_meanings) };
                let outcome = match dropped.contains(&operator.name) {
                    true => Err("it is named".to_owned()),
                    false => change.succeed(&mut operator, &inputs, &upstream, &reader),
                };
                outcome.map_err(|cause| change.refuse(&operator, &cause)).ok()
            });
            let identity = before.filter(|_| kept.is_some()).map_or(0, |before| hash(&before.id));
            let mut output = operator.meanings(&inputs, identity);
            if kept.is_none() {
                operator = new.operators[index].clone();
                output.rows ^= u64::from(!operator.stages().is_empty());
                before.into_iter().for_each(|before| change.drop_all(before, old));
            } else if let Some(at) = found[index] {
                change.take_address(&operator, at);
            }
            change.note_sources(&operator, (before.is_some(), kept.as_deref()), &mut upstream);
            change.take_stages(&operator, kept, old);
            change.show_earlier_columns(&mut operator);
            meanings.insert(operator.id.clone(), output);
            upstreams.insert(operator.id.clone(), upstream);
            change.plan.operators[index] = operator;
        }
        for (_, gone) in old.operators.iter().enumerate().filter(|(at, _)| !found.contains(&Some(*at))) {
            if gone.kind.connector().is_none() && !gone.stages().is_empty() {
                change.refuse(gone, "it is gone from the job");
            }
            change.drop_all(gone, old);
        }
        change
    }

    fn refuse(&mut self, operator: &Operator, cause: &str) {
        let cause = format!("{} can't keep its state: {cause}", operator.label);
        self.refusals.push(Refusal { operator: operator.name.clone(), cause, is_of_another: false });
    }

    fn succeed(
        &self,
        operator: &mut Operator,
        inputs: &[&Meanings],
        upstream: &Upstream,
        before: &Reader<'_, &Operator>,
    ) -> Result<Vec<Heritage>, String> {
        let (role, has_history) = (operator.role, self.plan.options.history.is_some());
        if let Some(key) = connectors(operator, before.it).and_then(|(new, old)| new.lasting_difference(old, role)) {
            return Err(format!("its `{key}` differs"));
        }
        let is_keyed = operator.kind.connector().is_none() || operator.upserts().is_some();
        if is_keyed && has_history != self.draining.options.history.is_some() {
            return Err("`history` is turned on or off".to_owned());
        }
        if upstream.has_new_source && !before.it.output.time.is_endless && role != Role::Source {
            return Err("its input may have ended, and it would get a new source".to_owned());
        }
        if is_keyed && upstream.has_reread_source {
            return Err("a table that it has is read again".to_owned());
        }
        let stages = operator.succeed(inputs, before, has_history)?;
        // A query that is kept turns its old answer into the new by itself.
        let is_answer = |id| {
            let query = self.plan.operator(id).filter(|it| matches!(*it.kind, OperatorKind::Query(_)));
            query.is_some_and(|it| upstream.given_once.contains(&it.name) && before.it.inputs == [id.clone()])
        };
        let given = |inputs: &[&Meanings], it: &Operator| {
            let input = Meanings::merged(inputs);
            (input.rows, it.input.names().to_vec(), input.fields(it.input.names()))
        };
        let is_direct = matches!(&operator.inputs[..], [only] if is_answer(only));
        let is_updating = |id| self.draining.operator(id).is_some_and(|it| it.output.time.changes.is_some());
        let has_answer = role == Role::Sink && before.it.inputs.iter().any(is_updating) || operator.upserts().is_some();
        if has_answer && !is_direct && given(inputs, operator) != given(before.inputs, before.it) {
            let advice = "an edit inside the query would correct them";
            return Err(format!("it has the rows of an updating answer, and what it reads has changed ({advice})"));
        }
        Ok(stages)
    }

    fn take_address(&mut self, operator: &Operator, at: usize) {
        let (OperatorKind::Source(SourceOperator { connector: old, .. })
        | OperatorKind::Sink(SinkOperator { connector: old, .. })) = &mut *self.draining.operators[at].kind
        else {
            return;
        };
        if let Some(new) = operator.kind.connector().filter(|new| new.fixed_difference(old).is_none()) {
            old.clone_from(new);
        }
    }

    /// Refuses new state that would need rows which have been given already, and notes what `operator` gives only once.
    fn note_sources(
        &mut self,
        operator: &Operator,
        (had_state, kept): (bool, Option<&[Heritage]>),
        upstream: &mut Upstream,
    ) {
        let has_new_state = kept.map_or(!operator.stages().is_empty(), |it| it.iter().any(|it| it.old.is_none()));
        for name in upstream.given_once.iter().filter(|_| has_new_state && operator.role == Role::Stage) {
            let cause = format!("{} starts empty, and needs the rows that `{name}` has already given", operator.label);
            self.refusals.push(Refusal { operator: name.clone(), cause, is_of_another: true });
        }
        let (time, is_source) = (&operator.output.time, operator.role == Role::Source);
        if !time.is_reference() && time.changes.is_none() {
            upstream.given_once.clear();
        }
        let is_query = matches!(*operator.kind, OperatorKind::Query(_));
        if kept.is_some() && (is_source && time.is_reference() || (is_source || is_query) && time.changes.is_some()) {
            upstream.given_once = [operator.name.clone()].into();
        }
        upstream.has_new_source |= is_source && kept.is_none();
        upstream.has_reread_source |= is_source && kept.is_none() && had_state;
        upstream.has_reread_source &= time.is_reference() || time.changes.is_some();
    }

    fn drop_all(&mut self, operator: &Operator, old: &Plan) {
        for (stage, what) in operator.stages() {
            let held_by = old.stage(&stage).map(|(id, _)| id);
            self.parts.push(PartChange { operator: operator.name.clone(), what, fate: Fate::Dropped, held_by });
        }
    }

    fn take_stages(&mut self, operator: &Operator, kept: Option<Vec<Heritage>>, old: &Plan) {
        let fresh = |(name, what)| Heritage { new: Some(name), what, ..Heritage::default() };
        for stage in kept.unwrap_or_else(|| operator.stages().into_iter().map(fresh).collect()) {
            let held_by = stage.old.as_ref().and_then(|name| Some(old.stage(name)?.0));
            let fate = if held_by.is_some() { Fate::Kept } else { Fate::StartsEmpty };
            let own = (!stage.what.is_empty()).then(|| (stage.what.clone(), fate));
            for (what, fate) in own.into_iter().chain(stage.aggregates.clone()) {
                let held_by = held_by.filter(|_| fate != Fate::StartsEmpty);
                self.parts.push(PartChange { operator: operator.name.clone(), what, fate, held_by });
            }
            let [new, old_order] = [&stage.new, &stage.old].map(|name| name.as_deref().map(Stage::order_of));
            if old_order.as_ref().is_some_and(|name| old.stage(name).is_some()) {
                self.plan.ordered_sinks.extend(stage.new.clone());
                self.stages.push(Heritage { new, old: old_order, ..Heritage::default() });
            }
            self.stages.push(stage);
        }
    }

    /// A query whose columns have changed gives each change whole too, and the sinks that read it write that.
    fn show_earlier_columns(&self, operator: &mut Operator) {
        if let OperatorKind::Query(query) = &*operator.kind {
            operator.output.layout = query.output.layout.clone();
        }
        if let ([only], Role::Sink) = (&operator.inputs[..], operator.role)
            && let Some(input) = self.plan.operator(only).filter(|it| matches!(*it.kind, OperatorKind::Query(_)))
        {
            operator.input = input.output.layout.clone();
        }
    }

    /// Takes the stages that the plan was `compiled` to. Those that go on keep their numbers, and so their groups.
    pub fn number_stages(&mut self, compiled: &[Stage]) -> Result<(), String> {
        let (old, plan) = (&self.draining, &mut self.plan);
        let retired =
            |stage: &Stage| Stage { groups: 0, inputs: Vec::new(), description: String::new(), ..stage.clone() };
        (plan.cut, plan.stages) = (plan.version, old.stages.iter().map(retired).collect());
        for stage in compiled {
            let heritage = self.stages.iter().find(|it| it.new.as_ref() == Some(&stage.name));
            let old_name =
                heritage.and_then(|it| it.old.as_deref()).or(Some(Stage::REJECTS).filter(|it| stage.name == *it));
            let (before, visits) = (old_name.and_then(|name| old.stage(name)), heritage.map(|it| it.visits));
            let fresh = StageOrigin { since: plan.cut, visits: visits.unwrap_or_default(), ..StageOrigin::default() };
            let next = u16::try_from(plan.stages.len()).map_err(|_| "it has had too many stages".to_owned())?;
            let (id, origin) = match before {
                Some((id, before)) if before.groups == stage.groups => {
                    (id, StageOrigin { heir_of: None, visits: fresh.visits, ..before.origin })
                }
                Some((id, before)) if stage.role == Role::Stage => {
                    let first = before.origin.first.or(Some(id));
                    (StageId(next), StageOrigin { is_loaded: true, heir_of: Some(id), first, ..fresh })
                }
                _ => (StageId(next), fresh),
            };
            plan.stages.resize(plan.stages.len().max(usize::from(id.0) + 1), stage.clone());
            plan.stages[usize::from(id.0)] = Stage { origin, ..stage.clone() };
            let Some((old_id, before)) = before else { continue };
            if let Some((rules, old_rules)) = rules_of(plan, &stage.name).zip(rules_of(old, &before.name))
                && (rules != old_rules || old.revisions.contains_key(&old_id))
            {
                plan.revisions.insert(id, rules);
            }
        }
        Ok(())
    }
}

fn rules_of(plan: &Plan, stage: &str) -> Option<Revision> {
    plan.operators.iter().find_map(|operator| match &*operator.kind {
        OperatorKind::Rules(rules) if operator.has_stage(stage) => Some(Revision::Rules(rules.first.clone())),
        _ => None,
    })
}
