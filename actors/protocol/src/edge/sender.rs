use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use keyweir_state::parcel::Parcel;

use super::{Ack, Batch, Flow, Frontier, NumberedParcel, Peer};
use crate::Tuning;
use keyweir_behaviours::bugs::Bug;

/// Which frontiers a consumer has a use for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrontierInterest {
    /// Each one, as soon as it has acknowledged the last.
    Every,
    /// At most one each [`Tuning::watermark_interval`], apart from those that come with records.
    Some,
    /// Those that move the bound or change the flow, which is all that a sink reads.
    Bounds,
    /// Only the end.
    End,
}

struct Outgoing {
    number: u64,
    parcel: Parcel,
    frontier: Option<Frontier>,
}

struct Lane {
    consumer: Peer,
    wants: FrontierInterest,
    /// Every parcel that is not yet acknowledged. The first `sent` are on their way, and hold `sent_bytes`.
    queue: VecDeque<Outgoing>,
    sent: usize,
    sent_bytes: usize,
    sent_stamp: u64,
    acknowledged_stamp: u64,
    /// The stamp of the last frontier that it has a use for.
    wanted_stamp: u64,
    next_watermark_at: Duration,
    /// When to ask whether what was sent arrived.
    probe_at: Option<Duration>,
}

/// A producer's end of its edges. It lives only as long as its group is primary.
pub struct Sender {
    me: Peer,
    lanes: Vec<Lane>,
    frontier: Frontier,
    /// The lanes that may have something to send.
    stirred: BTreeSet<usize>,
    wake_at: Option<Duration>,
}

impl Sender {
    /// A sender to these consumers, which from here on go by their index.
    pub fn new(me: Peer, consumers: impl Iterator<Item = (Peer, FrontierInterest)>) -> Self {
        let lane = |(consumer, wants)| Lane {
            consumer,
            wants,
            queue: VecDeque::new(),
            sent: 0,
            sent_bytes: 0,
            sent_stamp: 0,
            acknowledged_stamp: 0,
            wanted_stamp: 0,
            next_watermark_at: Duration::ZERO,
            probe_at: None,
        };
        Self {
            me,
            lanes: consumers.map(lane).collect(),
            frontier: Frontier::default(),
            stirred: BTreeSet::new(),
            wake_at: None,
        }
    }

    /// Queues a committed parcel.
    pub fn push(&mut self, consumer: usize, number: u64, parcel: Parcel) {
        let queue = &mut self.lanes[consumer].queue;
        assert!(queue.back().is_none_or(|last| last.number < number), "parcel {number} would be dropped as a repeat");
        queue.push_back(Outgoing { number, parcel, frontier: None });
        self.stirred.insert(consumer);
    }

    /// Says how far the producer has come with everything pushed so far.
    pub fn advance(&mut self, frontier: &Frontier) {
        if frontier.stamp <= self.frontier.stamp {
            return;
        }
        let has_moved_bound = (frontier.flow, &frontier.bound) != (self.frontier.flow, &self.frontier.bound);
        self.frontier = frontier.clone();
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            let is_wanted = match lane.wants {
                FrontierInterest::Every | FrontierInterest::Some => true,
                FrontierInterest::Bounds => has_moved_bound,
                FrontierInterest::End => false,
            };
            if !is_wanted && !frontier.is_last() {
                continue;
            }
            lane.wanted_stamp = frontier.stamp;
            // It rides with the last parcel, so that a consumer that is always behind still sees time pass.
            if let Some(last) = lane.queue.range_mut(lane.sent..).next_back() {
                last.frontier = Some(frontier.clone());
            }
            self.stirred.insert(index);
        }
    }

    /// Takes an answer from a consumer, and says whether it frees any parcel.
    pub fn acknowledge(&mut self, consumer: usize, ack: &Ack) -> bool {
        let lane = &mut self.lanes[consumer];
        let freed = lane.queue.partition_point(|outgoing| outgoing.number <= ack.mark.parcel);
        if freed > 0 || ack.mark.stamp > lane.acknowledged_stamp {
            lane.probe_at = None;
        }
        // A sink forgets its frontiers when it moves, so the latest answer counts and not the highest.
        if ack.mark.stamp < lane.acknowledged_stamp || ack.resend_after.is_some() {
            lane.sent_stamp = ack.mark.stamp;
        }
        lane.acknowledged_stamp = ack.mark.stamp;
        lane.queue.drain(..freed);
        lane.sent = lane.sent.saturating_sub(freed);
        if let Some(after) = ack.resend_after {
            lane.sent = lane.sent.min(lane.queue.partition_point(|outgoing| outgoing.number <= after));
        }
        lane.sent_bytes = lane.queue.range(..lane.sent).map(|outgoing| outgoing.parcel.records.len()).sum();
        self.stirred.insert(consumer);
        freed > 0
    }

    /// Gives `send` each batch that can go now.
    pub fn poll(&mut self, now: Duration, tuning: &Tuning, mut send: impl FnMut(Peer, Batch)) {
        if self.wake_at.take_if(|at| *at <= now).is_some() {
            self.stirred.extend(0..self.lanes.len());
        }
        while let Some(index) = self.stirred.pop_first() {
            let wake_at = self.lanes[index].poll(self.me, &self.frontier, now, tuning, &mut send);
            self.wake_at = self.wake_at.into_iter().chain(wake_at).min();
        }
    }

    /// When [`Sender::poll`] must be called even if nothing happens.
    pub fn wake_at(&self) -> Option<Duration> {
        self.wake_at
    }

    /// The lowest number of a parcel that is not yet acknowledged.
    pub fn oldest_unacknowledged(&self) -> Option<u64> {
        self.lanes.iter().filter_map(|lane| lane.queue.front()).map(|outgoing| outgoing.number).min()
    }

    /// The bytes that are not yet acknowledged.
    pub fn queued_bytes(&self) -> usize {
        self.lanes.iter().flat_map(|lane| &lane.queue).map(|outgoing| outgoing.parcel.records.len()).sum()
    }

    /// Whether a consumer has acknowledged every parcel for it.
    pub fn is_delivered(&self, consumer: usize) -> bool {
        self.lanes[consumer].queue.is_empty()
    }

    /// Whether the producer has sent its last under this plan, and every parcel is acknowledged.
    pub fn is_drained(&self) -> bool {
        self.frontier.is_last() && self.oldest_unacknowledged().is_none()
    }

    /// Whether every consumer has acknowledged everything, the end included.
    pub fn is_finished(&self) -> bool {
        let has_all = |lane: &Lane| lane.queue.is_empty() && lane.acknowledged_stamp >= self.frontier.stamp;
        self.frontier.flow == Flow::Ended && self.lanes.iter().all(has_all)
    }
}

impl Lane {
    /// The number of the last parcel on its way.
    fn after(&self) -> u64 {
        self.queue.range(..self.sent).next_back().map_or(0, |outgoing| outgoing.number)
    }

    /// Sends what it can, and returns when to try again.
    fn poll(
        &mut self,
        from: Peer,
        frontier: &Frontier,
        now: Duration,
        tuning: &Tuning,
        send: &mut impl FnMut(Peer, Batch),
    ) -> Option<Duration> {
        while let Some(next) = self.queue.get(self.sent) {
            let bytes = self.sent_bytes + next.parcel.records.len();
            if self.sent > 0 && bytes > tuning.edge_bytes && !Bug::IgnoreCredit.is_planted() {
                break;
            }
            let (parcel, frontier) =
                (Some(NumberedParcel { number: next.number, parcel: next.parcel.clone() }), next.frontier.clone());
            self.sent_stamp = self.sent_stamp.max(frontier.as_ref().map_or(0, |frontier| frontier.stamp));
            send(self.consumer, Batch { from, after: self.after(), parcel, frontier });
            (self.sent, self.sent_bytes) = (self.sent + 1, bytes);
        }
        let owes_frontier = self.sent == self.queue.len() && self.acknowledged_stamp < self.wanted_stamp;
        let is_turn = owes_frontier && self.sent_stamp <= self.acknowledged_stamp;
        let is_paced = self.wants == FrontierInterest::Some
            && frontier.flow == Flow::Running
            && !frontier.is_sealed
            && now < self.next_watermark_at;
        // A probe carries no records. If some were lost, the consumer sees a gap and asks for them.
        let must_probe = self.probe_at.take_if(|at| *at <= now).is_some() && (owes_frontier || self.sent > 0);
        if is_turn && !is_paced || must_probe {
            send(
                self.consumer,
                Batch { from, after: self.after(), parcel: None, frontier: owes_frontier.then(|| frontier.clone()) },
            );
            self.sent_stamp = if owes_frontier { frontier.stamp } else { self.sent_stamp };
            self.next_watermark_at = now + tuning.watermark_interval;
        } else if is_turn {
            return Some(self.next_watermark_at);
        }
        let is_waiting = self.sent > 0 || owes_frontier;
        self.probe_at = is_waiting.then(|| self.probe_at.unwrap_or(now + tuning.resend_after));
        self.probe_at
    }
}

#[cfg(test)]
mod tests {
    use keyweir_state::parcel::Bound;
    use keyweir_state::{StageId, Timestamp};

    use super::*;
    use crate::edge::Mark;

    /// The stamps of the frontiers that go out, each of which is acknowledged at once.
    fn exchange(sender: &mut Sender) -> Vec<u64> {
        let mut sent = Vec::new();
        sender.poll(Duration::ZERO, &Tuning::default(), |to, batch| sent.push((to, batch.frontier.unwrap().stamp)));
        for &(from, stamp) in &sent {
            sender.acknowledge(0, &Ack { from, mark: Mark { parcel: 0, stamp }, resend_after: None });
        }
        sent.into_iter().map(|(_, stamp)| stamp).collect()
    }

    #[test]
    fn a_sink_is_told_only_of_a_new_bound_or_flow_and_again_when_it_has_forgotten() {
        let sink = Peer { stage: StageId(1), group: 0 };
        let mut sender =
            Sender::new(Peer { stage: StageId(0), group: 0 }, [(sink, FrontierInterest::Bounds)].into_iter());
        let steps = [(10, Flow::Running), (10, Flow::Running), (20, Flow::Running), (20, Flow::Idle), (20, Flow::Idle)];
        let mut sent = Vec::new();
        for (stamp, (bound, flow)) in (1..).zip(steps) {
            let bound = Some(Bound::before(Timestamp::from_seconds(bound)));
            let watermark = Timestamp::from_seconds(stamp as i64);
            sender.advance(&Frontier { stamp, flow, watermark, bound, ..Frontier::default() });
            sent.extend(exchange(&mut sender));
        }
        assert_eq!(sent, [1, 3, 4]);

        sender.acknowledge(0, &Ack { from: sink, mark: Mark::default(), resend_after: None });
        assert_eq!(exchange(&mut sender), [5]);
    }
}
