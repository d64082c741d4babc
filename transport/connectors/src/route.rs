//! Where a connector's login goes, and who could read it on the way.

use keyweir_bus::HostPort;

use crate::ConnectorError;

/// What an error says once a login has been kept from crossing the network in the clear.
pub(crate) const CLEARTEXT_ADVICE: &str =
    "or accept the risk with `allow_cleartext = true`, or with the host in a node's --cleartext-hosts";

/// The servers that a connector's settings name, as its own client reads them. Finding it out connects to nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// Each server that may be sent the login.
    pub servers: Vec<HostPort>,
    /// Of those that are off loopback.
    pub protection: Protection,
    /// Whether the settings hold a login.
    pub has_login: bool,
}

/// Settings that name a server, and may hold a login for it.
pub trait Routed {
    /// Where the login goes. Fails if the server's address is wrong.
    fn route(&self) -> Result<Route, ConnectorError>;
}

/// What keeps others from reading a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// TLS, with the server's certificate checked.
    Verified,
    /// A setting whose only purpose that is turns off TLS, or its checks.
    Waived,
    /// The URL has no TLS.
    Lacking {
        /// The scheme that would have it.
        secure_scheme: &'static str,
    },
}

impl Route {
    /// The servers that are off loopback.
    pub fn remote_servers(&self) -> impl Iterator<Item = &HostPort> {
        self.servers.iter().filter(|server| !server.is_loopback())
    }

    /// Whether any server is off loopback.
    pub fn is_remote(&self) -> bool {
        self.remote_servers().next().is_some()
    }

    /// Refuses a login that would leave this machine in the clear, unless that is allowed.
    pub fn check(&self, allows_cleartext: bool) -> Result<(), ConnectorError> {
        match self.protection {
            Protection::Lacking { secure_scheme } if self.has_login && self.is_remote() && !allows_cleartext => {
                Err(ConnectorError::invalid(format!(
                    "the login would cross the network in the clear; use {secure_scheme}://, {CLEARTEXT_ADVICE}"
                )))
            }
            _ => Ok(()),
        }
    }
}
