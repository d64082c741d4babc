//! One connection to a feed, which is kept alive and is given up once it is silent.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{SinkExt, StreamExt};
use keyweir_bus::HostPort;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::handshake::client::Request;
use tokio_tungstenite::tungstenite::http::{HeaderName, HeaderValue};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{Bytes, Error, Message};

use crate::ConnectorError;
use crate::format::{excerpt, quote};
use crate::remote::{is_login, tls};
use crate::route::{Protection, Route};

const MOST_MESSAGE_BYTES: usize = 16 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A quiet server is pinged, and is given up if it is still quiet after so many pings.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const MOST_PINGS: u32 = 2;

/// Where a feed is, and what it is told. It has no `Debug`, since any of that may be a login.
#[derive(Clone)]
pub(super) struct Feed {
    pub url: String,
    /// What messages call it.
    pub shown: String,
    pub headers: Vec<(String, String)>,
    pub greetings: Vec<String>,
    pub keep_alive: Option<(String, Duration)>,
    pub ca_file: Option<PathBuf>,
    pub allows_cleartext: bool,
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Feed {
    pub fn request(&self) -> Result<(Request, Route), ConnectorError> {
        let wrong =
            |problem: &str| ConnectorError::invalid(format!("can't connect to {}: {problem}", quote(&self.shown)));
        let not_url = || wrong("it is not a URL such as wss://example.com/feed");
        let mut request = self.url.as_str().into_client_request().map_err(|_| not_url())?;
        let uri = request.uri().clone();
        let (port, protection) = match uri.scheme_str() {
            Some("wss") => (443, Protection::Verified),
            Some("ws") => (80, Protection::Lacking { secure_scheme: "wss" }),
            _ => return Err(not_url()),
        };
        let server: HostPort = uri.authority().and_then(|it| it.as_str().parse().ok()).ok_or_else(not_url)?;
        for (name, value) in &self.headers {
            let wrong = || wrong(&format!("the header {} has a character that it can't have", quote(name)));
            let (name, value) =
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok()).ok_or_else(wrong)?;
            request.headers_mut().insert(name, value);
        }
        let agent = HeaderValue::from_static(concat!("keyweir/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().entry("user-agent").or_insert(agent);
        let parameters = uri.query().unwrap_or_default().split('&').filter_map(|pair| Some(pair.split_once('=')?.0));
        let has_login = self.headers.iter().map(|(name, _)| name.as_str()).chain(parameters).any(is_login);
        Ok((request, Route { servers: vec![server.or_port(port)], protection, has_login }))
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> ConnectorError {
        ConnectorError::transient(format!("can't connect to {}: {cause}", self.shown))
    }

    async fn within_time<T>(&self, call: impl Future<Output = Result<T, ConnectorError>>) -> Result<T, ConnectorError> {
        timeout(CONNECT_TIMEOUT, call)
            .await
            .map_err(|_| self.unreachable(format!("there was no answer in {CONNECT_TIMEOUT:?}")))?
    }

    async fn dial(&self) -> Result<(Request, Box<dyn Socket>), ConnectorError> {
        let (request, route) = self.request()?;
        route.check(self.allows_cleartext)?;
        let server = &route.servers[0];
        let tcp = TcpStream::connect(server.to_string()).await.map_err(|error| self.unreachable(error))?;
        let _ = tcp.set_nodelay(true);
        if route.protection != Protection::Verified {
            return Ok((request, Box::new(tcp)));
        }
        let connector = tokio_rustls::TlsConnector::from(Arc::new(tls::verifying(self.ca_file.as_deref())?));
        let name = server.host().to_owned().try_into().map_err(|error| self.unreachable(error))?;
        Ok((request, Box::new(connector.connect(name, tcp).await.map_err(|error| self.unreachable(error))?)))
    }

    /// Reaches the server, and asks it for nothing: what it sent would be lost.
    pub async fn reach(&self) -> Result<(), ConnectorError> {
        self.within_time(self.dial()).await.map(drop)
    }

    /// A refusal stops the job if it `is_first`. One that has been let in before tries again.
    pub async fn connect(&self, is_first: bool) -> Result<Connection, ConnectorError> {
        let refused = |error| match error {
            Error::Http(answer) if is_first && !matches!(answer.status().as_u16(), 408 | 425 | 429 | 500..) => {
                ConnectorError::invalid(format!(
                    "{} answered {}; check the URL and the headers",
                    self.shown,
                    answer.status()
                ))
            }
            error => self.unreachable(error),
        };
        let limits = WebSocketConfig::default().max_message_size(Some(MOST_MESSAGE_BYTES));
        let connect = async {
            let (request, socket) = self.dial().await?;
            let (mut socket, _) =
                tokio_tungstenite::client_async_with_config(request, socket, Some(limits)).await.map_err(refused)?;
            for greeting in &self.greetings {
                socket.send(Message::text(greeting)).await.map_err(refused)?;
            }
            Ok(socket)
        };
        let (socket, now) = (self.within_time(connect).await?, Instant::now());
        let keep_alive = self.keep_alive.clone().map(|(text, every)| KeepAlive { text, every, due: now + every });
        Ok(Connection { socket, keep_alive, ping_at: now + PING_INTERVAL, unanswered_pings: 0 })
    }
}

struct KeepAlive {
    text: String,
    every: Duration,
    due: Instant,
}

pub(super) struct Connection {
    socket: WebSocketStream<Box<dyn Socket>>,
    keep_alive: Option<KeepAlive>,
    ping_at: Instant,
    unanswered_pings: u32,
}

impl Connection {
    /// The next message, if one comes before `deadline`. An error says why the connection is over.
    pub async fn receive(&mut self, deadline: Instant) -> Result<Option<Bytes>, String> {
        loop {
            if let Some(it) = self.keep_alive.as_mut().filter(|it| it.due <= Instant::now()) {
                it.due = Instant::now() + it.every;
                let message = Message::text(&it.text);
                self.send(message).await?;
            }
            let wake_at = self.keep_alive.iter().fold(deadline.min(self.ping_at), |at, it| at.min(it.due));
            let Ok(received) = timeout_at(wake_at, self.socket.next()).await else {
                if self.ping_at <= Instant::now() {
                    self.ping().await?;
                }
                if deadline <= Instant::now() {
                    return Ok(None);
                }
                continue;
            };
            (self.ping_at, self.unanswered_pings) = (Instant::now() + PING_INTERVAL, 0);
            match received.transpose().map_err(explain)? {
                // That is the answer to a keep-alive message.
                Some(Message::Text(text)) if text.eq_ignore_ascii_case("pong") => {}
                Some(message @ (Message::Text(_) | Message::Binary(_))) => return Ok(Some(message.into_data())),
                Some(Message::Close(Some(why))) if !why.reason.is_empty() => {
                    return Err(format!("the server closed the connection ({})", excerpt(&why.reason, 200)));
                }
                Some(Message::Close(_)) | None => return Err("the server closed the connection".to_owned()),
                Some(_) => {}
            }
            if deadline <= Instant::now() {
                return Ok(None);
            }
        }
    }

    async fn ping(&mut self) -> Result<(), String> {
        if self.unanswered_pings == MOST_PINGS {
            return Err(format!("the server has been silent for {:?}", PING_INTERVAL * (MOST_PINGS + 1)));
        }
        (self.ping_at, self.unanswered_pings) = (Instant::now() + PING_INTERVAL, self.unanswered_pings + 1);
        self.send(Message::Ping(Bytes::new())).await
    }

    /// A broken connection is left for reading to find, since messages that came before the break may still be unread.
    async fn send(&mut self, message: Message) -> Result<(), String> {
        timeout(PING_INTERVAL, self.socket.send(message))
            .await
            .map(drop)
            .map_err(|_| "the server takes nothing".to_owned())
    }
}

fn explain(error: Error) -> String {
    match error {
        Error::Capacity(_) => format!("a message is longer than {} MiB", MOST_MESSAGE_BYTES >> 20),
        error => format!("the connection broke ({error})"),
    }
}
