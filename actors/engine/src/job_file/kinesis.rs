//! The keys that Kinesis's source and sink share.

use keyweir_connectors::kinesis_endpoint as endpoint;
use keyweir_connectors::route::{Protection, Route};

use super::error::Fault;
use super::parts::Surroundings;
use super::permissions::Trust;
use super::section::Section;

/// Where a stream is, with its secrets filled in.
pub(super) struct Address {
    /// What descriptions call it, as the file wrote it.
    pub place: String,
    pub stream: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub allows_cleartext: bool,
}

impl Address {
    pub fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<Self, Fault> {
        let written = section.require("stream", "\"trades\"", Section::text)?;
        let stream = surroundings.expand(&written)?.value;
        let mut setting = |key: &str| -> Result<_, Fault> {
            section.text(key)?.map(|text| Ok(surroundings.expand(&text)?.value)).transpose()
        };
        let (region, endpoint) = (setting("region")?, setting("endpoint")?);
        if surroundings.access.trust == Trust::Submitted {
            let of_arn = stream.strip_prefix("arn:").map(|arn| arn.split(':').nth(2).unwrap_or_default());
            for (key, region) in [("region", region.as_deref()), ("stream", of_arn)] {
                if region.is_some_and(|region| !endpoint::is_region(region)) {
                    return Err(section
                        .fault_at(key, "this names no region of AWS")
                        .hint("write one such as eu-west-1"));
                }
            }
        }
        let allows_cleartext = admit(section, surroundings, endpoint.as_deref())?;
        Ok(Self { place: format!("kinesis {}", written.value), stream, region, endpoint, allows_cleartext })
    }
}

/// Checks that the machine's credentials may go to the endpoint. Returns whether they may do so in the clear.
fn admit(section: &Section<'_>, surroundings: &Surroundings, named: Option<&str>) -> Result<bool, Fault> {
    let (access, is_asked) = (&surroundings.access, section.flag("allow_cleartext")?);
    let usual = endpoint::from_environment(access.environment);
    let Some(url) = named.or(usual.as_deref()).filter(|_| access.trust != Trust::Detached) else {
        return Ok(is_asked);
    };
    let wrong = |error| section.fault_at("endpoint", surroundings.secrets.conceal_error(error));
    let route = endpoint::route(url).map_err(wrong)?;
    let barred = route.remote_servers().find(|server| !access.permissions.allows_cleartext(server));
    if access.trust == Trust::Submitted {
        let is_usual = |usual: Route| usual.servers == route.servers;
        let is_known =
            endpoint::is_aws(&route) || usual.as_deref().is_some_and(|it| endpoint::route(it).is_ok_and(is_usual));
        if let Some(server) = route.servers.iter().find(|it| !is_known && !access.permissions.allows_aws_endpoint(it)) {
            return Err(section
                .fault_at("endpoint", "this node's AWS credentials go only to AWS, or where its operator says")
                .hint(format_args!("the operator can allow this endpoint with --aws-endpoints {server}")));
        }
        if let Some(server) = barred.filter(|_| route.protection != Protection::Verified) {
            return Err(section
                .fault_at("endpoint", "this node's AWS credentials would cross the network in the clear")
                .hint(format_args!("use https://, or have the operator set --cleartext-hosts {server}")));
        }
    }
    let allows_cleartext = is_asked || route.is_remote() && barred.is_none();
    route.check(allows_cleartext).map_err(wrong)?;
    Ok(allows_cleartext)
}
