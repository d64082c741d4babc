//! Makes the files of the periods that have ended, one at a time.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use keyweir_state::{Timestamp, codec};
use serde::{Deserialize, Serialize};

use super::Rolling;
use super::spool::{Entry, Spool, entries};
use crate::location::{Listed, Location, NewFile, folder_of, unless_missing};

/// So much of the results is sorted by file in memory, before it goes to a temporary file.
const SORTED_BYTES: usize = 16 << 20;

/// What the last closing left in files: the results of periods up to `watermark`, from the segments before `segment`.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Closed {
    pub watermark: Timestamp,
    pub segment: u64,
    /// The number that the last closing with late results gave their files.
    pub number: u64,
}

/// The results of each file, by its path and whether they came late.
struct Sorted {
    files: BTreeMap<(String, bool), FileRows>,
    held_bytes: usize,
    overflow: File,
}

#[derive(Default)]
struct FileRows {
    /// Where the first of them are in the temporary file.
    ranges: Vec<Range<u64>>,
    held: Vec<u8>,
}

impl Sorted {
    fn add(&mut self, entry: &Entry<'_>, is_late: bool) -> io::Result<()> {
        let held = &mut self.files.entry((entry.path.to_owned(), is_late)).or_default().held;
        codec::append(&Entry { path: "", ..*entry }, held).map_err(io::Error::other)?;
        self.held_bytes += entry.row.len() + 16;
        if self.held_bytes >= SORTED_BYTES {
            for file in self.files.values_mut().filter(|file| !file.held.is_empty()) {
                let start = self.overflow.stream_position()?;
                self.overflow.write_all(&file.held)?;
                file.ranges.push(start..start + std::mem::take(&mut file.held).len() as u64);
            }
            self.held_bytes = 0;
        }
        Ok(())
    }
}

impl FileRows {
    fn each(&self, mut overflow: &File, take: &mut dyn FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        for range in &self.ranges {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            overflow.seek(SeekFrom::Start(range.start))?;
            overflow.read_exact(&mut bytes)?;
            entries(&bytes).try_for_each(|entry| take(entry?.row))?;
        }
        entries(&self.held).try_for_each(|entry| take(entry?.row))
    }
}

pub(super) struct Closing<'a> {
    pub rolling: &'a Rolling,
    /// The spool's own.
    pub folder: &'a Location,
    pub watermark: Timestamp,
    pub replaces: bool,
}

impl Closing<'_> {
    /// Makes the files. Returns the first end of a period that still has results in the spool.
    pub fn run(&self, spool: &mut Spool, closed: &mut Closed) -> io::Result<Option<Timestamp>> {
        self.folder.make_folder()?;
        let overflow =
            if self.folder.is_local() { tempfile::tempfile_in(self.folder.path()) } else { tempfile::tempfile() }?;
        let mut sorted = Sorted { files: BTreeMap::new(), held_bytes: 0, overflow };
        let (mut first, mut awaited, tail) = (spool.next, None::<Timestamp>, std::mem::take(&mut spool.tail));
        for number in spool.first..=spool.next {
            let segment = if number == spool.next { tail.clone() } else { spool.read(self.folder, number)? };
            for entry in entries(&segment) {
                let entry = entry?;
                if entry.end > self.watermark {
                    (first, awaited) = (first.min(number), Some(awaited.map_or(entry.end, |it| it.min(entry.end))));
                    (number == spool.next).then(|| spool.add(&entry));
                } else if entry.end > closed.watermark || number >= closed.segment {
                    sorted.add(&entry, entry.end <= closed.watermark)?;
                }
            }
        }
        if self.rolling.template.is_plain() && closed.watermark < self.watermark {
            sorted.files.entry((self.rolling.template.fill(&[], self.watermark), false)).or_default();
        }
        // Where capitals don't count, two values may name one file.
        let capitals = self.folder.path().file_name().unwrap_or_default().to_ascii_uppercase();
        let ignores_capitals = self.folder.is_local() && self.folder.path().with_file_name(capitals).exists();
        let (mut names, mut is_numbered) = (HashSet::new(), false);
        for ((path, is_late), rows) in &sorted.files {
            let mut file = self.folder.join("next").create()?;
            self.rolling.write(&|take| rows.each(&sorted.overflow, take), &mut file)?;
            let replaces = self.replaces && !is_late && (!ignores_capitals || names.insert(path.to_lowercase()));
            is_numbered |= self.publish(file, path, (*is_late, replaces), closed.number + 1)?;
        }
        spool.first = first;
        *closed =
            Closed { watermark: self.watermark, segment: spool.next, number: closed.number + u64::from(is_numbered) };
        Ok(awaited)
    }

    /// Gives `file` the first of its names that is free, or has it already. Says whether that has a number.
    fn publish(&self, file: NewFile, path: &str, (is_late, replaces): (bool, bool), number: u64) -> io::Result<bool> {
        let Rolling { folder, template, .. } = self.rolling;
        let target = folder.join(path);
        if target.is_local() {
            let own = folder_of(target.path());
            let existing = own.ancestors().find(|it| it.exists()).unwrap_or(own);
            if self.rolling.is_confined
                && !existing.canonicalize()?.starts_with(folder.join(".").path().canonicalize()?)
            {
                return Err(io::Error::other(format!("a symbolic link leads {path} out of its folder")));
            }
            Location::new(own).make_folder()?;
        }
        let (mut turn, (stem, extensions)) = (u64::from(is_late), template.around_number(path));
        // An earlier job's late results would be there twice.
        if replaces && target.exists()? {
            let (above, stem) = stem.split_at(stem.rfind(std::path::is_separator).map_or(0, |slash| slash + 1));
            for Listed { name, .. } in folder.join(above).list()? {
                let number = name.strip_prefix(stem).and_then(|rest| rest.strip_suffix(extensions));
                if number.is_some_and(|it| it.split('-').all(|part| part.parse::<u64>().is_ok())) {
                    folder.join(above).join(&name).remove()?;
                }
            }
        }
        loop {
            let target = match turn {
                0 => target.clone(),
                1 => folder.join(&format!("{stem}{number}{extensions}")),
                _ => folder.join(&format!("{stem}{number}-{turn}{extensions}")),
            };
            let found = if replaces { None } else { target.open().map(Some).or_else(|it| unless_missing(it, None))? };
            match found.map(|found| are_equal(found, file.reopen()?)).transpose()? {
                None => return file.finish_at(target).map(|()| turn > 0),
                Some(true) => return Ok(turn > 0),
                Some(false) => turn += 1,
            }
        }
    }
}

fn are_equal(left: impl Read, right: impl Read) -> io::Result<bool> {
    let (mut left, mut right) = (BufReader::new(left), BufReader::new(right));
    loop {
        let (ours, theirs) = (left.fill_buf()?, right.fill_buf()?);
        let length = ours.len().min(theirs.len());
        if length == 0 || ours[..length] != theirs[..length] {
            return Ok(ours.is_empty() && theirs.is_empty());
        }
        left.consume(length);
        right.consume(length);
    }
}
