//! A WebSocket feed, named where a file could be.

use std::path::PathBuf;

use keyweir::websocket::{self, SourceBuilder};
use keyweir::{ConnectorError, Span};

#[derive(clap::Args)]
#[command(next_help_heading = "A ws:// or wss:// feed")]
pub struct FeedOptions {
    /// A message for each new connection, such as a subscription; it may be given again
    #[arg(long, value_name = "TEXT")]
    send: Vec<String>,
    /// A header of the request that connects; it may be given again
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// A message to send from time to time, such as ping
    #[arg(long, value_name = "TEXT")]
    keep_alive: Option<String>,
    /// How often
    #[arg(long, value_name = "DURATION", default_value = "20s", requires = "keep_alive")]
    keep_alive_every: Span,
}

impl FeedOptions {
    /// It is `None` unless `inputs` are the URL of a feed.
    pub fn source(&self, inputs: &[PathBuf]) -> Result<Option<SourceBuilder>, ConnectorError> {
        let url =
            inputs.iter().filter_map(|it| it.to_str()).find(|it| it.starts_with("ws://") || it.starts_with("wss://"));
        let mut feed = match url {
            Some(url) if inputs.len() == 1 => self.send.iter().fold(websocket::source(url), |feed, it| feed.send(it)),
            Some(_) => {
                return Err(ConnectorError::invalid(
                    "a feed can't be read with other input; write a job file with several sources",
                ));
            }
            None if self.send.is_empty() && self.header.is_empty() && self.keep_alive.is_none() => return Ok(None),
            None => {
                return Err(ConnectorError::invalid(
                    "--send, --header and --keep-alive are only for a ws:// or wss:// feed",
                ));
            }
        };
        for header in &self.header {
            let (name, value) =
                header.split_once(':').ok_or_else(|| ConnectorError::invalid("write --header 'NAME: VALUE'"))?;
            feed = feed.header(name.trim(), value.trim());
        }
        Ok(Some(self.keep_alive.iter().fold(feed, |feed, it| feed.keep_alive(it, self.keep_alive_every.to_duration()))))
    }
}
