//! The one step that settles how a split is read. It runs when the split's head arrives, and its outcome is logged.

use serde::{Deserialize, Serialize};

use super::input::RawHead;
use crate::format::{Block, Decoder, Format, Head, Layout, Syntax};
use crate::{ConnectorError, Origin, Records};

const MOST_GREETINGS: usize = 10;

/// A file that exists, and how a new job would read it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FileLayout {
    /// What messages call it.
    pub name: String,
    /// What was stated and what was detected, or why the job would stop at the file.
    pub layout: Result<Layout, ConnectorError>,
}

/// What a split keeps of its detection.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Detected {
    pub layout: Layout,
    /// The encoding that the head was read in, as a cursor names it.
    pub encoding: Vec<u8>,
}

pub(super) fn detect(format: &impl Format, name: &str, start: &RawHead) -> Result<Detected, ConnectorError> {
    let (stated, text, form) = (format.stated_layout(), start.text(), start.form);
    stated.check()?;
    let syntax = match (stated.implied_syntax(), form.is_parquet) {
        (None | Some(Syntax::Parquet), true) => Some(Syntax::Parquet),
        (Some(other), true) => return Err(ConnectorError::invalid(format!("{name} is Parquet, and not {other}"))),
        (Some(Syntax::Parquet), false) => return Err(ConnectorError::invalid(format!("{name} is not Parquet"))),
        (None, false) if text.is_empty() && Syntax::of_path(name.as_ref()) == Some(Syntax::Parquet) => {
            return Err(ConnectorError::invalid(format!("{name} is empty, and so is not Parquet")));
        }
        (_, false) => stated.syntax,
    };
    let given = Layout { syntax, line_ends: form.line_ends, json_array: form.json_array, ..stated };
    let decoder = format.decoder(&Head::new(name, &text, start.is_whole).with_layout(&given));
    // A record that doesn't fit is one reject, but a header that doesn't would spoil them all.
    if let Some(line) = start.first_misfit() {
        let misfit = form.encoding.misfit(format_args!("line {line} of {name}"));
        let decoder = decoder.as_deref().map_err(|error| error.clone().reworded(format!("{error}. Also, {misfit}")))?;
        if Trial::of(decoder, &text).first_line.is_none_or(|first| first > line) {
            return Err(ConnectorError::invalid(misfit));
        }
    }
    Ok(Detected { layout: decoder?.layout().cloned().unwrap_or(given), encoding: form.encoding.stored().to_vec() })
}

/// Whether the lines that have come so far show `format` how to read the rest. A lone CSV header doesn't.
pub(super) fn is_enough(format: &impl Format, start: &RawHead) -> bool {
    let (stated, text) = (format.stated_layout(), start.text());
    let mut lines = Block::new(&text, 1).lines().filter(|(number, _)| *number > stated.skip_lines.unwrap_or(0));
    let Some((_, first)) = lines.next() else { return false };
    let head = Head::new("", &text, start.is_whole).with_layout(&stated);
    // A feed begins with greetings, which show no columns.
    if first.trim_start().starts_with('{') {
        return format.decoder(&head).is_ok() || lines.nth(MOST_GREETINGS).is_some();
    }
    lines.nth(stated.header_lines.unwrap_or(1).saturating_sub(1) as usize).is_some()
        || format.decoder(&head).is_ok_and(|decoder| Trial::of(&*decoder, &text).has_event)
}

/// What a decoder makes of a head.
#[derive(Default)]
pub(super) struct Trial {
    /// Where the first record is, whether or not it can be used.
    pub first_line: Option<u64>,
    has_event: bool,
}

impl Trial {
    pub fn of<T: 'static>(decoder: &dyn Decoder<T>, head: &str) -> Self {
        let mut trial = Self::default();
        decoder.decode(&Block::new(head, 1), &mut trial);
        trial
    }
}

impl<T> Records<T> for Trial {
    fn event(&mut self, origin: &Origin<'_>, _: T) {
        self.first_line.get_or_insert(origin.position);
        self.has_event = true;
    }

    fn reject(&mut self, origin: &Origin<'_>, _: &str) {
        self.first_line.get_or_insert(origin.position);
    }

    fn leave_out(&mut self, origin: &Origin<'_>) {
        self.first_line.get_or_insert(origin.position);
    }

    fn note(&mut self, _: &str) {}
}
