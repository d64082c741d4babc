//! A table's columns, and the statements that put results in it.

use std::collections::BTreeMap;

use super::session::PostgresSession;
use super::{list, quoted};
use crate::ConnectorError;
use crate::format::quote;

/// `table` or `schema.table`, as SQL.
pub(super) fn qualified(name: &str) -> String {
    name.splitn(2, '.').map(quoted).collect::<Vec<_>>().join(".")
}

/// A crash of the server empties an unlogged table. `table` may also have one as a partition, or be a view of one.
pub(super) async fn check_logged(session: &PostgresSession, table: &str) -> Result<(), ConnectorError> {
    let sql = "WITH RECURSIVE parts (oid) AS (SELECT to_regclass($1)::oid UNION SELECT part FROM parts, LATERAL (\
               SELECT inhrelid FROM pg_inherits WHERE inhparent = parts.oid UNION ALL \
               SELECT refobjid FROM pg_rewrite JOIN pg_depend ON objid = pg_rewrite.oid WHERE ev_class = parts.oid \
               AND classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass) AS below (part)) \
               SELECT oid::regclass::text FROM parts JOIN pg_class USING (oid) WHERE relpersistence = 'u' AND relkind = 'r'";
    let Some(row) = session.query(sql, &[table]).await?.pop() else { return Ok(()) };
    let unlogged: &str = session.get(&row, 0)?;
    Err(ConnectorError::invalid(session.about(format!(
        "{unlogged} is unlogged, so a crash of the server would empty it; run: ALTER TABLE {unlogged} SET LOGGED"
    ))))
}

fn alias(fields: &[String], field: &String) -> String {
    format!("field{}", fields.iter().position(|it| it == field).unwrap_or_default())
}

pub(super) struct PostgresTable {
    /// Its schema, and its whole name, as SQL.
    pub schema: String,
    name: String,
    /// Each column's type, as the server spells it in SQL.
    types: BTreeMap<String, String>,
    /// The columns that an upsert goes by. Without any, results are inserted.
    key: Vec<String>,
}

impl PostgresTable {
    pub async fn find(session: &PostgresSession, name: &str, key: &[String]) -> Result<Self, ConnectorError> {
        let sql = "SELECT nspname::text, relname::text, attname::text, format_type(atttypid, atttypmod) \
                   FROM pg_attribute JOIN pg_class ON pg_class.oid = attrelid \
                   JOIN pg_namespace ON pg_namespace.oid = relnamespace \
                   WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let columns = session.query(sql, &[&qualified(name)]).await?;
        let Some(first) = columns.first() else {
            let problem = "there is no such table; create it, or mend the name, whose capitals count";
            return Err(ConnectorError::invalid(session.about(problem)));
        };
        let schema = quoted(session.get(first, 0)?);
        let name = format!("{schema}.{}", quoted(session.get(first, 1)?));
        check_logged(session, &name).await?;
        let types = columns.iter().map(|row| Ok((session.get(row, 2)?, session.get(row, 3)?)));
        Ok(Self { schema, name, types: types.collect::<Result<_, ConnectorError>>()?, key: key.to_vec() })
    }

    /// Has the server check the columns, the key's index and the user's rights, without writing anything.
    pub async fn check(&self, session: &PostgresSession, fields: &[String]) -> Result<(), ConnectorError> {
        let fields = if fields.is_empty() { &self.key } else { fields };
        if let Some(missing) = self.key.iter().find(|column| !fields.contains(column)) {
            let problem =
                format!("results have no field {} for the key; they have {}", quote(missing), fields.join(", "));
            return Err(ConnectorError::invalid(session.about(problem)));
        }
        let plan = match fields {
            [] => session.query(&format!("EXPLAIN INSERT INTO {} DEFAULT VALUES", self.name), &[]).await,
            _ => session.query(&format!("EXPLAIN {}", self.statement(session, fields)?), &["[]"]).await,
        };
        plan.map(drop)
    }

    /// The rows in `$1`, as a table of `fields` and their `place`. Fields go by their aliases, so that none can clash with it.
    fn results(&self, session: &PostgresSession, fields: &[String]) -> Result<String, ConnectorError> {
        if let Some(field) = fields.iter().find(|field| !self.types.contains_key(*field)) {
            let (field, columns) = (quote(field), list(self.types.keys(), String::clone));
            return Err(ConnectorError::invalid(session.about(format!(
                "it has no column for the field {field}, only {columns}; add the column, or leave the field out"
            ))));
        }
        let typed = list(fields, |field| format!("{} {}", quoted(field), self.types[field]));
        let aliases = list(fields, |field| alias(fields, field));
        Ok(format!("ROWS FROM (json_to_recordset($1) AS ({typed})) WITH ORDINALITY AS result ({aliases}, place)"))
    }

    /// Deletes the rows that have the keys of those in `$1`, a JSON array of objects.
    pub fn deletion(&self, session: &PostgresSession) -> Result<String, ConnectorError> {
        let (key, aliases) = (list(&self.key, |it| quoted(it)), list(&self.key, |it| alias(&self.key, it)));
        let results = self.results(session, &self.key)?;
        Ok(format!("DELETE FROM {} WHERE ({key}) IN (SELECT {aliases} FROM {results})", self.name))
    }

    /// Writes the results in `$1`, a JSON array of objects that all have just these `fields`.
    pub fn statement(&self, session: &PostgresSession, fields: &[String]) -> Result<String, ConnectorError> {
        let (results, alias) = (self.results(session, fields)?, |field: &String| alias(fields, field));
        let (name, columns, aliases) = (&self.name, list(fields, |field| quoted(field)), list(fields, alias));
        if self.key.is_empty() {
            return Ok(format!("INSERT INTO {name} ({columns}) SELECT {aliases} FROM {results} ORDER BY place"));
        }
        let others = fields.iter().filter(|field| !self.key.contains(field));
        let changes = list(others, |field| format!("{0} = excluded.{0}", quoted(field)));
        let action = if changes.is_empty() { "NOTHING".to_owned() } else { format!("UPDATE SET {changes}") };
        let (key, key_aliases) = (list(&self.key, |column| quoted(column)), list(&self.key, alias));
        // One statement can't change a row twice, so each key's last result stands for the others.
        Ok(format!(
            "INSERT INTO {name} AS target ({columns}) SELECT DISTINCT ON ({key_aliases}) {aliases} FROM {results} \
             ORDER BY {key_aliases}, place DESC ON CONFLICT ({key}) DO {action}"
        ))
    }
}
