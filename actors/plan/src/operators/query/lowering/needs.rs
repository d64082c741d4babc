//! Traces which columns are read of each relation, from the answer back to the tables.

use std::collections::BTreeSet;

use keyweir_behaviours::expression::Expression;
use keyweir_behaviours::query::{OverColumn, OverFunction};

use crate::operators::query::binder::Answer;
use crate::operators::query::relation::{Computed, Partitioning, RelationGraph, RelationKind, Windows};

fn fields<'a>(expressions: impl IntoIterator<Item = &'a Expression>) -> Vec<String> {
    expressions.into_iter().flat_map(Expression::fields).map(str::to_owned).collect()
}

fn sorted_by(Partitioning { partition, order }: &Partitioning) -> Vec<String> {
    partition.iter().chain(order.iter().map(|it| &it.name)).cloned().collect()
}

fn read_by(OverColumn { function, .. }: &OverColumn) -> Vec<String> {
    if let OverFunction::Aggregate(value) = function { fields([value]) } else { fields(function.values()) }
}

/// A relation's own filters count among its readers.
pub(super) fn needed(graph: &RelationGraph, answer: &Answer) -> Vec<BTreeSet<String>> {
    let (mut needed, readers) = (vec![BTreeSet::new(); answer.relation + 1], graph.readers(answer.relation));
    needed[answer.relation].extend(fields(answer.columns.iter().map(|it| &it.value)));
    for id in (0..=answer.relation).rev().filter(|id| readers[*id] > 0) {
        let relation = &graph.relations[id];
        needed[id].extend(fields(&relation.filters));
        let mut read = needed[id].clone();
        let of_needed =
            |columns: &[Computed]| fields(columns.iter().filter(|it| read.contains(&it.name)).map(|it| &it.value));
        let more = match &relation.kind {
            RelationKind::Scan(..) | RelationKind::Union => Vec::new(),
            RelationKind::Extend(columns) | RelationKind::Select(columns) => of_needed(columns),
            RelationKind::Unnest(list) => fields([&list.value]),
            RelationKind::Windows(Windows { time, keys, .. }) => keys.iter().chain([time]).cloned().collect(),
            RelationKind::Group { keys, aggregates } => {
                [fields(keys.iter().map(|it| &it.value)), of_needed(aggregates)].concat()
            }
            RelationKind::Join { conditions, .. } | RelationKind::AsOf { conditions, .. } => fields(conditions),
            RelationKind::Over(by, added) => added.iter().flat_map(read_by).chain(sorted_by(by)).collect(),
            RelationKind::Rank { by, .. } => sorted_by(by),
        };
        read.extend(more);
        for input in &relation.inputs {
            needed[*input].extend(read.iter().filter(|name| graph.gives(*input, name)).cloned());
        }
    }
    needed
}
