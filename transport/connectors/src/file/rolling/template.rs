//! A path such as `out/{symbol}/{time:%Y-%m-%d/%H}.parquet`, and the period that each of its files covers.

use std::fmt::Write;

use jiff::tz::TimeZone;
use jiff::{Span, Unit};
use keyweir_state::{Timestamp, Value};

use crate::format::quote;

/// Leaves room for a number, in the 255 bytes that file systems allow a name and the 1,024 that S3 allows a key.
const MOST_NAME_BYTES: usize = 220;
const MOST_PATH_BYTES: usize = 800;

/// Each unit of time, and the letters of strftime that show it.
const UNITS: [(Unit, &str); 6] = [
    (Unit::Year, "YyF"),
    (Unit::Month, "mbBFj"),
    (Unit::Day, "dFj"),
    (Unit::Hour, "HRT"),
    (Unit::Minute, "MRT"),
    (Unit::Second, "ST"),
];

#[derive(Clone, Debug)]
enum Part {
    Text(String),
    Field(String),
    Time(String),
}

#[derive(Clone, Debug)]
pub(super) struct Template {
    parts: Vec<Part>,
    period: Option<Unit>,
}

/// Splits `path` into the folder that has all its files, and the rest.
pub(super) fn split(path: &str) -> (&str, &str) {
    let fixed = &path[..path.find(['{', '}']).unwrap_or(path.len())];
    path.split_at(fixed.rfind(std::path::is_separator).map_or(0, |slash| slash + 1))
}

impl Template {
    /// `text` is a path from the folder that [`split`] gives.
    pub fn parse(mut text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some(at) = text.find(['{', '}']) {
            parts.push(Part::Text(text[..at].to_owned()));
            let (brace, after) = text[at..].split_at(1);
            let (part, rest) = match (after.strip_prefix(brace), after.split_once('}').filter(|_| brace == "{")) {
                (Some(rest), _) => (Part::Text(brace.to_owned()), rest),
                (None, Some((inside, rest))) => (Self::placeholder(inside.trim())?, rest),
                (None, None) => return Err(format!("a `{brace}` has no partner; double it if it is part of the name")),
            };
            parts.push(part);
            text = rest;
        }
        parts.push(Part::Text(text.to_owned()));
        let template = Self { period: period(&parts)?, parts };
        let example = template.fill(&vec!["x".to_owned(); template.fields().count()], Timestamp::default());
        if example.split(std::path::is_separator).any(|name| matches!(name, "" | "." | "..")) {
            return Err("after a `{`, the path must lead down to a file, with no `..` and no empty name".to_owned());
        }
        Ok(template)
    }

    fn placeholder(inside: &str) -> Result<Part, String> {
        match inside.split_once(':') {
            Some(("time", pattern)) => Ok(Part::Time(pattern.to_owned())),
            None if !inside.is_empty() => Ok(Part::Field(inside.to_owned())),
            _ => Err(format!("{} is neither a field nor a time; write {{symbol}} or {{time:%Y-%m-%d}}", quote(inside))),
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let Part::Field(name) = part { Some(name.as_str()) } else { None })
    }

    pub fn has_time(&self) -> bool {
        self.period.is_some()
    }

    /// Whether it names one file, whatever the results are.
    pub fn is_plain(&self) -> bool {
        self.parts.iter().all(|part| matches!(part, Part::Text(_)))
    }

    /// What each of its fields is in the path of `result`.
    pub fn names_of(&self, result: &Value) -> Result<Vec<String>, String> {
        let names: Vec<_> = self.fields().map(|field| name(result.reach(field).unwrap_or(&Value::Null))).collect();
        if !names.is_empty() {
            let path = self.fill(&names, Timestamp::default());
            if path.len() > MOST_PATH_BYTES || path.split('/').any(|name| name.len() > MOST_NAME_BYTES) {
                return Err(format!("its path would be too long: {}", quote(&path)));
            }
        }
        Ok(names)
    }

    pub fn fill(&self, names: &[String], time: Timestamp) -> String {
        let (mut names, mut path) = (names.iter(), String::new());
        for part in &self.parts {
            match part {
                Part::Text(text) => path += text,
                Part::Field(_) => path.extend(names.next().map(String::as_str)),
                Part::Time(pattern) => _ = write!(path, "{}", time.as_jiff().strftime(pattern)),
            }
        }
        path
    }

    /// The end of the period that holds `time`. With no period it is the greatest time.
    pub fn end_after(&self, time: Timestamp) -> Timestamp {
        let end = |unit| {
            let at = TimeZone::UTC.to_datetime(time.as_jiff());
            let (start, length) = match unit {
                Unit::Year => (at.first_of_year().start_of_day(), Span::new().years(1)),
                Unit::Month => (at.first_of_month().start_of_day(), Span::new().months(1)),
                Unit::Day => (at.start_of_day(), Span::new().days(1)),
                Unit::Hour => (at.date().at(at.hour(), 0, 0, 0), Span::new().hours(1)),
                Unit::Minute => (at.date().at(at.hour(), at.minute(), 0, 0), Span::new().minutes(1)),
                _ => (at.date().at(at.hour(), at.minute(), at.second(), 0), Span::new().seconds(1)),
            };
            let nanos = TimeZone::UTC.to_timestamp(start.checked_add(length).ok()?).ok()?.as_nanosecond();
            nanos.try_into().ok().map(Timestamp::from_nanos)
        };
        self.period.and_then(end).unwrap_or(Timestamp::MAX)
    }

    /// What comes before and after the number in the name of a file beside `path`. No value has a `~`.
    pub fn around_number<'a>(&self, path: &'a str) -> (String, &'a str) {
        let end = if let Some(Part::Text(end)) = self.parts.last() { end } else { "" };
        let name = end.rsplit(std::path::is_separator).next().unwrap_or_default();
        let (stem, extensions) = path.split_at(path.len() - name.find('.').map_or(0, |dot| name.len() - dot));
        (format!("{stem}~"), extensions)
    }
}

/// The finest unit that the times show. Each coarser one must be shown too, or a later period would have an earlier path.
fn period(parts: &[Part]) -> Result<Option<Unit>, String> {
    let mut letters = Vec::new();
    for part in parts {
        let Part::Time(pattern) = part else { continue };
        for after in pattern.split('%').skip(1) {
            let letter = after.chars().next().filter(|letter| UNITS.iter().any(|(_, known)| known.contains(*letter)));
            letters.push(
                letter.ok_or("a time in a path has %Y, %m, %d, %H, %M and %S, or %F, %T, %R, %j, %y, %b and %B")?,
            );
        }
    }
    let shown = UNITS.map(|(_, known)| letters.iter().any(|letter| known.contains(*letter)));
    let count = shown.iter().take_while(|is_shown| **is_shown).count();
    if shown[count..].contains(&true) || count == 0 && parts.iter().any(|part| matches!(part, Part::Time(_))) {
        let letter = &UNITS[count].1[..1];
        return Err(format!("its time would come round again, and name the same file twice; add %{letter}"));
    }
    Ok(count.checked_sub(1).map(|finest| UNITS[finest].0))
}

/// A value as a part of one name, which is not hidden, and can't lead anywhere else.
fn name(value: &Value) -> String {
    let text = if value.is_null() { "NULL".to_owned() } else { value.to_string() };
    let mut name = String::new();
    for (at, character) in text.char_indices() {
        let is_inner = at > 0 && at + 1 < text.len();
        if character.is_alphanumeric() || matches!(character, '-' | '_') || character == '.' && is_inner {
            name.push(character);
        } else {
            character.encode_utf8(&mut [0; 4]).bytes().for_each(|byte| _ = write!(name, "%{byte:02X}"));
        }
    }
    if name.is_empty() { "EMPTY".to_owned() } else { name }
}
