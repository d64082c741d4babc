/// Why a node couldn't join its cluster. No message holds a password or a token.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum NatsError {
    /// A setting is wrong in itself.
    #[error("{0}")]
    Setting(String),
    /// No server answered.
    #[error("can't reach NATS at {address}: {cause}; check the address, and that the server is running")]
    #[non_exhaustive]
    Unreachable {
        /// The servers that were tried.
        address: String,
        /// What the last attempt met.
        cause: String,
    },
    /// The server answered, but JetStream didn't, as while it starts.
    #[error("NATS at {address} is not ready: {cause}")]
    #[non_exhaustive]
    NotReady {
        /// The servers that were tried.
        address: String,
        /// What the last attempt met, and what else may cause that.
        cause: String,
    },
    /// The server wants other credentials.
    #[error(
        "NATS at {address} refused this node; give it the token, user and password, or credentials file it expects"
    )]
    #[non_exhaustive]
    Refused {
        /// The servers that were tried.
        address: String,
    },
    /// The TLS handshake failed.
    #[error(
        "TLS with NATS at {address} failed: {cause}; check the CA file, the client certificate and the host's name"
    )]
    #[non_exhaustive]
    Tls {
        /// The servers that were tried.
        address: String,
        /// What the handshake met.
        cause: String,
    },
    /// The server is off loopback and has no TLS, so it wasn't sent the login.
    #[error(
        "NATS at {address} offers no TLS, so the login would cross the network in the clear; turn its TLS on, or accept \
         the risk with --nats-allow-cleartext (`allow_cleartext` in a program)"
    )]
    #[non_exhaustive]
    Cleartext {
        /// The servers that were tried.
        address: String,
    },
    /// The server answered, but its version or its settings won't do.
    #[error("NATS at {address} can't hold a cluster: {advice}")]
    #[non_exhaustive]
    Unfit {
        /// The servers that were tried.
        address: String,
        /// What is wrong, and what to change.
        advice: String,
    },
    /// The threads that serve the connections couldn't run.
    #[error("can't run the threads that talk to NATS: {0}")]
    Threads(String),
}

impl NatsError {
    /// Whether it may pass by itself, as it does when NATS has yet to start.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::NotReady { .. })
    }

    pub(super) fn unfit(address: &str, advice: impl Into<String>) -> Self {
        Self::Unfit { address: address.to_owned(), advice: advice.into() }
    }
}
