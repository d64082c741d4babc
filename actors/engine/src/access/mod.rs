//! What a job file's connectors may reach: files, secrets and servers.

mod concealed;
#[cfg(any(feature = "amqp", feature = "http", feature = "kafka", feature = "nats", feature = "postgres"))]
#[cfg_attr(not(all(feature = "kafka", feature = "nats")), allow(dead_code, reason = "each connector uses a part"))]
pub(crate) mod login;
mod paths;
#[cfg_attr(not(all(feature = "kinesis", feature = "nats")), allow(dead_code, reason = "connectors consult it"))]
mod permissions;
pub(crate) mod secrets;

use keyweir_plan::SpannedError;
use keyweir_plan::settings::Located;

pub(crate) use concealed::Redacted;
pub(crate) use paths::{Paths, read_job_file};
pub use permissions::Permissions;
pub(crate) use permissions::{Access, Trust};
use secrets::Secrets;

/// What a connector's settings may draw on, beyond the file.
pub(crate) struct ConnectorContext {
    /// The job's name.
    pub job: String,
    pub paths: Paths,
    pub secrets: Secrets,
    pub access: Access,
}

impl ConnectorContext {
    /// A connector's setting that is no login, with its secrets filled in. No message may quote the result.
    pub fn expand(&mut self, setting: &Located<String>) -> Result<Located<String>, SpannedError> {
        self.expand_as(setting, false)
    }

    /// As [`ConnectorContext::expand`]. A credential is a setting that its connector never describes.
    pub fn expand_as(
        &mut self,
        setting: &Located<String>,
        is_credential: bool,
    ) -> Result<Located<String>, SpannedError> {
        if self.access.trust == Trust::Submitted && secrets::names(setting).next().is_some() {
            return Err(setting
                .flaw("a submitted job gets a secret only in a login, such as a `password`")
                .hint("write the value out"));
        }
        Ok(setting.with(self.secrets.expand(setting, self.access.environment, is_credential)?))
    }
}
