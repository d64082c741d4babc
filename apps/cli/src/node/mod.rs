//! `keyweir node`: a long-lived node that takes jobs over HTTP.

mod config_file;
mod journal;
mod opening;
mod permissions;
mod settings;
pub mod signals;
pub mod telemetry;
pub mod tls;
mod tokens;

use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use keyweir::{ErrorKind, Node};
use tokio::net::TcpListener;
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tracing::level_filters::LevelFilter;

use settings::Membership;
pub use settings::{Settings, address};
pub use tokens::read_token;

use crate::exit::Usage;
use crate::http;
use signals::Signals;

const DEFAULT_PORT: u16 = 8080;

/// With the wait for requests, this ends within the 30 seconds that Kubernetes allows before SIGKILL.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

/// Enough for a node that has just started to hear the cluster. One that is cut off would wait in vain.
const UNHEARD_DRAIN_TIMEOUT: Duration = Duration::from_secs(4);

/// How long requests that are under way get to finish.
const LAST_REQUESTS: Duration = Duration::from_secs(2);

/// Runs until a signal, or until the node's store or registry fails.
pub async fn run(settings: Settings) -> anyhow::Result<()> {
    let settings = settings.complete()?;
    let tokens = settings.tokens.read()?;
    let identity = tls::follow(settings.tls_cert.clone(), settings.tls_key.clone())?;
    let scheme = if identity.is_some() { "https" } else { "http" };
    let address = allowed_address(settings.listen, !tokens.0.is_empty())?;
    let builder = settings.builder()?;
    permissions::check_logins_are_private(&settings)?;
    telemetry::start_logs(settings.log.unwrap_or(LevelFilter::INFO));
    let (metrics, mut signals) = (telemetry::start_metrics()?, Signals::listen()?);

    // Binding comes first, so that a node whose port is taken never joins the cluster.
    let listener = bind(address).await?;
    let address = listener.local_addr()?;
    let ((close, closed), (set_api, api)) = (oneshot::channel::<()>(), watch::channel(None));
    let site = http::site(opening::routes(api), tokens);
    let server = tokio::spawn(http::serve(listener, identity, site, async { _ = closed.await }));
    let node = tokio::select! {
        node = builder.open() => node?,
        () = signals.next() => return Ok(()),
    };
    permissions::warn_of_exposed_state(&settings);
    let scratch = settings.membership.state.clone().filter(|folder| folder.is_dir()).unwrap_or_else(std::env::temp_dir);
    set_api.send_replace(Some(http::routes(node.clone(), metrics.clone(), scratch)));
    tracing::info!("node {} is listening on {scheme}://{address}", node.name());
    tokio::spawn(telemetry::forget_cancelled_jobs(metrics, node.clone()));
    tokio::spawn(journal::keep(node.clone(), settings.membership.nats.is_some()));

    tokio::select! {
        error = node.stopped() => return Err(if error.kind() == ErrorKind::Damaged { restart(&error) } else { error.into() }),
        () = signals.next() => {}
    }
    if settings.membership.nats.is_some() {
        tokio::select! {
            () = drain(&node, settings.drain_timeout.unwrap_or(DRAIN_TIMEOUT)) => {}
            () = signals.next() => tracing::warn!("stopping at once; the other nodes will take over what is left"),
        }
    }
    drop(close);
    let _ = timeout(LAST_REQUESTS, server).await;
    node.stop().await;
    tracing::info!("stopped");
    Ok(())
}

/// Replaces this process by a new run of the same command, and returns only if that fails.
fn restart(cause: &keyweir::Error) -> anyhow::Error {
    tracing::error!("{cause}");
    tracing::warn!("starting again");
    let mut arguments = std::env::args_os();
    let error = Command::new(arguments.next().unwrap_or_default()).args(arguments).exec();
    anyhow::Error::new(error).context(cause.clone())
}

async fn drain(node: &Node, limit: Duration) {
    tracing::info!("handing this node's groups to the others; signal again to stop at once");
    let cut_off = async {
        loop {
            tokio::time::sleep(UNHEARD_DRAIN_TIMEOUT).await;
            if !node.cluster().is_ready {
                return;
            }
        }
    };
    let fault = tokio::select! {
        drained = timeout(limit, node.drain(node.name())) => match drained {
            Ok(Ok(())) => return,
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("that took over {limit:?} (see --drain-timeout)"),
        },
        () = cut_off => "this node doesn't hear the cluster".to_owned(),
    };
    tracing::warn!("not every group was handed over, since {fault}; the other nodes will take over what is left");
}

/// Where to listen, given `--listen`.
pub fn allowed_address(listen: Option<SocketAddr>, has_token: bool) -> anyhow::Result<SocketAddr> {
    let address = listen.unwrap_or((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into());
    check_exposure(address, has_token).map(|()| address)
}

pub async fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).await;
    listener.with_context(|| format!("can't listen on {address}; choose another with --listen"))
}

fn check_exposure(address: SocketAddr, has_token: bool) -> anyhow::Result<()> {
    if address.ip().is_loopback() || has_token {
        return Ok(());
    }
    let advice = "set KEYWEIR_TOKEN or --token-file, or listen on 127.0.0.1";
    Err(Usage::error(format!("--listen {address} lets other machines submit jobs, so it needs a token; {advice}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_goes_without_a_token() {
        for (address, is_open) in [("127.0.0.1:1", true), ("[::1]:1", true), ("0.0.0.0:1", false), ("[::]:1", false)] {
            assert_eq!(check_exposure(address.parse().unwrap(), false).is_ok(), is_open, "{address}");
            assert!(check_exposure(address.parse().unwrap(), true).is_ok());
        }
    }
}
