//! Files and pipes that are followed, and addresses in place of files.

use std::fs::{self, File};
use std::io::Write;
use std::process::Stdio;

use crate::program::{Folder, Running, trades};

const HEADER: &str = "symbol,time,price,quantity\n";

fn append(folder: &Folder, name: &str, text: &str) {
    File::options().create(true).append(true).open(folder.path(name)).unwrap().write_all(text.as_bytes()).unwrap();
}

/// A trade at this second of 3 March 2025.
fn trade(symbol: &str, second: u64, price: u32) -> String {
    format!("{symbol},{},{price},1\n", 1_740_960_000 + second)
}

/// The symbol, minute, close and count of each whole line of `out.csv`.
fn candles(folder: &Folder) -> Vec<String> {
    let text = fs::read_to_string(folder.path("out.csv")).unwrap_or_default();
    let brief = |line: &str| {
        let cells: Vec<_> = line.split(',').collect();
        format!("{} {} {} {}", cells[0], &cells[1][14..16], cells[6], cells[8])
    };
    text.split_inclusive('\n').skip(1).filter(|line| line.ends_with('\n')).map(brief).collect()
}

#[track_caller]
fn wait_for_candles(running: &mut Running, folder: &Folder, count: usize) -> Vec<String> {
    assert!(running.wait_until(|| candles(folder).len() >= count), "the program ended");
    candles(folder)
}

#[test]
fn followed_candles_equal_those_of_the_whole_file_through_kills_and_a_rotation() {
    let (folder, input) = (Folder::new(), trades(3000));
    // This trade closes the last candle, and its own stays open.
    let last = "0,S0,1741096000000,1,1,x\n";
    folder.write("whole.csv", &input);
    let options = "--interval 10s --lag 20s --unique id";
    let expected = folder.run(&format!("ohlc whole.csv {options}")).succeeds().stdout;

    let job = format!("ohlc t.csv --follow {options} --out out.csv --state state");
    let (mut random, header) = (fastrand::Rng::with_seed(1), input.split_inclusive('\n').next().unwrap());
    let rotation = input.len() / 2 + input[input.len() / 2..].find('\n').unwrap() + 1;
    let cuts =
        [input.len() / 4 + random.usize(..600), rotation, input.len() * 3 / 4 + random.usize(..600), input.len()];
    let mut written = 0;
    for cut in cuts {
        if written == rotation {
            fs::rename(folder.path("t.csv"), folder.path("t.csv.1")).unwrap();
            folder.write("t.csv", header);
        }
        append(&folder, "t.csv", "");
        let (mut running, before) = (Running::start(&mut folder.command(&job)), folder.length("out.csv"));
        append(&folder, "t.csv", &input[written..cut]);
        written = cut;
        assert!(running.wait_until(|| folder.length("out.csv") > before + 1000));
    }
    append(&folder, "t.csv", last);
    let mut running = Running::start(&mut folder.command(&job));
    assert!(running.wait_until(|| folder.length("out.csv") >= expected.len() as u64));
    assert!(folder.read("out.csv") == expected);
}

#[test]
fn a_followed_pipe_gives_candles_as_they_close_fills_gaps_and_ends_with_the_pipe() {
    let folder = Folder::new();
    let mut running = Running::start(folder.command("ohlc - --follow --fill --out out.csv").stdin(Stdio::piped()));
    let mut pipe = running.0.stdin.take().unwrap();
    write!(pipe, "{HEADER}{}{}", trade("A", 1, 10), trade("B", 70, 20)).unwrap();
    assert_eq!(wait_for_candles(&mut running, &folder, 1), ["A 00 10 1"]);
    write!(pipe, "{}{}", trade("A", 181, 11), trade("B", 250, 21)).unwrap();
    let of = |symbol, candles: Vec<String>| candles.into_iter().filter(|it| it.starts_with(symbol)).collect::<Vec<_>>();
    assert_eq!(
        of('A', wait_for_candles(&mut running, &folder, 5)),
        ["A 00 10 1", "A 01 10 0", "A 02 10 0", "A 03 11 1"]
    );
    drop(pipe);
    running.finish().succeeds();
    assert_eq!(of('B', candles(&folder)), ["B 01 20 1", "B 02 20 0", "B 03 20 0", "B 04 21 1"]);
}

#[test]
fn a_job_reads_new_files_and_closes_windows_on_a_quiet_stream() {
    let job = "name = 'counts'
        key_groups = 2
        stage = [{ type = 'tumbling', name = 'second', key = 'k', size = '1s', select = 'count(*) AS n' }]
        sink = [{ type = 'file', path = 'out.csv', time_format = 'unix_ms' }]
        [[source]]
        type = 'file'
        path = 'in/*.jsonl'
        follow = true
        time = 't'
        time_unit = 's'
        lag = '0s'
        idle = '100ms'
        when_idle = 'advance'";
    let folder = Folder::with("job.toml", job);
    folder.run("run job.toml").fails(2, "in does not exist");
    fs::create_dir(folder.path("in")).unwrap();
    let mut running = Running::start(&mut folder.command("run job.toml"));
    let mut expected = "k,window_start,window_end,n\n".to_owned();
    for (name, second) in [("in/b.jsonl", 1000), ("in/a.jsonl", 2000)] {
        folder.write(name, format!("{{\"k\":7,\"t\":{second}}}\n").repeat(2));
        expected += &format!("7,{second}000,{}000,2\n", second + 1);
        assert!(running.wait_until(|| folder.length("out.csv") >= expected.len() as u64));
        assert_eq!(folder.read("out.csv"), expected);
    }
}

#[test]
fn what_cannot_be_followed_or_addressed_is_refused() {
    let folder = Folder::with("t.csv", "a,b\n1,x\n");
    for (arguments, words) in [
        ("u.csv --follow", "u.csv does not exist"),
        ("t.csv --follow", "Its first row is: a,b"),
        ("*.jsonl --follow --out out.jsonl", "would overwrite"),
        ("kafka://trades", "write kafka://HOST:PORT/TOPIC"),
        ("t.csv kinesis://trades", "name it alone"),
        ("kinesis://trades?regoin=x", "`regoin` is not a setting"),
        ("kinesis://trades?start=soon", "`soon` is no place to start"),
        ("kinesis://trades --out kinesis://trades", "--out is the input"),
        ("t.csv --out kinesis://candles?start=latest", "--out has no `start`"),
    ] {
        folder.run(&format!("ohlc {arguments}")).fails(2, words);
    }
}
