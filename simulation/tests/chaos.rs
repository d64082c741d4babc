//! The slow tests are ignored by a plain `cargo test`. CI runs them all, optimised:
//! `cargo test -p keyweir-simulation --profile simulation -- --include-ignored`.

use std::process::{Command, Output};

use keyweir_protocol::bugs::{Bug, plant};
use keyweir_simulation::{SCENARIOS, Scenario, run};

fn chaos(arguments: &[&str]) -> (bool, String) {
    let Output { status, stdout, .. } =
        Command::new(env!("CARGO_BIN_EXE_keyweir-chaos")).args(arguments).output().unwrap();
    (status.success(), String::from_utf8(stdout).unwrap())
}

fn passes(arguments: &[&str]) -> String {
    let (has_passed, output) = chaos(arguments);
    assert!(has_passed, "{output}");
    output
}

#[test]
fn a_seed_gives_the_same_trace_in_separate_processes_and_another_seed_does_not() {
    let trace = |seed| passes(&["--seed", seed]).lines().last().unwrap().to_owned();
    let traces = ["1", "2", "3"].map(trace);
    assert!(traces[0].starts_with("trace "));
    assert_eq!(["1", "2", "3"].map(trace), traces);
    assert!(traces[0] != traces[1] && traces[1] != traces[2]);
}

#[test]
fn the_seeds_that_once_failed_pass() {
    let lines = include_str!("seeds-that-failed.txt").lines().filter(|line| !line.starts_with('#'));
    for (scenario, seed) in lines.map(|line| line.split_once(' ').unwrap()) {
        assert_eq!(run(Scenario::named(scenario).unwrap(), seed.parse().unwrap()).violation, None, "{scenario} {seed}");
    }
}

#[test]
fn a_copy_catches_up_over_poison_events() {
    passes(&["--seeds", "0..4", "--scenario", "poison"]);
}

#[test]
fn a_node_that_runs_alone_survives_its_faults() {
    let seeds = if cfg!(debug_assertions) { "0..6" } else { "0..300" };
    assert!(passes(&["--seeds", seeds, "--scenario", "alone"]).contains("chunk read again"));
}

#[test]
fn random_edits_give_what_a_plain_model_does() {
    let output = passes(&["--seeds", "0..4", "--scenario", "calm-edits"]);
    assert!(output.contains("job edited") && output.contains("backup restored"), "{output}");
}

#[test]
#[ignore = "slow unless optimised"]
fn they_do_among_crashes_too() {
    passes(&["--seeds", "4..100", "--scenario", "calm-edits"]);
    assert!(passes(&["--seeds", "0..200", "--scenario", "edits"]).contains("fault in the middle of a change"));
}

#[test]
fn a_report_draws_nodes_faults_and_primaries() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.html");
    passes(&["--seed", "1", "--scenario", "two-down", "--report", path.to_str().unwrap()]);
    let page = std::fs::read_to_string(path).unwrap();
    for drawn in ["<title>n0 is up", "<title>two nodes crash at once", "<title>group 0/0: n", "Every check passed"] {
        assert!(page.contains(drawn), "{drawn}");
    }
}

#[test]
fn a_run_that_reaches_no_failover_fails_if_paths_are_required() {
    let (has_passed, output) = chaos(&["--seeds", "0..2", "--scenario", "calm", "--require-paths"]);
    assert!(!has_passed && output.contains("failover was never reached") && output.contains("2 passed"), "{output}");
}

#[test]
#[ignore = "slow unless optimised"]
fn hundreds_of_seeds_pass_and_reach_every_required_path() {
    passes(&["--seeds", "0..500", "--require-paths"]);
}

#[test]
#[ignore = "slow unless optimised"]
fn every_scenario_passes() {
    // `grow` takes minutes, and `grow-small` is the same code.
    for scenario in SCENARIOS.iter().filter(|scenario| scenario.name != "grow") {
        passes(&["--seeds", "0..20", "--scenario", scenario.name]);
    }
}

#[test]
#[ignore = "slow unless optimised"]
fn kinesis_flow_control_fills_the_stream_and_keeps_each_key_in_order() {
    let output = passes(&["--seeds", "0..100", "--scenario", "kinesis"]);
    assert!(output.contains("Kinesis throttled") && output.contains("Kinesis resharded"), "{output}");
}

#[test]
#[ignore = "slow unless optimised"]
fn upgrades_are_refused_rolled_back_and_made() {
    let output = passes(&["--seeds", "0..100", "--scenario", "upgrades"]);
    let paths = ["upgrade refused", "release rolled back", "entry of the next version", "old release refused to run"];
    assert!(paths.iter().all(|path| output.contains(path)), "{output}");
}

/// Shows that one of `checkers` catches `bug` in some seed of `scenario`, which passes without the bug.
fn is_caught(bug: Bug, scenario: &str, checkers: &[&str]) {
    let scenario = Scenario::named(scenario).unwrap();
    plant(Some(bug));
    let caught = (0..1000).find(|seed| run(scenario, *seed).violation.is_some_and(|it| checkers.contains(&it.checker)));
    plant(None);
    let seed = caught.unwrap_or_else(|| panic!("{bug:?} was not caught by {checkers:?}"));
    assert_eq!(run(scenario, seed).violation, None, "seed {seed} fails without the bug too");
}

macro_rules! planted {
    ($($test:ident: $bug:ident in $scenario:literal by $checkers:expr;)*) => {$(
        #[test]
        #[ignore = "slow unless optimised"]
        fn $test() {
            is_caught(Bug::$bug, $scenario, &$checkers);
        }
    )*};
}

planted! {
    acknowledging_before_the_sync_is_caught: AcknowledgeBeforeSync in "crashes" by ["enough disks"];
    skipping_the_epoch_check_is_caught: SkipEpochCheck in "network" by ["one primary", "copies agree"];
    promoting_a_copy_that_is_not_in_sync_is_caught: PromoteOutOfSync in "rebalancing" by ["nothing acknowledged is lost"];
    releasing_results_before_the_commit_is_caught: ReleaseBeforeCommit in "crashes" by ["enough disks"];
    ignoring_marks_is_caught: IgnoreMarks in "network" by ["results"];
    trimming_before_the_snapshot_is_durable_is_caught: TrimBeforeSnapshot in "crashes" by ["copies agree", "results"];
    skipping_log_repair_is_caught: SkipLogRepair in "network" by ["copies agree"];
    evicting_without_the_registry_is_caught: EvictWithoutRegistry in "network" by ["one primary"];
    accepting_gaps_is_caught: AcceptGaps in "network" by ["results"];
    a_join_that_frees_rows_early_is_caught: JoinExpiresEarly in "queries" by ["results"];
    an_outer_join_that_keeps_its_unmatched_row_is_caught: MatchLeavesUnmatchedRow in "queries" by ["results"];
    an_as_of_join_that_forgets_its_last_row_is_caught: AsOfForgetsLastRow in "queries" by ["results"];
    joining_before_the_reference_is_whole_is_caught: JoinBeforeReference in "queries" by ["results"];
    ignoring_credit_is_caught: IgnoreCredit in "connectors" by ["queues are bounded"];
    answering_a_read_without_confirming_the_epoch_is_caught: SkipReadConfirmation in "network" by ["reads are fresh"];
    committing_on_one_disk_is_caught: CommitOnOneDisk in "crashes" by ["enough disks"];
    results_that_are_late_for_the_next_stage_are_caught: IdleOvertakesResults in "silences" by ["rejects"];
    a_pause_that_cancels_the_lag_is_caught: PauseCancelsLag in "silences" by ["rejects"];
    an_alert_that_waits_on_a_quiet_stream_is_caught: WaitThroughSilence in "silences" by ["results"];
    a_table_that_keeps_the_latest_time_is_caught: TableKeepsLatestTime in "calm" by ["tables hold the latest"];
    trusting_a_registry_that_came_back_older_is_caught: TrustOlderRegistry in "older-registry" by ["nothing acknowledged is lost"];
    writing_the_next_version_before_the_upgrade_is_caught: WriteNewestVersion in "upgrades" by ["versions"];
    upgrading_without_every_member_is_caught: UpgradeWithoutEveryMember in "upgrades" by ["versions"];
    never_replacing_a_lost_copy_is_caught: ForgetLostCopies in "crashes" by ["recovery"];
}
