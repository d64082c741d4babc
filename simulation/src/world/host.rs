//! A process's clock and threads, and how its tasks are run.

use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};
use std::time::Duration;

use keyweir::Timestamp;
use keyweir::simulation::{Host, Work};

use super::{ProcessId, Scheduled, World, lock};

/// The time of day at which every run starts.
pub const START: Timestamp = Timestamp::from_millis(1_800_000_000_000);

pub struct SimulatedHost {
    pub world: World,
    pub process_id: ProcessId,
    pub started_at: Duration,
    /// How many thousandths of a second its own second lasts.
    pub second: u32,
    /// How far its time of day is off.
    pub skew_nanos: Arc<AtomicI64>,
    /// The longest that a commit takes.
    pub disk_micros: u64,
}

impl Host for SimulatedHost {
    fn now(&self) -> Duration {
        (self.world.now() - self.started_at) * 1000 / self.second
    }

    fn clock(&self) -> Timestamp {
        START.saturating_add(self.world.now()).saturating_add_nanos(self.skew_nanos.load(Relaxed))
    }

    fn at(&self, at: Duration, work: Work) {
        // The extra nanosecond makes up for rounding, so that a timer never fires early.
        let at = self.started_at + at.min(Duration::from_hours(1000)) * self.second / 1000 + Duration::from_nanos(1);
        self.world.state().schedule(at, Scheduled { process_id: Some(self.process_id), is_blocking: false, work });
    }

    fn blocking(&self, work: Work) {
        let mut state = self.world.state();
        let at = state.now + state.micros(self.disk_micros / 10, self.disk_micros);
        state.schedule(at, Scheduled { process_id: Some(self.process_id), is_blocking: true, work });
    }
}

/// One process's tasks. Dropping it is a crash: they end where they stand.
pub struct Tasks {
    runtime: tokio::runtime::Runtime,
    idle: Arc<Idle>,
}

/// How the runtime says that every task waits.
#[derive(Default)]
struct Idle {
    is_reached: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

impl Tasks {
    /// The runtime has no timer and no I/O, so production code that went round the seams would panic here.
    pub fn new() -> Self {
        let idle = Arc::<Idle>::default();
        let on_park = idle.clone();
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.on_thread_park(move || {
            on_park.is_reached.store(true, Relaxed);
            lock(&on_park.waker).take().into_iter().for_each(Waker::wake);
        });
        Self { runtime: builder.build().expect("a runtime with no driver needs nothing of the system"), idle }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task);
    }

    /// Runs tasks until every one of them waits.
    pub fn settle(&self) {
        self.idle.is_reached.store(false, Relaxed);
        self.runtime.block_on(poll_fn(|context| {
            if self.idle.is_reached.load(Relaxed) {
                return Poll::Ready(());
            }
            *lock(&self.idle.waker) = Some(context.waker().clone());
            Poll::Pending
        }));
    }
}
