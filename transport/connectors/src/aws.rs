//! What Kinesis and S3 share: their settings, and where signed requests go. Each carries the access key's id and the session's token.

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_smithy_http_client::tls::Provider;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use keyweir_bus::HostPort;

use crate::ConnectorError;
use crate::route::{Protection, Route};

/// This machine's settings, but for those that are given.
pub(crate) async fn load(region: Option<&str>, credentials: Option<Credentials>) -> SdkConfig {
    let http = aws_smithy_http_client::Builder::new().tls_provider(Provider::Rustls(CryptoMode::Ring));
    let mut loader = aws_config::defaults(BehaviorVersion::latest()).http_client(http.build_https());
    if let Some(region) = region {
        loader = loader.region(Region::new(region.to_owned()));
    }
    if let Some(credentials) = credentials {
        loader = loader.credentials_provider(credentials);
    }
    Box::pin(loader.load()).await
}

/// The route to the endpoint at `url`.
pub fn route(url: &str) -> Result<Route, ConnectorError> {
    let wrong = |how: &str| ConnectorError::invalid(format_args!("the endpoint `{url}` must {how}"));
    let (rest, port, protection) = match url.split_once("://") {
        Some(("https", rest)) => (rest, 443, Protection::Verified),
        Some(("http", rest)) => (rest, 80, Protection::Lacking { secure_scheme: "https" }),
        _ => return Err(wrong("start with https:// or http://")),
    };
    let server = rest.split('/').next().unwrap_or_default().parse::<HostPort>();
    let server = server.map_err(|_| wrong("look like https://HOST:PORT"))?;
    Ok(Route { servers: vec![server.or_port(port)], protection, has_login: true })
}

/// The endpoint that AWS's own variables set for a `service`, which is in capitals.
pub fn from_environment(service: &str, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    [&format!("AWS_ENDPOINT_URL_{service}"), "AWS_ENDPOINT_URL"]
        .into_iter()
        .filter_map(variable)
        .find(|url| !url.is_empty())
}

/// Whether `text` is spelt as AWS's regions are. A region becomes a part of the names of Kinesis's and STS's hosts,
/// where another word, such as `s3`, gives a name that any customer of AWS may own.
pub fn is_region(text: &str) -> bool {
    let is_made_of = |part: &str, class: fn(&u8) -> bool| !part.is_empty() && part.as_bytes().iter().all(class);
    text.rsplit_once('-').is_some_and(|(words, number)| {
        words.contains('-')
            && words.split('-').all(|word| is_made_of(word, u8::is_ascii_lowercase))
            && is_made_of(number, u8::is_ascii_digit)
    })
}

/// Whether `route` leads to Kinesis itself, over TLS. Much else under amazonaws.com is run by its customers.
pub fn is_aws(route: &Route) -> bool {
    const DOMAINS: [&str; 4] = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws", ".api.amazonwebservices.com.cn"];
    let is_kinesis = |name: &str| match name.split('.').collect::<Vec<_>>()[..] {
        ["kinesis" | "kinesis-fips", region] | [_, "kinesis" | "kinesis-fips", region, "vpce"] => is_region(region),
        _ => false,
    };
    let is_own =
        |server: &HostPort| DOMAINS.iter().filter_map(|domain| server.host().strip_suffix(domain)).any(is_kinesis);
    route.protection == Protection::Verified && route.servers.iter().all(is_own)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_hosts_of_kinesis_itself_are_aws() {
        for own in [
            "https://kinesis.eu-west-1.amazonaws.com",
            "https://kinesis-fips.us-gov-west-1.api.aws/",
            "https://kinesis.cn-north-1.amazonaws.com.cn:443",
            "https://vpce-1-a.kinesis.us-east-1.vpce.amazonaws.com",
        ] {
            assert!(is_aws(&route(own).unwrap()), "{own}");
        }
        for other in [
            "http://kinesis.eu-west-1.amazonaws.com",
            "https://kinesis.s3.amazonaws.com",
            "https://kinesis.s3-us-west-2.amazonaws.com",
            "https://abc.execute-api.eu-west-1.amazonaws.com",
            "https://kinesis.eu-west-1.amazonaws.com.example.com",
            "https://example.com/kinesis.eu-west-1.amazonaws.com",
        ] {
            assert!(!is_aws(&route(other).unwrap()), "{other}");
        }
        assert!(route("https://kinesis.eu-west-1.amazonaws.com@example.com").is_err());
    }

    #[test]
    fn credentials_leave_the_machine_in_the_clear_only_if_that_is_allowed() {
        let check = |url, allows_cleartext| route(url).unwrap().check(allows_cleartext);
        assert!(check("http://example.com", false).unwrap_err().to_string().contains("allow_cleartext"));
        for (url, allows) in [("http://example.com", true), ("https://example.com", false), ("http://[::1]:1", false)] {
            assert_eq!(check(url, allows), Ok(()));
        }
    }
}
