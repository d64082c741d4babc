//! The statements that a source makes of its query.

use tokio_postgres::Row;

use super::session::{PostgresSession, TransactionMode};
use super::{SourceBuilder, list, quoted};
use crate::ConnectorError;
use crate::format::quote;

/// A page is one entry of the source's log.
pub(super) const PAGE_BYTES: usize = 512 << 10;

/// The keys above one, and up to another. A key is the text of each of its columns, and an empty one is no bound.
#[derive(Clone, Copy, Default)]
pub(super) struct KeyRange<'a> {
    pub after: &'a [String],
    pub through: &'a [String],
}

impl KeyRange<'_> {
    fn values(&self) -> Vec<&str> {
        self.after.iter().chain(self.through).map(String::as_str).collect()
    }

    /// The condition on `columns`, whose parameters are [`KeyRange::values`]. `above` compares them with `after`.
    fn condition(&self, columns: &str, above: &str) -> String {
        let bound = |operator: &str, first: usize, key: &[String]| match key.len() {
            0 => "true".to_owned(),
            count => format!("({columns}) {operator} ({})", list(first..first + count, |number| format!("${number}"))),
        };
        format!("{} AND {}", bound(above, 1, self.after), bound("<=", 1 + self.after.len(), self.through))
    }
}

/// Consecutive rows.
#[derive(Default)]
pub(super) struct RowRange<T> {
    /// The rows as JSON, or how many there are.
    pub rows: T,
    /// It is empty if there are none.
    pub last_key: Vec<String>,
}

pub(super) struct Pager {
    pub session: PostgresSession,
    pub query: SourceBuilder,
}

impl Pager {
    pub async fn open(query: &SourceBuilder) -> Result<Self, ConnectorError> {
        if query.key.is_empty() {
            return Err(ConnectorError::invalid("a query needs a key to be read by; name a unique column"));
        }
        let session = PostgresSession::open(&query.database, "the query", TransactionMode::Read).await?;
        if query.follows && !session.query("SELECT WHERE pg_is_in_recovery()", &[]).await?.is_empty() {
            // It passes if the standby is promoted.
            return Err(ConnectorError::transient(
                session.about(
                    "the server is a standby, which doesn't know what transactions are open; follow the primary",
                ),
            ));
        }
        Ok(Self { session, query: query.clone() })
    }

    /// The query, as a table. The line end keeps a comment at its end from swallowing the rest.
    fn table(&self) -> String {
        format!("({}\n) AS query", self.query.sql)
    }

    /// The key's columns, each followed by `suffix`.
    fn columns(&self, suffix: &str) -> String {
        list(&self.query.key, |name| format!("query.{}{suffix}", quoted(name)))
    }

    /// The names that the key's columns have in a subquery, each followed by `suffix`.
    fn aliases(&self, suffix: &str) -> String {
        list(1..=self.query.key.len(), |number| format!("page.key{number}{suffix}"))
    }

    /// The first rows of `range`, as the table `page`, with `record` and then the key. The window `keys` orders them.
    fn page(&self, record: &str, range: KeyRange<'_>, limit: usize) -> String {
        let (columns, names) = (self.columns(""), list(1..=self.query.key.len(), |number| format!("key{number}")));
        format!(
            "(SELECT {record}, {columns} FROM {} WHERE {} ORDER BY {columns} LIMIT {limit}) AS page (record, {names}) \
             WINDOW keys AS (ORDER BY {})",
            self.table(),
            range.condition(&columns, ">"),
            self.aliases("")
        )
    }

    /// Has the server check the query, its key and the user's rights, without running it.
    pub async fn check_query(&self) -> Result<(), ConnectorError> {
        self.read_only(&self.fetch_sql(KeyRange::default(), 0), &[]).await.map(drop)
    }

    /// No key is above or below null, so paging would pass over such rows. So only the first column bounds the search.
    pub async fn check_no_null_key(&self, range: KeyRange<'_>) -> Result<(), ConnectorError> {
        let [after, through] = [range.after, range.through].map(|key| &key[..key.len().min(1)]);
        let range = KeyRange { after, through };
        let condition = range.condition(&format!("query.{}", quoted(&self.query.key[0])), ">=");
        let tests: Vec<_> = self.query.key.iter().map(|name| format!("query.{} IS NULL", quoted(name))).collect();
        let sql = format!("SELECT FROM {} WHERE {condition} AND ({}) LIMIT 1", self.table(), tests.join(" OR "));
        if self.read_only(&sql, &range.values()).await?.is_empty() { Ok(()) } else { Err(self.null_key()) }
    }

    /// Each row as JSON, or null once the page is full; its rank; then its key.
    /// Only the server knows which keys are equal, as `1.0` and `1.00` are.
    fn fetch_sql(&self, range: KeyRange<'_>, limit: usize) -> String {
        format!(
            "SELECT CASE WHEN sum(octet_length(record)) OVER keys - octet_length(record) < {PAGE_BYTES} THEN record END, \
             rank() OVER keys, {} FROM {} ORDER BY {}",
            self.aliases("::text"),
            self.page("row_to_json(query.*)::text", range, limit),
            self.aliases("")
        )
    }

    /// At most `limit` rows from the start of `range`.
    pub async fn fetch(&self, range: KeyRange<'_>, limit: usize) -> Result<RowRange<Vec<String>>, ConnectorError> {
        // One row more shows whether the page ends in the middle of equal keys.
        let found = self.read_only(&self.fetch_sql(range, limit + 1), &range.values()).await?;
        let (mut rows, mut last) = (Vec::new(), None);
        for (number, row) in (1..).zip(&found) {
            self.check_row(row, number)?;
            if let Some(record) = self.session.get::<Option<String>>(row, 0)?.filter(|_| rows.len() < limit) {
                last = Some(row);
                rows.push(record);
            }
        }
        Ok(RowRange { rows, last_key: last.map(|row| self.key_of(row, 2)).transpose()?.unwrap_or_default() })
    }

    /// Counts and checks the rows that [`Pager::fetch`] would give, whatever their size. Only the last few are sent.
    pub async fn count(&self, range: KeyRange<'_>, limit: usize) -> Result<RowRange<u64>, ConnectorError> {
        let sql = format!(
            "SELECT * FROM (SELECT row_number() OVER keys, rank() OVER keys, {}, count(*) OVER () FROM {}) AS numbered \
             WHERE row_number = least(count, {limit}) OR row_number <> rank ORDER BY row_number LIMIT 2",
            self.aliases("::text"),
            self.page("0", range, limit + 1),
        );
        let mut slice = RowRange::default();
        for row in self.read_only(&sql, &range.values()).await? {
            let number: i64 = self.session.get(&row, 0)?;
            self.check_row(&row, number)?;
            slice = RowRange { rows: number.unsigned_abs(), last_key: self.key_of(&row, 2)? };
        }
        Ok(slice)
    }

    /// The highest key, which is empty if there are no rows. Nulls come first.
    pub async fn highest_key(&self) -> Result<Vec<String>, ConnectorError> {
        let (texts, order) = (self.columns("::text"), self.columns(" DESC"));
        let found =
            self.read_only(&format!("SELECT {texts} FROM {} ORDER BY {order} LIMIT 1", self.table()), &[]).await?;
        found.first().map_or(Ok(Vec::new()), |row| self.key_of(row, 0))
    }

    /// Whether a row has this key, and every value of the JSON object `record`.
    pub async fn has_row(&self, key: &[String], record: &str) -> Result<bool, ConnectorError> {
        let range = KeyRange { after: key, through: key };
        let (condition, values) = (range.condition(&self.columns(""), ">="), [range.values(), vec![record]].concat());
        let sql = format!("SELECT FROM {} WHERE {condition} AND to_jsonb(query.*) @> ${}", self.table(), values.len());
        Ok(!self.read_only(&sql, &values).await?.is_empty())
    }

    /// The numbers of the files of the tables that the query reads, which are those that it locks.
    pub async fn files(&self) -> Result<Vec<u32>, ConnectorError> {
        let sql = "SELECT DISTINCT relfilenode FROM pg_locks JOIN pg_class ON oid = relation \
                   WHERE pid = pg_backend_pid() AND relkind = 'r' AND relnamespace <> 'pg_catalog'::regnamespace ORDER BY 1";
        self.session.begin().await?;
        self.session.query(&format!("SELECT FROM {} LIMIT 0", self.table()), &[]).await?;
        let rows = self.session.query(sql, &[]).await?;
        self.session.run("COMMIT").await?;
        rows.iter().map(|row| self.session.get(row, 0)).collect()
    }

    /// Checks a row that has its rank in column 1, and then its key. It is the `number`th, from 1.
    fn check_row(&self, row: &Row, number: i64) -> Result<(), ConnectorError> {
        for column in 2..2 + self.query.key.len() {
            self.session.get::<Option<&str>>(row, column)?.ok_or_else(|| self.null_key())?;
        }
        if self.session.get::<i64>(row, 1)? == number {
            return Ok(());
        }
        Err(self.wrong_key(&format!("is {} in two rows", quote(&self.key_of(row, 2)?.join(", ")))))
    }

    fn key_of(&self, row: &Row, first: usize) -> Result<Vec<String>, ConnectorError> {
        let part = |column| self.session.get::<Option<String>>(row, column)?.ok_or_else(|| self.null_key());
        (first..first + self.query.key.len()).map(part).collect()
    }

    fn null_key(&self) -> ConnectorError {
        self.wrong_key("is null in some row")
    }

    fn wrong_key(&self, problem: &str) -> ConnectorError {
        let key = self.query.key.join(", ");
        ConnectorError::invalid(self.session.about(format!(
            "its key ({key}) {problem}; it must be unique, and never null, so give the row a new key, and resume the job"
        )))
    }

    pub async fn read_only(&self, sql: &str, values: &[&str]) -> Result<Vec<Row>, ConnectorError> {
        self.session.begin().await?;
        let rows = self.session.query(sql, values).await?;
        self.session.run("COMMIT").await?;
        Ok(rows)
    }
}
