//! The steps of joins.

use keyweir_behaviours::Delivery;
use keyweir_behaviours::expression::{CastType, ColumnType, Comparison, Expression, ExpressionError, Operation, Term};
use keyweir_behaviours::query::{AsOfJoin, Flush, Join, JoinInput, JoinKind, Schedule};

use super::{Flow, Lowering, Outcome, by};
use crate::operators::query::finality::{AsOfCondition, across, as_of_condition};
use crate::operators::query::relation::{RelationId, all_of, label};
use crate::operators::query::steps::StepKind;

fn named(term: Term) -> Expression {
    let text = term.fields().into_iter().map(label).collect::<Vec<_>>().join(", ");
    Expression::new(term, text)
}

fn key_labels(key: &[Expression]) -> String {
    by(&key.iter().map(ToString::to_string).collect::<Vec<_>>())
}

impl Lowering<'_> {
    /// Two values that are compared, with a time's partner read as a time too, whatever its spelling.
    fn alike(&self, pair: [Term; 2]) -> [Term; 2] {
        let is_time = |term: &Term| matches!(self.graph.type_of(term), ColumnType::Time | ColumnType::Date);
        let has_time = pair.iter().any(is_time);
        let cast = Operation::Cast { to: CastType::Time, null_on_failure: false };
        pair.map(|term| if has_time && !is_time(&term) { Term::apply(cast.clone(), [term]) } else { term })
    }

    fn keys(&self, pairs: Vec<[Term; 2]>) -> [Vec<Expression>; 2] {
        pairs.into_iter().map(|pair| <(_, _)>::from(self.alike(pair).map(named))).collect::<(Vec<_>, Vec<_>)>().into()
    }

    pub(super) fn join(
        &mut self,
        id: RelationId,
        kind: JoinKind,
        conditions: &[Expression],
        matches_null: bool,
        may_have_no_key: bool,
    ) -> Outcome {
        let (relation, inputs) = (&self.graph.relations[id], [0, 1].map(|side| self.input(id, side)));
        let (mut pairs, mut others) = (Vec::new(), Vec::new());
        for condition in conditions {
            match across(self.graph, relation, condition.term()) {
                Some((Comparison::Equal, pair)) => pairs.push(pair),
                _ => others.push(condition.clone()),
            }
        }
        if pairs.is_empty() && !may_have_no_key && !self.facts[id].follows_time {
            return Err(ExpressionError::new("this join has no equal keys, so it would try every pair of rows").hint(
                "compare a column of each table, as in `o.id = p.order_id`, or write CROSS JOIN if that is meant",
            ));
        }
        let (condition, mut keys, flush) = (all_of(&others), self.keys(pairs), self.flush(id));
        let has_pending_rows =
            (0..2).any(|side| kind.keeps_unmatched(side) && !self.input_facts(id, 1 - side).is_reference);
        let is_by_arrival = inputs.iter().any(|input| input.is_by_arrival)
            || flush == Flush::EachBatch && has_pending_rows && !self.facts[id].follows_time;
        let sides = [0, 1].map(|side| {
            let tested = condition.iter().flat_map(Expression::fields).map(str::to_owned);
            let mut columns = self.passed_on(id, side);
            columns.extend(tested.filter(|name| self.graph.gives(relation.inputs[side], name)));
            columns.sort();
            columns.dedup();
            let expires_at = self.closes_at(id, side).filter(|_| !is_by_arrival);
            let time = expires_at.as_ref().and_then(|it| self.input_facts(id, side).times.of(it.term()));
            JoinInput {
                longest_wait: time.map(|time| time.ahead.most).filter(|_| !self.input_facts(id, side).is_reference),
                key: std::mem::take(&mut keys[side]),
                expires_at,
                columns,
                slots: Default::default(),
                takes_deletions: inputs[side].has_deletions,
            }
        });
        let is_bounded = sides.iter().all(|side| side.expires_at.is_some());
        let delivery = if is_by_arrival { Delivery::Arrival } else { Delivery::EventTime };
        let schedule = Schedule { flush, delivery, is_never_late: false, expire: self.expire.filter(|_| !is_bounded) };
        let kept = |side: usize| match self.input_facts(id, 1 - side).is_reference && !is_by_arrival {
            true => "not at all".to_owned(),
            false => self.how_long(sides[side].expires_at.is_some()),
        };
        let keeps = format!(
            "the rows of a join {}: the left {}, and the right {}",
            key_labels(&sides[0].key),
            kept(0),
            kept(1)
        );
        let join = Join { kind, sides, condition, matches_null };
        let layout = join.bind(inputs.map(|input| self.layout(input)), schedule)?.layout;
        let flow = self.add_stateful(StepKind::Join(Box::new(join)), &inputs, layout, schedule, &keeps)?;
        let has_deletions = flow.has_deletions || inputs.iter().any(|input| input.has_deletions);
        Ok(Flow { has_deletions, is_by_arrival: flow.is_by_arrival || is_by_arrival, ..flow })
    }

    pub(super) fn as_of(&mut self, id: RelationId, keeps_unmatched: bool, conditions: &[Expression]) -> Outcome {
        let AsOfCondition { keys, times, comparison } =
            as_of_condition(self.graph, &self.graph.relations[id], conditions)?;
        let least_ahead = [0, 1].map(|side| Some(self.input_facts(id, side).times.of(&times[side])?.ahead.least));
        let (keys, times) = (self.keys(keys), self.alike(times));
        let times = [0, 1].map(|side| {
            // A row whose key is NULL matches nothing.
            let is_null = |part: &Expression| [Term::apply(Operation::IsNull, [part.term().clone()]), Term::NULL];
            let cases = keys[side].iter().flat_map(is_null).chain([self.graph.sort_value(times[side].clone())]);
            Expression::new(Term::apply(Operation::Case, cases), named(times[side].clone()))
        });
        let rows = if least_ahead[0].is_some() { "the latest right rows" } else { "every right row" };
        let keeps = format!("{rows} of an as-of join {}, {}", key_labels(&keys[0]), self.how_long(false));
        let (inputs, columns) = ([0, 1].map(|side| self.input(id, side)), [0, 1].map(|side| self.passed_on(id, side)));
        let join =
            AsOfJoin { keys, times, comparison, least_ahead, keeps_unmatched, columns, slots: Default::default() };
        let schedule = Schedule { expire: self.expire, ..Schedule::IN_ORDER };
        let layout = join.bind(inputs.map(|input| self.layout(input)), schedule)?.layout;
        self.add_stateful(StepKind::AsOf(Box::new(join)), &inputs, layout, schedule, &keeps)
    }
}
