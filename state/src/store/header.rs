//! Guards the first bytes of redb's file. They say which of its two commit slots is current, and have no checksum, so
//! one flipped bit there would silently undo the last commit.
//!
//! Our checksum lies in bytes that redb writes as zeros and never reads. It shares a sector and a write with what it
//! covers, so it costs no sync, and a power cut can't part the two.

use std::borrow::Cow;
use std::ops::Range;

use redb::StorageBackend;

use super::StoreError;

/// redb always writes its header whole.
pub(super) const HEADER_BYTES: usize = 320;
/// It covers all that comes before it. Each commit slot has a checksum of redb's own.
const CHECKSUM: Range<usize> = 56..64;
const FLAGS_OFFSET: usize = 9;
const CURRENT_SLOT_FLAG: u8 = 1;
const TWO_PHASE_FLAG: u8 = 4;
/// Where each slot has its transaction's number.
const TRANSACTIONS: [Range<usize>; 2] = [168..176, 296..304];

fn checksum(header: &[u8]) -> [u8; 8] {
    xxhash_rust::xxh3::xxh3_64(&header[..CHECKSUM.start]).to_le_bytes()
}

/// What to write in place of `bytes` at `offset`.
pub(super) fn with_checksum(offset: u64, bytes: &[u8]) -> Cow<'_, [u8]> {
    let mut written = Cow::Borrowed(bytes);
    if offset == 0 {
        written.to_mut()[CHECKSUM].copy_from_slice(&checksum(bytes));
    }
    written
}

/// Checks the header, before redb acts on it.
pub(super) fn check(disk: &impl StorageBackend) -> Result<(), StoreError> {
    let mut header = [0; HEADER_BYTES];
    disk.read(0, &mut header).map_err(redb::StorageError::from)?;
    if header[CHECKSUM] == checksum(&header) {
        return Ok(());
    }
    if header[CHECKSUM] != [0; 8] {
        return Err(StoreError::Damaged("its header fails its checksum".into()));
    }
    // Format 1 wrote no checksum. If its other slot is the later one, either the bit flipped or that commit was cut
    // short. Without the two-phase flag, redb takes the later slot if all its pages are whole, which is right in both.
    let current = usize::from(header[FLAGS_OFFSET] & CURRENT_SLOT_FLAG);
    let transactions = TRANSACTIONS.map(|at| u64::from_le_bytes(header[at].try_into().expect("it has eight bytes")));
    if transactions[1 - current] > transactions[current] {
        header[FLAGS_OFFSET] &= !TWO_PHASE_FLAG;
        disk.write(0, &header).map_err(redb::StorageError::from)?;
    }
    Ok(())
}
