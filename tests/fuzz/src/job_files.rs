//! Job files, and the expressions in them. They are planned and never run, and may name no file.

use keyweir::JobFile;

pub const SEEDS: &[&str] = &[
    r#"name = "a"
history = "7d"
snapshot = { bytes = "4MiB", cron = "0 3 * * *", time_zone = "Europe/Berlin" }
[[source]]
type = "http"
time = "t"
time_format = "%d/%m/%Y"
lag = "5s"
[[stage]]
type = "filter"
where = "p > 0 AND s LIKE 'a%' OR CAST(q AS INT) IN (1, 2) AND NOT x.y IS NULL"
[[stage]]
type = "sliding"
name = "w"
key = ["s", "k"]
size = "1mo"
slide = "1d"
offset = "-2h"
select = "min_by(p, q) AS a, count(DISTINCT p) FILTER (WHERE q BETWEEN 1 AND 2) AS b, round(avg(p * q), 2) AS c"
having = "b > 1"
[[sink]]
type = "table"
name = "t"
key = "s"
"#,
    r#"name = "b"
[[source]]
type = "http"
name = "in"
[[stage]]
type = "map"
select = "*, CASE WHEN a THEN substr(b, 1, 2) || 'x' ELSE date_trunc('day', t + INTERVAL '1' DAY) END AS c"
[[stage]]
type = "rules"
name = "r"
key = "u"
keep = "30d"
[[stage.rule]]
name = "x"
when = "sum(n) >= 3"
days = 5
[[stage.rule]]
name = "y"
sequence = ["a = 1", "a = 2"]
within = "1h"
select = "a"
[[stage]]
type = "session"
name = "s"
from = ["r", "in"]
gap = "5m"
select = "list(u) AS l"
[[sink]]
type = "table"
name = "t"
key = "l"
"#,
];

pub fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let message = match JobFile::parse_confined(text, None) {
        Ok(job) => job.to_string() + &job.into_pipeline().check().err().map(|it| it.to_string()).unwrap_or_default(),
        Err(mistakes) => mistakes.to_string(),
    };
    assert!(!message.is_empty());
}

#[test]
fn the_first_seeds_are_sound() {
    for seed in &SEEDS[..2] {
        JobFile::parse_confined(seed, None).unwrap().into_pipeline().check().unwrap();
    }
}
