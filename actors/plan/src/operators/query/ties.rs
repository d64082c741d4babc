//! Breaks the ties of rankings whose rows may be deleted, and so come in no fixed order, by their places in the input.

use keyweir_behaviours::expression::{ColumnType, Expression, Term};
use keyweir_behaviours::query::Ranking;

use super::finality::Facts;
use super::relation::{Computed, RelationGraph, RelationId, RelationKind, SortColumn, field};
use super::steps::PLACE;
use crate::Schema;

/// A subquery that is joined to itself doubles them.
const MAX_PLACES: usize = 8;

pub(super) fn break_ties(graph: &mut RelationGraph, facts: &[Facts], tables: &[&Schema]) {
    for id in 0..facts.len() {
        let (kind, inputs) = (&graph.relations[id].kind, &graph.relations[id].inputs);
        if matches!(kind, RelationKind::Rank { ranking: Ranking::RowNumber, .. }) && facts[inputs[0]].is_updating {
            let places = places(graph, inputs[0], tables);
            if let RelationKind::Rank { by, .. } = &mut graph.relations[id].kind {
                by.order.extend(places.into_iter().map(|name| SortColumn { name, direction: Default::default() }));
            }
        }
    }
}

/// The columns with the places of the rows that make up a row of `id`. A group and a changelog's row have none.
fn places(graph: &mut RelationGraph, id: RelationId, tables: &[&Schema]) -> Vec<String> {
    let inputs = graph.relations[id].inputs.clone();
    let values = match &graph.relations[id].kind {
        RelationKind::Scan(table, _) if tables[*table].time.changes.is_none() => vec![field(PLACE)],
        RelationKind::Scan(..) | RelationKind::Group { .. } => return Vec::new(),
        RelationKind::Select(columns) if !own_places(columns).is_empty() => return own_places(columns),
        RelationKind::Select(_) => places(graph, inputs[0], tables).iter().map(|it| field(it)).collect(),
        RelationKind::Union => {
            if let RelationKind::Select(columns) = &graph.relations[inputs[0]].kind
                && let known @ [_] = &own_places(columns)[..]
            {
                return known.to_vec();
            }
            // Each side is a `Select`, and both give their first place one name.
            let name = graph.column(PLACE, ColumnType::Bytes);
            for side in inputs {
                let first =
                    places(graph, graph.relations[side].inputs[0], tables).first().map_or(Term::NULL, |it| field(it));
                add(graph, side, &name, first);
            }
            return vec![name];
        }
        RelationKind::Join { kind, .. } if !kind.gives_pairs() => return places(graph, inputs[0], tables),
        _ => return inputs.into_iter().flat_map(|input| places(graph, input, tables)).collect(),
    };
    let column = |value| {
        let name = graph.column(PLACE, ColumnType::Bytes);
        add(graph, id, &name, value);
        name
    };
    values.into_iter().take(MAX_PLACES).map(column).collect()
}

fn own_places(columns: &[Computed]) -> Vec<String> {
    columns.iter().map(|it| &it.name).filter(|name| name.starts_with(PLACE)).cloned().collect()
}

fn add(graph: &mut RelationGraph, id: RelationId, name: &str, value: Term) {
    if let RelationKind::Scan(_, columns) | RelationKind::Select(columns) = &mut graph.relations[id].kind {
        columns.push(Computed { name: name.to_owned(), value: Expression::new(value, "place") });
    }
}
