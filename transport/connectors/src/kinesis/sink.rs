use std::sync::Arc;

use async_trait::async_trait;
use keyweir_state::{AsKey, Key};
use serde::Serialize;

use super::client::Address;
use super::writer::Writer;
use crate::format::Encoding;
use crate::{ConnectorError, Guarantee, Opened, Sink, Takeover, message};

const MAX_KEY_CHARACTERS: usize = 256;
/// What a stream takes unless it is told otherwise, and the most that it can be told.
const USUAL_RECORD_BYTES: usize = 1 << 20;
const MOST_RECORD_BYTES: usize = 10 << 20;
/// Each has one request of up to 500 records under way, so four fill about 50 shards over a round trip of 40 ms.
const USUAL_WRITERS: u32 = 4;

type KeyOf<T> = Arc<dyn Fn(&T) -> Result<String, String> + Send + Sync>;
type WriteValue<T> = Arc<dyn Fn(&T, &mut Vec<u8>) -> Result<(), String> + Send + Sync>;

/// Writes each result to `stream`, at least once, as a record with the partition key `key` and the data `value`. Both
/// must be pure functions.
///
/// ```
/// # use keyweir_connectors::kinesis;
/// struct Reading { sensor: String, degrees: i32 }
///
/// let sink = kinesis::sink("readings", |it: &Reading| it.sensor.clone(), |it| it.degrees.to_string()).writers(8);
/// ```
pub fn sink<T, K: AsKey, V: AsRef<[u8]>>(
    stream: impl Into<String>,
    key: impl Fn(&T) -> K + Send + Sync + 'static,
    value: impl Fn(&T) -> V + Send + Sync + 'static,
) -> KinesisSink<T> {
    let write = move |result: &T, out: &mut Vec<u8>| {
        out.extend_from_slice(value(result).as_ref());
        Ok(())
    };
    let key = move |result: &T| Ok(key(result).as_key().to_string());
    KinesisSink::new(stream.into(), Arc::new(key), Arc::new(write), "bytes".to_owned())
}

/// A [`sink`] for pairs of a partition key and data.
pub fn pairs<K: AsRef<str>, V: AsRef<[u8]>>(stream: impl Into<String>) -> KinesisSink<(K, V)>
where
    (K, V): 'static,
{
    sink(stream, |(key, _): &(K, V)| key.as_ref().to_owned(), |(_, value)| value.as_ref().to_vec())
}

/// A [`sink`] whose data is the result as JSON, or as a CSV row.
pub fn encoded<T: Serialize, K: AsKey>(
    stream: impl Into<String>,
    key: impl Fn(&T) -> K + Send + Sync + 'static,
    encoding: Encoding,
) -> KinesisSink<T> {
    try_encoded(stream, move |result| Ok(key(result).as_key().to_string()), encoding)
}

/// Like [`encoded`], but an error from `key` rejects the result, with that cause.
pub fn try_encoded<T: Serialize>(
    stream: impl Into<String>,
    key: impl Fn(&T) -> Result<String, String> + Send + Sync + 'static,
    encoding: Encoding,
) -> KinesisSink<T> {
    let format = encoding.describe();
    let write = move |result: &T, out: &mut Vec<u8>| encoding.encode_message(result, out);
    KinesisSink::new(stream.into(), Arc::new(key), Arc::new(write), format)
}

/// Writes to a Kinesis stream. See [`sink`].
///
/// A result is rejected, and the job goes on, if its key doesn't have 1 to 256 characters, or if it is too large.
#[must_use]
pub struct KinesisSink<T> {
    address: Address,
    key: KeyOf<T>,
    write_value: WriteValue<T>,
    format: String,
    writers: u32,
    keeps_order: bool,
    max_record_bytes: usize,
}

impl<T> KinesisSink<T> {
    fn new(stream: String, key: KeyOf<T>, write_value: WriteValue<T>, format: String) -> Self {
        let (address, writers, max_record_bytes) = (Address::new(stream), USUAL_WRITERS, USUAL_RECORD_BYTES);
        Self { address, key, write_value, format, writers, keeps_order: true, max_record_bytes }
    }

    /// The stream's region, such as `eu-west-1`.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.address.region = Some(region.into());
        self
    }

    /// The URL to call in place of the region's own.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.address.endpoint = Some(url.into());
        self
    }

    /// Lets signed requests go to an `http://` endpoint off loopback, where anyone on the way can read their token.
    pub fn allow_cleartext(mut self) -> Self {
        self.address.allows_cleartext = true;
        self
    }

    /// Signs with this access key.
    pub fn credentials(mut self, access_key_id: impl Into<String>, secret_access_key: impl Into<String>) -> Self {
        self.address.set_credentials(access_key_id.into(), secret_access_key.into());
        self
    }

    /// How many writers share the keys. It is 4 unless it is set, and is fixed for the job's life.
    pub fn writers(self, writers: u32) -> Self {
        Self { writers, ..self }
    }

    /// Sends many records of one key at once, which is faster when there are few keys, and gives up their order.
    pub fn unordered(self) -> Self {
        Self { keeps_order: false, ..self }
    }

    /// The largest record, key included. It is 1 MiB unless it is set, and may be up to 10 MiB if the stream allows that.
    pub fn max_record_bytes(self, bytes: usize) -> Self {
        Self { max_record_bytes: bytes, ..self }
    }
}

#[async_trait]
impl<T: 'static> Sink<T> for KinesisSink<T> {
    fn describe(&self) -> String {
        // The limit decides what is rejected, so a job that is replayed must have the same one.
        format!("kinesis {} as {}, up to {} bytes", self.address.stream, self.format, self.max_record_bytes)
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    fn caveat(&self) -> Option<&'static str> {
        Some(if self.keeps_order { "in order within each key" } else { "in any order" })
    }

    fn writers(&self) -> u32 {
        self.writers
    }

    fn key(&self, result: &T) -> Key {
        // A result with no key is rejected when it is encoded.
        Key::new(&(self.key)(result).unwrap_or_default())
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        let key = (self.key)(result)?;
        let characters = key.chars().count();
        if !(1..=MAX_KEY_CHARACTERS).contains(&characters) {
            return Err(format!("its key has {characters} characters, and Kinesis takes 1 to {MAX_KEY_CHARACTERS}"));
        }
        let (write, most) = (|out: &mut Vec<u8>| (self.write_value)(result, out), self.max_record_bytes);
        message::pack_checked(Some(key.as_bytes()), out, write, |bytes| match bytes <= most {
            true => Ok(()),
            false => Err(format!("with its key it has {bytes} bytes, and the Kinesis sink takes at most {most}")),
        })
    }

    async fn verify(&self, _: Option<&[u8]>) -> Result<(), ConnectorError> {
        let wanted = self.max_record_bytes;
        if !(1..=MOST_RECORD_BYTES).contains(&wanted) {
            return Err(ConnectorError::invalid(format_args!(
                "the largest Kinesis record can't be set to {wanted} bytes; give 1 to {MOST_RECORD_BYTES}"
            )));
        }
        let client = self.address.client().await?;
        match client.summary().await?.max_record_bytes {
            Some(most) if most < wanted => Err(ConnectorError::invalid(format_args!(
                "{} takes records of up to {most} bytes, but the sink allows {wanted}; raise the stream's limit, or \
                 lower the sink's",
                client.place
            ))),
            _ => Ok(()),
        }
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        let client = self.address.client().await?;
        Ok(Opened::new(Writer::open(client, &takeover, self.writers, self.keeps_order).await?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encode(sink: &KinesisSink<(String, Vec<u8>)>, key: &str, bytes: usize) -> Result<(), String> {
        let mut out = vec![7];
        let outcome = sink.encode(&(key.to_owned(), vec![0; bytes]), &mut out);
        match outcome {
            Ok(()) => assert!(message::unpack(&out[1..]) == Ok((Some(key.as_bytes()), &vec![0; bytes]))),
            Err(_) => assert_eq!(out, [7]),
        }
        outcome
    }

    #[test]
    fn a_key_is_measured_in_characters() {
        let sink = pairs("s");
        assert_eq!(encode(&sink, &"🦀".repeat(256), 1), Ok(()));
        assert!(encode(&sink, &"a".repeat(257), 1).unwrap_err().contains("257 characters"));
        assert!(encode(&sink, "", 1).unwrap_err().contains("0 characters"));
    }

    #[test]
    fn a_record_is_measured_in_bytes_with_its_key() {
        let sink = pairs("s");
        assert_eq!(encode(&sink, "é", (1 << 20) - 2), Ok(()));
        assert!(encode(&sink, "é", (1 << 20) - 1).unwrap_err().contains("1048577 bytes"));
        assert_eq!(encode(&sink.max_record_bytes(2 << 20), "é", (1 << 20) - 1), Ok(()));
    }
}
