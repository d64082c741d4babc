//! `keyweir demo`: the candle job on a small cluster in one process, with the web page and buttons that break it.

mod cluster;
mod comparison;
mod direct;
mod feed;
mod market;
mod player;
mod routes;
mod tape;

use std::fs::Permissions;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use tracing::level_filters::LevelFilter;

use self::cluster::Cluster;
use crate::exit::say;
use crate::http::{self, Role, Tokens};
use crate::node::signals::Signals;
use crate::node::{address, allowed_address, bind, read_token, telemetry};

const EXAMPLES: &str = "Examples:
  keyweir demo
  keyweir demo --trades trades.csv --speed 300 --interval 5m";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The address of the page. Any but loopback needs a token [default: 127.0.0.1:8080]
    #[arg(long, env = "KEYWEIR_LISTEN", value_name = "HOST:PORT", value_parser = address)]
    listen: Option<SocketAddr>,
    /// The token that the page asks for. Other users can see a flag, so prefer the variable
    #[arg(long, env = "KEYWEIR_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// A file that holds the token
    #[arg(long, env = "KEYWEIR_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    #[command(flatten)]
    feed: feed::Choices,
}

/// Runs until a signal, and then removes the nodes' stores.
pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let token = read_token("--token", arguments.token.as_deref(), arguments.token_file.as_deref())?;
    let listener = bind(allowed_address(arguments.listen, token.is_some())?).await?;
    telemetry::start_logs(LevelFilter::WARN);
    // Listening starts before there is a folder to leave behind.
    let (metrics, mut signals) = (telemetry::start_metrics()?, Signals::listen()?);
    let folder = tempfile::Builder::new().prefix("keyweir-demo-").permissions(Permissions::from_mode(0o700)).tempdir();
    let folder = folder.context("can't make a temporary folder")?;
    let cluster = Arc::new(Cluster::new(folder.path(), arguments.feed, metrics));
    let serve = async {
        cluster.start().await?;
        say(format_args!("The demo is at http://{}", listener.local_addr()?));
        say(format_args!("Its nodes' stores are in {}. Ctrl-C stops it, and removes them.", folder.path().display()));
        let site =
            http::site(routes::routes(cluster.clone()), Tokens(Vec::from_iter(token.map(|it| (Role::Admin, it)))));
        http::serve(listener, None, site, std::future::pending()).await;
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = serve => outcome,
        () = signals.next() => Ok(()),
    };
    cluster.stop().await;
    outcome
}
