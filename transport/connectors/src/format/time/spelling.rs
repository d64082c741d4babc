//! The ways in which vendors and spreadsheets spell a date and a time of day.

use jiff::civil::Time;
use jiff::tz::Offset;

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// The parts of a date, which may not be a real one.
#[derive(Clone, Copy)]
pub(in crate::format) enum Date {
    Known {
        year: i16,
        month: i8,
        day: i8,
    },
    /// Day and month in either order. With a `short_year` of two digits, the year may even be what comes first.
    YearLast {
        first: i8,
        second: i8,
        year: i16,
        short_year: bool,
    },
}

#[derive(Clone, Copy)]
pub(in crate::format) struct Spelt {
    pub date: Date,
    pub time: Time,
    pub offset: Option<Offset>,
}

/// Reads a date, then perhaps a time of day, then perhaps an offset. Nothing else may follow.
pub(in crate::format) fn parse(text: &str) -> Option<Spelt> {
    let mut reader = Lexer(text.as_bytes());
    let (date, time) = if let Some((date, [hour, minute, second])) = reader.usual_start() {
        (date, reader.end_of_time(hour, minute, Some(second), &[])?)
    } else {
        let (date, is_compact) = reader.date()?;
        if reader.0.is_empty() {
            return Some(Spelt { date, time: Time::midnight(), offset: None });
        }
        let has_mark = reader.eat(b"TtD_-,:@;");
        if !reader.spaces() && !has_mark && !is_compact {
            return None;
        }
        (date, reader.time()?)
    };
    reader.spaces();
    let offset = if reader.0.is_empty() { None } else { Some(reader.offset()?) };
    reader.0.is_empty().then_some(Spelt { date, time, offset })
}

/// Patterns for a date that ends with its year: with the day first, and with the month first.
pub(in crate::format) fn patterns_like(text: &str) -> (String, String) {
    let mark = text.chars().find(|character| !character.is_ascii_digit()).unwrap_or('/');
    let short_year = matches!(parse(text), Some(Spelt { date: Date::YearLast { short_year: true, .. }, .. }));
    let year = if short_year { "%y" } else { "%Y" };
    let clock = text.split_once(' ').map_or("", |(_, clock)| clock);
    let half_day = clock.to_ascii_lowercase().ends_with('m');
    let (hour, half) = if half_day { ("%I", " %p") } else { ("%H", "") };
    let fraction = if clock.contains('.') { "%.f" } else { "" };
    let time = match clock.matches(':').count() {
        _ if clock.is_empty() => String::new(),
        0 => " %H%M%S".to_owned(),
        1 => format!(" {hour}:%M{half}"),
        _ => format!(" {hour}:%M:%S{fraction}{half}"),
    };
    (format!("%d{mark}%m{mark}{year}{time}"), format!("%m{mark}%d{mark}{year}{time}"))
}

fn value(digits: &[u8]) -> i32 {
    digits.iter().take(9).fold(0, |value, digit| value * 10 + i32::from(digit - b'0'))
}

/// The value of one or two digits.
fn small(digits: &[u8]) -> Option<i8> {
    matches!(digits.len(), 1 | 2).then(|| value(digits) as i8)
}

fn year(digits: &[u8]) -> Option<i16> {
    let year = value(digits) as i16;
    match digits.len() {
        4 => Some(year),
        // The same turn of the century as strftime's `%y`.
        2 => Some(year + if year < 69 { 2000 } else { 1900 }),
        _ => None,
    }
}

fn nanoseconds(fraction: &[u8]) -> i32 {
    value(fraction) * 10_i32.pow(9_u32.saturating_sub(fraction.len() as u32))
}

/// What is left of the text.
struct Lexer<'a>(&'a [u8]);

impl<'a> Lexer<'a> {
    fn take_while(&mut self, wanted: impl Fn(&u8) -> bool) -> &'a [u8] {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|byte| wanted(byte)).count());
        taken
    }

    fn digits(&mut self) -> &'a [u8] {
        self.take_while(u8::is_ascii_digit)
    }

    fn eat(&mut self, any_of: &[u8]) -> bool {
        let found = self.0.first().is_some_and(|next| any_of.contains(next));
        self.0 = &self.0[usize::from(found)..];
        found
    }

    fn word(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|next| next.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    fn spaces(&mut self) -> bool {
        let before = self.0.len();
        while self.eat(b" ") || self.0.first().is_some_and(|next| !next.is_ascii()) && self.no_break_space() {}
        self.0.len() < before
    }

    fn no_break_space(&mut self) -> bool {
        self.word("\u{a0}") || self.word("\u{202f}")
    }

    /// Which of `names` comes next, in full or cut to three letters or more, counted from 1.
    fn name(&mut self, names: &[&str]) -> Option<i8> {
        let mut ahead = Self(self.0);
        let word = ahead.take_while(u8::is_ascii_alphabetic);
        if word.len() < 3 {
            return None;
        }
        let starts =
            |name: &&str| name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let index = names.iter().position(starts)?;
        self.0 = ahead.0;
        self.gap();
        Some(index as i8 + 1)
    }

    /// Passes what stands between the parts of a date that has a month's name.
    fn gap(&mut self) {
        self.eat(b".,-/");
        self.spaces();
    }

    /// The date, the hour, the minute and the second of `2025-03-01T09:30:00`, which is how most files spell them.
    #[inline]
    fn usual_start(&mut self) -> Option<(Date, [i8; 3])> {
        let (start, rest) = self.0.split_first_chunk::<19>()?;
        let pairs = [0, 2, 5, 8, 11, 14, 17].map(|at| [start[at], start[at + 1]].map(|digit| digit.wrapping_sub(b'0')));
        let has_marks = matches!([4, 7, 10, 13, 16].map(|at| start[at]), [b'-', b'-', b'T' | b' ', b':', b':']);
        if !has_marks
            || pairs.as_flattened().iter().any(|digit| *digit > 9)
            || rest.first().is_some_and(u8::is_ascii_digit)
        {
            return None;
        }
        let [century, year, month, day, clock @ ..] = pairs.map(|[tens, ones]| (tens * 10 + ones) as i8);
        self.0 = rest;
        Some((Date::Known { year: i16::from(century) * 100 + i16::from(year), month, day }, clock))
    }

    /// A date, and whether it is eight digits that a time may follow at once.
    fn date(&mut self) -> Option<(Date, bool)> {
        self.name(&WEEKDAYS);
        if let Some(month) = self.name(&MONTHS) {
            let day = small(self.digits())?;
            self.gap();
            return Some((Date::Known { year: year(self.digits())?, month, day }, false));
        }
        let whole = self.0;
        let first = self.digits();
        if matches!(first.len(), 8 | 14 | 17) {
            self.0 = &whole[8..];
            let (year, month, day) = (year(&first[..4])?, small(&first[4..6])?, small(&first[6..8])?);
            return Some((Date::Known { year, month, day }, true));
        }
        let mark = *self.0.first()?;
        self.gap();
        let date = if let Some(month) = self.name(&MONTHS) {
            let last = self.digits();
            let (year_digits, day) = if first.len() == 4 { (first, last) } else { (last, first) };
            Date::Known { year: year(year_digits)?, month, day: small(day)? }
        } else {
            let second = small(self.digits())?;
            if !matches!(mark, b'-' | b'/' | b'.') || !self.eat(&[mark]) {
                return None;
            }
            self.spaces();
            let last = self.digits();
            match first.len() {
                4 => Date::Known { year: year(first)?, month: second, day: small(last)? },
                _ => Date::YearLast { first: small(first)?, second, year: year(last)?, short_year: last.len() == 2 },
            }
        };
        Some((date, false))
    }

    fn time(&mut self) -> Option<Time> {
        let first = self.digits();
        let (hour, minute, second, fraction): (_, _, _, &[u8]) = match first.len() {
            4 => (small(&first[..2])?, small(&first[2..])?, None, &[]),
            6 | 9 | 12 | 15 => (small(&first[..2])?, small(&first[2..4])?, small(&first[4..6]), &first[6..]),
            _ => {
                let mark = [*self.0.first().filter(|mark| b":.-".contains(mark))?];
                self.eat(&mark);
                let minute = self.digits();
                let second = if self.eat(&mark) { Some(small(self.digits())?) } else { None };
                // `10.5` after a date is more likely a fraction of an hour than five past ten.
                if mark != *b":" && second.is_none() {
                    return None;
                }
                (small(first)?, small(minute)?, second, &[])
            }
        };
        self.end_of_time(hour, minute, second, fraction)
    }

    /// Reads a fraction, unless it has one, and the half of the day.
    #[inline]
    fn end_of_time(
        &mut self,
        mut hour: i8,
        minute: i8,
        mut second: Option<i8>,
        mut fraction: &'a [u8],
    ) -> Option<Time> {
        if second.is_some() && fraction.is_empty() {
            let after_colon = self.0.starts_with(b":");
            if self.eat(b".,:") {
                fraction = self.digits();
                // After a colon comes a count of milliseconds, which is a fraction only with all its digits.
                if fraction.is_empty() || after_colon && !fraction.len().is_multiple_of(3) {
                    return None;
                }
            }
        }
        self.spaces();
        let afternoon = self.word("pm");
        if afternoon || self.word("am") {
            hour = (1..=12).contains(&hour).then_some(hour % 12 + if afternoon { 12 } else { 0 })?;
        }
        // Unix time has no leap seconds.
        second = second.map(|second| if second == 60 { 59 } else { second });
        Time::new(hour, minute, second.unwrap_or(0), nanoseconds(fraction)).ok()
    }

    fn offset(&mut self) -> Option<Offset> {
        let is_utc = self.eat(b"Zz") || self.word("utc") || self.word("gmt");
        let is_behind = self.0.starts_with(b"-");
        let mut offset = is_utc.then_some(Offset::UTC);
        if self.eat(b"+-") {
            let digits = self.digits();
            let (hours, minutes) = match digits.len() {
                4 => digits.split_at(2),
                _ if self.eat(b":") => (digits, self.digits()),
                _ => (digits, &b"0"[..]),
            };
            let minutes = small(minutes).filter(|&minutes| minutes < 60)?;
            let seconds = i32::from(small(hours)?) * 3600 + i32::from(minutes) * 60;
            offset = Offset::from_seconds(if is_behind { -seconds } else { seconds }).ok();
        }
        // The offset settles the instant, so a zone's name after it, as Go and Java write one, adds nothing.
        self.spaces();
        if self.eat(b"[") {
            self.take_while(|&byte| byte != b']');
            self.eat(b"]").then_some(())?;
        } else if !is_utc {
            self.take_while(u8::is_ascii_uppercase);
        }
        offset
    }
}
