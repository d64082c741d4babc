//! Finds the generations that may be forgotten, since no file has had their text for a long time.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::generation::Generation;
use super::{FileFollower, lock};
use crate::SplitStatus;
use crate::file::cutter::TextPosition;
use crate::format::Format;

/// A file may be out of sight for a while, as when it is being renamed or packed.
const ABSENCE: Duration = Duration::from_hours(if cfg!(test) { 0 } else { 1 });

impl<F: Format> FileFollower<F> {
    /// The ranks of the splits that were gone each time that this was asked, for [`ABSENCE`].
    pub fn obsolete(&self, known: &[SplitStatus]) -> Vec<u32> {
        let (gone, now) = (self.gone(known).unwrap_or_default(), Instant::now());
        let mut gone_since = lock(&self.gone_since);
        let earlier = std::mem::take(&mut *gone_since);
        gone_since.extend(gone.iter().map(|rank| (*rank, earlier.get(rank).copied().unwrap_or(now))));
        gone.into_iter().filter(|rank| earlier.get(rank).is_some_and(|since| now >= *since + ABSENCE)).collect()
    }

    /// The finished splits that discovery has no use for, as the files are now. It is `None` if one can't be looked at.
    fn gone(&self, known: &[SplitStatus]) -> Option<Vec<u32>> {
        let mut by_name = BTreeMap::<_, Vec<_>>::new();
        for status in known {
            by_name.entry(&status.split.name).or_default().push((status.split.rank, Generation::of(status).ok()?));
        }
        let (mut unneeded, mut paths) = (Vec::new(), BTreeSet::new());
        for (name, mut generations) in by_name {
            let path = self.path_of(name);
            let mut relatives = self.beside(&path, |listing| listing.rotations_of(&path)).ok()?;
            // The next file of a name goes by the last one, for its header and for rotations that were missed.
            if !relatives.is_empty() || path.try_exists().ok()? {
                generations.pop();
            }
            // The files of a disk that is not mounted are not gone, however long that lasts.
            generations.retain(|(_, generation)| generation.is_over && generation.file.is_disk_at(&path));
            if generations.is_empty() {
                continue;
            }
            for (rank, generation) in generations {
                let name = self.beside(&path, |listing| listing.name_of(generation.file)).ok()?;
                // One that had no text is known only by its inode.
                if name.is_none() || !generation.is_empty() {
                    unneeded.push((rank, generation));
                }
                relatives.extend(name);
            }
            paths.extend(relatives.iter().map(|relative| path.with_file_name(relative)));
            paths.insert(path);
        }
        if !unneeded.is_empty() {
            paths.extend(self.files.paths().ok()?.iter().map(|name| self.path_of(name)));
            let mut heads = unneeded.iter().map(|(_, generation)| generation.head).collect();
            self.strike_out_heads_of(paths, &mut heads).ok()?;
            unneeded.retain(|(_, generation)| heads.contains(&generation.head));
        }
        Some(unneeded.into_iter().map(|(rank, _)| rank).collect())
    }

    /// Takes out of `heads` each that one of the files starts with.
    fn strike_out_heads_of(&self, paths: BTreeSet<PathBuf>, heads: &mut HashSet<TextPosition>) -> io::Result<()> {
        for path in paths {
            let sighting = match self.sight(&path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                sighting => sighting?,
            };
            for end in sighting.iter().flat_map(|sighting| sighting.line_ends()) {
                heads.remove(&end);
            }
        }
        Ok(())
    }
}
