//! Which part of a job reads which.

use std::ops::Range;

use keyweir_behaviours::expression::suggest;

use crate::operators::Role;
use crate::settings::Located;
use crate::{SpannedError, SpannedErrors};

/// Each time that branches part and meet again, the routes double, and so do the plan's size and its records.
const MAX_ROUTES: usize = 1000;

/// What the graph needs of a source, a stage or a sink.
pub(crate) struct Vertex {
    pub role: Role,
    /// Its place among those of its role, from 1.
    pub number: usize,
    pub header: Range<usize>,
    pub name: Option<Located<String>>,
    pub from: Option<Located<Vec<Located<String>>>>,
}

impl Vertex {
    /// What messages call it: "stage `minute`", or "stage 2" if it has no name.
    pub fn label(&self) -> String {
        match &self.name {
            Some(name) => format!("{} `{}`", self.role.word(), name.value),
            None => format!("{} {}", self.role.word(), self.number),
        }
    }

    pub fn is_named(&self, name: &str) -> bool {
        self.name.as_ref().is_some_and(|own| own.value == name)
    }
}

/// The edges between vertices, which are known by their indexes.
pub(crate) struct Graph {
    /// What each vertex reads.
    pub inputs: Vec<Vec<usize>>,
    /// Every vertex, after all that it reads, and otherwise in the order given.
    pub order: Vec<usize>,
}

impl Graph {
    /// `vertices` are the sources, then the stages, then the sinks. There is at least one source.
    pub fn new(vertices: &[&Vertex]) -> Result<Self, SpannedErrors> {
        let mut flaws = SpannedErrors::default();
        let mut inputs = Vec::new();
        for index in 0..vertices.len() {
            flaws.note(check_name(vertices, index));
            inputs.push(flaws.note(inputs_of(vertices, index)).unwrap_or_default());
        }
        flaws.check()?;
        let order = sort(vertices, &inputs)?;
        check_all_are_read(vertices, &inputs)?;
        check_routes(vertices, &inputs, &order)?;
        Ok(Self { inputs, order })
    }
}

/// A sink may share a stage's name, as a table often does, since nothing reads from a sink.
fn check_name(vertices: &[&Vertex], index: usize) -> Result<(), SpannedError> {
    let vertex = vertices[index];
    let Some(name) = &vertex.name else { return Ok(()) };
    let is_rival = |other: &Vertex| (other.role == Role::Sink) == (vertex.role == Role::Sink) && other.is_named(name);
    match vertices[..index].iter().find(|other| is_rival(other)) {
        Some(other) => Err(name
            .flaw(format_args!("there is already a {} named `{}`", other.role.word(), name.value))
            .hint("give each its own name")),
        None => Ok(()),
    }
}

fn inputs_of(vertices: &[&Vertex], index: usize) -> Result<Vec<usize>, SpannedError> {
    let readable = &vertices[..vertices.partition_point(|vertex| vertex.role != Role::Sink)];
    let Some(from) = &vertices[index].from else {
        let before = &readable[..index.min(readable.len())];
        return Ok(match before.last().map(|vertex| vertex.role) {
            _ if vertices[index].role == Role::Source => Vec::new(),
            Some(Role::Stage) => vec![before.len() - 1],
            _ => (0..before.len()).collect(),
        });
    };
    if from.is_empty() {
        return Err(from.flaw("`from` names nothing").hint("name a source or a stage, or leave the key out"));
    }
    let find = |name: &Located<String>| {
        readable.iter().position(|vertex| vertex.is_named(name)).ok_or_else(|| {
            let names: Vec<_> = readable.iter().filter_map(|vertex| Some(vertex.name.as_ref()?.as_str())).collect();
            let hint = if names.is_empty() { "give one a `name`".to_owned() } else { suggest(name, names) };
            name.flaw(format_args!("no source or stage is named `{}`", name.value)).hint(hint)
        })
    };
    from.iter().map(find).collect()
}

fn sort(vertices: &[&Vertex], inputs: &[Vec<usize>]) -> Result<Vec<usize>, SpannedError> {
    let mut order = Vec::new();
    let mut is_placed = vec![false; vertices.len()];
    while let Some(first) = is_placed.iter().position(|is_placed| !is_placed) {
        let is_ready = |index: &usize| !is_placed[*index] && inputs[*index].iter().all(|input| is_placed[*input]);
        let next = (first..vertices.len()).find(is_ready).ok_or_else(|| cycle(vertices, inputs, &is_placed, first))?;
        is_placed[next] = true;
        order.push(next);
    }
    Ok(order)
}

/// Each vertex that couldn't be placed reads another such, so following those from `start` must come round.
fn cycle(vertices: &[&Vertex], inputs: &[Vec<usize>], is_placed: &[bool], start: usize) -> SpannedError {
    let mut path = vec![start];
    let ring = loop {
        let next = inputs[path[path.len() - 1]].iter().find(|input| !is_placed[**input]).expect("it waits for one");
        let seen = path.iter().position(|index| index == next);
        path.push(*next);
        if let Some(seen) = seen {
            break &path[seen..];
        }
    };
    let labels: Vec<_> = ring.iter().map(|index| vertices[*index].label()).collect();
    let from = ring.iter().find_map(|index| vertices[*index].from.as_ref()).expect("only `from` reads a later stage");
    from.flaw(format_args!("the stages form a cycle: {}", labels.join(" reads ")))
        .hint("change `from`, so that no stage reads its own results")
}

fn check_all_are_read(vertices: &[&Vertex], inputs: &[Vec<usize>]) -> Result<(), SpannedErrors> {
    let mut flaws = SpannedErrors::default();
    for (index, vertex) in vertices.iter().enumerate() {
        if vertex.role != Role::Sink && !inputs.iter().any(|inputs| inputs.contains(&index)) {
            let flaw = SpannedError::new(&vertex.header, format_args!("nothing reads {}", vertex.label()));
            flaws.add(flaw.hint("name it in the `from` of a stage or a sink, or remove it"));
        }
    }
    flaws.check()
}

fn check_routes(vertices: &[&Vertex], inputs: &[Vec<usize>], order: &[usize]) -> Result<(), SpannedError> {
    let mut routes = vec![0; vertices.len()];
    for &index in order {
        routes[index] = inputs[index].iter().map(|input| routes[*input]).sum::<usize>().max(1);
        if routes[index] > MAX_ROUTES {
            let problem = format!("records reach {} by over {MAX_ROUTES} routes", vertices[index].label());
            return Err(SpannedError::new(&vertices[index].header, problem).hint("merge fewer branches of one stream"));
        }
    }
    Ok(())
}
