//! The setting that says how one column's numbers are written.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::numbers::NumberStyle;
use super::quote;
use crate::ConnectorError;

const STYLES: [(&str, NumberStyle); 6] = [
    ("point", NumberStyle::POINT),
    ("comma", NumberStyle::COMMA),
    ("plain", NumberStyle::PLAIN),
    ("likely-point", NumberStyle::LIKELY_POINT),
    ("likely-comma", NumberStyle::LIKELY_COMMA),
    ("either", NumberStyle::EITHER),
];

/// How the numbers of one CSV column are written. It is parsed from a few words, such as `comma formatted`.
///
/// The first word says what a lone mark before three digits is:
///
/// | Word | `1.234` | `1,234` |
/// |---|---|---|
/// | `point` | a fraction | thousands |
/// | `comma` | thousands | a fraction |
/// | `plain` | a fraction | in doubt |
/// | `likely-point` | a fraction, with a warning | in doubt |
/// | `likely-comma` | thousands, with a warning | a fraction |
/// | `either` | a fraction, with a warning | a fraction, with a warning |
///
/// The others are for job files, whose fields have no type. With `formatted`, cells such as `1,5` and `$7` are numbers.
/// So are `CAD 1.50` with `currency-first` as well, and `1 234` and `(7)` with `spaced`. With `verbatim`, `1.10` is text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NumberFormat {
    pub(super) style: NumberStyle,
    pub(super) is_formatted: bool,
    pub(super) has_currency_first: bool,
    pub(super) is_spaced: bool,
    pub(super) is_verbatim: bool,
}

impl NumberFormat {
    /// Numbers as JSON has them.
    pub(super) const PLAIN: Self = Self {
        style: NumberStyle::PLAIN,
        is_formatted: false,
        has_currency_first: false,
        is_spaced: false,
        is_verbatim: false,
    };

    fn flags(&mut self) -> [(&'static str, &mut bool); 4] {
        [
            ("formatted", &mut self.is_formatted),
            ("currency-first", &mut self.has_currency_first),
            ("spaced", &mut self.is_spaced),
            ("verbatim", &mut self.is_verbatim),
        ]
    }
}

impl FromStr for NumberFormat {
    type Err = ConnectorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let wrong = || {
            ConnectorError::invalid(format!(
                "{} is not a way to write numbers; start with one of {}, and add any of {}",
                quote(text),
                STYLES.map(|(name, _)| name).join(", "),
                { Self::PLAIN }.flags().map(|(name, _)| name).join(", ")
            ))
        };
        let mut words = text.split_whitespace();
        let first = words.next().ok_or_else(wrong)?;
        let (_, style) = STYLES.into_iter().find(|(name, _)| *name == first).ok_or_else(wrong)?;
        let mut format = Self { style, ..Self::PLAIN };
        for word in words {
            let (_, flag) = format.flags().into_iter().find(|(name, _)| *name == word).ok_or_else(wrong)?;
            *flag = true;
        }
        Ok(format)
    }
}

impl fmt::Display for NumberFormat {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut format = *self;
        let style = STYLES.into_iter().filter(|(_, style)| *style == self.style).map(|(name, _)| name);
        let flags = format.flags().into_iter().filter(|(_, is_set)| **is_set).map(|(name, _)| name);
        formatter.write_str(&style.chain(flags).collect::<Vec<_>>().join(" "))
    }
}
