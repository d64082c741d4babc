//! The steps of windows and of `GROUP BY`.

use keyweir_behaviours::Delivery;
use keyweir_behaviours::expression::{AggregateKind, Expression, ExpressionError, GroupKind, Term};
use keyweir_behaviours::query::{Flush, GroupBy, Hold, Schedule};

use super::{Flow, Lowering, Outcome, by, copies, list};
use crate::operators::query::finality::{is_foldable, nanos};
use crate::operators::query::relation::{Computed, RelationId, RelationKind, Windows, copy, field, label};
use crate::operators::query::steps::StepKind;
use crate::operators::query::time_bounds::shifted;
use crate::operators::{AggregateOperator, Windowing};

fn computed(name: &str, term: Term) -> Computed {
    Computed { name: name.to_owned(), value: Expression::new(term, label(name)) }
}

impl Lowering<'_> {
    /// The windows that the `GROUP BY` at `id` makes by itself, so that they need no step of their own.
    pub(super) fn folded_windows(&self, id: RelationId) -> Option<RelationId> {
        let relation = &self.graph.relations[id];
        let input = *relation.inputs.first()?;
        let RelationKind::Windows(Windows { time, windowing, .. }) = &self.graph.relations[input].kind else {
            return None;
        };
        let is_exact = self.input_facts(input, 0).times.0.get(time).is_some_and(|it| it.ahead == Default::default());
        let is_wanted = !self.facts[id].is_updating || matches!(windowing, Windowing::Session { .. });
        (is_exact && is_wanted && is_foldable(self.graph, relation, &self.facts[input].times)).then_some(input)
    }

    pub(super) fn assign(
        &mut self,
        id: RelationId,
        Windows { time, windowing, keys, start, end }: &Windows,
    ) -> Outcome {
        let Windowing::Session { gap } = windowing else {
            let input = self.input(id, 0);
            let layout = self.layout(input).clone().with_slot(start).with_slot(end);
            return self.add(StepKind::Assign { time: copy(time), windowing: windowing.clone() }, &[input], layout);
        };
        if self.facts[id].is_reference {
            return Err(ExpressionError::new("sessions need event time")
                .hint("give the source a `time`")
                .word(label(time)));
        }
        let (input, ahead) = self.in_order_of(id, time, keys)?;
        let (columns, to_due) = (self.passed_on(id, 0), (nanos(*gap) - 1).saturating_sub(ahead));
        let hold = Hold {
            key: keys.iter().map(|name| copy(name)).collect(),
            until: computed(time, shifted(field(time), to_due)).value,
            columns: columns.clone(),
            slots: Default::default(),
            session: Some([start.clone(), end.clone()]),
        };
        let (layout, keeps) = (
            hold.bind(self.layout(input), Schedule::IN_ORDER)?.layout,
            format!("the rows of open sessions {}", by(keys)),
        );
        let held = self.add_stateful(StepKind::Hold(hold), &[input], layout, Schedule::IN_ORDER, &keeps)?;
        let bounds = [
            computed(start, shifted(field(start), -to_due)),
            computed(end, shifted(field(end), ahead.saturating_add(1))),
        ];
        self.project(held, copies(&columns).chain(bounds))
    }

    /// The rows of `input` with the columns of `keys`, and with those that `others` read.
    fn with_keys<'e>(&mut self, input: Flow, keys: &[Computed], others: impl Iterator<Item = &'e Computed>) -> Outcome {
        if keys.iter().all(|key| *key.value.term() == field(&key.name)) {
            return Ok(input);
        }
        let mut read: Vec<_> = others.flat_map(|it| it.value.fields()).map(str::to_owned).collect();
        read.sort();
        read.dedup();
        read.retain(|name| keys.iter().all(|key| key.name != *name));
        self.project(input, keys.iter().cloned().chain(copies(&read)))
    }

    pub(super) fn group(&mut self, id: RelationId, keys: &[Computed], aggregates: &[Computed]) -> Outcome {
        let is_distinct = aggregates.is_empty();
        let aggregates: Vec<_> = self.own(id, aggregates).collect();
        if let Some(RelationKind::Windows(windows)) = self.folded_windows(id).map(|it| &self.graph.relations[it].kind) {
            return self.fold(id, windows, keys, aggregates);
        }
        let input = self.with_keys(self.input(id, 0), keys, aggregates.iter())?;
        if input.has_deletions && aggregates.iter().any(|it| goes_by_place(it.value.term())) {
            return Err(ExpressionError::new(
                "the rows of an updating answer have no order for `first`, `last` or a list",
            )
            .hint("give the call one, as in last(price ORDER BY ts)")
            .word("GROUP"));
        }
        let (mut schedule, how_long) = self.schedule_in_any_order(id, input);
        let is_held = is_foldable(self.graph, &self.graph.relations[id], &self.input_facts(id, 0).times);
        if is_distinct && !self.facts[id].is_updating && !is_held {
            schedule = Schedule { flush: Flush::EachInstant, expire: schedule.expire, ..Schedule::IN_ORDER };
        }
        let columns: Vec<_> = keys.iter().map(|key| key.name.clone()).collect();
        let keeps = format!("groups {}, {how_long}", by(&columns));
        let (closes_at, is_total) = (self.closes_at(id, 0), keys.is_empty());
        let group = GroupBy {
            columns,
            aggregates: list(aggregates),
            closes_at,
            is_total,
            takes_deletions: input.has_deletions,
            ..GroupBy::default()
        };
        self.add_group(group, input, schedule, &keeps)
    }

    fn add_group(&mut self, group: GroupBy, input: Flow, schedule: Schedule, keeps: &str) -> Outcome {
        let layout = group.bind(self.layout(input), schedule)?.layout;
        self.add_stateful(StepKind::GroupBy(group), &[input], layout, schedule, keeps)
    }

    fn fold(&mut self, id: RelationId, windows: &Windows, keys: &[Computed], mut aggregates: Vec<Computed>) -> Outcome {
        let Windows { time, windowing, start, end, .. } = windows;
        let keys: Vec<_> = keys.iter().filter(|key| key.name != *start && key.name != *end).cloned().collect();
        let input = self.with_keys(self.input(self.graph.relations[id].inputs[0], 0), &keys, aggregates.iter())?;
        let columns: Vec<_> = keys.into_iter().map(|key| key.name).collect();
        let keeps = format!("open windows {}{windowing}", by(&columns));
        if let (Windowing::Session { gap }, true) = (windowing, self.facts[id].is_updating) {
            let extreme = |kind| Term::Aggregate(kind, vec![field(time)]);
            aggregates.extend([
                computed(start, extreme(AggregateKind::Min)),
                computed(end, shifted(extreme(AggregateKind::Max), nanos(*gap))),
            ]);
            let closes_at = Some(computed(time, shifted(field(time), nanos(*gap) - 1)).value);
            let group = GroupBy { columns, aggregates: list(aggregates), closes_at, ..GroupBy::default() };
            return self.add_group(group, input, Schedule { flush: self.flush(id), ..Schedule::IN_ORDER }, &keeps);
        }
        let names: Vec<_> = columns.iter().chain(aggregates.iter().map(|it| &it.name)).cloned().collect();
        let stage = AggregateOperator::of_query(windowing.clone(), columns, list(aggregates));
        let layout = stage.grouping(self.layout(input))?.result.layout().clone();
        let schedule = Schedule { delivery: Delivery::AnyOrder, ..Schedule::IN_ORDER };
        let results = self.add_stateful(StepKind::Windows(stage), &[input], layout, schedule, &keeps)?;
        let bounds =
            [start, end].into_iter().zip(GroupKind::Query.times()).map(|(name, own)| computed(name, field(own)));
        self.project(results, copies(&names).chain(bounds))
    }
}

/// Whether it is an aggregate whose result depends on the order of its rows.
fn goes_by_place(term: &Term) -> bool {
    match term {
        Term::Aggregate(AggregateKind::First | AggregateKind::Last, _) => true,
        Term::Aggregate(AggregateKind::List, values) => !values[0].calls("$ranked"),
        _ => false,
    }
}
