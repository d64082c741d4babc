//! How far a followed query may be read.
//!
//! Writers take their keys before they commit, so a row can appear after one with a higher key. But its transaction was
//! open when the higher key was first seen. Once all of those have ended, nothing more can appear below that key.

use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::pager::Pager;
use crate::ConnectorError;

/// How often the highest key is asked for.
const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// Most transactions are over in a moment, so the first look comes soon.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
/// After this long, the job's status says what it waits for.
const PATIENCE: Duration = Duration::from_secs(4);

/// A transaction has a virtual id from its start, and a real one only once it writes, which may be after it took a key.
/// Any user may read these columns. Autovacuum, which has no user, and `pg_dump` run for hours and insert nothing.
const OPEN_TRANSACTIONS: &str = "\
    SELECT virtualxid, pid FROM pg_locks WHERE locktype = 'virtualxid' AND mode = 'ExclusiveLock' \
    AND pid NOT IN (SELECT pid FROM pg_stat_activity WHERE pid = pg_backend_pid() \
    OR datname IS DISTINCT FROM current_database() OR usesysid IS NULL OR application_name = 'pg_dump') \
    UNION ALL SELECT gid, NULL FROM pg_prepared_xacts WHERE database = current_database()";

#[derive(Clone, PartialEq, Eq)]
enum Transaction {
    Running { virtual_id: String, process: i32 },
    Prepared { name: String },
}

async fn open_transactions(pager: &Pager) -> Result<Vec<Transaction>, ConnectorError> {
    let transaction = |row| {
        let id = pager.session.get(row, 0)?;
        Ok(match pager.session.get(row, 1)? {
            Some(process) => Transaction::Running { virtual_id: id, process },
            None => Transaction::Prepared { name: id },
        })
    };
    let rows = pager.read_only(OPEN_TRANSACTIONS, &[]).await?;
    rows.iter().map(transaction).collect()
}

/// A key that has been seen, and may not be passed yet.
struct SeenKey {
    key: Vec<String>,
    at: Instant,
    awaited: Vec<Transaction>,
}

impl SeenKey {
    /// One that seems to have ended may only have been prepared, under a name that doesn't say which it was.
    fn keep_open(&mut self, open: Vec<Transaction>) {
        let has_gone = |it: &Transaction| matches!(it, Transaction::Running { .. }) && !open.contains(it);
        let may_be_prepared = self.awaited.iter().any(has_gone);
        let is_awaited = |it: &Transaction| {
            self.awaited.contains(it) || may_be_prepared && matches!(it, Transaction::Prepared { .. })
        };
        self.awaited = open.into_iter().filter(is_awaited).collect();
    }
}

#[derive(Default)]
pub(super) struct Horizon {
    seen: Option<SeenKey>,
    looked_at: Option<Instant>,
}

impl Horizon {
    /// Waits for the highest key to be safe, and gives it. `None` if there are no rows, or if it is still `passed`.
    pub async fn advance(&mut self, pager: &Pager, passed: &[String]) -> Result<Option<Vec<String>>, ConnectorError> {
        let seen = match &mut self.seen {
            Some(seen) => {
                seen.keep_open(open_transactions(pager).await?);
                seen
            }
            none => {
                if let Some(looked_at) = self.looked_at {
                    sleep_until(looked_at + POLL_INTERVAL).await;
                }
                self.looked_at = Some(Instant::now());
                let key = pager.highest_key().await?;
                if key.is_empty() || key == passed {
                    return Ok(None);
                }
                none.insert(SeenKey { key, at: Instant::now(), awaited: open_transactions(pager).await? })
            }
        };
        let mut pause = FIRST_PAUSE;
        while let Some(awaited) = seen.awaited.first() {
            if seen.at.elapsed() > PATIENCE {
                return Err(held_up(pager, awaited));
            }
            sleep(pause).await;
            pause = POLL_INTERVAL.min(2 * pause);
            seen.keep_open(open_transactions(pager).await?);
        }
        Ok(self.seen.take().map(|seen| seen.key))
    }
}

fn held_up(pager: &Pager, awaited: &Transaction) -> ConnectorError {
    let awaited = match awaited {
        Transaction::Running { process, .. } => format!("the open transaction of process {process}"),
        Transaction::Prepared { name } => format!("the prepared transaction '{name}'"),
    };
    let problem = format!("new rows wait for {awaited} to end, since it may yet commit a lower key");
    ConnectorError::transient(pager.session.about(problem))
}
