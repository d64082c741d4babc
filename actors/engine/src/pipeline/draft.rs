//! A pipeline while it is being described, and how it becomes a [`Dataflow`].
//!
//! Users write from source to sink, but a fused step must hold the step after it, and an edge must know where its
//! consumer's groups are. So each operator records a [`Wire`], which makes its step once the whole graph is known.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use keyweir_behaviours::output::FusedOperator;
use keyweir_behaviours::runner::Untimed;
use keyweir_connectors::format::TextEncoding;
use keyweir_connectors::location::Location;
use keyweir_connectors::{Sink, Visibility};
use keyweir_plan::operators::{self, Timing};
use keyweir_plan::{Plan, Stage};
use keyweir_protocol::edge::FrontierInterest;
use keyweir_protocol::tally::Rejected;
use keyweir_runtime::Dataflow;
use keyweir_runtime::dataflow::{CompiledStage, Discard, ErasedSink, StageCode};

use super::Pipeline;
use crate::Error;
use crate::tables::NodeLink;
pub(super) use keyweir_runtime::lock;

const MAX_STAGES: usize = 1024;
const MAX_NAME_BYTES: usize = 100;

/// A source, stage or sink, by the order in which it was added.
pub(super) type DraftIndex = usize;

/// Where one producer's consumers are: for each node, the index of its first group and how many it has.
pub(super) struct Wiring(BTreeMap<DraftIndex, (usize, u32)>);

impl Wiring {
    pub fn groups_of(&self, consumer: DraftIndex) -> (usize, u32) {
        self.0[&consumer]
    }
}

pub(super) type Wire<T> = Arc<dyn Fn(&Wiring) -> FusedOperator<T> + Send + Sync>;

pub(super) type Plug<T> = Box<dyn FnOnce(Wire<T>) + Send>;

/// Holds whatever comes to be attached to a stream.
pub(super) struct Socket<T>(Arc<Mutex<Option<Wire<T>>>>);

impl<T: 'static> Socket<T> {
    /// A socket, and what plugs a wire into it.
    pub fn new() -> (Self, Plug<T>) {
        let shared = Arc::new(Mutex::new(None));
        (Self(shared.clone()), Box::new(move |wire| *lock(&shared) = Some(wire)))
    }

    /// The step of what was plugged in. Events that go nowhere are dropped.
    pub fn step(&self, wiring: &Wiring) -> FusedOperator<T> {
        let wire = lock(&self.0).clone();
        let Some(wire) = wire else { return Arc::new(|_, _| {}) };
        wire(wiring)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum DraftRole {
    Source,
    Stage,
    Sink,
    Rejects,
}

pub(super) struct DraftNode {
    pub role: DraftRole,
    pub name: String,
    pub description: String,
    /// `None` for a keyed stage, which has the job's `key_groups`.
    pub groups: Option<u32>,
    pub inputs: BTreeSet<DraftIndex>,
    /// See [`CompiledStage::untimed`].
    pub untimed: BTreeMap<DraftIndex, Untimed>,
    /// Whether its work depends on its producers' watermarks.
    pub follows_time: bool,
    pub make: Box<dyn FnOnce(&Wiring) -> StageCode + Send>,
}

type EncodeReject = Arc<dyn Fn(&Rejected, &mut Vec<u8>) -> Result<(), String> + Send + Sync>;

pub(super) struct Draft {
    /// It has no stages yet.
    pub plan: Plan,
    pub inbox_encoding: TextEncoding,
    pub node: NodeLink,
    /// Each source's.
    pub timings: BTreeMap<DraftIndex, Timing>,
    pub nodes: Vec<DraftNode>,
    /// Those that give windows.
    pub windows: BTreeSet<DraftIndex>,
    /// The sinks that wait for the watermark.
    pub timed_sinks: BTreeSet<DraftIndex>,
    pub mistakes: Vec<String>,
    /// See [`Dataflow::refusal`].
    pub refusal: Option<String>,
    /// See [`Dataflow::backups`].
    pub backups: Option<Location>,
    /// What compiles other versions of its job file, if it is one that a program has loaded.
    pub recompile: Option<Recompile>,
    rejects: (DraftNode, EncodeReject),
}

pub(crate) type Recompile = Arc<dyn Fn(&Plan) -> Result<Pipeline, Error> + Send + Sync>;

pub(super) type Shared = Arc<Mutex<Draft>>;

fn rejects_node(sink: impl Sink<Rejected>) -> (DraftNode, EncodeReject) {
    let sink = Arc::new(sink);
    let erased = Arc::new(ErasedSink(sink.clone(), PhantomData));
    let node = DraftNode {
        role: DraftRole::Rejects,
        name: Stage::REJECTS.to_owned(),
        description: sink.describe(),
        groups: Some(1),
        inputs: BTreeSet::new(),
        untimed: BTreeMap::new(),
        follows_time: false,
        make: Box::new(|_| StageCode::Sink { sink: erased, is_ordered: false }),
    };
    (node, Arc::new(move |rejected, out| sink.encode(rejected, out)))
}

impl Draft {
    pub fn new(plan: Plan) -> Self {
        Self {
            plan,
            inbox_encoding: TextEncoding::default(),
            node: NodeLink::default(),
            timings: BTreeMap::new(),
            nodes: Vec::new(),
            windows: BTreeSet::new(),
            timed_sinks: BTreeSet::new(),
            mistakes: Vec::new(),
            refusal: None,
            backups: None,
            recompile: None,
            rejects: rejects_node(Discard),
        }
    }

    pub fn keep_rejects(&mut self, sink: impl Sink<Rejected>) {
        if sink.writers() != 1 {
            self.mistakes.push("the rejects sink must have one writer".to_owned());
        }
        if sink.visibility() != Visibility::AtOnce {
            self.mistakes
                .push("rejects can't wait for a file to be whole; name a plain file on this machine".to_owned());
        }
        self.rejects = rejects_node(sink);
    }

    pub fn add(&mut self, node: DraftNode) -> DraftIndex {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    /// The name of the next source or sink.
    pub fn next_name(&self, role: DraftRole) -> String {
        let number = self.nodes.iter().filter(|node| node.role == role).count() + 1;
        format!("{} {number}", if role == DraftRole::Source { "source" } else { "sink" })
    }

    fn mistake(&self) -> Option<String> {
        let is_read = |index: DraftIndex| self.nodes.iter().any(|node| node.inputs.contains(&index));
        let unread =
            self.nodes.iter().enumerate().find(|(index, node)| node.role == DraftRole::Source && !is_read(*index));
        let mut names = BTreeSet::new();
        let twin = self.nodes.iter().find(|node| !names.insert(&node.name));
        Some(if let Some(mistake) = self.mistakes.first() {
            mistake.clone()
        } else if self.plan.name.is_empty()
            || self.plan.name.len() > MAX_NAME_BYTES
            || self.plan.name.contains(char::is_control)
        {
            format!("its name must have 1 to {MAX_NAME_BYTES} bytes, and no control characters")
        } else if let Err(mistake) = self.plan.options.check() {
            mistake
        } else if self.nodes.is_empty() {
            "it has no source; start it with `read`".to_owned()
        } else if self.nodes.len() > MAX_STAGES {
            format!("it has {} sources, stages and sinks, and the limit is {MAX_STAGES}", self.nodes.len())
        } else if let Some((_, source)) = unread {
            format!("nothing reads {}; end its stream with a sink or a table", source.name)
        } else {
            format!("two stages are named `{}`; give each a name of its own", twin?.name)
        })
    }

    pub fn into_dataflow(self) -> Result<Dataflow, Error> {
        let wrong =
            |mistake: &String| Error::invalid(format!("job `{}` is wrong: {mistake}", self.plan.name.escape_debug()));
        self.mistake().map_or(Ok(()), |mistake| Err(wrong(&mistake)))?;
        let refusal = self.refusal.as_ref().map(wrong);
        let Self {
            mut plan,
            inbox_encoding,
            backups,
            timings,
            timed_sinks,
            mut nodes,
            rejects: (mut rejects, encode_reject),
            ..
        } = self;
        plan.options.settle_groups(None);
        rejects.inputs = (0..nodes.len()).collect();
        nodes.push(rejects);
        let mut order: Vec<DraftIndex> = (0..nodes.len()).collect();
        order.sort_by_key(|&node| nodes[node].role);
        let ids = plan.numbers_of(order.iter().map(|node| nodes[*node].name.as_str()));
        let ids =
            ids.ok_or_else(|| Error::invalid(format!("job `{}` has other stages than its plan says", plan.name)))?;
        let turn_of = |node: DraftIndex| order.iter().position(|other| *other == node).expect("each is in order");
        let id_of = |node: DraftIndex| ids[turn_of(node)];
        let groups_of = |node: &DraftNode| node.groups.unwrap_or(plan.options.key_groups);

        let mut edges = Vec::new();
        for producer in 0..nodes.len() {
            let (mut wiring, mut outputs, mut first) = (BTreeMap::new(), Vec::new(), 0);
            for &consumer in order.iter().filter(|&&consumer| nodes[consumer].inputs.contains(&producer)) {
                let wants = match (nodes[producer].role, nodes[consumer].role) {
                    (DraftRole::Source, _) if timed_sinks.contains(&consumer) => FrontierInterest::Every,
                    _ if timed_sinks.contains(&consumer) => FrontierInterest::Some,
                    _ if !nodes[consumer].follows_time => FrontierInterest::End,
                    (DraftRole::Stage, DraftRole::Stage) => FrontierInterest::Some,
                    (DraftRole::Source, DraftRole::Sink) => FrontierInterest::End,
                    (DraftRole::Stage, DraftRole::Sink) => FrontierInterest::Bounds,
                    _ => FrontierInterest::Every,
                };
                outputs.push((id_of(consumer), wants));
                wiring.insert(consumer, (first, groups_of(&nodes[consumer])));
                first += groups_of(&nodes[consumer]) as usize;
            }
            edges.push((Wiring(wiring), outputs, first.saturating_sub(1)));
        }

        let mut stages = BTreeMap::new();
        for (index, (node, (wiring, outputs, rejects_index))) in nodes.into_iter().zip(edges).enumerate() {
            let encode = encode_reject.clone();
            // A reject that the sink can't encode is still counted. To reject it in turn would never end.
            let reject: FusedOperator<Rejected> = Arc::new(move |rejected, emit| {
                let mut bytes = Vec::new();
                if encode(&rejected, &mut bytes).is_err() {
                    return tracing::warn!(position = rejected.position, "the rejects sink refused a reject");
                }
                emit.send(rejects_index, "", |out| {
                    out.extend(bytes);
                    Ok(())
                });
            });
            let (groups, inputs) = (groups_of(&node), node.inputs.iter().map(|&input| id_of(input)).collect());
            let untimed = node.untimed.iter().map(|(&input, &untimed)| (id_of(input), untimed)).collect();
            let (name, description, kind) = (node.name, node.description, (node.make)(&wiring));
            stages.insert(
                turn_of(index),
                CompiledStage { id: id_of(index), name, description, groups, kind, inputs, untimed, outputs, reject },
            );
        }
        let stages: Vec<_> = stages.into_values().collect();

        let planned = |(stage, node): (&CompiledStage, &DraftIndex)| {
            let inputs = stage
                .inputs
                .iter()
                .map(|input| stages.iter().find(|it| it.id == *input).expect("it is one").name.clone());
            Stage {
                name: stage.name.clone(),
                role: match stage.kind {
                    StageCode::Source { .. } => operators::Role::Source,
                    StageCode::Stage { .. } => operators::Role::Stage,
                    StageCode::Sink { .. } => operators::Role::Sink,
                },
                groups: stage.groups,
                inputs: inputs.filter(|_| stage.name != Stage::REJECTS).collect(),
                description: stage.description.clone(),
                timing: timings.get(node).copied(),
                origin: Default::default(),
            }
        };
        plan.set_stages(stages.iter().zip(&order).map(planned).collect());
        Ok(Dataflow { plan, stages, inbox_encoding, backups, recompile: None, refusal })
    }
}
