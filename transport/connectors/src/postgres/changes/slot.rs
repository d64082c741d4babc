//! A replication slot and its publication, through the server's SQL functions. So it needs no connection of another kind.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio_postgres::types::PgLsn;

use super::catalog::TableInfo;
use crate::postgres::session::PostgresSession;
use crate::{ConnectorError, ConnectorErrorKind};

/// How often, and how many times, it looks whether the transactions that were open have ended.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
const MOST_LOOKS: u32 = 600;

/// The comment on a publication that may be replaced and dropped.
const MARK: &str = "Made by Keyweir";

/// Which transactions a snapshot shows.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Snapshot {
    /// It shows those below this, but for the ones that were running.
    next_xid: u64,
    running: Vec<u64>,
    /// Each of those committed before this place in the log.
    pub end_lsn: u64,
}

impl Snapshot {
    /// A change has only the lower half of its transaction's id.
    pub fn shows(&self, xid: u32) -> bool {
        xid.wrapping_sub(self.next_xid as u32).cast_signed() < 0
            && self.running.iter().all(|running| *running as u32 != xid)
    }
}

pub(super) struct Slot {
    pub session: PostgresSession,
    /// It needs no quoting but for the quotes themselves.
    name: String,
}

impl Slot {
    pub fn new(session: PostgresSession, name: &str) -> Result<Self, ConnectorError> {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
        match (1..=63).contains(&name.len()) && name.bytes().all(is_allowed) {
            true => Ok(Self { session, name: name.to_owned() }),
            false => Err(ConnectorError::invalid("a slot's name has 1 to 63 small letters, digits and underscores")),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub async fn check_server(&self) -> Result<(), ConnectorError> {
        let sql = "SELECT CASE WHEN current_setting('server_version_num')::int < 130000 THEN 'it needs PostgreSQL 13 or later' \
            WHEN current_setting('wal_level') <> 'logical' THEN 'run ALTER SYSTEM SET wal_level = logical, and restart the server' \
            WHEN pg_is_in_recovery() THEN 'the server is a standby; name the primary' END";
        let problem: Option<String> = self.one(sql).await?;
        problem.map_or(Ok(()), |it| {
            Err(ConnectorError::invalid(self.session.about(format!("its changes can't be read: {it}"))))
        })
    }

    /// The one value of a statement, which runs in a transaction of its own.
    async fn one<T: for<'a> tokio_postgres::types::FromSql<'a>>(&self, sql: &str) -> Result<T, ConnectorError> {
        self.session.begin().await?;
        let value = self.value(sql).await?;
        self.session.run("COMMIT").await.map(|()| value)
    }

    async fn value<T: for<'a> tokio_postgres::types::FromSql<'a>>(&self, sql: &str) -> Result<T, ConnectorError> {
        let row = self.session.query(sql, &[]).await?.pop();
        self.session.get(&row.ok_or_else(|| ConnectorError::failed(self.session.about("the server gave no row")))?, 0)
    }

    /// How far the server's log is durable.
    pub async fn flushed(&self) -> Result<u64, ConnectorError> {
        self.value::<PgLsn>("SELECT pg_current_wal_flush_lsn()").await.map(u64::from)
    }

    /// Whether it still has every change to `table` from `lsn` on.
    pub async fn has_all_from(&self, lsn: u64, table: &TableInfo) -> Result<bool, ConnectorError> {
        let (name, lsn, is_published) = (&self.name, PgLsn::from(lsn), self.is_published(table));
        self.value(&format!(
            "SELECT {is_published} AND EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '{name}' \
             AND database = current_database() AND wal_status <> 'lost' AND confirmed_flush_lsn <= '{lsn}')"
        ))
        .await
    }

    /// The condition that its publication has all that happens to `table`.
    fn is_published(&self, table: &TableInfo) -> String {
        format!(
            "EXISTS (SELECT FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid WHERE pubname = '{}' \
             AND prrelid = {} AND pubinsert AND pubupdate AND pubdelete AND pubtruncate AND pubviaroot \
             AND to_jsonb(r) ->> 'prqual' IS NULL AND to_jsonb(r) ->> 'prattrs' IS NULL)",
            self.name, table.oid
        )
    }

    /// Whether Keyweir made its publication, if there is one.
    async fn is_marked(&self) -> Result<Option<bool>, ConnectorError> {
        let mark = format!("obj_description(oid, 'pg_publication') IS NOT DISTINCT FROM '{MARK}'");
        self.value(&format!("SELECT (SELECT {mark} FROM pg_publication WHERE pubname = '{}')", self.name)).await
    }

    fn is_anothers(&self, what: &str) -> ConnectorError {
        let problem =
            format!("the {what} {} is there already, and may be in use; drop it, or name another `slot`", self.name);
        ConnectorError::invalid(self.session.about(problem))
    }

    /// One that somebody else made is used if it fits, and is never replaced.
    async fn check_publication(&self, table: &TableInfo) -> Result<(), ConnectorError> {
        let fits = self.is_marked().await? != Some(false)
            || self.value(&format!("SELECT {}", self.is_published(table))).await?;
        fits.then_some(()).ok_or_else(|| self.is_anothers("publication"))
    }

    /// A new job takes over only a slot that Keyweir made.
    pub async fn check_free(&self, table: &TableInfo) -> Result<(), ConnectorError> {
        self.check_publication(table).await?;
        let exists = format!("SELECT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '{}')", self.name);
        let is_free = self.name.starts_with("keyweir_")
            || self.is_marked().await? == Some(true)
            || !self.value::<bool>(&exists).await?;
        is_free.then_some(()).ok_or_else(|| self.is_anothers("slot"))
    }

    /// Keeps the slot from being released while this session lasts. Readers don't wait for each other.
    pub async fn hold(&self) -> Result<(), ConnectorError> {
        self.session.run(&format!("SELECT pg_advisory_lock_shared({})", self.lock_key())).await
    }

    fn lock_key(&self) -> String {
        format!("hashtext('{MARK}'), hashtext('{}')", self.name)
    }

    async fn drop_slot(&self) -> Result<(), ConnectorError> {
        let own = format!("slot_name = '{}' AND database = current_database() AND plugin = 'pgoutput'", self.name);
        self.session
            .run(&format!("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE {own}"))
            .await
    }

    /// Makes it afresh, and gives where its changes start. A snapshot that is taken next shows all that came before.
    pub async fn create(&self, table: &TableInfo) -> Result<u64, ConnectorError> {
        let name = &self.name;
        self.check_server().await?;
        self.check_publication(table).await?;
        self.drop_slot().await?;
        if !self.value::<bool>(&format!("SELECT {}", self.is_published(table))).await? {
            let create =
                format!("CREATE PUBLICATION \"{name}\" FOR TABLE {} WITH (publish_via_partition_root)", table.name);
            let advise = |error: ConnectorError| match error.kind() {
                ConnectorErrorKind::Invalid => error.clone().reworded(format!("{error}; have its owner run: {create}")),
                _ => error,
            };
            self.session.begin().await?;
            self.session
                .run(&format!("DROP PUBLICATION IF EXISTS \"{name}\"; {create}; COMMENT ON PUBLICATION \"{name}\" IS '{MARK}'; COMMIT"))
                .await
                .map_err(advise)?;
        }
        let start: PgLsn =
            self.one(&format!("SELECT lsn FROM pg_create_logical_replication_slot('{name}', 'pgoutput')")).await?;
        // A transaction is in the log a moment before others can see it.
        let newest: String = self.one("SELECT pg_current_xact_id()::text").await?;
        for _ in 0..MOST_LOOKS {
            if self.value(&format!("SELECT pg_snapshot_xmin(pg_current_snapshot()) > '{newest}'::xid8")).await? {
                return Ok(start.into());
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
        Err(ConnectorError::transient(
            self.session.about("reading it waits for a transaction that has been open for long"),
        ))
    }

    /// Begins a transaction in which the table stays as it is.
    pub async fn take_snapshot(&self, table: &TableInfo) -> Result<Snapshot, ConnectorError> {
        self.session.begin().await?;
        // The lock comes first, since a truncation would show in any snapshot.
        let begin = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL row_security = off; \
                     SET LOCAL idle_in_transaction_session_timeout = '1h'";
        self.session.run(&format!("{begin}; LOCK TABLE {} IN ACCESS SHARE MODE", table.name)).await?;
        let text: String = self.value("SELECT pg_current_snapshot()::text").await?;
        let mut xids = text.split([':', ',']).skip(1).filter_map(|xid| xid.parse().ok());
        let (next_xid, end_lsn) =
            (xids.next().unwrap_or(0), self.value::<PgLsn>("SELECT pg_current_wal_insert_lsn()").await?);
        Ok(Snapshot { next_xid, running: xids.collect(), end_lsn: end_lsn.into() })
    }

    /// Gives the whole transactions up to `lsn`, or until there are `most` messages, and leaves them in the slot.
    pub fn peek(&self, lsn: u64, most: usize) -> String {
        format!(
            "SELECT data FROM pg_logical_slot_peek_binary_changes('{0}', '{1}', {most}, 'proto_version', '1', 'publication_names', '{0}')",
            self.name,
            PgLsn::from(lsn)
        )
    }

    /// Lets the server forget all before `lsn`.
    pub async fn advance(&self, lsn: u64) -> Result<(), ConnectorError> {
        let (name, lsn) = (&self.name, PgLsn::from(lsn));
        let behind = format!("slot_name = '{name}' AND confirmed_flush_lsn < '{lsn}' AND wal_status <> 'lost'");
        self.session
            .run(&format!(
                "SELECT pg_replication_slot_advance(slot_name, '{lsn}') FROM pg_replication_slots WHERE {behind}"
            ))
            .await
    }

    /// A publication that somebody else made stays. It fails for now while a reader holds the slot, which may be that of
    /// the job's successor.
    pub async fn release(&self) -> Result<(), ConnectorError> {
        if !self.value::<bool>(&format!("SELECT pg_try_advisory_lock({})", self.lock_key())).await? {
            return Err(ConnectorError::transient(self.session.about("its changes are still being read")));
        }
        self.drop_slot().await?;
        if self.is_marked().await? == Some(true) {
            self.session.run(&format!("DROP PUBLICATION IF EXISTS \"{}\"", self.name)).await?;
        }
        Ok(())
    }
}
