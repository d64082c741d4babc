use keyweir_connectors::kafka;
use keyweir_state::Value;

use super::{SinkPlan, messages};
use crate::job_file::error::Faults;
use crate::job_file::kafka::Topic;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<Box<dyn SinkPlan>> =
    Type { name: "kafka", keys: &["brokers", "topic", "properties", "key", "allow_repeats"], read };

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<Box<dyn SinkPlan>, Faults> {
    let Topic { place, brokers, name, properties } = Topic::read(section, surroundings)?;
    let allows_repeats = section.flag("allow_repeats")?;
    Ok(messages::read(section, format!("kafka {place}"), move |encoding, key| {
        let sink = kafka::sink::<Value>(&brokers, &name).encoding(encoding);
        let sink = if allows_repeats { sink.allow_repeats() } else { sink };
        let sink = properties.iter().fold(sink, |sink, (name, value)| sink.property(name, value));
        Box::new(key.into_iter().fold(sink, |sink, key| sink.try_key(move |result| key.of(result))))
    })?)
}
