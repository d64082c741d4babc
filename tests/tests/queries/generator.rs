//! Draws a query step by step, and works out each step's rows in the plainest way.
//!
//! Every relation has a key `k` and a value `v`, either of which may be NULL, and some have a time `t`.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub k: Option<i64>,
    pub v: Option<i64>,
    /// In milliseconds. It is 0 where the relation has no time.
    pub t: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Time {
    /// It has none, and its rows may be deleted.
    None,
    WithTies,
    Unique,
}

#[derive(Clone)]
pub struct Relation {
    /// A table's name, or a whole `SELECT`.
    pub sql: String,
    pub rows: Vec<Row>,
    pub time: Time,
}

/// Rows in the order of their times, no two of which are the same.
pub fn table(name: &str, random: &mut Rng) -> Relation {
    let (mut t, keys, count) = (1_741_000_000_000, random.i64(1..=5), [0, 1, 8, 20, 20, 30][random.usize(..6)]);
    let row = |_| {
        t += random.i64(1..=8) * 250;
        let mut value = |below| (random.u8(..8) > 0).then(|| random.i64(0..below));
        Row { k: value(keys), v: value(10), t }
    };
    Relation { sql: name.to_owned(), rows: (0..count).map(row).collect(), time: Time::Unique }
}

type Aggregate = fn(&[Row]) -> Option<i64>;

fn values(rows: &[Row]) -> impl Iterator<Item = i64> {
    rows.iter().filter_map(|row| row.v)
}

fn aggregate(random: &mut Rng) -> (&'static str, Aggregate) {
    let all: [(&str, Aggregate); 7] = [
        ("count(*)", |rows| Some(rows.len() as i64)),
        ("count(v)", |rows| Some(values(rows).count() as i64)),
        ("count(DISTINCT v)", |rows| Some(BTreeSet::from_iter(values(rows)).len() as i64)),
        ("sum(v)", |rows| values(rows).reduce(|a, b| a + b)),
        ("sum(v) FILTER (WHERE v > 4)", |rows| values(rows).filter(|v| *v > 4).reduce(|a, b| a + b)),
        ("min(v)", |rows| values(rows).min()),
        ("max(v)", |rows| values(rows).max()),
    ];
    all[random.usize(..all.len())]
}

/// Each key's rows, in the order of their times.
fn by_key(rows: &[Row]) -> Vec<Vec<Row>> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|row| keys.entry(row.k).or_default().push(*row));
    keys.values_mut().for_each(|rows| rows.sort_by_key(|row| row.t));
    keys.into_values().collect()
}

fn both(a: Option<i64>, b: Option<i64>, holds: fn(&i64, &i64) -> bool) -> bool {
    a.zip(b).is_some_and(|(a, b)| holds(&a, &b))
}

fn interval(millis: i64) -> String {
    format!("INTERVAL '{millis} milliseconds'")
}

/// `SELECT columns, time rest`, where the time is left out if there is none.
fn select(columns: &str, (t, time): (&str, Time), rest: &str, rows: impl IntoIterator<Item = Row>) -> Relation {
    let rows = rows.into_iter().map(|row| Row { t: if time == Time::None { 0 } else { row.t }, ..row }).collect();
    let t = if time == Time::None { String::new() } else { format!(", {t} AS t") };
    Relation { sql: format!("SELECT {columns}{t} {rest}"), rows, time }
}

const UNTIMED: (&str, Time) = ("", Time::None);
const PAIR: &str = "coalesce(x.k, y.k) AS k, coalesce(x.v, 0) * 2 + coalesce(y.v, 1) AS v";

fn pair(x: Option<&Row>, y: Option<&Row>) -> Row {
    let v = x.and_then(|it| it.v).unwrap_or(0) * 2 + y.and_then(|it| it.v).unwrap_or(1);
    Row { k: x.and_then(|it| it.k).or(y.and_then(|it| it.k)), v: Some(v), t: x.map_or(0, |it| it.t) }
}

/// One more step over `x` and `y`, whose `sql` are names. There is none if they don't suit the step that was drawn.
pub fn step(x: &Relation, y: &Relation, random: &mut Rng) -> Option<Relation> {
    let is_timed = x.time != Time::None;
    match random.u8(..16) {
        0..3 => Some(stateless(x, y, random)),
        3..5 => Some(grouped(x, random)),
        5..8 => Some(join(x, y, random)),
        8 => (is_timed && y.time == Time::Unique).then(|| as_of(x, y, random)),
        9..11 => Some(subquery(x, y, random)),
        11 => is_timed.then(|| windows(x, random)),
        12..14 => is_timed.then(|| frames(x, random)),
        _ => Some(ranking(x, random)),
    }
}

fn stateless(x: &Relation, y: &Relation, random: &mut Rng) -> Relation {
    let (name, rows, least) = (&x.sql, x.rows.iter().copied(), random.i64(0..6));
    match random.u8(..3) {
        0 => select(
            "k, v",
            ("t", x.time),
            &format!("FROM {name} WHERE v > {least}"),
            rows.filter(|it| it.v > Some(least)),
        ),
        1 => {
            let rows = rows.map(|it| Row { k: it.v.map(|v| v % 3), v: it.v.zip(it.k).map(|(v, k)| v + k), ..it });
            select("x.v % 3 AS k, x.v + x.k AS v", ("t", x.time), &format!("FROM {name} x"), rows)
        }
        _ => {
            let time = ("t", x.time.min(y.time).min(Time::WithTies));
            let other = select("k, v", time, &format!("FROM {}", y.sql), []).sql;
            select("k, v", time, &format!("FROM {name} UNION ALL {other}"), rows.chain(y.rows.iter().copied()))
        }
    }
}

fn grouped(x: &Relation, random: &mut Rng) -> Relation {
    let (name, (call, of)) = (&x.sql, aggregate(random));
    match random.u8(..5) {
        0 => {
            let rows = BTreeSet::from_iter(x.rows.iter().map(|it| Row { t: 0, ..*it }));
            select("DISTINCT k, v", UNTIMED, &format!("FROM {name}"), rows)
        }
        1 => {
            let row = Row { k: Some(x.rows.len() as i64 % 3), v: of(&x.rows), t: 0 };
            select(&format!("count(*) % 3 AS k, {call} AS v"), UNTIMED, &format!("FROM {name}"), [row])
        }
        _ => {
            let (least, keys) = (random.usize(..3), ["k", "1", "ALL"][random.usize(..3)]);
            let groups = by_key(&x.rows).into_iter().filter(|rows| rows.len() > least);
            let rest = format!("FROM {name} GROUP BY {keys} HAVING count(*) > {least}");
            select(&format!("k, {call} AS v"), UNTIMED, &rest, groups.map(|rows| Row { v: of(&rows), ..rows[0] }))
        }
    }
}

/// A condition on equal keys, perhaps with a bound on the times or another on the values.
fn condition(x: &Relation, y: &Relation, random: &mut Rng) -> (String, bool, impl Fn(&Row, &Row) -> bool + use<>) {
    let is_bounded = x.time.min(y.time) != Time::None && random.u8(..3) > 0;
    let (before, after, compares) = (random.i64(-4..8) * 250, random.i64(0..8) * 250, random.u8(..3) == 0);
    let mut sql = "x.k = y.k".to_owned();
    if is_bounded {
        sql += &format!(
            " AND y.t BETWEEN x.t {} {} AND x.t + {}",
            if before < 0 { '+' } else { '-' },
            interval(before.abs()),
            interval(after)
        );
    }
    sql += if compares { " AND x.v < y.v" } else { "" };
    let holds = move |x: &Row, y: &Row| {
        let is_near = !is_bounded || (-before..=after).contains(&(y.t - x.t));
        both(x.k, y.k, i64::eq) && is_near && (!compares || both(x.v, y.v, i64::lt))
    };
    (sql, is_bounded, holds)
}

fn join(x: &Relation, y: &Relation, random: &mut Rng) -> Relation {
    let ((on, is_bounded, holds), kind) =
        (condition(x, y, random), ["INNER", "LEFT", "RIGHT", "FULL"][random.usize(..4)]);
    let (keeps_left, keeps_right) = (matches!(kind, "LEFT" | "FULL"), matches!(kind, "RIGHT" | "FULL"));
    let mut rows = Vec::new();
    for left in &x.rows {
        let matches: Vec<_> = y.rows.iter().filter(|right| holds(left, right)).collect();
        rows.extend((keeps_left && matches.is_empty()).then(|| pair(Some(left), None)));
        rows.extend(matches.into_iter().map(|right| pair(Some(left), Some(right))));
    }
    let alone = y.rows.iter().filter(|right| keeps_right && !x.rows.iter().any(|left| holds(left, right)));
    rows.extend(alone.map(|right| pair(None, Some(right))));
    let (x, y) = (&x.sql, &y.sql);
    let from = match random.bool() {
        true if on == "x.k = y.k" => format!("FROM {x} x {kind} JOIN {y} y USING (k)"),
        true if kind == "INNER" => format!("FROM {x} x, {y} y WHERE {on}"),
        _ => format!("FROM {x} x {kind} JOIN {y} y ON {on}"),
    };
    select(PAIR, if is_bounded && !keeps_right { ("x.t", Time::WithTies) } else { UNTIMED }, &from, rows)
}

fn as_of(x: &Relation, y: &Relation, random: &mut Rng) -> Relation {
    let (is_left, has_key, is_strict) = (random.bool(), random.bool(), random.bool());
    let rows = x.rows.iter().filter_map(|left| {
        let is_before = |right: &&Row| right.t + i64::from(is_strict) <= left.t;
        let earlier = y.rows.iter().filter(is_before).filter(|right| !has_key || both(left.k, right.k, i64::eq));
        let latest = earlier.max_by_key(|right| right.t);
        (is_left || latest.is_some()).then(|| pair(Some(left), latest))
    });
    let [kind, key, equal] = [(is_left, "LEFT "), (has_key, "x.k = y.k AND "), (!is_strict, "=")]
        .map(|(is_there, text)| if is_there { text } else { "" });
    let from = format!("FROM {} x ASOF {kind}JOIN {} y ON {key}x.t >{equal} y.t", x.sql, y.sql);
    select(PAIR, ("x.t", x.time), &from, rows)
}

fn subquery(x: &Relation, y: &Relation, random: &mut Rng) -> Relation {
    let (is_negated, rows) = (random.bool(), x.rows.iter().copied());
    let (not, outer, inner) = (if is_negated { "NOT " } else { "" }, &x.sql, &y.sql);
    if random.bool() {
        let (on, is_bounded, holds) = condition(x, y, random);
        let rest = format!("FROM {outer} x WHERE {not}EXISTS (SELECT 1 FROM {inner} y WHERE {on})");
        let rows = rows.filter(|left| y.rows.iter().any(|right| holds(left, right)) != is_negated);
        return select("k, v", if is_bounded { ("t", x.time) } else { UNTIMED }, &rest, rows);
    }
    let key = random.i64(0..3);
    let list: Vec<_> = y.rows.iter().filter(|row| row.k == Some(key)).map(|row| row.v).collect();
    let passes = |row: &Row| match is_negated {
        true => list.iter().all(|v| both(row.v, *v, i64::ne)),
        false => list.iter().any(|v| both(row.v, *v, i64::eq)),
    };
    let rest = format!("FROM {outer} WHERE v {not}IN (SELECT v FROM {inner} WHERE k = {key})");
    select("k, v", UNTIMED, &rest, rows.filter(passes))
}

fn windows(x: &Relation, random: &mut Rng) -> Relation {
    let (name, (call, of), slide) = (&x.sql, aggregate(random), random.i64(1..=6) * 500);
    let (kind, mut windows) = (random.u8(..3), BTreeMap::<_, Vec<Row>>::new());
    let size = if kind == 1 { slide * random.i64(2..=3) } else { slide };
    for rows in by_key(&x.rows) {
        if kind == 2 {
            let sessions = rows.chunk_by(|a, b| b.t - a.t < slide);
            windows.extend(sessions.map(|it| ((it[0].k, it[it.len() - 1].t + slide), it.to_vec())));
            continue;
        }
        for (row, back) in rows.iter().flat_map(|row| (0..size / slide).map(move |back| (row, back))) {
            windows.entry((row.k, (row.t / slide - back) * slide + size)).or_default().push(*row);
        }
    }
    let from = match kind {
        0 => format!("TUMBLE({name}, t, {})", interval(size)),
        1 => format!("HOP({name}, t, {}, {})", interval(slide), interval(size)),
        _ => format!("SESSION({name}, t, {}, k)", interval(slide)),
    };
    let rows = windows.into_iter().map(|((k, t), rows)| Row { k, v: of(&rows), t });
    let rest = format!("FROM {from} GROUP BY k, window_start, window_end");
    select(&format!("k, {call} AS v"), ("window_end", Time::WithTies), &rest, rows)
}

fn frames(x: &Relation, random: &mut Rng) -> Relation {
    let ((call, of), back, ahead) = (aggregate(random), random.usize(..4), random.usize(..3));
    let kind = random.u8(..if x.time == Time::Unique { 5 } else { 2 });
    let [before, after] = [back, ahead].map(|count| count as i64 * 750);
    let (function, frame) = match kind {
        0 => (call.to_owned(), String::new()),
        1 => {
            (call.to_owned(), format!("RANGE BETWEEN {} PRECEDING AND {} FOLLOWING", interval(before), interval(after)))
        }
        2 => (call.to_owned(), format!("ROWS BETWEEN {back} PRECEDING AND {ahead} FOLLOWING")),
        3 => (format!("lag(v, {back})"), String::new()),
        _ => (format!("lead(v, {ahead})"), String::new()),
    };
    let value = |rows: &[Row], at: usize| {
        let within = |from, to| of(&Vec::from_iter(rows.iter().copied().filter(|it| from <= it.t && it.t <= to)));
        match kind {
            0 => within(i64::MIN, rows[at].t),
            1 => within(rows[at].t - before, rows[at].t + after),
            2 => of(&rows[at.saturating_sub(back)..rows.len().min(at + ahead + 1)]),
            3 => rows[at.checked_sub(back)?].v,
            _ => rows.get(at + ahead)?.v,
        }
    };
    let keys = by_key(&x.rows);
    let rows = keys.iter().flat_map(|rows| (0..rows.len()).map(|at| Row { v: value(rows, at), ..rows[at] }));
    let columns = format!("k, {function} OVER (PARTITION BY k ORDER BY t {frame}) AS v");
    // A row that waits for the next ones may come at any later time.
    let time = if ahead > 0 && matches!(kind, 2 | 4) { UNTIMED } else { ("t", x.time) };
    select(&columns, time, &format!("FROM {}", x.sql), rows)
}

fn ranking(x: &Relation, random: &mut Rng) -> Relation {
    let (from, limit, keys) = (format!("FROM {}", x.sql), random.usize(1..4), by_key(&x.rows));
    let function = match random.u8(..5) {
        0 => {
            let (call, of) = aggregate(random);
            let rows = keys.iter().flat_map(|rows| rows.iter().map(|row| Row { v: of(rows), ..*row }));
            return select(&format!("k, {call} OVER (PARTITION BY k) AS v"), UNTIMED, &from, rows);
        }
        1 => {
            let (mut rows, offset) = (x.rows.clone(), random.usize(..2));
            rows.sort_by_key(|row| (std::cmp::Reverse(row.v), row.k.is_none(), row.k));
            let rest = format!("{from} ORDER BY v DESC, k LIMIT {limit} OFFSET {offset}");
            return select("k, v", UNTIMED, &rest, rows.into_iter().skip(offset).take(limit));
        }
        kind => ["row_number", "rank", "dense_rank"][usize::from(kind) - 2],
    };
    let (mut ranked, gives_rank) = (Vec::new(), random.bool());
    for mut rows in keys {
        rows.sort_by_key(|row| std::cmp::Reverse(row.v));
        for (at, row) in rows.iter().enumerate() {
            let greater = rows.iter().map(|it| it.v).filter(|v| *v > row.v);
            let above = match function {
                "row_number" => at,
                "rank" => greater.count(),
                _ => BTreeSet::from_iter(greater).len(),
            };
            ranked.extend(
                (above < limit).then_some(Row {
                    v: row.v.map(|v| v * 10 + if gives_rank { above as i64 + 1 } else { 0 }),
                    ..*row
                }),
            );
        }
    }
    let rank = format!("{function}() OVER (PARTITION BY k ORDER BY x.v DESC)");
    let columns = format!("k, x.v * 10 + {} AS v", if gives_rank { &rank } else { "0" });
    select(&columns, UNTIMED, &format!("{from} x QUALIFY {rank} <= {limit}"), ranked)
}
