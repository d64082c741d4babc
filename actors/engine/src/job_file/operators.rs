//! What each operator of a plan does to a stream of rows, said through the builder that programs call.

use std::sync::Arc;

use keyweir_behaviours::builtin::Distinct;
use keyweir_behaviours::expression::RowLayout;
use keyweir_behaviours::rules::RulesReviser;
use keyweir_behaviours::rules::sql::SqlRules;
use keyweir_plan::SpannedError;
use keyweir_plan::operators::{self, KeyColumns, Operator, OperatorKind, RulesOperator, TableSink};
use keyweir_state::{Row, Span, Value};

use crate::pipeline::{aggregate, steps};
use crate::{Input, Keyed, Stream};

/// `changes` is the stage that keeps a changing table's rows, and the columns of their key.
pub(super) fn source(
    source: &operators::SourceOperator,
    mut input: Input<Row>,
    changes: Option<(String, Vec<String>)>,
) -> Stream<Row> {
    let timing = source.timing;
    input = timing.max_ahead.iter().fold(input, |input, limit| input.max_ahead(limit.to_duration()));
    input = timing.idle.iter().fold(input, |input, idle| input.idle(idle.to_duration()));
    input = if timing.advances_when_idle { input.advance_when_idle() } else { input };
    let rows =
        if timing.is_timed { input.source_time(timing.lag.map(Span::to_duration)) } else { input.arrival_time() };
    let rows = changes.into_iter().fold(rows, |rows, (stage, key)| {
        let spread = RowLayout::open([RowLayout::WHOLE]).converter(&source.fields.layout());
        let messages = rows.map(|mut row| (row.get(1).cloned().unwrap_or_default(), std::mem::take(&mut row[0])));
        messages.table_changes(&stage, key).logged().map(move |record| spread(Row::from_iter([record])))
    });
    source.casts().into_iter().fold(rows, |rows, casts| rows.try_map(move |row| casts.apply(row)))
}

pub(super) fn stage(operator: &Operator, rows: Stream<Row>) -> Result<Stream<Row>, SpannedError> {
    let (input, name) = (&operator.input, operator.stage.as_deref().unwrap_or_default());
    Ok(match &*operator.kind {
        OperatorKind::Filter(filter) => rows.where_rows(filter.bind(input)?, |row| row),
        OperatorKind::Map(map) => rows.select(map.bind(input)?),
        OperatorKind::Distinct(distinct) => {
            let (layout, slots, width) = (input.clone(), distinct.slots.clone(), input.names().len());
            let load = move |stored: &Row| slots.load(width, stored).cloned().collect::<Row>();
            let (shown, slots) = (load.clone(), distinct.slots.clone());
            let behaviour = Distinct::within(distinct.within).show_events_with(move |row| layout.record(shown(row)));
            let rows = keyed(rows, &distinct.key, input)?;
            if slots.has_moved() {
                let stored = rows.map(move |row| slots.stored(row.to_vec(), Value::Null).into_iter().collect());
                stored.process(name, behaviour).map(move |row| load(&row))
            } else {
                rows.process(name, behaviour)
            }
        }
        OperatorKind::Aggregate(it) => {
            aggregate(it, name, it.bind(input)?, rows).map_err(|problem| operator.kind.flaw(problem))?
        }
        OperatorKind::Rules(it) => rules(it, operator, rows)?,
        OperatorKind::Opaque
        | OperatorKind::Query(_)
        | OperatorKind::Source(_)
        | OperatorKind::Sink(_)
        | OperatorKind::Table(_) => {
            unreachable!("it is no stage with one input")
        }
    })
}

fn keyed(rows: Stream<Row>, key: &KeyColumns, layout: &RowLayout) -> Result<Keyed<Row>, SpannedError> {
    let key = key.bind(layout)?;
    Ok(if key.names().is_empty() { rows.unkeyed() } else { rows.try_key_with(move |row| key.key(row)) })
}

fn rules(rules: &RulesOperator, operator: &Operator, rows: Stream<Row>) -> Result<Stream<Row>, SpannedError> {
    let SqlRules { events, stage, .. } = rules.bind(&operator.input)?;
    let reviser = rules.is_changeable.then(|| {
        let (first, input) = (rules.clone(), operator.input.clone());
        let compile = move |revision: &[u8]| {
            let later = keyweir_state::codec::decode(revision).map_err(|error| error.to_string())?;
            first.bind_later(&later, &input).map(|rules| rules.stage)
        };
        Arc::new(RulesReviser { compile, in_arrival_order: rules.is_in_arrival_order }) as _
    });
    let events = if rules.is_changeable { events.unjudged() } else { events };
    let events = keyed(rows, &rules.key, &operator.input)?.try_map(move |row| events.event(row));
    let matches = events.revisable_stage(operator.stage.as_deref().unwrap_or_default(), stage, None, reviser);
    let spread = RowLayout::open([RowLayout::WHOLE]).converter(&operator.output.layout);
    Ok(matches.map(move |found| spread(Row::from_iter([found]))))
}

pub(super) fn table(table: &TableSink, operator: &Operator, rows: Stream<Row>) -> Result<(), SpannedError> {
    let (layout, writes_unix_ms) = (operator.input.clone(), table.writes_unix_ms);
    let spelt = move |mut record| {
        if writes_unix_ms {
            spell_times_as_unix_ms(&mut record);
        }
        record
    };
    let Some(upserts) = operator.upserts() else {
        let records = keyed(rows, &table.key, &operator.input)?.map(move |row| spelt(layout.record(row)));
        records.latest(&operator.name, table.expire, Some);
        return Ok(());
    };
    let key = table.key.bind(&RowLayout::open([RowLayout::WHOLE]))?;
    let changes =
        steps::upserts(&upserts, layout, rows)?.try_key_with(move |it| key.key(std::slice::from_ref(it.row())));
    changes.map(move |it| (!it.is_deletion()).then(|| spelt(it.into_row()))).latest(
        &operator.name,
        table.expire,
        |row| row,
    );
    Ok(())
}

fn spell_times_as_unix_ms(value: &mut Value) {
    match value {
        Value::Time(time) => *value = time.as_millis().into(),
        Value::List(items) => items.iter_mut().for_each(spell_times_as_unix_ms),
        Value::Object(fields) => fields.iter_mut().for_each(|(_, field)| spell_times_as_unix_ms(field)),
        _ => {}
    }
}
