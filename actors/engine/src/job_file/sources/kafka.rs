use keyweir_connectors::kafka;

use super::SourcePlan;
use super::messages::Payloads;
use crate::job_file::error::Faults;
use crate::job_file::kafka::Topic;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<SourcePlan> =
    Type { name: "kafka", keys: &["brokers", "topic", "properties", "start", "stop", "skip_gaps", "columns"], read };

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<SourcePlan, Faults> {
    let Topic { place, brokers, name, properties } = Topic::read(section, surroundings)?;
    let mut source = kafka::source(brokers, name).start(section.parsed("start")?.unwrap_or_default());
    source = source.property("group.id", format!("keyweir-{}", surroundings.job));
    source = properties.into_iter().fold(source, |source, (name, value)| source.property(name, value));
    if section.choice("stop", &["never", "end"])? == Some("end") {
        source = source.stop_at_end();
    }
    if section.flag("skip_gaps")? {
        source = source.skip_gaps();
    }
    let payloads = Payloads::read(section)?;
    Ok(SourcePlan::new(section, place, Box::new(move |rows| Box::new(source.clone().format(payloads.format(rows)))))?)
}
