use keyweir_connectors::kinesis;

use super::SourcePlan;
use super::messages::Payloads;
use crate::job_file::error::Faults;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<SourcePlan> =
    Type { name: "kinesis", keys: &["stream", "region", "endpoint", "start", "columns"], read };

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<SourcePlan, Faults> {
    let stream = section.require("stream", "\"trades\"", Section::text)?;
    let mut source = kinesis::source(surroundings.expand(&stream)?.value);
    source = source.start(section.parsed("start")?.unwrap_or_default());
    if let Some(region) = section.text("region")? {
        source = source.region(surroundings.expand(&region)?.value);
    }
    if let Some(endpoint) = section.text("endpoint")? {
        source = source.endpoint(surroundings.expand(&endpoint)?.value);
    }
    let (place, payloads) = (format!("kinesis {}", stream.value), Payloads::read(section)?);
    Ok(SourcePlan::new(section, place, Box::new(move |rows| Box::new(source.clone().format(payloads.format(rows)))))?)
}
