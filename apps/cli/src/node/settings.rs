//! A node's settings. A flag outranks the environment, which outranks the config file.

use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum};
use keyweir::{NatsOptions, Node, NodeBuilder, Span};
use tracing::level_filters::LevelFilter;

use super::config_file;
use super::permissions::PermissionFlags;
use super::tokens::TokenFlags;
use crate::exit::Usage;

/// The flags of `keyweir node`. Defaults are applied only once the config file has had its turn.
#[derive(Args)]
pub struct Settings {
    /// The address of the HTTP API. Any but loopback needs a token [default: 127.0.0.1:8080]
    #[arg(long, env = "KEYWEIR_LISTEN", value_name = "HOST:PORT", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// The folder in which submitted jobs may read and write [default: they have no files]
    #[arg(long, env = "KEYWEIR_FILES", value_name = "DIR")]
    pub files: Option<PathBuf>,
    /// How many threads run jobs [default: one for each core]
    #[arg(long, env = "KEYWEIR_THREADS", value_name = "N")]
    threads: Option<usize>,
    /// Where state is kept. In memory, a restarted node has only what other nodes give back [default: disk]
    #[arg(long, env = "KEYWEIR_STORAGE")]
    storage: Option<Storage>,
    /// The memory that state may take before cold keys stay on disk, such as 2GiB [default: 700MiB]
    #[arg(long, env = "KEYWEIR_MEMORY_BUDGET", value_name = "SIZE", value_parser = bytes)]
    memory_budget: Option<usize>,
    /// The least important lines to log: off, error, warn, info, debug or trace [default: info]
    #[arg(long, env = "KEYWEIR_LOG", value_name = "LEVEL")]
    pub log: Option<LevelFilter>,
    /// This node's name, which no other node of its cluster has
    #[arg(long, env = "KEYWEIR_NAME")]
    name: Option<String>,
    /// How long a node may be silent before its groups are taken over [default: 1500ms]
    #[arg(long, env = "KEYWEIR_FAILURE_TIMEOUT", value_name = "TIME", value_parser = duration)]
    failure_timeout: Option<Duration>,
    /// When groups move to a new node: at once, or on `keyweir cluster rebalance` [default: auto]
    #[arg(long, env = "KEYWEIR_REBALANCE")]
    rebalance: Option<Rebalance>,
    /// How long a stopping node may take to hand its groups over [default: 25s]
    #[arg(long, env = "KEYWEIR_DRAIN_TIMEOUT", value_name = "TIME", value_parser = duration)]
    pub drain_timeout: Option<Duration>,
    /// Serve the API over TLS, with this certificate and its chain, as PEM. SIGHUP has both files read again
    #[arg(long, env = "KEYWEIR_TLS_CERT", value_name = "FILE", help_heading = "Access")]
    pub tls_cert: Option<PathBuf>,
    /// That certificate's key, as PEM
    #[arg(long, env = "KEYWEIR_TLS_KEY", value_name = "FILE", help_heading = "Access")]
    pub tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub tokens: TokenFlags,
    #[command(flatten)]
    permissions: PermissionFlags,
    #[command(flatten)]
    pub membership: Membership,
}

// Which store a node has, and which cluster it is in.
#[derive(Args)]
pub struct Membership {
    /// The folder that holds the node's state
    #[arg(long, env = "KEYWEIR_STATE", value_name = "DIR")]
    pub state: Option<PathBuf>,
    /// A TOML file whose keys are the flags of `keyweir node`, such as failure_timeout = "2s"
    #[arg(long, env = "KEYWEIR_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The cluster's NATS server, or several with commas between them [default: the node runs alone]
    #[arg(long, env = "KEYWEIR_NATS", hide_env_values = true, value_name = "URL", help_heading = "NATS")]
    pub nats: Option<String>,
    /// The cluster's name, among those that share the server [default: keyweir]
    #[arg(long, env = "KEYWEIR_CLUSTER", value_name = "NAME", help_heading = "NATS")]
    cluster: Option<String>,
    /// A .creds file to log in with
    #[arg(long, env = "KEYWEIR_NATS_CREDENTIALS", value_name = "FILE", help_heading = "NATS")]
    pub nats_credentials: Option<PathBuf>,
    /// A user to log in as
    #[arg(long, env = "KEYWEIR_NATS_USER", value_name = "USER", help_heading = "NATS")]
    nats_user: Option<String>,
    /// That user's password
    #[arg(long, env = "KEYWEIR_NATS_PASSWORD", hide_env_values = true, value_name = "TEXT", help_heading = "NATS")]
    nats_password: Option<String>,
    /// A token to log in with
    #[arg(long, env = "KEYWEIR_NATS_TOKEN", hide_env_values = true, value_name = "TEXT", help_heading = "NATS")]
    nats_token: Option<String>,
    /// Insist on TLS, and trust the authorities in this PEM file
    #[arg(long, env = "KEYWEIR_NATS_CA", value_name = "FILE", help_heading = "NATS")]
    nats_ca: Option<PathBuf>,
    /// A client certificate to show, as PEM
    #[arg(long, env = "KEYWEIR_NATS_CERT", value_name = "FILE", help_heading = "NATS")]
    nats_cert: Option<PathBuf>,
    /// That certificate's key, as PEM
    #[arg(long, env = "KEYWEIR_NATS_KEY", value_name = "FILE", help_heading = "NATS")]
    pub nats_key: Option<PathBuf>,
    /// Let the login go to a server off loopback that has no TLS [default: false]
    #[arg(long, env = "KEYWEIR_NATS_ALLOW_CLEARTEXT", value_name = "BOOL", help_heading = "NATS")]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    nats_allow_cleartext: Option<bool>,
    /// How many servers hold a new registry [default: 3 in a NATS cluster, else 1]
    #[arg(long, env = "KEYWEIR_NATS_REPLICAS", value_name = "N", help_heading = "NATS")]
    nats_replicas: Option<std::num::NonZeroUsize>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Storage {
    Disk,
    Memory,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Rebalance {
    #[value(alias = "automatic")]
    Auto,
    Manual,
}

impl Settings {
    /// Takes from the config file, if there is one, whatever isn't set.
    pub fn complete(self) -> anyhow::Result<Self> {
        let Some(path) = &self.membership.config else { return Ok(self) };
        let file = config_file::read(path)?;
        Ok(Self {
            listen: self.listen.or(file.listen),
            files: self.files.or(file.files),
            tokens: self.tokens.or(file.tokens),
            tls_cert: self.tls_cert.or(file.tls_cert),
            tls_key: self.tls_key.or(file.tls_key),
            threads: self.threads.or(file.threads),
            storage: self.storage.or(file.storage),
            memory_budget: self.memory_budget.or(file.memory_budget),
            log: self.log.or(file.log),
            name: self.name.or(file.name),
            failure_timeout: self.failure_timeout.or(file.failure_timeout),
            rebalance: self.rebalance.or(file.rebalance),
            drain_timeout: self.drain_timeout.or(file.drain_timeout),
            permissions: self.permissions.or(file.permissions),
            membership: self.membership.or(file.membership),
        })
    }

    pub fn builder(&self) -> anyhow::Result<NodeBuilder> {
        let mut builder = match self.storage {
            Some(Storage::Memory) => self.membership.join(Node::builder().in_memory())?,
            _ => self.membership.builder()?,
        };
        match &self.name {
            Some(name) => builder = builder.name(name),
            None if self.membership.nats.is_some() => return Err(Usage::error("--nats needs --name, such as n1")),
            None => {}
        }
        if let Some(folder) = &self.files {
            let found = folder.canonicalize().ok().filter(|folder| folder.is_dir());
            let missing = || Usage::error(format!("--files `{}` isn't a folder; make it first", folder.display()));
            builder = builder.files(found.ok_or_else(missing)?);
        }
        builder = builder.permissions(self.permissions.build());
        if let Some(threads) = self.threads {
            builder = builder.threads(threads);
        }
        if let Some(bytes) = self.memory_budget {
            builder = builder.memory_budget(bytes);
        }
        if let Some(timeout) = self.failure_timeout {
            builder = builder.failure_timeout(timeout);
        }
        Ok(if self.rebalance == Some(Rebalance::Manual) { builder.manual_rebalancing() } else { builder })
    }
}

impl Membership {
    fn or(self, file: Self) -> Self {
        Self {
            state: self.state.or(file.state),
            config: self.config,
            nats: self.nats.or(file.nats),
            cluster: self.cluster.or(file.cluster),
            nats_credentials: self.nats_credentials.or(file.nats_credentials),
            nats_user: self.nats_user.or(file.nats_user),
            nats_password: self.nats_password.or(file.nats_password),
            nats_token: self.nats_token.or(file.nats_token),
            nats_ca: self.nats_ca.or(file.nats_ca),
            nats_cert: self.nats_cert.or(file.nats_cert),
            nats_key: self.nats_key.or(file.nats_key),
            nats_allow_cleartext: self.nats_allow_cleartext.or(file.nats_allow_cleartext),
            nats_replicas: self.nats_replicas.or(file.nats_replicas),
        }
    }

    /// A node with its state on disk.
    fn builder(&self) -> anyhow::Result<NodeBuilder> {
        let folder =
            self.state.as_ref().ok_or_else(|| Usage::error("name the node's state folder with --state DIR"))?;
        self.join(Node::builder().state(folder))
    }

    fn join(&self, builder: NodeBuilder) -> anyhow::Result<NodeBuilder> {
        let Some(urls) = &self.nats else {
            // Running alone by mistake would take events that the cluster never sees.
            return if self.cluster.is_some() { Err(Usage::error("--cluster needs --nats URL")) } else { Ok(builder) };
        };
        let options = NatsOptions::new(urls);
        let mut options = match (&self.nats_credentials, &self.nats_token, &self.nats_user, &self.nats_password) {
            (None, None, None, None) => options,
            (Some(path), None, None, None) => options.credentials_file(path),
            (None, Some(token), None, None) => options.token(token),
            (None, None, Some(user), Some(password)) => options.user_and_password(user, password),
            _ => {
                let ways = "--nats-credentials, or --nats-token, or --nats-user with --nats-password";
                return Err(Usage::error(format!("log in to NATS in one way: {ways}")));
            }
        };
        options = match (&self.nats_cert, &self.nats_key) {
            (None, None) => options,
            (Some(certificate), Some(key)) => options.tls_client_certificate(certificate, key),
            _ => return Err(Usage::error("--nats-cert and --nats-key go together")),
        };
        if let Some(path) = &self.nats_ca {
            options = options.tls_ca_file(path);
        }
        if self.nats_allow_cleartext == Some(true) {
            options = options.allow_cleartext();
        }
        if let Some(name) = &self.cluster {
            options = options.cluster(name);
        }
        if let Some(servers) = self.nats_replicas {
            options = options.registry_replicas(servers.get());
        }
        Ok(builder.nats(options))
    }
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().map_err(|error| format!("{error}; write one such as 127.0.0.1:8080"))?;
    found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name has no address".to_owned())
}

fn duration(text: &str) -> Result<Duration, String> {
    text.parse::<Span>().map(|span| span.to_duration()).map_err(|error| error.to_string())
}

fn bytes(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(|next: char| !next.is_ascii_digit()).unwrap_or(text.len()));
    let factor = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "k" | "kib" => Some(1 << 10),
        "m" | "mib" => Some(1 << 20),
        "g" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = number.parse::<usize>().ok().zip(factor).and_then(|(number, factor)| number.checked_mul(factor));
    bytes
        .filter(|bytes| *bytes >= 1 << 20)
        .ok_or_else(|| "write a whole size of at least 1MiB, such as 2GiB".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_have_units() {
        assert_eq!(["2GiB", "64m", "5 MB", "1048576"].map(bytes), [2 << 30, 64 << 20, 5_000_000, 1 << 20].map(Ok));
        assert!(["", "512", "GiB", "1.5GiB", "-1g", "99999999999999999GiB"].map(bytes).iter().all(Result::is_err));
    }
}
