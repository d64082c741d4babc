//! The `keyweir` program.

mod check;
mod demo;
mod exit;
mod http;
mod node;
mod ohlc;
mod progress;
mod remote;
mod run;
mod runner;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Batches are made on one thread and freed on another, which the system's allocator is slow at.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Turns streams of keyed events into windows, sessions and rule matches, with the same results whatever crashes.
#[derive(Parser)]
#[command(name = "keyweir", version)]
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
    /// Run a job file here, until its input ends or it is interrupted
    Run(run::Arguments),
    /// Check a job file, and show its stages and the guarantee of each sink
    Check(check::Arguments),
    /// Run a long-lived node that takes jobs over HTTP, alone or in a cluster
    Node(Box<node::Settings>),
    /// Submit, list and control a node's jobs
    Job(remote::job::Arguments),
    /// See and mend a cluster
    Cluster(remote::cluster::Arguments),
    /// Show one key's state, now or at an earlier time
    State(remote::keys::StateArguments),
    /// List one key's events
    History(remote::keys::HistoryArguments),
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Demo(arguments) => demo::run(*arguments).await,
            Self::Ohlc(arguments) => ohlc::run(*arguments).await,
            Self::Run(arguments) => run::run(arguments).await,
            Self::Check(arguments) => check::run(&arguments),
            Self::Node(settings) => node::run(*settings).await,
            Self::Job(arguments) => remote::job::run(arguments),
            Self::Cluster(arguments) => remote::cluster::run(arguments).await,
            Self::State(arguments) => remote::keys::state(arguments).await,
            Self::History(arguments) => remote::keys::history(arguments).await,
        }
    }
}

fn main() -> ExitCode {
    let command = match Program::try_parse() {
        Ok(program) => program.command,
        Err(error) => return exit::report_usage(&error),
    };
    // A node works on threads of its own, so this runtime has little to do.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    exit::report(runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // A read or a write that waits on a pipe must not hold up the exit.
        runtime.shutdown_background();
        outcome
    }))
}
