//! Numbers as people write them: with decimal commas, grouped digits, currency signs and brackets.

use std::fmt;
use std::str::FromStr;

use keyweir_state::Decimal;
use serde::{Deserialize, Serialize};

use super::quote;
use crate::ConnectorError;

/// What stands before the fraction of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DecimalMark {
    /// `1,234.5`
    Point,
    /// `1.234,5`
    Comma,
}

impl FromStr for DecimalMark {
    type Err = ConnectorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "point" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err(ConnectorError::invalid(format!("{} is not a decimal mark; use point or comma", quote(text)))),
        }
    }
}

impl fmt::Display for DecimalMark {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if *self == Self::Point { "point" } else { "comma" })
    }
}

/// What a lone mark means in `1,234` or `1.234`, which read well either way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Meaning {
    Fraction,
    /// A fraction for want of evidence, which draws a warning.
    Guessed,
    Thousands,
    /// Thousands, as only other columns show, which draws a warning.
    Borrowed,
    InDoubt,
}

/// How a column's numbers are written. Every spelling that has only one reading is read, whatever the style.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct NumberStyle {
    point: Meaning,
    comma: Meaning,
}

/// Why text gave no number.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum NumberError {
    NotANumber,
    InDoubt,
    /// It has too many digits.
    Unfit(String),
}

impl fmt::Display for NumberError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotANumber => formatter.write_str("is not a number"),
            Self::InDoubt => formatter.write_str("could have a decimal mark or a thousands separator"),
            Self::Unfit(cause) => write!(formatter, "can't be kept exactly: {cause}"),
        }
    }
}

impl NumberStyle {
    pub const POINT: Self = Self { point: Meaning::Fraction, comma: Meaning::Thousands };
    /// A point is a decimal point, as it always is in JSON, but nothing says what a comma is.
    pub const PLAIN: Self = Self { point: Meaning::Fraction, comma: Meaning::InDoubt };
    pub const COMMA: Self = Self { point: Meaning::Thousands, comma: Meaning::Fraction };
    pub const LIKELY_POINT: Self = Self { point: Meaning::Guessed, comma: Meaning::InDoubt };
    pub const LIKELY_COMMA: Self = Self { point: Meaning::Borrowed, comma: Meaning::Fraction };
    pub const EITHER: Self = Self { point: Meaning::Guessed, comma: Meaning::Guessed };

    pub fn stated(mark: DecimalMark) -> Self {
        if mark == DecimalMark::Point { Self::POINT } else { Self::COMMA }
    }

    /// Whether `text` is read as a fraction for want of any evidence, though it may have a thousands separator.
    pub fn guesses(self, text: &str) -> bool {
        let has_guessed_mark = text.contains('.') && self.point == Meaning::Guessed
            || text.contains(',') && self.comma == Meaning::Guessed;
        has_guessed_mark && Self::POINT.parse(text) != Self::COMMA.parse(text)
    }

    pub fn may_guess(self) -> bool {
        self.point == Meaning::Guessed
    }

    /// Whether a number with a point can go straight to [`Decimal`]'s own parser.
    #[inline]
    pub fn has_decimal_point(self) -> bool {
        !matches!(self.point, Meaning::Thousands | Meaning::Borrowed)
    }

    #[inline(always)]
    pub fn parse(self, text: &str) -> Result<Decimal, NumberError> {
        if self.has_decimal_point()
            && let Ok(number) = Decimal::parse_bytes(text.as_bytes())
        {
            return Ok(number);
        }
        self.parse_written(text)
    }

    #[inline(never)]
    fn parse_written(self, text: &str) -> Result<Decimal, NumberError> {
        let text: String = text.chars().map(narrow).collect();
        // So a spreadsheet's accounting format shows zero.
        if bare(&text) == "-" && has_currency(&text) {
            return Ok(Decimal::ZERO);
        }
        let Unsigned { digits, is_negative } = strip_signs(&text);
        let spelling = match (plain(digits, '.'), plain(digits, ',')) {
            (Some(as_point), Some(as_comma)) if as_point != as_comma => {
                let has_comma = digits.contains(',');
                match (if has_comma { self.comma } else { self.point }, has_comma) {
                    (Meaning::InDoubt, _) => return Err(NumberError::InDoubt),
                    (Meaning::Fraction | Meaning::Guessed, true) | (Meaning::Thousands | Meaning::Borrowed, false) => {
                        as_comma
                    }
                    _ => as_point,
                }
            }
            (as_point, as_comma) => as_point.or(as_comma).ok_or(NumberError::NotANumber)?,
        };
        let number =
            Decimal::parse_bytes(spelling.as_bytes()).map_err(|error| NumberError::Unfit(error.to_string()))?;
        Ok(if is_negative { -number } else { number })
    }
}

/// Whether `text` is a number in any style.
pub(super) fn is_number(text: &str) -> bool {
    NumberStyle::POINT.parse(text) != Err(NumberError::NotANumber)
}

/// Whether `text` is a number if its decimal mark is a comma.
pub(super) fn reads_with_comma(text: &str) -> bool {
    plain(strip_signs(text).digits, ',').is_some()
}

/// Whether `text` is like `1.10`.
pub(super) fn has_trailing_zero(text: &str) -> bool {
    text.ends_with('0') && text.contains('.') && super::json::is_number(text)
}

pub(super) fn starts_with_letter(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphabetic())
}

/// Whether `text` stands in place of a number, and so says nothing against the rest of its column.
pub(super) fn is_placeholder(text: &str) -> bool {
    const PLACEHOLDERS: [&str; 13] =
        ["-", "--", "\u{2013}", "\u{2014}", "?", "n/a", "#n/a", "na", "nan", "null", "none", "#div/0!", "#value!"];

    PLACEHOLDERS.iter().any(|blank| text.eq_ignore_ascii_case(blank))
}

/// The ASCII character for a full-width one, which East Asian keyboards type.
fn narrow(character: char) -> char {
    match character {
        '\u{ff01}'..='\u{ff5e}' => char::from_u32(u32::from(character) - 0xfee0).unwrap_or(character),
        other => other,
    }
}

/// Whether a currency is named at either end of `text`.
pub(super) fn has_currency(text: &str) -> bool {
    text.contains(is_currency_sign) || bare(text) != text.trim()
}

fn is_currency_sign(sign: char) -> bool {
    matches!(sign, '$' | '£' | '¥' | '฿' | '円' | '元' | '\u{20a0}'..='\u{20c0}')
}

/// Takes off spaces and a currency. A word needs a space beside it, since `RM5` is as likely an id.
fn bare(text: &str) -> &str {
    const WORDS: [&str; 27] = [
        "kr", "kr.", "zł", "Kč", "Ft", "lei", "Fr.", "Rs", "Rs.", "RM", "USD", "EUR", "GBP", "JPY", "CHF", "CAD",
        "AUD", "CNY", "HKD", "INR", "BRL", "SEK", "NOK", "DKK", "PLN", "CZK", "HUF",
    ];

    let mut text = text.trim();
    if let Some((country @ ("R" | "US" | "A" | "AU" | "C" | "CA" | "HK" | "MX" | "NT" | "NZ" | "S"), _)) =
        text.split_once('$')
    {
        text = &text[country.len()..];
    } else if let Some((_, rest)) = text.split_once(char::is_whitespace).filter(|(word, _)| WORDS.contains(word)) {
        text = rest;
    } else if let Some((rest, _)) = text.rsplit_once(char::is_whitespace).filter(|(_, word)| WORDS.contains(word)) {
        text = rest;
    }
    text.trim_matches(|sign: char| sign.is_whitespace() || is_currency_sign(sign))
}

/// A number without its spaces, its currency and any kind of minus sign.
pub(super) struct Unsigned<'a> {
    pub digits: &'a str,
    pub is_negative: bool,
}

pub(super) fn strip_signs(text: &str) -> Unsigned<'_> {
    let text = bare(text);
    // The dash of `12,-` stands for no cents.
    let text = Some(text.trim_end_matches(['-', '\u{2013}', '\u{2014}']))
        .filter(|it| it.ends_with([',', '.']))
        .unwrap_or(text);
    let in_brackets = || text.strip_prefix('(')?.strip_suffix(')');
    match text.strip_prefix(['-', '\u{2212}']).or_else(|| text.strip_suffix('-')).or_else(in_brackets) {
        Some(digits) => Unsigned { digits: bare(digits), is_negative: true },
        None => Unsigned { digits: bare(text.strip_prefix('+').unwrap_or(text)), is_negative: false },
    }
}

/// `text` in plain spelling, if it is an unsigned number whose decimal mark is `mark`.
pub(super) fn plain(text: &str, mark: char) -> Option<String> {
    let all_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once(mark).unwrap_or((mantissa, ""));
    let exponent_digits = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    if whole.len() + fraction.len() == 0 || exponent_digits.is_empty() {
        return None;
    }
    if !all_digits(fraction) || !all_digits(exponent_digits) {
        return None;
    }
    let whole = if all_digits(whole) { whole.to_owned() } else { ungroup(whole)? };
    let point = if fraction.is_empty() { "" } else { "." };
    Some(format!("0{whole}{point}{fraction}e{exponent}"))
}

/// The digits of `1,234,567`, or of India's `12,34,567`.
fn ungroup(whole: &str) -> Option<String> {
    let separator = whole.chars().find(|character| !character.is_ascii_digit())?;
    if !matches!(separator, ',' | '.' | '\'' | '\u{2019}' | ' ' | '\u{a0}' | '\u{202f}' | '\u{2009}') {
        return None;
    }
    let groups: Vec<&str> = whole.split(separator).take(20).collect();
    let [first, middle @ .., last] = groups.as_slice() else { return None };
    let sized = |size| middle.iter().all(|group| group.len() == size);
    let is_regular = (1..=3).contains(&first.len())
        && !first.starts_with('0')
        && last.len() == 3
        && (sized(3) || separator == ',' && sized(2));
    let digits = whole.replace(separator, "");
    (is_regular && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(digits)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::Layout;
    use crate::format::detect::{Evidence, number_format};

    fn read(cells: &[&str], semicolons: bool, text: &str) -> Result<String, NumberError> {
        let delimiter = Some(if semicolons { ';' } else { ',' });
        let layout = Layout { delimiter, ..Layout::default() };
        let style = number_format(cells, Evidence::default(), &layout).style;
        style.parse(text).map(|number| number.to_string())
    }

    #[test]
    fn a_spelling_with_one_reading_needs_no_evidence() {
        for (text, value) in [
            ("1,5", "1.5"),
            ("0,125", "0.125"),
            ("1.234,5", "1234.5"),
            ("1,234.5", "1234.5"),
            ("1,234,567", "1234567"),
            ("12,34,567.5", "1234567.5"),
            ("1\u{a0}234,5 €", "1234.5"),
            ("1'234.5", "1234.5"),
            ("-$7.25", "-7.25"),
            ("R$ 7,25", "7.25"),
            ("Fr. 25.-", "25"),
            ("1.200,\u{2013} €", "1200"),
            ("-12,--", "-12"),
            ("$ -", "0"),
            ("-US$7.25", "-7.25"),
            ("1 234,5\u{a0}kr", "1234.5"),
            ("CHF 1'234.50", "1234.5"),
            ("(7.25)", "-7.25"),
            ("7.25-", "-7.25"),
            ("\u{2212}3", "-3"),
            ("1,5E-3", "0.0015"),
            ("４２．８５", "42.85"),
        ] {
            assert_eq!(read(&[], false, text).as_deref(), Ok(value), "{text}");
        }
    }

    #[test]
    fn the_rest_of_the_column_settles_a_lone_mark() {
        assert_eq!(read(&["2.5"], false, "1,234").as_deref(), Ok("1234"));
        assert_eq!(read(&["2,5"], false, "1,234").as_deref(), Ok("1.234"));
        assert_eq!(read(&["2,5"], true, "1.234").as_deref(), Ok("1234"));
        assert_eq!(read(&[], true, "1,234").as_deref(), Ok("1.234"));
        assert_eq!(read(&[], true, "1.234").as_deref(), Ok("1.234"));
        assert_eq!(read(&[], false, "1,234"), Err(NumberError::InDoubt));
        assert_eq!(read(&["2.5"], true, "1,234"), Err(NumberError::InDoubt));
    }

    #[test]
    fn other_text_is_no_number() {
        for text in
            ["", "-", ".", "n/a", "NaN", "inf", "1 2", "1,2,3", "03.04.2025", "5%", "1e", "--1", "0x10", "RM5", "5 kg"]
        {
            assert_eq!(read(&[], false, text), Err(NumberError::NotANumber), "{text}");
        }
    }
}
