//! Finds the rows of a followed query that no page will give: those with a null key, or a key that has been passed.
//!
//! It counts the rows behind the last key, a slice at a time and over and over. There must be no more of them than were
//! read and have not been seen to go.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::pager::{KeyRange, Pager};
use crate::ConnectorError;
use crate::format::quote;

const SLICE_ROWS: usize = 50_000;
/// A slice is followed by a pause this many times as long as it took, which bounds the load on the server.
const PAUSE_FACTOR: u32 = 50;
const LEAST_PAUSE: Duration = Duration::from_secs(1);

/// What the audit keeps in the cursor.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Findings {
    /// How many of the rows that were read have since left the query, less those that were skipped.
    gone: i64,
    /// See [`Pager::files`].
    files: Vec<u32>,
}

/// How far a reader has come.
#[derive(Clone, Default)]
pub(super) struct ReadProgress {
    pub rows: u64,
    pub last_key: Vec<String>,
    /// As JSON.
    pub last_row: String,
}

/// One count of the rows up to a key.
struct Sweep {
    through: Vec<String>,
    /// How many rows had been read up to there.
    read: u64,
    after: Vec<String>,
    counted: u64,
}

pub(super) struct Audit {
    pub findings: Findings,
    sweep: Option<Sweep>,
    due_at: Instant,
}

impl Audit {
    pub fn new(findings: Findings) -> Self {
        Self { findings, sweep: None, due_at: Instant::now() }
    }

    /// Notices tables that were emptied or made again, in which any row behind the last key is a new one. Tables that
    /// were only rewritten, or moved to another server, have new files too, but still have the last row that was read.
    pub async fn check_tables(&mut self, pager: &Pager, progress: &ReadProgress) -> Result<(), ConnectorError> {
        let (known, files) = (&self.findings.files, pager.files().await?);
        let are_new = !known.is_empty() && !known.iter().any(|file| files.contains(file));
        if are_new && progress.rows > 0 && !pager.has_row(&progress.last_key, &progress.last_row).await? {
            *self = Self::new(Findings { gone: progress.rows as i64, files });
        } else {
            self.findings.files = files;
        }
        Ok(())
    }

    /// Counts the next slice, if it is time to.
    pub async fn step(&mut self, pager: &Pager, progress: &ReadProgress) -> Result<(), ConnectorError> {
        let started = Instant::now();
        if started < self.due_at || progress.rows == 0 {
            return Ok(());
        }
        self.check_tables(pager, progress).await?;
        let mut sweep = self.sweep.take().unwrap_or_else(|| Sweep {
            through: progress.last_key.clone(),
            read: progress.rows,
            after: Vec::new(),
            counted: 0,
        });
        let rest = KeyRange { after: &sweep.after, through: &sweep.through };
        let slice = pager.count(rest, SLICE_ROWS).await?;
        let is_last = slice.rows < SLICE_ROWS as u64;
        // A null in the first column makes the highest key, where it is found at once.
        if pager.query.key.len() > 1 {
            pager.check_no_null_key(if is_last { rest } else { KeyRange { through: &slice.last_key, ..rest } }).await?;
        }
        sweep.counted += slice.rows;
        self.due_at = Instant::now() + LEAST_PAUSE.max(PAUSE_FACTOR * started.elapsed());
        if is_last {
            return self.conclude(pager, &sweep);
        }
        self.sweep = Some(Sweep { after: slice.last_key, ..sweep });
        Ok(())
    }

    fn conclude(&mut self, pager: &Pager, sweep: &Sweep) -> Result<(), ConnectorError> {
        let gone = sweep.read as i64 - sweep.counted as i64;
        if gone < self.findings.gone {
            let (missed, key) = (self.findings.gone - gone, quote(&sweep.through.join(", ")));
            let rows = if missed == 1 { "1 row that was".to_owned() } else { format!("{missed} rows that were") };
            let gap = format!("has {rows} never read behind the key {key}, which the job had passed");
            if !pager.query.skips_gaps {
                return Err(ConnectorError::failed(pager.session.about(format!(
                    "it {gap}; give such rows higher keys and resume the job, or set `skip_gaps` to go on without them"
                ))));
            }
            tracing::warn!("a followed query {gap}");
        }
        self.findings.gone = gone;
        Ok(())
    }
}
