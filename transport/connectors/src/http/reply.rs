//! What a reply means for its request.

use std::time::{Duration, SystemTime};

use hyper::StatusCode;
use hyper::header::{DATE, HeaderMap, RETRY_AFTER};

use crate::ConnectorError;
use crate::format::excerpt;

/// The receiver won't take a request's content. Each has its answer, in words.
pub(super) enum Unaccepted {
    TooLarge(String),
    Other(String),
}

pub(super) fn judge(
    url: &str,
    status: StatusCode,
    headers: &HeaderMap,
    body: &str,
    now: SystemTime,
) -> Result<Option<Unaccepted>, ConnectorError> {
    if status.is_success() {
        return Ok(None);
    }
    let words = if body.trim().is_empty() { String::new() } else { format!(" ({})", excerpt(body.trim(), 200)) };
    let message = format!("{url} answered {status}{words}");
    Err(match (status.as_u16(), retry_after(headers, now)) {
        (300..=399, _) => {
            ConnectorError::invalid(format!("{message}; redirects aren't followed, so name the final URL"))
        }
        (401, _) | (403, None) => ConnectorError::invalid(format!("{message}; check the credentials in the headers")),
        (404 | 405 | 410 | 501, None) => ConnectorError::invalid(format!("{message}; check the URL")),
        (_, Some(wait)) => {
            ConnectorError::transient(format!("{message}, and asks to wait {wait:.0?}")).retry_after(wait)
        }
        // 409 is the answer to a key whose first request is still being worked on.
        (408 | 409 | 425 | 429 | 500.., None) => ConnectorError::transient(message),
        (413, None) => return Ok(Some(Unaccepted::TooLarge(message))),
        _ => return Ok(Some(Unaccepted::Other(message))),
    })
}

/// The header gives seconds or a date. A date is measured by the server's own clock, if the reply shows it.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    Some(match text(RETRY_AFTER)?.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or(now)).unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ConnectorErrorKind::{self, Invalid, Transient};

    fn verdict(status: u16, headers: &[(&str, &str)]) -> Option<(ConnectorErrorKind, u64)> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let error = judge("u", status.try_into().unwrap(), &headers, "", SystemTime::UNIX_EPOCH).err()?;
        Some((error.kind(), error.least_wait().as_secs()))
    }

    #[test]
    fn only_what_may_pass_is_tried_again() {
        let reply = |status: u16| judge("u", status.try_into().unwrap(), &HeaderMap::new(), "", SystemTime::now());
        assert!(matches!([204, 413].map(reply), [Ok(None), Ok(Some(Unaccepted::TooLarge(_)))]));
        assert!(matches!([400, 422].map(reply), [Ok(Some(Unaccepted::Other(_))), Ok(Some(Unaccepted::Other(_)))]));
        for (statuses, kind) in [([408, 429, 503], Transient), ([302, 401, 404], Invalid)] {
            assert_eq!(statuses.map(|status| verdict(status, &[])), [Some((kind, 0)); 3]);
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let (minute, hour) = ("Thu, 01 Jan 1970 00:01:00 GMT", "Thu, 01 Jan 1970 01:00:00 GMT");
        assert_eq!(verdict(429, &[("retry-after", "7")]), Some((Transient, 7)));
        assert_eq!(verdict(403, &[("retry-after", "60")]), Some((Transient, 60)));
        assert_eq!(verdict(503, &[("retry-after", hour)]), Some((Transient, 3600)));
        assert_eq!(verdict(503, &[("retry-after", hour), ("date", minute)]), Some((Transient, 3540)));
        assert_eq!(verdict(503, &[("retry-after", minute), ("date", hour)]), Some((Transient, 0)));
        assert_eq!(verdict(503, &[("retry-after", "soon")]), Some((Transient, 0)));
    }
}
