//! Cuts results into requests. Each is logged before it is sent, so a repeat has the same key and the same body.

use std::collections::VecDeque;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::client::Client;
use super::parts::BodyShape;
use super::reply::Unaccepted;
use super::{Body, HttpSink};
use crate::format::{LineWriter, Syntax};
use crate::{ConnectorError, Output, SinkWriter, Takeover, stored};

/// What a node's inbox takes.
const MOST_BYTES: usize = 4 << 20;

#[derive(Serialize, Deserialize)]
struct PendingPost {
    key: String,
    body: Vec<u8>,
}

/// What the engine commits.
#[derive(Default, Serialize, Deserialize)]
struct Unsent {
    requests: VecDeque<PendingPost>,
    /// Whether their bodies have no header, which even CSV lacks if its results have no named fields.
    lacks_header: bool,
}

impl Unsent {
    /// Format 1 stored at most one request, and nothing after it.
    fn decode(bytes: &[u8]) -> Result<Self, ConnectorError> {
        stored::decode(bytes, "an HTTP request").or_else(|_| {
            let request: Option<PendingPost> = stored::decode(bytes, "an HTTP request")?;
            Ok(Self { requests: request.into_iter().collect(), lacks_header: false })
        })
    }
}

/// The body of one request with all of `results`, and whether it lacks a header.
fn spell(sink: &HttpSink, results: &[Output<'_>]) -> Result<(Vec<u8>, bool), String> {
    let values = || results.iter().map(|result| result.bytes.trim_ascii_end()).collect::<Vec<_>>().join(&b',');
    Ok(match sink.body {
        Body::Single => (values(), true),
        Body::Array => ([&b"["[..], &values(), b"]"].concat(), true),
        Body::Lines => {
            let (mut lines, mut body) = (LineWriter::new(sink.encoding.clone(), None), Vec::new());
            results.iter().for_each(|result| lines.learn(result.bytes));
            lines.write_header(&mut body);
            let lacks_header = body.is_empty();
            results.iter().try_for_each(|result| lines.write(result.bytes, &mut body))?;
            (body, lacks_header)
        }
    })
}

pub(super) struct Writer {
    sink: HttpSink,
    client: Client,
    id: String,
    unsent: Unsent,
    /// Where bodies are cut. It falls when the receiver finds one too large.
    limit_bytes: usize,
    /// The average size of a result in the last write.
    result_bytes: usize,
}

impl Writer {
    pub fn open(sink: &HttpSink, takeover: Takeover) -> Result<Self, ConnectorError> {
        let unsent = takeover.committed.as_deref().map(Unsent::decode).transpose()?.unwrap_or_default();
        let (client, id) = (sink.client()?, takeover.id);
        Ok(Self { sink: sink.clone(), client, id, unsent, limit_bytes: MOST_BYTES, result_bytes: 1 })
    }

    /// Puts the parts of `request` first in line, each with a key of its own. Says whether there are several.
    fn split(&mut self, request: &PendingPost, limit_bytes: usize) -> bool {
        let framing = match (self.sink.body, self.sink.encoding.syntax()) {
            (Body::Single, _) => BodyShape::Single,
            (Body::Array, _) => BodyShape::JsonArray,
            (Body::Lines, Syntax::Csv) => BodyShape::Csv { has_header: !self.unsent.lacks_header },
            (Body::Lines, _) => BodyShape::JsonLines,
        };
        let bodies = framing.cut(&request.body, limit_bytes);
        if bodies.len() < 2 {
            return false;
        }
        for (index, body) in bodies.into_iter().enumerate().rev() {
            self.unsent.requests.push_front(PendingPost { key: format!("{}.{}", request.key, index + 1), body });
        }
        true
    }

    async fn send(&mut self, request: PendingPost) -> Result<(), ConnectorError> {
        let half_bytes = request.body.len() / 2;
        let refusal = match self.client.post(&request.key, request.body.clone()).await? {
            None => return Ok(()),
            // The parts are committed before any is sent, as the whole was.
            Some(Unaccepted::TooLarge(_)) if self.split(&request, half_bytes) => {
                self.limit_bytes = self.limit_bytes.min(half_bytes);
                return Ok(());
            }
            Some(Unaccepted::TooLarge(answer)) => format!("{answer} to one result of {} bytes", request.body.len()),
            Some(Unaccepted::Other(answer)) => answer,
        };
        if !self.sink.skips_refused {
            let advice = "the job sends the same request when it is resumed, and `skip_refused` lets it go on";
            return Err(ConnectorError::failed(format!("{refusal}; {advice}")));
        }
        tracing::warn!("the request {} is skipped: {refusal}", request.key);
        Ok(())
    }
}

#[async_trait]
impl SinkWriter for Writer {
    /// About one request's worth, since those that wait are logged again as each is sent.
    fn batch_limit(&self) -> usize {
        if self.sink.body == Body::Single { 1 } else { self.sink.batch.min(self.limit_bytes / self.result_bytes) }
    }

    async fn write(&mut self, results: &[Output<'_>], _: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        if let Some(first) = results.first() {
            let wrong = |cause| ConnectorError::failed(format!("can't post to {}: {cause}", self.sink));
            let (body, lacks_header) = spell(&self.sink, results).map_err(wrong)?;
            self.unsent.lacks_header = lacks_header;
            self.result_bytes = body.len().div_ceil(results.len()).max(1);
            // Another job may give its results the same ids.
            let request = PendingPost { key: format!("{}-{}", self.id, first.id), body };
            if request.body.len() <= self.limit_bytes || !self.split(&request, self.limit_bytes) {
                self.unsent.requests.push_front(request);
            }
        }
        Ok(stored::encode(&self.unsent))
    }

    fn is_holding(&self) -> bool {
        !self.unsent.requests.is_empty()
    }

    async fn deliver(&mut self) -> Result<Vec<u8>, ConnectorError> {
        if let Some(request) = self.unsent.requests.pop_front() {
            self.send(request).await?;
        }
        Ok(stored::encode(&self.unsent))
    }
}

#[cfg(test)]
mod tests {
    use keyweir_state::Value;

    use super::*;
    use crate::format::Encoding;
    use crate::http::sink;

    #[test]
    fn a_request_of_csv_has_a_column_for_every_field_in_it() {
        let (sink, mut second) = (sink("http://localhost").encoding(Encoding::new(Syntax::Csv)), Vec::new());
        sink.encoding.encode(&serde_json::from_str::<Value>(r#"{"b":"x","a":2}"#).unwrap(), &mut second).unwrap();
        // The first is as format 1 left it.
        let spelt = spell(&sink, &[Output::new(br#"{"a":1}"#, 0), Output::new(&second, 0)]);
        assert_eq!(spelt, Ok((b"a,b\n1,\n2,x\n".to_vec(), false)));
    }
}
