//! Kinesis streams.

use keyweir_connectors::kinesis;
use keyweir_plan::settings::Section;
use keyweir_plan::{SpannedError, SpannedErrors};
use keyweir_state::Value;

use super::payloads::{Payloads, SinkPayloads};
use super::sink::{self, ResultShape, SinkConnector};
use super::source::SourceConnector;
use super::{ConnectorType, End};
use crate::access::ConnectorContext;
use crate::access::aws::{AwsKeys, check_region};

pub(super) const CONNECTOR: ConnectorType = ConnectorType {
    name: "kinesis",
    source: Some(End {
        keys: &[
            "stream",
            "region",
            "endpoint",
            "allow_cleartext",
            "start",
            "skip_gaps",
            "columns",
            "schema",
            "registry",
            "message",
        ],
        read: source,
    }),
    sink: Some(End {
        keys: &[
            "stream",
            "region",
            "endpoint",
            "allow_cleartext",
            "key",
            "writers",
            "unordered",
            "max_record_kib",
            "schema",
            "registry",
            "message",
            "registry_subject",
            "skip_refused",
        ],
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
    let payloads = Payloads::read(section, context)?;
    Ok(SourceConnector::new(
        section,
        place,
        Box::new(move |rows| {
            payloads.source(rows, |format| source.clone().format(format), |format| source.clone().format(format))
        }),
    )?)
}

fn sink(section: &Section<'_>, context: &mut ConnectorContext) -> Result<SinkConnector, SpannedErrors> {
    let Address { place, stream, region, endpoint, allows_cleartext } = Address::read(section, context)?;
    section.require("key", "\"symbol\"", Section::names)?;
    let (writers, is_unordered) = (section.count("writers", 1..=256)?, section.flag("unordered")?);
    let max_record_kib = section.count("max_record_kib", 1..=10 << 10)?;
    let payloads = SinkPayloads::read(section, context, &stream)?;
    let connect: sink::MakeSink = Box::new(move |ResultShape { encoding, key, .. }| {
        let key = key.expect("`key` was required");
        let mut sink = kinesis::try_encoded(&stream, move |result: &Value| key.of(result), encoding);
        sink = region.iter().fold(sink, |sink, region| sink.region(region));
        sink = endpoint.iter().fold(sink, |sink, url| sink.endpoint(url));
        sink = if allows_cleartext { sink.allow_cleartext() } else { sink };
        sink = writers.iter().fold(sink, |sink, writers| sink.writers(writers.value));
        sink = max_record_kib.iter().fold(sink, |sink, kib| sink.max_record_bytes((kib.value as usize) << 10));
        payloads.sink(if is_unordered { sink.unordered() } else { sink })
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
        let of_arn = stream.strip_prefix("arn:").map(|arn| arn.split(':').nth(2).unwrap_or_default());
        check_region(section, context, "stream", of_arn)?;
        let AwsKeys { region, endpoint, allows_cleartext } = AwsKeys::read("KINESIS", section, context)?;
        Ok(Self { place: format!("kinesis {}", written.value), stream, region, endpoint, allows_cleartext })
    }
}
