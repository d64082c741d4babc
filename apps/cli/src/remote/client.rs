//! Calls to a node's HTTP API.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use ureq::Agent;
use ureq::http::{Method, Request, StatusCode, Uri, header};

use crate::exit::Usage;
use crate::node::read_token;

/// A reject may have 16 MiB, and JSON spells a control character in six bytes.
const MAX_ANSWER_BYTES: u64 = 128 << 20;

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
    /// Print the node's answer as JSON
    #[arg(long, global = true)]
    json: bool,
}

pub struct Client {
    agent: Agent,
    url: String,
    token: Option<String>,
    prints_json: bool,
}

/// What a node answered to a request that it carried out.
pub struct Answer {
    pub status: StatusCode,
    text: String,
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
        if !url.parse::<Uri>().is_ok_and(|uri| uri.scheme_str() == Some("http") && uri.host().is_some()) {
            return Err(Usage::error(format!("--url `{url}` must look like http://HOST:PORT")));
        }
        let settings = Agent::config_builder()
            .http_status_as_error(false)
            // A proxy that is set for the web at large would be handed the token.
            .proxy(None)
            .max_redirects(0)
            .timeout_connect(Some(Duration::from_secs(5)))
            .timeout_global(Some(Duration::from_secs(120)));
        let token = read_token(target.token, target.token_file.as_deref())?;
        Ok(Self { agent: settings.build().into(), url, token, prints_json: target.json })
    }

    pub fn call(&self, method: Method, path: &str) -> anyhow::Result<Answer> {
        self.send(method, path, None, &[])
    }

    pub fn send(&self, method: Method, path: &str, media_type: Option<&str>, body: &[u8]) -> anyhow::Result<Answer> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        if let Some(media_type) = media_type {
            request = request.header(header::CONTENT_TYPE, media_type);
        }
        if let Some(token) = &self.token {
            request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
        }
        let unreachable = |error| anyhow!("no answer from {}: {error}; start `keyweir node`, or set --url", self.url);
        let mut response = self.agent.run(request.body(body)?).map_err(unreachable)?;
        let status = response.status();
        let text = response.body_mut().with_config().limit(MAX_ANSWER_BYTES).read_to_string().map_err(unreachable)?;
        if status.is_success() {
            return Ok(Answer { status, text });
        }
        let problem: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        let detail =
            problem["detail"].as_str().map_or_else(|| format!("{} answered {status}", self.url), str::to_owned);
        Err(match status {
            StatusCode::BAD_REQUEST | StatusCode::CONFLICT | StatusCode::PAYLOAD_TOO_LARGE => Usage::error(detail),
            StatusCode::UNAUTHORIZED => anyhow!("{} needs its token; set --token-file or KEYWEIR_TOKEN", self.url),
            _ => anyhow!(detail),
        })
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

/// A name as one part of a path.
pub fn segment(name: &str) -> String {
    utf8_percent_encode(name, NON_ALPHANUMERIC).to_string()
}
