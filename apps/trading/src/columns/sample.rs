//! What the first rows of a file look like, column by column. These are rough looks, which only choose among columns.

/// Enough rows to outvote a few damaged ones.
const ROWS: usize = 100;

pub(super) struct Sample<'a> {
    rows: &'a [Vec<String>],
}

impl<'a> Sample<'a> {
    pub fn new(rows: &'a [Vec<String>]) -> Self {
        Self { rows: &rows[..rows.len().min(ROWS)] }
    }

    /// The number of columns, less any empty ones at the end.
    pub fn width(&self) -> usize {
        let used = |row: &Vec<String>| row.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        self.rows.iter().map(used).max().unwrap_or(0)
    }

    fn cells(&self, column: usize) -> impl Iterator<Item = &'a str> + use<'a> {
        self.rows.iter().filter_map(move |row| row.get(column)).map(|cell| cell.trim()).filter(|cell| !cell.is_empty())
    }

    /// Whether at least half of a column's values pass `test`. With no rows at all, nothing speaks against it.
    pub fn mostly(&self, column: usize, test: fn(&str) -> bool) -> bool {
        let passed = self.cells(column).filter(|cell| test(cell)).count();
        self.rows.is_empty() || passed > 0 && passed * 2 >= self.cells(column).count()
    }

    pub fn are_equal(&self, left: usize, right: usize) -> bool {
        self.cells(left).eq(self.cells(right))
    }

    /// Whether a column holds something other than a side, a kind of message or a flag.
    pub fn could_be_symbols(&self, column: usize) -> bool {
        self.rows.is_empty() || self.cells(column).any(|cell| !is_side(cell) && !is_flag(cell) && cell != "t")
    }
}

fn is_any_of(cell: &str, words: &[&str]) -> bool {
    words.iter().any(|word| cell.eq_ignore_ascii_case(word))
}

pub(super) fn is_side(cell: &str) -> bool {
    matches!(cell, "b" | "s") || is_any_of(cell, &["buy", "sell", "bid", "ask"])
}

pub(super) fn is_flag(cell: &str) -> bool {
    is_any_of(cell, &["true", "false"])
}

pub(super) fn is_integer(cell: &str) -> bool {
    cell.strip_prefix('-').unwrap_or(cell).bytes().all(|byte| byte.is_ascii_digit())
}

pub(super) fn is_number(cell: &str) -> bool {
    let is_foreign = |character: char| {
        character.is_alphabetic() && !matches!(character, 'e' | 'E') || matches!(character, ':' | '/' | '[')
    };
    cell.contains(|character: char| character.is_ascii_digit()) && !cell.contains(is_foreign)
}

pub(super) fn is_word(cell: &str) -> bool {
    !is_number(cell)
}

pub(super) fn is_unix_time(cell: &str) -> bool {
    let is_grouped = parts(cell) >= 3
        && cell.split(|character: char| !character.is_ascii_digit()).skip(1).all(|group| group.len() == 3);
    let plain = if is_grouped {
        cell.replace(|character: char| !character.is_ascii_digit(), "")
    } else {
        cell.replace(',', ".")
    };
    plain.parse::<f64>().is_ok_and(|number| (1e8..1e19).contains(&number))
}

/// How many runs of digits or of letters there are: three in a date, and more with a time of day.
fn parts(cell: &str) -> usize {
    cell.split(|character: char| !character.is_alphanumeric()).filter(|part| !part.is_empty()).count()
}

pub(super) fn is_instant(cell: &str) -> bool {
    let starts_compact = cell.len() > 12 && cell.bytes().take(8).all(|byte| byte.is_ascii_digit());
    is_unix_time(cell) || starts_compact || parts(cell) >= 3 && !has_clock_colons(cell)
}

/// A date with no time of day, or with midnight in its place.
pub(super) fn is_day(cell: &str) -> bool {
    let is_midnight = |clock: &str| clock == "12:00:00 AM" || clock.bytes().all(|byte| b"0:.".contains(&byte));
    let cell = cell.split_once([' ', 'T']).filter(|(_, clock)| is_midnight(clock)).map_or(cell, |(day, _)| day);
    matches!(cell.len(), 5 | 6 | 8) && is_integer(cell) || parts(cell) == 3 && !cell.contains(':')
}

pub(super) fn has_clock_colons(cell: &str) -> bool {
    cell.split_once(':').is_some_and(|(hour, _)| matches!(hour.len(), 1 | 2) && is_integer(hour))
}

pub(super) fn is_time_of_day(cell: &str) -> bool {
    let whole = cell.split(['.', ',']).next().unwrap_or(cell);
    has_clock_colons(cell) || whole.len() <= 9 && is_integer(whole)
}
