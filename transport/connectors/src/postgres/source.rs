//! The source that reads a query.

use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::Database;
use super::horizon::Horizon;
use super::pager::Pager;
use super::reader::QueryReader;
use crate::format::{self, Format};
use crate::message::MessageFormat;
use crate::{ConnectorError, Source, Split, SplitReader, SplitStatus};

/// Reads the rows of `query` in the order of the columns `key`, which must be unique and never null. Each page is a
/// query of its own for the rows after the last key, so the key needs an index.
pub fn source(
    database: impl Into<Database>,
    query: impl Into<String>,
    key: impl IntoIterator<Item = impl Into<String>>,
) -> SourceBuilder {
    SourceBuilder {
        database: database.into(),
        sql: query.into().trim().trim_end_matches(';').to_owned(),
        key: key.into_iter().map(Into::into).collect(),
        page_rows: 10_000,
        follows: false,
        skips_gaps: false,
    }
}

/// A query that needs a format to become a source.
#[derive(Clone, Debug)]
#[must_use]
pub struct SourceBuilder {
    pub(super) database: Database,
    pub(super) sql: String,
    pub(super) key: Vec<String>,
    pub(super) page_rows: usize,
    pub(super) follows: bool,
    pub(super) skips_gaps: bool,
}

impl SourceBuilder {
    /// The most rows that are asked for at once; 10,000 by default. Wide rows come in smaller pages.
    pub fn page_rows(self, rows: usize) -> Self {
        Self { page_rows: rows.max(1), ..self }
    }

    /// Waits for rows with higher keys, and never ends. A key is passed only when every transaction that was open when
    /// it was seen has ended, so writers may commit in any order. A row that still turns up behind it stops the job.
    pub fn follow(self) -> Self {
        Self { follows: true, ..self }
    }

    /// Has a followed query go on, with a warning, without rows that turn up behind the last key that was read.
    pub fn skip_gaps(self) -> Self {
        Self { skips_gaps: true, ..self }
    }

    /// Reads each row as a `T`, by the names of its columns.
    pub fn rows<T: DeserializeOwned + Send + 'static>(self) -> PostgresSource<T> {
        self.format(format::json())
    }

    /// Reads each row as a JSON object, with `format`.
    pub fn format<F: Format>(self, format: F) -> PostgresSource<F::Event> {
        PostgresSource { query: self, format: MessageFormat::json(format), horizon: Arc::default() }
    }
}

/// A source of one split. A record's position is the number of its row, from 1.
pub struct PostgresSource<T> {
    query: SourceBuilder,
    format: MessageFormat<T>,
    /// It outlives a reader, so that the next one goes on waiting for the same transactions, and not for newer ones.
    horizon: Arc<Mutex<Horizon>>,
}

#[async_trait]
impl<T: Send + 'static> Source for PostgresSource<T> {
    type Event = T;

    /// The address is left out, so that a database can move.
    fn describe(&self) -> String {
        let SourceBuilder { sql, key, follows, .. } = &self.query;
        let sql = sql.split_whitespace().collect::<Vec<_>>().join(" ");
        let (key, followed) = (key.join(", "), if *follows { ", followed" } else { "" });
        format!("{sql}, by {key}{followed}, as {}", self.format.describe())
    }

    fn is_finite(&self) -> bool {
        !self.query.follows
    }

    fn caveat(&self) -> Option<&'static str> {
        self.query.follows.then_some("for rows whose keys rise as they are inserted")
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        Ok(Vec::from_iter(known.is_empty().then(|| Split::new(0, "query"))))
    }

    async fn verify(&self, _: &[SplitStatus]) -> Result<(), ConnectorError> {
        self.format.check()?;
        Pager::open(&self.query).await?.check_query().await
    }

    async fn open(&self, _: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<T>>, ConnectorError> {
        Ok(Box::new(QueryReader::open(&self.query, self.format.clone(), self.horizon.clone(), cursor).await?))
    }
}
