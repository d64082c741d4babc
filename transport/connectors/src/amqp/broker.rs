//! Reaches a queue, and sorts what goes wrong into what may pass and what won't.

use std::fmt::{Debug, Display};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp::connection::{ConnectionHandle, ConnectionStopReason, OpenError};
use fe2o3_amqp::link::receiver::CreditMode;
use fe2o3_amqp::link::{LinkStateError, ReceiverAttachError, RecvError, SessionStopReason};
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::{BeginError, SessionHandle};
use fe2o3_amqp::types::definitions::{self, AmqpError, ErrorCondition, SenderSettleMode};
use fe2o3_amqp::types::messaging::Source;
use fe2o3_amqp::types::primitives::Symbol;
use fe2o3_amqp::types::sasl::SaslCode;
use fe2o3_amqp::{Connection, Receiver, Session};
use keyweir_bus::HostPort;
use percent_encoding::percent_decode_str;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use url::Url;

use crate::remote::tls;
use crate::route::{Protection, Route};
use crate::{ConnectorError, ConnectorErrorKind};

/// For one broker, from the first packet to the attached link.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// A link with no frame for this long is dead. The broker is asked for one twice as often.
const SILENCE_MS: u32 = 10_000;

#[derive(Clone)]
pub(super) struct Broker {
    pub urls: Vec<String>,
    pub queue: String,
    pub login: Option<(String, String)>,
    pub ca_file: Option<PathBuf>,
    pub allows_cleartext: bool,
    pub prefetch: u32,
}

/// A consumer. Dropping it gives the broker back whatever wasn't acknowledged.
pub(super) struct ConsumerLink {
    pub receiver: Receiver,
    pub location: QueueName,
    _session: SessionHandle<()>,
    connection: ConnectionHandle<()>,
}

struct Address {
    host: String,
    port: u16,
    has_tls: bool,
    login: Option<(String, String)>,
}

impl Address {
    /// A URL that doesn't parse isn't quoted, since there is no telling which part of it is a password.
    fn parse(url: &str) -> Result<Self, ConnectorError> {
        let is_amqp = |url: &Url| {
            matches!(url.scheme(), "amqp" | "amqps")
                && url.has_host()
                && matches!(url.path(), "" | "/")
                && url.query().or(url.fragment()).is_none()
        };
        let url = Url::parse(url).ok().filter(is_amqp).ok_or_else(|| {
            ConnectorError::invalid(
                "an AMQP URL must look like amqp://HOST:PORT or amqps://HOST:PORT, with any password percent-encoded",
            )
        })?;
        let (has_tls, decode) = (url.scheme() == "amqps", |text| percent_decode_str(text).decode_utf8_lossy().into());
        Ok(Self {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(if has_tls { definitions::SECURE_PORT } else { definitions::PORT }),
            has_tls,
            login: (!url.username().is_empty())
                .then(|| (decode(url.username()), decode(url.password().unwrap_or_default()))),
        })
    }
}

impl Broker {
    fn addresses(&self) -> Result<Vec<Address>, ConnectorError> {
        self.urls.iter().map(|url| Address::parse(url)).collect()
    }

    pub fn route(&self) -> Result<Route, ConnectorError> {
        let addresses = self.addresses()?;
        let server = |address: &Address| HostPort::new(&address.host, address.port);
        let is_safe = addresses.iter().all(|address| address.has_tls || server(address).is_loopback());
        Ok(Route {
            servers: addresses.iter().map(server).collect(),
            protection: if is_safe { Protection::Verified } else { Protection::Lacking { secure_scheme: "amqps" } },
            has_login: self.login.is_some() || addresses.iter().any(|address| address.login.is_some()),
        })
    }

    /// Attaches with no credit, so that no message is touched.
    pub async fn check(&self) -> Result<(), ConnectorError> {
        let mut link = self.attach(CreditMode::Manual).await?;
        let _ = timeout(Duration::from_secs(1), link.connection.close()).await;
        Ok(())
    }

    pub async fn consume(&self) -> Result<ConsumerLink, ConnectorError> {
        self.attach(CreditMode::Auto(self.prefetch)).await
    }

    async fn attach(&self, credit: CreditMode) -> Result<ConsumerLink, ConnectorError> {
        self.route()?.check(self.allows_cleartext)?;
        let addresses = self.addresses()?;
        if self.ca_file.is_some() && addresses.iter().any(|address| !address.has_tls) {
            return Err(ConnectorError::invalid("a CA file is only for TLS; start the AMQP URL with amqps://"));
        }
        let (patience, mut causes) = (CONNECT_TIMEOUT / addresses.len().min(2) as u32, Vec::new());
        for address in &addresses {
            let location = QueueName(format!("the queue `{}` at {}:{}", self.queue, address.host, address.port));
            let attaching = timeout(patience, self.attach_at(address, &location, credit.clone())).await;
            match attaching.unwrap_or_else(|_| Err(location.passing(format_args!("no answer came in {patience:?}")))) {
                Err(error) if error.kind() == ConnectorErrorKind::Transient => causes.push(error.to_string()),
                outcome => return outcome,
            }
        }
        Err(ConnectorError::transient(format!(
            "{}; check the address, and that the broker is running",
            causes.join("; ")
        )))
    }

    async fn attach_at(
        &self,
        address: &Address,
        location: &QueueName,
        credit: CreditMode,
    ) -> Result<ConsumerLink, ConnectorError> {
        let socket = TcpStream::connect((address.host.as_str(), address.port)).await;
        let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
        let socket = socket.map_err(|error| location.passing(error))?;
        let connection = if address.has_tls {
            let connector = TlsConnector::from(Arc::new(tls::verifying(self.ca_file.as_deref())?));
            let name = ServerName::try_from(address.host.clone()).map_err(|error| location.lasting(error))?;
            self.open(address, connector.connect(name, socket).await.map_err(|error| location.of_tls(error))?).await
        } else {
            self.open(address, socket).await
        };
        let mut connection = connection.map_err(|error| location.of_opening(error))?;
        let mut session = Session::begin(&mut connection).await.map_err(|error| location.of_beginning(error))?;
        // The capability is how JMS tells a queue from a topic, to a broker that has both under one name.
        let source = Source::builder().address(self.queue.as_str()).capabilities(vec![Symbol::from("queue")]).build();
        let receiver = Receiver::builder()
            .name("keyweir")
            .source(source)
            .sender_settle_mode(SenderSettleMode::Unsettled)
            .auto_accept(false)
            .credit_mode(credit);
        let receiver = receiver.attach(&mut session).await.map_err(|error| location.of_attaching(error))?;
        Ok(ConsumerLink { receiver, location: location.clone(), _session: session, connection })
    }

    async fn open(
        &self,
        address: &Address,
        socket: impl AsyncRead + AsyncWrite + Debug + Send + Unpin + 'static,
    ) -> Result<ConnectionHandle<()>, OpenError> {
        let login = self.login.clone().or(address.login.clone()).map_or(SaslProfile::Anonymous, SaslProfile::from);
        // ActiveMQ refuses a second connection with the id of one that it hasn't yet seen die.
        let builder = Connection::builder().container_id(format!("keyweir-{:016x}", fastrand::u64(..)));
        let builder = builder.hostname(address.host.as_str()).sasl_profile(login).idle_time_out(SILENCE_MS);
        builder.open_with_stream(socket).await
    }
}

/// A queue and its broker, as messages name them.
#[derive(Clone)]
pub(super) struct QueueName(String);

impl QueueName {
    pub fn passing(&self, cause: impl Display) -> ConnectorError {
        ConnectorError::transient(format!("can't read {}: {cause}", self.0))
    }

    fn lasting(&self, cause: impl Display) -> ConnectorError {
        ConnectorError::invalid(self.passing(cause))
    }

    fn of_tls(&self, error: io::Error) -> ConnectorError {
        match error.kind() {
            io::ErrorKind::InvalidData => {
                self.lasting(format_args!("TLS failed: {error}; check the port, the CA file and the host's name"))
            }
            _ => self.passing(format_args!("TLS failed: {error}")),
        }
    }

    fn of_opening(&self, error: OpenError) -> ConnectorError {
        match error {
            OpenError::SaslError { code: SaslCode::Auth | SaslCode::SysPerm, .. } => {
                self.lasting("the broker refused the login; check the user and the password")
            }
            OpenError::NotImplemented(_) => {
                self.lasting("the broker wants another kind of login; give it a user and a password")
            }
            OpenError::ProtocolHeaderMismatch(_) => self.lasting(
                "the server doesn't speak AMQP 1.0 there; brokers usually do on port 5672, and with amqps:// on 5671",
            ),
            OpenError::RemoteClosedWithError(error) => self.of_broker(&error),
            OpenError::Io(error) => self.passing(error),
            other => self.passing(other),
        }
    }

    fn of_beginning(&self, error: BeginError) -> ConnectorError {
        match error {
            BeginError::ConnectionStopped(reason) => self.of_stop(SessionStopReason::ConnectionStopped(reason)),
            BeginError::RemoteEndedWithError(error) => self.of_broker(&error),
            other => self.passing(other),
        }
    }

    fn of_attaching(&self, error: ReceiverAttachError) -> ConnectorError {
        match error {
            ReceiverAttachError::SessionStopped(reason) => self.of_stop(reason),
            ReceiverAttachError::RemoteClosedWithError(error) => self.of_broker(&error),
            other => self.passing(other),
        }
    }

    pub fn of_receiving(&self, error: RecvError) -> ConnectorError {
        match error {
            RecvError::LinkStateError(LinkStateError::SessionStopped(reason)) => self.of_stop(reason),
            RecvError::LinkStateError(
                LinkStateError::RemoteClosedWithError(error) | LinkStateError::RemoteDetachedWithError(error),
            ) => self.of_broker(&error),
            other => self.passing(other),
        }
    }

    fn of_stop(&self, reason: SessionStopReason) -> ConnectorError {
        match reason {
            SessionStopReason::RemoteEndedWithError(error)
            | SessionStopReason::ConnectionStopped(ConnectionStopReason::RemoteClosedWithError(error)) => {
                self.of_broker(&error)
            }
            _ => self.passing("the connection was lost"),
        }
    }

    fn of_broker(&self, error: &definitions::Error) -> ConnectorError {
        let said = error.description.clone().unwrap_or_else(|| format!("{:?}", error.condition));
        match error.condition {
            ErrorCondition::AmqpError(AmqpError::NotFound | AmqpError::UnauthorizedAccess) => {
                self.lasting(format_args!("the broker says: {said}; check the queue's name, and the user's rights"))
            }
            _ => self.passing(format_args!("the broker says: {said}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::route::Routed;

    #[test]
    fn a_login_off_loopback_needs_tls_at_every_broker() {
        let is_refused = |source: crate::amqp::SourceBuilder| source.route().unwrap().check(false).is_err();
        let at = |url| crate::amqp::source(url, "orders");
        assert!(is_refused(at("amqp://ann:pw@mq")));
        assert!(is_refused(at("amqps://mq").standby("amqp://standby").user_and_password("ann", "pw")));
        for url in ["amqp://mq", "amqps://ann:pw@mq", "amqp://ann:pw@localhost"] {
            assert!(!is_refused(at(url)), "{url}");
        }
    }

    #[test]
    fn a_url_gives_the_usual_port_and_a_decoded_login() {
        let read = |url| Address::parse(url).map(|address| (address.host, address.port, address.login));
        assert_eq!(read("amqp://mq"), Ok(("mq".into(), 5672, None)));
        assert_eq!(read("amqps://ann:a%40b@[::1]/"), Ok(("::1".into(), 5671, Some(("ann".into(), "a@b".into())))));
        for wrong in ["mq:5672", "tcp://mq:61616", "amqp://ann:1/hunter2@mq", "amqp://ann:1#hunter2@mq"] {
            assert!(!read(wrong).unwrap_err().to_string().contains("hunter2"));
        }
    }
}
