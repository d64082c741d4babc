//! How a `nats` source or sink reaches its server.

use keyweir_bus::nats::NatsOptions;
use keyweir_connectors::ConnectorError;
use keyweir_connectors::route::{Protection, Route};

use super::error::Fault;
use super::login::Login;
use super::parts::Surroundings;
use super::section::Section;

pub(super) fn server(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<NatsOptions, Fault> {
    let urls = section.require("url", "\"nats://localhost:4222\"", Section::names)?;
    let (mut server, mut login) = (NatsOptions::new(""), Login::default());
    for url in urls.iter() {
        server = server.url(login.url(surroundings, url)?);
    }
    let logins: Vec<_> = ["user", "token", "credentials_file"].into_iter().filter(|key| section.has(key)).collect();
    if let [first, second, ..] = logins[..] {
        return Err(section.fault_at(second, format_args!("`{first}` and `{second}` are two logins")).hint("keep one"));
    }
    if let Some((user, password)) = login.user_and_password(surroundings, section)? {
        server = server.user_and_password(user, password);
    }
    if let Some(token) = section.text("token")? {
        server = server.token(login.field(surroundings, &token)?);
    }
    if let Some(path) = surroundings.file(section, "ca_file")? {
        server = server.tls_ca_file(path);
    }
    let mut file = |key| section.text(key)?.map(|path| login.file(surroundings, &path, false)).transpose();
    if let Some(path) = file("credentials_file")? {
        server = server.credentials_file(path);
    }
    server = match (file("certificate_file")?, file("key_file")?) {
        (Some(certificate), Some(key)) => server.tls_client_certificate(certificate, key),
        (None, None) => server,
        _ => return Err(Fault::new(&section.span, "`certificate_file` and `key_file` go together").hint("give both")),
    };
    // Whatever the URL's scheme, a login off loopback insists on TLS.
    let route = || {
        let servers = server.servers().map_err(ConnectorError::invalid)?;
        Ok(Route { servers, protection: Protection::Verified, has_login: !logins.is_empty() })
    };
    Ok(if login.admit(surroundings, section, &urls, route)? { server.allow_cleartext() } else { server })
}
