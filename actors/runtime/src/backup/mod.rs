//! Backups: one consistent cut of a job, as a stream of bytes.
//!
//! A cut is consistent if a crash could have left it: no consumer has a parcel that its producer hasn't made, and each
//! producer still has those that its consumers lack. So every group stops logging acknowledgements, and is then pinned,
//! consumers first. Events flow all the while.

mod file;
mod schedule;
mod transfer;

use std::sync::Arc;

use futures_util::future::try_join_all;
use keyweir_state::{GroupId, JobId};

pub use file::{BackupFile, Encoder, Frame, Reader};
pub(crate) use schedule::keep_schedule;
pub use transfer::Loader;
pub(crate) use transfer::Pinned;

use crate::messages::Request;
use crate::node::{Core, PATIENCE};
use crate::records::{JobRecord, JobState};
use crate::{Error, ErrorKind};

/// A backup that is being read. Until it is dropped, the nodes' stores don't use again the space that they free.
pub struct Export {
    pinned: Pinned,
    encoder: Encoder,
    /// It is taken for the first piece.
    record: Option<Arc<JobRecord>>,
    has_ended: bool,
}

impl Export {
    /// Fixes the cut. It waits a little for a change or a failover that is under way.
    pub async fn begin(core: &Arc<Core>, job: JobId) -> Result<Self, Error> {
        let deadline = core.host.now() + PATIENCE;
        loop {
            match Self::try_to_begin(core, job).await {
                Err(error) if error.kind() == ErrorKind::Unavailable && core.host.now() < deadline => {
                    core.sleep(core.settings.tuning.resend_after).await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_to_begin(core: &Arc<Core>, id: JobId) -> Result<Self, Error> {
        let current = || {
            let record = core.view().job(id).filter(|record| record.state != JobState::Cancelled).cloned();
            let record = record.ok_or_else(|| Error::new(ErrorKind::NotFound, "the job was cancelled"))?;
            let changing = || Error::unavailable(format!("job `{}` is being changed; try again", record.name));
            if record.transition.is_some() { Err(changing()) } else { Ok(record) }
        };
        let (before, mut pinned) = (current()?, Pinned::new(core.clone()));
        let job = core.job(id).filter(|job| job.dataflow.plan.cut == before.plan.cut);
        let job = job.ok_or_else(|| Error::unavailable(format!("this node isn't running job `{}`", before.name)))?;
        let hold = |group| core.ask(group, Request::HoldAcks(pinned.reader));
        try_join_all(before.group_ids().map(hold).collect::<Vec<_>>()).await?;
        for stage in job.dataflow.stages.iter().rev() {
            let groups: Vec<_> = (0..stage.groups).map(|index| GroupId { job: id, stage: stage.id, index }).collect();
            pinned.pin(groups, Some(before.plan.cut)).await?;
        }
        // A group may have logged a version of the rules that this node has yet to hear of.
        let record = core.confirmed_job(&before.name).await?;
        if (record.id, record.plan.cut, &record.transition) != (id, before.plan.cut, &None) {
            return Err(Error::unavailable(format!("job `{}` is being changed; try again", record.name)));
        }
        Ok(Self { pinned, encoder: Encoder::new(core.version()), record: Some(record), has_ended: false })
    }

    /// The next piece of the file, or `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        let frame = match self.record.take() {
            _ if self.has_ended => return Ok(None),
            Some(record) => Frame::job(&record),
            None => self.pinned.next_page().await?.map_or(Frame::End, |(group, rows)| Frame::Rows(group, rows)),
        };
        self.has_ended = matches!(frame, Frame::End);
        Ok(Some(self.encoder.encode(&frame)))
    }

    /// Writes all of it to `file`, and gives its length.
    pub async fn write(mut self, mut file: BackupFile) -> Result<u64, Error> {
        let core = self.pinned.core.clone();
        while let Some(piece) = self.next().await? {
            file = core.blocking(move || file.append(&piece).map(|()| file)).await??;
        }
        core.blocking(move || file.finish()).await?
    }
}
