//! Standard output as a sink.

use std::io::{IsTerminal, Write};

use async_trait::async_trait;
use serde::Serialize;

use crate::format::{Encoding, LineWriter, Syntax};
use crate::lines::{TextWriter, WrittenText};
use crate::{ConnectorError, Guarantee, Opened, Sink, Takeover};

/// Writes results to standard output, as JSON Lines unless it is told otherwise. When the reader goes away, the job
/// stops quietly.
pub fn sink() -> StdoutSink {
    StdoutSink { encoding: Encoding::new(Syntax::JsonLines) }
}

/// A sink of any serde type, made by [`sink()`]. A job that resumes writes the CSV header again, and may repeat the last
/// results from before the crash.
#[derive(Clone, Debug)]
#[must_use]
pub struct StdoutSink {
    encoding: Encoding,
}

impl StdoutSink {
    /// How results are written.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding }
    }
}

#[async_trait]
impl<T: Serialize> Sink<T> for StdoutSink {
    fn describe(&self) -> String {
        format!("standard output as {}", self.encoding.describe())
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::AtLeastOnce
    }

    fn is_local(&self) -> bool {
        true
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        self.encoding.encode(result, out)
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        let written = WrittenText::from_committed(takeover.committed.as_deref())?;
        let destination = Box::new(|bytes: &[u8]| {
            let mut stdout = std::io::stdout().lock();
            if stdout.is_terminal() {
                stdout.write_all(without_controls(bytes).as_bytes())?;
            } else {
                stdout.write_all(bytes)?;
            }
            stdout.flush()
        });
        let lines = LineWriter::new(self.encoding.clone(), written.columns);
        Ok(Opened::new(TextWriter::new("standard output".to_owned(), destination, lines)))
    }
}

/// Spells out the control characters in results, which could otherwise drive the terminal.
pub(crate) fn without_controls(lines: &[u8]) -> String {
    let mut text = String::with_capacity(lines.len());
    for character in String::from_utf8_lossy(lines).chars() {
        match character {
            '\n' => text.push(character),
            _ if character.is_control() => text += &format!("\\u{:04x}", u32::from(character)),
            _ => text.push(character),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_terminal_gets_no_control_character_but_line_ends() {
        assert_eq!(super::without_controls("\u{1b}[2Jé\u{9b}\n".as_bytes()), "\\u001b[2Jé\\u009b\n");
    }
}
