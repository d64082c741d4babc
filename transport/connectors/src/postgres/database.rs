//! Where a database is, and how to reach it.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::unverified;
use crate::ConnectorError;
use crate::remote::{tls, with_causes, without_credentials};

/// A PostgreSQL database. Its URL converts into one.
#[derive(Clone)]
pub struct Database {
    url: String,
    shown: String,
    password: Option<String>,
    ca_file: Option<PathBuf>,
    pub(super) timeout: Duration,
}

impl Database {
    /// The database at a URL such as `postgres://user@host:5432/name?sslmode=verify-full`.
    pub fn new(url: impl Into<String>) -> Self {
        let url = url.into();
        let shown = if is_url(&url) { without_credentials(&url) } else { "PostgreSQL".to_owned() };
        Self { url, shown, password: None, ca_file: None, timeout: Duration::from_secs(30) }
    }

    /// The user's password, which needs no escaping here.
    pub fn password(self, password: impl Into<String>) -> Self {
        Self { password: Some(password.into()), ..self }
    }

    /// Requires TLS, and a certificate for the host's name from an authority in this PEM file.
    pub fn tls_ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// How long a statement may take before it is tried again. The default is 30 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// What messages call it, where its URL is made of secrets.
    #[doc(hidden)]
    pub fn shown_as(self, url: &str) -> Self {
        Self { shown: without_credentials(url), ..self }
    }

    /// Fails if its URL is wrong. It doesn't connect.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), ConnectorError> {
        self.config().map(drop)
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

    pub(super) fn client_settings(&self) -> Result<(Config, MakeRustlsConnect), ConnectorError> {
        let (mut config, verifies) = self.config()?;
        let tls = if verifies || self.ca_file.is_some() {
            config.ssl_mode(SslMode::Require);
            tls::verifying(self.ca_file.as_deref())?
        } else {
            unverified::config()
        };
        Ok((config, MakeRustlsConnect::new(tls)))
    }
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
