//! Reads a query page by page, each after the last key of the one before.

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::SourceBuilder;
use super::audit::{Audit, Findings, ReadProgress};
use super::horizon::Horizon;
use super::pager::{KeyRange, PAGE_BYTES, Pager, RowRange};
use crate::message::{Message, MessageFormat};
use crate::{ConnectorError, Read, SplitReader, stored};

/// Few, since nothing is known of their width yet.
const FIRST_PAGE_ROWS: usize = 16;

#[derive(Default, Serialize, Deserialize)]
struct RowsPage {
    /// How many rows came before it.
    start: u64,
    /// The last row's key, as text. It is empty before the first row.
    key: Vec<String>,
    /// The rows as JSON. They are logged, since the table may have changed by the time that a crash calls for them again.
    rows: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Cursor {
    page: RowsPage,
    findings: Findings,
    /// The last row that was read, if the page has none because it only logs new findings.
    last_row: Option<String>,
}

impl Cursor {
    /// Format 1 stored the page alone.
    fn decode(bytes: &[u8]) -> Result<Self, ConnectorError> {
        let what = "a page of a query";
        stored::decode(bytes, what).or_else(|_| Ok(Self { page: stored::decode(bytes, what)?, ..Self::default() }))
    }

    fn progress(&self) -> ReadProgress {
        let RowsPage { start, key, rows } = &self.page;
        let last_row = rows.last().or(self.last_row.as_ref()).cloned().unwrap_or_default();
        ReadProgress { rows: start + rows.len() as u64, last_key: key.clone(), last_row }
    }
}

pub(super) struct QueryReader<T> {
    pager: Pager,
    format: MessageFormat<T>,
    progress: ReadProgress,
    /// About how many rows fill a page.
    fitting_rows: usize,
    horizon: Arc<Mutex<Horizon>>,
    /// The key up to which a followed query may be read.
    safe_key: Vec<String>,
    has_reached_safe_key: bool,
    audit: Audit,
}

impl<T> QueryReader<T> {
    pub async fn open(
        query: &SourceBuilder,
        format: MessageFormat<T>,
        horizon: Arc<Mutex<Horizon>>,
        cursor: Option<&[u8]>,
    ) -> Result<Self, ConnectorError> {
        let pager = Pager::open(query).await?;
        if cursor.is_none() {
            pager.check_no_null_key(KeyRange::default()).await?;
        }
        let cursor = cursor.map(Cursor::decode).transpose()?.unwrap_or_default();
        Ok(Self {
            pager,
            format,
            progress: cursor.progress(),
            fitting_rows: FIRST_PAGE_ROWS,
            horizon,
            safe_key: Vec::new(),
            has_reached_safe_key: true,
            audit: Audit::new(cursor.findings),
        })
    }

    async fn fetch(&mut self) -> Result<RowRange<Vec<String>>, ConnectorError> {
        let range = KeyRange { after: &self.progress.last_key, through: &self.safe_key };
        let slice = self.pager.fetch(range, self.fitting_rows.min(self.pager.query.page_rows)).await?;
        let bytes: usize = slice.rows.iter().map(String::len).sum();
        if let Some(fitting_rows) = (PAGE_BYTES * slice.rows.len()).checked_div(bytes) {
            self.fitting_rows = fitting_rows.max(1);
        }
        Ok(slice)
    }

    /// The next rows of a followed query. There are none only if it is caught up.
    async fn follow(&mut self) -> Result<RowRange<Vec<String>>, ConnectorError> {
        self.audit.step(&self.pager, &self.progress).await?;
        loop {
            if self.has_reached_safe_key {
                let Some(key) = self.horizon.lock().await.advance(&self.pager, &self.safe_key).await? else {
                    return Ok(RowRange::default());
                };
                self.audit.check_tables(&self.pager, &self.progress).await?;
                self.safe_key = key;
            }
            let slice = self.fetch().await?;
            let is_fresh = std::mem::replace(&mut self.has_reached_safe_key, slice.rows.is_empty());
            if is_fresh || !slice.rows.is_empty() {
                return Ok(slice);
            }
        }
    }

    /// `None` if there is nothing new to log.
    async fn next_cursor(&mut self) -> Result<Option<Cursor>, ConnectorError> {
        let logged = self.audit.findings.clone();
        let RowRange { rows, last_key } =
            if self.pager.query.follows { self.follow().await? } else { self.fetch().await? };
        let (findings, start) = (self.audit.findings.clone(), self.progress.rows);
        if !rows.is_empty() {
            return Ok(Some(Cursor { page: RowsPage { start, key: last_key, rows }, findings, last_row: None }));
        }
        Ok((findings != logged).then(|| Cursor {
            page: RowsPage { start, key: self.progress.last_key.clone(), rows },
            findings,
            last_row: Some(self.progress.last_row.clone()),
        }))
    }
}

#[async_trait]
impl<T: Send + 'static> SplitReader<T> for QueryReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        let cursor = match repeat {
            Some(bytes) => Some(Cursor::decode(bytes)?),
            None => self.next_cursor().await?,
        };
        let cursor = match cursor {
            Some(cursor) => cursor,
            None if self.pager.query.follows => return Ok(Read::CaughtUp),
            // One may have come since the first page.
            None => return self.pager.check_no_null_key(KeyRange::default()).await.map(|()| Read::End),
        };
        let RowsPage { start, rows, .. } = &cursor.page;
        let messages = (start + 1..).zip(rows).map(|(number, row)| Message::new(number, row.as_str())).collect();
        let mut chunk = self.format.chunk(messages, repeat.map_or_else(|| stored::encode(&cursor), <[u8]>::to_vec));
        // The cursor and its log entry hold the rows too.
        chunk.bytes += 2 * chunk.cursor.len();
        (self.progress, self.audit.findings) = (cursor.progress(), cursor.findings);
        Ok(Read::Chunk(chunk))
    }
}
