//! The `keyweir` program.

mod change;
mod check;
mod columns;
mod demo;
mod exit;
mod http;
mod layout;
mod node;
mod ohlc;
mod progress;
mod recorder;
mod remote;
mod run;
mod runner;
mod sql;
mod text_file;
mod toml_table;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Batches are made on one thread and freed on another, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "Examples:
  keyweir demo
  keyweir ohlc trades.csv --interval 5m
  keyweir run job.toml --state state
  keyweir node --state state

Each command has its own --help.";

/// Turns streams of keyed events into windows, sessions and rule matches, with the same results whatever crashes.
#[derive(Parser)]
#[command(name = "keyweir", version, after_help = EXAMPLES)]
struct Program {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch candles form on a small cluster, and crash its nodes; it needs no server and no network
    Demo(Box<demo::Arguments>),
    /// Trades in, candles out
    Ohlc(Box<ohlc::Arguments>),
    /// Answer a query over files
    Sql(sql::Arguments),
    /// Run a job file here, until its input ends or it is interrupted
    #[command(
        after_help = "Examples:\n  keyweir run job.toml\n  keyweir run job.toml --state state --strict\n  keyweir run job.toml --state state --update"
    )]
    Run(run::Arguments),
    /// Check a job file, and show its stages, the guarantee of each sink and the layout of each input file
    #[command(after_help = "Examples:\n  keyweir check job.toml")]
    Check(check::Arguments),
    /// Run a long-lived node that takes jobs over HTTP, alone or in a cluster
    #[command(
        after_help = "Examples:\n  keyweir node --state state\n  keyweir node --state state --nats nats://127.0.0.1:4222 --name n1"
    )]
    Node(Box<node::Settings>),
    /// Submit, change, back up and control a node's jobs
    #[command(
        after_help = "Examples:\n  keyweir job submit job.toml\n  keyweir job show candles --url http://127.0.0.1:8081"
    )]
    Job(remote::job::Arguments),
    /// See and mend a cluster
    #[command(after_help = "Examples:\n  keyweir cluster status\n  keyweir cluster drain n1")]
    Cluster(remote::cluster::Arguments),
    /// Show one key's state, now or at an earlier time
    #[command(
        after_help = "Examples:\n  keyweir state ada --job rewards\n  keyweir state BTC --state state --at 2026-03-01T12:00:00Z"
    )]
    State(remote::keys::StateArguments),
    /// List one key's events
    #[command(after_help = "Examples:\n  keyweir history ada --job rewards --limit 20")]
    History(remote::keys::HistoryArguments),
    /// Print the script that completes these commands in a shell
    #[command(after_help = "Examples:\n  source <(keyweir completions bash)\n  keyweir completions fish | source")]
    Completions { shell: clap_complete::Shell },
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(arguments) => demo::run(*arguments).await,
            Self::Ohlc(arguments) => ohlc::run(*arguments).await,
            Self::Sql(arguments) => sql::run(arguments).await,
            Self::Run(arguments) => run::run(arguments).await,
            Self::Check(arguments) => check::run(&arguments),
            Self::Node(settings) => node::run(*settings).await,
            Self::Job(arguments) => remote::job::run(arguments).await,
            Self::Cluster(arguments) => remote::cluster::run(arguments).await,
            Self::State(arguments) => remote::keys::state(arguments).await,
            Self::History(arguments) => remote::keys::history(arguments).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Program::command(), "keyweir", &mut script);
                match std::io::stdout().write_all(&script) {
                    Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
                    _ => Ok(()),
                }
            }
        }
    }
}

/// How long freed memory is kept for reuse. With the allocator's own second, each burst's peak adds to the last one's. A job file's
/// run is the usual way through a backlog, and saves page faults by keeping it a little longer.
fn purge_delay_millis(command: &Command) -> std::ffi::c_long {
    if matches!(command, Command::Run(_)) { 400 } else { 10 }
}

fn main() -> ExitCode {
    let command = match Program::try_parse() {
        Ok(program) => program.command,
        Err(error) => return exit::report_usage(&error),
    };
    if std::env::var_os("MIMALLOC_PURGE_DELAY").is_none() {
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, purge_delay_millis(&command));
    }
    // A node works on threads of its own, so this runtime has little to do.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    exit::report(runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // A read or a write that waits on a pipe must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_it_takes() {
        let program = Program::command();
        for command in program.get_subcommands().chain([&program]) {
            let help = command.get_after_help().unwrap_or_else(|| panic!("{command} has no examples")).to_string();
            let examples: Vec<_> = help.lines().filter_map(|line| line.strip_prefix("  keyweir ")).collect();
            assert!(!examples.is_empty(), "{command}");
            examples.into_iter().for_each(is_taken);
        }
    }

    #[test]
    fn the_manual_s_commands_are_taken() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let pages = std::fs::read_dir(root.join("docs")).unwrap().map(|page| page.unwrap().path());
        let text: String =
            pages.chain([root.join("README.md")]).filter_map(|it| std::fs::read_to_string(it).ok()).collect();
        let text = text.replace("\\\n", "");
        let scripts = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        let commands = scripts.flat_map(str::lines).filter_map(|line| line.strip_prefix("keyweir "));
        assert!(commands.map(is_taken).count() > 20);
    }

    fn is_taken(command: &str) {
        let words = shlex::Shlex::new(command)
            .take_while(|word| !word.starts_with(['|', '>', '<', '&']) && !word.starts_with("2>"));
        let parsed = Program::try_parse_from(std::iter::once("keyweir".to_owned()).chain(words));
        parsed.unwrap_or_else(|error| panic!("keyweir {command}: {error}"));
    }

    #[test]
    fn the_version_is_shown() {
        let shown = Program::try_parse_from(["keyweir", "--version"]).err().unwrap().to_string();
        assert_eq!(shown.trim(), concat!("keyweir ", env!("CARGO_PKG_VERSION")));
    }
}
