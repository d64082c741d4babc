//! Queries, which are bound and planned, and never run.

use keyweir::Sql;

pub const SEEDS: &[&str] = &[
    "SELECT x.k, y.v FROM a x ASOF LEFT JOIN b y ON x.k = y.k AND x.t >= y.t WHERE x.v NOT IN (SELECT v FROM b)",
    "WITH w AS (SELECT k, window_end AS t, sum(v) AS v FROM HOP(a, t, INTERVAL 1 MINUTE, INTERVAL 5 MINUTE) GROUP BY ALL) \
     SELECT *, ema(v, 3) OVER o AS e, lag(v) OVER o AS l FROM w WINDOW o AS (PARTITION BY k ORDER BY t) \
     UNION ALL SELECT k, t, v, 1, 2 FROM b",
    "SELECT DISTINCT k, rank() OVER (ORDER BY u DESC) AS r FROM a FULL JOIN b USING (k) CROSS JOIN UNNEST(a.l) AS n(u) \
     QUALIFY r < 3 ORDER BY 1 LIMIT 5",
    "SELECT a.* FROM a WHERE NOT EXISTS (SELECT 1 FROM b WHERE a.k = b.k AND b.t BETWEEN a.t AND a.t + INTERVAL '1h')",
];

fn job(query: &str) -> String {
    let source = |name| format!("{{ type = 'table', table = 'x', name = '{name}', time = 't', lag = '1s' }}");
    let (sources, query) = (["a", "b"].map(source).join(", "), serde_json::Value::from(query));
    format!(
        "name = 'q'\nsource = [{sources}]\nstage = [{{ type = 'sql', name = 'q', query = {query} }}]\n\
         sink = [{{ type = 'table', name = 't', key = 'k' }}]"
    )
}

pub fn check(input: &[u8]) {
    let Ok(query) = str::from_utf8(input) else { return };
    let message = Sql::tables_of(query, true).err().map(|mistake| mistake.to_string());
    assert!(message.is_none_or(|message| !message.is_empty()));
    super::job_files::check(job(query).as_bytes());
}

#[test]
fn the_first_seeds_are_sound() {
    for seed in &SEEDS[..4] {
        keyweir::JobFile::parse_confined(&job(seed), None)
            .unwrap_or_else(|error| panic!("{error}"))
            .into_pipeline()
            .check()
            .unwrap();
    }
}
