//! Reads a whole job file, and builds its pipeline.

use keyweir_connectors::{Guarantee, Sink};
use toml::Spanned;
use toml::de::DeTable;

use super::concealed::Concealed;
use super::error::{Fault, Faults};
use super::flow::{Demand, Flow};
use super::graph::{Graph, Vertex};
use super::parts::{Part, Surroundings, is_engines_name};
use super::paths::Paths;
use super::permissions::Access;
use super::promise::Promise;
use super::secrets::Secrets;
use super::section::Section;
use super::sinks::{self, SinkPlan};
use super::sources::{self, SourcePlan};
use super::stages::{self, StagePlan};
use super::{Connectors, JobFile};
use crate::{Pipeline, Rejected};

pub(super) const TOP_KEYS: &[&str] = &[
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
];
/// Keeps the work of checking a file small, whoever sent it.
const MAX_PARTS: usize = 200;

fn parse(text: &str) -> Result<Spanned<DeTable<'_>>, Fault> {
    DeTable::parse(text).map_err(|error| {
        let hint = "text goes in quotes, and each source, stage and sink starts with its word in [[double brackets]]";
        Fault::new(&error.span().unwrap_or_default(), format_args!("this is not valid TOML: {}", error.message()))
            .hint(hint)
    })
}

/// The stages are those of `first`, if there is one.
pub(super) fn read(
    text: &str,
    first: Option<&str>,
    paths: Paths,
    access: Access,
    connectors: Connectors,
) -> Result<JobFile, Faults> {
    let (document, first) = (parse(text)?, first.map(parse).transpose()?);
    let (top, first) = (Section::top(document.get_ref()), Section::top(first.as_ref().unwrap_or(&document).get_ref()));
    let mut surroundings = Surroundings {
        #[cfg(feature = "kafka")]
        job: top.name("name").ok().flatten().map(|name| name.value).unwrap_or_default(),
        paths,
        secrets: Secrets::default(),
        access,
    };
    let mut faults = Faults::default();
    let header = faults.note(Header::read(&top, &mut surroundings));
    let sources = sources::CATALOGUE.read_all(&top, &mut surroundings, &mut faults);
    let stages = stages::CATALOGUE.read_all(&first, &mut surroundings, &mut faults);
    let sinks = sinks::CATALOGUE.read_all(&top, &mut surroundings, &mut faults);
    faults.note(surroundings.paths.check_clashes(&surroundings.secrets));
    faults.check()?;

    let header = header.expect("there was no fault");
    let mut parts = Parts { sources, stages, sinks };
    parts.check_counts()?;
    parts.sources.iter_mut().zip(connectors.sources).for_each(|(source, connect)| source.plan.replace_feed(connect));
    let replaceable = parts.sinks.iter_mut().filter_map(|sink| sink.plan.connector());
    replaceable.zip(connectors.sinks).for_each(|(own, connect)| *own = connect);
    let graph = Graph::new(&parts.vertices())?;
    parts.brief_stages(&graph);
    let writes_standard_output = parts.sinks.iter().any(|sink| sink.type_name == "stdout");
    let takes_requests = parts.sources.iter().any(|source| source.type_name == "http");
    let (name, pipeline) = (header.name, header.pipeline);
    let paths = surroundings.paths;
    let mut job = JobFile {
        name,
        pipeline,
        outline: Vec::new(),
        writes_standard_output,
        takes_requests,
        paths,
        inputs: Vec::new(),
    };
    parts.build(&graph, &surroundings.secrets, header.needs_exactly_once, &mut job)?;
    Ok(job)
}

/// The keys at the top of the file.
struct Header {
    name: String,
    pipeline: Pipeline,
    needs_exactly_once: bool,
}

impl Header {
    fn read(top: &Section<'_>, surroundings: &mut Surroundings) -> Result<Self, Faults> {
        top.allow_only(&[TOP_KEYS, &["source", "stage", "sink"]].concat(), |key| {
            (key == "rule").then(|| "a rule starts with [[stage.rule]], below its stage".to_owned())
        })?;
        let name = top.require("name", "\"candles\"", Section::name)?.value;
        let mut pipeline = super::retention::read(top, Pipeline::new(&name))?;
        if let Some(groups) = top.count("key_groups", 1..=4096)? {
            pipeline = pipeline.key_groups(groups.value);
        }
        let copies = super::copies::read(top)?;
        pipeline = pipeline.copies(copies.wanted);
        if let Some(least) = copies.stated_least {
            pipeline = pipeline.min_copies(least);
        }
        if top.flag("strict")? {
            pipeline = pipeline.strict();
        }
        let replaces_rejects = top.flag_or("replace_rejects", !surroundings.paths.is_confined())?;
        if let Some(path) = top.text("rejects")? {
            let path = surroundings.expand(&path)?;
            let file = surroundings.paths.output(&path)?.replace(replaces_rejects);
            let sink: Box<dyn Sink<Rejected>> =
                Box::new(file.replace_option("replace_rejects = true").encoding(sinks::json_lines()));
            pipeline = pipeline.rejects(Concealed::new(sink, &surroundings.secrets));
        }
        let needs_exactly_once = top.choice("guarantee", &["exactly-once", "at-least-once"])? == Some("exactly-once");
        Ok(Self { name, pipeline, needs_exactly_once })
    }
}

/// The tables of a file. In the graph the sources come first, then the stages, then the sinks.
struct Parts {
    sources: Vec<Part<SourcePlan>>,
    stages: Vec<Part<Box<dyn StagePlan>>>,
    sinks: Vec<Part<Box<dyn SinkPlan>>>,
}

enum AnyPart<'a> {
    Source(&'a Part<SourcePlan>),
    Stage(&'a Part<Box<dyn StagePlan>>),
    Sink(&'a Part<Box<dyn SinkPlan>>),
}

impl Parts {
    fn vertices(&self) -> Vec<&Vertex> {
        let (sources, stages) =
            (self.sources.iter().map(|part| &part.vertex), self.stages.iter().map(|part| &part.vertex));
        sources.chain(stages).chain(self.sinks.iter().map(|part| &part.vertex)).collect()
    }

    fn part(&self, index: usize) -> AnyPart<'_> {
        let Some(index) = index.checked_sub(self.sources.len()) else { return AnyPart::Source(&self.sources[index]) };
        self.stages.get(index).map_or_else(|| AnyPart::Sink(&self.sinks[index - self.stages.len()]), AnyPart::Stage)
    }

    fn check_counts(&self) -> Result<(), Fault> {
        let vertices = self.vertices();
        let last = vertices.last().map_or(0..0, |vertex| vertex.header.clone());
        if self.sources.is_empty() {
            return Err(
                Fault::new(&(0..0), "the job has no source").hint("add a [[source]] with a `type` and a `path`")
            );
        }
        if self.sinks.is_empty() {
            return Err(
                Fault::new(&last, "the job has no sink").hint("add a [[sink]], such as one with type = \"stdout\"")
            );
        }
        if vertices.len() > MAX_PARTS {
            let problem = format!("a job has at most {MAX_PARTS} sources, stages and sinks");
            return Err(Fault::new(&last, problem).hint("split it into several jobs"));
        }
        Ok(())
    }

    /// What the engine calls a stage. There a table is a stage too, so a stage that has a table's name gives way.
    fn state_name(&self, stage: &Vertex) -> String {
        let name = stage.name.as_ref().map_or("", |name| name.as_str());
        let is_taken = self.sinks.iter().any(|sink| sink.type_name == "table" && sink.vertex.is_named(name));
        if is_taken || is_engines_name(name) { format!("stage/{name}") } else { name.to_owned() }
    }

    /// Tells each stage what it must know of the job around it.
    fn brief_stages(&mut self, graph: &Graph) {
        if self.sources.iter().any(|source| source.plan.is_endless()) {
            self.stages.iter_mut().for_each(|stage| stage.plan.expect_endless_input());
        }
        let demands = self.demands(graph);
        for (index, stage) in (self.sources.len()..).zip(&mut self.stages) {
            let readers = graph.inputs.iter().zip(&demands).filter(|(inputs, _)| inputs.contains(&index));
            stage.plan.expect_demand(&readers.fold(Demand::default(), |all, (_, demand)| all.and(demand)));
        }
    }

    /// What each source must read, and what each stage and sink needs of its input.
    fn demands(&self, graph: &Graph) -> Vec<Demand> {
        let mut demands = vec![Demand::default(); graph.order.len()];
        for &index in graph.order.iter().rev() {
            let of_output = std::mem::take(&mut demands[index]);
            let demand = match self.part(index) {
                AnyPart::Source(_) => of_output,
                AnyPart::Stage(stage) => stage.plan.demand(of_output),
                AnyPart::Sink(sink) => sink.plan.demand(),
            };
            graph.inputs[index].iter().for_each(|input| demands[*input] = demand.clone().and(&demands[*input]));
            demands[index] = demand;
        }
        demands
    }

    fn build(
        &self,
        graph: &Graph,
        secrets: &Secrets,
        needs_exactly_once: bool,
        job: &mut JobFile,
    ) -> Result<(), Faults> {
        let (vertices, demands) = (self.vertices(), self.demands(graph));
        let mut flows: Vec<Option<Flow>> = vertices.iter().map(|_| None).collect();
        let mut readers_left = vec![0; vertices.len()];
        graph.inputs.iter().flatten().for_each(|input| readers_left[*input] += 1);
        let mut faults = Faults::default();
        for &index in &graph.order {
            let (label, inputs, demand) = (vertices[index].label(), &graph.inputs[index], &demands[index]);
            let from = inputs.iter().map(|input| vertices[*input].label()).collect::<Vec<_>>().join(" and ");
            let taken = inputs.iter().map(|input| {
                readers_left[*input] -= 1;
                if readers_left[*input] == 0 { flows[*input].take() } else { flows[*input].as_mut().map(Flow::branch) }
            });
            // A stage that failed to compile has no flow, and nothing can be said of those after it.
            let Some(taken) = taken.collect::<Option<Vec<_>>>() else { continue };
            match self.part(index) {
                AnyPart::Source(source) => {
                    flows[index] = faults.note(source.plan.build(&job.pipeline, demand, secrets));
                    job.inputs.extend(sources::InputFiles::of(&source.plan, demand, secrets));
                    let (description, promise) = (source.plan.describe(), source.plan.promise());
                    if needs_exactly_once {
                        faults.note(check_exactly_once(&source.vertex, promise));
                    }
                    job.outline.push(format!("{label}: {} {description}; {}", source.type_name, promise.to_read()));
                }
                AnyPart::Stage(stage) => {
                    flows[index] =
                        faults.note(stage.plan.build(&self.state_name(&stage.vertex), Flow::merge(taken, demand)));
                    let description = format!("{} {}; reads {from}", stage.type_name, stage.plan.describe());
                    job.outline.push(format!("{label}: {description}"));
                    job.pipeline.identify(format!("the definition of {label}"), description);
                }
                AnyPart::Sink(sink) => {
                    let Some(promise) = faults.note(sink.plan.build(Flow::merge(taken, demand), secrets)) else {
                        continue;
                    };
                    if needs_exactly_once {
                        faults.note(check_exactly_once(&sink.vertex, promise));
                    }
                    job.outline.push(format!("{label}: {}; reads {from}; {promise}", sink.plan.describe()));
                    job.pipeline.identify(
                        format!("the definition of {label}"),
                        format!("{}; reads {from}", sink.plan.identity()),
                    );
                }
            }
        }
        faults.check()
    }
}

fn check_exactly_once(end: &Vertex, Promise { guarantee, .. }: Promise) -> Result<(), Fault> {
    if guarantee == Guarantee::ExactlyOnce {
        return Ok(());
    }
    let problem = format!("the job asks for exactly-once, but {} gives {guarantee}", end.label());
    Err(Fault::new(&end.header, problem).hint("use another type, such as `file` or `table`, or drop `guarantee`"))
}
