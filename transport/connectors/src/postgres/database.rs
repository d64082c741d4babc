//! Where a database is, and how to reach it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use keyweir_bus::HostPort;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::unverified;
use crate::ConnectorError;
use crate::remote::{tls, with_causes, without_credentials};
use crate::route::{CLEARTEXT_ADVICE, Protection, Route, Routed};

/// What a connection demands of TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tls {
    Off,
    IfOffered,
    Unverified,
    Verified,
    /// As `Verified`, where no setting says so.
    VerifiedByDefault,
}

/// A PostgreSQL database. Its URL converts into one.
#[derive(Clone)]
pub struct Database {
    url: String,
    shown: String,
    password: Option<String>,
    ca_file: Option<PathBuf>,
    allows_cleartext: bool,
    pub(super) timeout: Duration,
}

impl Database {
    /// The database at a URL such as `postgres://user@host:5432/name`.
    ///
    /// Off loopback, the server must have a certificate for its name, unless the URL's `sslmode`, or else the variable
    /// `PGSSLMODE`, is `require` or `disable`.
    pub fn new(url: impl Into<String>) -> Self {
        let url = url.into();
        let shown = if is_url(&url) { without_credentials(&url) } else { "PostgreSQL".to_owned() };
        Self { url, shown, password: None, ca_file: None, allows_cleartext: false, timeout: Duration::from_secs(30) }
    }

    /// The user's password, which needs no escaping here.
    pub fn password(self, password: impl Into<String>) -> Self {
        Self { password: Some(password.into()), ..self }
    }

    /// Requires TLS, and a certificate for the host's name from an authority in this PEM file.
    pub fn tls_ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// Lets a server off loopback decline TLS, or show any certificate, unless `sslmode` asks for more.
    pub fn allow_cleartext(self) -> Self {
        Self { allows_cleartext: true, ..self }
    }

    /// How long a statement may take before it is tried again. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// What messages call it, where its URL is made of secrets.
    pub fn shown_as(self, url: &str) -> Self {
        Self { shown: without_credentials(url), ..self }
    }

    /// The client's settings, and whether the URL asks that the server's certificate be checked.
    fn config(&self) -> Result<(Config, bool), ConnectorError> {
        let wrong = |cause: &str| {
            ConnectorError::invalid(format!(
                "the database's URL is wrong: {cause}; write postgres://USER@HOST:PORT/NAME"
            ))
        };
        if !is_url(&self.url) {
            return Err(wrong("it doesn't start with postgres://"));
        }
        // The client knows neither mode, since it leaves certificates to its caller.
        let modes = ["sslmode=verify-full", "sslmode=verify-ca"];
        let url = modes.iter().fold(self.url.clone(), |url, mode| url.replace(mode, "sslmode=require"));
        let mut config: Config = url.parse().map_err(|error| wrong(&with_causes(&error)))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(wrong("it names no host"));
        }
        if let Some(password) = &self.password {
            config.password(password);
        }
        if config.get_application_name().is_none() {
            config.application_name("keyweir");
        }
        Ok((config, url != self.url))
    }

    /// `usual_mode` counts where the URL has no `sslmode`, or `prefer`, which is every client's default.
    fn settings(&self, usual_mode: Option<&str>) -> Result<(Config, Tls), ConnectorError> {
        let (config, verifies) = self.config()?;
        let tls = match (config.get_ssl_mode(), usual_mode) {
            _ if verifies || self.ca_file.is_some() => Tls::Verified,
            (SslMode::Disable, _) | (SslMode::Prefer, Some("disable")) => Tls::Off,
            (SslMode::Require, _) | (_, Some("require")) => Tls::Unverified,
            (_, Some("verify-ca" | "verify-full")) => Tls::Verified,
            (_, None | Some("" | "allow" | "prefer")) => {
                let is_near = servers(&config).iter().all(HostPort::is_loopback);
                if is_near || self.allows_cleartext { Tls::IfOffered } else { Tls::VerifiedByDefault }
            }
            (_, Some(_)) => {
                return Err(ConnectorError::invalid("PGSSLMODE is wrong; set it to verify-full, require or disable"));
            }
        };
        Ok((config, tls))
    }

    pub(super) fn client_settings(&self) -> Result<(Config, MakeRustlsConnect), ConnectorError> {
        let (mut config, tls) = self.settings(mode_from_environment().as_deref())?;
        let (mode, client) = match tls {
            Tls::Off => (SslMode::Disable, unverified::config()),
            Tls::IfOffered => (SslMode::Prefer, unverified::config()),
            Tls::Unverified => (SslMode::Require, unverified::config()),
            Tls::Verified | Tls::VerifiedByDefault => (SslMode::Require, tls::verifying(self.ca_file.as_deref())?),
        };
        config.ssl_mode(mode);
        Ok((config, MakeRustlsConnect::new(client)))
    }

    /// Adds what to set, if connecting failed over a demand that nobody wrote down.
    pub(super) fn advise(&self, error: ConnectorError) -> ConnectorError {
        match self.settings(mode_from_environment().as_deref()) {
            Ok((_, Tls::VerifiedByDefault)) if error.to_string().contains("TLS handshake") => {
                let advice = "off loopback the server must prove its name: give it a certificate that the system or \
                              `ca_file` trusts";
                error.clone().reworded(format!("{error}; {advice}, {CLEARTEXT_ADVICE}"))
            }
            _ => error,
        }
    }
}

impl Routed for Database {
    fn route(&self) -> Result<Route, ConnectorError> {
        let (config, tls) = self.settings(mode_from_environment().as_deref())?;
        let is_verified = matches!(tls, Tls::Verified | Tls::VerifiedByDefault);
        let protection = if is_verified { Protection::Verified } else { Protection::Waived };
        Ok(Route { servers: servers(&config), protection, has_login: true })
    }
}

fn mode_from_environment() -> Option<String> {
    std::env::var("PGSSLMODE").ok()
}

/// Where the client connects. A `hostaddr` takes the place of its host, whose name then only checks the certificate.
fn servers(config: &Config) -> Vec<HostPort> {
    let name = |host: &Host| match host {
        Host::Tcp(name) => name.clone(),
        #[cfg(unix)]
        Host::Unix(folder) => folder.display().to_string(),
    };
    let hosts: Vec<_> = match config.get_hostaddrs() {
        [] => config.get_hosts().iter().map(name).collect(),
        addresses => addresses.iter().map(ToString::to_string).collect(),
    };
    let port = |index| config.get_ports().get(index).or(config.get_ports().first()).copied().unwrap_or(5432);
    hosts.iter().enumerate().map(|(index, host)| HostPort::new(host, port(index))).collect()
}

fn is_url(text: &str) -> bool {
    text.starts_with("postgres://") || text.starts_with("postgresql://")
}

impl From<&str> for Database {
    fn from(url: &str) -> Self {
        Self::new(url)
    }
}

impl From<String> for Database {
    fn from(url: String) -> Self {
        Self::new(url)
    }
}

/// Its URL, without credentials.
impl fmt::Display for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.shown)
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Database").field(&self.shown).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn off_loopback_the_server_is_verified_unless_a_setting_says_otherwise() {
        let tls = |database: Database, usual_mode| database.settings(usual_mode).map(|(_, tls)| tls);
        let at = |place: &str| Database::new(format!("postgres://ann@{place}"));
        for (place, usual_mode, expected) in [
            ("db/shop", None, Tls::VerifiedByDefault),
            ("db/shop?sslmode=prefer", Some("prefer"), Tls::VerifiedByDefault),
            ("localhost,db/shop", None, Tls::VerifiedByDefault),
            ("localhost/shop?host=db", None, Tls::VerifiedByDefault),
            ("localhost/shop?hostaddr=192.0.2.1", None, Tls::VerifiedByDefault),
            ("db/shop?sslmode=require", None, Tls::Unverified),
            ("db/shop?sslmode=disable", Some("verify-full"), Tls::Off),
            ("db/shop", Some("disable"), Tls::Off),
            ("localhost/shop", None, Tls::IfOffered),
            ("%2Frun%2Fpostgresql/shop", None, Tls::IfOffered),
            ("localhost/shop?sslmode=prefer", Some("verify-full"), Tls::Verified),
        ] {
            assert_eq!(tls(at(place), usual_mode), Ok(expected), "{place}");
        }
        assert_eq!(tls(at("db").allow_cleartext(), None), Ok(Tls::IfOffered));
        assert_eq!(tls(at("db?sslmode=verify-full").allow_cleartext(), None), Ok(Tls::Verified));
        assert!(tls(at("db"), Some("verify_full")).is_err());
    }
}
