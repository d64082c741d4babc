//! A job whose source folds plain fields gives what it would give by way of rows.

use super::Folder;

const WINDOWS: [&str; 3] =
    ["type = 'tumbling'\nsize = '10s'", "type = 'sliding'\nsize = '20s'\nslide = '5s'", "type = 'session'\ngap = '3s'"];
const SELECT: &str = "count(*) AS n, count(q) AS m, sum(q) AS s, avg(p) AS a, min(p) AS l, max(p) AS h, first(p) AS o, \
    last(p) AS c, sum(p * q) AS v";
/// They keep the same records, but no function is worked out from plain fields.
const FILTERS: [&str; 2] = ["p > -5 AND side IN ('buy', 'sell')", "p > -5 AND coalesce(side, '') IN ('buy', 'sell')"];

/// Mostly usual values, among which some are of another kind, very large, very fine or missing.
fn records(random: &mut fastrand::Rng, is_csv: bool) -> String {
    let text = |text: &str| if is_csv { text.to_owned() } else { format!("\"{text}\"") };
    let null = if is_csv { "" } else { "null" };
    let mut lines = if is_csv { "t,k,side,p,q\n".to_owned() } else { String::new() };
    for index in 0..1500 {
        let mut number = || match random.u8(..120) {
            0 => null.to_owned(),
            1 => text("x"),
            2 => "9223372036854775807".to_owned(),
            3 => "0.000000000000000000001".to_owned(),
            4 => format!("{}.{:07}", random.u8(..9), random.u32(..10_000_000)),
            5..20 => format!("{}", random.i8(..)),
            _ => format!("{}.{:02}", random.u8(..), random.u8(..100)),
        };
        let (p, q) = (number(), number());
        let k = match random.u8(..12) {
            0 => null.to_owned(),
            1 => format!("{}.5", random.u8(..2)),
            2 => text(&random.u8(..3).to_string()),
            3 => text("a-key-that-is-too-long-to-lie-in-two-words"),
            4 => text(&format!("rare{index}")),
            5..8 => random.u8(..3).to_string(),
            _ => text(["A", "B"][random.usize(..2)]),
        };
        let (t, side) = (100 + index / 20 - random.i32(0..3).pow(4), text(["buy", "sell", "other"][random.usize(..3)]));
        lines += &match is_csv {
            true => format!("{t},{k},{side},{p},{q}\n"),
            false => format!("{{\"t\":{t},\"k\":{k},\"side\":{side},\"p\":{p},\"q\":{q}}}\n"),
        };
    }
    lines
}

#[tokio::test]
async fn plain_fields_give_the_results_and_rejects_of_rows() {
    for (seed, window) in (0..6).zip(WINDOWS.iter().cycle()) {
        let (mut random, input) = (fastrand::Rng::with_seed(seed), ["in.jsonl", "in.csv"][seed as usize % 2]);
        let (records, mut outcomes) = (records(&mut random, input == "in.csv"), Vec::new());
        for filter in FILTERS {
            let folder = Folder::with(&[(input, &records)]);
            let job = format!(
                "name = 'test'\nkey_groups = 3\n[[source]]\ntype = 'file'\npath = '{input}'\ntime = 't'\ntime_unit = 's'\n\
                 lag = '2s'\n[[stage]]\ntype = 'filter'\nwhere = \"{filter}\"\n\
                 [[stage]]\nname = 'windows'\n{window}\nkey = 'k'\nselect = '{SELECT}'\n\
                 [[sink]]\ntype = 'file'\npath = 'out.jsonl'"
            );
            let summary = folder.run(&job).await.unwrap();
            assert!(summary.written > 50 && summary.late > 0 && summary.left_out > 0, "{summary:?}");
            let counts = [summary.read, summary.left_out, summary.late, summary.rejected];
            outcomes.push((counts, folder.read("out.jsonl")));
        }
        assert_eq!(outcomes[0], outcomes[1], "seed {seed}");
    }
}
