use keyweir_connectors::postgres::{self, PostgresSink};

use super::{SinkPlan, write, writes_unix_ms};
use crate::job_file::database;
use crate::job_file::error::{Fault, Faults};
use crate::job_file::flow::Flow;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::promise::Promise;
use crate::job_file::secrets::Secrets;
use crate::job_file::section::Section;

pub(super) const TYPE: Type<Box<dyn SinkPlan>> = Type {
    name: "postgres",
    keys: &["url", "password", "ca_file", "allow_cleartext", "timeout", "table", "key", "marks_table", "skip_refused"],
    read,
};

struct Rows {
    description: String,
    sink: PostgresSink,
}

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<Box<dyn SinkPlan>, Faults> {
    let database = database::read(section, surroundings)?;
    let table = section.require("table", "\"candles\"", Section::text)?;
    let mut description = format!("postgres table {} at {database}", table.value);
    let mut sink = postgres::sink(database, surroundings.expand(&table)?.value);
    if section.has("key") {
        let key = database::key(section)?;
        description += &format!(", upserted by {}", key.join(", "));
        sink = sink.upsert(key);
    }
    if let Some(table) = section.text("marks_table")? {
        sink = sink.marks_table(surroundings.expand(&table)?.value);
    }
    if section.flag("skip_refused")? {
        sink = sink.skip_refused();
    }
    if writes_unix_ms(section)? {
        sink = sink.unix_ms();
    }
    Ok(Box::new(Rows { description, sink }))
}

impl SinkPlan for Rows {
    fn describe(&self) -> String {
        self.description.clone()
    }

    fn identity(&self) -> String {
        "whole records".to_owned()
    }

    fn build(&self, input: Flow, secrets: &Secrets) -> Result<Promise, Fault> {
        let sink = self.sink.clone().fields(input.layout.columns().unwrap_or_default());
        Ok(write(input, Box::new(sink), secrets))
    }
}
