//! The mix of jobs. Each is built on the public library, beside a naive computation of what it must give.

use std::collections::BTreeMap;
use std::time::Duration;

use keyweir::aggregate::{count, first, last, list, sum};
use keyweir::builtin::{HealthMonitor, Running, StatefulMap};
use keyweir::window::{Session, Sliding, Tumbling, Window};
use keyweir::{Keyed, Stream};

use super::input::Event;
use super::naive::{Naive, Seen, Timed};
use super::{Outlets, PLANNED_PANIC, TABLE, rules};

pub struct JobKind {
    pub name: &'static str,
    /// Whether all its results come without the input ending.
    pub(super) may_be_endless: bool,
    /// Whether a source's own records reach a sink.
    pub(super) writes_at_once: bool,
    pub(super) build: fn(Stream<Event>, &mut Outlets<'_>),
    pub(super) expect: fn(&mut Naive),
}

const fn job(name: &'static str, build: fn(Stream<Event>, &mut Outlets<'_>), expect: fn(&mut Naive)) -> JobKind {
    JobKind { name, may_be_endless: true, writes_at_once: false, build, expect }
}

pub static JOBS: [JobKind; 15] = [
    job("tumbling", |events, out| out.write(tumbling_lines(events)), |naive| naive.write_windows(1000, 1000)),
    job(
        "sliding",
        |events, out| out.write(windows(events, "w", Sliding::new(ms(1400), ms(600)))),
        |it| it.write_windows(1400, 600),
    ),
    job(
        "session",
        |events, out| out.write(sessions(events)),
        |naive| {
            let sessions = naive.sessions();
            naive.write([sessions]);
        },
    ),
    job("running", running, Naive::running),
    job("distinct", |events, out| out.write(keyed(events).distinct("once", ms(QUIET)).map(id_line)), Naive::distinct),
    job("expiring", expiring, Naive::expiring),
    JobKind { may_be_endless: false, ..job("clocked", super::clocked::build, super::clocked::expect) },
    job(POISON, poison, Naive::poison),
    job("reorder", reorder, Naive::reorder),
    job(rules::RULES, rules::build, Naive::rules),
    job("two-stage", two_stage, Naive::two_stage),
    job("fan-out", fan_out, Naive::fan_out),
    JobKind { may_be_endless: false, ..job("health", health, Naive::health) },
    JobKind {
        may_be_endless: false,
        ..job("table", |events, _| keyed(events).map(|event| event.id).table(TABLE), Naive::table)
    },
    JobKind {
        writes_at_once: true,
        ..job("stateless", |events, out| out.write(events.flat_map(twice)), Naive::stateless)
    },
];

/// The name of the job in which some events always panic.
pub const POISON: &str = "poison";
/// The gap of a session, and how long state outlasts its key's last event.
const QUIET: i64 = 500;

pub(super) fn ms(millis: i64) -> Duration {
    Duration::from_millis(millis as u64)
}

pub(super) fn keyed(events: Stream<Event>) -> Keyed<Event> {
    events.key_by(|event| &event.key)
}

fn tumbling() -> Tumbling {
    Tumbling::seconds(1)
}

pub(super) fn tumbling_lines(events: Stream<Event>) -> Stream<String> {
    windows(events, "w", tumbling())
}

fn id_line(event: Event) -> String {
    event.id.to_string()
}

fn twice(event: Event) -> [String; 2] {
    [format!("{} a", event.id), format!("{} b", event.id)]
}

fn windows(events: Stream<Event>, name: &str, window: impl Window) -> Stream<String> {
    let id = |event: &Event| event.id;
    let results =
        keyed(events).window(window).aggregate(name, (count(), sum(|event: &Event| event.value), first(id), last(id)));
    results.map(|it| {
        let (count, sum, first, last) = it.value;
        format!("{} {}..{} {count} {sum} {first} {last}", it.key, it.start.as_millis(), it.end.as_millis())
    })
}

fn window_result(key: &str, start: i64, end: i64, events: &[Event]) -> Timed {
    let (sum, first, last) =
        (events.iter().map(|event| event.value).sum::<i64>(), events[0].id, events[events.len() - 1].id);
    (2 * end - 1, key.to_owned(), format!("{key} {start}..{end} {} {sum} {first} {last}", events.len()))
}

fn sessions(events: Stream<Event>) -> Stream<String> {
    windows(events, "sessions", Session::with_gap(ms(QUIET)))
}

fn running(events: Stream<Event>, out: &mut Outlets<'_>) {
    let totals = keyed(events).process("totals", Running::new(sum(|event: &Event| event.value)).expire(ms(QUIET)));
    out.write(totals.map(|it| format!("{} {} {}", it.key, it.time.as_millis(), it.value)));
}

fn expiring(events: Stream<Event>, out: &mut Outlets<'_>) {
    let previous =
        |_: &_, last: &mut u32, event: Event| Some(format!("{} {}", std::mem::replace(last, event.id), event.id));
    out.write(keyed(events).process("pairs", StatefulMap::new(previous).expire(ms(QUIET))));
}

/// They come in pairs, so that the second is in the log before the first is rejected.
fn is_poison(event: &Event) -> bool {
    matches!(event.id % 211, 7 | 8)
}

/// Some events always panic, after they have changed their key's state.
fn poison(events: Stream<Event>, out: &mut Outlets<'_>) {
    let number = |_: &_, seen: &mut u32, event: Event| {
        *seen += 1;
        if is_poison(&event) {
            std::panic::resume_unwind(Box::new(PLANNED_PANIC));
        }
        Some(format!("{} {seen}", event.id))
    };
    out.write(keyed(events).process("numbers", StatefulMap::new(number)));
}

/// Each pair of ids is swapped, and a key sees only some ids, so there are always gaps to wait for.
fn sequence(event: &Event) -> u64 {
    u64::from(event.id ^ 1)
}

fn reorder(events: Stream<Event>, out: &mut Outlets<'_>) {
    out.write(keyed(events).reorder("in order", sequence, ms(QUIET)).map(id_line));
}

fn two_stage(events: Stream<Event>, out: &mut Outlets<'_>) {
    let counts = keyed(events).window(tumbling()).aggregate("seconds", count());
    let by_count = counts.key_with(|it| it.value % 3).map(|it| it.key.to_string());
    let lists = by_count.window(Tumbling::seconds(3)).aggregate("lists", list(String::clone));
    out.write(lists.map(|it| format!("{} {} {}", it.key, it.end.as_millis(), it.value.join(","))));
}

fn fan_out(mut events: Stream<Event>, out: &mut Outlets<'_>) {
    let mut seconds = windows(events.branch(), "seconds", tumbling());
    out.write(seconds.branch());
    out.write(seconds.merge(sessions(events)));
}

fn health(events: Stream<Event>, out: &mut Outlets<'_>) {
    let reports = keyed(events).process("health", HealthMonitor::new(ms(1000), |event: &Event| event.value > 20));
    out.write(reports.map(|it| format!("{} {} {} {}", it.key, it.valid, it.failed, it.is_last)));
}

pub(super) fn at_event(Seen { event, .. }: &Seen, line: String) -> Timed {
    (2 * event.millis, event.key.clone(), line)
}

impl Naive {
    fn window_results(&mut self, size: i64, slide: i64) -> Vec<Timed> {
        self.windows(size, slide)
            .iter()
            .map(|(key, start, events)| window_result(key, *start, start + size, events))
            .collect()
    }

    fn write_windows(&mut self, size: i64, slide: i64) {
        let results = self.window_results(size, slide);
        self.write([results]);
    }

    /// Each key's events, cut wherever they pause for [`QUIET`].
    fn bursts(&mut self) -> Vec<Vec<Seen>> {
        let keys = self.by_key(|time| time);
        keys.values()
            .flat_map(|events| events.chunk_by(|a, b| b.event.millis - a.event.millis < QUIET))
            .map(<[_]>::to_vec)
            .collect()
    }

    fn sessions(&mut self) -> Vec<Timed> {
        let session = |burst: Vec<Seen>| {
            let events: Vec<_> = burst.into_iter().map(|seen| seen.event).collect();
            window_result(&events[0].key, events[0].millis, events[events.len() - 1].millis + QUIET, &events)
        };
        self.bursts().into_iter().map(session).collect()
    }

    fn running(&mut self) {
        let mut results = Vec::new();
        for burst in self.bursts() {
            for (index, seen) in burst.iter().enumerate() {
                let total: i64 = burst[..=index].iter().map(|seen| seen.event.value).sum();
                results.push(at_event(seen, format!("{} {} {total}", seen.event.key, seen.event.millis)));
            }
        }
        self.write([results]);
    }

    fn expiring(&mut self) {
        let mut results = Vec::new();
        for burst in self.bursts() {
            let before = std::iter::once(0).chain(burst.iter().map(|seen| seen.event.id));
            results
                .extend(before.zip(&burst).map(|(before, seen)| at_event(seen, format!("{before} {}", seen.event.id))));
        }
        self.write([results]);
    }

    fn distinct(&mut self) {
        let mut results = Vec::new();
        for events in self.by_key(|time| time).values() {
            let mut passed = None;
            for seen in events {
                if passed.is_none_or(|passed| seen.event.millis - passed >= QUIET) {
                    passed = Some(seen.event.millis);
                    results.push(at_event(seen, seen.event.id.to_string()));
                }
            }
        }
        self.write([results]);
    }

    fn poison(&mut self) {
        let mut results = Vec::new();
        for events in self.by_key(|time| time).into_values() {
            let (poison, sound): (Vec<_>, Vec<_>) = events.into_iter().partition(|seen| is_poison(&seen.event));
            poison.iter().for_each(|seen| self.reject(seen, PLANNED_PANIC));
            results
                .extend((1..).zip(&sound).map(|(number, seen)| at_event(seen, format!("{} {number}", seen.event.id))));
        }
        self.write([results]);
    }

    fn reorder(&mut self) {
        let mut results = Vec::new();
        for (key, events) in self.by_key(|time| time) {
            let (mut next, mut held) = (None, BTreeMap::<u64, &Event>::new());
            let mut moments: Vec<_> =
                events.iter().flat_map(|it| [(it.event.millis + QUIET, None), (it.event.millis, Some(it))]).collect();
            moments.sort_by_key(|(time, seen)| (*time, seen.is_some()));
            for (time, seen) in moments {
                match seen {
                    Some(seen) if next.is_some_and(|next| sequence(&seen.event) < next) => {
                        self.reject(seen, "too late")
                    }
                    Some(seen) => drop(held.insert(sequence(&seen.event), &seen.event)),
                    None => {}
                }
                while let Some((&number, event)) = held.first_key_value()
                    && (Some(number) == next || held.values().any(|event| event.millis + QUIET <= time))
                {
                    results.push((2 * time, key.clone(), event.id.to_string()));
                    held.remove(&number);
                    next = Some(number + 1);
                }
            }
        }
        self.write([results]);
    }

    fn two_stage(&mut self) {
        let mut seconds = self.windows(1000, 1000);
        seconds.sort_by_key(|(key, start, _)| (*start, key.clone()));
        let mut lists = BTreeMap::<_, Vec<_>>::new();
        for (key, start, events) in seconds {
            lists.entry((events.len() % 3, start.div_euclid(3000) * 3000 + 3000)).or_default().push(key);
        }
        let result = |((key, end), keys): ((usize, i64), Vec<String>)| {
            (2 * end - 1, key.to_string(), format!("{key} {end} {}", keys.join(",")))
        };
        self.write([lists.into_iter().map(result).collect()]);
    }

    fn fan_out(&mut self) {
        let (seconds, sessions) = (self.window_results(1000, 1000), self.sessions());
        self.write([seconds.clone()]);
        self.write([seconds, sessions]);
    }

    fn health(&mut self) {
        let (mut results, mut totals) = (Vec::new(), BTreeMap::<_, (usize, usize)>::new());
        for (key, start, events) in self.windows(1000, 1000) {
            let valid = events.iter().filter(|event| event.value > 20).count();
            results.push((
                2 * (start + 1000) - 1,
                key.clone(),
                format!("{key} {valid} {} false", events.len() - valid),
            ));
            let total = totals.entry(key).or_default();
            *total = (total.0 + valid, total.1 + events.len() - valid);
        }
        results.extend(
            totals
                .into_iter()
                .map(|(key, (valid, failed))| (i64::MAX, key.clone(), format!("{key} {valid} {failed} true"))),
        );
        self.write([results]);
    }

    fn table(&mut self) {
        let keys = self.by_key(|_| i64::MAX);
        self.expected.table =
            keys.iter().filter_map(|(key, events)| Some(format!("{key} {}", events.last()?.event.id))).collect();
    }

    fn stateless(&mut self) {
        self.expected.sinks.push(self.input.iter().flat_map(|seen| twice(seen.event.clone())).collect());
    }
}
