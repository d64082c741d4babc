//! The queries, as each engine spells them.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Keyweir,
    DuckDb,
    Flink,
    Jet,
}

pub struct Query {
    pub name: &'static str,
    /// Whether it takes rows of its answer back.
    pub is_updating: bool,
    text: &'static str,
}

pub fn queries() -> Vec<Query> {
    let query = |part: &'static str| {
        let (title, text) = part[part.rfind("-- q")? + "-- ".len()..].split_once('\n')?;
        Some(Query { name: title.split_once(':')?.0, is_updating: title.ends_with("(updating)"), text })
    };
    include_str!("queries.sql").split(';').filter_map(query).collect()
}

const TEN_SECONDS: &str = "INTERVAL '10' SECOND";
const TWO_SECONDS: &str = "INTERVAL '2' SECOND";

impl Query {
    /// Its text, on one line.
    pub fn spelt_in(&self, dialect: Dialect) -> String {
        let mut text = self.text.split_whitespace().collect::<Vec<_>>().join(" ");
        while let Some((start, end)) = text.find('{').zip(text.find('}')) {
            text.replace_range(start..=end, &dialect.spell(&text[start + 1..end]));
        }
        text
    }
}

impl Dialect {
    fn spell(self, words: &str) -> String {
        use Dialect::{DuckDb, Flink, Jet, Keyweir};

        match (words, self) {
            ("bids in time", _) => {
                "auction AS a JOIN bid AS b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.expires".into()
            }
            ("day", Keyweir | DuckDb) => "strftime(ts, '%Y-%m-%d')".into(),
            ("day", Flink) => "DATE_FORMAT(ts, 'yyyy-MM-dd')".into(),
            ("day", Jet) => "TO_CHAR(ts, 'YYYY-MM-DD')".into(),
            ("minute", Keyweir | DuckDb) => "strftime(ts, '%H:%M')".into(),
            ("minute", Flink) => "DATE_FORMAT(ts, 'HH:mm')".into(),
            ("minute", Jet) => "TO_CHAR(ts, 'HH24:MI')".into(),
            ("hour", _) => "EXTRACT(HOUR FROM ts)".into(),
            // Flink has a faster operator for the latest row, which takes no tie-breaker.
            ("latest first", Flink) => "ts DESC".into(),
            ("latest first", _) => "ts DESC, serial DESC".into(),
            ("folders", Flink) => [3, 4, 5].map(|at| format!("SPLIT_INDEX(url, '/', {at}) AS folder_{at}")).join(", "),
            ("folders", _) => [3, 4, 5].map(|at| format!("split_part(url, '/', {}) AS folder_{at}", at + 1)).join(", "),
            ("bids", _) => self.counts(words, "", "price"),
            ("bidders", _) => self.counts(words, "DISTINCT", "bidder"),
            ("auctions", _) => self.counts(words, "DISTINCT", "auction"),
            ("sessions", Keyweir) => format!("SESSION(bid, ts, {TEN_SECONDS}, bidder)"),
            ("sessions", Flink | Jet) => {
                format!("TABLE(SESSION(TABLE bid PARTITION BY bidder, DESCRIPTOR(ts), {TEN_SECONDS}))")
            }
            ("sessions", DuckDb) => format!(
                "(SELECT bidder, min(ts) OVER visit AS window_start, max(ts) OVER visit + {TEN_SECONDS} AS window_end FROM \
                 (SELECT *, sum(is_first) OVER (PARTITION BY bidder ORDER BY ts) AS visits FROM \
                 (SELECT *, coalesce(ts - lag(ts) OVER (PARTITION BY bidder ORDER BY ts) >= {TEN_SECONDS}, true)::INT AS is_first \
                 FROM bid)) WINDOW visit AS (PARTITION BY bidder, visits))"
            ),
            ("hopping bids", Keyweir) => format!("HOP(bid, ts, {TWO_SECONDS}, {TEN_SECONDS})"),
            ("hopping bids", Flink) => format!("TABLE(HOP(TABLE bid, DESCRIPTOR(ts), {TWO_SECONDS}, {TEN_SECONDS}))"),
            ("hopping bids", Jet) => format!("TABLE(HOP(TABLE bid, DESCRIPTOR(ts), {TEN_SECONDS}, {TWO_SECONDS}))"),
            ("hopping bids", DuckDb) => format!(
                "(SELECT bid.*, time_bucket({TWO_SECONDS}, ts) - {TWO_SECONDS} * hops AS window_start, \
                 window_start + {TEN_SECONDS} AS window_end FROM bid, range(5) AS earlier(hops))"
            ),
            _ => self.tumbling(words.strip_prefix("tumbling ").expect("every other word in braces is spelt above")),
        }
    }

    fn tumbling(self, table: &str) -> String {
        match self {
            Self::Keyweir => format!("TUMBLE({table}, ts, {TEN_SECONDS})"),
            Self::Flink | Self::Jet => format!("TABLE(TUMBLE(TABLE {table}, DESCRIPTOR(ts), {TEN_SECONDS}))"),
            Self::DuckDb => format!(
                "(SELECT *, time_bucket({TEN_SECONDS}, ts) AS window_start, window_start + {TEN_SECONDS} AS window_end FROM {table})"
            ),
        }
    }

    /// Counts `column` in all bids, and in those of each of three ranges of price.
    fn counts(self, name: &str, distinct: &str, column: &str) -> String {
        let ranges =
            [("cheap", "price < 10000"), ("usual", "price >= 10000 AND price < 1000000"), ("dear", "price >= 1000000")];
        let counts = ranges.map(|(range, test)| match self {
            Self::Jet => format!("count({distinct} CASE WHEN {test} THEN {column} END) AS {range}_{name}"),
            _ => format!("count({distinct} {column}) FILTER (WHERE {test}) AS {range}_{name}"),
        });
        format!("count({distinct} {column}) AS all_{name}, {}", counts.join(", "))
    }
}
