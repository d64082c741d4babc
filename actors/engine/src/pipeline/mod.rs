//! The typed builder of jobs.

mod changes;
mod changing;
mod connect;
mod draft;
mod grouping;
mod info;
mod input;
mod joins;
mod keyed;
mod operators;
mod plain;
mod rules;
mod sinks;
mod sql;
pub(crate) mod steps;
mod stream;
mod table;

use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use keyweir_connectors::format::Format;
use keyweir_connectors::location::Location;
use keyweir_connectors::{Sink, Source};
use keyweir_plan::operators::OperatorKind;
use keyweir_plan::{Note, Plan};
use keyweir_runtime::inbox::Inbox;
use keyweir_runtime::{Core, Dataflow};

pub(crate) use changing::MESSAGE_KEY;
pub(crate) use grouping::aggregate;
pub use info::{StageInfo, StageKind};
pub use input::Input;
pub use keyed::Keyed;
pub use operators::Windows;
pub use sql::Sql;
pub use stream::Stream;

use self::draft::{Draft, Shared, lock};
use crate::tables::TableSource;
use crate::{Error, Rejected, SnapshotPolicy};

/// A job: sources, stages and sinks. It is only a plan until a [`Node`](crate::Node) is given it.
///
/// The functions given to stateless stages must be pure, since they run again after a crash.
///
/// ```
/// use keyweir::{Node, Pipeline, memory};
///
/// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
/// let squares = memory::sink::<u64>();
/// let pipeline = Pipeline::new("squares");
/// pipeline.read(memory::source([1u64, 2, 3])).arrival_time().map(|n| n * n).write(squares.clone());
///
/// Node::temporary().await?.submit(pipeline).await?.finished().await?;
/// assert_eq!(squares.results(), [1, 4, 9]);
/// # Ok(()) }
/// ```
pub struct Pipeline {
    draft: Shared,
}

impl Pipeline {
    /// An empty pipeline. A node keeps a job's state under its name.
    pub fn new(name: impl Into<String>) -> Self {
        Self::of(Plan { name: name.into(), ..Plan::default() })
    }

    /// A pipeline that is about to be given the operators of `plan`.
    pub(crate) fn of(plan: Plan) -> Self {
        Self { draft: Arc::new(Mutex::new(Draft::new(plan))) }
    }

    fn with(self, change: impl FnOnce(&mut Draft)) -> Self {
        change(&mut lock(&self.draft));
        self
    }

    /// How many groups each keyed stage's keys are spread over: at most 4,096, and by default 16, or as many as
    /// the stored job has. It is fixed for the life of a program's job, and never changes a result.
    pub fn key_groups(self, groups: u32) -> Self {
        self.with(|draft| (draft.plan.options.key_groups, draft.plan.options.follows_stored_groups) = (groups, false))
    }

    /// How many nodes hold each group, where there are that many: 3 by default.
    pub fn copies(self, copies: u32) -> Self {
        self.with(|draft| draft.plan.options.copies.wanted = copies)
    }

    /// A group waits rather than commit on fewer copies than this. In a cluster it is by default the lesser of 2 and
    /// [`Pipeline::copies`], and on a node that runs alone it is 1.
    pub fn min_copies(self, copies: u32) -> Self {
        self.with(|draft| draft.plan.options.copies.stated_least = Some(copies))
    }

    /// Fails the job at its first reject.
    pub fn strict(self) -> Self {
        self.with(|draft| draft.plan.options.is_strict = true)
    }

    /// Rejects an event that makes a stage panic every time. By default it fails the job, with its position.
    pub fn reject_panics(self) -> Self {
        self.with(|draft| draft.plan.options.rejects_panics = true)
    }

    /// Keeps each key's events for this much event time, in every stage with state, so that an
    /// [`Inspector`](crate::Inspector) can list them and rebuild earlier states.
    ///
    /// A stage then stores its state twice, and handles each event again as it expires. The length may differ when a job
    /// is resumed, but history can't be turned on or off.
    pub fn history(self, length: Duration) -> Self {
        self.with(|draft| draft.plan.options.history = Some(length))
    }

    /// When its groups take snapshots. It may differ when a job is resumed.
    pub fn snapshot(self, policy: SnapshotPolicy) -> Self {
        self.with(|draft| draft.plan.options.snapshots = policy.0)
    }

    /// Stores `text` with the job, for [`StateFolder::recipe`](crate::StateFolder::recipe) to give back. A program can
    /// keep there what it needs to build the same pipeline again, such as its command line. It is never compared.
    pub fn recipe(self, text: String) -> Self {
        self.with(|draft| draft.plan.recipe = Some(text))
    }

    /// Writes rejects, late events included, to `sink`. Either way they are counted, and [kept](crate::Job::rejects) for
    /// a week.
    pub fn rejects(self, sink: impl Sink<Rejected>) -> Self {
        self.with(|draft| {
            draft.keep_rejects(sink);
            draft.recompile = None;
        })
    }

    pub(crate) fn backing_up_to(self, folder: Option<Location>) -> Self {
        self.with(|draft| draft.backups = folder)
    }

    pub(crate) fn recompiled_by(
        self,
        recompile: impl Fn(&Plan) -> Result<Self, Error> + Send + Sync + 'static,
    ) -> Self {
        self.with(|draft| draft.recompile = Some(Arc::new(recompile)))
    }

    /// Has its `table` sources read the tables of the node with this `core`, wherever it runs.
    pub(crate) fn read_tables_of(&self, core: &Arc<Core>) {
        lock(&self.draft).node.join(core);
    }

    /// Has it take the number of key groups from the job of its name that is `stored`, unless it states one.
    pub(crate) fn after_stored(self, stored: impl FnOnce(&str) -> Option<Arc<Plan>>) -> Self {
        self.with(|Draft { plan, .. }| plan.options.settle_groups(stored(&plan.name).as_ref().map(|it| &it.options)))
    }

    /// Its dataflow on the node with this `core`.
    pub(crate) fn compile_on(self, core: &Arc<Core>) -> Result<Dataflow, Error> {
        let (node, recompile) = (Arc::downgrade(core), lock(&self.draft).recompile.clone());
        self.read_tables_of(core);
        let stored =
            |name: &str| core.view().live_jobs().find(|job| job.name == name).map(|job| job.latest_plan().clone());
        let dataflow = self.after_stored(stored).into_dataflow()?;
        // A program may have added stages of its own.
        let is_whole = dataflow.plan.operators.iter().all(|operator| *operator.kind != OperatorKind::Opaque);
        let on_node = |recompile: draft::Recompile| {
            Arc::new(move |plan: &Plan| {
                let (again, core) = (recompile.clone(), node.upgrade().ok_or_else(Error::stopped)?);
                recompile(plan)?.recompiled_by(move |plan| again(plan)).compile_on(&core)
            }) as _
        };
        Ok(Dataflow { recompile: recompile.filter(|_| is_whole).map(on_node), ..dataflow })
    }

    /// Adds to what must be the same for this job to go on from stored state.
    ///
    /// The engine compares sources, sinks, windows and aggregates, but can't see into a closure. Name here whatever
    /// your closures depend on, such as an option or a version, and a change of it is refused by its `label`.
    pub fn identify(&self, label: impl Into<String>, text: impl Display) {
        lock(&self.draft).plan.notes.push(Note { label: label.into(), text: text.to_string() });
    }

    /// Starts a stream from `source`.
    pub fn read<S: Source>(&self, source: S) -> Input<S::Event> {
        Input::new(self.draft.clone(), Box::new(source), false)
    }

    /// Starts an endless stream of what [`Job::send`](crate::Job::send) is given, read with `format`. A job has at
    /// most one inbox.
    ///
    /// ```
    /// use keyweir::{Node, Pipeline, format};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Click { user: String }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let pipeline = Pipeline::new("clicks");
    /// pipeline.inbox(format::json::<Click>()).arrival_time().key_by(|click| &click.user).table("last");
    /// let job = Node::temporary().await?.submit(pipeline).await?;
    ///
    /// job.send(r#"{"user": "ada"}"#, Some("request-1")).await?;
    /// job.send(r#"{"user": "ada"}"#, Some("request-1")).await?;
    /// assert_eq!(job.progress().await.read, 1);
    /// # Ok(()) }
    /// ```
    pub fn inbox<F: Format>(&self, format: F) -> Input<F::Event> {
        lock(&self.draft).inbox_encoding = format.text_encoding();
        Input::new(self.draft.clone(), Box::new(Inbox(Arc::new(format))), true)
    }

    /// Starts an endless stream of the rows of another job's [table](Keyed::table), and then of each change to it. `name`
    /// is as for [`Node::table`](crate::Node::table). `format` reads each row's JSON, and
    /// [`source_time`](Input::source_time) is the row's own.
    ///
    /// A key's changes come in order, and none twice. A job that falls behind, or is stopped, gets only the latest of
    /// those that it missed.
    ///
    /// ```
    /// use keyweir::{Node, Pipeline, format, memory};
    /// # #[derive(serde::Serialize, serde::Deserialize)] struct Click { user: String }
    ///
    /// # #[tokio::main] async fn main() -> Result<(), keyweir::Error> {
    /// let node = Node::temporary().await?;
    /// let clicks = Pipeline::new("clicks");
    /// clicks.inbox(format::json::<Click>()).arrival_time().key_by(|click| &click.user).table("last");
    /// node.submit(clicks).await?;
    ///
    /// let users = Pipeline::new("users");
    /// users.read_table("last", format::json::<Click>()).arrival_time().map(|click| click.user).write(memory::sink());
    /// node.submit(users).await?;
    /// # Ok(()) }
    /// ```
    pub fn read_table<F: Format>(&self, name: &str, format: F) -> Input<F::Event> {
        let node = lock(&self.draft).node.clone();
        self.read(TableSource::new(node, name, format))
    }

    /// Checks the pipeline without running it, and returns its sources, stages and sinks.
    pub fn check(self) -> Result<Vec<StageInfo>, Error> {
        let mut dataflow = self.into_dataflow()?;
        dataflow.refusal.take().map_or_else(|| Ok(StageInfo::of(&dataflow)), Err)
    }

    pub(crate) fn into_dataflow(self) -> Result<Dataflow, Error> {
        let draft = std::mem::replace(&mut *lock(&self.draft), Draft::new(Plan::default()));
        let dataflow = draft.into_dataflow()?;
        if dataflow.stages.iter().filter(|stage| stage.is_inbox()).count() > 1 {
            return Err(Error::invalid(format!(
                "job `{}` has two `http` sources, or inboxes, and can have only one; post all events to that, and \
                 divide them with filters",
                dataflow.plan.name
            )));
        }
        Ok(dataflow)
    }
}
