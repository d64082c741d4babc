//! Where this machine's AWS credentials may be sent.

use keyweir_connectors::aws;
use keyweir_connectors::route::{Protection, Route};
use keyweir_plan::SpannedError;
use keyweir_plan::settings::Section;

use super::{ConnectorContext, Trust};

/// The keys that say how a service is reached, with their secrets filled in.
pub(crate) struct AwsKeys {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    pub allows_cleartext: bool,
}

impl AwsKeys {
    /// `service` is as AWS's variables spell it.
    pub fn read(service: &str, section: &Section<'_>, context: &mut ConnectorContext) -> Result<Self, SpannedError> {
        let mut setting = |key: &str| -> Result<_, SpannedError> {
            section.text(key)?.map(|text| Ok(context.expand(&text)?.value)).transpose()
        };
        let (region, endpoint) = (setting("region")?, setting("endpoint")?);
        check_region(section, context, "region", region.as_deref())?;
        Ok(Self { allows_cleartext: admit(service, section, context, endpoint.as_deref())?, region, endpoint })
    }
}

/// A region becomes part of a host's name, so a submitted job may give nothing else for one.
pub(crate) fn check_region(
    section: &Section<'_>,
    context: &ConnectorContext,
    key: &str,
    region: Option<&str>,
) -> Result<(), SpannedError> {
    match context.access.trust == Trust::Submitted && region.is_some_and(|region| !aws::is_region(region)) {
        true => Err(section.flaw_at(key, "this names no region of AWS").hint("write one such as eu-west-1")),
        false => Ok(()),
    }
}

/// Checks that the machine's credentials may go to the endpoint. Returns whether they may do so in the clear.
fn admit(
    service: &str,
    section: &Section<'_>,
    context: &ConnectorContext,
    named: Option<&str>,
) -> Result<bool, SpannedError> {
    let (access, is_asked) = (&context.access, section.flag("allow_cleartext")?);
    let usual = aws::from_environment(service, access.environment);
    let Some(url) = named.or(usual.as_deref()).filter(|_| access.trust != Trust::Detached) else {
        return Ok(is_asked);
    };
    let wrong = |error| section.flaw_at("endpoint", context.secrets.conceal_error(error));
    let route = aws::route(url).map_err(wrong)?;
    let barred = route.remote_servers().find(|server| !access.permissions.allows_cleartext(server));
    if access.trust == Trust::Submitted {
        let is_usual = |usual: Route| usual.servers == route.servers;
        let is_known = aws::is_aws(&route) || usual.as_deref().is_some_and(|it| aws::route(it).is_ok_and(is_usual));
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
