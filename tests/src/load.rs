//! Clients that send events as a careful user would, and remember what the totals must be.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::{Api, PATIENCE, wait_for};

/// A job named `totals` that counts and sums each account's events into the table `totals`. `settings` go at its top.
pub fn totals_job(settings: &str) -> String {
    format!(
        r#"name = "totals"
{settings}

[[source]]
type = "http"

[[stage]]
type = "running"
name = "sums"
key = "account"
order = "arrival"
select = "count(*) AS events, sum(amount) AS total"

[[sink]]
type = "table"
name = "totals"
key = "account"
"#
    )
}

/// Each account's number of events, and the sum of their amounts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals(BTreeMap<String, (u64, u64)>);

impl Totals {
    /// Counts an event, and adds it to `lines` as JSON.
    pub fn record(&mut self, account: &str, amount: u64, lines: &mut String) {
        let (events, total) = self.0.entry(account.to_owned()).or_default();
        (*events, *total) = (*events + 1, *total + amount);
        writeln!(lines, r#"{{"account":"{account}","amount":{amount}}}"#).expect("a string takes any text");
    }

    /// Adds what another has counted.
    pub fn add(&mut self, other: &Self) {
        for (account, (more_events, more_total)) in &other.0 {
            let (events, total) = self.0.entry(account.clone()).or_default();
            (*events, *total) = (*events + more_events, *total + more_total);
        }
    }

    /// The events of all accounts.
    pub fn events(&self) -> u64 {
        self.0.values().map(|(events, _)| events).sum()
    }

    /// What the table holds.
    pub fn read(api: &Api) -> Result<Self, String> {
        Self::of(&api.rows("totals", 10_000)?)
    }

    /// The table's first rows.
    pub fn read_first(api: &Api, count: usize) -> Result<Self, String> {
        let page = api.get(&format!("/api/tables/totals?limit={count}")).json()?;
        Self::of(page["rows"].as_array().ok_or("a page has no rows")?)
    }

    fn of(rows: &[serde_json::Value]) -> Result<Self, String> {
        let entry = |row: &serde_json::Value| {
            Some((row["account"].as_str()?.to_owned(), (row["events"].as_u64()?, row["total"].as_u64()?)))
        };
        rows.iter().map(|row| entry(row).ok_or(format!("a strange row: {row}"))).collect::<Result<_, _>>().map(Self)
    }

    /// Whether `table` has just these figures for these accounts, whatever it has for others.
    pub fn check_within(&self, table: &Self) -> Result<(), String> {
        match self.0.iter().find(|(account, figures)| table.0.get(*account) != Some(figures)) {
            Some((account, figures)) => Err(format!("{account} has {:?}, not {figures:?}", table.0.get(account))),
            None => Ok(()),
        }
    }

    /// Waits until the table has exactly these totals, and no others.
    #[track_caller]
    pub fn wait_until_exact(&self, api: &Api, when: &str) {
        wait_for(&format!("exact totals {when}"), || {
            let table = Self::read(api)?;
            self.check_within(&table).and_then(|()| table.check_within(self))
        });
    }
}

/// How hard a [`Load`] pushes.
#[derive(Clone, Copy)]
pub struct Pace {
    /// Clients, each with one request under way.
    pub clients: usize,
    /// Events in a request.
    pub batch: usize,
    /// The wait between two requests of one client.
    pub pause: Duration,
    /// How long a client waits for one node before it tries another.
    pub timeout: Duration,
}

impl Pace {
    /// Enough that every fault meets requests under way.
    pub const STEADY: Self =
        Self { clients: 2, batch: 20, pause: Duration::from_millis(50), timeout: Duration::from_secs(1) };
    /// As much as the cluster will take.
    pub const FULL: Self = Self { clients: 8, batch: 5000, pause: Duration::ZERO, timeout: Duration::from_secs(10) };
}

const ACCOUNTS: u32 = 500;

#[derive(Default)]
struct Shared {
    is_stopping: AtomicBool,
    is_abandoned: AtomicBool,
    batches: AtomicU64,
    totals: Mutex<Totals>,
}

/// Events on their way to the job of [`totals_job`]. A request is repeated, at any node, until one accepts it.
pub struct Load {
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    /// Starts sending to the nodes on these ports.
    pub fn start(ports: &[u16], pace: Pace) -> Self {
        // Idempotency keys are made from it, so no two clients of one process may share it.
        static NEXT_CLIENT: AtomicU64 = AtomicU64::new(0);
        let shared = Arc::<Shared>::default();
        let start_client = |_| {
            let (shared, client) = (shared.clone(), NEXT_CLIENT.fetch_add(1, SeqCst));
            let nodes: Vec<_> = ports.iter().map(|port| Api::new(*port, pace.timeout)).collect();
            thread::spawn(move || run_client(client, &nodes, pace, &shared))
        };
        Self { clients: (0..pace.clients).map(start_client).collect(), shared }
    }

    /// Waits until some more requests have been accepted.
    #[track_caller]
    pub fn wait_for_progress(&self) {
        let wanted = self.shared.batches.load(SeqCst) + 6;
        wait_for("events to be accepted", || {
            (self.shared.batches.load(SeqCst) >= wanted).then_some(()).ok_or("too few are")
        });
    }

    /// Finishes the requests under way, and returns what was accepted.
    pub fn stop(mut self) -> Totals {
        self.shared.is_stopping.store(true, SeqCst);
        self.clients.drain(..).for_each(|client| client.join().expect("a client failed"));
        self.shared.totals.lock().expect("no client failed").clone()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.is_abandoned.store(true, SeqCst);
    }
}

fn run_client(client: u64, nodes: &[Api], pace: Pace, shared: &Shared) {
    let mut random = fastrand::Rng::with_seed(client);
    let accounts: Vec<_> = (0..ACCOUNTS).map(|account| format!("a{account}")).collect();
    for number in (0..).take_while(|_| !shared.is_stopping.load(SeqCst)) {
        let (mut batch, mut lines, started) = (Totals::default(), String::new(), Instant::now());
        (0..pace.batch)
            .for_each(|_| batch.record(&accounts[random.usize(..accounts.len())], random.u64(1..1000), &mut lines));
        // Some requests are repeated though they were accepted, as if the answer had been lost.
        let mut answers_wanted = if number % 10 == 9 { 2 } else { 1 };
        while answers_wanted > 0 {
            if shared.is_abandoned.load(SeqCst) {
                return;
            }
            let reply = nodes[random.usize(..nodes.len())].send("totals", &format!("{client}-{number}"), &lines);
            match reply.status {
                200 => answers_wanted -= 1,
                0 | 429 | 503 if started.elapsed() < 2 * PATIENCE => thread::sleep(Duration::from_millis(20)),
                _ => panic!("events were refused: {reply:?}"),
            }
        }
        shared.totals.lock().expect("no client failed").add(&batch);
        shared.batches.fetch_add(1, SeqCst);
        thread::sleep(pace.pause);
    }
}
