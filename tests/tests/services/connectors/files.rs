//! Parquet as pyarrow and DuckDB have it, and rolling outputs on disk and in S3.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use keyweir_tests::{NodeProcess, S3Server, run_python, wait_for};

use super::program::{FILE_SINK, Program};

fn duckdb(program: &Program, sql: &str) -> String {
    run_python(&program.path(""), "duck.py", &[sql])
}

fn source(path: &str) -> String {
    format!("[[source]]\ntype = 'file'\npath = '{path}'\n")
}

#[test]
#[ignore = "needs pyarrow: run tests/with-services"]
fn what_pyarrow_writes_is_read_exactly_and_can_be_written_back() {
    let program = Program::new();
    run_python(&program.path(""), "arrow_files.py", &["write", "."]);
    program.run(&format!("{}{FILE_SINK}\n[[sink]]\ntype = 'file'\npath = 'copy/all.parquet'", source("*.parquet")), 0);
    let full = concat!(
        r#""small":-7,"unsigned":18446744073709551615,"double":0.30000000000000004,"single":0.1,"short":-12.5,"#,
        r#""long":123456789012345678.00000000000000000001,"text":"é \"x\"","truth":true,"day":"2025-03-13","#,
        r#""ms":"2025-03-13T14:05:09.123Z","us":"2025-03-13T14:05:09.123456Z","ns":"2025-03-13T14:05:09.123456789Z","#,
        r#""lists":[[1,null],[],null],"struct":{"a":null,"b":[{"c":1},null]},"map":{"k":2}"#
    );
    let empty = "small unsigned double single short long text truth day ms us ns lists struct map".split(' ');
    let empty = empty.map(|name| format!(r#""{name}":null"#)).collect::<Vec<_>>().join(",");
    let written = std::fs::read_to_string(program.path("out.jsonl")).unwrap();
    assert_eq!(written.lines().count(), 9 * 1200);
    for (line, n) in written.lines().zip((0..1200).cycle()) {
        assert_eq!(line, format!(r#"{{"n":{n},{}}}"#, if n % 2 == 0 { full } else { &empty }));
    }

    let shown = run_python(&program.path(""), "arrow_files.py", &["show", "copy/all.parquet"]);
    let lines = [
        "short: decimal128(18, 1)",
        "ns: timestamp[ns, tz=UTC]",
        "0|-7|18446744073709551615|0.30000000000000004|0.1|-12.5|123456789012345678.00000000000000000001|é \"x\"|True|",
    ];
    assert!(lines.iter().all(|line| shown.contains(line)), "{}", &shown[..2000]);
    let alike = "SELECT n, short, long, us, lists::text, struct::text FROM";
    let differing = format!("SELECT count(*) FROM ({alike} 'copy/all.parquet' EXCEPT {alike} 'zstd.parquet')");
    assert_eq!(duckdb(&program, &differing), "0");

    let other = Program::new();
    let mut huge = other.start(&(source(&program.path("huge/list.parquet").to_string_lossy()) + FILE_SINK));
    assert!(!huge.wait().success() && huge.output().contains("8 million items"), "{}", huge.output());
}

/// Four hours of trades, in row groups of 10,240.
const TRADES: &str = "COPY (SELECT 'S' || i % 3 AS symbol, to_timestamp(1740996000 + i * 0.24) AS time, \
    (i * 7919 % 10000 / 100)::DECIMAL(9, 2) AS price, i AS n FROM range(60000) t(i)) TO 'in/trades.parquet' (ROW_GROUP_SIZE 10000)";

/// `keys` are those of the source and of each sink, and `root` is where their paths start.
fn rolling_job(root: &str, keys: &str) -> String {
    let sink = |path| format!("[[sink]]\ntype = 'file'\npath = '{root}out/{path}'\n{keys}\n");
    let sinks = ["{symbol}/{time:%Y-%m-%d/%H}.parquet", "{time:%Y%m%d-%H%M}.csv.gz"].map(sink).concat();
    format!("{}{keys}\ntime = 'time'\nlag = '1s'\n{sinks}", source(&format!("{root}in/*.parquet")))
}

/// Each file below `folder`, by its path from there.
fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let (mut found, mut folders) = (BTreeMap::new(), vec![folder.to_owned()]);
    while let Some(next) = folders.pop() {
        for path in next.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
            match std::fs::read(&path) {
                Ok(bytes) => found.extend([(path.strip_prefix(folder).unwrap().to_owned(), bytes)]),
                Err(_) => folders.push(path),
            }
        }
    }
    found
}

/// A run that nothing stops, whose files DuckDB has checked.
fn clean_run() -> (Program, BTreeMap<PathBuf, Vec<u8>>) {
    let clean = Program::new();
    std::fs::create_dir(clean.path("in")).unwrap();
    duckdb(&clean, TRADES);
    clean.run(&rolling_job("", ""), 0);
    let totals = |from: &str, misplaced: &str| {
        let sums = "count(*), count(DISTINCT n), sum(price::DECIMAL(9, 2)), sum(epoch_ms(time))";
        format!("SELECT {sums}, count(*) FILTER ({misplaced}) FROM {from}")
    };
    let totals = [
        totals("'in/trades.parquet'", "false"),
        totals("'out/*/*/*.parquet'", "filename <> 'out/' || symbol || strftime(time, '/%Y-%m-%d/%H.parquet')"),
        totals("'out/*.csv.gz'", "filename <> strftime(time, 'out/%Y%m%d-%H%M.csv.gz')"),
    ];
    let distinct = duckdb(&clean, &totals.join(" UNION "));
    assert!(distinct.starts_with("60000|60000|") && distinct.lines().count() == 1, "{distinct}");
    let expected = files(&clean.path("out"));
    assert_eq!(expected.len(), 3 * 4 + 240);
    (clean, expected)
}

/// Kills the job whenever `count` has passed another random number of files, and then lets it finish.
fn run_among_kills(program: &Program, job: &str, count: impl Fn() -> usize) {
    let (mut random, mut kills) = (fastrand::Rng::with_seed(19), 0);
    for _ in 0..6 {
        let (goal, mut process) = (count() + random.usize(1..30), program.start(job));
        wait_for("files", || (count() >= goal || process.exit_status().is_some()).then_some(()).ok_or("too few"));
        kills += usize::from(process.exit_status().is_none());
    }
    assert!(kills > 0, "it always finished first");
    program.run(job, 0);
}

#[test]
#[ignore = "needs DuckDB: run tests/with-services"]
fn kills_change_no_rolling_file_and_none_is_ever_half_there() {
    let ((clean, expected), program) = (clean_run(), Program::new());
    std::fs::rename(clean.path("in"), program.path("in")).unwrap();
    run_among_kills(&program, &rolling_job("", ""), || {
        let mut found = files(&program.path("out"));
        found.retain(|path, _| !path.to_string_lossy().starts_with('.'));
        assert!(found.iter().all(|(path, bytes)| expected.get(path) == Some(bytes)));
        found.len()
    });
    assert!(files(&program.path("out")) == expected);
}

#[test]
#[ignore = "needs an S3 server: run tests/with-services"]
fn s3_has_the_same_files_and_takes_backups() {
    let (server, (clean, expected), program) = (S3Server::start(), clean_run(), Program::new());
    server.copy(clean.path("in"), "s3://lake/in");
    let keys = format!("endpoint = '{}'", server.endpoint());
    let job = rolling_job("s3://lake/", &keys);
    let signer =
        format!("{}:{}", std::env::var("AWS_ACCESS_KEY_ID").unwrap(), std::env::var("AWS_SECRET_ACCESS_KEY").unwrap());
    run_among_kills(&program, &job, || {
        let mut list = std::process::Command::new("curl");
        list.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", &signer, "--noproxy", "*"]);
        let listed = list.arg(format!("{}/lake?list-type=2", server.endpoint())).output().unwrap().stdout;
        String::from_utf8_lossy(&listed).matches(".csv.gz</Key>").count()
    });
    server.copy("s3://lake/out", program.path("out"));
    assert!(files(&program.path("out")) == expected);
    let said = Program::new().run(&job.replace("s3://lake/in", "s3://pond/in"), 2);
    assert!(said.contains("the bucket doesn't exist"), "{said}");

    let endpoint = server.endpoint();
    let aws = [("AWS_ENDPOINT_URL", endpoint.as_str())];
    let job = "name = 'sums'\nbackup = { every = '1s', to = 's3://lake/backups', keep = 500 }\n[[source]]\ntype = 'http'\n\
        [[sink]]\ntype = 'table'\nname = 'latest'\nkey = 'k'";
    let refusal = NodeProcess::start(&[], &aws).api.submit(job).json().unwrap_err();
    assert!(refusal.contains("--buckets lake"), "{refusal}");
    let [first, second] = [(); 2].map(|()| NodeProcess::start(&["--buckets", "lake"], &aws));
    first.api.submit(job).json().unwrap();
    wait_for("the inbox", || first.api.send("sums", "one", r#"{"k":1}"#).json());
    let rows =
        wait_for("a row", || first.api.rows("latest", 9).and_then(|it| it.first().cloned().ok_or(String::new())));
    let backups = |count: usize| {
        server.copy("s3://lake/backups", program.path("backups"));
        let names: Vec<_> = files(&program.path("backups")).into_keys().collect();
        (names.len() >= count).then_some(names).ok_or("too few")
    };
    // One may have begun before the row was there.
    let count = backups(0).unwrap().len() + 2;
    let latest = Path::new("s3://lake/backups").join(wait_for("backups", || backups(count)).pop().unwrap());
    assert_eq!(first.command(&["job", "suspend", "sums"]).0, 0);
    let mut import = keyweir_tests::keyweir();
    let imported = import.args(["job", "import", "--url", second.api.url()]).arg(latest).envs(aws).output().unwrap();
    assert!(imported.status.success(), "{}", String::from_utf8_lossy(&imported.stderr));
    assert_eq!(wait_for("the table", || second.api.rows("latest", 9)), [rows]);
}
