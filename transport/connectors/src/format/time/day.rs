//! The day of times that count from midnight.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use jiff::civil::Date;
use keyweir_state::Decimal;
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::{TimeSettings, TimeUnit};
use crate::ConnectorError;
use crate::format::quote;

/// A session may run past midnight, but not past the next.
pub(super) const MOST_SECONDS: i64 = 2 * 86_400;

/// The day that times of day belong to. It is parsed from a date such as `2012-06-21`, or from `file`, which stands for the
/// first date in each file's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Day(Option<(i16, i8, i8)>);

impl Day {
    fn of(date: Date) -> Self {
        Self(Some((date.year(), date.month(), date.day())))
    }

    pub(super) fn date(self) -> Option<Date> {
        self.0.and_then(|(year, month, day)| Date::new(year, month, day).ok())
    }

    fn of_file(path: &str) -> Option<Self> {
        static DATE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("[12][0-9]{3}(-[0-9]{2}-[0-9]{2}|[0-9]{4})").expect("it is valid"));
        let dates = |part| DATE.find_iter(part).find_map(|found| found.as_str().parse().ok());
        path.rsplit(['/', '\\']).find_map(dates).map(Self::of)
    }
}

impl FromStr for Day {
    type Err = ConnectorError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let wrong = |_| {
            let advice = "write one such as 2012-06-21, or \"file\" to take it from each file's name";
            ConnectorError::invalid(format!("{} is not a date; {advice}", quote(text)))
        };
        if text == "file" { Ok(Self(None)) } else { text.parse().map(Self::of).map_err(wrong) }
    }
}

impl fmt::Display for Day {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.date() {
            Some(date) => date.fmt(formatter),
            None => formatter.write_str("file"),
        }
    }
}

impl TimeSettings {
    /// Settles the day and the unit for the file `name`, whose first times are `sample`.
    pub(in crate::format) fn for_file(
        &self,
        name: &str,
        sample: &[String],
        is_whole: bool,
    ) -> Result<Self, ConnectorError> {
        let Some(day) = self.day else { return Ok(self.clone()) };
        let nameless = || ConnectorError::invalid(format!("the name of {name} has no date such as 2012-06-21"));
        let day = if day.0.is_some() { day } else { Day::of_file(name).ok_or_else(nameless)? };
        let counts = || sample.iter().filter_map(|text| text.trim().parse::<Decimal>().ok());
        let unit = match counts().max().filter(|_| self.unit.is_none() && self.format.is_none()) {
            None => self.unit,
            Some(most) if most < MOST_SECONDS.into() && (is_whole || counts().any(|it| it.scale() > 0)) => {
                Some(TimeUnit::Seconds)
            }
            Some(most) if (MOST_SECONDS.into()..(MOST_SECONDS * 1000).into()).contains(&most) => {
                Some(TimeUnit::Milliseconds)
            }
            Some(most) => {
                return Err(ConnectorError::invalid(format!(
                    "{name}: a time such as {most} doesn't show what it counts since midnight; set {} to s, ms, us or ns",
                    self.options.unit
                )));
            }
        };
        Ok(Self { day: Some(day), unit, ..self.clone() })
    }
}
