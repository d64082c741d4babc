use keyweir_connectors::format::Syntax;
use keyweir_connectors::postgres;

use super::{Connect, SourcePlan, refuse_encoding};
use crate::job_file::database;
use crate::job_file::error::Faults;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<SourcePlan> = Type {
    name: "postgres",
    keys: &[
        "url",
        "password",
        "ca_file",
        "allow_cleartext",
        "timeout",
        "query",
        "key",
        "page_rows",
        "follow",
        "skip_gaps",
    ],
    read,
};

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<SourcePlan, Faults> {
    refuse_encoding(section)?;
    let database = database::read(section, surroundings)?;
    let sql = section.require("query", "\"SELECT * FROM trades\"", Section::text)?;
    let key = database::key(section)?;
    let mut place = format!("a query at {database}, by {}", key.join(", "));
    let mut query = postgres::source(database, surroundings.expand(&sql)?.value, key);
    if let Some(rows) = section.count("page_rows", 1..=1_000_000)? {
        query = query.page_rows(rows.value as usize);
    }
    if section.flag("follow")? {
        (query, place) = (query.follow(), place + ", followed");
    }
    if section.flag("skip_gaps")? {
        query = query.skip_gaps();
    }
    let connect: Connect = Box::new(move |format| Box::new(query.clone().format(format.syntax(Syntax::JsonLines))));
    Ok(SourcePlan::new(section, place, connect)?)
}
