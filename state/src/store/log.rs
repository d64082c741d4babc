//! The node's one log, which all its groups share.
//!
//! One sequence for the whole node writes half as much as a row for each group's entry. It is a run of frames, cut
//! into rows without regard to where frames end. A frame is its length and checksum, a [`FrameHead`], and the entry.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use redb::ReadableTable;

use super::StoreError;
use super::tables::GroupRecord;
use crate::version::Version;
use crate::{GroupId, LogPoint, codec};

/// redb rounds a value up to a power of two with its own few bytes, so 64 KiB would take twice its size.
pub(super) const ROW_BYTES: usize = 63 * 1024;
const PREFIX_BYTES: usize = 8;

type FrameHead = (GroupId, LogPoint);

#[derive(Clone, Copy, Debug)]
pub(super) struct Location {
    pub offset: u64,
    pub length: u32,
    pub epoch: u64,
}

/// Where a group's entries after its snapshot lie.
#[derive(Debug, Default)]
pub(super) struct GroupIndex {
    pub record: GroupRecord,
    pub entries: VecDeque<Location>,
}

impl GroupIndex {
    /// Notes an entry, which replaces any at or after its index.
    pub fn push(&mut self, index: u64, location: Location) -> Result<(), StoreError> {
        let kept = index.checked_sub(self.record.snapshot.index + 1).filter(|kept| *kept <= self.entries.len() as u64);
        let kept = kept.ok_or_else(|| StoreError::Damaged(format!("the log has a gap before entry {index}")))?;
        self.entries.truncate(kept as usize);
        self.entries.push_back(location);
        Ok(())
    }
}

#[derive(Debug, Default)]
pub(super) struct LogIndex {
    pub groups: BTreeMap<GroupId, GroupIndex>,
    pub start: u64,
    pub end: u64,
    /// That of the store's root.
    pub version: Version,
}

impl LogIndex {
    /// The offset of the oldest entry that is still needed.
    pub fn oldest_needed(&self) -> u64 {
        let firsts = self.groups.values().filter_map(|group| group.entries.front());
        firsts.map(|location| location.offset).min().unwrap_or(self.end)
    }

    /// Reads the log from its start, checking every frame, and notes where each group's entries lie.
    pub fn recover(&mut self, log: &impl ReadableTable<u64, &'static [u8]>) -> Result<(), StoreError> {
        self.end = self.start;
        let mut unread = Vec::new();
        for row in log.iter()? {
            let (offset, row) = row?;
            if offset.value() + row.value().len() as u64 <= self.start {
                continue;
            }
            let next = self.end + unread.len() as u64;
            let fresh = next.checked_sub(offset.value()).and_then(|skipped| row.value().get(skipped as usize..));
            unread.extend_from_slice(fresh.ok_or_else(|| damaged("misses a row"))?);
            let mut rest = unread.as_slice();
            while let Some(frame) = frame_length(rest).and_then(|length| rest.split_off(..length)) {
                let ((group, point), _) = open_frame(frame)?;
                let location = Location { offset: self.end, length: frame.len() as u32, epoch: point.epoch };
                if let Some(index) = self.groups.get_mut(&group).filter(|index| self.end >= index.record.log_start) {
                    index.push(point.index, location)?;
                }
                self.end += frame.len() as u64;
            }
            unread.drain(..unread.len() - rest.len());
        }
        if unread.is_empty() { Ok(()) } else { Err(damaged("ends in the middle of an entry")) }
    }
}

fn damaged(how: &str) -> StoreError {
    StoreError::Damaged(format!("the log {how}"))
}

/// Adds a frame to `out`, and returns its length.
pub(super) fn push_frame(group: GroupId, point: LogPoint, entry: &[u8], out: &mut Vec<u8>) -> u32 {
    let start = out.len();
    out.extend([0; PREFIX_BYTES]);
    codec::append::<FrameHead>(&(group, point), out).expect("ids always encode");
    out.extend_from_slice(entry);
    let (length, checksum) = ((out.len() - start) as u32, crc32fast::hash(&out[start + PREFIX_BYTES..]));
    out[start..start + 4].copy_from_slice(&length.to_le_bytes());
    out[start + 4..start + PREFIX_BYTES].copy_from_slice(&checksum.to_le_bytes());
    length
}

fn frame_length(bytes: &[u8]) -> Option<usize> {
    bytes.first_chunk().map(|length| u32::from_le_bytes(*length) as usize)
}

fn open_frame(frame: &[u8]) -> Result<(FrameHead, &[u8]), StoreError> {
    let (prefix, body) = frame.split_at_checked(PREFIX_BYTES).ok_or_else(|| damaged("has an entry of no length"))?;
    if prefix[4..] != crc32fast::hash(body).to_le_bytes() {
        return Err(damaged("has an entry that fails its checksum"));
    }
    codec::take(body).map_err(|_| damaged("has an unreadable entry"))
}

/// Reads one entry.
pub(super) fn read_entry(log: &impl ReadableTable<u64, &'static [u8]>, at: Location) -> Result<Bytes, StoreError> {
    let mut frame = Vec::with_capacity(at.length as usize);
    while frame.len() < at.length as usize {
        let next = at.offset + frame.len() as u64;
        let (offset, row) = log.range(..=next)?.next_back().ok_or_else(|| damaged("misses a row"))??;
        let fresh = row.value().get((next - offset.value()) as usize..).filter(|fresh| !fresh.is_empty());
        let fresh = fresh.ok_or_else(|| damaged("misses a row"))?;
        frame.extend_from_slice(&fresh[..fresh.len().min(at.length as usize - frame.len())]);
    }
    let frame = Bytes::from(frame);
    Ok(frame.slice_ref(open_frame(&frame)?.1))
}
