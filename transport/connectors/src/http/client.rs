//! Makes one request at a time, each within a time-out.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use http_body_util::{BodyExt, Full};
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, USER_AGENT};
use hyper::{Method, Request, Uri};
use keyweir_bus::HostPort;
use tokio::time::timeout;
use tower_service::Service;

use super::reply::{self, Unaccepted};
use crate::ConnectorError;
use crate::format::quote;
use crate::remote::is_login;
use crate::remote::web::{CONNECT_TIMEOUT, WebClient};
use crate::remote::with_causes;
use crate::route::{Protection, Route};

const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// A reply's body is read this far, to quote it and to free the connection, and for no longer than this.
const REPLY_BYTES: usize = 64 << 10;
const REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// Where requests go, as the user wrote it.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub url: String,
    /// What messages call it.
    pub shown: String,
    pub headers: Vec<(String, String)>,
    pub ca_file: Option<PathBuf>,
    pub allows_cleartext: bool,
    pub timeout: Duration,
}

impl Endpoint {
    /// `uri` is what [`Endpoint::parse`] gave.
    pub fn route(&self, uri: &Uri) -> Route {
        let (usual_port, protection) = match uri.scheme_str() {
            Some("https") => (443, Protection::Verified),
            _ => (80, Protection::Lacking { secure_scheme: "https" }),
        };
        let server = HostPort::new(uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(usual_port));
        let parameters = uri.query().unwrap_or_default().split('&').filter_map(|pair| Some(pair.split_once('=')?.0));
        let has_login = self.headers.iter().map(|(name, _)| name.as_str()).chain(parameters).any(is_login);
        Route { servers: vec![server], protection, has_login }
    }

    pub fn parse(&self, content_type: &'static str) -> Result<(Uri, HeaderMap), ConnectorError> {
        let wrong = |problem: &str| ConnectorError::invalid(format!("can't post to {}: {problem}", quote(&self.shown)));
        let is_web = |uri: &Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host() != Some("");
        let uri = self.url.parse().ok().filter(is_web);
        let uri = uri.ok_or_else(|| wrong("it is not a URL such as https://example.com/events"))?;
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        if authority.contains('@') {
            return Err(wrong("it has a user in it; send an Authorization header instead"));
        }
        // The client would take a port that it can't read for the usual one.
        if uri.port().is_none() && Some(authority) != uri.host() {
            return Err(wrong("its port is not a number up to 65535"));
        }
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            let wrong_header = |problem: &str| wrong(&format!("the header {} {problem}", quote(name)));
            let name = HeaderName::try_from(name).map_err(|_| wrong_header("has no valid name"))?;
            if [IDEMPOTENCY_KEY, "content-length", "transfer-encoding"].contains(&name.as_str()) {
                return Err(wrong_header("is set by the sink itself"));
            }
            let mut value = HeaderValue::try_from(value).map_err(|_| wrong_header("has a control character"))?;
            value.set_sensitive(true);
            headers.append(name, value);
        }
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(content_type));
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(concat!("keyweir/", env!("CARGO_PKG_VERSION"))));
        Ok((uri, headers))
    }
}

pub(super) struct Client {
    web: WebClient,
    uri: Uri,
    headers: HeaderMap,
    shown: String,
    timeout: Duration,
}

impl Client {
    pub fn new(endpoint: &Endpoint, content_type: &'static str) -> Result<Self, ConnectorError> {
        let (uri, headers) = endpoint.parse(content_type)?;
        endpoint.route(&uri).check(endpoint.allows_cleartext)?;
        let web = WebClient::new(endpoint.ca_file.as_deref())?;
        Ok(Self { web, uri, headers, shown: endpoint.shown.clone(), timeout: endpoint.timeout })
    }

    /// Connects, and sends no request, since any might have an effect.
    pub async fn reach(mut self) -> Result<(), ConnectorError> {
        match timeout(CONNECT_TIMEOUT, self.web.connector.call(self.uri.clone())).await {
            Ok(connected) => connected.map(drop).map_err(|error| self.unreachable(&with_causes(&*error))),
            Err(_) => Err(self.silent(CONNECT_TIMEOUT)),
        }
    }

    /// Gives `None` if the receiver has taken it.
    pub async fn post(&self, key: &str, body: Vec<u8>) -> Result<Option<Unaccepted>, ConnectorError> {
        let mut request = Request::new(Full::from(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = self.headers.clone();
        request.headers_mut().insert(IDEMPOTENCY_KEY, HeaderValue::try_from(key).map_err(ConnectorError::failed)?);
        let response =
            timeout(self.timeout, self.web.pool.request(request)).await.map_err(|_| self.silent(self.timeout))?;
        let (head, mut body) = response.map_err(|error| self.unreachable(&with_causes(&error)))?.into_parts();
        // The status is the answer, whatever becomes of the body.
        let mut text = Vec::new();
        let _ = timeout(REPLY_TIMEOUT, async {
            while text.len() < REPLY_BYTES
                && let Some(Ok(frame)) = body.frame().await
            {
                text.extend(frame.into_data().unwrap_or_default());
            }
        })
        .await;
        reply::judge(&self.shown, head.status, &head.headers, &self.without_secrets(&text), SystemTime::now())
    }

    /// A reply may quote the request's headers or URL.
    fn without_secrets(&self, reply: &[u8]) -> String {
        let values = self.headers.values().filter(|value| value.is_sensitive()).filter_map(|value| value.to_str().ok());
        let settings = values.chain(self.uri.path_and_query().map(|path| path.as_str()));
        let words = settings.flat_map(|setting| setting.split([' ', '/', '?', '&', '=', ';']));
        // Shorter ones are parts of ordinary words.
        let mut secrets: Vec<_> = words.filter(|word| word.len() > 3 && !self.shown.contains(word)).collect();
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        secrets.iter().fold(String::from_utf8_lossy(reply).into_owned(), |text, secret| text.replace(secret, "***"))
    }

    fn unreachable(&self, cause: &str) -> ConnectorError {
        ConnectorError::transient(format!("can't reach {}: {cause}", self.shown))
    }

    fn silent(&self, limit: Duration) -> ConnectorError {
        ConnectorError::transient(format!("{} gave no answer in {limit:?}", self.shown))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_would_send_a_login_off_loopback_in_the_clear_is_never_made() {
        let is_made = |url: &str, header: &str, allows_cleartext| {
            let (url, headers) = (url.to_owned(), vec![(header.to_owned(), "x".to_owned())]);
            let (shown, timeout) = (String::new(), Duration::ZERO);
            Client::new(&Endpoint { url, shown, headers, ca_file: None, allows_cleartext, timeout }, "text/csv").is_ok()
        };
        for login in ["Authorization", "Cookie", "X-API-Key", "apikey", "X-Auth-Token"] {
            assert!(!is_made("http://example.com", login, false), "{login}");
            assert!(is_made("http://example.com", login, true));
            assert!(is_made("https://example.com", login, false) && is_made("http://[::1]:1", login, false));
        }
        assert!(!is_made("http://example.com/?a=1&access_token=x", "Accept", false));
        assert!(is_made("http://example.com/?source=keyweir", "X-Keyweir-Author", false));
    }
}
