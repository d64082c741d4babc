use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

/// A server, as in `db.example.com:5432` or `[::1]:4222`. Without a port it stands for every port of the host. A path
/// stands for the folder of a Unix socket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort {
    /// In lower case, unless it is a path, and without brackets.
    host: String,
    port: Option<u16>,
}

/// A text is no [`HostPort`]. The message doesn't quote it, since it may be a password in the wrong place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a server is written as HOST or HOST:PORT, such as db.example.com:5432")]
#[non_exhaustive]
pub struct HostPortError;

impl HostPort {
    /// The server that a client has parsed out of its own settings.
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: normal(host.trim_matches(['[', ']'])), port: Some(port) }
    }

    /// The same, at `port` if it has none.
    pub fn or_port(self, port: u16) -> Self {
        Self { port: self.port.or(Some(port)), ..self }
    }

    /// Its name or its address.
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Whether what is sent to it stays on this machine. No name is looked up, since the answer could change.
    pub fn is_loopback(&self) -> bool {
        self.host == "localhost"
            || self.host.starts_with('/')
            || self.host.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
    }

    /// Whether it stands for `server`.
    pub fn covers(&self, server: &Self) -> bool {
        self.host == server.host && self.port.is_none_or(|port| server.port == Some(port))
    }
}

fn normal(host: &str) -> String {
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_string(),
        Err(_) if host.starts_with('/') => host.to_owned(),
        Err(_) => host.to_ascii_lowercase(),
    }
}

/// It takes only what every client reads in the same way.
impl FromStr for HostPort {
    type Err = HostPortError;

    fn from_str(text: &str) -> Result<Self, HostPortError> {
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().map_err(|_| HostPortError)?)),
            None => (text, None),
        };
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
        let host = match host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            Some(address) if address.parse::<Ipv6Addr>().is_ok() => address,
            None if host.starts_with('/') || !host.is_empty() && host.bytes().all(is_plain) => host,
            _ => return Err(HostPortError),
        };
        Ok(Self { host: normal(host), port })
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.parse::<Ipv6Addr>() {
            Ok(address) => write!(formatter, "[{address}]")?,
            Err(_) => formatter.write_str(&self.host)?,
        }
        self.port.map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> HostPort {
        text.parse().unwrap()
    }

    #[test]
    fn only_what_cannot_leave_the_machine_is_loopback() {
        for near in ["localhost", "LocalHost:1", "127.8.9.1:1", "[::1]:1", "[::ffff:127.0.0.1]", "/run/postgresql"] {
            assert!(parse(near).is_loopback(), "{near}");
        }
        for far in ["db", "localhost.example.com", "127.0.0.1.example.com:1", "0.0.0.0", "[::]", "192.0.2.1"] {
            assert!(!parse(far).is_loopback(), "{far}");
        }
    }

    #[test]
    fn a_host_covers_its_ports_and_no_other_name() {
        let server = HostPort::new("DB.example.com", 5432);
        assert!(["db.example.com", "db.EXAMPLE.com:5432"].iter().all(|text| parse(text).covers(&server)));
        assert!(["db.example.com:5433", "example.com", "db"].iter().all(|text| !parse(text).covers(&server)));
        assert!(parse("[0::1]").covers(&HostPort::new("::1", 1)));
        assert_eq!(parse("[0::1]:7").to_string(), "[::1]:7");
        for wrong in ["", ":1", "db:", "db:65536", "a@db", "db/x", "https://db", "*.db", "::1", "[db]", "a b"] {
            assert_eq!(wrong.parse::<HostPort>(), Err(HostPortError), "{wrong}");
        }
    }
}
