//! Reads a query page by page, each after the last key of the one before.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio_postgres::Row;

use super::session::{Access, Session};
use super::{SourceBuilder, list, quoted};
use crate::format::quote;
use crate::message::{Message, MessageFormat};
use crate::{ConnectorError, Read, SplitReader, stored};

/// A page is one entry of the source's log.
const PAGE_BYTES: usize = 512 << 10;
/// Few, since nothing is known of their width yet.
const FIRST_PAGE_ROWS: usize = 16;
/// A followed query that has no new rows is asked again after this long.
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Default, Serialize, Deserialize)]
struct Page {
    /// How many rows came before it.
    start: u64,
    /// The last row's key, as text. It is empty before the first row.
    key: Vec<String>,
    /// The rows as JSON. They are logged, since the table may have changed by the time that a crash calls for them again.
    rows: Vec<String>,
}

impl Page {
    fn decode(cursor: &[u8]) -> Result<Self, ConnectorError> {
        stored::decode(cursor, "a page of a query")
    }
}

/// Asks a server for pages.
pub(super) struct Pager {
    session: Session,
    query: SourceBuilder,
}

impl Pager {
    pub async fn open(query: &SourceBuilder) -> Result<Self, ConnectorError> {
        if query.key.is_empty() {
            return Err(ConnectorError::invalid("a query needs a key to be read by; name a unique column"));
        }
        Ok(Self { session: Session::open(&query.database, "the query", Access::Read).await?, query: query.clone() })
    }

    /// Has the server check the query, its key and the user's rights, without running it.
    pub async fn check_query(&self) -> Result<(), ConnectorError> {
        self.read_only(&self.page_sql(false, 0), &[]).await.map(drop)
    }

    /// No key is above or below null, so paging would pass over such rows.
    async fn check_no_null_key(&self) -> Result<(), ConnectorError> {
        let tests: Vec<_> = self.query.key.iter().map(|name| format!("query.{} IS NULL", quoted(name))).collect();
        let sql = format!("SELECT FROM ({}\n) AS query WHERE {} LIMIT 1", self.query.sql, tests.join(" OR "));
        if self.read_only(&sql, &[]).await?.is_empty() { Ok(()) } else { Err(self.wrong_key("is null in some row")) }
    }

    /// Each row as JSON, or null once the page is full; its rank; then its key.
    /// Only the server knows which keys are equal, as `1.0` and `1.00` are.
    fn page_sql(&self, is_after_key: bool, limit: usize) -> String {
        let SourceBuilder { sql, key, .. } = &self.query;
        let numbers = || 1..=key.len();
        let columns = list(key, |name| format!("query.{}", quoted(name)));
        let places = list(numbers(), |number| format!("${number}"));
        let condition = if is_after_key { format!("WHERE ({columns}) > ({places})") } else { String::new() };
        let aliases = list(numbers(), |number| format!("key{number}"));
        let order = list(numbers(), |number| format!("page.key{number}"));
        let texts = list(numbers(), |number| format!("page.key{number}::text"));
        // The line end keeps a comment at the query's end from swallowing the rest.
        format!(
            "SELECT CASE WHEN sum(octet_length(record)) OVER keys - octet_length(record) < {PAGE_BYTES} THEN record END, \
             rank() OVER keys, {texts} FROM (\
             SELECT row_to_json(query.*)::text, {columns} FROM ({sql}\n) AS query {condition} \
             ORDER BY {columns} LIMIT {limit}) AS page (record, {aliases}) \
             WINDOW keys AS (ORDER BY {order}) ORDER BY {order}"
        )
    }

    /// At most `limit` rows after `key`, and the last one's key.
    async fn fetch(&self, key: &[String], limit: usize) -> Result<(Vec<String>, Vec<String>), ConnectorError> {
        let values: Vec<_> = key.iter().map(String::as_str).collect();
        // One row more shows whether the page ends in the middle of equal keys.
        let found = self.read_only(&self.page_sql(!key.is_empty(), limit + 1), &values).await?;
        let (mut rows, mut last) = (Vec::new(), None);
        for (rank, row) in (1_i64..).zip(&found) {
            if self.session.get::<i64>(row, 1)? != rank {
                return Err(self.wrong_key(&format!("is {} in two rows", quote(&self.key_of(row)?.join(", ")))));
            }
            if let Some(record) = self.session.get::<Option<String>>(row, 0)?.filter(|_| rows.len() < limit) {
                last = Some(row);
                rows.push(record);
            }
        }
        Ok((rows, last.map(|row| self.key_of(row)).transpose()?.unwrap_or_default()))
    }

    fn key_of(&self, row: &Row) -> Result<Vec<String>, ConnectorError> {
        let part = |column| self.session.get::<Option<String>>(row, column)?.ok_or_else(|| self.wrong_key("is null"));
        (2..row.len()).map(part).collect()
    }

    fn wrong_key(&self, problem: &str) -> ConnectorError {
        let key = self.query.key.join(", ");
        ConnectorError::invalid(
            self.session.about(format!("its key ({key}) {problem}; it must be unique, and never null")),
        )
    }

    async fn read_only(&self, sql: &str, values: &[&str]) -> Result<Vec<Row>, ConnectorError> {
        self.session.begin().await?;
        let rows = self.session.query(sql, values).await?;
        self.session.run("COMMIT").await?;
        Ok(rows)
    }
}

pub(super) struct QueryReader<T> {
    pager: Pager,
    format: MessageFormat<T>,
    /// How many rows have been read, and the last one's key.
    count: u64,
    key: Vec<String>,
    /// About how many rows fill a page.
    fitting_rows: usize,
    is_caught_up: bool,
}

impl<T> QueryReader<T> {
    pub async fn open(
        query: &SourceBuilder,
        format: MessageFormat<T>,
        cursor: Option<&[u8]>,
    ) -> Result<Self, ConnectorError> {
        let pager = Pager::open(query).await?;
        if cursor.is_none() {
            pager.check_no_null_key().await?;
        }
        let Page { start, key, rows } = cursor.map(Page::decode).transpose()?.unwrap_or_default();
        let count = start + rows.len() as u64;
        Ok(Self { pager, format, count, key, fitting_rows: FIRST_PAGE_ROWS, is_caught_up: false })
    }
}

#[async_trait]
impl<T: Send + 'static> SplitReader<T> for QueryReader<T> {
    async fn read(&mut self, repeat: Option<&[u8]>) -> Result<Read<T>, ConnectorError> {
        let page = match repeat {
            Some(cursor) => Page::decode(cursor)?,
            None => {
                if self.is_caught_up {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                let limit = self.fitting_rows.min(self.pager.query.page_rows);
                let (rows, key) = self.pager.fetch(&self.key, limit).await?;
                self.is_caught_up = rows.is_empty();
                if self.is_caught_up {
                    return Ok(if self.pager.query.follows { Read::CaughtUp } else { Read::End });
                }
                let bytes: usize = rows.iter().map(String::len).sum();
                self.fitting_rows = (PAGE_BYTES / bytes.div_ceil(rows.len())).max(1);
                Page { start: self.count, key, rows }
            }
        };
        (self.count, self.key) = (page.start + page.rows.len() as u64, page.key.clone());
        let messages = (page.start + 1..).zip(&page.rows).map(|(number, row)| Message::new(number, row.as_str()));
        let messages = messages.collect();
        let mut chunk = self.format.chunk(messages, stored::encode(&page));
        // The cursor and its log entry hold the rows too.
        chunk.bytes += 2 * chunk.cursor.len();
        Ok(Read::Chunk(chunk))
    }
}
