use keyweir_connectors::kinesis;

use super::SourcePlan;
use super::messages::Payloads;
use crate::job_file::error::Faults;
use crate::job_file::kinesis::Address;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<SourcePlan> = Type {
    name: "kinesis",
    keys: &["stream", "region", "endpoint", "allow_cleartext", "start", "skip_gaps", "columns"],
    read,
};

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<SourcePlan, Faults> {
    let Address { place, stream, region, endpoint, allows_cleartext } = Address::read(section, surroundings)?;
    let mut source = kinesis::source(stream).start(section.parsed("start")?.unwrap_or_default());
    source = region.iter().fold(source, |source, region| source.region(region));
    source = endpoint.iter().fold(source, |source, url| source.endpoint(url));
    if allows_cleartext {
        source = source.allow_cleartext();
    }
    if section.flag("skip_gaps")? {
        source = source.skip_gaps();
    }
    let payloads = Payloads::read(section)?;
    Ok(SourcePlan::new(section, place, Box::new(move |rows| Box::new(source.clone().format(payloads.format(rows)))))?)
}
