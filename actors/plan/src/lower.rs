//! Reads a job file into a plan.
//!
//! Each table is first read by itself. Then the tables are joined into a graph, the fields that each one needs are
//! traced back to the sources, and the operators are checked in order against the rows that they will get.

use keyweir_behaviours::expression::suggest;

use crate::graph::{Graph, Vertex};
use crate::operators::{
    Connector, JobFacts, Operator, OperatorDefinition, OperatorId, OperatorKind, Role, STAGES, SinkOperator,
    SourceFacts, SourceOperator, TableSink, is_engines_name,
};
use crate::settings::{Located, Section, SettingsTable};
use crate::{Demand, Options, Plan, Schema, SpannedError, SpannedErrors};

const REJECTS_KEYS: [&str; 2] = ["rejects", "replace_rejects"];
const TOP_KEYS: &[&str] = &[
    "name",
    "key_groups",
    "copies",
    "min_copies",
    "rejects",
    "replace_rejects",
    "strict",
    "guarantee",
    "snapshot",
    "history",
    "backup",
];
/// Keeps the work of checking a file small, whoever sent it.
const MAX_PARTS: usize = 200;

/// The connectors that there are. It checks their settings, and says what the plan must know of each.
pub trait Catalogue {
    /// The types of source or of sink. With `None`, any type and any key is taken on trust.
    fn types(&self, role: Role) -> Option<Types>;
    /// Reads the file for the rejects of the job with this name, if `top` has one.
    fn begin(&mut self, job: &str, top: &Section<'_>) -> Result<(), SpannedErrors>;
    /// Reads the next source.
    fn source(&mut self, type_name: &str, section: &Section<'_>) -> Result<SourceFacts, SpannedErrors>;
    /// Reads the next sink.
    fn sink(&mut self, type_name: &str, section: &Section<'_>) -> Result<SinkFacts, SpannedErrors>;
    /// Checks the connectors against each other.
    fn finish(&mut self) -> Result<(), SpannedErrors>;
}

/// The types of one role.
#[derive(Default)]
pub struct Types {
    /// The keys that every type has.
    pub keys: Vec<&'static str>,
    /// Those that can be used.
    pub built: Vec<TableType>,
    /// Those that a build has only with the cargo feature of the same name.
    pub unbuilt: Vec<&'static str>,
}

/// One `type`.
pub struct TableType {
    /// Its name.
    pub name: &'static str,
    /// Its own keys.
    pub keys: &'static [&'static str],
}

/// What the plan must know of a sink.
pub struct SinkFacts {
    /// Whether it lists its columns once, as a CSV file does.
    pub fixes_columns: bool,
    /// Whether its `key` names the fields of each message's key.
    pub has_message_key: bool,
    /// Whether it can replace and delete rows by its `key`.
    pub can_upsert: bool,
}

/// The plan of the job file with this `text`, as yet without its stages. One that `is_changeable` may be updated.
pub fn lower(text: &str, catalogue: &mut dyn Catalogue, is_changeable: bool) -> Result<Plan, SpannedErrors> {
    let document = SettingsTable::parse(text)?;
    let (top, mut flaws) = (Section::top(&document), SpannedErrors::default());
    let header = flaws.note(read_header(&top));
    flaws.note(catalogue.begin(header.as_ref().map_or("", |plan| &plan.name), &top));
    let mut reader =
        JobReader { catalogue, context: JobFacts { is_changeable, has_endless_input: false }, parts: Vec::new() };
    for role in [Role::Source, Role::Stage, Role::Sink] {
        for (number, section) in (1..).zip(flaws.note(top.sections(role.word(), role.word())).unwrap_or_default()) {
            flaws.note(reader.read(role, number, section));
        }
    }
    flaws.note(reader.catalogue.finish());
    flaws.check()?;
    let rejects_file = document.only(|key| REJECTS_KEYS.contains(&key));
    Ok(Plan { operators: join(reader.parts)?, rejects_file, ..header.expect("there was no flaw") })
}

fn read_header(top: &Section<'_>) -> Result<Plan, SpannedErrors> {
    top.allow_only(&[TOP_KEYS, &["source", "stage", "sink"]].concat(), |key| {
        (key == "rule").then(|| "a rule starts with [[stage.rule]], below its stage".to_owned())
    })?;
    let name = top.require("name", "\"candles\"", Section::name)?.value;
    Ok(Plan { name, options: Options::read(top)?, ..Plan::default() })
}

/// A source, a stage or a sink, read from its table.
struct ReadOperator {
    vertex: Vertex,
    kind: OperatorKind,
}

struct JobReader<'a> {
    catalogue: &'a mut dyn Catalogue,
    context: JobFacts,
    parts: Vec<ReadOperator>,
}

impl JobReader<'_> {
    fn types(&self, role: Role) -> Option<Types> {
        let mut types = if role == Role::Stage { Types::default() } else { self.catalogue.types(role)? };
        match role {
            Role::Source => types.keys.extend(SourceOperator::KEYS),
            Role::Stage => {
                types.built.extend(STAGES.iter().map(|stage| TableType { name: stage.name, keys: stage.keys }))
            }
            Role::Sink => types.built.push(TableType { name: TableSink::TYPE, keys: &["key", "expire"] }),
        }
        types.keys.extend(SinkOperator::KEYS.iter().filter(|_| role != Role::Source));
        Some(types)
    }

    fn read(&mut self, role: Role, number: usize, mut section: Section<'_>) -> Result<(), SpannedErrors> {
        let example = if role == Role::Stage { "\"filter\"" } else { "\"file\"" };
        let type_name = section.require("type", example, Section::text)?;
        section.title = format!("a `{}` {}", type_name.value, role.word());
        self.types(role).map_or(Ok(()), |types| types.check(role, &type_name, &section))?;
        let (header, name, from) = (section.span.clone(), section.name("name")?, section.names("from")?);
        // A `table` source may be given its table by `name`.
        let connector = |read: &[&str]| Connector {
            type_name: type_name.value.clone(),
            settings: section.settings().only(|key| !read.contains(&key) || role == Role::Source && key == "name"),
        };
        let kind = match role {
            Role::Source => {
                let facts = self.catalogue.source(&type_name, &section)?;
                self.context.has_endless_input |= facts.is_endless;
                OperatorKind::Source(SourceOperator::read(&section, connector(SourceOperator::KEYS), facts)?)
            }
            Role::Stage => {
                let stage = STAGES.iter().find(|stage| stage.name == type_name.value).expect("its type was checked");
                (stage.read)(&section, self.context)?
            }
            Role::Sink if type_name.value == TableSink::TYPE => OperatorKind::Table(TableSink::read(&section)?),
            Role::Sink => {
                let SinkFacts { fixes_columns, has_message_key, can_upsert } =
                    self.catalogue.sink(&type_name, &section)?;
                let key = if has_message_key || can_upsert { SinkOperator::key(&section)? } else { None };
                let (row_key, key) = (key.clone().filter(|_| can_upsert), key.filter(|_| has_message_key));
                let connector = connector(SinkOperator::KEYS);
                OperatorKind::Sink(SinkOperator { connector, key, row_key, fixes_columns })
            }
        };
        let tables = if let OperatorKind::Query(query) = &kind { query.from() } else { None };
        let from = tables.map(|names| names.with(names.iter().map(|name| self.table_name(name)).collect())).or(from);
        self.parts.push(ReadOperator { vertex: Vertex { role, number, header, name, from }, kind });
        Ok(())
    }

    /// A query may call a source by its `path`.
    fn table_name(&self, name: &Located<String>) -> Located<String> {
        let has_path = |part: &&ReadOperator| {
            part.kind.connector().and_then(|connector| connector.settings.text("path")) == Some(name.as_str())
        };
        let source = self.parts.iter().find(has_path).and_then(|part| part.vertex.name.as_ref());
        let is_known = self.parts.iter().any(|part| part.vertex.is_named(name));
        source.filter(|_| !is_known).map_or_else(|| name.clone(), |own| name.with(own.value.clone()))
    }
}

impl Types {
    /// Refuses a `section` whose type, or any of whose keys, is unknown.
    fn check(&self, role: Role, type_name: &Located<String>, section: &Section<'_>) -> Result<(), SpannedErrors> {
        let (word, name) = (role.word(), &type_name.value);
        let flaw = match self.built.iter().find(|known| known.name == name) {
            Some(known) => {
                return section.allow_only(&[known.keys, &self.keys].concat(), |key| self.home_of(key, role));
            }
            None if self.unbuilt.contains(&name.as_str()) => type_name
                .flaw(format_args!("this build of Keyweir has no `{name}` {word}"))
                .hint(format_args!("build `keyweir` with its cargo feature `{name}`")),
            None => type_name
                .flaw(format_args!("`{name}` is not a type of {word}"))
                .hint(suggest(name, self.built.iter().map(|known| known.name))),
        };
        Err(flaw.into())
    }

    /// Where a key belongs that is right elsewhere.
    fn home_of(&self, key: &str, role: Role) -> Option<String> {
        if TOP_KEYS.contains(&key) {
            return Some("it belongs at the top of the file, above the first [[...]]".to_owned());
        }
        let homes: Vec<_> = self.built.iter().filter(|known| known.keys.contains(&key)).map(|it| it.name).collect();
        (!homes.is_empty()).then(|| format!("it belongs to a {} of type `{}`", role.word(), homes.join("` or `")))
    }
}

fn check_counts(vertices: &[&Vertex]) -> Result<(), SpannedError> {
    let (has, last) =
        (|role| vertices.iter().any(|it| it.role == role), vertices.last().map_or(0..0, |it| it.header.clone()));
    if !has(Role::Source) {
        Err(SpannedError::new(&(0..0), "the job has no source").hint("add a [[source]] with a `type` and a `path`"))
    } else if !has(Role::Sink) {
        Err(SpannedError::new(&last, "the job has no sink").hint("add a [[sink]], such as one with type = \"stdout\""))
    } else if vertices.len() > MAX_PARTS {
        let problem = format!("a job has at most {MAX_PARTS} sources, stages and sinks");
        Err(SpannedError::new(&last, problem).hint("split it into several jobs"))
    } else {
        Ok(())
    }
}

/// The operators of `parts`, each after all that it reads.
fn join(mut parts: Vec<ReadOperator>) -> Result<Vec<Operator>, SpannedErrors> {
    let vertices: Vec<_> = parts.iter().map(|part| &part.vertex).collect();
    check_counts(&vertices)?;
    let graph = Graph::new(&vertices)?;
    let may_change = |kind: &_| {
        matches!(kind, OperatorKind::Query(_) | OperatorKind::Source(SourceOperator { has_changes: true, .. }))
    };
    if parts.iter().any(|part| may_change(&part.kind)) {
        plan_queries(&mut parts, &graph)?;
    }
    let demands = trace_demands(&mut parts, &graph)?;
    let mut ids: Vec<OperatorId> = Vec::new();
    for ReadOperator { vertex, kind } in &parts {
        let name = vertex.name.as_ref().map(|name| name.as_str());
        ids.push(OperatorId::new(vertex.role, name, kind.type_name(), &Vec::from_iter(&ids)));
    }
    let (mut outputs, mut operators, mut flaws) = (vec![None; parts.len()], Vec::new(), SpannedErrors::default());
    for &index in &graph.order {
        let (ReadOperator { vertex, kind }, inputs) = (&parts[index], &graph.inputs[index]);
        // A stage that is wrong has no rows, and nothing can be said of those after it.
        let Some(given) = inputs.iter().map(|input| outputs[*input].as_ref()).collect::<Option<Vec<_>>>() else {
            continue;
        };
        let input = if given.is_empty() { Schema::default() } else { Schema::merged(&given, &demands[index]) };
        let Some(output) = flaws.note(output_of(kind, &input)) else { continue };
        outputs[index] = Some(output.clone());
        operators.push(Operator {
            id: ids[index].clone(),
            name: vertex.name.as_ref().map_or_else(|| vertex.label(), |name| name.value.clone()),
            label: vertex.label(),
            role: vertex.role,
            kind: Located { value: kind.clone(), span: vertex.header.clone() },
            inputs: inputs.iter().map(|input| ids[*input].clone()).collect(),
            input: input.layout,
            output,
            stage: stage_name(&parts, index),
        });
    }
    flaws.check().map(|()| operators)
}

fn output_of(kind: &OperatorKind, input: &Schema) -> Result<Schema, SpannedError> {
    let logic = kind.logic().expect("a job file has no opaque operator");
    let mut output = logic.output(input)?;
    output.time = if matches!(kind, OperatorKind::Sink(_) | OperatorKind::Table(_)) {
        input.time.clone()
    } else {
        logic.time(&input.time)
    };
    Ok(output)
}

/// A query must know its tables before it can say what it reads of them. So each is planned as if sources read every field.
fn plan_queries(parts: &mut [ReadOperator], graph: &Graph) -> Result<(), SpannedError> {
    let (mut outputs, every_field) = (vec![Schema::default(); parts.len()], Demand::whole_record());
    for &index in &graph.order {
        let (stage, ReadOperator { vertex, kind }) = (stage_name(parts, index), &mut parts[index]);
        let tables: Vec<_> = graph.inputs[index].iter().map(|input| &outputs[*input]).collect();
        let input = if tables.is_empty() { Schema::default() } else { Schema::merged(&tables, &every_field) };
        let refusal = |problem: &str| SpannedError::new(&vertex.header, format_args!("{} {problem}", vertex.label()));
        let has_changes = input.time.changes.is_some();
        match kind {
            OperatorKind::Source(source) => source.fields = source.demand(&every_field),
            OperatorKind::Query(query) if !query.merges_inputs() => query.plan(&stage.unwrap_or_default(), &tables)?,
            _ if has_changes && tables.iter().any(|table| table.time.changes.is_none()) => {
                return Err(
                    refusal("would mix changes with plain rows").hint("join them with UNION ALL in a `sql` stage")
                );
            }
            OperatorKind::Map(map) if has_changes => map.pass_changes_on(),
            OperatorKind::Aggregate(_)
            | OperatorKind::Distinct(_)
            | OperatorKind::Rules(_)
            | OperatorKind::Query(_)
                if has_changes =>
            {
                return Err(refusal("can't read an updating answer or a changing table, whose rows may be deleted")
                    .hint("use a `sql` stage, or emit = \"end\""));
            }
            OperatorKind::Query(query) => query.plan(&stage.unwrap_or_default(), &[&input])?,
            _ => {}
        }
        outputs[index] = output_of(kind, &input)?;
    }
    Ok(())
}

/// What each part needs of its input. A source is told what to read, and rules whether their columns are fixed.
fn trace_demands(parts: &mut [ReadOperator], graph: &Graph) -> Result<Vec<Demand>, SpannedError> {
    let mut demands = vec![Demand::default(); parts.len()];
    for &index in graph.order.iter().rev() {
        let (kind, of_output) = (&mut parts[index].kind, std::mem::take(&mut demands[index]));
        let demand = kind.logic().map(|logic| logic.demand(&of_output)).unwrap_or_default();
        match kind {
            OperatorKind::Source(source) => source.fields = demand.clone(),
            OperatorKind::Rules(rules) => rules.fixes_columns = of_output.fixes_columns,
            OperatorKind::Query(query) => query.check_columns(&of_output)?,
            _ => {}
        }
        for (table, input) in graph.inputs[index].iter().enumerate() {
            let own = if let OperatorKind::Query(query) = kind { query.demand_of(table) } else { demand.clone() };
            demands[*input] = own.and(&demands[*input]);
        }
        demands[index] = demand;
    }
    Ok(demands)
}

/// The name of the stage that holds a part's state. There a table is a stage too, so one that has a table's name gives way.
fn stage_name(parts: &[ReadOperator], index: usize) -> Option<String> {
    let ReadOperator { vertex, kind } = &parts[index];
    let name = vertex.name.as_ref().map_or("", |name| name.as_str());
    let is_tables = |part: &ReadOperator| matches!(part.kind, OperatorKind::Table(_)) && part.vertex.is_named(name);
    Some(match kind {
        OperatorKind::Filter(_) | OperatorKind::Map(_) => return None,
        OperatorKind::Query(query) if !query.steps.is_empty() && query.steps.iter().all(|it| it.stage.is_none()) => {
            return None;
        }
        OperatorKind::Source(_) => format!("source {}", vertex.number),
        OperatorKind::Sink(_) => {
            format!("sink {}", parts[..=index].iter().filter(|it| matches!(it.kind, OperatorKind::Sink(_))).count())
        }
        OperatorKind::Table(_) => name.to_owned(),
        _ if is_engines_name(name) || parts.iter().any(is_tables) => format!("stage/{name}"),
        _ => name.to_owned(),
    })
}
