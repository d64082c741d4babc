//! Past each limit comes a short refusal, and the other records still count.

use std::io::Write;
use std::process::Stdio;

use crate::program::{Folder, Running};

const TRADE: &str = r#"{"symbol":"A","time":1740996000,"price":1,"quantity":1}"#;

#[cfg(target_os = "linux")]
#[test]
fn a_line_of_400_mb_is_one_reject_in_little_memory() {
    let folder = Folder::new();
    let mut command = folder.command("ohlc - --lag 0s --out candles.csv --rejects rejects.jsonl");
    let mut running = Running::start(command.stdin(Stdio::piped()));
    let (mut input, filler) = (running.0.stdin.take().unwrap(), vec![b'x'; 1_000_000]);
    write!(input, "{TRADE}\n{{\"symbol\":\"").unwrap();
    (0..400).for_each(|_| input.write_all(&filler).unwrap());
    writeln!(input, "\"}}\n{TRADE}\n{}", TRADE.replace("6000", "6060")).unwrap();
    // The pipe stays open so that the memory can be read, and nothing is taken from it until its head is complete.
    input.write_all(&[b'\n'; 2000]).unwrap();
    assert!(running.wait_until(|| folder.length("candles.csv") > 100));
    let status = std::fs::read_to_string(format!("/proc/{}/status", running.0.id())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB"));
    assert!(peak.unwrap().parse::<u64>().unwrap() < 256 << 10, "{peak:?} kB");
    drop(input);
    let ran = running.finish().succeeds();
    assert!(ran.stderr.contains("4 read, 0 left out, 0 late, 1 rejected") && ran.stderr.contains("longer than 16 MiB"));
    assert!(folder.read("candles.csv").contains(",2,2,1\n") && folder.length("rejects.jsonl") < 2000);
}

#[test]
fn the_lines_after_a_pipe_s_oversized_first_one_still_count() {
    let folder = Folder::new();
    let mut running = Running::start(folder.command("ohlc - --out candles.csv").stdin(Stdio::piped()));
    writeln!(running.0.stdin.take().unwrap(), "{}\n{TRADE}\n{TRADE}", "x".repeat(20_000_000)).unwrap();
    assert!(running.finish().succeeds().stderr.contains("3 read, 0 left out, 0 late, 1 rejected"));
    assert!(folder.read("candles.csv").ends_with(",2,2,1\n"));
}

#[test]
fn a_record_past_a_limit_is_rejected_briefly_and_kept_whole() {
    let huge = 1_000_000;
    for (old, new, cause) in [
        ("\"A\"", format!("\"{}\"", "k".repeat(huge)), "the limit is 16384"),
        ("\"A\"", "[".repeat(huge) + &"]".repeat(huge), "nested more than 128 deep"),
        ("\"price\":1", format!("\"price\":{}", "7".repeat(huge)), "at most 38 digits"),
        ("\"price\":1", format!("\"price\":1e{}", "9".repeat(huge)), "at most 38 digits"),
        ("\"price\":1", format!("\"price\":\"{}\"", "é".repeat(huge)), "is not a number"),
        ("1740996000", "9".repeat(30), "outside the years"),
    ] {
        let folder = Folder::with("t.jsonl", format!("{TRADE}\n{}\n{TRADE}\n", TRADE.replace(old, &new)));
        let ran = folder.run("ohlc t.jsonl --rejects rejects.jsonl").succeeds();
        let reject: serde_json::Value = serde_json::from_str(&folder.read("rejects.jsonl")).unwrap();
        assert!(ran.stderr.len() < 1000 && reject["cause"].as_str().unwrap().len() < 1000, "{cause}");
        assert!(reject["record"] == TRADE.replace(old, &new), "{cause}");
        assert!(ran.stderr.contains(cause) && ran.stdout.ends_with(",2,2,1\n"), "{ran:?}");
    }
}

#[test]
fn a_job_past_a_limit_is_refused() {
    let filter = |condition: String| format!("type = 'filter'\nwhere = '{condition}'");
    for (stage, cause) in [
        (filter(format!("{}price > 0{}", "(".repeat(500), ")".repeat(500))), "too deeply"),
        (filter(format!("price IN ({}0)", "1, ".repeat(30_000))), "the limit is 64 KiB"),
        (filter(format!("price IN ({}0)", "a, ".repeat(3000))), "the limit is 2000 words"),
        ("type = 'sliding'\nname = 's'\nsize = '1d'\nslide = '1ms'\nselect = 'count(*)'".to_owned(), "most is 1000000"),
    ] {
        let job = format!("name = 'a'\n[[source]]\ntype = 'http'\n[[stage]]\n{stage}\n[[sink]]\ntype = 'stdout'\n");
        assert!(Folder::with("job.toml", job).run("check job.toml").fails(2, cause).stderr.len() < 2000);
    }
}
