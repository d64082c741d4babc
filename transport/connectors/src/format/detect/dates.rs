//! Finds what the first times of a file settle, and one time can't.

use jiff::civil::DateTime;

use crate::ConnectorError;
use crate::format::time::OptionNames;
use crate::format::time::spelling::{self, Date, Spelt};
use crate::format::{DateOrder, TimeSettings, quote};

/// The order in the file `name`, whose first times are `sample`, unless it is `given`. `is_whole` says that the file has no
/// other times. It fails if they could be read in two ways.
pub(in crate::format) fn date_order(
    given: Option<DateOrder>,
    settings: &TimeSettings,
    name: &str,
    sample: &[String],
    is_whole: bool,
) -> Result<DateOrder, ConnectorError> {
    settings.check()?;
    if settings.format.is_some() {
        return Ok(given.unwrap_or(DateOrder::None));
    }
    if settings.unit.is_none()
        && let Some(first) = sample.first()
        && let Some(pattern) = twelve_digit_pattern(first)
        && sample.iter().all(|text| twelve_digit_pattern(text).is_some())
    {
        let (first, OptionNames { unit: unit_option, format: format_option, .. }) = (quote(first), settings.options);
        return Err(ConnectorError::invalid(format!(
            "{name}: {first} could be a date and a time, or milliseconds since 1970; set {format_option} to \
                 \"{pattern}\" with its parts in their order, or {unit_option} to ms"
        )));
    }
    if let Some(order) = given {
        return Ok(order);
    }
    let (mut day_first, mut month_first, mut in_doubt) = (None, None, None);
    for text in sample {
        let Some(Spelt { date: Date::YearLast { first, second, short_year, .. }, .. }) = spelling::parse(text.trim())
        else {
            continue;
        };
        match (first, second) {
            (1..=12, 13..=31) => month_first = month_first.or(Some(text)),
            (13..=31, 1..=12) if !short_year => day_first = day_first.or(Some(text)),
            (1..=31, 1..=12) if first != second || short_year || !is_whole => in_doubt = in_doubt.or(Some(text)),
            _ => {}
        }
    }
    let doubt = match (day_first, month_first, in_doubt) {
        (Some(day), Some(month), _) => format!("{} has the day first and {} the month", quote(day), quote(month)),
        (None, None, Some(text)) => format!("the first rows don't show which is the day in {}", quote(text)),
        (Some(_), None, _) => return Ok(DateOrder::DayFirst),
        (None, Some(_), _) => return Ok(DateOrder::MonthFirst),
        (None, None, None) => return Ok(DateOrder::None),
    };
    let example = in_doubt.or(day_first).map_or("", |text| text.trim());
    Err(ConnectorError::invalid(format!("{name}: {doubt}; {}", settings.suggest_pattern(example))))
}

/// The pattern of a text like `202503131405` or `250313140509`, which has the size of a Unix time too.
fn twelve_digit_pattern(text: &str) -> Option<&'static str> {
    let patterns = [("%Y%m%d%H%M", "19"..="20"), ("%y%m%d%H%M%S", "10"..="39")];
    let start = text.get(..2).filter(|_| text.len() == 12)?;
    let fits = patterns
        .into_iter()
        .find(|(pattern, starts)| starts.contains(&start) && DateTime::strptime(pattern, text).is_ok());
    fits.map(|(pattern, _)| pattern)
}

/// Whether a column's name has a common zone other than UTC, as `Time (UTC+8)` and `Time ET` do.
pub(in crate::format) fn names_zone(name: &str) -> bool {
    const ZONES: [&str; 20] = [
        "ET", "EST", "EDT", "CST", "CDT", "PST", "PDT", "CET", "CEST", "MEZ", "MESZ", "BST", "MSK", "IST", "JST",
        "KST", "HKT", "SGT", "AEST", "AEDT",
    ];

    let mut offsets =
        ["UTC", "GMT"].into_iter().filter_map(|base| name.split_once(base)?.1.trim().strip_prefix(['+', '-']));
    offsets.any(|offset| offset.contains(|digit| ('1'..='9').contains(&digit)))
        || ["Africa/", "America/", "Asia/", "Australia/", "Europe/"].iter().any(|region| name.contains(region))
        || name.split(|character: char| !character.is_alphabetic()).any(|word| ZONES.contains(&word))
}
