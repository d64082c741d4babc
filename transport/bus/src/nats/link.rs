//! Connections to NATS, and the threads that serve them.

use std::time::Duration;

use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerAddr};
use tokio::runtime::{Builder, Runtime};

use super::NatsError;
use super::options::{LoginGuard, NatsLogin, NatsOptions};

/// Bounds an attempt on a link that swallows packets, and so the wait after such a link is mended.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Runtimes for the connections alone. On the node's own, a long computation would look like a dead link, and the
/// server cuts off a subscriber that stalls.
///
/// Messages have a thread to themselves, so that copying bulk ones doesn't hold up heartbeats. Two threads that shared the work
/// would wake each other for each message.
pub(super) struct ConnectionThreads(Vec<Runtime>);

impl ConnectionThreads {
    pub fn start() -> Result<Self, NatsError> {
        let runtime =
            |_| Builder::new_multi_thread().worker_threads(1).thread_name("keyweir-nats").enable_all().build();
        let mut threads = Self(Vec::new());
        for runtime in (0..2).map(runtime) {
            threads.0.push(runtime.map_err(|error| NatsError::Threads(error.to_string()))?);
        }
        Ok(threads)
    }

    /// Runs `task` on the thread for `purpose`. A client that it connects spawns its own tasks there too.
    pub async fn run<T: Send + 'static>(
        &self,
        purpose: Purpose,
        task: impl Future<Output = Result<T, NatsError>> + Send + 'static,
    ) -> Result<T, NatsError> {
        let outcome = self.0[usize::from(purpose == Purpose::Messages)].spawn(task).await;
        outcome.map_err(|error| NatsError::Threads(error.to_string()))?
    }
}

impl Drop for ConnectionThreads {
    fn drop(&mut self) {
        // Merely dropping a runtime waits for its threads, which panics in async code.
        self.0.drain(..).for_each(Runtime::shutdown_background);
    }
}

/// What a connection carries. Each has its own, so that a failover never queues behind log entries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Messages,
    Heartbeats,
    Registry,
}

impl Purpose {
    fn name(self) -> &'static str {
        match self {
            Self::Messages => "messages",
            Self::Heartbeats => "heartbeats",
            Self::Registry => "registry",
        }
    }

    /// The client gives a link up at the third ping with no answer. A ping may wait behind megabytes of messages.
    fn ping_interval(self) -> Duration {
        Duration::from_millis(if self == Self::Messages { 1000 } else { 500 })
    }
}

/// Settings that have been checked, from which connections are made.
pub(super) struct Dialer {
    options: NatsOptions,
    servers: Vec<ServerAddr>,
    address: String,
    /// What the server's monitoring calls the connections.
    name: String,
}

impl Dialer {
    pub fn new(options: &NatsOptions, name: String) -> Result<Self, NatsError> {
        let cluster = &options.cluster;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=64).contains(&cluster.len()) || !cluster.bytes().all(is_plain) {
            let advice = "use 1 to 64 ASCII letters, digits, `-` and `_`";
            return Err(NatsError::Setting(format!("`{cluster}` can't name a cluster; {advice}")));
        }
        let servers = options.addresses()?;
        let certificate = options.client_certificate.iter().flat_map(|(certificate, key)| [certificate, key]);
        for path in options.ca_file.iter().chain(certificate) {
            let unreadable = |error| NatsError::Setting(format!("can't read `{}`: {error}", path.display()));
            std::fs::File::open(path).map_err(unreadable)?;
        }
        Ok(Self { options: options.clone(), servers, address: options.urls.join(", "), name })
    }

    /// The servers, for messages.
    pub fn address(&self) -> &str {
        &self.address
    }

    pub async fn dial(&self, purpose: Purpose) -> Result<Client, NatsError> {
        let settings = ConnectOptions::new()
            .name(format!("{} {}", self.name, purpose.name()))
            .ping_interval(purpose.ping_interval())
            .max_reconnects(None)
            // All nodes must be back within the failure detector's grace, however long the outage was.
            .reconnect_delay_callback(|attempt| Duration::from_millis((attempt.saturating_sub(1).min(10) * 20) as u64))
            // What waits here is out of the reach of our own bound, and is sent however stale it has become.
            .client_capacity(64)
            .subscription_capacity(4096)
            .event_callback(move |event| async move { report(purpose, &event) });
        self.connect(settings).await
    }

    /// Adds the login and TLS to `settings`, and connects.
    pub async fn connect(&self, mut settings: ConnectOptions) -> Result<Client, NatsError> {
        settings = settings.connection_timeout(CONNECT_TIMEOUT).request_timeout(None);
        settings = match &self.options.login {
            NatsLogin::Anonymous => settings,
            NatsLogin::Token(token) => settings.token(token.clone()),
            NatsLogin::Password { user, password } => settings.user_and_password(user.clone(), password.clone()),
            NatsLogin::CredentialsFile(path) => settings.credentials_file(path).await.map_err(|error| {
                NatsError::Setting(format!("can't use `{}` as a NATS credentials file: {error}", path.display()))
            })?,
        };
        settings = match self.options.login_guard() {
            LoginGuard::Needless => settings,
            LoginGuard::StayOnLoopback => settings.ignore_discovered_servers(),
            LoginGuard::RequireTls => settings.require_tls(true),
        };
        if let Some(path) = &self.options.ca_file {
            settings = settings.add_root_certificates(path.clone()).require_tls(true);
        }
        if let Some((certificate, key)) = &self.options.client_certificate {
            settings = settings.add_client_certificate(certificate.clone(), key.clone()).require_tls(true);
        }
        settings.connect(self.servers.as_slice()).await.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &ConnectError) -> NatsError {
        let address = self.address.clone();
        let cause = std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string);
        // The client reports a failed handshake as any other I/O error.
        let is_about_tls = ["certificate", "fatal alert"].iter().any(|word| cause.contains(word));
        match error.kind() {
            ConnectErrorKind::AuthorizationViolation | ConnectErrorKind::Authentication => {
                NatsError::Refused { address }
            }
            ConnectErrorKind::Tls
                if self.options.login_guard() == LoginGuard::RequireTls && cause.contains("does not offer") =>
            {
                NatsError::Cleartext { address }
            }
            kind if kind == ConnectErrorKind::Tls || is_about_tls => NatsError::Tls { address, cause },
            _ => NatsError::Unreachable { address, cause },
        }
    }
}

fn report(purpose: Purpose, event: &Event) {
    let connection = purpose.name();
    match event {
        Event::Connected => tracing::info!(connection, "connected to NATS"),
        Event::Disconnected => tracing::warn!(connection, "lost the connection to NATS; trying again"),
        Event::ServerError(error) => tracing::warn!(connection, "NATS says: {error}"),
        other => tracing::debug!(connection, "NATS: {other}"),
    }
}
