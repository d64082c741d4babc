//! The keys that Kinesis's source and sink share.

use super::error::Fault;
use super::parts::Surroundings;
use super::section::Section;

/// Where a stream is, with its secrets filled in.
pub(super) struct Address {
    /// What descriptions call it, as the file wrote it.
    pub place: String,
    pub stream: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

impl Address {
    pub fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<Self, Fault> {
        let written = section.require("stream", "\"trades\"", Section::text)?;
        let stream = surroundings.expand(&written)?.value;
        let mut setting = |key: &str| -> Result<_, Fault> {
            section.text(key)?.map(|text| Ok(surroundings.expand(&text)?.value)).transpose()
        };
        let (region, endpoint) = (setting("region")?, setting("endpoint")?);
        Ok(Self { place: format!("kinesis {}", written.value), stream, region, endpoint })
    }
}
