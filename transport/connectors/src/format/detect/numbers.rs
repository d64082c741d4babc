//! Finds how a column's numbers are written, and which of its cells are numbers at all.

use std::net::Ipv4Addr;

use crate::format::numbers::{
    self, NumberStyle, has_trailing_zero, plain, reads_with_comma, starts_with_letter, strip_signs,
};
use crate::format::{Layout, NumberFormat};

/// The format of the column whose head has these `cells`, none empty. `file` is the evidence of all the columns.
pub(in crate::format) fn number_format(cells: &[&str], file: Evidence, layout: &Layout) -> NumberFormat {
    let is_mark_stated = layout.decimal_mark.is_some();
    let inferred = || style(Evidence::of_column(cells.iter().copied(), file), file, layout.delimiter == Some(';'));
    let style = layout.decimal_mark.map_or_else(inferred, NumberStyle::stated);
    let numbers: Vec<&str> = cells.iter().copied().filter(|cell| numbers::is_number(cell)).collect();
    let values = cells.iter().filter(|cell| !numbers::is_placeholder(cell)).count();
    let (is_of_numbers, has_mostly_numbers) = (numbers.len() * 10 > values * 9, numbers.len() * 2 > values);

    // Between commas, "1,5" may as well be a list, unless the column is one of numbers.
    let is_formatted = layout.delimiter != Some(',') || is_of_numbers || is_mark_stated && has_mostly_numbers;
    // `CAD 101` is a code, unless it stands among amounts such as `CAD 1.50`.
    let has_currency_first =
        is_formatted && numbers.iter().any(|cell| starts_with_letter(cell) && cell.contains(['$', '.', ',', '\'']));
    // Among words, telephone numbers or cells of one length, `1 234` and `(7)` are labels.
    let length = numbers.first().map_or(0, |first| first.len());
    let is_spaced = is_of_numbers
        && (numbers.iter().any(|cell| cell.len() != length) || is_mark_stated && length <= "999 999".len())
        && !cells.iter().any(|cell| cell.starts_with('+') && cell.contains(' ') && !cell.contains([',', '.']));
    // Among versions or words, `1.10` is not `1.1`.
    let is_of_text = cells.iter().copied().any(is_version)
        || !is_of_numbers
            && numbers.len() < values
            && (!has_mostly_numbers || cells.iter().copied().any(has_trailing_zero));
    let is_verbatim = is_of_text && style.has_decimal_point();
    NumberFormat { style, is_formatted, has_currency_first, is_spaced, is_verbatim }
}

/// The style that a column's `own` cells show, or else all of a `file`'s, which may be separated by semicolons.
fn style(own: Evidence, file: Evidence, semicolons: bool) -> NumberStyle {
    let evidence = if own.shows_mark() { own } else { file };
    match (evidence.point, evidence.comma) {
        (false, true) if own.shows_mark() => NumberStyle::COMMA,
        (false, true) => NumberStyle::LIKELY_COMMA,
        (true, false) if !semicolons || evidence.grouping_commas => NumberStyle::POINT,
        (true, false) if own.point => NumberStyle::PLAIN,
        (false, false) if semicolons => NumberStyle::EITHER,
        (false, false) if !evidence.grouping_points => NumberStyle::PLAIN,
        _ => NumberStyle::LIKELY_POINT,
    }
}

/// Which marks some cells prove to be decimal marks.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::format) struct Evidence {
    point: bool,
    comma: bool,
    /// Some number has commas that can only be thousands separators.
    grouping_commas: bool,
    /// Some cell is like `1.234.567`. So are versions and part numbers, so alone it proves nothing.
    grouping_points: bool,
}

impl Evidence {
    pub fn of<'a>(cells: impl Iterator<Item = &'a str>) -> Self {
        let mut evidence = Self::default();
        for cell in cells.filter(|cell| cell.contains([',', '.']) && !is_month(cell)) {
            let digits = strip_signs(cell).digits;
            let (as_point, as_comma) = (plain(digits, '.').is_some(), plain(digits, ',').is_some());
            evidence.point |= as_point && !as_comma;
            evidence.comma |= as_comma && !as_point && cell.contains(',');
            evidence.grouping_commas |= as_point && !as_comma && cell.contains(',');
            evidence.grouping_points |=
                as_comma && !as_point && !cell.contains(',') && cell.parse::<Ipv4Addr>().is_err();
        }
        evidence
    }

    /// As [`Evidence::of`], for one column of a `file`. Unless that has decimal points, `1.234.567` shows what the point of
    /// a `1.234` beside it is.
    fn of_column<'a>(mut cells: impl Iterator<Item = &'a str> + Clone, file: Self) -> Self {
        let mut evidence = Self::of(cells.clone());
        let has_lone_point = |cell: &str| cell.matches('.').count() == 1 && reads_with_comma(cell);
        evidence.comma |= evidence.grouping_points && !file.point && cells.any(has_lone_point);
        evidence
    }

    fn shows_mark(self) -> bool {
        self.point || self.comma
    }
}

/// Whether `text` is like `03.2025`.
fn is_month(text: &str) -> bool {
    text.split_once('.').is_some_and(|(month, year)| {
        month.len() == 2 && matches!((month.parse::<u8>(), year.parse::<u16>()), (Ok(1..=12), Ok(1900..=2099)))
    })
}

/// Whether `text` is like `2.0.1`.
fn is_version(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.split('.').count() > 2 && text.split('.').all(is_digits) && !numbers::is_number(text)
}
