//! Reads request bodies, within limits on their type, size, time and total memory.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;
use keyweir::format::TextEncoding;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::problem::Problem;

/// The most that all bodies being read or committed may hold.
const BUDGET_BYTES: usize = 128 << 20;

/// A sender that stalls gives its share of the budget back after this long.
pub const READING_TIME: Duration = Duration::from_secs(30);

/// How much of a refused body is read and thrown away. Most clients don't look at the answer until they have sent
/// everything, and would see only a broken connection.
const DISCARDED_BYTES: usize = 256 << 20;

/// What a route takes.
pub struct Expected {
    /// What messages call it.
    pub noun: &'static str,
    /// The first is the one that messages name. A browser can't send any of them to another site unasked.
    pub media_types: &'static [&'static str],
    pub limit_bytes: usize,
}

/// The text is one value of the registry, so it must fit in a NATS message.
pub const JOB_FILE: Expected =
    Expected { noun: "a job file", media_types: &["application/toml"], limit_bytes: 128 << 10 };

impl Expected {
    pub fn check_length(&self, bytes: usize) -> Result<(), Problem> {
        if bytes > self.limit_bytes {
            let detail = format!("{} may have at most {} bytes", self.noun, self.limit_bytes);
            return Err(Problem::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
        }
        Ok(())
    }
}

/// The memory that bodies may take.
#[derive(Clone)]
pub struct Budget(Arc<Semaphore>);

/// A body, which counts against the budget until it is dropped.
pub struct Received {
    bytes: Bytes,
    _share: Option<OwnedSemaphorePermit>,
}

impl Received {
    /// The body as a document, which is UTF-8 unless its byte order mark says otherwise.
    pub fn text(&self) -> Result<Cow<'_, str>, Problem> {
        let refusal = |misfit| Problem::new(StatusCode::BAD_REQUEST, format!("in the body, {misfit}; send UTF-8"));
        TextEncoding::UTF_8.decode(&self.bytes).map_err(refusal)
    }

    /// The body as records for a source that has this `encoding`.
    pub fn records(&self, encoding: TextEncoding) -> Result<Cow<'_, str>, Problem> {
        encoding.decode(&self.bytes).map_err(|misfit| {
            let advice = misfit.advice(format_args!("line {}", misfit.line()));
            Problem::new(StatusCode::BAD_REQUEST, format!("none of the body was taken: {advice}"))
        })
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_BYTES)))
    }
}

impl Budget {
    pub async fn read(&self, headers: &HeaderMap, body: Body, expected: &Expected) -> Result<Received, Problem> {
        let reading = async {
            let mut chunks = body.into_data_stream();
            let received = self.collect(headers, &mut chunks, expected).await;
            let mut discarded = 0;
            while received.is_err()
                && discarded < DISCARDED_BYTES
                && let Some(Ok(chunk)) = chunks.next().await
            {
                discarded += chunk.len();
            }
            received
        };
        let too_slow = |_| Problem::new(StatusCode::REQUEST_TIMEOUT, format!("the body took over {READING_TIME:?}"));
        tokio::time::timeout(READING_TIME, reading).await.map_err(too_slow)?
    }

    async fn collect(
        &self,
        headers: &HeaderMap,
        chunks: &mut axum::body::BodyDataStream,
        expected: &Expected,
    ) -> Result<Received, Problem> {
        check_type(headers, expected.noun, expected.media_types)?;
        let (mut bytes, mut share) = (Vec::new(), None::<OwnedSemaphorePermit>);
        while let Some(chunk) = chunks.next().await {
            let chunk =
                chunk.map_err(|error| Problem::new(StatusCode::BAD_REQUEST, format!("the body broke off: {error}")))?;
            expected.check_length(bytes.len() + chunk.len())?;
            let Ok(more) = self.0.clone().try_acquire_many_owned(chunk.len() as u32) else {
                return Err(Problem::new(StatusCode::TOO_MANY_REQUESTS, "too many bodies are under way; try again"));
            };
            match &mut share {
                Some(share) => share.merge(more),
                None => share = Some(more),
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(Received { bytes: bytes.into(), _share: share })
    }
}

pub fn check_type(headers: &HeaderMap, noun: &str, media_types: &[&str]) -> Result<(), Problem> {
    let given = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let essence = given.split(';').next().unwrap_or_default().trim();
    if !media_types.iter().any(|known| known.eq_ignore_ascii_case(essence)) {
        let detail = format!("send {noun} with `Content-Type: {}`, not `{given}`", media_types[0]);
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail));
    }
    if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
        return Err(Problem::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the body without a `Content-Encoding`"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use axum::response::IntoResponse;

    use super::*;

    #[tokio::test]
    async fn bodies_past_the_budget_wait_for_those_before_them() {
        let budget = Budget(Arc::new(Semaphore::new(10)));
        let expected = Expected { noun: "a test", media_types: &["text/test"], limit_bytes: 8 };
        let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, "Text/Test; charset=utf-8".parse().unwrap())]);
        let read = async |text: &'static str| {
            budget.read(&headers, text.into(), &expected).await.map_err(|problem| problem.into_response().status())
        };
        assert_eq!(read("123456789").await.err(), Some(StatusCode::PAYLOAD_TOO_LARGE));
        let first = read("12345678").await.unwrap();
        assert_eq!(read("123").await.err(), Some(StatusCode::TOO_MANY_REQUESTS));
        drop(first);
        assert_eq!(read("123").await.unwrap().bytes, "123");
    }
}
