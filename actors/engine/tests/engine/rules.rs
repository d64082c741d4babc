//! Changing a job file's rules while it runs.

use keyweir::{ErrorKind, Job, Node, Timestamp};
use tempfile::TempDir;

use crate::until;

const THIRD: &str = "[[stage.rule]]\nname = 'third'\nwhen = 'count(*) >= 3'\nwithin = '1h'\n";
const FIRST: &str = "[[stage.rule]]\nname = 'first'\nwhen = 'count(*) >= 1'\n";
const RICH: &str =
    "[[stage.rule]]\nname = 'rich'\nwhen = 'sum(gold) >= 10'\nwithin = '1h'\nselect = 'sum(gold) AS all_gold'\n";
const QUIET: &str = "[[stage.rule]]\nname = 'quiet'\nnot_followed_by = 'true'\nwithin = '10s'\n";

/// A job whose `rules` stage has these settings and rules, after the stages in `before`.
fn job_file(before: &str, settings: &str, rules: &[&str], out: &str) -> String {
    let source = "[[source]]\ntype = 'http'\ntime = 't'\ntime_unit = 's'\nlag = '0s'\nidle = '1h'";
    let stage = format!("[[stage]]\ntype = 'rules'\nname = 'r'\nkey = 'user'\n{settings}\n{}", rules.concat());
    let sink = format!("[[sink]]\ntype = 'file'\npath = '{out}'\ntime_format = 'unix_ms'");
    format!("name = 'j'\nkey_groups = 3\nrejects = 'rejects.jsonl'\n{source}\n{before}\n{stage}\n{sink}\n")
}

fn plain(rules: &[&str]) -> String {
    job_file("", "", rules, "out.jsonl")
}

struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    async fn node(&self) -> Node {
        Node::builder().state(self.0.path().join("state")).files(self.0.path()).open().await.unwrap()
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.0.path().join(name)).unwrap_or_default()
    }

    /// Waits for as many matches as `expected` has, and compares each one's rule, user and second.
    async fn expect(&self, expected: &[(&str, &str, i64)]) {
        until(async || self.read("out.jsonl").matches('\n').count() >= expected.len()).await;
        let text = self.read("out.jsonl");
        assert_eq!(text.lines().count(), expected.len(), "{text}");
        for (line, (rule, user, second)) in text.lines().zip(expected) {
            assert!(line.starts_with(&format!(r#"{{"rule":"{rule}","user":"{user}","time":{second}000"#)), "{text}");
        }
    }
}

async fn send(job: &Job, events: &[(&str, i64, i64)]) {
    let line =
        |(user, second, gold): &(&str, i64, i64)| format!("{{\"user\":\"{user}\",\"t\":{second},\"gold\":{gold}}}\n");
    job.send(&events.iter().map(line).collect::<String>(), None).await.unwrap();
}

#[tokio::test]
async fn unchanged_rules_go_on_and_new_ones_look_back_across_a_restart() {
    let site = Site::new();
    let node = site.node().await;
    let job = node.submit_file(&plain(&[THIRD, FIRST])).await.unwrap().job;
    send(&job, &[("old", 1, 50), ("ada", 15, 4), ("bob", 16, 1), ("ada", 20, 4)]).await;
    let changed = plain(&[THIRD, RICH, QUIET]);
    let change = job.update(&changed).await.unwrap();
    assert_eq!((change.version, change.from), (1, Some(Timestamp::from_nanos(20_000_000_001))));
    assert_eq!(job.update(&changed).await.unwrap(), change);
    node.stop().await;

    let node = site.node().await;
    assert_eq!(node.submit_file(&plain(&[THIRD, FIRST])).await.unwrap_err().kind(), ErrorKind::Conflict);
    let keyweir::Submitted { job, is_new, .. } = node.submit_file(&changed).await.unwrap();
    assert!(!is_new);
    send(&job, &[("ada", 21, 4), ("cy", 22, 0), ("end", 40, 0)]).await;
    let before = [("first", "old", 1), ("first", "ada", 15), ("first", "bob", 16)];
    let after =
        [("third", "ada", 21), ("rich", "ada", 21), ("quiet", "bob", 26), ("quiet", "ada", 31), ("quiet", "cy", 32)];
    site.expect(&[&before[..], &after].concat()).await;
    assert!(site.read("out.jsonl").contains(r#""all_gold":12"#));
}

#[tokio::test]
async fn a_change_passes_through_an_earlier_stage_and_works_in_arrival_order() {
    let once = "[[stage]]\ntype = 'distinct'\nname = 'once'\nkey = 't'";
    for (before, settings) in [(once, ""), ("", "order = 'arrival'")] {
        let (site, file) = (Site::new(), |rules| job_file(before, settings, rules, "out.jsonl"));
        let job = site.node().await.submit_file(&file(&[THIRD, FIRST])).await.unwrap().job;
        send(&job, &[("ada", 1, 6)]).await;
        job.update(&file(&[RICH, THIRD])).await.unwrap();
        send(&job, &[("ada", 2, 6), ("bob", 3, 0), ("ada", 4, 0), ("end", 5, 0)]).await;
        site.expect(&[("first", "ada", 1), ("rich", "ada", 2), ("third", "ada", 4)]).await;
    }
}

#[tokio::test]
async fn a_suspended_job_takes_one_change_when_it_is_resumed() {
    let site = Site::new();
    let job = site.node().await.submit_file(&plain(&[THIRD])).await.unwrap().job;
    send(&job, &[("ada", 1, 6)]).await;
    job.suspend().await.unwrap();
    assert_eq!(job.update(&plain(&[RICH])).await.unwrap().version, 1);
    assert_eq!(job.update(&plain(&[FIRST])).await.unwrap_err().kind(), ErrorKind::Conflict);
    job.resume().await.unwrap();
    send(&job, &[("ada", 2, 6)]).await;
    job.send(r#"{"user":"ada","t":3,"gold":"much"}"#, None).await.unwrap();
    send(&job, &[("end", 5, 0)]).await;
    site.expect(&[("rich", "ada", 2)]).await;
    until(async || site.read("rejects.jsonl").ends_with('\n')).await;
    assert!(site.read("rejects.jsonl").replace('\\', "").contains(r#"{"user":"ada","t":3,"gold":"much"}"#));
}

#[tokio::test]
async fn what_the_state_cannot_follow_is_refused_and_the_old_rules_go_on() {
    let (site, file) = (Site::new(), |rules: &[&str]| job_file("", "fields = ['gold']", rules, "out.csv"));
    let job = site.node().await.submit_file(&file(&[FIRST])).await.unwrap().job;
    for (text, kind, words) in [
        (file(&[&FIRST.replace(">=", ">>=")]), ErrorKind::Invalid, "rule `first`"),
        (file(&[RICH]), ErrorKind::Conflict, "CSV header"),
        (file(&[THIRD]).replace("key = 'user'", "key = 'gold'"), ErrorKind::Conflict, "--drop-state"),
        (file(&[THIRD]).replace("'j'", "'k'"), ErrorKind::Conflict, "of job `k`"),
    ] {
        let error = job.update(&text).await.unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error}");
    }
    send(&job, &[("ada", 1, 0), ("ada", 2, 0)]).await;
    until(async || site.read("out.csv") == "rule,user,time\nfirst,ada,1000\n").await;
    assert_eq!(job.update(&file(&[&FIRST.replace('*', "gold")])).await.unwrap().version, 1);
    // The stage has not kept this field, so it is NULL in the earlier events.
    assert_eq!(job.update(&file(&[&FIRST.replace('*', "silver")])).await.unwrap().version, 2);
    job.send(r#"{"user":"ada","t":3,"silver":1}"#, None).await.unwrap();
    send(&job, &[("end", 5, 0)]).await;
    until(async || site.read("out.csv") == "rule,user,time\nfirst,ada,1000\nfirst,ada,3000\n").await;
}
