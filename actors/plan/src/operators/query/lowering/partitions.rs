//! The steps of `OVER`, rankings and `ORDER BY`.

use keyweir_behaviours::expression::{Comparison, Expression, ExpressionError, Operation, Slots, Term};
use keyweir_behaviours::query::{Frame, Hold, Over, OverColumn, OverFunction, Rank, Ranking, Schedule, SortKey};

use super::{Flow, Lowering, Outcome, by};
use crate::operators::query::relation::{Partitioning, RelationId, SortColumn, copy, field, label};
use crate::operators::query::steps::StepKind;
use crate::operators::query::time_bounds::shifted;

impl Lowering<'_> {
    /// The input of `id`, in the order of its column `time`, and by how much that is then ahead of event time.
    pub(super) fn in_order_of(
        &mut self,
        id: RelationId,
        time: &str,
        key: &[String],
    ) -> Result<(Flow, i64), ExpressionError> {
        let (input, ahead) =
            (self.input(id, 0), self.input_facts(id, 0).times.0.get(time).map(|it| it.ahead).unwrap_or_default());
        if ahead.width() == 0 {
            return Ok((input, ahead.least));
        }
        let hold = Hold {
            key: key.iter().map(|name| copy(name)).collect(),
            until: Expression::new(shifted(field(time), ahead.least.saturating_neg()), label(time)),
            columns: self.needed[self.graph.relations[id].inputs[0]].iter().cloned().collect(),
            slots: Slots::default(),
            session: None,
        };
        let (layout, keeps) = (
            hold.bind(self.layout(input), Schedule::IN_ORDER)?.layout,
            format!("rows, until they are in the order of `{}`", label(time)),
        );
        Ok((self.add_stateful(StepKind::Hold(hold), &[input], layout, Schedule::IN_ORDER, &keeps)?, ahead.least))
    }

    fn sort_keys(&self, order: &[SortColumn]) -> Vec<SortKey> {
        let value = |name: &str| Expression::new(self.graph.sort_value(field(name)), label(name));
        order.iter().map(|it| SortKey { value: value(&it.name), direction: it.direction }).collect()
    }

    pub(super) fn over(&mut self, id: RelationId, partitioning: &Partitioning, added: Vec<OverColumn>) -> Outcome {
        let Partitioning { partition, order } = partitioning;
        let closes_at = self.closes_at(id, 0);
        if self.is_endless && closes_at.is_none() && added.iter().any(|it| it.frame.end.is_none()) {
            return Err(ExpressionError::new("this frame is never whole, since the input never ends")
                .hint("end it at CURRENT ROW, or at a number of rows or an interval FOLLOWING")
                .word("UNBOUNDED FOLLOWING"));
        }
        let (input, ahead) = self.in_order_of(id, order.first().map_or("", |first| &first.name), partition)?;
        let keeps = format!("the rows that frames {} can reach, {}", by(partition), self.how_long(closes_at.is_some()));
        let schedule = Schedule { expire: self.expire.filter(|_| closes_at.is_none()), ..Schedule::IN_ORDER };
        let (partition, order) = (partition.iter().map(|name| copy(name)).collect(), self.sort_keys(order));
        let (slots, frame_slots) = Default::default();
        let over =
            Over { partition, order, ahead, closes_at, columns: self.passed_on(id, 0), added, slots, frame_slots };
        let layout = over.bind(self.layout(input), schedule)?.layout;
        self.add_stateful(StepKind::Over(over), &[input], layout, schedule, &keeps)
    }

    pub(super) fn rank(
        &mut self,
        id: RelationId,
        partitioning: &Partitioning,
        ranking: Ranking,
        name: Option<&String>,
        limit: Option<i64>,
    ) -> Outcome {
        if self.facts[id].follows_time {
            let (function, frame) = (OverFunction::Rank(ranking), Frame::row_at(0));
            let flow = self.over(
                id,
                partitioning,
                name.map(|name| OverColumn { name: name.clone(), function, frame }).into_iter().collect(),
            )?;
            let Some((name, limit)) = name.zip(limit) else { return Ok(flow) };
            let is_within =
                Term::apply(Operation::Compare(Comparison::LessOrEqual), [field(name), Term::Constant(limit.into())]);
            return self.add(
                StepKind::Filter(Expression::new(is_within, label(name))),
                &[flow],
                self.layout(flow).clone(),
            );
        }
        if name.is_none() && self.is_endless {
            return Err(ExpressionError::new("rows that never end can't be sorted")
                .hint("add a LIMIT, or leave ORDER BY out")
                .word("ORDER BY"));
        }
        let input = self.input(id, 0);
        let (schedule, how_long) = self.schedule_in_any_order(id, input);
        let rows = limit
            .filter(|_| !input.has_deletions)
            .map_or("all the rows".to_owned(), |limit| format!("the first {limit} ranks"));
        let keeps = format!("{rows} of a ranking {}, {how_long}", by(&partitioning.partition));
        let rank = Rank {
            partition: partitioning.partition.iter().map(|name| copy(name)).collect(),
            order: self.sort_keys(&partitioning.order),
            ranking,
            limit,
            closes_at: self.closes_at(id, 0),
            columns: self.passed_on(id, 0),
            slots: Slots::default(),
            name: name.filter(|name| self.needed[id].contains(*name)).cloned(),
            takes_deletions: input.has_deletions,
        };
        let layout = rank.bind(self.layout(input), schedule)?.layout;
        self.add_stateful(StepKind::Rank(rank), &[input], layout, schedule, &keeps)
    }
}
