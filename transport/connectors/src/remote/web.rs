//! The one HTTP client.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::{Request, Response};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;

use super::{tls, with_causes};
use crate::ConnectorError;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// It keeps its connections, and follows no redirect.
#[derive(Clone, Debug)]
pub(crate) struct WebClient {
    #[cfg_attr(not(feature = "http"), allow(dead_code))]
    pub connector: HttpsConnector<HttpConnector>,
    pub pool: legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl WebClient {
    /// It trusts the authorities in `ca_file`, or else the system's.
    pub fn new(ca_file: Option<&Path>) -> Result<Self, ConnectorError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let tls = HttpsConnectorBuilder::new().with_tls_config(tls::verifying(ca_file)?);
        let connector = tls.https_or_http().enable_http1().wrap_connector(tcp);
        Ok(Self { pool: legacy::Client::builder(TokioExecutor::new()).build(connector.clone()), connector })
    }

    /// The whole answer to `request`, if it comes in time and has at most `most_bytes`.
    #[cfg_attr(not(any(feature = "kafka", feature = "s3", feature = "schema-registry")), allow(dead_code))]
    pub async fn ask(
        &self,
        request: Request<Bytes>,
        most_bytes: usize,
        patience: Duration,
    ) -> Result<Response<Bytes>, String> {
        let call = async {
            let answer = self.pool.request(request.map(Full::new)).await.map_err(|error| with_causes(&error))?;
            let (head, body) = answer.into_parts();
            let body = Limited::new(body, most_bytes).collect().await.map_err(|error| with_causes(&*error))?;
            Ok(Response::from_parts(head, body.to_bytes()))
        };
        tokio::time::timeout(patience, call).await.map_err(|_| format!("there was no answer in {patience:?}"))?
    }
}

/// Where requests to `url` go, if it is the URL of a web server, with no user in it.
#[cfg(any(feature = "kafka", feature = "schema-registry"))]
pub(crate) fn route(url: &str, has_login: bool) -> Option<crate::route::Route> {
    use crate::route::{Protection, Route};
    let uri: hyper::Uri = url.parse().ok()?;
    let (port, protection) = match uri.scheme_str()? {
        "https" => (443, Protection::Verified),
        "http" => (80, Protection::Lacking { secure_scheme: "https" }),
        _ => return None,
    };
    let server: keyweir_bus::HostPort = uri.authority()?.as_str().parse().ok()?;
    Some(Route { servers: vec![server.or_port(port)], protection, has_login })
}

/// The value of an `Authorization` header.
#[cfg(any(feature = "kafka", feature = "schema-registry"))]
pub(crate) fn basic_login(user: &str, password: &str) -> String {
    use base64::prelude::{BASE64_STANDARD, Engine};
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// Waits for `call`, which runs on a thread of this module's. So code that blocks can make it from any thread.
#[cfg(any(feature = "kafka", feature = "s3"))]
pub(crate) fn wait_for<T: Send + 'static>(call: impl Future<Output = T> + Send + 'static) -> std::io::Result<T> {
    use tokio::runtime::{Builder, Runtime};
    static RUNTIME: std::sync::LazyLock<std::io::Result<Runtime>> = std::sync::LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(1).thread_name("keyweir-web").enable_all().build()
    });
    let (answer, answered) = std::sync::mpsc::channel();
    RUNTIME.as_ref().map_err(std::io::Error::other)?.spawn(async move { drop(answer.send(call.await)) });
    answered.recv().map_err(std::io::Error::other)
}
