//! Kinesis streams.

use keyweir_connectors::route::{Protection, Route};
use keyweir_connectors::{kinesis, kinesis_endpoint as endpoint};
use keyweir_plan::settings::Section;
use keyweir_plan::{SpannedError, SpannedErrors};
use keyweir_state::Value;

use super::payloads::Payloads;
use super::sink::{self, ResultShape, SinkConnector};
use super::source::SourceConnector;
use super::{ConnectorType, End};
use crate::access::{ConnectorContext, Trust};

pub(super) const CONNECTOR: ConnectorType = ConnectorType {
    name: "kinesis",
    source: Some(End {
        keys: &["stream", "region", "endpoint", "allow_cleartext", "start", "skip_gaps", "columns"],
        read: source,
    }),
    sink: Some(End {
        keys: &["stream", "region", "endpoint", "allow_cleartext", "key", "writers", "unordered", "max_record_kib"],
        read: sink,
    }),
};

fn source(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SourceConnector, SpannedErrors> {
    let Address { place, stream, region, endpoint, allows_cleartext } = Address::read(section, context)?;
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
    Ok(SourceConnector::new(
        section,
        place,
        Box::new(move |rows| Box::new(source.clone().format(payloads.format(rows)))),
    )?)
}

fn sink(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SinkConnector, SpannedErrors> {
    let Address { place, stream, region, endpoint, allows_cleartext } = Address::read(section, context)?;
    section.require("key", "\"symbol\"", Section::names)?;
    let (writers, is_unordered) = (section.count("writers", 1..=256)?, section.flag("unordered")?);
    let max_record_kib = section.count("max_record_kib", 1..=10 << 10)?;
    let connect: sink::MakeSink = Box::new(move |ResultShape { encoding, key, .. }| {
        let key = key.expect("`key` was required");
        let mut sink = kinesis::try_encoded(&stream, move |result: &Value| key.of(result), encoding);
        sink = region.iter().fold(sink, |sink, region| sink.region(region));
        sink = endpoint.iter().fold(sink, |sink, url| sink.endpoint(url));
        sink = if allows_cleartext { sink.allow_cleartext() } else { sink };
        sink = writers.iter().fold(sink, |sink, writers| sink.writers(writers.value));
        sink = max_record_kib.iter().fold(sink, |sink, kib| sink.max_record_bytes((kib.value as usize) << 10));
        Box::new(if is_unordered { sink.unordered() } else { sink })
    });
    Ok(SinkConnector::of_messages(section, place, connect)?)
}

/// Where a stream is, with its secrets filled in.
struct Address {
    /// What descriptions call it, as the file wrote it.
    pub place: String,
    pub stream: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub allows_cleartext: bool,
}

impl Address {
    pub fn read(section: &Section<'_>, context: &mut ConnectorContext) -> Result<Self, SpannedError> {
        let written = section.require("stream", "\"trades\"", Section::text)?;
        let stream = context.expand(&written)?.value;
        let mut setting = |key: &str| -> Result<_, SpannedError> {
            section.text(key)?.map(|text| Ok(context.expand(&text)?.value)).transpose()
        };
        let (region, endpoint) = (setting("region")?, setting("endpoint")?);
        if context.access.trust == Trust::Submitted {
            let of_arn = stream.strip_prefix("arn:").map(|arn| arn.split(':').nth(2).unwrap_or_default());
            for (key, region) in [("region", region.as_deref()), ("stream", of_arn)] {
                if region.is_some_and(|region| !endpoint::is_region(region)) {
                    return Err(section
                        .flaw_at(key, "this names no region of AWS")
                        .hint("write one such as eu-west-1"));
                }
            }
        }
        let allows_cleartext = admit(section, context, endpoint.as_deref())?;
        Ok(Self { place: format!("kinesis {}", written.value), stream, region, endpoint, allows_cleartext })
    }
}

/// Checks that the machine's credentials may go to the endpoint. Returns whether they may do so in the clear.
fn admit(section: &Section<'_>, context: &ConnectorContext, named: Option<&str>) -> Result<bool, SpannedError> {
    let (access, is_asked) = (&context.access, section.flag("allow_cleartext")?);
    let usual = endpoint::from_environment(access.environment);
    let Some(url) = named.or(usual.as_deref()).filter(|_| access.trust != Trust::Detached) else {
        return Ok(is_asked);
    };
    let wrong = |error| section.flaw_at("endpoint", context.secrets.conceal_error(error));
    let route = endpoint::route(url).map_err(wrong)?;
    let barred = route.remote_servers().find(|server| !access.permissions.allows_cleartext(server));
    if access.trust == Trust::Submitted {
        let is_usual = |usual: Route| usual.servers == route.servers;
        let is_known =
            endpoint::is_aws(&route) || usual.as_deref().is_some_and(|it| endpoint::route(it).is_ok_and(is_usual));
        if let Some(server) = route.servers.iter().find(|it| !is_known && !access.permissions.allows_aws_endpoint(it)) {
            return Err(section
                .flaw_at("endpoint", "this node's AWS credentials go only to AWS, or where its operator says")
                .hint(format_args!("the operator can allow this endpoint with --aws-endpoints {server}")));
        }
        if let Some(server) = barred.filter(|_| route.protection != Protection::Verified) {
            return Err(section
                .flaw_at("endpoint", "this node's AWS credentials would cross the network in the clear")
                .hint(format_args!("use https://, or have the operator set --cleartext-hosts {server}")));
        }
    }
    let allows_cleartext = is_asked || route.is_remote() && barred.is_none();
    route.check(allows_cleartext).map_err(wrong)?;
    Ok(allows_cleartext)
}
