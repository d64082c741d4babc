//! What a node's operator lets submitted jobs do with the node's secrets.

use keyweir_bus::HostPort;

use super::secrets::{PREFIX, Variables, from_environment};

/// What job files that somebody else sent may do with this machine's secrets. By default they get none.
///
/// ```
/// use keyweir::{Node, Permissions};
///
/// let permissions = Permissions::default().bind_secret("SHOP", "db.example.com:5432".parse()?);
/// let node = Node::builder().permissions(permissions);
/// # Ok::<(), keyweir::HostPortError>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Permissions {
    bindings: Vec<Binding>,
    cleartext_hosts: Vec<HostPort>,
    aws_endpoints: Vec<HostPort>,
    buckets: Vec<String>,
    trusted_jobs: Vec<String>,
}

#[derive(Clone, Debug)]
struct Binding {
    /// The variable's whole name.
    secret: String,
    server: HostPort,
}

impl Permissions {
    /// Lets jobs log in to `server` with `${KEYWEIR_SECRET_NAME}`. A secret may be bound to several servers.
    pub fn bind_secret(mut self, name: &str, server: HostPort) -> Self {
        self.bindings.push(Binding { secret: format!("{PREFIX}{}", name.trim_start_matches(PREFIX)), server });
        self
    }

    /// Lets logins, secrets included, go to `server` without TLS, or without a check of its certificate.
    pub fn allow_cleartext(mut self, server: HostPort) -> Self {
        self.cleartext_hosts.push(server);
        self
    }

    /// Lets jobs name `server` as a Kinesis or S3 `endpoint`, which is sent this machine's AWS credentials.
    pub fn allow_aws_endpoint(mut self, server: HostPort) -> Self {
        self.aws_endpoints.push(server);
        self
    }

    /// Lets jobs read and write the S3 bucket with this name, with this machine's AWS credentials.
    pub fn allow_bucket(mut self, name: impl Into<String>) -> Self {
        self.buckets.push(name.into());
        self
    }

    pub(crate) fn allows_bucket(&self, name: &str) -> bool {
        self.buckets.iter().any(|allowed| allowed == name)
    }

    /// Lets the stored job with this [id](crate::Job::id) use any secret and any endpoint, as its owner's own job may.
    /// That ends if its connectors' addresses or logins are changed, and a later job of its name has another id.
    pub fn trust_job(mut self, id: impl Into<String>) -> Self {
        self.trusted_jobs.push(id.into());
        self
    }

    pub(crate) fn trusts_job(&self, id: &str) -> bool {
        self.trusted_jobs.iter().any(|trusted| trusted == id)
    }

    pub(crate) fn servers_of(&self, secret: &str) -> impl Iterator<Item = &HostPort> {
        self.bindings.iter().filter(move |binding| binding.secret == secret).map(|binding| &binding.server)
    }

    pub(crate) fn allows_cleartext(&self, server: &HostPort) -> bool {
        self.cleartext_hosts.iter().any(|allowed| allowed.covers(server))
    }

    pub(crate) fn allows_aws_endpoint(&self, server: &HostPort) -> bool {
        self.aws_endpoints.iter().any(|allowed| allowed.covers(server))
    }
}

/// How far a job file is trusted with secrets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trust {
    /// Its author owns them.
    Owner,
    /// It has only what [`Permissions`] give it.
    Submitted,
    /// It is only looked at. It connects to nothing, and a secret's name stands for its value.
    Detached,
}

/// Where one job file's secrets come from, and which it may have.
pub(crate) struct Access {
    pub trust: Trust,
    pub permissions: Permissions,
    pub environment: Variables,
}

impl Access {
    pub fn new(trust: Trust, permissions: &Permissions) -> Self {
        let environment: Variables =
            if trust == Trust::Detached { |name| Some(name.to_owned()) } else { from_environment };
        Self { trust, permissions: permissions.clone(), environment }
    }

    pub fn owner() -> Self {
        Self::new(Trust::Owner, &Permissions::default())
    }
}
