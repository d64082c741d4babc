//! Moves each filter as near to its table as it can go, so that fewer rows are logged and kept.

use std::convert::Infallible;

use keyweir_behaviours::expression::{Comparison, Expression, Operation, Term};
use keyweir_behaviours::query::JoinKind;
use keyweir_state::Value;

use super::relation::{RelationGraph, RelationId, RelationKind};
use crate::operators::Windowing;

pub(super) fn push_down(graph: &mut RelationGraph, root: RelationId) {
    let readers = graph.readers(root);
    // The filters of a `WITH` that nothing reads must not reach a relation that others do.
    for id in (0..=root).rev().filter(|id| readers[*id] > 0) {
        let inputs = graph.relations[id].inputs.clone();
        // Gives back a filter that must stay.
        let push = |graph: &mut RelationGraph, filter: Expression, is_allowed: &dyn Fn(usize) -> bool| {
            match graph.side_of(&inputs, filter.term()).filter(|side| is_allowed(*side) && readers[inputs[*side]] == 1)
            {
                Some(side) => graph.relations[inputs[side]].filters.push(filter),
                None => return Some(filter),
            }
            None
        };
        for filter in std::mem::take(&mut graph.relations[id].filters) {
            let stays = match &mut graph.relations[id].kind {
                RelationKind::Extend(columns) | RelationKind::Select(columns) => {
                    let Ok(below) = filter.term().rewritten::<Infallible>(&mut |term| {
                        let own = columns.iter().find(|it| matches!(term, Term::Field(name) if *name == it.name));
                        Ok(own.map(|it| it.value.term().clone()).filter(|value| matches!(value, Term::Field(_))))
                    });
                    push(graph, Expression::new(below, &filter), &|_| true).map(|_| filter)
                }
                RelationKind::Windows(windows) if matches!(windows.windowing, Windowing::Session { .. }) => {
                    Some(filter)
                }
                RelationKind::Unnest(_) | RelationKind::Windows(_) => push(graph, filter, &|_| true),
                RelationKind::Join { kind: JoinKind::Inner, conditions, matches_null: false, .. } => {
                    conditions.push(filter);
                    None
                }
                &mut RelationKind::Join { kind, .. } => push(graph, filter, &|side| !kind.keeps_unmatched(1 - side)),
                RelationKind::AsOf { .. } => push(graph, filter, &|side| side == 0),
                RelationKind::Rank { name: Some(name), limit, .. } => match highest_rank(filter.term(), name) {
                    Some((highest, is_all)) => {
                        *limit = Some(limit.map_or(highest, |limit| limit.min(highest)));
                        (!is_all).then_some(filter)
                    }
                    None => Some(filter),
                },
                _ => Some(filter),
            };
            graph.relations[id].filters.extend(stays);
        }
        if let RelationKind::Join { kind, conditions, .. } = &mut graph.relations[id].kind {
            let (kind, all) = (*kind, std::mem::take(conditions));
            let left: Vec<_> =
                all.into_iter().filter_map(|it| push(graph, it, &|side| !kind.keeps_unmatched(side))).collect();
            if let RelationKind::Join { conditions, .. } = &mut graph.relations[id].kind {
                *conditions = left;
            }
        }
    }
}

/// The highest value of the column `rank` that `filter` lets through, and whether that is all that it asks.
fn highest_rank(filter: &Term, rank: &str) -> Option<(i64, bool)> {
    let Term::Apply(Operation::Compare(comparison), operands) = filter else { return None };
    let (comparison, number) = match &operands[..] {
        [Term::Field(name), Term::Constant(Value::Number(number))] if name == rank => (*comparison, number),
        [Term::Constant(Value::Number(number)), Term::Field(name)] if name == rank => (comparison.mirrored(), number),
        _ => return None,
    };
    let number = i64::try_from(number.to_i128()?).ok()?;
    match comparison {
        Comparison::LessOrEqual => Some((number, true)),
        Comparison::Less => Some((number.saturating_sub(1), true)),
        Comparison::Equal => Some((number, number == 1)),
        _ => None,
    }
}
