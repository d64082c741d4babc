//! Finds the files that have new text, and tells that from text which was read before under another name or inode.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::generation::{Generation, HeaderLines, OpenedFile};
use super::{FileFollower, SETTLING_TIME, lock, unreadable, unreadable_for_now};
use crate::file::cutter::TextPosition;
use crate::file::decoding::FileDecoder;
use crate::file::detection::{detect, is_enough};
use crate::file::input::RawHead;
use crate::file::rotation::{FileId, FileStamp, is_packed, is_rotation_of, is_surely_rotated, originals, unpacked};
use crate::format::Format;
use crate::format::detect::lacks_header;
use crate::{ConnectorError, Split, SplitStatus, stored};

/// What a file holds that no split has read.
enum Unread {
    Generation(Generation),
    /// Nothing, until it changes.
    None,
    /// It is too soon to say.
    NotYet,
}

/// Why a file couldn't be looked at.
enum Trouble {
    Io(io::Error),
    Format(ConnectorError),
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// Every generation, in the order that they were found.
#[derive(Default)]
struct Generations {
    all: Vec<Generation>,
    by_head: HashMap<TextPosition, Vec<usize>>,
    latest_by_name: HashMap<String, usize>,
}

impl Generations {
    fn add(&mut self, generation: Generation) {
        self.by_head.entry(generation.head).or_default().push(self.all.len());
        self.latest_by_name.insert(generation.name.clone(), self.all.len());
        self.all.push(generation);
    }

    fn latest(&self, name: &str) -> Option<&Generation> {
        self.latest_by_name.get(name).map(|index| &self.all[*index])
    }

    /// The latest generation of the file that `name` is a rotation of.
    fn original(&self, name: &str) -> Option<&Generation> {
        originals(name).iter().find_map(|original| self.latest(original))
    }

    /// Those whose heads the file `name` starts with.
    fn like(&self, name: &str, sighting: &OpenedFile) -> impl Iterator<Item = &Generation> {
        let mut indexes: BTreeSet<usize> =
            sighting.line_ends().filter_map(|end| self.by_head.get(&end)).flatten().copied().collect();
        // The head of a packed file need not end with a line.
        indexes.extend(self.latest_by_name.get(name).filter(|index| sighting.start_of(&self.all[**index]).is_some()));
        indexes.into_iter().map(|index| &self.all[index])
    }
}

impl<F: Format> FileFollower<F> {
    /// A split for each file that has text which no split in `known` has read, or will.
    pub fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        let running = known.iter().filter(|status| !status.finished);
        let mut followed: HashSet<FileId> =
            running.map(|status| Generation::of(status).map(|generation| generation.file)).collect::<Result<_, _>>()?;
        let mut exhausted = lock(&self.exhausted);
        let (were_exhausted, mut changed) = (std::mem::take(&mut *exhausted), Vec::new());
        let with_version = |name: PathBuf| Some((FileStamp::at(&self.path_of(&name))?, name));
        let mut files: Vec<_> = self.files.paths()?.into_iter().filter_map(with_version).collect();
        let seen = files.iter().map(|(version, _)| version.id).chain(followed.iter().copied()).collect();
        files.extend(self.grown_under_other_names(known, seen)?.into_iter().filter_map(with_version));
        for (order, (version, name)) in files.into_iter().enumerate().filter(|(_, it)| !followed.contains(&it.0.id)) {
            if were_exhausted.contains(&version) {
                exhausted.insert(version);
            } else {
                changed.push((order, name, version));
            }
        }
        if changed.is_empty() {
            return Ok(Vec::new());
        }
        let (mut generations, mut orders) = (Generations::default(), Vec::new());
        known.iter().try_for_each(|status| Generation::of(status).map(|generation| generations.add(generation)))?;
        // A file is looked at before its rotated copies, so that they are known as such.
        changed.sort_by_key(|(_, name, _)| name.as_os_str().len());
        for (order, name, version) in changed {
            if followed.contains(&version.id) {
                continue;
            }
            let before = generations.all.len();
            match self.look_at(&name, &mut generations) {
                Ok(Unread::Generation(generation)) => generations.add(generation),
                Ok(Unread::None) => _ = exhausted.insert(version),
                Ok(Unread::NotYet) => {}
                Err(Trouble::Io(error))
                    if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::WouldBlock) => {}
                Err(Trouble::Io(error)) if known.is_empty() => return Err(unreadable(&name, &error)),
                Err(Trouble::Io(error)) => return Err(unreadable_for_now(&name, &error)),
                Err(Trouble::Format(error)) => return Err(error),
            }
            followed.extend(generations.all[before..].iter().map(|generation| generation.file));
            orders.resize(generations.all.len() - known.len(), order);
        }
        let mut found: Vec<_> = orders.into_iter().zip(&generations.all[known.len()..]).collect();
        found.sort_by_key(|(order, _)| *order);
        let next_rank = known.last().map_or(0, |last| last.split.rank + 1);
        Ok((next_rank..).zip(found).map(|(rank, (_, generation))| generation.to_split(rank)).collect())
    }

    /// The files that were renamed out of the pattern and let go, and have grown since, as when their writer is told of a
    /// rotation late or never. Those in `seen` are left out.
    fn grown_under_other_names(
        &self,
        known: &[SplitStatus],
        mut seen: HashSet<FileId>,
    ) -> Result<Vec<PathBuf>, ConnectorError> {
        let mut last_generations = Vec::new();
        for status in known.iter().rev().filter(|status| status.finished) {
            last_generations.extend(Some(Generation::of(status)?).filter(|generation| seen.insert(generation.file)));
        }
        // One folder's listing is kept at a time.
        last_generations.sort_by(|left, right| left.name.cmp(&right.name));
        let grown = |generation: &Generation| {
            let name =
                self.beside(&self.path_of(&generation.name), |listing| listing.name_of(generation.file)).ok()??;
            let name = Path::new(&generation.name).with_file_name(name);
            let path = self.path_of(&name);
            // Another file may have been given the inode, and nothing but its name tells it from an empty one.
            let may_be_own = !generation.is_empty() || is_rotation_of(name.to_str()?, &generation.name);
            let has_grown = may_be_own && FileStamp::at(&path)?.length > generation.reached.offset;
            (has_grown && self.has_text_of(generation, &path).ok()?).then_some(name)
        };
        Ok(last_generations.iter().filter_map(grown).collect())
    }

    fn look_at(&self, name: &Path, generations: &mut Generations) -> Result<Unread, Trouble> {
        let path = self.path_of(name);
        if !self.is_allowed(&path)? {
            return Err(io::Error::other("it leads outside the node's --files folder").into());
        }
        let name = name.to_str().ok_or_else(|| io::Error::other("its name is not UTF-8"))?;
        // The last lines of a renamed file would be late, if the new file's came while its split is still idle.
        if generations.latest(name).is_some_and(|last| !last.is_over && lock(&self.asleep).contains(&last.file)) {
            return Ok(Unread::NotYet);
        }
        let Some(sighting) = OpenedFile::new(&path, self.stated)? else { return Ok(Unread::NotYet) };
        let may_be_half_copied = |original: &Generation| {
            (sighting.head.len() as u64) < original.head.offset && sighting.version.age() < SETTLING_TIME
        };
        if generations.original(name).is_some_and(may_be_half_copied)
            || !self.add_missed(name, &sighting, generations)?
        {
            return Ok(Unread::NotYet);
        }
        self.news(name, &sighting, generations)
    }

    /// Adds the generations that the file `name` has had since its last known one, which are in its rotated copies. It may have
    /// been rotated twice while the job was behind or stopped. Says whether that is all of them.
    fn add_missed(&self, name: &str, current: &OpenedFile, generations: &mut Generations) -> Result<bool, Trouble> {
        let Some(last) = generations.latest(name) else { return Ok(true) };
        let path = self.path_of(name);
        let mut copies = self.beside(&path, |listing| listing.rotations_of(&path))?;
        copies.retain(|copy| is_surely_rotated(copy, &path));
        let mut dated = Vec::new();
        // A copy that is being packed is there twice.
        for copy in copies.iter().filter(|copy| !is_packed(copy) || !copies.iter().any(|it| it == unpacked(copy))) {
            let copy = Path::new(name).with_file_name(copy);
            let metadata = self.path_of(&copy).metadata();
            if metadata.is_err() && self.path_of(&copy).is_symlink() {
                continue;
            }
            let metadata = metadata?;
            if metadata.is_file() && self.is_allowed(&self.path_of(&copy))? {
                dated.push((Reverse(FileStamp::of(&metadata).modified), copy));
            }
        }
        dated.sort();
        // Only copies that are newer than that of the last generation count. Older ones may be from before the job.
        let (mut newer, mut has_found_last) = (Vec::new(), false);
        for (Reverse(modified), copy) in dated {
            match OpenedFile::of_copy(&self.path_of(&copy), self.stated) {
                Ok(Some(sighting)) if !last.is_empty() && sighting.start_of(last).is_some() => {
                    has_found_last = true;
                    break;
                }
                Ok(Some(sighting)) => newer.push((copy, sighting.version.id, modified)),
                Ok(None) => return Ok(false),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
                Err(error) => tracing::warn!("{}", unreadable(&copy, &error)),
            }
        }
        // If that generation has no copy, those count that were written since it was found.
        newer.retain(|(_, _, modified)| {
            has_found_last || last.found.is_some_and(|found| SystemTime::UNIX_EPOCH + *modified > found)
        });
        for (copy, id, _) in newer.into_iter().rev() {
            let sighting = OpenedFile::of_copy(&self.path_of(&copy), self.stated)?;
            let Some(sighting) = sighting.filter(|sighting| sighting.version.id == id) else { return Ok(false) };
            let is_of_current = !current.head.is_empty()
                && (current.head.starts_with(&sighting.head) || sighting.head.starts_with(&current.head));
            if !is_of_current
                && let Unread::Generation(generation) = self.news(&copy.to_string_lossy(), &sighting, generations)?
            {
                generations.add(generation);
            }
        }
        Ok(true)
    }

    /// Whether the file `name` may have the text of `generation`. Files with unrelated names are never taken for each other,
    /// however alike they are, unless one is packed and the other has gone.
    fn may_continue(&self, name: &str, id: FileId, generation: &Generation, generations: &Generations) -> bool {
        let has_gone = || {
            let now = FileStamp::at(&self.path_of(&generation.name));
            now.is_none_or(|now| now.id != generation.file || now.length < generation.reached.offset)
                || generations.latest(&generation.name).is_some_and(|latest| latest.head != generation.head)
        };
        id == generation.file
            || is_rotation_of(name, &generation.name)
            || is_packed(name) && !is_packed(&generation.name) && has_gone()
    }

    fn news(&self, name: &str, sighting: &OpenedFile, generations: &Generations) -> Result<Unread, Trouble> {
        let id = sighting.version.id;
        let mut earlier: Vec<_> = generations
            .like(name, sighting)
            .filter(|generation| self.may_continue(name, id, generation, generations))
            .collect();
        if earlier.iter().any(|generation| !generation.is_over) {
            return Ok(Unread::NotYet);
        }
        // A file that starts as it did several generations ago has merely been written anew.
        let last_of_name = earlier.iter().rfind(|generation| generation.name == name).copied();
        earlier.retain(|generation| generation.name != name);
        // So has one that took the name of a rotated file.
        if let Some(generation) = last_of_name
            && (generation.file == id || !self.was_rotated(generation)?)
        {
            earlier.push(generation);
        }
        earlier.sort_by_key(|generation| generation.reached.offset);

        let ((mut passed, mut rest), mut continued) = (sighting.pass(TextPosition::default())?, None);
        for generation in earlier {
            passed.pass(&mut rest, generation.reached.offset, &mut io::sink())?;
            let is_copy = id != generation.file && name != generation.name && is_rotation_of(name, &generation.name);
            if passed == generation.reached {
                continued = Some(generation);
            } else if passed.offset < generation.reached.offset && is_copy {
                // It was made a moment before the last lines were read from the file itself.
                return Ok(Unread::None);
            }
        }
        if continued.is_some_and(|generation| generation.reached == passed) && rest.read(&mut [0])? == 0 {
            return Ok(Unread::None);
        }
        let start = sighting.start();
        let borrowed = match continued {
            Some(generation) => generation.header.borrowed().to_vec(),
            None => self.header_to_borrow(name, &start, generations).unwrap_or_default(),
        };
        let empty = Generation {
            name: name.to_owned(),
            file: id,
            head: TextPosition::default(),
            header: HeaderLines::Own(Vec::new()),
            detected: None,
            found: Some(SystemTime::now()),
            reached: TextPosition::default(),
            is_over: false,
        };
        if !sighting.is_complete && !is_enough(&*self.format, &start.below(&borrowed)) {
            // Its first lines may be rotated away unseen, and must then be told from copies that are older than the job.
            let is_known = generations.latest(name).or_else(|| generations.original(name)).is_some();
            return Ok(if is_known { Unread::None } else { Unread::Generation(empty) });
        }
        let detected = detect(&*self.format, name, &start.below(&borrowed)).map_err(Trouble::Format)?;
        let decoder =
            FileDecoder::below(&borrowed, &*self.format, name, &start, Some(&detected)).map_err(Trouble::Format)?;
        Ok(Unread::Generation(Generation {
            head: sighting.head_end(),
            header: if borrowed.is_empty() {
                HeaderLines::Own(decoder.header(&start))
            } else {
                HeaderLines::Borrowed(borrowed)
            },
            detected: Some(stored::encode(&detected)),
            reached: continued.map_or(TextPosition::default(), |generation| generation.reached),
            ..empty
        }))
    }

    /// The header that the file `name` had before, if it now starts without one.
    fn header_to_borrow(&self, name: &str, start: &RawHead, generations: &Generations) -> Option<Vec<u8>> {
        let last = generations.original(name).or_else(|| generations.latest(name))?;
        let header = match &last.header {
            HeaderLines::Own(lines) | HeaderLines::Borrowed(lines) => lines.clone(),
            HeaderLines::Unknown => lock(&self.format_1_headers).get(&last.name)?.clone(),
        };
        let delimiter = self.format.stated_layout().delimiter_byte();
        let is_lacking = lacks_header(&start.text(), &RawHead::of_lines(&header, start.form, false).text(), delimiter);
        is_lacking.then_some(header)
    }
}
