//! What each step of a query does to a stream of changes.

use keyweir_behaviours::expression::{Condition, ExpressionError, Projection, RowLayout};
use keyweir_behaviours::query::{self, Bound, Flush, OP, Packed, TICK, items_of, signed, times_of};
use keyweir_behaviours::{Behaviour, Change, Side};
use keyweir_plan::SpannedError;
use keyweir_plan::operators::{EarlierAnswer, PLACE, QueryOperator, STAMP, Step, StepKind, Upserts};
use keyweir_state::{Row, Value};

use super::{Stream, aggregate};

type Changes = Stream<Change<Row>>;

/// Streams, each of which is handed over whole to its last reader.
struct Outlets<T>(Vec<(Option<Stream<T>>, usize)>);

impl<T: Clone + Send + 'static> Outlets<T> {
    fn take(&mut self, index: usize) -> Stream<T> {
        let (stream, readers) = &mut self.0[index];
        *readers -= 1;
        if *readers == 0 { stream.take() } else { stream.as_mut().map(Stream::branch) }
            .expect("its readers were counted")
    }
}

/// The answer to `query`, from the rows and the layout of each of its tables.
pub(crate) fn answer(
    query: &QueryOperator,
    tables: Vec<(Stream<Row>, &RowLayout)>,
) -> Result<Stream<Row>, ExpressionError> {
    let steps = &query.steps;
    let scans =
        |index| steps.iter().filter(|it| matches!(it.kind, StepKind::Read { table, .. } if table == index)).count();
    let (tables, layouts): (Vec<_>, Vec<_>) =
        tables.into_iter().enumerate().map(|(index, (rows, layout))| ((Some(rows), scans(index)), layout)).unzip();
    let (mut tables, mut made) = (Outlets(tables), Outlets(Vec::new()));
    let mut earlier_answer = None;
    for (index, step) in steps.iter().enumerate() {
        let mut changes = match &step.kind {
            StepKind::Read { table, select, is_changelog } => {
                let layout = layouts[*table].clone().with_slot(STAMP).with_slot(PLACE);
                let rows = tables.take(*table).plainly(Some, |rows| rows.stamped(select.fields().contains(&PLACE)));
                let changes = match is_changelog {
                    true => rows.map(signed(&layout)),
                    false => rows.plainly(Some, |rows| rows.map(Change::Insert)),
                };
                project(changes, Projection::new(select, &layout)?)
            }
            StepKind::Changelog(_) if let (None, Flush::EachTick(tick)) = (&step.stage, step.schedule.flush) => {
                made.take(step.inputs[0]).into_changelog(tick)
            }
            StepKind::Changelog(changelog) => {
                let (changes, layout) = (made.take(step.inputs[0]), &steps[step.inputs[0]].layout);
                let Bound { behaviour, layout: given, .. } = changelog.bind(layout, step.schedule)?;
                let changes = marked(changes, query.earlier_columns.len());
                let changes = earlier_answer.take().into_iter().fold(changes, Stream::merge);
                let rows = changes
                    .map(|it| it.with(Packed::of(&it.row()[..])))
                    .unkeyed()
                    .process(step.stage.as_deref().unwrap_or_default(), behaviour);
                let (is_prompt, deletion) = (step.schedule.flush == Flush::EachBatch, Value::from("delete"));
                let rows = rows.with_whole_updates(move |it| is_prompt && it.row()[0] == deletion);
                with_own_columns(rows, &query.earlier_columns, &given)
            }
            _ => run(step, step.inputs.iter().map(|input| (made.take(*input), &steps[*input].layout)).collect())?,
        };
        if let Some(earlier) = query.earlier.as_ref().filter(|earlier| earlier.step == index) {
            let rows;
            [rows, changes] = changes.split(query::is_earlier);
            earlier_answer = Some(earlier_rows(earlier, rows)?);
        }
        let readers = steps.iter().flat_map(|it| &it.inputs).filter(|input| **input == index).count();
        made.0.push((Some(changes), readers.max(1)));
    }
    // A table that only an unused `WITH` names is still read to its end.
    let unread = tables.0.into_iter().filter_map(|(rows, _)| rows).map(|rows| rows.filter(|_| false));
    Ok(unread.fold(made.take(steps.len() - 1).map(Change::into_row), Stream::merge))
}

/// The changes of the answer from before an edit, from those of the step that gives its rows again.
fn earlier_rows(earlier: &EarlierAnswer, rows: Changes) -> Result<Changes, ExpressionError> {
    let (mut layout, width) = (&earlier.layout, earlier.layout.names().len());
    let mut changes = rows.map(move |change| change.map(|row| row[..width].iter().cloned().collect()));
    for step in &earlier.steps {
        changes = run(step, vec![(changes, std::mem::replace(&mut layout, &step.layout))])?;
    }
    Ok(marked(changes, earlier.columns))
}

/// Ends each row with the number of its list of columns, unless that is the query's first.
fn marked(changes: Changes, columns: usize) -> Changes {
    let mark = columns_mark(columns);
    if columns == 0 { changes } else { changes.map(move |change| change.map(|row| extended(&row, [mark.clone()]))) }
}

/// It starts with a code that Unicode keeps out of text.
fn columns_mark(columns: usize) -> Value {
    format!("\u{ffff}columns {columns}").as_str().into()
}

/// Turns a changelog's [marked] rows into those of `layout`, each followed by a record of the columns that it has.
fn with_own_columns(changes: Changes, earlier: &[Vec<String>], layout: &RowLayout) -> Changes {
    if earlier.is_empty() {
        return changes;
    }
    let wanted = layout.clone().with_slot(RowLayout::WHOLE);
    let layouts = earlier.iter().map(RowLayout::new).chain([layout.clone()]);
    let lists: Vec<_> = layouts.enumerate().map(|(at, it)| (columns_mark(at), it.converter(&wanted))).collect();
    changes.map(move |change| {
        change.map(|row| lists.iter().find(|(mark, _)| row.last() == Some(mark)).unwrap_or(&lists[0]).1(row))
    })
}

/// Each key's record as it changes, from the rows of a changelog.
pub(crate) fn upserts(
    Upserts { key, stage, schedule }: &Upserts<'_>,
    layout: RowLayout,
    rows: Stream<Row>,
) -> Result<Stream<Change<Value>>, SpannedError> {
    let (key, sign) = (key.bind(&RowLayout::open([RowLayout::WHOLE]))?, signed(&layout));
    let whole = move |row| match layout.record(row) {
        Value::Object(fields) => {
            Value::Object(fields.into_iter().filter(|(name, _)| name != OP && name != TICK).collect())
        }
        other => other,
    };
    let records = rows.map(sign).map(move |change| change.map(|row| Row::from_iter([whole(row)])));
    let changes = records.try_key_with(move |change| key.key(change.row())).process(stage, query::upserts(*schedule));
    Ok(changes.map(|change| change.map(|mut row| std::mem::take(&mut row[0]))))
}

fn project(changes: Changes, projection: Projection) -> Changes {
    let plain = projection.clone();
    let apply = move |change: Change<Row>| Ok(change.with(()).with(projection.consume(change.into_row())?));
    changes.plainly(|rows| rows.projected(&plain), |changes| changes.try_map(apply))
}

fn extended(row: &Row, more: impl IntoIterator<Item = Value>) -> Row {
    row.iter().cloned().chain(more).collect()
}

fn run(step: &Step, mut inputs: Vec<(Changes, &RowLayout)>) -> Result<Changes, ExpressionError> {
    let (name, schedule) = (step.stage.as_deref().unwrap_or_default(), step.schedule);
    let (changes, layout) = inputs.remove(0);
    let results = match (&step.kind, inputs.pop()) {
        (StepKind::Filter(condition), _) => changes.where_rows(Condition::new(condition, layout)?, Change::row),
        (StepKind::Project(select), _) => project(changes, Projection::new(select, layout)?),
        (StepKind::Unnest(list), _) => {
            let items = items_of(list, layout)?;
            changes.try_flat_map_rows(move |row| {
                Ok(items(row)?.into_iter().map(|item| extended(row, [item])).collect::<Vec<_>>())
            })
        }
        (StepKind::Assign { time, windowing }, _) => {
            let (time, bounds) = (times_of(time, layout)?, windowing.sliding().expect("sessions are held").bounds());
            changes.try_flat_map_rows(move |row| match time(row)? {
                Some(time) => {
                    Ok(bounds(time)?.into_iter().map(|it| extended(row, [it.start.into(), it.end.into()])).collect())
                }
                None => Ok(vec![extended(row, [Value::Null, Value::Null])]),
            })
        }
        (StepKind::Windows(windows), _) => {
            let rows = changes.plainly(Some, |changes| changes.map(Change::into_row));
            let rows = aggregate(windows, name, windows.grouping(layout)?, rows);
            rows.map_err(ExpressionError::new)?.map(Change::Insert)
        }
        (StepKind::GroupBy(group), _) => unary(name, changes, group.bind(layout, schedule)?),
        (StepKind::Over(over), _) => unary(name, changes, over.bind(layout, schedule)?),
        (StepKind::Rank(rank), _) => unary(name, changes, rank.bind(layout, schedule)?),
        (StepKind::Hold(hold), _) => unary(name, changes, hold.bind(layout, schedule)?),
        (StepKind::Union, Some((others, _))) => changes.merge(others),
        (StepKind::Join(join), Some((right, other))) => {
            binary(name, [changes, right], join.bind([layout, other], schedule)?)
        }
        (StepKind::AsOf(join), Some((right, other))) => {
            binary(name, [changes, right], join.bind([layout, other], schedule)?)
        }
        (
            StepKind::Read { .. } | StepKind::Changelog(_) | StepKind::Union | StepKind::Join(_) | StepKind::AsOf(_),
            _,
        ) => {
            unreachable!("it has other inputs")
        }
    };
    Ok(if schedule.flush == Flush::EachBatch { results.with_whole_updates(Change::is_deletion) } else { results })
}

fn unary(
    name: &str,
    changes: Changes,
    bound: Bound<impl Behaviour<Event = Change<Packed>, Output = Change<Row>>>,
) -> Changes {
    let Bound { inputs: [keying], behaviour, .. } = bound;
    changes.keyed_by(keying).process(name, behaviour)
}

fn binary(
    name: &str,
    [left, right]: [Changes; 2],
    bound: Bound<impl Behaviour<Event = Side<Change<Packed>, Change<Packed>>, Output = Change<Row>>, 2>,
) -> Changes {
    let Bound { inputs: [left_keying, right_keying], behaviour, .. } = bound;
    left.keyed_by(left_keying).connect(right.keyed_by(right_keying)).process(name, behaviour)
}
