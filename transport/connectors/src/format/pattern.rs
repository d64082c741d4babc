//! Lines of text, whose fields are the named groups of a regular expression.

use regex::{CaptureLocations, Regex};

use super::cell::{RawField, RawKind};
use crate::ConnectorError;

/// The access log of Apache and nginx. It takes the common format too, which ends after the bytes, and passes over
/// whatever a site has added at the end. A request that isn't HTTP has no method.
const COMBINED: &str = concat!(
    r#"^(?:(?<host>[^\s:]+):[0-9]+ )?(?<client>\S+) \S+ (?:-|(?<user>.+?)) \[(?<time>[^\]]+)\] "#,
    r#""(?<request>(?<method>[A-Z-]+) (?<path>(?:[^"\\]|\\.)+?)(?: (?<protocol>HTTP/[0-9.]+))?|(?:[^"\\]|\\.)*)" "#,
    r#"(?<status>[0-9]{3}) (?:-|(?<bytes>[0-9]+))"#,
    r#"(?: "(?:-|(?<referer>(?:[^"\\]|\\.)*))" "(?:-|(?<agent>(?:[^"\\]|\\.)*))")?(?: |$)"#,
);

/// The one field of a line that has no pattern.
const WHOLE_LINE: &str = "(?s)^(?<line>.*)";

#[derive(Clone)]
pub(super) struct Pattern(Regex);

impl Pattern {
    pub fn new(pattern: Option<&str>) -> Result<Self, ConnectorError> {
        let text = pattern.map_or(WHOLE_LINE, |pattern| if pattern == "combined" { COMBINED } else { pattern });
        let pattern = Regex::new(text).map(Self).map_err(|error| {
            let cause = error.to_string();
            let cause = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
            ConnectorError::invalid(format!("`pattern` is not a regular expression: {cause}"))
        })?;
        if pattern.groups().next().is_none() {
            let advice = r#"name each, as in (?<status>\d+), or write "combined" for a web server's log"#;
            return Err(ConnectorError::invalid(format!("`pattern` names no field; {advice}")));
        }
        Ok(pattern)
    }

    /// The number and the name of each group that has one.
    pub fn groups(&self) -> impl Iterator<Item = (usize, &str)> {
        self.0.capture_names().enumerate().filter_map(|(number, name)| Some((number, name?)))
    }

    pub fn splitter(&self) -> Splitter<'_> {
        Splitter {
            regex: &self.0,
            locations: self.0.capture_locations(),
            groups: self.groups().map(|(number, _)| number).collect(),
        }
    }
}

pub(super) struct Splitter<'a> {
    regex: &'a Regex,
    locations: CaptureLocations,
    groups: Vec<usize>,
}

impl Splitter<'_> {
    /// Replaces `cells` with the named groups of `line`, which are read as CSV's cells are. Says whether it matches.
    pub fn split<'a>(&mut self, line: &'a str, cells: &mut Vec<RawField<'a>>) -> bool {
        let is_match = self.regex.captures_read(&mut self.locations, line).is_some();
        cells.clear();
        cells.extend(self.groups.iter().map(|group| match self.locations.get(*group) {
            Some((start, end)) if start < end => RawField { raw: &line[start..end], kind: RawKind::Plain },
            _ => RawField { raw: "", kind: RawKind::Null },
        }));
        is_match
    }
}
