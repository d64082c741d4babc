use keyweir_connectors::format::{Encoding, Syntax};
use keyweir_connectors::http::{self, Body};

use super::{Connect, Encoded, SinkPlan};
use crate::job_file::error::Faults;
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::Section;

pub(super) const TYPE: Type<Box<dyn SinkPlan>> = Type {
    name: "http",
    keys: &["url", "headers", "body", "batch", "timeout", "ca_file", "skip_refused", "allow_formulas"],
    read,
};

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<Box<dyn SinkPlan>, Faults> {
    let url = section.require("url", "\"https://example.com/events\"", Section::text)?;
    let mut sink = http::sink(surroundings.expand(&url)?.value).shown_as(&url);
    sink.check().map_err(|error| url.fault(error))?;
    if let Some(headers) = section.table("headers", "{ Authorization = \"Bearer ${KEYWEIR_SECRET_TOKEN}\" }")? {
        for name in headers.keys() {
            let value = headers.require(name, "\"text\"", Section::text)?;
            sink = sink.header(name, surroundings.expand_credential(&value)?.value);
            sink.check().map_err(|error| headers.fault_at(name, error))?;
        }
    }
    let body = match section.choice("body", &["lines", "array", "single"])? {
        Some("array") => Body::Array,
        Some("single") => Body::Single,
        _ => Body::Lines,
    };
    sink = sink.body(body).encoding(Encoding::new(section.parsed("format")?.unwrap_or(Syntax::JsonLines)));
    sink.check().map_err(|error| section.fault_at("body", error))?;
    if let Some(batch) = section.count("batch", 1..=1_000_000)? {
        if body == Body::Single {
            return Err(batch
                .fault("a `single` body has one result, so there is no `batch`")
                .hint("leave it out")
                .into());
        }
        sink = sink.batch(batch.value as usize);
    }
    if let Some(timeout) = section.duration("timeout")? {
        sink = sink.timeout(timeout);
    }
    if let Some(path) = surroundings.file(section, "ca_file")? {
        sink = sink.tls_ca_file(path);
    }
    if section.flag("skip_refused")? {
        sink = sink.skip_refused();
    }
    let description = format!("http {sink}");
    let connect: Connect = Box::new(move |encoding| Box::new(sink.clone().encoding(encoding)));
    Ok(Box::new(Encoded::read(section, description, Syntax::JsonLines, connect)?))
}
