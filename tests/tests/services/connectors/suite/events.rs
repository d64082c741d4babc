//! What is sent, and the judgement of what arrived.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

const KEYS: u32 = 7;

/// One record. `seq` counts them from 1, and `note` is noise that no compression shrinks much.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub key: String,
    pub seq: u64,
    pub note: String,
}

impl Event {
    pub fn random(seq: u64, random: &mut fastrand::Rng) -> Self {
        let note = std::iter::once('n').chain(std::iter::repeat_with(|| random.alphanumeric())).take(64).collect();
        Self { key: format!("k{}", random.u32(..KEYS)), seq, note }
    }

    /// Reads a JSON object, and ignores any further fields.
    #[track_caller]
    pub fn parse(json: impl AsRef<[u8]>) -> Self {
        let read = || {
            let record: Value = serde_json::from_slice(json.as_ref()).ok()?;
            let text = |name: &str| record[name].as_str().map(str::to_owned);
            Some(Self { key: text("key")?, seq: record["seq"].as_u64()?, note: text("note")? })
        };
        read().unwrap_or_else(|| panic!("this is no event: {}", String::from_utf8_lossy(json.as_ref())))
    }

    /// A JSON object on one line.
    pub fn json(&self) -> String {
        json!({"key": self.key, "seq": self.seq, "note": self.note}).to_string()
    }
}

/// Panics if `found` breaks the guarantee. Otherwise gives the number of repeats, or says what is still missing.
pub fn judge(sent: &[Event], found: &[Event], allows_repeats: bool) -> Result<usize, String> {
    let (mut seen, mut latest) = (BTreeSet::new(), BTreeMap::new());
    for event in found {
        assert_eq!(sent.get((event.seq as usize).wrapping_sub(1)), Some(event), "this was never sent");
        if seen.insert(event.seq) {
            let before = latest.insert(&event.key, event.seq).unwrap_or(0);
            assert!(before < event.seq, "of key {}, event {} came after {before}", event.key, event.seq);
        } else {
            assert!(allows_repeats, "event {} is there twice", event.seq);
        }
    }
    match sent.iter().find(|event| !seen.contains(&event.seq)) {
        Some(first) => Err(format!("{} of {} are missing, from {}", sent.len() - seen.len(), sent.len(), first.seq)),
        None => Ok(found.len() - seen.len()),
    }
}

#[test]
fn the_judge_sees_losses_repeats_disorder_and_changes() {
    let event = |seq, note: &str| Event { key: "k".into(), seq, note: note.into() };
    let sent = [event(1, "a"), event(2, "b")];
    let verdict = |found: &[(u64, &str)], allows_repeats| {
        let found: Vec<_> = found.iter().map(|(seq, note)| event(*seq, note)).collect();
        std::panic::catch_unwind(|| judge(&sent, &found, allows_repeats).ok()).ok()
    };
    assert_eq!(verdict(&[(1, "a"), (2, "b")], false), Some(Some(0)));
    assert_eq!(verdict(&[(1, "a"), (2, "b"), (1, "a")], true), Some(Some(1)));
    assert_eq!(verdict(&[(2, "b")], true), Some(None));
    assert_eq!(verdict(&[(1, "a"), (2, "b"), (1, "a")], false), None);
    assert_eq!(verdict(&[(2, "b"), (1, "a")], true), None);
    assert_eq!(verdict(&[(1, "a"), (2, "c")], true), None);
}
