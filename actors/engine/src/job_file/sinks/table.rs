use keyweir_state::Value;

use super::{SinkPlan, writes_unix_ms};
use crate::job_file::error::{Fault, Faults};
use crate::job_file::flow::{Demand, Flow};
use crate::job_file::parts::{Surroundings, Type, is_engines_name};
use crate::job_file::promise::Promise;
use crate::job_file::secrets::Secrets;
use crate::job_file::section::Section;
use crate::job_file::stages::KeyPlan;

pub(super) const TYPE: Type<Box<dyn SinkPlan>> = Type { name: "table", keys: &["key"], read };

struct Table {
    name: String,
    key: KeyPlan,
    writes_unix_ms: bool,
}

fn read(section: &Section<'_>, _: &mut Surroundings) -> Result<Box<dyn SinkPlan>, Faults> {
    section.choice("format", &["jsonl"])?;
    let name = section.require("name", "\"latest\"", Section::name)?;
    if is_engines_name(&name) {
        return Err(name
            .fault(format_args!("a table can't be named `{}`", name.value))
            .hint("choose another name")
            .into());
    }
    Ok(Box::new(Table { name: name.value, key: KeyPlan::required(section)?, writes_unix_ms: writes_unix_ms(section)? }))
}

impl SinkPlan for Table {
    fn describe(&self) -> String {
        format!("table {}{}", self.key, if self.writes_unix_ms { ", times as unix_ms" } else { "" })
    }

    fn identity(&self) -> String {
        self.describe()
    }

    fn demand(&self) -> Demand {
        self.key.demand().and(&Demand::whole_record())
    }

    fn build(&self, Flow { rows, layout }: Flow, _: &Secrets) -> Result<Promise, Fault> {
        let (keyed, _) = self.key.build(rows, &layout)?;
        let writes_unix_ms = self.writes_unix_ms;
        let record = move |row| {
            let mut record = layout.record(row);
            if writes_unix_ms {
                spell_times_as_unix_ms(&mut record);
            }
            record
        };
        keyed.map(record).table(&self.name);
        Ok(Promise::EXACTLY_ONCE)
    }
}

fn spell_times_as_unix_ms(value: &mut Value) {
    match value {
        Value::Time(time) => *value = time.as_millis().into(),
        Value::List(items) => items.iter_mut().for_each(spell_times_as_unix_ms),
        Value::Object(fields) => fields.iter_mut().for_each(|(_, field)| spell_times_as_unix_ms(field)),
        _ => {}
    }
}
