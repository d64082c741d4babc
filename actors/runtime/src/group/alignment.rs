//! Holds back a source that has run ahead of the others, so that a join of long files keeps little. It changes no result.

use std::collections::VecDeque;
use std::time::Duration;

use keyweir_state::Timestamp;

use super::Link;
use super::merges::Merges;

const ASK_INTERVAL: Duration = Duration::from_millis(5);
/// If the others don't move for this long, they may be waiting for this source, or for their own end.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Alignment {
    merges: Merges,
    /// The source's watermark after each chunk that the others may not have reached, and the bytes that the chunk sent.
    lead: VecDeque<(Timestamp, usize)>,
    lead_bytes: usize,
    most_bytes: usize,
}

impl Alignment {
    /// Only a job whose sources all end is aligned. A live source may stay behind for good, by its lag or its clock.
    pub fn of(link: &Link) -> Option<Self> {
        let (merges, most_bytes) = (Merges::after(link), link.core.settings.tuning.read_ahead_bytes / 16);
        let is_aligned = !merges.is_empty() && !link.job.dataflow.is_endless();
        is_aligned.then_some(Self { merges, lead: VecDeque::new(), lead_bytes: 0, most_bytes })
    }

    /// Notes a chunk that has been decided on, and returns when the source may read on.
    pub async fn wait_after(&mut self, watermark: Timestamp, bytes: usize) {
        if watermark == Timestamp::MIN {
            return;
        }
        self.lead.push_back((watermark, bytes));
        self.lead_bytes += bytes;
        let core = &self.merges.core;
        let (mut reached, mut moved_at) = (Timestamp::MIN, core.host.now());
        while self.lead_bytes > self.most_bytes {
            let lowest = self.merges.lowest_watermark().await;
            if lowest > reached {
                (reached, moved_at) = (lowest, core.host.now());
            }
            while let Some((_, bytes)) = self.lead.pop_front_if(|(time, _)| *time <= reached) {
                self.lead_bytes -= bytes;
            }
            if core.host.now() > moved_at + PATIENCE {
                self.most_bytes = self.most_bytes.saturating_mul(2).max(self.lead_bytes);
            } else if self.lead_bytes > self.most_bytes {
                core.sleep(ASK_INTERVAL).await;
            }
        }
    }
}
