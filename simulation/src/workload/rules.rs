//! A rule of every kind: as a program writes it, as a job file does, and when it must fire.

use std::time::Duration;

use keyweir::rules::{Measure, Rule};

use super::input::{Event, MS};
use super::naive::ModelRow;

/// Each rule is named by a letter, and the text of some rules is their letters, in this order.
pub const ALL_RULES: &str = "tusqab";
const DAY: i64 = 86_400_000 * MS;

pub fn typed(name: char) -> Result<Rule<Event>, String> {
    let (count, sum, ms) = ([Measure::count()], [Measure::sum(|event: &Event| event.value)], Duration::from_millis);
    let above = |limit| move |event: &Event| event.value > limit;
    let below = |limit| move |event: &Event| event.value < limit;
    Ok(match name {
        't' => Rule::threshold("t", count, |[count]| count >= 3.into()).filter(above(20)).within(ms(2000)),
        'u' => Rule::threshold("u", sum, |[sum]| sum >= 200.into()),
        // The input starts three seconds before a midnight.
        's' => Rule::streak("s", 2, count, |[count]| count >= 1.into()).filter(above(50)).every_time(),
        'q' => Rule::sequence("q", below(40)).then(above(60)).within(ms(1500)),
        'a' => Rule::absence("a", below(40), ms(900)).filter(above(60)),
        'b' => Rule::absence("b", above(80), ms(2500)).filter(below(30)),
        _ => return Err(format!("there is no rule `{name}`")),
    })
}

/// The keys of the rule's table in a job file.
pub fn sql(name: char) -> &'static str {
    match name {
        't' => r#"where = "v > 20", when = "count(*) >= 3", within = "2s""#,
        'u' => r#"when = "sum(v) >= 200""#,
        's' => r#"where = "v > 50", when = "count(*) >= 1", days = 2, fire = "every""#,
        'q' => r#"sequence = ["v < 40", "v > 60"], within = "1500ms""#,
        'a' => r#"where = "v > 60", not_followed_by = "v < 40", within = "900ms""#,
        _ => r#"where = "v < 30", not_followed_by = "v > 80", within = "2500ms""#,
    }
}

pub struct Firing {
    pub rule: char,
    pub nanos: i64,
    /// The index of the event that completed the match, or that began an absence's wait.
    pub index: usize,
    pub is_absence: bool,
}

impl Firing {
    /// At one time, absences come first, and then each event's matches.
    pub fn order(&self) -> (i64, Option<usize>) {
        (self.nanos, Some(self.index).filter(|_| !self.is_absence))
    }
}

/// When a rule fires over one key's events, if it looks at those from the index `from` on.
pub fn firings(rule: char, rows: &[ModelRow], from: usize) -> Vec<Firing> {
    let event = |index: usize| &rows[index].event;
    let absences = |picks: fn(i64) -> bool, answers: fn(i64) -> bool, wait: i64| {
        let is_unanswered = |at: &usize| {
            !(at + 1..rows.len()).map(event).any(|later| later.nanos < event(*at).nanos + wait && answers(later.value))
        };
        let picked = (from..rows.len()).filter(|at| picks(event(*at).value)).filter(is_unanswered);
        picked.map(|index| Firing { rule, nanos: event(index).nanos + wait, index, is_absence: true }).collect()
    };
    let mut unmatched_from = from;
    let fires = |at: &usize| {
        let (&Event { nanos, value, .. }, before) = (event(*at), (from..*at).map(event));
        match rule {
            't' => value > 20 && before.filter(|it| it.value > 20 && it.nanos > nanos - 2000 * MS).count() == 2,
            'u' => (200 - value..200).contains(&before.map(|it| it.value).sum()),
            's' => {
                let mut yesterday = before.filter(|it| it.nanos.div_euclid(DAY) == nanos.div_euclid(DAY) - 1);
                value > 50 && yesterday.any(|it| it.value > 50)
            }
            _ => {
                let has_start =
                    (unmatched_from..*at).map(event).any(|it| it.value < 40 && it.nanos > nanos - 1500 * MS);
                unmatched_from = if has_start && value > 60 { at + 1 } else { unmatched_from };
                unmatched_from > *at
            }
        }
    };
    let at_event = |index| Firing { rule, nanos: event(index).nanos, index, is_absence: false };
    match rule {
        'a' => absences(|value| value > 60, |value| value < 40, 900 * MS),
        'b' => absences(|value| value < 30, |value| value > 80, 2500 * MS),
        _ => (from..rows.len()).filter(fires).map(at_event).collect(),
    }
}
