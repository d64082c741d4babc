//! PostgreSQL queries and tables.

use keyweir_connectors::format::Syntax;
use keyweir_connectors::message::MessageFormat;
use keyweir_connectors::postgres::{self, Database};
use keyweir_connectors::route::Routed;
use keyweir_plan::operators::writes_unix_ms;
use keyweir_plan::settings::Section;
use keyweir_plan::{SpannedError, SpannedErrors};

use super::sink::{self, ResultShape, SinkConnector};
use super::source::{self, SourceConnector, refuse_encoding};
use super::{ConnectorType, End};
use crate::access::ConnectorContext;
use crate::access::login::Login;

pub(super) const CONNECTOR: ConnectorType = ConnectorType {
    name: "postgres",
    source: Some(End {
        keys: &[
            "url",
            "password",
            "ca_file",
            "allow_cleartext",
            "timeout",
            "query",
            "table",
            "changes",
            "slot",
            "key",
            "page_rows",
            "follow",
            "skip_gaps",
        ],
        read: source,
    }),
    sink: Some(End {
        keys: &[
            "url",
            "password",
            "ca_file",
            "allow_cleartext",
            "timeout",
            "table",
            "key",
            "marks_table",
            "skip_refused",
        ],
        read: sink,
    }),
};

fn source(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SourceConnector, SpannedErrors> {
    refuse_encoding(section)?;
    let database = database(section, context)?;
    let has_changes = section.flag("changes")?;
    let (strays, advice): (&[_], _) = match has_changes {
        true => {
            (&["query", "key", "page_rows", "follow", "skip_gaps", "records"], "with `changes`, name only the `table`")
        }
        false => (&["table", "slot"], "add changes = true, or write a `query`"),
    };
    if let Some(key) = strays.iter().find(|key| section.has(key)) {
        return Err(section.flaw_at(key, format_args!("this source has no use for `{key}`")).hint(advice).into());
    }
    if has_changes {
        return changes(section, context, database);
    }
    let sql = section.require("query", "\"SELECT * FROM trades\"", Section::text)?;
    let key = key_columns(section)?;
    let mut place = format!("a query at {database}, by {}", key.join(", "));
    let mut query = postgres::source(database, context.expand(&sql)?.value, key);
    if let Some(rows) = section.count("page_rows", 1..=1_000_000)? {
        query = query.page_rows(rows.value as usize);
    }
    if section.flag("follow")? {
        (query, place) = (query.follow(), place + ", followed");
    }
    if section.flag("skip_gaps")? {
        query = query.skip_gaps();
    }
    let connect: source::MakeSource =
        Box::new(move |format| Box::new(query.clone().format(format.syntax(Syntax::JsonLines))));
    Ok(SourceConnector::new(section, place, connect)?)
}

fn changes(
    section: &Section<'_>,
    context: &mut ConnectorContext,
    database: Database,
) -> Result<SourceConnector, SpannedErrors> {
    let written = section.require("table", "\"orders\"", Section::text)?;
    let (table, name) = (context.expand(&written)?.value, section.text("name")?.map(|name| name.value));
    let slot =
        section.text("slot")?.map_or_else(|| usual_slot(&context.job, &written, name.as_deref()), |slot| slot.value);
    let place = format!("the table {} at {database} and its changes, through the slot {slot}", written.value);
    let connect: source::MakeSource = Box::new(move |format| {
        Box::new(
            postgres::changes(database.clone(), &table, &slot)
                .format(MessageFormat::json(format.syntax(Syntax::JsonLines))),
        )
    });
    let mut source = SourceConnector::new(section, place, connect)?;
    source.changes = Some(Vec::new());
    Ok(source)
}

/// The same for each life of a job, so that one whose state was lost leaves no slot behind.
fn usual_slot(job: &str, table: &str, source: Option<&str>) -> String {
    let hash = xxhash_rust::xxh3::xxh3_64(format!("{job}/{table}/{}", source.unwrap_or_default()).as_bytes()) as u32;
    let letter = |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '_' };
    format!("keyweir_{}_{hash:08x}", format!("{job}_{table}").chars().map(letter).take(46).collect::<String>())
}

fn sink(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SinkConnector, SpannedErrors> {
    let database = database(section, context)?;
    let table = section.require("table", "\"candles\"", Section::text)?;
    let mut description = format!("postgres table {} at {database}", table.value);
    let mut sink = postgres::sink(database, context.expand(&table)?.value);
    if section.has("key") {
        let key = key_columns(section)?;
        description += &format!(", upserted by {}", key.join(", "));
        sink = sink.upsert(key);
    }
    if let Some(table) = section.text("marks_table")? {
        sink = sink.marks_table(context.expand(&table)?.value);
    }
    if section.flag("skip_refused")? {
        sink = sink.skip_refused();
    }
    if writes_unix_ms(section)? {
        sink = sink.unix_ms();
    }
    let connect: sink::MakeSink = Box::new(move |ResultShape { columns, .. }| Box::new(sink.clone().fields(columns)));
    Ok(SinkConnector {
        description,
        can_upsert: true,
        ..SinkConnector::new(section, String::new(), Syntax::JsonLines, connect)?
    })
}

fn database(section: &Section<'_>, context: &mut ConnectorContext) -> Result<Database, SpannedError> {
    if let Some(key) = ["format", "delimiter", "decimal_mark", "pattern"].into_iter().find(|key| section.has(key)) {
        return Err(section.flaw_at(key, format_args!("a database's rows have no `{key}`")).hint("leave it out"));
    }
    let url = section.require("url", "\"postgres://user@localhost/name\"", Section::text)?;
    let mut login = Login::default();
    let mut database = Database::new(login.url(context, &url)?);
    if let Some(password) = section.text("password")? {
        database = database.password(login.field(context, &password)?);
    }
    if let Some(path) = context.file(section, "ca_file")? {
        database = database.tls_ca_file(path);
    }
    if let Some(timeout) = section.duration("timeout")? {
        database = database.timeout(timeout);
    }
    if login.admit(context, section, &url, || database.route())? {
        database = database.allow_cleartext();
    }
    Ok(database.shown_as(&url))
}

/// The columns that `key` names.
fn key_columns(section: &Section<'_>) -> Result<Vec<String>, SpannedError> {
    let key = section.require("key", "\"id\"", Section::names)?;
    if key.is_empty() {
        return Err(key.flaw("`key` names no column").hint("name one, or several that are unique together"));
    }
    Ok(key.value.into_iter().map(|column| column.value).collect())
}
