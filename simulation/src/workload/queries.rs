//! Jobs of one query, each with the plain evaluation that it must agree with.
//!
//! Every answer has an `id` that no two of its rows share, and a number `x`.

use std::collections::{BTreeMap, BTreeSet};

use super::TABLE;
use super::generated::{list, source};
use super::input::{Event, Feed, Input, MS, UNTIMED};
use super::naive::Naive;
use crate::checkers::expected::{Expected, ExpectedSink, ExpectedTable};

/// The tables that queries read. `l` and `r` share out the timed records.
const TABLES: &str = "WITH e AS (SELECT * FROM a WHERE v > 0), l AS (SELECT * FROM e WHERE id % 2 = 0), \
                      r AS (SELECT * FROM e WHERE id % 2 = 1)";
/// The columns of a join of `l` and `r`.
const PAIR: &str = "coalesce(l.id, 0) * 100000 + coalesce(r.id, 0) AS id, l.v + r.v AS x";
const TICK: i64 = 700 * MS;

type Answer = BTreeMap<i64, Option<i64>>;

#[derive(Clone, Copy, PartialEq)]
enum Rows {
    Final,
    /// Final, and it reads the reference table `b`.
    Enriched,
    Updating,
    /// Updating, and it waits for the watermark unless `emit` is "now".
    UpdatingInOrder,
    /// Updating, and `id` is the key of its one step. Each tick's changes then come key by key.
    UpdatingByKey,
}

struct Query {
    /// `{PAIR}` stands for [`PAIR`].
    text: &'static str,
    rows: Rows,
    /// From the events in the order of their times, and the reference table.
    answer: fn(&[Event], &[Event]) -> Answer,
}

const QUERIES: &[Query] = &[
    Query {
        text: "SELECT {PAIR} FROM l FULL JOIN r ON l.k = r.k \
               AND r.t BETWEEN l.t - INTERVAL '100 milliseconds' AND l.t + INTERVAL '200 milliseconds'",
        rows: Rows::Final,
        answer: |events, _| {
            let [left, right] = halves(events);
            let is_near =
                |l: &Event, r: &Event| l.key == r.key && (-100 * MS..=200 * MS).contains(&(r.nanos - l.nanos));
            let alone = right.iter().filter(|r| !left.iter().any(|l| is_near(l, r)));
            left_join(&left, &right, is_near).into_iter().chain(alone.map(|r| (r.id.into(), None))).collect()
        },
    },
    Query {
        text: "SELECT {PAIR} FROM l ASOF LEFT JOIN r ON l.k = r.k AND l.t >= r.t",
        rows: Rows::Final,
        answer: |events, _| {
            let [left, right] = halves(events);
            left.iter().map(|l| pair(l, right.iter().rfind(|r| r.key == l.key && r.nanos <= l.nanos))).collect()
        },
    },
    Query {
        text: "SELECT {PAIR} FROM e l LEFT JOIN b r ON l.id % 97 = r.id % 97 AND r.v > 0",
        rows: Rows::Enriched,
        answer: |events, reference| left_join(events, reference, |l, r| l.id % 97 == r.id % 97),
    },
    Query {
        text: "SELECT {PAIR} FROM l LEFT JOIN r ON l.id % 211 = r.id % 211",
        rows: Rows::UpdatingInOrder,
        answer: |events, _| {
            let [left, right] = halves(events);
            left_join(&left, &right, |l, r| l.id % 211 == r.id % 211)
        },
    },
    Query {
        text: "SELECT id, v AS x FROM l WHERE NOT EXISTS \
               (SELECT 1 FROM r WHERE r.k = l.k AND r.t > l.t AND r.t <= l.t + INTERVAL '300 milliseconds')",
        rows: Rows::Final,
        answer: |events, _| {
            let [left, right] = halves(events);
            let follows = |l: &Event, r: &Event| r.key == l.key && (1..=300 * MS).contains(&(r.nanos - l.nanos));
            left.iter().filter(|l| !right.iter().any(|r| follows(l, r))).map(|l| row(l, l.value)).collect()
        },
    },
    Query {
        text: "SELECT id, sum(v) OVER (w ROWS 2 PRECEDING) * 1000 + coalesce(lag(v) OVER w, 0) AS x FROM e \
               WINDOW w AS (PARTITION BY k ORDER BY t)",
        rows: Rows::Final,
        answer: |events, _| {
            let frame = |rows: &[&Event]| {
                let values: Vec<_> = rows.iter().rev().take(3).map(|it| it.value).collect();
                row(rows[rows.len() - 1], values.iter().sum::<i64>() * 1000 + values.get(1).unwrap_or(&0))
            };
            let keys = groups(events, |it| it.key.clone());
            keys.values().flat_map(|rows| (0..rows.len()).map(|last| frame(&rows[..=last]))).collect()
        },
    },
    Query {
        text: "SELECT id, row_number() OVER (PARTITION BY k ORDER BY v DESC, id) AS x FROM e QUALIFY x <= 2",
        rows: Rows::Updating,
        answer: |events, _| groups(events, |it| it.key.clone()).into_values().flat_map(top_two).collect(),
    },
    Query {
        text: "SELECT id, row_number() OVER (PARTITION BY window_start ORDER BY v DESC, id) AS x \
               FROM TUMBLE(e, t, INTERVAL 1 SECOND) QUALIFY x <= 2",
        rows: Rows::Final,
        answer: |events, _| {
            groups(events, |it| it.nanos.div_euclid(1000 * MS)).into_values().flat_map(top_two).collect()
        },
    },
    Query {
        text: "SELECT id, v AS x FROM e ORDER BY v DESC, id LIMIT 2",
        rows: Rows::Updating,
        answer: |events, _| {
            let value = |id| events.iter().find(|it| i64::from(it.id) == id).map(|it| it.value);
            top_two(events.iter().collect()).map(|(id, _)| (id, value(id))).collect()
        },
    },
    Query {
        text: "SELECT id, v AS x FROM l WHERE NOT EXISTS (SELECT 1 FROM r WHERE r.id % 31 = l.id % 31)",
        rows: Rows::UpdatingInOrder,
        answer: |events, _| {
            let [left, right] = halves(events);
            left.iter().filter(|l| right.iter().all(|r| r.id % 31 != l.id % 31)).map(|l| row(l, l.value)).collect()
        },
    },
    Query {
        text: "SELECT n AS id, max(total) AS x FROM (SELECT count(*) AS n, sum(v) AS total FROM e GROUP BY k) GROUP BY n",
        rows: Rows::Updating,
        answer: |events, _| {
            let mut answer = Answer::new();
            for rows in groups(events, |it| it.key.clone()).into_values() {
                let most = answer.entry(rows.len() as i64).or_default();
                *most = (*most).max(Some(rows.iter().map(|it| it.value).sum()));
            }
            answer
        },
    },
    Query {
        text: "SELECT id, x FROM (SELECT id % 3 AS id, v AS x FROM e) \
               QUALIFY row_number() OVER (PARTITION BY id ORDER BY x DESC) <= 1",
        rows: Rows::UpdatingByKey,
        answer: |events, _| {
            let keys = groups(events, |it| i64::from(it.id % 3)).into_iter();
            keys.map(|(id, rows)| (id, rows.iter().map(|it| it.value).max())).collect()
        },
    },
    Query {
        text: "SELECT id % 12 AS id, sum(v) AS x FROM e GROUP BY 1",
        rows: Rows::UpdatingByKey,
        answer: |events, _| {
            let keys = groups(events, |it| i64::from(it.id % 12)).into_iter();
            keys.map(|(id, rows)| (id, Some(rows.iter().map(|it| it.value).sum()))).collect()
        },
    },
    Query {
        text: "SELECT DISTINCT id % 50 AS id, id % 5 AS x FROM e",
        rows: Rows::Final,
        answer: |events, _| events.iter().map(|it| ((it.id % 50).into(), Some((it.id % 5).into()))).collect(),
    },
    Query {
        text: "SELECT id, epoch_ms(window_end) AS x FROM SESSION(e, t, INTERVAL '300 milliseconds', k)",
        rows: Rows::Final,
        answer: |events, _| {
            let keys = groups(events, |it| it.key.clone());
            let sessions = keys.values().flat_map(|rows| rows.chunk_by(|a, b| b.nanos - a.nanos < 300 * MS));
            sessions.flat_map(|rows| rows.iter().map(|it| row(it, rows[rows.len() - 1].nanos / MS + 300))).collect()
        },
    },
];

fn row(event: &Event, x: i64) -> (i64, Option<i64>) {
    (event.id.into(), Some(x))
}

fn pair(left: &Event, right: Option<&Event>) -> (i64, Option<i64>) {
    (i64::from(left.id) * 100_000 + right.map_or(0, |it| it.id.into()), right.map(|it| left.value + it.value))
}

fn halves(events: &[Event]) -> [Vec<Event>; 2] {
    [0, 1].map(|half| events.iter().filter(|it| it.id % 2 == half).cloned().collect())
}

fn left_join(left: &[Event], right: &[Event], on: impl Fn(&Event, &Event) -> bool) -> Answer {
    let rows = |l| {
        let matches: Vec<_> = right.iter().filter(|r| on(l, r)).map(|r| pair(l, Some(r))).collect();
        if matches.is_empty() { vec![pair(l, None)] } else { matches }
    };
    left.iter().flat_map(rows).collect()
}

fn groups<K: Ord>(events: &[Event], key: impl Fn(&Event) -> K) -> BTreeMap<K, Vec<&Event>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    events.iter().for_each(|event| groups.entry(key(event)).or_default().push(event));
    groups
}

fn top_two(mut rows: Vec<&Event>) -> impl Iterator<Item = (i64, Option<i64>)> {
    rows.sort_by_key(|it| (-it.value, it.id));
    rows.into_iter().zip(1..=2).map(|(event, place)| row(event, place))
}

fn fields((id, x): (&i64, &Option<i64>)) -> String {
    format!(r#""id":{id},"x":{}"#, x.map_or("null".to_owned(), |x| x.to_string()))
}

#[derive(Clone, Copy, PartialEq)]
enum Emit {
    /// The rows are final, or the input is finite.
    Unsaid,
    Now,
    Ticks,
}

pub struct QueryJob {
    query: &'static Query,
    emit: Emit,
}

impl QueryJob {
    /// A job, and its sources.
    pub fn new(random: &mut fastrand::Rng) -> (Self, Vec<Feed>) {
        let (query, is_endless) = (&QUERIES[random.usize(..QUERIES.len())], random.bool());
        let mut feeds = vec![Feed::new("a", is_endless, true, random)];
        feeds.extend((query.rows == Rows::Enriched).then(|| Feed::new("b", false, false, random)));
        let emit = match query.rows {
            Rows::Final | Rows::Enriched => Emit::Unsaid,
            _ => [Emit::Unsaid, Emit::Now, Emit::Ticks][random.usize(usize::from(is_endless)..3)],
        };
        (Self { query, emit }, feeds)
    }

    /// The steps of `emit = "now"` depend on timing, so only the table can be checked.
    pub fn text(&self, feeds: &[Feed]) -> String {
        let sources: Vec<_> = feeds.iter().map(|feed| format!(r#"name = "{}", {}"#, feed.name, source(feed))).collect();
        let emit = match self.emit {
            Emit::Unsaid => String::new(),
            Emit::Now => r#", emit = "now""#.to_owned(),
            Emit::Ticks => format!(r#", emit = "{}ms""#, TICK / MS),
        };
        let query = self.query.text.replace("{PAIR}", PAIR);
        let stage = format!(r#"type = "sql", name = "q", query = "{TABLES} {query}"{emit}"#);
        let mut sinks = vec![format!(r#"type = "table", name = "{TABLE}", from = "q", key = "id""#)];
        if self.emit != Emit::Now {
            sinks.push(r#"type = "stdout", from = "q", time_format = "unix_ms""#.to_owned());
        }
        list("source", &sources) + &list("stage", &[stage]) + &list("sink", &sinks)
    }

    pub fn expect(&self, input: &Input) -> Expected {
        let mut naive = Naive::new(input);
        let (reference, rows): (Vec<_>, Vec<_>) =
            std::mem::take(&mut naive.input).into_iter().partition(|row| row.event.nanos == UNTIMED);
        let takes_late = self.emit == Emit::Now
            || self.emit == Emit::Unsaid && matches!(self.query.rows, Rows::Updating | Rows::UpdatingByKey);
        let (late, rows): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|it| !takes_late && it.watermark > it.event.nanos);
        late.iter().for_each(|row| naive.reject(row, "q", "late"));
        let [reference, mut events] =
            [reference, rows].map(|it| it.into_iter().map(|row| row.event).collect::<Vec<_>>());
        events.sort_by_key(|event| event.nanos);
        let before = |time| (self.query.answer)(&events[..events.partition_point(|it| it.nanos < time)], &reference);
        let answer = before(i64::MAX);
        let mut sink = ExpectedSink { is_ordered: self.emit == Emit::Ticks, ..ExpectedSink::default() };
        if self.emit == Emit::Ticks {
            let mut old = Answer::new();
            for tick in BTreeSet::from_iter(events.iter().map(|it| (it.nanos.div_euclid(TICK) + 1) * TICK)) {
                let new = before(tick);
                let mut changes = Vec::new();
                for (op, rows, others) in [("delete", &old, &new), ("insert", &new, &old)] {
                    changes.extend(rows.iter().filter(|(id, x)| others.get(id) != Some(x)).map(|row| (op, row)));
                }
                if self.query.rows == Rows::UpdatingByKey {
                    changes.sort_by_key(|(_, (id, _))| id.to_string());
                }
                let line = |(op, row)| format!(r#"{{"_op":"{op}","_time":{},{}}}"#, tick / MS, fields(row));
                sink.lines.extend(changes.into_iter().map(line));
                old = new;
            }
        } else {
            sink.lines = answer.iter().map(|row| format!("{{{}}}", fields(row))).collect();
        }
        let mut table: Vec<_> = answer.iter().map(|row| format!("{} {{{}}}", row.0, fields(row))).collect();
        table.sort();
        let sinks = Vec::from_iter((self.emit != Emit::Now).then_some(sink));
        Expected { sinks, table: ExpectedTable::Rows(table), ..naive.expected }
    }
}
