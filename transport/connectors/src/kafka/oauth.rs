//! OAUTHBEARER logins, by OAuth's client credentials. librdkafka would need libcurl for them, so the token is fetched here.

use std::path::Path;
use std::time::Duration;

use hyper::Request;
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rdkafka::client::OAuthToken;
use serde::Deserialize;

use crate::ConnectorError;
use crate::remote::web::{self, WebClient, basic_login};
use crate::route::{Protection, Route};

const METHOD: &str = "sasl.oauthbearer.method";
const URL: &str = "sasl.oauthbearer.token.endpoint.url";
const CLIENT: &str = "sasl.oauthbearer.client.id";
const SECRET: &str = "sasl.oauthbearer.client.secret";
const SCOPE: &str = "sasl.oauthbearer.scope";
const CA_FILE: &str = "https.ca.location";

/// librdkafka's names for the settings, which it is never given.
pub const PROPERTIES: [&str; 6] = [METHOD, URL, CLIENT, SECRET, SCOPE, CA_FILE];

const PATIENCE: Duration = Duration::from_secs(5);

/// Where the client's secret goes, if the properties have such a login.
pub(super) fn route<'a>(property: &impl Fn(&str) -> Option<&'a str>) -> Result<Option<Route>, ConnectorError> {
    let mut mechanisms = ["sasl.mechanism", "sasl.mechanisms"].into_iter().filter_map(property);
    if !mechanisms.any(|it| it.eq_ignore_ascii_case("OAUTHBEARER")) {
        return Ok(None);
    }
    let wrong = |problem: String| ConnectorError::invalid(format!("an OAUTHBEARER login {problem}"));
    if let Some(missing) = [URL, CLIENT, SECRET].into_iter().find(|name| property(name).is_none()) {
        return Err(wrong(format!("needs the Kafka property `{missing}`")));
    }
    let route = property(URL).and_then(|url| web::route(url, true));
    let route = route.filter(|route| route.protection == Protection::Verified || !route.is_remote());
    route.map(Some).ok_or_else(|| wrong(format!("needs an https:// URL in `{URL}`")))
}

#[derive(Deserialize)]
struct Granted {
    access_token: String,
    expires_in: Option<u32>,
}

/// It blocks. An error that may pass speaks of the transport, as librdkafka's own do.
pub(super) fn fetch<'a>(property: impl Fn(&str) -> Option<&'a str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
    let [url, client, secret] = [URL, CLIENT, SECRET].map(|name| property(name).unwrap_or_default());
    let scope = property(SCOPE).map(|scope| format!("&scope={}", utf8_percent_encode(scope, NON_ALPHANUMERIC)));
    let request = Request::post(url)
        .header(AUTHORIZATION, basic_login(client, secret))
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
        .header(ACCEPT, "application/json")
        .body(format!("grant_type=client_credentials{}", scope.unwrap_or_default()).into())?;
    let web = WebClient::new(property(CA_FILE).map(Path::new))?;
    let answer = web::wait_for(async move { web.ask(request, 1 << 20, PATIENCE).await })?;
    let answer = answer.map_err(|cause| format!("the transport to the token endpoint failed: {cause}"))?;
    let granted: Granted = match answer.status() {
        status if status.is_success() => {
            serde_json::from_slice(answer.body()).map_err(|_| "the endpoint gave no token")?
        }
        status if status.is_server_error() || status == 429 => {
            return Err(format!("the transport gave {status}").into());
        }
        status => return Err(format!("the token endpoint answered {status}").into()),
    };
    let lifetime_ms = jiff::Timestamp::now().as_millisecond() + 1000 * i64::from(granted.expires_in.unwrap_or(300));
    Ok(OAuthToken { token: granted.access_token, principal_name: client.to_owned(), lifetime_ms })
}
