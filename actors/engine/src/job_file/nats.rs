//! How a `nats` source or sink reaches its server.

use keyweir_bus::nats::NatsOptions;

use super::error::Fault;
use super::parts::Surroundings;
use super::section::Section;

pub(super) fn server(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<NatsOptions, Fault> {
    let urls = section.require("url", "\"nats://localhost:4222\"", Section::names)?;
    let mut server = NatsOptions::new("");
    for url in urls.iter() {
        server = server.url(surroundings.expand(url)?.value);
    }
    let logins: Vec<_> = ["user", "token", "credentials_file"].into_iter().filter(|key| section.has(key)).collect();
    if let [first, second, ..] = logins[..] {
        return Err(section.fault_at(second, format_args!("`{first}` and `{second}` are two logins")).hint("keep one"));
    }
    if let Some((user, password)) = surroundings.login(section)? {
        server = server.user_and_password(user, password);
    }
    if let Some(token) = section.text("token")? {
        server = server.token(surroundings.expand_credential(&token)?.value);
    }
    if let Some(path) = surroundings.file(section, "credentials_file")? {
        server = server.credentials_file(path);
    }
    if let Some(path) = surroundings.file(section, "ca_file")? {
        server = server.tls_ca_file(path);
    }
    match (surroundings.file(section, "certificate_file")?, surroundings.file(section, "key_file")?) {
        (Some(certificate), Some(key)) => Ok(server.tls_client_certificate(certificate, key)),
        (None, None) => Ok(server),
        _ => Err(Fault::new(&section.span, "`certificate_file` and `key_file` go together").hint("give both")),
    }
}
