//! A rule as the stage runs it. Job files and the typed builder both make these.

use std::time::Duration;

use keyweir_state::{Key, Row, Span, TimeZone, Timestamp, Value, redo};

use crate::Reject;
use crate::expression::{Aggregates, Finished};

pub(super) type Test<E> = Box<dyn Fn(&E) -> Result<bool, Reject> + Send + Sync>;
pub(super) type EventReader<E> = Box<dyn Fn(&E) -> Result<Row, Reject> + Send + Sync>;
/// Makes something of a key, a time and the results of a rule's aggregates.
pub(super) type Evaluate<T> = Box<dyn Fn(&Key, Timestamp, Finished) -> Result<T, Reject> + Send + Sync>;

pub(super) struct CompiledRule<E, Output> {
    pub name: String,
    /// Whatever gives the rule's stored progress its meaning.
    pub definition: String,
    pub picks: Option<Test<E>>,
    /// The arguments of the aggregates, for an event that is picked.
    pub arguments: EventReader<E>,
    pub aggregates: Aggregates,
    pub within: Option<Duration>,
    pub pattern: Pattern<E>,
    pub output: Evaluate<Output>,
}

pub(super) enum Pattern<E> {
    Threshold(When),
    Streak(When, u32),
    Sequence(Vec<Test<E>>),
    Absence(Test<E>),
}

pub(super) struct When {
    pub holds: Holds,
    /// How many of the rule's aggregates it needs. The rest are worked out only for a match.
    pub calls: usize,
    pub fires_every_time: bool,
}

pub(super) enum Holds {
    /// It reads only the results of the aggregates, so its answer stands until they change.
    OverResults(Test<[Value]>),
    /// It reads the key or the time too, or is a closure, which may be replaced while the rule keeps its progress.
    Afresh(Evaluate<bool>),
}

impl Holds {
    #[inline]
    pub fn judge(&self, key: &Key, time: Timestamp, key_kinds: i64, values: &Row) -> Result<bool, Reject> {
        match self {
            Self::OverResults(test) => test(values),
            Self::Afresh(judge) => judge(key, time, Finished { key_kinds, values: values.clone() }),
        }
    }
}

/// What a rule makes of an event by itself. This can fail, so it is worked out before any state changes.
pub(super) struct EventFacts {
    /// `None` if the event isn't picked.
    pub arguments: Option<Row>,
    /// A bit for each step of a sequence that the event meets, or 1 if it answers an absence.
    pub met: u64,
}

impl<E, Output> CompiledRule<E, Output> {
    /// What its progress is stored under.
    pub fn id(&self, zone: &TimeZone) -> u64 {
        let calendar = if matches!(self.pattern, Pattern::Streak(..)) { zone.to_string() } else { String::new() };
        xxhash_rust::xxh3::xxh3_64(format!("{}\0{}\0{calendar}", self.name, self.definition).as_bytes())
    }

    /// How far back it looks, if there is a limit.
    pub fn length(&self) -> Option<Duration> {
        match self.pattern {
            Pattern::Streak(_, days) => Some(Span::days(1).to_duration() * days),
            _ => self.within,
        }
    }

    pub fn check(&self) -> Result<(), String> {
        let problem = match &self.pattern {
            _ if self.within == Some(Duration::ZERO) => "`within` must be above 0",
            Pattern::Streak(_, 0) => "`days` must be above 0",
            Pattern::Streak(..) if self.within.is_some() => "a streak goes by days, and takes no `within`",
            Pattern::Sequence(steps) if steps.is_empty() || steps.len() > 64 => "a sequence has from 1 to 64 steps",
            Pattern::Absence(_) if self.within.is_none() => "an absence needs `within`",
            _ => return Ok(()),
        };
        Err(format!("rule `{}`: {problem}", self.name))
    }

    /// `None` if the event is nothing to this rule.
    #[inline]
    pub fn sight(&self, event: &E) -> Result<Option<EventFacts>, Reject> {
        let is_picked = self.picks.as_ref().map_or(Ok(true), |picks| picks(event))?;
        let mut met = 0;
        match &self.pattern {
            Pattern::Sequence(steps) if is_picked => {
                for (index, step) in steps.iter().enumerate() {
                    met |= u64::from(step(event)?) << index;
                }
            }
            Pattern::Absence(answers) => met = answers(event)?.into(),
            _ => {}
        }
        let counts = is_picked && (met != 0 || !matches!(self.pattern, Pattern::Sequence(_)));
        if !counts {
            return Ok((met != 0).then_some(EventFacts { arguments: None, met }));
        }
        Ok(Some(EventFacts { arguments: Some((self.arguments)(event)?), met }))
    }

    /// The reject in place of a match. A step has only one, so it names an `earlier` failure of the step too.
    #[cold]
    pub fn lost_match(&self, cause: &Reject, earlier: Option<Reject>) -> Reject {
        let own = self.failed(cause);
        match earlier {
            Some(earlier) if redo::is_format_1() || earlier.to_string().contains(&own.to_string()) => {
                Reject::lost_result(earlier)
            }
            Some(earlier) => Reject::lost_result(format_args!("{earlier}; {own}")),
            None => Reject::lost_result(own),
        }
    }

    #[cold]
    pub fn failed(&self, cause: &Reject) -> Reject {
        cause.with_cause(format_args!("rule `{}`: {cause}", self.name))
    }
}
