//! The sink that gives a preview's rows to its client.

use keyweir::{ConnectorError, Guarantee, Opened, Output, Sink, SinkWriter, Takeover, Value, async_trait};
use tokio::sync::{mpsc, watch};

const MOST_ROWS: usize = 5000;
const MOST_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct Rows {
    lines: mpsc::Sender<String>,
    sent: watch::Sender<Sent>,
}

#[derive(Clone, Copy, Default)]
struct Sent {
    rows: usize,
    bytes: usize,
    /// Whether a row has been left out, and so all after it.
    is_cut_short: bool,
}

impl Rows {
    pub fn new(lines: mpsc::Sender<String>) -> Self {
        Self { lines, sent: watch::Sender::default() }
    }

    /// Returns once there are more than a preview shows.
    pub async fn are_enough(&self) {
        let _ = self.sent.subscribe().wait_for(|sent| sent.is_cut_short).await;
    }
}

#[async_trait]
impl Sink<Value> for Rows {
    fn describe(&self) -> String {
        "a preview".to_owned()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    fn encode(&self, row: &Value, out: &mut Vec<u8>) -> Result<(), String> {
        out.extend(format!("{{\"row\":{}}}\n", row.to_json()).bytes());
        Ok(())
    }

    async fn open(&self, _: Takeover) -> Result<Opened, ConnectorError> {
        Ok(Opened::new(self.clone()))
    }
}

#[async_trait]
impl SinkWriter for Rows {
    async fn write(&mut self, rows: &[Output<'_>], _: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        let (mut sent, mut lines) = (*self.sent.borrow(), String::new());
        for row in rows {
            (sent.rows, sent.bytes) = (sent.rows + 1, sent.bytes + row.bytes.len());
            sent.is_cut_short = sent.rows > MOST_ROWS || sent.bytes > MOST_BYTES;
            if sent.is_cut_short {
                break;
            }
            lines += &String::from_utf8_lossy(row.bytes);
        }
        // The preview ends by itself once its client has gone.
        let _ = self.lines.send(lines).await;
        self.sent.send_replace(sent);
        Ok(Vec::new())
    }
}
