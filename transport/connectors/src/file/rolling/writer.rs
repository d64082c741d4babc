//! Takes each step of a rolling sink, and gives the state to commit after it.

use std::io;
use std::sync::{Arc, MutexGuard, PoisonError};

use async_trait::async_trait;
use keyweir_state::{Timestamp, codec};
use serde::{Deserialize, Serialize};

use super::Rolling;
use super::closing::{Closed, Closing};
use super::spool::{Entry, Spool};
use crate::lines::write_error;
use crate::location::{Location, judge};
use crate::{ConnectorError, Output, SinkWriter, Takeover, blocking, stored};

/// The start of the name of a spool's folder. Globs pass over it.
const SPOOL: &str = ".keyweir-";

/// What is done once the state is committed.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Step {
    Close(Timestamp),
    Sweep,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct State {
    /// The writer that began it. A job that was restored from a backup has another.
    owner: String,
    spool: Spool,
    closed: Closed,
    awaited: Option<Timestamp>,
    step: Option<Step>,
}

/// What this process last knew of the sink.
#[derive(Default)]
pub(super) enum Latest {
    #[default]
    Unopened,
    /// Its writer's state, and whether that replaces files.
    Open(Box<State>, bool),
    Released,
}

pub(in crate::file) struct RollingWriter {
    rolling: Arc<Rolling>,
    /// It goes to a blocking thread for each step, and is gone after an error.
    state: Option<State>,
    /// What its own segments are named by.
    maker: String,
    replaces: bool,
}

impl Rolling {
    fn fault(&self, error: &io::Error) -> ConnectorError {
        judge(error, write_error(&self.name, error))
    }

    fn spool_folder(&self, state: &State) -> Location {
        self.folder.join(&format!("{SPOOL}{}", state.owner))
    }

    fn latest(&self) -> MutexGuard<'_, Latest> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the files of the periods that are still open, and removes the spool. A file with no period would look as if it
    /// had all the input, so it isn't made. It blocks.
    pub fn release(&self) -> Result<(), ConnectorError> {
        let Latest::Open(mut state, replaces) = std::mem::replace(&mut *self.latest(), Latest::Released) else {
            return Ok(());
        };
        let folder = &self.spool_folder(&state);
        if self.template.has_time() && state.awaited.is_some() {
            let closing = Closing { rolling: self, folder, watermark: Timestamp::MAX, replaces };
            closing.run(&mut state.spool, &mut state.closed).map_err(|error| self.fault(&error))?;
        }
        state.spool.sweep(folder, true).map_err(|error| self.fault(&error))
    }

    /// The job that was backed up may have gone on, and have swept what it put in files.
    fn pass_over_swept(&self, state: &mut State) -> Result<(), ConnectorError> {
        let exists = |it: Location| it.exists().map_err(|it| self.fault(&it));
        let (folder, spool) = (self.spool_folder(state), &mut state.spool);
        while spool.first < spool.next && !exists(spool.segment(&folder, spool.first))? {
            spool.first += 1;
            if spool.first == spool.next && !exists(self.folder.join(&spool.last_file))? {
                return Err(ConnectorError::invalid(format!(
                    "results for {} were waiting in {}, which is gone; put that folder back, or give the sink another \
                     `path` to go on without them",
                    spool.last_file,
                    folder.path().display()
                )));
            }
        }
        Ok(())
    }

    /// Checks that a writer could go on from `committed`. It blocks.
    pub fn verify(&self, committed: Option<&[u8]>, replace_option: &str) -> Result<(), ConnectorError> {
        let refuse = |problem: &str| ConnectorError::invalid(format!("can't write {}: {problem}", self.name));
        let unreachable = |error: io::Error| judge(&error, refuse(&error.to_string()));
        committed.map(|state| stored::decode::<State>(state, "an output")).transpose()?;
        self.folder.join(SPOOL).list().map_err(unreachable)?;
        if self.template.is_plain() && self.example().path().is_dir() {
            return Err(refuse("it is a folder; name a file"));
        }
        let is_at_risk = self.template.is_plain() && !self.replaces && committed.is_none();
        if is_at_risk && self.example().exists().map_err(unreachable)? {
            return Err(refuse(&format!("it exists; move it away, name another file, or set `{replace_option}`")));
        }
        Ok(())
    }
}

impl RollingWriter {
    /// It blocks.
    pub fn take_over(rolling: Arc<Rolling>, takeover: &Takeover) -> Result<Self, ConnectorError> {
        let id = takeover.id.replace(|it: char| !it.is_ascii_alphanumeric(), "-");
        let mut state = match &takeover.committed {
            Some(committed) => stored::decode(committed, "an output")?,
            None => State {
                owner: id.clone(),
                spool: Spool::default(),
                closed: Closed { watermark: Timestamp::MIN, segment: 0, number: 0 },
                awaited: rolling.template.is_plain().then_some(Timestamp::MAX),
                step: None,
            },
        };
        let is_restored = state.owner != id;
        if is_restored {
            rolling.pass_over_swept(&mut state)?;
        }
        let (maker, replaces) = (format!("{id}-{}", takeover.epoch), rolling.replaces && !is_restored);
        *rolling.latest() = Latest::Open(Box::new(state.clone()), replaces);
        Ok(Self { rolling, state: Some(state), maker, replaces })
    }

    fn take_state(&mut self) -> Result<State, ConnectorError> {
        self.state.take().ok_or_else(|| ConnectorError::failed(format!("writing {} has failed", self.rolling.name)))
    }

    /// Gives what to commit after `work`, which is given the spool's folder.
    async fn finish_step(
        &mut self,
        mut state: State,
        work: impl FnOnce(&Rolling, &Location, &mut State) -> io::Result<()> + Send + 'static,
    ) -> Result<Vec<u8>, ConnectorError> {
        let rolling = self.rolling.clone();
        let step = move || {
            let Latest::Open(latest, _) = &mut *rolling.latest() else {
                return Err(ConnectorError::failed(format!("the job that wrote {} is gone", rolling.name)));
            };
            work(&rolling, &rolling.spool_folder(&state), &mut state).map_err(|error| rolling.fault(&error))?;
            (**latest).clone_from(&state);
            Ok(state)
        };
        Ok(stored::encode(self.state.insert(blocking::run(step).await?)))
    }
}

#[async_trait]
impl SinkWriter for RollingWriter {
    async fn write(&mut self, results: &[Output<'_>], _marks: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let (mut state, template) = (self.take_state()?, &self.rolling.template);
        let (mut path, mut end, mut last) = (String::new(), Timestamp::MIN, (Vec::new(), Timestamp::MAX));
        for result in results {
            let (names, row): (Vec<String>, _) = codec::decode_start(result.bytes).map_err(ConnectorError::failed)?;
            if names != last.0 || !(last.1..end).contains(&result.time) {
                (path, end) = (template.fill(&names, result.time), template.end_after(result.time));
                last = (names, result.time);
                state.awaited = Some(state.awaited.map_or(end, |awaited| awaited.min(end)));
            }
            state.spool.add(&Entry { end, path: &path, row });
        }
        let maker = self.maker.clone();
        self.finish_step(state, move |_, folder, state| state.spool.spill(folder, &maker)).await
    }

    fn awaits(&self) -> Option<Timestamp> {
        self.state.as_ref()?.awaited
    }

    async fn advance(&mut self, watermark: Timestamp) -> Result<Vec<u8>, ConnectorError> {
        let state = self.take_state()?;
        let step = Some(Step::Close(watermark.max(state.closed.watermark)));
        Ok(stored::encode(self.state.insert(State { step, ..state })))
    }

    fn is_holding(&self) -> bool {
        self.state.as_ref().is_some_and(|state| state.step.is_some())
    }

    async fn deliver(&mut self) -> Result<Vec<u8>, ConnectorError> {
        let (state, replaces) = (self.take_state()?, self.replaces);
        self.finish_step(state, move |rolling, folder, state| match state.step.take() {
            Some(Step::Close(watermark)) => {
                state.awaited =
                    Closing { rolling, folder, watermark, replaces }.run(&mut state.spool, &mut state.closed)?;
                state.step = Some(Step::Sweep);
                Ok(())
            }
            _ => state.spool.sweep(folder, state.closed.watermark == Timestamp::MAX),
        })
        .await
    }

    async fn finish(&mut self) -> Result<Option<Vec<u8>>, ConnectorError> {
        let state = self.take_state()?;
        self.finish_step(state, |_, folder, state| state.spool.sweep(folder, true)).await.map(Some)
    }
}
