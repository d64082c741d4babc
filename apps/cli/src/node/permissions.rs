//! What a node lets submitted jobs do with its secrets.

use std::env;
use std::path::{Path, PathBuf};

use clap::Args;
use keyweir::{HostPort, Permissions};

use super::{Membership, Settings};
use crate::exit::Usage;

// Each takes a list, with commas between.
#[derive(Args)]
pub struct PermissionFlags {
    /// Let jobs log in to this server with ${KEYWEIR_SECRET_NAME} [default: they get no secrets]
    #[arg(long, env = "KEYWEIR_BIND_SECRETS", value_name = "NAME=HOST[:PORT],...", value_parser = binding)]
    #[arg(value_delimiter = ',', help_heading = "Secrets")]
    bind_secrets: Option<Vec<Binding>>,
    /// Let jobs' logins go to these servers without TLS, or without a check of their certificates
    #[arg(long, env = "KEYWEIR_CLEARTEXT_HOSTS", value_name = "HOST[:PORT],...")]
    #[arg(value_delimiter = ',', help_heading = "Secrets")]
    cleartext_hosts: Option<Vec<HostPort>>,
    /// Let jobs name these as a Kinesis or S3 endpoint, which is sent the node's AWS credentials
    #[arg(long, env = "KEYWEIR_AWS_ENDPOINTS", value_name = "HOST[:PORT],...")]
    #[arg(value_delimiter = ',', help_heading = "Secrets")]
    aws_endpoints: Option<Vec<HostPort>>,
    /// Let jobs read and write these S3 buckets, with the node's AWS credentials [default: none]
    #[arg(long, env = "KEYWEIR_BUCKETS", value_name = "NAME,...")]
    #[arg(value_delimiter = ',', help_heading = "Secrets")]
    buckets: Option<Vec<String>>,
    /// Let the stored jobs with these ids use any secret in any setting, and any endpoint
    #[arg(long, env = "KEYWEIR_TRUSTED_JOBS", value_name = "ID,...", value_parser = job_id)]
    #[arg(value_delimiter = ',', help_heading = "Secrets")]
    trusted_jobs: Option<Vec<String>>,
}

#[derive(Clone)]
struct Binding {
    secret: String,
    server: HostPort,
}

fn binding(text: &str) -> Result<Binding, String> {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let (secret, server) = text
        .split_once('=')
        .filter(|(name, _)| is_name(name))
        .ok_or("write NAME=HOST:PORT for each server, such as SHOP=db.example.com:5432 for KEYWEIR_SECRET_SHOP")?;
    Ok(Binding { secret: secret.to_owned(), server: server.parse::<HostPort>().map_err(|error| error.to_string())? })
}

/// A name won't do, since anyone could submit the next job of that name.
fn job_id(text: &str) -> Result<String, &'static str> {
    let is_id = text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id.then(|| text.to_ascii_lowercase()).ok_or("write the job's id, as `keyweir job list` shows it")
}

impl PermissionFlags {
    pub fn or(self, file: Self) -> Self {
        Self {
            bind_secrets: self.bind_secrets.or(file.bind_secrets),
            cleartext_hosts: self.cleartext_hosts.or(file.cleartext_hosts),
            aws_endpoints: self.aws_endpoints.or(file.aws_endpoints),
            buckets: self.buckets.or(file.buckets),
            trusted_jobs: self.trusted_jobs.or(file.trusted_jobs),
        }
    }

    pub fn build(&self) -> Permissions {
        let mut permissions = Permissions::default();
        for Binding { secret, server } in self.bind_secrets.iter().flatten() {
            permissions = permissions.bind_secret(secret, server.clone());
        }
        permissions = self.cleartext_hosts.iter().flatten().cloned().fold(permissions, Permissions::allow_cleartext);
        permissions = self.aws_endpoints.iter().flatten().cloned().fold(permissions, Permissions::allow_aws_endpoint);
        permissions = self.buckets.iter().flatten().fold(permissions, Permissions::allow_bucket);
        self.trusted_jobs.iter().flatten().fold(permissions, Permissions::trust_job)
    }
}

fn is_among_files(settings: &Settings, path: &Path) -> bool {
    let files = settings.files.as_deref().and_then(|folder| folder.canonicalize().ok());
    files.is_some_and(|files| path.canonicalize().is_ok_and(|path| path.starts_with(files)))
}

/// Refuses a `--files` in which a job could read the node's own logins, or change its settings.
pub fn check_logins_are_private(settings: &Settings) -> anyhow::Result<()> {
    const AWS_FILES: [&str; 4] = [
        "AWS_CONFIG_FILE",
        "AWS_SHARED_CREDENTIALS_FILE",
        "AWS_WEB_IDENTITY_TOKEN_FILE",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    ];
    let Membership { config, nats_credentials, nats_key, .. } = &settings.membership;
    let named = [config, nats_credentials, nats_key, &settings.tls_key]
        .into_iter()
        .chain(settings.tokens.files())
        .flatten()
        .cloned();
    let of_aws = AWS_FILES.into_iter().filter_map(env::var_os).map(PathBuf::from);
    let usual = env::home_dir().map(|home| home.join(".aws")).into_iter().chain(["/proc/self/environ".into()]);
    named.chain(of_aws).chain(usual).find(|path| is_among_files(settings, path)).map_or(Ok(()), |path| {
        let advice = "move it out, or give jobs a folder of their own";
        Err(Usage::error(format!("`{}` is inside --files, where any job could read it; {advice}", path.display())))
    })
}

pub fn warn_of_exposed_state(settings: &Settings) {
    if let Some(path) = settings.membership.state.as_deref().filter(|path| is_among_files(settings, path)) {
        tracing::warn!("`{}` is inside --files, where any job can read or overwrite it; move it out", path.display());
    }
}
