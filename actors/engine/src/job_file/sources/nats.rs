use keyweir_connectors::{checks, nats};

use super::SourcePlan;
use super::messages::Payloads;
use crate::job_file::error::Faults;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<SourcePlan> = Type {
    name: "nats",
    keys: &[
        "url",
        "stream",
        "subject",
        "start",
        "stop",
        "skip_gaps",
        "columns",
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

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<SourcePlan, Faults> {
    let server = crate::job_file::nats::server(section, surroundings)?;
    let written = section.require("stream", "\"TRADES\"", Section::text)?;
    let name = surroundings.expand(&written)?.value;
    checks::check_stream_name(&name).map_err(|cause| written.fault(cause))?;
    let mut place = format!("NATS stream {}", written.value);
    let mut stream = nats::source(server, name).start(section.parsed("start")?.unwrap_or_default());
    if let Some(written) = section.text("subject")? {
        let filter = surroundings.expand(&written)?.value;
        checks::check_filter(&filter).map_err(|cause| written.fault(cause))?;
        (stream, place) = (stream.subject(filter), format!("{place}, subject {}", written.value));
    }
    if section.choice("stop", &["end"])?.is_some() {
        stream = stream.stop_at_end();
    }
    if section.flag("skip_gaps")? {
        stream = stream.skip_gaps();
    }
    let payloads = Payloads::read(section)?;
    Ok(SourcePlan::new(section, place, Box::new(move |rows| Box::new(stream.clone().format(payloads.format(rows)))))?)
}
