//! What the server says of a table.

use super::cells::CellType;
use crate::ConnectorError;
use crate::postgres::session::PostgresSession;
use crate::postgres::table::{check_logged, qualified};
use crate::postgres::{list, quoted};

pub(super) struct Column {
    pub name: String,
    pub cell: CellType,
    pub is_key: bool,
}

pub(super) struct TableInfo {
    pub oid: u32,
    /// Its whole name as SQL, after `ONLY` unless it has partitions.
    pub name: String,
    /// Generated columns are left out, as they are from its changes.
    pub columns: Vec<Column>,
    /// It changes with whatever can change the rows and leave no change in the slot: the columns and their types, the
    /// key, the partitions, and the table itself.
    pub fingerprint: u32,
}

const TABLE: &str = "SELECT c.oid, format('%I.%I', nspname, relname), relkind::text, \
    (SELECT string_agg(relid::oid || ':' || coalesce(pg_relation_filenode(relid), 0), ',' ORDER BY relid::oid) \
     FROM pg_partition_tree(c.oid) WHERE level > 0) \
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass($1)";

/// The key is the replica identity, which is all that a deletion is sure to have.
const COLUMNS: &str = "SELECT attname::text, concat(attnum, ':', atttypid, ':', atttypmod, ':', \
    ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid IN (t.oid, t.typelem, t.typbasetype) ORDER BY oid)), \
    t.typcategory = 'A' AND t.typelem <> 0, coalesce(e.typcategory, t.typcategory)::text, \
    coalesce(e.oid, nullif(t.typbasetype, 0), t.oid) IN ('json'::regtype, 'jsonb'::regtype), \
    EXISTS (SELECT FROM pg_index i JOIN pg_class c ON c.oid = indrelid WHERE indrelid = attrelid AND indimmediate \
            AND attnum = ANY ((indkey::int2[])[:indnkeyatts - 1]) \
            AND CASE relreplident WHEN 'i' THEN indisreplident WHEN 'n' THEN false ELSE indisprimary END), \
    attgenerated <> '' \
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_type e ON e.oid = t.typelem AND t.typcategory = 'A' \
    WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";

impl TableInfo {
    pub async fn find(session: &PostgresSession, table: &str) -> Result<Self, ConnectorError> {
        let wrong = |problem: &str| ConnectorError::invalid(session.about(problem));
        let found = session.query(TABLE, &[&qualified(table)]).await?.pop();
        let found =
            found.ok_or_else(|| wrong("there is no such table; create it, or mend the name, whose capitals count"))?;
        let (oid, name): (u32, String) = (session.get(&found, 0)?, session.get(&found, 1)?);
        let only = match session.get(&found, 2)? {
            "r" => "ONLY ",
            "p" => "",
            _ => return Err(wrong("it is not a table, and only a table has changes")),
        };
        check_logged(session, &name).await?;
        let (mut columns, mut facts) = (Vec::new(), format!("{oid} {:?}", session.get::<Option<&str>>(&found, 3)?));
        for row in session.query(COLUMNS, &[&name]).await? {
            let cell = CellType::new(session.get(&row, 2)?, session.get(&row, 3)?, session.get(&row, 4)?);
            let column = Column { name: session.get(&row, 0)?, cell, is_key: session.get(&row, 5)? };
            facts += &format!(" {}:{}:{}", column.name, session.get::<&str>(&row, 1)?, column.is_key);
            match session.get(&row, 6)? {
                true if column.is_key => return Err(wrong("its key has a generated column, which its changes lack")),
                true => {}
                false => columns.push(column),
            }
        }
        // The server would refuse to update such a table at all, once it was published.
        if !columns.iter().any(|column| column.is_key) {
            return Err(wrong(
                "its changes wouldn't say which row they are of; give it a primary key, and a replica identity",
            ));
        }
        Ok(Self { oid, name: format!("{only}{name}"), columns, fingerprint: crc32fast::hash(facts.as_bytes()) })
    }

    /// Gives each row as one list of texts, spelt as its changes are.
    pub fn select(&self) -> String {
        let cell =
            |column: &Column| format!("CASE WHEN num_nulls({0}) = 0 THEN format('%s', {0}) END", quoted(&column.name));
        format!("SELECT ARRAY[{}] FROM {}", list(&self.columns, cell), self.name)
    }
}
