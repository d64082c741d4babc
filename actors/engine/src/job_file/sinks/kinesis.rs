use keyweir_connectors::kinesis;
use keyweir_state::Value;

use super::{SinkPlan, messages};
use crate::job_file::error::Faults;
use crate::job_file::kinesis::Address;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<Box<dyn SinkPlan>> = Type {
    name: "kinesis",
    keys: &["stream", "region", "endpoint", "allow_cleartext", "key", "writers", "unordered", "max_record_kib"],
    read,
};

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<Box<dyn SinkPlan>, Faults> {
    let Address { place, stream, region, endpoint, allows_cleartext } = Address::read(section, surroundings)?;
    section.require("key", "\"symbol\"", Section::names)?;
    let (writers, is_unordered) = (section.count("writers", 1..=256)?, section.flag("unordered")?);
    let max_record_kib = section.count("max_record_kib", 1..=10 << 10)?;
    Ok(messages::read(section, place, move |encoding, key| {
        let key = key.expect("`key` was required");
        let mut sink = kinesis::try_encoded(&stream, move |result: &Value| key.of(result), encoding);
        sink = region.iter().fold(sink, |sink, region| sink.region(region));
        sink = endpoint.iter().fold(sink, |sink, url| sink.endpoint(url));
        sink = if allows_cleartext { sink.allow_cleartext() } else { sink };
        sink = writers.iter().fold(sink, |sink, writers| sink.writers(writers.value));
        sink = max_record_kib.iter().fold(sink, |sink, kib| sink.max_record_bytes((kib.value as usize) << 10));
        Box::new(if is_unordered { sink.unordered() } else { sink })
    })?)
}
