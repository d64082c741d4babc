//! Everything that is guessed from a file's head. Each guess fills in a setting that its [`Layout`] lacks, so with a
//! layout that was logged none is made. What reads records uses nothing from here.

mod csv;
mod dates;
mod delimiter;
mod header;
mod json;
mod numbers;

#[cfg(feature = "file")]
pub(crate) use csv::lacks_header;
pub(super) use dates::{date_order, names_zone};
pub(super) use json::MAX_JSON_NAMES;
#[cfg(feature = "file")]
pub(crate) use json::is_json_array;
pub(super) use numbers::{Evidence, number_format};

use super::{Block, Head, Layout, Syntax};

/// Says whether a cell is a name that the format expects, which helps to tell a header from the titles above it.
pub(super) type IsName<'a> = &'a dyn Fn(&str) -> bool;

/// What a head shows, read by its layout.
#[derive(Default)]
pub(super) struct Sample {
    /// The names of CSV's columns, or the fields of the JSON records.
    pub names: Option<Vec<String>>,
    /// The well-formed records.
    pub rows: Vec<Vec<String>>,
    /// The header, or else the first record, as it was written.
    pub first_row: String,
    /// How to read the rows, if it is CSV.
    pub dialect: Option<super::csv::Dialect>,
    /// What the user should know of the layout.
    pub notes: Vec<String>,
}

/// Fills in the syntax of `layout`, and where the cells and rows of CSV are. With `needs_header`, some row is taken for
/// the header, unless the layout says otherwise. A column's numbers and dates are left until the format picks it.
pub(super) fn complete(layout: &mut Layout, head: &Head<'_>, is_name: IsName<'_>, needs_header: bool) -> Sample {
    let is_csv = layout.csv_key().is_some();
    match *layout.syntax.get_or_insert_with(|| if is_csv { Syntax::Csv } else { syntax(head.text) }) {
        Syntax::JsonLines => json::sample(head.text),
        Syntax::Csv => csv::complete(layout, head.text, is_name, needs_header),
    }
}

/// JSON Lines if the first line, or half of the first few, start as objects do.
fn syntax(text: &str) -> Syntax {
    let starts: Vec<bool> =
        Block::new(text, 1).lines().take(50).map(|(_, line)| line.trim_start().starts_with('{')).collect();
    let objects = starts.iter().filter(|&&is_object| is_object).count();
    if objects > 0 && (starts[0] || objects * 2 >= starts.len()) { Syntax::JsonLines } else { Syntax::Csv }
}

/// The line end that is the more common in `start`.
#[cfg(feature = "file")]
pub(crate) fn line_ends(start: &[u8]) -> super::LineEnds {
    use memchr::{memchr_iter, memmem};

    let lone_returns = memchr_iter(b'\r', start).count() - memmem::find_iter(start, b"\r\n").count();
    if lone_returns > memchr_iter(b'\n', start).count() { super::LineEnds::Cr } else { super::LineEnds::Lf }
}

/// Whether two names differ only in case, spaces and underscores.
pub(super) fn loosely_equal(left: &str, right: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|&character| !character.is_whitespace() && character != '_').flat_map(char::to_lowercase)
    }
    letters(left).eq(letters(right))
}
