//! The demo's nodes, and what its buttons do to them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::Router;
use axum::http::StatusCode;
use keyweir::{InProcessCluster, Node};
use serde::Serialize;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::comparison::{Report, keep_comparing};
use super::feed::{Choices, Feed, JOB};
use super::player::{self, Progress};
use crate::http::problem::Problem;
use crate::recorder::Metrics;

const FIRST_NODES: usize = 3;
/// They all share one machine.
const MOST_NODES: usize = 6;

pub struct Cluster {
    folder: PathBuf,
    choices: Choices,
    metrics: Metrics,
    link: InProcessCluster,
    /// Held while a node or the job starts, so that two presses of a button take turns.
    turn: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Every node that there has been.
    names: Vec<String>,
    /// The running ones with their APIs, the longest running first.
    running: Vec<(Node, Router)>,
    playing: Option<Playing>,
}

/// One life of the job.
struct Playing {
    origin: String,
    progress: watch::Receiver<Progress>,
    report: watch::Receiver<Report>,
    _tasks: JoinSet<()>,
}

/// What the page shows of the demo.
#[derive(Serialize)]
pub struct Status {
    origin: String,
    nodes: Vec<NodeState>,
    can_add_node: bool,
    /// The job's name and status. It has none while no node runs.
    job: &'static str,
    job_status: Option<String>,
    progress: Progress,
    comparison: Report,
}

#[derive(Serialize)]
struct NodeState {
    name: String,
    running: bool,
}

fn conflict(detail: impl ToString) -> Problem {
    Problem::new(StatusCode::CONFLICT, detail)
}

impl State {
    /// Where the node is among the running ones.
    fn find(&self, name: &str) -> Result<Option<usize>, Problem> {
        if !self.names.iter().any(|known| known == name) {
            return Err(Problem::new(StatusCode::NOT_FOUND, format!("the demo has no node {name:?}")));
        }
        Ok(self.running.iter().position(|(node, _)| node.name() == name))
    }

    fn job(&self) -> Option<keyweir::Job> {
        self.running.first()?.0.job(JOB).ok()
    }
}

impl Cluster {
    pub fn new(folder: &Path, choices: Choices, metrics: Metrics) -> Self {
        let (link, turn, state) = Default::default();
        Self { folder: folder.to_owned(), choices, metrics, link, turn, state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn start(self: &Arc<Self>) -> anyhow::Result<()> {
        let feed = self.choices.feed().await?;
        for number in 1..=FIRST_NODES {
            self.open(format!("n{number}")).await?;
        }
        Ok(self.play(feed).await?)
    }

    pub async fn stop(&self) {
        let _turn = self.turn.lock().await;
        std::mem::take(&mut *self.state()).running.iter().for_each(|(node, _)| node.crash());
    }

    /// Starts a node on its own store.
    async fn open(&self, name: String) -> Result<(), keyweir::Error> {
        let node = Node::builder().name(&name).state(self.folder.join(&name)).threads(1).in_process(&self.link);
        let node = node.open().await?;
        let (api, mut state) =
            (crate::http::routes(node.clone(), self.metrics.clone(), self.folder.clone()), self.state());
        state.running.push((node, api));
        if !state.names.contains(&name) {
            state.names.push(name);
        }
        Ok(())
    }

    async fn play(self: &Arc<Self>, feed: Feed) -> Result<(), keyweir::Error> {
        let (node, _) = self.state().running[0].clone();
        let (id, cluster) = (node.submit_file(&feed.job_file()).await?.job.id(), Arc::downgrade(self));
        let find_job = move || cluster.upgrade()?.state().job().filter(|job| job.id() == id);
        let (played, progress) = watch::channel(Progress::default());
        let (compared, report) = watch::channel(Report::default());
        let (origin, mut tasks) = (feed.origin.clone(), JoinSet::new());
        tasks.spawn(player::play(feed.clone(), find_job.clone(), played));
        tasks.spawn(keep_comparing(feed, find_job, compared));
        self.state().playing = Some(Playing { origin, progress, report, _tasks: tasks });
        Ok(())
    }

    /// The API of the node that has run longest, which knows the most of the others.
    pub fn api(&self) -> Result<Router, Problem> {
        let api = self.state().running.first().map(|(_, api)| api.clone());
        api.ok_or_else(|| Problem::new(StatusCode::SERVICE_UNAVAILABLE, "every node has crashed; bring one back"))
    }

    pub fn status(&self) -> Status {
        let state = self.state();
        let node = |name: &String| NodeState { name: name.clone(), running: matches!(state.find(name), Ok(Some(_))) };
        Status {
            origin: state.playing.as_ref().map(|playing| playing.origin.clone()).unwrap_or_default(),
            nodes: state.names.iter().map(node).collect(),
            can_add_node: state.names.len() < MOST_NODES,
            job: JOB,
            job_status: state.job().map(|job| job.status().to_string()),
            progress: state.playing.as_ref().map(|playing| playing.progress.borrow().clone()).unwrap_or_default(),
            comparison: state.playing.as_ref().map(|playing| playing.report.borrow().clone()).unwrap_or_default(),
        }
    }

    pub async fn crash(&self, name: &str) -> Result<(), Problem> {
        let _turn = self.turn.lock().await;
        let index = self.state().find(name)?.ok_or_else(|| conflict(format!("{name} has crashed already")))?;
        let (node, _) = self.state().running.remove(index);
        node.crash();
        Ok(())
    }

    pub async fn restart(&self, name: &str) -> Result<(), Problem> {
        let _turn = self.turn.lock().await;
        if self.state().find(name)?.is_some() {
            return Err(conflict(format!("{name} is running")));
        }
        Ok(self.open(name.to_owned()).await?)
    }

    pub async fn add_node(&self) -> Result<(), Problem> {
        let _turn = self.turn.lock().await;
        let number = self.state().names.len() + 1;
        if number > MOST_NODES {
            return Err(conflict(format!("the demo has at most {MOST_NODES} nodes")));
        }
        Ok(self.open(format!("n{number}")).await?)
    }

    /// Cancels the job, and plays the trades from their beginning into a new one.
    pub async fn replay(self: &Arc<Self>) -> Result<(), Problem> {
        let _turn = self.turn.lock().await;
        self.api().map(drop)?;
        let feed = self.choices.feed().await.map_err(conflict)?;
        let job = self.state().job();
        if let Some(job) = job {
            job.cancel().await?;
        }
        Ok(self.play(feed).await?)
    }
}
