//! Queues stay within their bounds.

use keyweir::simulation::Queue;
use keyweir_protocol::Tuning;
use keyweir_state::GroupId;

use super::{Violation, group_name};

#[derive(Default)]
pub struct Bounds {
    pub tuning: Tuning,
    /// The most that one chunk, or one step of a behaviour, makes in this run's jobs.
    pub batch_bytes: usize,
    pub bursts: Bursts,
    /// How many times the bytes that it counts for a record makes, for all the stages that read it.
    pub record_growth: usize,
}

/// What a job can add at once to an outbox that had room.
#[derive(Clone, Copy, Default)]
pub enum Bursts {
    /// One batch.
    #[default]
    Small,
    /// One step gives up to this many bytes.
    Step(usize),
    /// Results come on arrival, and are up to this many times their events' size, for as many as are within the credit.
    Arrivals(usize),
}

impl Bounds {
    pub fn queued(&self, group: GroupId, queue: Queue, producers: usize, bytes: usize) -> Result<(), Violation> {
        let credit = self.tuning.edge_bytes.max(self.batch_bytes.max(self.tuning.parcel_bytes + self.batch_bytes / 4));
        let bound = match queue {
            Queue::Intake => producers * credit,
            Queue::Outbox => {
                let burst = match self.bursts {
                    Bursts::Small => 0,
                    Bursts::Step(bytes) => bytes,
                    Bursts::Arrivals(growth) => growth * producers * credit,
                };
                self.tuning.outbox_bytes.max(self.tuning.stage_outbox_bytes / 4) + self.batch_bytes.max(burst)
            }
            Queue::ReadAhead => self.record_growth * self.tuning.read_ahead_bytes,
        };
        if bytes <= bound {
            return Ok(());
        }
        let message = format!("the {queue:?} of {} holds {bytes} bytes, and its bound is {bound}", group_name(group));
        Err(Violation { checker: "queues are bounded", message })
    }
}
