//! A job with every kind of rule, and what it must give when its rules change at given times.

use keyweir::rules::{Match, Measure, Rule, Rules};
use keyweir::{Stream, Timestamp};

use super::Outlets;
use super::input::Event;
use super::jobs::{keyed, ms};
use super::naive::Naive;

/// The name of the job, and of its stage.
pub const RULES: &str = "rules";
/// Each rule is named by a letter, and the text of some rules is their letters, in this order.
pub const ALL_RULES: &str = "tusqab";
const FIRST_RULES: &str = "tsqa";
/// Shorter than some rules, so that it shows how far a new one looks back.
const KEEP: i64 = 1500;
const DAY: i64 = 86_400_000;

/// From when the rules with this text judge.
pub type Change = (Timestamp, String);

fn rule(name: char) -> Result<Rule<Event>, String> {
    let (count, sum) = ([Measure::count()], [Measure::sum(|event: &Event| event.value)]);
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

fn compile(text: &str) -> Result<Rules<Event>, String> {
    text.chars().try_fold(Rules::new().keep(ms(KEEP)), |rules, name| Ok(rules.rule(rule(name)?)))
}

pub(super) fn build(events: Stream<Event>, out: &mut Outlets<'_>) {
    let line = |found: Match| format!("{} {} {}", found.rule, found.key, found.time.as_millis());
    out.write(keyed(events).rules_from(RULES, FIRST_RULES, compile).map(line));
}

/// When a rule fires over one key's events: the time, and the event's id unless it is an absence.
fn firings(rule: char, events: &[&Event]) -> Vec<(i64, Option<u32>)> {
    let absences = |picks: fn(i64) -> bool, answers: fn(i64) -> bool, wait: i64| {
        let is_unanswered = |at: &usize| {
            !events[at + 1..].iter().any(|later| later.millis < events[*at].millis + wait && answers(later.value))
        };
        let picked = (0..events.len()).filter(|at| picks(events[*at].value));
        picked.filter(is_unanswered).map(|at| (events[at].millis + wait, None)).collect()
    };
    let mut unmatched_from = 0;
    let fires = |at: &usize| {
        let (event, before) = (events[*at], &events[..*at]);
        let count = |test: &dyn Fn(&Event) -> bool| before.iter().filter(|earlier| test(earlier)).count();
        match rule {
            't' => event.value > 20 && count(&|it| it.value > 20 && it.millis > event.millis - 2000) == 2,
            'u' => (200 - event.value..200).contains(&before.iter().map(|it| it.value).sum()),
            's' => {
                let yesterday = event.millis.div_euclid(DAY) - 1;
                event.value > 50 && count(&|it| it.value > 50 && it.millis.div_euclid(DAY) == yesterday) > 0
            }
            _ => {
                let has_start =
                    before[unmatched_from..].iter().any(|it| it.value < 40 && it.millis > event.millis - 1500);
                unmatched_from = if has_start && event.value > 60 { at + 1 } else { unmatched_from };
                unmatched_from > *at
            }
        }
    };
    match rule {
        'a' => absences(|value| value > 60, |value| value < 40, 900),
        'b' => absences(|value| value < 30, |value| value > 80, 2500),
        _ => (0..events.len()).filter(fires).map(|at| (events[at].millis, Some(events[at].id))).collect(),
    }
}

/// The stretches of time in which a rule is in force without a break.
fn lives(rule: char, changes: &[Change]) -> Vec<(Timestamp, Timestamp)> {
    let (mut lives, mut since) = (Vec::new(), FIRST_RULES.contains(rule).then_some(Timestamp::MIN));
    for (from, text) in changes {
        match text.contains(rule) {
            true => since = since.or(Some(*from)),
            false => lives.extend(since.take().map(|since| (since, *from))),
        }
    }
    lives.extend(since.map(|since| (since, Timestamp::MAX)));
    lives
}

impl Naive {
    pub(super) fn rules(&mut self) {
        let mut results = Vec::new();
        for (key, mut seen) in self.by_key(|time| time) {
            (0..).zip(&mut seen).for_each(|(id, seen)| seen.event.id = id);
            let mut fired = Vec::new();
            for (rule, (since, until)) in
                ALL_RULES.chars().flat_map(|rule| lives(rule, &self.changes).into_iter().map(move |life| (rule, life)))
            {
                let kept_after = since.saturating_sub(ms(KEEP));
                let events: Vec<_> = seen.iter().map(|it| &it.event).filter(|it| it.time() > kept_after).collect();
                let counts = |time: i64| time <= self.latest && (since..until).contains(&Timestamp::from_millis(time));
                let in_life = firings(rule, &events).into_iter().filter(|(time, _)| counts(*time));
                fired.extend(in_life.map(|(time, id)| (time, id, rule)));
            }
            // At one time, absences come first, and then each event's matches. Ids now rise in the order of events.
            fired.sort_by_key(|(time, id, _)| (*time, *id));
            results.extend(
                fired.into_iter().map(|(time, _, rule)| (2 * time, key.clone(), format!("{rule} {key} {time}"))),
            );
        }
        self.write([results]);
    }
}
