use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use ureq::Agent;
use ureq::http::{HeaderMap, Request};

/// A client of one node's HTTP API.
#[derive(Clone)]
pub struct Api {
    agent: Agent,
    url: String,
}

/// What a node answered.
#[derive(Debug)]
pub struct Reply {
    /// The status, or 0 if there was no answer.
    pub status: u16,
    /// The headers.
    pub headers: HeaderMap,
    /// The body, or why there was no answer.
    pub text: String,
}

impl Reply {
    /// The body, if the status is 200 or 201.
    pub fn json(&self) -> Result<Value, String> {
        match self.status {
            200 | 201 => serde_json::from_str(&self.text).map_err(|error| format!("{error}: {}", self.text)),
            status => Err(format!("{status}: {}", self.text)),
        }
    }
}

impl Api {
    /// A client of the node on this loopback port, which gives up on a request after `timeout`.
    pub fn new(port: u16, timeout: Duration) -> Self {
        let settings = Agent::config_builder().http_status_as_error(false).proxy(None).timeout_global(Some(timeout));
        Self { agent: settings.build().into(), url: format!("http://127.0.0.1:{port}") }
    }

    /// The node's address.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Makes any request.
    pub fn call(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &str) -> Reply {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let reply = self.agent.run(request.body(body).expect("a well-formed request")).and_then(|mut response| {
            let text = response.body_mut().read_to_string()?;
            Ok(Reply { status: response.status().as_u16(), headers: response.headers().clone(), text })
        });
        reply.unwrap_or_else(|error| Reply { status: 0, headers: HeaderMap::new(), text: error.to_string() })
    }

    /// Reads a route.
    pub fn get(&self, path: &str) -> Reply {
        self.call("GET", path, &[], "")
    }

    /// Posts nothing to a route.
    pub fn post(&self, path: &str) -> Reply {
        self.call("POST", path, &[], "")
    }

    /// Submits a job file.
    pub fn submit(&self, job_file: &str) -> Reply {
        self.call("POST", "/api/pipelines", &[("Content-Type", "application/toml")], job_file)
    }

    /// Sends JSON Lines to a job, under an idempotency key.
    pub fn send(&self, job: &str, key: &str, lines: &str) -> Reply {
        let headers = [("Content-Type", "application/x-ndjson"), ("Idempotency-Key", key)];
        self.call("POST", &format!("/api/pipelines/{job}/events"), &headers, lines)
    }

    /// Every row of a table, read in pages of `limit`.
    pub fn rows(&self, table: &str, limit: usize) -> Result<Vec<Value>, String> {
        let (mut rows, mut after) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("/api/tables/{table}?limit={limit}{after}")).json()?;
            rows.extend(page["rows"].as_array().ok_or("a page has no rows")?.iter().cloned());
            let Some(next) = page["next"].as_str() else { return Ok(rows) };
            after = format!("&after={}", utf8_percent_encode(next, NON_ALPHANUMERIC));
        }
    }

    /// The sum of a Prometheus metric over its labels, if the node has it.
    pub fn metric(&self, name: &str) -> Option<f64> {
        let text = self.get("/metrics").text;
        let lines = text.lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        lines.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|sum, value| sum + value)
    }
}
