//! Cuts a request's body into smaller ones, between results.

use serde_json::value::RawValue;

/// How a body holds its results.
#[derive(Clone, Copy)]
pub(super) enum BodyShape {
    JsonLines,
    Csv { has_header: bool },
    JsonArray,
    Single,
}

/// A body, taken apart.
struct Pieces<'a> {
    /// What every body starts with, has between two results, and ends with.
    start: &'a [u8],
    separator: &'a [u8],
    end: &'a [u8],
    results: Vec<&'a [u8]>,
}

impl BodyShape {
    /// Bodies of at most `limit` bytes, with the results of `body` in order. A result that is larger gets its own.
    pub fn cut(self, body: &[u8], limit: usize) -> Vec<Vec<u8>> {
        let Pieces { start, separator, end, results } = self.pieces(body);
        let mut bodies: Vec<Vec<u8>> = Vec::new();
        for result in results {
            match bodies.last_mut().filter(|body| body.len() + separator.len() + result.len() + end.len() <= limit) {
                Some(body) => body.extend(separator.iter().chain(result)),
                None => bodies.push([start, result].concat()),
            }
        }
        bodies.iter_mut().for_each(|body| body.extend_from_slice(end));
        bodies
    }

    fn pieces(self, body: &[u8]) -> Pieces<'_> {
        let whole = Pieces { start: b"", separator: b"", end: b"", results: vec![body] };
        match self {
            Self::Single => whole,
            Self::JsonLines => Pieces { results: body.split_inclusive(|byte| *byte == b'\n').collect(), ..whole },
            Self::Csv { has_header } => {
                let mut is_quoted = false;
                let ends_row = |byte: &u8| {
                    is_quoted ^= *byte == b'"';
                    *byte == b'\n' && !is_quoted
                };
                let mut rows: Vec<_> = body.split_inclusive(ends_row).collect();
                let start = if has_header && rows.len() > 1 { rows.remove(0) } else { b"" };
                Pieces { start, results: rows, ..whole }
            }
            Self::JsonArray => serde_json::from_slice::<Vec<&RawValue>>(body).map_or(whole, |values| {
                let results = values.into_iter().map(|value| value.get().as_bytes()).collect();
                Pieces { start: b"[", separator: b",", end: b"]", results }
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(framing: BodyShape, body: &str, limit: usize) -> Vec<String> {
        framing.cut(body.as_bytes(), limit).into_iter().map(|body| String::from_utf8(body).unwrap()).collect()
    }

    #[test]
    fn each_part_is_a_whole_body_within_the_limit_unless_it_has_one_result() {
        assert_eq!(cut(BodyShape::JsonLines, "1\n2\n33333\n4\n", 4), ["1\n2\n", "33333\n", "4\n"]);
        assert_eq!(cut(BodyShape::JsonArray, r#"[1,2,["],",3],4]"#, 5), ["[1,2]", r#"[["],",3]]"#, "[4]"]);
        assert_eq!(cut(BodyShape::JsonArray, "[1,2]", 4), ["[1]", "[2]"]);
        assert_eq!(cut(BodyShape::Single, "[1,2]", 1), ["[1,2]"]);
        let rows = "n\n\"a\"\"\nb\"\n2\n3\n";
        assert_eq!(cut(BodyShape::Csv { has_header: true }, rows, 6), ["n\n\"a\"\"\nb\"\n", "n\n2\n3\n"]);
        assert_eq!(cut(BodyShape::Csv { has_header: false }, "1\n2\n", 2), ["1\n", "2\n"]);
    }
}
