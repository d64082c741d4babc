//! What only the source does.

use keyweir::postgres::{self, SourceBuilder};
use keyweir::{Decimal, Node, Pipeline, Read, Source, Split, Timestamp, memory};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::case;

pub async fn read_all(query: SourceBuilder) -> Result<Vec<Value>, keyweir::Error> {
    let (pipeline, rows) = (Pipeline::new("rows"), memory::sink::<String>());
    pipeline.read(query.rows::<Value>()).arrival_time().map(|row| row.to_string()).write(rows.clone());
    Node::temporary().await?.submit(pipeline).await?.finished().await?;
    Ok(rows.results().iter().map(|row| row.parse().unwrap()).collect())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Trade {
    at: Timestamp,
    price: Decimal,
    tags: Vec<String>,
    venue: Option<String>,
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
async fn rows_keep_their_values_and_pages_go_by_keys_of_any_type() {
    let case = case();
    let sql = "SELECT timestamptz '2025-03-04 10:00:00.000001+01' AS at, 12345678901234567890.123456789 AS price, \
               ARRAY['a', 'é\"'] AS tags, NULL AS venue; ";
    let (pipeline, trades) = (Pipeline::new("trades"), memory::sink::<Trade>());
    pipeline.read(postgres::source(case.database(), sql, ["at"]).rows::<Trade>()).arrival_time().write(trades.clone());
    Node::temporary().await.unwrap().submit(pipeline).await.unwrap().finished().await.unwrap();
    let (at, price) =
        ("2025-03-04T09:00:00.000001Z".parse().unwrap(), "12345678901234567890.123456789".parse().unwrap());
    assert_eq!(trades.results(), [Trade { at, price, tags: vec!["a".into(), "é\"".into()], venue: None }]);

    case.server.sql(
        r#"CREATE TABLE odd AS SELECT n, n / 3 AS "Third ""part""", md5(n::text)::uuid AS id, n / 7.0::float8 AS query,
           now() + n * interval '1 microsecond' AS at, ('''); --' || n)::char(9) AS record, int4send(n) AS bytes,
           E'{\n}'::json AS lines FROM generate_series(1, 30) AS n"#,
    );
    for key in [&["Third \"part\"", "id"][..], &["query"], &["at"], &["record"], &["bytes"]] {
        let query = postgres::source(case.database(), "SELECT * FROM odd -- all of it", key.iter().copied());
        let read: Vec<_> = read_all(query.page_rows(4)).await.unwrap().iter().map(|row| row["n"].to_string()).collect();
        let order: Vec<_> = key.iter().map(|name| format!("\"{}\"", name.replace('"', "\"\""))).collect();
        assert_eq!(read.join("\n"), case.server.sql(&format!("SELECT n FROM odd ORDER BY {}", order.join(", "))));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
async fn a_query_that_would_lose_rows_or_change_any_is_an_error() {
    let case = case();
    for (sql, words) in [
        ("SELECT * FROM (VALUES (1.0), (2.0), (2.00), (3.0)) AS t (id)", "in two rows"),
        ("SELECT * FROM (VALUES (1), (2), (3), (4), (NULL)) AS t (id)", "is null"),
        ("SELECT nextval('events_arrival_seq') AS id", "read-only transaction"),
    ] {
        let error = read_all(postgres::source(case.database(), sql, ["id"]).page_rows(2)).await.unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run tests/with-services"]
async fn a_page_can_be_repeated_after_its_rows_have_changed() {
    let case = case();
    case.server.sql("INSERT INTO events (seq) SELECT generate_series(1, 4)");
    let source = postgres::source(case.database(), "SELECT seq FROM events", ["seq"]).page_rows(2).rows::<Value>();
    let open = async || source.open(&Split::new(0, "query"), None).await.unwrap();
    let cursor = |read| if let Ok(Read::Chunk(chunk)) = read { chunk.cursor } else { panic!("no chunk") };
    let mut reader = open().await;
    let pages = [cursor(reader.read(None).await), cursor(reader.read(None).await)];

    case.server.sql("DELETE FROM events WHERE seq < 3");
    let mut reader = open().await;
    assert_eq!([cursor(reader.read(Some(&pages[0])).await), cursor(reader.read(None).await)], pages);
    assert!(matches!(reader.read(None).await, Ok(Read::End)));

    // Wide rows after narrow ones don't swell a page.
    let sql = "SELECT n, repeat('x', (n > 20)::int * 100000) FROM generate_series(1, 60) AS n";
    let source = postgres::source(case.database(), sql, ["n"]).rows::<Value>();
    let (mut reader, mut sizes) = (source.open(&Split::new(0, "query"), None).await.unwrap(), Vec::new());
    while let Read::Chunk(chunk) = reader.read(None).await.unwrap() {
        sizes.push(chunk.cursor.len() / 100_000);
    }
    assert!(sizes.iter().sum::<usize>() == 40 && sizes.iter().all(|wide_rows| *wide_rows <= 6), "{sizes:?}");
}
