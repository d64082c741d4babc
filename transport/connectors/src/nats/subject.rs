//! What NATS allows in names and subjects.

use std::fmt::Write;

/// A subject must fit in a line of the protocol, which servers limit to 4 KiB.
const MOST_TOKEN_BYTES: usize = 1024;

fn is_plain(character: char) -> bool {
    !(character.is_whitespace() || character.is_control() || matches!(character, '.' | '*' | '>'))
}

fn is_token(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_plain)
}

/// Says why `name` can't be a stream's, without quoting it.
pub fn check_stream_name(name: &str) -> Result<(), &'static str> {
    let is_name = is_token(name) && !name.contains(['/', '\\']);
    is_name.then_some(()).ok_or("a stream's name is one word with no `.`, `*`, `>` or slash; it is not a subject")
}

/// Says why nothing can be published to `subject`, without quoting it.
pub fn check_subject(subject: &str) -> Result<(), &'static str> {
    let is_subject = subject.split('.').all(is_token);
    is_subject.then_some(()).ok_or("a subject to publish to is words with dots between them, and has no wildcard")
}

/// Says why `filter` can't pick subjects, without quoting it.
pub fn check_filter(filter: &str) -> Result<(), &'static str> {
    let head = filter.strip_suffix(".>").unwrap_or(filter);
    let is_filter = filter == ">" || head.split('.').all(|token| token == "*" || is_token(token));
    is_filter.then_some(()).ok_or("a subject is words with dots between them; any may be `*`, and the last `>`")
}

/// Whether any subject matches both filters.
pub(super) fn overlap(one: &str, other: &str) -> bool {
    let (mut one, mut other) = (one.split('.'), other.split('.'));
    loop {
        match (one.next(), other.next()) {
            (None, None) | (Some(">"), Some(_)) | (Some(_), Some(">")) => return true,
            (Some(left), Some(right)) if left == right || left == "*" || right == "*" => {}
            _ => return false,
        }
    }
}

/// Whether `filter` picks `subject`.
pub(super) fn matches(filter: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    let mut takes = |wanted: &str| tokens.next().is_some_and(|token| wanted == token || matches!(wanted, "*" | ">"));
    filter.split('.').all(&mut takes) && (filter.ends_with('>') || tokens.next().is_none())
}

/// `key` as one token of a subject. What a token can't hold is percent-encoded, so two keys never share a subject.
pub(super) fn token(key: &str) -> Result<String, String> {
    let mut token = String::from(if key.is_empty() { "%" } else { "" });
    for character in key.chars() {
        if is_plain(character) && character != '%' {
            token.push(character);
            continue;
        }
        for byte in character.encode_utf8(&mut [0; 4]).bytes() {
            let _ = write!(token, "%{byte:02X}");
        }
    }
    if token.len() > MOST_TOKEN_BYTES {
        return Err(format!("its key takes {} bytes of a subject, and the limit is {MOST_TOKEN_BYTES}", token.len()));
    }
    Ok(token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_picks_subjects_as_the_server_does() {
        let picked = |filter| ["a", "a.b", "a.*", "a.b.c", "ab.b"].map(|subject| u8::from(matches(filter, subject)));
        assert_eq!(picked("a.b"), [0, 1, 0, 0, 0]);
        assert_eq!(picked("*.b"), [0, 1, 0, 0, 1]);
        assert_eq!(picked("a.>"), [0, 1, 1, 1, 0]);
        assert_eq!(picked(">"), [1; 5]);
    }

    #[test]
    fn any_key_is_one_token_of_its_own() {
        let tokens = ["BTC-€", "BRK.B", "BRK%2EB", "a b\r\n>", ""].map(|key| token(key).unwrap());
        assert_eq!(tokens, ["BTC-€", "BRK%2EB", "BRK%252EB", "a%20b%0D%0A%3E", "%"]);
        assert!(tokens.iter().all(|token| is_token(token)));
        assert!(token(&".".repeat(400)).is_err());
    }

    #[test]
    fn filters_overlap_if_a_subject_matches_both() {
        assert!(overlap("a.*", "*.b") && overlap("a.>", "a.b.c") && overlap("a", "a"));
        assert!(!overlap("a.>", "a") && !overlap("a.*", "a.b.c") && !overlap("a.b", "a.c"));
    }

    #[test]
    fn wildcards_are_for_reading_only() {
        for (text, is_filter, is_subject) in [
            ("a.b", true, true),
            ("a.*.>", true, false),
            (">", true, false),
            (">.a", false, false),
            ("a..b", false, false),
            ("a b", false, false),
            ("", false, false),
        ] {
            assert_eq!((check_filter(text).is_ok(), check_subject(text).is_ok()), (is_filter, is_subject), "{text}");
        }
    }
}
