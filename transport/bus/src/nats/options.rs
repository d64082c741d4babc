use std::fmt;
use std::path::PathBuf;

use async_nats::ServerAddr;
use percent_encoding::percent_decode_str;

use super::NatsError;
use crate::HostPort;

/// How to reach NATS servers, as a cluster's node or as a connector. Its `Debug` output holds no secret.
#[derive(Clone)]
pub struct NatsOptions {
    /// Without what stood before an `@`, so that no later message can show it.
    pub(super) urls: Vec<String>,
    pub(super) cluster: String,
    pub(super) login: NatsLogin,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) client_certificate: Option<(PathBuf, PathBuf)>,
    pub(super) allows_cleartext: bool,
    pub(super) registry_replicas: Option<usize>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum NatsLogin {
    Anonymous,
    Token(String),
    Password { user: String, password: String },
    CredentialsFile(PathBuf),
}

/// What keeps a login from crossing the network in the clear.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LoginGuard {
    Needless,
    /// The other servers that a server tells of may be anywhere, so they aren't used.
    StayOnLoopback,
    RequireTls,
}

impl NatsOptions {
    /// The cluster `keyweir`, on the server at a URL such as `nats://host:4222` or `tls://host:4222`, or on several
    /// with commas between them. A URL may hold `user:password@` or `token@`, which then serves for all of them.
    pub fn new(urls: impl AsRef<str>) -> Self {
        let options = Self {
            urls: Vec::new(),
            cluster: "keyweir".to_owned(),
            login: NatsLogin::Anonymous,
            ca_file: None,
            client_certificate: None,
            allows_cleartext: false,
            registry_replicas: None,
        };
        options.url(urls)
    }

    /// Adds further servers of the same NATS cluster.
    pub fn url(mut self, urls: impl AsRef<str>) -> Self {
        for url in split_urls(urls.as_ref()) {
            let (scheme, rest) = split_scheme(url).unwrap_or(("nats", url));
            let (login, host) = rest.rsplit_once('@').unwrap_or(("", rest));
            self.urls.push(format!("{scheme}://{host}"));
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            match login.split_once(':') {
                Some((user, password)) => self = self.user_and_password(decode(user), decode(password)),
                None if !login.is_empty() => self = self.token(decode(login)),
                None => {}
            }
        }
        self
    }

    /// Names the cluster, with ASCII letters, digits, `-` and `_`. Several clusters can share one NATS.
    pub fn cluster(mut self, name: impl Into<String>) -> Self {
        self.cluster = name.into();
        self
    }

    /// Logs in with a `.creds` file, which holds a user's JWT and seed.
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.login = NatsLogin::CredentialsFile(path.into());
        self
    }

    /// Logs in with a user's name and password.
    pub fn user_and_password(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.login = NatsLogin::Password { user: user.into(), password: password.into() };
        self
    }

    /// Logs in with a token.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.login = NatsLogin::Token(token.into());
        self
    }

    /// Insists on TLS, and trusts the authorities in this PEM file in place of the system's.
    pub fn tls_ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_file = Some(path.into());
        self
    }

    /// Insists on TLS, and shows the server this certificate. Both files are PEM.
    pub fn tls_client_certificate(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.client_certificate = Some((certificate.into(), key.into()));
        self
    }

    /// Lets the login go to a server off loopback that has no TLS. Otherwise a login there insists on TLS.
    pub fn allow_cleartext(mut self) -> Self {
        self.allows_cleartext = true;
        self
    }

    /// How many NATS servers hold the registry, if this node is the one to make it. The default is 3 when the server is
    /// a member of a NATS cluster, and otherwise 1.
    pub fn registry_replicas(mut self, servers: usize) -> Self {
        self.registry_replicas = Some(servers);
        self
    }

    /// The servers that its URLs name.
    pub fn servers(&self) -> Result<Vec<HostPort>, NatsError> {
        Ok(self.addresses()?.iter().map(|server| HostPort::new(server.host(), server.port())).collect())
    }

    pub(super) fn addresses(&self) -> Result<Vec<ServerAddr>, NatsError> {
        // A URL that doesn't parse may be a password with its `@` forgotten, so it isn't quoted.
        let parse = |url: &String| url.parse::<ServerAddr>().ok().filter(|server| !server.is_websocket());
        let servers: Option<Vec<_>> = self.urls.iter().map(parse).collect();
        servers
            .filter(|servers| !servers.is_empty())
            .ok_or_else(|| NatsError::Setting("a NATS URL must look like nats://HOST:PORT or tls://HOST:PORT".into()))
    }

    /// Whether a URL or a certificate asks for TLS.
    fn asks_for_tls(&self) -> bool {
        self.ca_file.is_some()
            || self.client_certificate.is_some()
            || self.addresses().is_ok_and(|servers| servers.iter().any(ServerAddr::tls_required))
    }

    pub(super) fn login_guard(&self) -> LoginGuard {
        if self.login == NatsLogin::Anonymous || self.allows_cleartext || self.asks_for_tls() {
            LoginGuard::Needless
        } else if self.servers().is_ok_and(|servers| servers.iter().all(HostPort::is_loopback)) {
            LoginGuard::StayOnLoopback
        } else {
            LoginGuard::RequireTls
        }
    }
}

impl From<&str> for NatsOptions {
    fn from(urls: &str) -> Self {
        Self::new(urls)
    }
}

impl From<String> for NatsOptions {
    fn from(urls: String) -> Self {
        Self::new(urls)
    }
}

fn split_scheme(url: &str) -> Option<(&str, &str)> {
    url.split_once("://").filter(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphabetic()))
}

/// Cuts at commas, but for those that may be inside a password: half of one would be taken for a host, and shown.
fn split_urls(text: &str) -> Vec<&str> {
    let (mut urls, mut start) = (Vec::new(), 0);
    for (comma, _) in text.match_indices(',') {
        let rest = text[comma + 1..].trim_start();
        if split_scheme(rest).is_some() || !rest.contains('@') {
            urls.push(text[start..comma].trim());
            start = comma + 1;
        }
    }
    urls.push(text[start..].trim());
    urls.retain(|url| !url.is_empty());
    urls
}

impl fmt::Debug for NatsOptions {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let login = match self.login {
            NatsLogin::Anonymous => "none",
            NatsLogin::Token(_) => "token",
            NatsLogin::Password { .. } => "user and password",
            NatsLogin::CredentialsFile(_) => "credentials file",
        };
        formatter
            .debug_struct("NatsOptions")
            .field("urls", &self.urls)
            .field("cluster", &self.cluster)
            .field("login", &login)
            .field("ca_file", &self.ca_file)
            .field("client_certificate", &self.client_certificate)
            .field("allows_cleartext", &self.allows_cleartext)
            .field("registry_replicas", &self.registry_replicas)
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_off_loopback_needs_tls_unless_cleartext_is_allowed() {
        for (options, guard) in [
            (NatsOptions::new("nats://ann:pw@example.com"), LoginGuard::RequireTls),
            (NatsOptions::new("localhost,example.com").token("t"), LoginGuard::RequireTls),
            (NatsOptions::new("192.0.2.1").credentials_file("ann.creds"), LoginGuard::RequireTls),
            (NatsOptions::new("127.0.0.1,[::1]:4223").token("t"), LoginGuard::StayOnLoopback),
            (NatsOptions::new("example.com").token("t").allow_cleartext(), LoginGuard::Needless),
            (NatsOptions::new("tls://example.com").token("t"), LoginGuard::Needless),
            (NatsOptions::new("example.com"), LoginGuard::Needless),
        ] {
            assert_eq!(options.login_guard(), guard, "{options:?}");
        }
    }

    #[test]
    fn what_a_url_says_of_its_user_is_taken_out() {
        let password = |password: &str| NatsLogin::Password { user: "ann".into(), password: password.into() };
        for (text, urls, login) in [
            ("a:1, tls://b:2", &["nats://a:1", "tls://b:2"][..], NatsLogin::Anonymous),
            ("nats://hunter2@a", &["nats://a"], NatsLogin::Token("hunter2".into())),
            ("ann:hunter%402@a:1,b:2", &["nats://a:1", "nats://b:2"], password("hunter@2")),
            ("nats://ann:1,hunter@/2@a", &["nats://a"], password("1,hunter@/2")),
            ("ann:hunter://2@a", &["nats://a"], password("hunter://2")),
            ("tls://ann:hunter2@a,tls://ann:hunter2@b", &["tls://a", "tls://b"], password("hunter2")),
        ] {
            let options = NatsOptions::new(text);
            assert_eq!(options.urls, urls);
            assert!(options.login == login, "{text}");
            assert!(!format!("{options:?}").contains("hunter"), "{text}");
        }
    }
}
