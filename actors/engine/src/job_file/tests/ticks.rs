//! An answer whose changes are netted by its own step, and whose outranked rows stay at the source, is the same as any other.

use super::{Folder, job};

const QUERIES: [&str; 6] = [
    "SELECT *, row_number() OVER (PARTITION BY k ORDER BY v DESC, n) AS place FROM e QUALIFY place <= 3",
    "SELECT k, v FROM e QUALIFY row_number() OVER (PARTITION BY k ORDER BY v, n DESC) <= 2",
    "SELECT k, n, rank() OVER (PARTITION BY k ORDER BY v DESC) AS place FROM e QUALIFY place <= 4",
    "SELECT n, v FROM e ORDER BY v DESC, n LIMIT 5",
    "SELECT k, max(v) AS most FROM e GROUP BY k HAVING most % 3 > 0",
    "SELECT v FROM e QUALIFY row_number() OVER (PARTITION BY k ORDER BY n DESC) <= 1",
];

/// Some are out of order, and a few of those are late.
fn records(random: &mut fastrand::Rng) -> String {
    let line = |n: i32| {
        let (t, k, v) =
            (100 + n / 40 - random.i32(0..3).pow(2), random.u8(..12) / random.u8(1..5), random.i32(0..20 + n / 30));
        format!("{{\"t\":{t},\"k\":{k},\"v\":{v},\"n\":{n}}}\n")
    };
    (0..2000).map(line).collect()
}

#[tokio::test]
async fn each_tick_has_the_same_changes_as_with_a_stage_that_nets_every_row() {
    for (seed, query) in (0..).zip(QUERIES) {
        let (records, mut outcomes) = (records(&mut fastrand::Rng::with_seed(seed)), Vec::new());
        // A key that may be forgotten takes neither short way.
        for expire in ["", "expire = '1000d'"] {
            let folder = Folder::with(&[("in.jsonl", &records)]);
            let stage = format!(
                "name = 'e'\nlag = '2s'\n[[stage]]\ntype = 'sql'\nname = 'q'\nemit = '5s'\n{expire}\nquery = '{query}'"
            );
            let summary = folder.run(&job(&stage)).await.unwrap();
            let mut lines: Vec<_> = folder.read("out.jsonl").lines().map(str::to_owned).collect();
            let tick = |line: &String| line.split("_time").nth(1).unwrap()[..24].to_owned();
            assert!(lines.iter().map(tick).is_sorted() && lines.len() > 20 && summary.late > 0, "{query}: {lines:?}");
            lines.sort();
            outcomes.push((summary.late, lines));
        }
        assert_eq!(outcomes[0], outcomes[1], "{query}");
    }
}
