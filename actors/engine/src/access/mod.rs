//! What a job file's connectors may reach: files, secrets and servers.

#[cfg(any(feature = "kinesis", feature = "s3"))]
pub(crate) mod aws;
mod concealed;
#[cfg(any(
    feature = "amqp",
    feature = "http",
    feature = "kafka",
    feature = "nats",
    feature = "postgres",
    feature = "websocket",
    feature = "avro",
    feature = "protobuf"
))]
#[cfg_attr(not(feature = "full"), allow(dead_code, reason = "each connector uses a part"))]
pub(crate) mod login;
mod paths;
#[cfg_attr(not(all(feature = "kinesis", feature = "nats")), allow(dead_code, reason = "connectors consult it"))]
mod permissions;
pub(crate) mod secrets;

use keyweir_connectors::file::FileSink;
use keyweir_connectors::location::{S3, bucket_and_key};
use keyweir_plan::SpannedError;
use keyweir_plan::settings::{Located, Section};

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
    /// How those of `paths` that are in S3 are reached, by the keys of `section`. It checks that the job may use them.
    pub fn s3(&mut self, paths: &[Located<String>], section: Option<&Section<'_>>) -> Result<S3, SpannedError> {
        let remote: Vec<_> =
            paths.iter().filter_map(|path| Some((path, bucket_and_key(path.value.as_ref())?.0))).collect();
        for (path, bucket) in &remote {
            if !cfg!(feature = "s3") {
                return Err(path
                    .flaw("this build of Keyweir has no S3")
                    .hint("build `keyweir` with its cargo feature `s3`"));
            }
            if self.access.trust == Trust::Submitted && !self.access.permissions.allows_bucket(bucket) {
                return Err(path
                    .flaw("this node gives jobs no such bucket")
                    .hint(format_args!("its operator can do so with --buckets {bucket}")));
            }
        }
        let Some(section) = section else { return Ok(S3::new()) };
        if let Some(key) =
            ["region", "endpoint", "allow_cleartext"].into_iter().find(|key| remote.is_empty() && section.has(key))
        {
            return Err(section.flaw_at(key, format_args!("`{key}` is only for an s3:// path")).hint("leave it out"));
        }
        #[cfg(feature = "s3")]
        if !remote.is_empty() {
            let aws::AwsKeys { region, endpoint, allows_cleartext } = aws::AwsKeys::read("S3", section, self)?;
            let s3 = endpoint.into_iter().fold(region.into_iter().fold(S3::new(), S3::region), S3::endpoint);
            return Ok(if allows_cleartext { s3.allow_cleartext() } else { s3 });
        }
        Ok(S3::new())
    }

    /// The file, or the files, that a sink writes.
    pub fn output(&mut self, path: &Located<String>, section: Option<&Section<'_>>) -> Result<FileSink, SpannedError> {
        let s3 = self.s3(std::slice::from_ref(path), section)?;
        Ok(self.paths.output(path)?.s3(s3))
    }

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
