//! Cuts a message that is too large for NATS, and puts it together again.
//!
//! A piece's label is the end of its subject, so cutting copies nothing. A sender's pieces travel in order on one
//! connection; one that is out of turn means that another was lost, and the message with it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};

/// Below any `max_payload` that we accept.
pub(super) const PIECE_BYTES: usize = 256 << 10;

/// The most that a receiver holds of unfinished messages, and so the largest message.
pub(super) const HELD_BYTES: usize = 1 << 30;

/// After this long, the rest of a message isn't coming.
const PATIENCE: Duration = Duration::from_secs(10);

const WHOLE: &str = "whole";

/// The labels and contents of a message's pieces. `sender` is new for each run, and `number` for each message.
pub(super) fn cut(sender: u64, number: u64, message: Bytes) -> impl Iterator<Item = (String, Bytes)> {
    let total = message.len();
    (0..total.max(1)).step_by(PIECE_BYTES).map(move |offset| {
        let label = if total <= PIECE_BYTES { WHOLE.to_owned() } else { format!("{sender}.{number}.{offset}.{total}") };
        (label, message.slice(offset..total.min(offset + PIECE_BYTES)))
    })
}

struct Unfinished {
    number: u64,
    pieces: Vec<Bytes>,
    bytes: usize,
    grew_at: Instant,
}

/// Holds at most one unfinished message for each sender.
pub(super) struct Assembler {
    by_sender: HashMap<u64, Unfinished>,
    limit_bytes: usize,
}

impl Assembler {
    pub fn new(limit_bytes: usize) -> Self {
        Self { by_sender: HashMap::new(), limit_bytes }
    }

    /// Takes a piece, and returns the message that it completes.
    pub fn add(&mut self, label: &str, piece: Bytes, now: Instant) -> Option<Bytes> {
        self.by_sender.retain(|_, unfinished| now - unfinished.grew_at < PATIENCE);
        if label == WHOLE {
            return Some(piece);
        }
        let mut fields = label.split('.').map(|field| field.parse::<u64>().ok());
        let (sender, number, offset, total) = (fields.next()??, fields.next()??, fields.next()??, fields.next()??);
        let mut unfinished = match self.by_sender.remove(&sender) {
            _ if offset == 0 => Unfinished { number, pieces: Vec::new(), bytes: 0, grew_at: now },
            Some(unfinished) if (unfinished.number, unfinished.bytes as u64) == (number, offset) => unfinished,
            _ => return None,
        };
        unfinished.bytes += piece.len();
        unfinished.pieces.push(piece);
        unfinished.grew_at = now;
        if unfinished.bytes as u64 == total {
            let mut message = BytesMut::with_capacity(unfinished.bytes);
            unfinished.pieces.into_iter().for_each(|piece| message.extend_from_slice(&piece));
            return Some(message.freeze());
        }
        let held_for_others: usize = self.by_sender.values().map(|other| other.bytes).sum();
        if (unfinished.bytes as u64) < total && held_for_others + unfinished.bytes <= self.limit_bytes {
            self.by_sender.insert(sender, unfinished);
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn message(length: usize, fill: u8) -> Bytes {
        let mut bytes = vec![fill; length];
        bytes.iter_mut().step_by(PIECE_BYTES).zip(0..).for_each(|(byte, piece)| *byte = piece);
        bytes.into()
    }

    #[test]
    fn a_message_arrives_whole_or_not_at_all() {
        let mut random = fastrand::Rng::with_seed(5);
        let lengths = [0, 1, PIECE_BYTES, PIECE_BYTES + 1, 2 * PIECE_BYTES, 3 * PIECE_BYTES + 7];
        let mut assembler = Assembler::new(HELD_BYTES);
        for number in 0..100 {
            let sent = [0, 1].map(|_| message(lengths[random.usize(..lengths.len())], random.u8(..)));
            let mut pieces = [0, 1].map(|sender| cut(sender as u64, number, sent[sender].clone()));
            let (mut is_damaged, mut received) = ([false; 2], [None, None]);
            for sender in [0, 1].repeat(4) {
                let Some((label, piece)) = pieces[sender].next() else { continue };
                if random.u8(..6) == 0 {
                    is_damaged[sender] = true;
                } else if let Some(whole) = assembler.add(&label, piece, Instant::now()) {
                    received[sender] = Some(whole);
                }
            }
            for sender in [0, 1] {
                assert!(received[sender].as_ref() == (!is_damaged[sender]).then_some(&sent[sender]));
            }
        }
    }

    #[test]
    fn unfinished_messages_take_bounded_memory_for_a_bounded_time() {
        let (mut assembler, start) = (Assembler::new(3 * PIECE_BYTES), Instant::now());
        for sender in 0..10 {
            let (label, piece) = cut(sender, 0, message(2 * PIECE_BYTES, 0)).next().unwrap();
            assert_eq!(assembler.add(&label, piece, start), None);
        }
        assert_eq!(assembler.by_sender.len(), 3);
        assert_eq!(assembler.add("not.a.label", Bytes::new(), start + PATIENCE), None);
        assert!(assembler.by_sender.is_empty());
    }
}
