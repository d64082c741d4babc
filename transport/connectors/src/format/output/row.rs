//! Writes a row of CSV, with the `csv` crate's unbuffered writer, since each row is made by itself, on any core.

use std::sync::LazyLock;

use csv_core::Writer;

use super::fields::FieldText;

static WRITER: LazyLock<Writer> = LazyLock::new(Writer::new);

/// Adds `cells` and a line end to `out`. Unless formulas are allowed, an apostrophe goes before text that looks like one.
pub(super) fn write<'a>(cells: impl IntoIterator<Item = FieldText<'a>>, allow_formulas: bool, out: &mut Vec<u8>) {
    let mut writer = WRITER.clone();
    for (index, FieldText { text, is_text }) in cells.into_iter().enumerate() {
        if index > 0 {
            append(out, 2, |room| writer.delimiter(room).1);
        }
        // The first input of a cell decides whether it is quoted. This one has room for nothing but the quote.
        if misleads_readers(text) {
            append(out, 1, |room| writer.field(b",", room).2);
        }
        let guarded = (is_text && !allow_formulas && could_be_formula(text)).then(|| format!("'{text}"));
        let text = guarded.as_deref().unwrap_or(text).as_bytes();
        append(out, 2 * text.len() + 1, |room| writer.field(text, room).2);
    }
    append(out, 3, |room| writer.terminator(room).1);
}

/// Has `write` fill up to `most` bytes at the end of `out`. It returns how many it filled.
#[inline]
fn append(out: &mut Vec<u8>, most: usize, write: impl FnOnce(&mut [u8]) -> usize) {
    let start = out.len();
    out.resize(start + most, 0);
    let length = write(&mut out[start..]);
    out.truncate(start + length);
}

/// Whether `text` needs quotes though CSV doesn't ask for them: readers trim cells, and detect other delimiters.
fn misleads_readers(text: &str) -> bool {
    text.trim().len() != text.len() || text.bytes().any(|byte| matches!(byte, b';' | b'\t'))
}

fn could_be_formula(text: &str) -> bool {
    let is_number = || text.ends_with(|last: char| last.is_ascii_digit()) && text.parse::<f64>().is_ok();
    text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']) && !is_number()
}
