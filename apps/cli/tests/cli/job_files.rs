//! `keyweir run` and `keyweir check`.

use crate::program::Folder;

const JOB: &str = r#"
name = "totals"
[[source]]
type = "file"
path = "in.csv"
time = "t"
time_unit = "s"
[[stage]]
type = "tumbling"
name = "minute"
key = "k"
size = "1m"
select = "sum(v) AS total"
[[sink]]
type = "stdout"
format = "csv"
time_format = "unix_ms"
[[sink]]
type = "file"
path = "out.jsonl"
"#;

/// The job lies in a folder below the working one, with its input.
fn folder() -> Folder {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("jobs")).unwrap();
    folder.write("jobs/job.toml", JOB);
    folder.write("jobs/in.csv", "k,t,v\na,1,0.1\na,2,none\na,3,0.2\n");
    folder
}

#[test]
fn run_finds_paths_beside_the_job_file_and_goes_on_after_a_reject() {
    let folder = folder();
    let ran = folder.run("run jobs/job.toml").succeeds();
    assert_eq!(ran.stdout, "k,window_start,window_end,total\na,0,60000,0.3\n");
    assert!(ran.stderr.contains("\"none\" is not a number"), "{}", ran.stderr);
    assert!(folder.read("jobs/out.jsonl").ends_with("\"total\":0.3}\n"));
    folder.run("run jobs/job.toml --strict").fails(1, "\"none\" is not a number");
}

#[test]
fn check_shows_the_stages_and_guarantees_and_writes_nothing() {
    let folder = folder();
    let expected = "job `totals`
  source 1: file in.csv, time from `t`, nothing is late; each record counts once
      gives `k` any, `v` any, any other field
  stage `minute`: tumbling by `k`, size 1m, select sum(v) AS total; reads source 1
      gives `k` any, `window_start` time, `window_end` time, `total` number
      keeps sum of `v`, by `k`, size 1m
  sink 1: stdout as csv; reads stage `minute`; at least once
  sink 2: file out.jsonl as jsonl; reads stage `minute`; exactly once

layout of in.csv
  format = \"csv\"
  line_ends = \"lf\"
  json_array = false
  delimiter = \",\"
  skip_lines = 0
  header_lines = 1
  unit_lines = 0
  columns = [\"k\", \"t\", \"v\"]
  min_cells = 3
  max_cells = 3
  numbers = { \"k\" = \"point verbatim\", \"t\" = \"point formatted\", \"v\" = \"point formatted\" }
  date_order = \"none\"
";
    assert_eq!(folder.run("check jobs/job.toml").succeeds().stdout, expected);
    assert!(!folder.path("jobs/out.jsonl").exists());
}

#[test]
fn a_wrong_missing_or_changed_job_exits_with_2() {
    let folder = folder();
    folder.run("run jobs/job.toml --state state").succeeds();
    folder.write("jobs/job.toml", JOB.replace("1m", "5m"));
    folder.run("run jobs/job.toml --state state").fails(2, "size 5m");
    folder.write("jobs/job.toml", JOB.replace("in.csv", "gone.csv"));
    folder.run("run jobs/job.toml").fails(2, "gone.csv");
    folder.write("jobs/job.toml", JOB.replace("sum", "summ"));
    for command in ["run", "check"] {
        folder.run(&format!("{command} jobs/job.toml")).fails(2, "job.toml, line 13: there is no function `summ`");
        folder.run(&format!("{command} other.toml")).fails(2, "other.toml can't be read");
    }
}

#[test]
fn completions_name_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Folder::new().run(&format!("completions {shell}")).succeeds().stdout;
        assert!(script.contains("ohlc") && script.contains("interval"), "{shell}");
    }
}

#[test]
fn a_result_that_cannot_be_given_fails_the_run_after_the_others_are_written() {
    let job = "name = 'sums'\n[[source]]\ntype = 'file'\npath = 'in.csv'\ntime = 't'\n[[stage]]\ntype = 'tumbling'\n\
        name = 'w'\nkey = 'k'\nsize = '1m'\nselect = 'sum(v) AS v'\n[[sink]]\ntype = 'stdout'\n";
    let (folder, huge) = (Folder::with("job.toml", job), format!("a,1741000000,{}\n", "9".repeat(38)));
    folder.write("in.csv", format!("k,t,v\n{huge}{huge}b,1741000000,7\n"));
    let ran = folder.run("run job.toml --state state").fails(1, "1 result could not be given");
    assert!(ran.stdout.contains("\"v\":7"), "{}", ran.stdout);
    folder.run("run job.toml --state state").fails(1, "1 result could not be given");
    let kept = folder.run("job rejects sums --state state").succeeds().stdout;
    assert!(kept.starts_with("1 kept, 0 aged out") && kept.contains("overflow"), "{kept}");
}

#[test]
fn a_stage_refuses_to_exclude_fields_as_only_a_query_can() {
    let job = "name = 'j'\nsource = [{ type = 'http' }]\nstage = [{ type = 'map', select = '* EXCLUDE (a)' }]\nsink = [{ type = 'stdout' }]";
    Folder::with("job.toml", job).run("check job.toml").fails(2, "name each field");
}
