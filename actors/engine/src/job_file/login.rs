//! The keys by which a connector logs in to its server.

use std::path::PathBuf;

use super::error::Fault;
use super::parts::Surroundings;
use super::section::Section;

impl Surroundings {
    /// `user` and `password`, which go together.
    #[cfg(any(feature = "amqp", feature = "nats"))]
    pub fn login(&mut self, section: &Section<'_>) -> Result<Option<(String, String)>, Fault> {
        if !section.has("user") && !section.has("password") {
            return Ok(None);
        }
        let user = section.require("user", "\"keyweir\"", Section::text)?;
        let password = section.require("password", "\"${KEYWEIR_SECRET_PASSWORD}\"", Section::text)?;
        Ok(Some((self.expand_credential(&user)?.value, self.expand_credential(&password)?.value)))
    }

    /// The file that `key` names, such as a certificate.
    pub fn file(&mut self, section: &Section<'_>, key: &str) -> Result<Option<PathBuf>, Fault> {
        let Some(written) = section.text(key)? else { return Ok(None) };
        let path = self.expand(&written)?;
        self.paths.locate(&path).map(Some)
    }
}
