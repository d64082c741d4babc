//! The keys by which a connector logs in to its server. Only these give a submitted job a secret.

use std::path::PathBuf;

use keyweir_bus::HostPort;
use keyweir_connectors::ConnectorError;
use keyweir_connectors::route::{Protection, Route};
use keyweir_plan::SpannedError;
use keyweir_plan::settings::{Located, Section};

use super::ConnectorContext;
use super::permissions::Trust;
use super::secrets::{self, PREFIX};

/// One connector's login, while its table is read. The job is refused unless [`Login::admit`] agrees.
#[derive(Default)]
#[must_use = "`admit` checks where its secrets go"]
pub(crate) struct Login {
    /// The names of the secrets in it.
    secrets: Vec<Located<String>>,
    /// Whether a server may have come out of a secret, so that no message may name it.
    has_secret_address: bool,
}

impl Login {
    /// A setting such as a password, which its connector never describes.
    pub fn field(&mut self, context: &mut ConnectorContext, written: &Located<String>) -> Result<String, SpannedError> {
        self.fill(context, written, true)
    }

    fn fill(
        &mut self,
        context: &mut ConnectorContext,
        written: &Located<String>,
        is_credential: bool,
    ) -> Result<String, SpannedError> {
        let access = &context.access;
        for name in secrets::names(written) {
            let name = written.with(name.to_owned());
            // This comes before its value is looked up, so that nothing tells which secrets the node has.
            if access.trust == Trust::Submitted && access.permissions.servers_of(&name).next().is_none() {
                return Err(unbound(&name, "any server", "HOST:PORT"));
            }
            self.secrets.push(name);
        }
        context.secrets.expand(written, access.environment, is_credential)
    }

    /// A URL, which may be a secret as a whole, or have one as its password. A server would repeat any other part, or
    /// some of it, in its answers.
    pub fn url(&mut self, context: &mut ConnectorContext, written: &Located<String>) -> Result<String, SpannedError> {
        self.has_secret_address |= secrets::names(written).next().is_some();
        let access = &context.access;
        if access.trust != Trust::Submitted || secrets::is_one(written) || secrets::names(written).next().is_none() {
            return self.fill(context, written, false);
        }
        let login = written.split_once("://").and_then(|(_, rest)| rest.split_once('@'));
        let password = login.and_then(|(login, _)| login.split_once(':').filter(|_| !login.contains(['/', '?', '#'])));
        if password.is_none_or(|(_, it)| secrets::names(it).count() != secrets::names(written).count()) {
            return Err(written
                .flaw("in a URL, a submitted job gets a secret only as the password")
                .hint("write the rest out, or make the whole URL one secret"));
        }
        let url = self.fill(context, written, false)?;
        // What follows it would be taken for a host or a parameter, and quoted.
        if url.matches('@').count() != written.matches('@').count() {
            return Err(written.flaw("the secret can't stand in a URL").hint("give it as `password`"));
        }
        Ok(url)
    }

    /// `user` and `password`, which go together.
    pub fn user_and_password(
        &mut self,
        context: &mut ConnectorContext,
        section: &Section<'_>,
    ) -> Result<Option<(String, String)>, SpannedError> {
        if !section.has("user") && !section.has("password") {
            return Ok(None);
        }
        let user = section.require("user", "\"keyweir\"", Section::text)?;
        let password = section.require("password", "\"${KEYWEIR_SECRET_PASSWORD}\"", Section::text)?;
        Ok(Some((self.field(context, &user)?, self.field(context, &password)?)))
    }

    /// A file to log in with. Every submitted job can read the node's folder of files, so a path that the operator gives
    /// as a secret may lie outside it.
    pub fn file(
        &mut self,
        context: &mut ConnectorContext,
        written: &Located<String>,
        is_credential: bool,
    ) -> Result<PathBuf, SpannedError> {
        if !secrets::is_one(written) {
            let path = context.expand_as(written, is_credential)?;
            return context.paths.locate(&path);
        }
        let path = written.with(self.fill(context, written, is_credential)?);
        if PathBuf::from(&path.value).is_absolute() { Ok(path.value.into()) } else { context.paths.locate(&path) }
    }

    /// The `headers` of a request, in which a submitted job gets a secret only under a login's name.
    #[cfg(any(feature = "http", feature = "websocket"))]
    pub fn headers(
        &mut self,
        context: &mut ConnectorContext,
        section: &Section<'_>,
    ) -> Result<Vec<(String, String)>, SpannedError> {
        let Some(headers) = section.table("headers", "{ Authorization = \"Bearer ${KEYWEIR_SECRET_TOKEN}\" }")? else {
            return Ok(Vec::new());
        };
        let mut all = Vec::new();
        for name in headers.keys() {
            let written = headers.require(name, "\"text\"", Section::text)?;
            let is_login = keyweir_connectors::checks::is_login(name) || context.access.trust != Trust::Submitted;
            all.push((
                name.to_owned(),
                if is_login { self.field(context, &written)? } else { context.expand_as(&written, true)?.value },
            ));
        }
        // A proxy that serves many sites would hand the request to the one that it names.
        match headers.keys().find(|name| name.eq_ignore_ascii_case("host")) {
            Some(name) if context.access.trust == Trust::Submitted && self.has_secret() => {
                Err(headers.flaw_at(name, "a submitted job can't send a secret with a `Host` of its own"))
            }
            _ => Ok(all),
        }
    }

    /// How many secrets it has so far.
    pub fn count(&self) -> usize {
        self.secrets.len()
    }

    pub fn has_secret(&self) -> bool {
        !self.secrets.is_empty()
    }

    /// Checks that the login may take its connector's `route`, which `address` sets. Returns whether it may do so in
    /// the clear.
    pub fn admit<T>(
        self,
        context: &ConnectorContext,
        section: &Section<'_>,
        address: &Located<T>,
        route: impl FnOnce() -> Result<Route, ConnectorError>,
    ) -> Result<bool, SpannedError> {
        let (access, is_asked) = (&context.access, section.flag("allow_cleartext")?);
        if access.trust == Trust::Detached {
            return Ok(is_asked);
        }
        let wrong = |error| address.flaw(context.secrets.conceal_error(error));
        let route = route().map_err(wrong)?;
        let barred = route.remote_servers().find(|server| !access.permissions.allows_cleartext(server));
        if access.trust == Trust::Submitted {
            let shown =
                |server: &HostPort| if self.has_secret_address { "HOST:PORT".to_owned() } else { server.to_string() };
            for name in &self.secrets {
                let is_bound = |server| access.permissions.servers_of(name).any(|bound| bound.covers(server));
                if let Some(server) = route.servers.iter().find(|server| !is_bound(server)) {
                    return Err(unbound(name, "this server", &shown(server)));
                }
            }
            // Only the operator can put the node's secrets at risk.
            let is_exposed = is_asked || route.protection != Protection::Verified;
            if let Some((name, server)) = self.secrets.first().zip(barred).filter(|_| is_exposed) {
                return Err(name
                    .flaw(format_args!("{} would cross the network without verified TLS", name.value))
                    .hint(format_args!("use TLS, or have the operator set --cleartext-hosts {}", shown(server))));
            }
        }
        let allows_cleartext = is_asked || route.is_remote() && barred.is_none();
        route.check(allows_cleartext).map_err(wrong)?;
        Ok(allows_cleartext)
    }
}

fn unbound(secret: &Located<String>, target: &str, server: &str) -> SpannedError {
    let name = secret.trim_start_matches(PREFIX);
    secret
        .flaw(format_args!("this node has not bound {} to {target}", secret.value))
        .hint(format_args!("its operator can do so with --bind-secrets {name}={server}"))
}

impl ConnectorContext {
    /// The file that `key` names, which is no secret, such as an authority's certificate.
    pub fn file(&mut self, section: &Section<'_>, key: &str) -> Result<Option<PathBuf>, SpannedError> {
        let Some(written) = section.text(key)? else { return Ok(None) };
        let path = self.expand(&written)?;
        self.paths.locate(&path).map(Some)
    }
}
