//! Calls to a node's HTTP API.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::{Method, Request, Response, StatusCode, Uri, header};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;

use crate::exit::Usage;
use crate::node::{read_token, tls};

/// A reject may have 16 MiB, and JSON spells a control character in six bytes.
const MAX_ANSWER_BYTES: usize = 128 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(120);

/// Which node to ask, and how to show its answer.
#[derive(clap::Args)]
#[command(next_help_heading = "Node")]
pub struct Target {
    /// The address of any node of the cluster
    #[arg(long, global = true, env = "KEYWEIR_URL", default_value = "http://127.0.0.1:8080")]
    url: String,
    /// The node's bearer token
    #[arg(long, global = true, env = "KEYWEIR_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, global = true, env = "KEYWEIR_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// For an https:// address, trust the authorities in this PEM file [default: the system's]
    #[arg(long, global = true, env = "KEYWEIR_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Print the node's answer as JSON
    #[arg(long, global = true)]
    json: bool,
}

type Body = UnsyncBoxBody<Bytes, std::io::Error>;

pub fn whole(bytes: &[u8]) -> Body {
    Full::from(bytes.to_vec()).map_err(|never| match never {}).boxed_unsync()
}

pub struct Client {
    /// It follows no redirect and uses no proxy, either of which would be handed the token.
    pool: legacy::Client<HttpsConnector<HttpConnector>, Body>,
    url: String,
    token: Option<String>,
    prints_json: bool,
}

/// What a node answered to a request that it carried out.
pub struct Answer {
    pub status: StatusCode,
    pub text: String,
}

impl Answer {
    pub fn parse<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        serde_json::from_str(&self.text).context("the answer isn't a Keyweir node's; check --url")
    }
}

impl Client {
    pub fn new(target: Target) -> anyhow::Result<Self> {
        let url = target.url.trim_end_matches('/');
        let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        if url.contains('@') {
            return Err(Usage::error("--url can't hold a user or a password; give the node's token with --token"));
        }
        if !url
            .parse::<Uri>()
            .is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && has_host_and_port(&uri))
        {
            return Err(Usage::error(format!("--url `{url}` must look like http://HOST:PORT or https://HOST:PORT")));
        }
        let mut connector = HttpConnector::new();
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        connector.enforce_http(false);
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(match &target.tls_ca {
            _ if url.starts_with("http:") => Vec::new(),
            Some(path) => tls::certificates("--tls-ca", path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let config =
            rustls::ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
        let config = config.with_root_certificates(roots).with_no_client_auth();
        let pool = legacy::Client::builder(TokioExecutor::new()).build(HttpsConnector::from((connector, config)));
        let token = read_token("--token", target.token.as_deref(), target.token_file.as_deref())?;
        Ok(Self { pool, url, token, prints_json: target.json })
    }

    pub async fn call(&self, method: Method, path: &str) -> anyhow::Result<Answer> {
        self.send(method, path, None, &[]).await
    }

    pub async fn send(
        &self,
        method: Method,
        path: &str,
        media_type: Option<&str>,
        body: &[u8],
    ) -> anyhow::Result<Answer> {
        self.patiently(async { Self::read(self.open(method, path, media_type, whole(body)).await?).await }).await
    }

    pub async fn patiently<T>(&self, exchange: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let late = |_| anyhow!("no answer from {} within {ANSWER_TIMEOUT:?}", self.url);
        tokio::time::timeout(ANSWER_TIMEOUT, exchange).await.map_err(late)?
    }

    /// Gives the start of the answer, if the node carries the request out.
    pub async fn open(
        &self,
        method: Method,
        path: &str,
        media_type: Option<&str>,
        body: Body,
    ) -> anyhow::Result<Response<Incoming>> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(media_type) = media_type {
            request = request.header(header::CONTENT_TYPE, media_type);
        }
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let response = self.pool.request(request.body(body)?).await.map_err(|error| {
            let cause = anyhow!(error).root_cause().to_string();
            let advice = match () {
                () if cause.contains("CaUsedAsEndEntity") => {
                    "the node shows an authority's certificate; make its own with `-addext basicConstraints=CA:FALSE`"
                }
                () if cause.contains("certificate") => "check its names, and give its authority with --tls-ca",
                () => "start `keyweir node`, or set --url",
            };
            anyhow!("no answer from {}: {cause}; {advice}", self.url)
        })?;
        if response.status().is_success() {
            return Ok(response);
        }
        let Answer { status, text } = Self::read(response).await?;
        let problem: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        let detail =
            problem["detail"].as_str().map_or_else(|| format!("{} answered {status}", self.url), str::to_owned);
        Err(match status {
            StatusCode::BAD_REQUEST | StatusCode::CONFLICT | StatusCode::PAYLOAD_TOO_LARGE => Usage::error(detail),
            StatusCode::UNAUTHORIZED => anyhow!("{} needs its token; set --token-file or KEYWEIR_TOKEN", self.url),
            _ => anyhow!(detail),
        })
    }

    pub async fn read(response: Response<Incoming>) -> anyhow::Result<Answer> {
        let (head, body) = response.into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await;
        let body = body.map_err(|error| anyhow!("the node's answer broke off: {error}"))?;
        Ok(Answer { status: head.status, text: String::from_utf8_lossy(&body.to_bytes()).into_owned() })
    }

    /// Prints the answer itself for `--json`, and otherwise what `for_people` makes of it.
    pub fn print<T: DeserializeOwned>(
        &self,
        answer: &Answer,
        for_people: impl FnOnce(T) -> String,
    ) -> anyhow::Result<()> {
        self.print_either(&answer.text, &for_people(answer.parse()?))
    }

    pub fn print_either(&self, json: &str, for_people: &str) -> anyhow::Result<()> {
        let shown = if self.prints_json { json } else { for_people };
        match writeln!(std::io::stdout(), "{shown}") {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// The client would take a port that it can't read for the usual one.
fn has_host_and_port(uri: &Uri) -> bool {
    uri.authority().is_some_and(|it| !it.host().is_empty() && (it.port().is_some() || it.as_str() == it.host()))
}

/// A name as one part of a path.
pub fn segment(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}
