//! The ways in which messages that a job needs can be gone. Each stops the job, unless its source skips gaps.

use std::fmt;
use std::ops::Range;

use super::cursor::Baseline;
use super::stream::Info;
use crate::ConnectorError;

/// How many stretches of a gap are named.
const NAMED: usize = 8;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Gap {
    /// These sequences were removed before they were read.
    Removed(Vec<Range<u64>>),
    /// Some of these were under way, and were not logged.
    UnderWay(Range<u64>),
    /// The stream is not the one that was read up to this sequence.
    Replaced(u64),
}

impl Gap {
    /// Which of the sequences that have no message are a loss, if any are.
    ///
    /// The stream doesn't say why a message is gone. So whatever is missing inside one whose limits remove from the
    /// middle is a loss. In any other, as many may be missing as were when reading began.
    pub fn among(missing: impl IntoIterator<Item = Range<u64>>, info: &Info, baseline: &mut Baseline) -> Option<Self> {
        let mut is_loss = |missing: &Range<u64>| {
            if missing.start < info.state.first_seq || info.config.removes_from_the_middle() {
                return true;
            }
            let holes_left = baseline.holes.checked_sub(missing.end - missing.start);
            let holes_left = holes_left.filter(|_| missing.end <= baseline.last_seq + 1);
            baseline.holes = holes_left.unwrap_or(baseline.holes);
            holes_left.is_none() && !info.config.skips_sequences()
        };
        let lost: Vec<_> = missing.into_iter().filter(|missing| !missing.is_empty() && is_loss(missing)).collect();
        (!lost.is_empty()).then_some(Self::Removed(lost))
    }

    /// Stops the job that reads the stream `name`, or warns that it goes on.
    pub fn meet(&self, name: &str, skips_gaps: bool) -> Result<(), ConnectorError> {
        let way_on = match self {
            Self::Removed(_) | Self::UnderWay(_) => "without them",
            Self::Replaced(_) => "with the messages that it has stored since",
        };
        if !skips_gaps {
            return Err(ConnectorError::failed(format!(
                "the stream `{name}` {self}; to go on {way_on}, set `skip_gaps`"
            )));
        }
        // The stream's name may be a secret, and only errors are cleared of those.
        tracing::warn!("a NATS stream {self}; going on {way_on}");
        Ok(())
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |sequences: &Range<u64>| match sequences.end - 1 {
            last if last == sequences.start => last.to_string(),
            last => format!("{} to {last}", sequences.start),
        };
        match self {
            Self::Removed(lost) => {
                let named: Vec<_> = lost.iter().take(NAMED).map(spell).collect();
                write!(formatter, "removed the messages {}", named.join(", "))?;
                if let [_, .., last] = &lost[named.len() - 1..] {
                    let more: u64 = lost[NAMED..].iter().map(|sequences| sequences.end - sequences.start).sum();
                    write!(formatter, " and {more} more up to {}", last.end - 1)?;
                }
                formatter.write_str(" before they were read")
            }
            Self::UnderWay(sequences) => write!(
                formatter,
                "removed some of the messages {}, which were under way when the job stopped",
                spell(sequences)
            ),
            Self::Replaced(last) => write!(
                formatter,
                "is not the one that was read up to sequence {last}: it was made again, or its server lost messages"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_stretches_of_a_gap_are_named_and_the_rest_counted() {
        let gap = |count: u64| Gap::Removed((1..=count).map(|at| 10 * at..10 * at + at.min(2)).collect()).to_string();
        assert_eq!(gap(2), "removed the messages 10, 20 to 21 before they were read");
        assert!(gap(8).ends_with("80 to 81 before they were read"), "{}", gap(8));
        assert!(gap(10).ends_with("80 to 81 and 4 more up to 101 before they were read"), "{}", gap(10));
    }
}
