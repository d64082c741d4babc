use keyweir_connectors::{checks, nats};

use super::{SinkPlan, messages};
use crate::job_file::error::Faults;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<Box<dyn SinkPlan>> = Type {
    name: "nats",
    keys: &[
        "url",
        "subject",
        "key",
        "max_message_bytes",
        "user",
        "password",
        "token",
        "credentials_file",
        "ca_file",
        "allow_cleartext",
        "certificate_file",
        "key_file",
    ],
    read,
};

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<Box<dyn SinkPlan>, Faults> {
    let server = crate::job_file::nats::server(section, surroundings)?;
    let written = section.require("subject", "\"candles\"", Section::text)?;
    let subject = surroundings.expand(&written)?.value;
    checks::check_subject(&subject).map_err(|cause| written.fault(cause))?;
    let limit = section.count("max_message_bytes", 256..=64 << 20)?;
    Ok(messages::read(section, format!("NATS subject {}", written.value), move |encoding, key| {
        let mut sink = nats::sink(server.clone(), &subject).encoding(encoding);
        if let Some(key) = key {
            sink = sink.try_key(move |result| key.of(result));
        }
        if let Some(limit) = &limit {
            sink = sink.max_message_bytes(limit.value as usize);
        }
        Box::new(sink)
    })?)
}
