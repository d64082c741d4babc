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

use super::pattern::Pattern;
use super::{Block, Head, Layout, Syntax, items};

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
    /// How to read them, if they are lines.
    pub pattern: Option<Pattern>,
    /// Those of the names that the items of a list have themselves, if those are the records.
    pub item_names: Option<Vec<String>>,
    /// What the user should know of the layout.
    pub notes: Vec<String>,
}

/// Fills in the syntax of `layout`, and where the cells and rows of CSV are. With `needs_header`, some row is taken for
/// the header, unless the layout says otherwise. A column's numbers and dates are left until the format picks it.
pub(super) fn complete(layout: &mut Layout, head: &Head<'_>, is_name: IsName<'_>, needs_header: bool) -> Sample {
    let found = layout.implied_syntax().unwrap_or_else(|| syntax(head.text));
    match (*layout.syntax.insert(found), &layout.records) {
        (Syntax::Csv, _) => csv::complete(layout, head.text, is_name, needs_header),
        (Syntax::Lines, _) => {
            Pattern::new(layout.pattern.as_deref()).map(|it| lines(head.text, it)).unwrap_or_default()
        }
        (Syntax::JsonLines | Syntax::Parquet, None) => json::sample(head.text),
        (Syntax::JsonLines | Syntax::Parquet, Some(path)) => Sample {
            item_names: json::sample(&items::of_head(head.text, path, false)).names,
            notes: items::misspelling(head.text, path).into_iter().collect(),
            ..json::sample(&items::of_head(head.text, path, true))
        },
    }
}

fn lines(head: &str, pattern: Pattern) -> Sample {
    let (mut splitter, mut cells, block) = (pattern.splitter(), Vec::new(), Block::new(head, 1));
    let row = |(_, line)| splitter.split(line, &mut cells).then(|| cells.iter().map(|it| it.raw.to_owned()).collect());
    Sample {
        names: Some(pattern.groups().map(|(_, name)| name.to_owned()).collect()),
        rows: block.lines().filter_map(row).collect(),
        first_row: block.lines().next().map_or("", |(_, line)| line).to_owned(),
        pattern: Some(pattern),
        ..Sample::default()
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
