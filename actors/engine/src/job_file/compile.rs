//! Compiles the operators of a plan, in their order, into a pipeline.

use std::collections::BTreeMap;

use keyweir_behaviours::expression::RowLayout;
use keyweir_behaviours::query::{OP, TICK};
use keyweir_connectors::Guarantee;
use keyweir_connectors::location::Location;
use keyweir_plan::operators::{Operator, OperatorId, OperatorKind};
use keyweir_plan::{OperatorInfo, Plan, SpannedError, SpannedErrors};
use keyweir_state::Row;

use super::operators;
use crate::access::{Access, Paths, Redacted};
use crate::connectors::{Connectors, GuaranteeText, JobConnectors};
use crate::pipeline::steps;
use crate::{Pipeline, Stream};

/// The pipeline of a stored plan, whose connectors have these `paths` and this `access`.
pub(crate) fn compile_plan(
    plan: &Plan,
    paths: Paths,
    access: Access,
    own: Connectors,
) -> Result<Pipeline, SpannedErrors> {
    Ok(compile(plan, &mut JobConnectors::of(plan, paths, access, own)?)?.0)
}

/// The pipeline, and lines that show what each operator does, gives and keeps.
pub(super) fn compile(plan: &Plan, connectors: &mut JobConnectors) -> Result<(Pipeline, Vec<String>), SpannedErrors> {
    let pipeline = connectors.rejects.take().into_iter().fold(Pipeline::of(plan.clone()), Pipeline::rejects);
    let context = &mut connectors.context;
    let folder = plan.options.backups.as_ref().map(|it| {
        let s3 = context.s3(std::slice::from_ref(&it.to), None)?;
        context.paths.locate(&it.to).map(|path| Location::new(path).s3(s3))
    });
    let pipeline = pipeline.backing_up_to(folder.transpose()?);
    let (mut sources, mut sinks) = (connectors.sources.iter(), connectors.sinks.iter());
    let (secrets, mut edges) = (&connectors.context.secrets, Edges::new(plan));
    let mut outline = Vec::new();
    for (operator, info) in plan.operators.iter().zip(plan.explain().operators) {
        let (definition, from) = (format!("{} {}", info.type_name, operator.kind.value), plan.inputs_of(operator));
        let line = match &*operator.kind {
            OperatorKind::Opaque => return Err(operator.kind.flaw("this release can't read the job's file").into()),
            OperatorKind::Source(source) => {
                let connector = sources.next().expect("each was read");
                let (input, changes) = (connector.read(&pipeline, &source.fields, secrets), connector.changes.clone());
                edges.give(operator, operators::source(source, input, operator.rows_stage().zip(changes)));
                let lag = source.timing.lag.map_or(", nothing is late".to_owned(), |lag| format!(", lag {lag}"));
                let (lag, promise) = (if source.timing.is_timed { &lag } else { "" }, connector.promise());
                check_promise(plan, operator, promise)?;
                format!("{} {}{lag}; {}", info.type_name, connector.describe(), promise.to_read())
            }
            OperatorKind::Sink(sink) => {
                let (connector, layout) = (sinks.next().expect("each was read"), operator.input.clone());
                let (upserts, mut columns) = (operator.upserts(), layout.columns());
                if let (Some(_), Some(columns)) = (&upserts, &mut columns) {
                    columns.retain(|column| ![OP, TICK].contains(column));
                }
                let writer = Redacted::new(connector.connect(columns, &operator.output, sink.key.as_ref())?, secrets);
                let (promise, key) =
                    (GuaranteeText::of_sink(&writer), sink.key.as_ref().map(|key| format!(", keyed {key}")));
                match upserts {
                    Some(upserts) => steps::upserts(&upserts, layout, edges.take(operator))?.write_changes(writer),
                    None => edges.take(operator).map(move |row| layout.record(row)).write(writer),
                }
                check_promise(plan, operator, promise)?;
                format!("{}{}; reads {from}; {promise}", connector.description, key.unwrap_or_default())
            }
            OperatorKind::Table(table) => {
                operators::table(table, operator, edges.take(operator))?;
                format!("{definition}; reads {from}; {}", GuaranteeText::EXACTLY_ONCE)
            }
            OperatorKind::Query(query) => {
                let tables = if query.merges_inputs() {
                    vec![(edges.take(operator), &operator.input)]
                } else {
                    edges.take_each(operator)
                };
                edges.give(operator, steps::answer(query, tables).map_err(|error| operator.kind.flaw(error))?);
                format!("{definition}; reads {from}")
            }
            _ => {
                let rows = operators::stage(operator, edges.take(operator))?;
                edges.give(operator, rows);
                format!("{definition}; reads {from}")
            }
        };
        outline.push(format!("{}: {line}", operator.label));
        outline.extend(details(operator, &info));
    }
    Ok((pipeline, outline))
}

fn details(operator: &Operator, info: &OperatorInfo) -> Vec<String> {
    let columns = info.columns.iter().map(|column| format!("`{}` {}", column.name, column.type_name));
    let columns: Vec<_> = columns.chain(info.has_other_fields.then(|| "any other field".to_owned())).collect();
    let is_news = !matches!(
        *operator.kind,
        OperatorKind::Filter(_) | OperatorKind::Distinct(_) | OperatorKind::Sink(_) | OperatorKind::Table(_)
    );
    let gives = (is_news && !info.columns.is_empty()).then(|| format!("    gives {}", columns.join(", ")));
    gives.into_iter().chain(info.state.iter().map(|part| format!("    keeps {}", part.meaning))).collect()
}

fn check_promise(
    plan: &Plan,
    end: &Operator,
    GuaranteeText { guarantee, .. }: GuaranteeText,
) -> Result<(), SpannedError> {
    if guarantee == Guarantee::ExactlyOnce || !plan.options.needs_exactly_once {
        return Ok(());
    }
    let problem = format!("the job asks for exactly-once, but {} gives {guarantee}", end.label);
    Err(end.kind.flaw(problem).hint("use another type, such as `file` or `table`, or drop `guarantee`"))
}

/// The streams that operators have given, until their last readers take them.
struct Edges<'a> {
    plan: &'a Plan,
    streams: BTreeMap<&'a OperatorId, Stream<Row>>,
}

impl<'a> Edges<'a> {
    fn new(plan: &'a Plan) -> Self {
        Self { plan, streams: BTreeMap::new() }
    }

    fn give(&mut self, operator: &'a Operator, rows: Stream<Row>) {
        self.streams.insert(&operator.id, rows);
    }

    /// The rows of each operator that `reader` reads, with their layout.
    fn take_each(&mut self, reader: &Operator) -> Vec<(Stream<Row>, &'a RowLayout)> {
        let inputs = reader.inputs.iter().map(|id| {
            let is_last =
                self.plan.operators.iter().rfind(|it| it.inputs.contains(id)).is_some_and(|it| it.id == reader.id);
            let rows = if is_last { self.streams.remove(id) } else { self.streams.get_mut(id).map(Stream::branch) };
            let (rows, input) = rows.zip(self.plan.operator(id)).expect("an operator comes after all that it reads");
            (rows, &input.output.layout)
        });
        inputs.collect()
    }

    /// The rows of all that `reader` reads, in its own layout.
    fn take(&mut self, reader: &Operator) -> Stream<Row> {
        let converted = |(rows, layout): (Stream<Row>, &RowLayout)| {
            if *layout == reader.input { rows } else { rows.map(layout.converter(&reader.input)) }
        };
        let inputs = self.take_each(reader).into_iter().map(converted);
        inputs.reduce(Stream::merge).expect("every stage and sink reads something")
    }
}
