//! The results that wait for their files. They lie where the files will, so that any node can go on with them.

use std::collections::BTreeMap;
use std::io::{self, Read, Write};

use keyweir_state::{Timestamp, codec};
use serde::{Deserialize, Serialize};

use crate::location::{Location, PARTIAL};

/// Up to so much is kept in the sink's own state, so that a slow stream makes few segments.
const TAIL_BYTES: usize = 32 << 10;

/// A result, with the file that it belongs in.
#[derive(Serialize, Deserialize)]
pub(super) struct Entry<'a> {
    /// The end of the file's period.
    pub end: Timestamp,
    pub path: &'a str,
    #[serde(serialize_with = "crate::message::as_bytes")]
    pub row: &'a [u8],
}

pub(super) fn entries(mut segment: &[u8]) -> impl Iterator<Item = io::Result<Entry<'_>>> {
    std::iter::from_fn(move || {
        let next = (!segment.is_empty()).then(|| codec::decode_start(std::mem::take(&mut segment)))?;
        Some(next.map_err(io::Error::other).map(|(entry, rest)| {
            segment = rest;
            entry
        }))
    })
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Spool {
    /// The segments from `first` up to `next` may have results that are in no file yet.
    pub first: u64,
    pub next: u64,
    /// By the first of some segments: the writer that made them. A deposed writer's have other names, and harm nothing.
    makers: BTreeMap<u64, String>,
    /// A file that the last segment has results for, and that no other of its files is made after.
    pub last_file: String,
    /// What will be the start of the next segment.
    #[serde(serialize_with = "crate::message::as_bytes")]
    pub tail: Vec<u8>,
}

impl Spool {
    pub fn add(&mut self, entry: &Entry<'_>) {
        codec::append(entry, &mut self.tail).expect("an entry always encodes");
    }

    /// Makes the tail a segment, if it is long enough.
    pub fn spill(&mut self, folder: &Location, maker: &str) -> io::Result<()> {
        if self.tail.len() < TAIL_BYTES {
            return Ok(());
        }
        if self.makers.last_key_value().is_none_or(|(_, last)| last != maker) {
            self.makers.insert(self.next, maker.to_owned());
        }
        folder.make_folder()?;
        let mut segment = self.segment(folder, self.next).create()?;
        segment.write_all(&self.tail)?;
        segment.write_all(&crc32fast::hash(&self.tail).to_le_bytes())?;
        segment.finish()?;
        self.last_file = entries(&self.tail).flatten().max_by_key(|it| it.end).map_or("", |it| it.path).to_owned();
        (self.next, self.tail) = (self.next + 1, Vec::new());
        Ok(())
    }

    pub fn segment(&self, folder: &Location, number: u64) -> Location {
        let maker = self.makers.range(..=number).next_back().map_or("", |(_, maker)| maker);
        folder.join(&format!("{number}.{maker}"))
    }

    pub fn read(&self, folder: &Location, number: u64) -> io::Result<Vec<u8>> {
        let (segment, mut bytes) = (self.segment(folder, number), Vec::new());
        let lost = |how| {
            io::Error::other(format!("{} held results that are in no file yet, and is {how}", segment.path().display()))
        };
        let opened = segment.open().map_err(|it| if it.kind() == io::ErrorKind::NotFound { lost("gone") } else { it });
        opened?.read_to_end(&mut bytes)?;
        let checksum = bytes.split_off(bytes.len().saturating_sub(4));
        if checksum == crc32fast::hash(&bytes).to_le_bytes() { Ok(bytes) } else { Err(lost("damaged")) }
    }

    /// Removes the segments before the first, and whatever a crash left half written.
    pub fn sweep(&mut self, folder: &Location, is_over: bool) -> io::Result<()> {
        for name in folder.list()?.into_iter().map(|listed| listed.name) {
            let number = name.split_once('.').and_then(|(number, _)| number.parse::<u64>().ok());
            if name.starts_with(PARTIAL) || number.is_some_and(|number| is_over || number < self.first) {
                folder.join(&name).remove()?;
            }
        }
        let kept = self.makers.range(..=self.first).next_back().map_or(0, |(first, _)| *first);
        self.makers = self.makers.split_off(&kept);
        if is_over && folder.is_local() {
            let _ = std::fs::remove_dir(folder.path());
        }
        Ok(())
    }
}
