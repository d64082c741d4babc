//! Looks for a file that has the text of a generation: its own, under any name in its folder, or a rotated copy.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::generation::{Generation, HeaderLines, OpenedFile};
use super::growing::{FileCondition, Growing};
use super::{FileFollower, SETTLING_TIME, lock, unreadable_for_now};
use crate::file::cutter::{Cutter, TextPosition};
use crate::file::decoding::FileDecoder;
use crate::file::input::RawHead;
use crate::file::reader::{FileReader, ReadMode};
use crate::file::rotation::FileStamp;
use crate::file::text::ByteReader;
use crate::format::Format;
use crate::location::folder_of;
use crate::{ConnectorError, stored};

/// A file that has a generation's text.
pub(super) struct Holder<T> {
    pub reader: FileReader<T>,
    pub is_plain: bool,
    /// If it isn't the generation's own file, the generation ends where it does.
    pub is_copy: bool,
    pub condition: Arc<Mutex<FileCondition>>,
}

pub(super) enum Search<T> {
    Found(Holder<T>),
    /// A rotation is under way: a file that may have the text is being renamed or packed.
    Unsure,
    Missing,
}

impl<F: Format> FileFollower<F> {
    /// Opens, where `generation` has reached, the first file that has its text up to `needed`.
    pub(super) fn search(
        &self,
        generation: &Generation,
        needed: TextPosition,
        chunk_bytes: usize,
    ) -> Result<Search<F::Event>, ConnectorError> {
        let named = self.path_of(&generation.name);
        let mut is_unsure = false;
        let mut try_file = |path: &Path| -> Result<Option<Holder<F::Event>>, ConnectorError> {
            let sighting = match self.sight(path) {
                Ok(Some(sighting)) => sighting,
                Ok(None) => return Ok(None),
                Err(error) if path == named && !is_passing(&error) => {
                    return Err(unreadable_for_now(Path::new(&generation.name), &error));
                }
                // A neighbour that stays unreadable is just not the copy that was hoped for.
                Err(error) => {
                    is_unsure |= is_passing(&error) || FileStamp::at(path).is_some_and(|it| it.age() < SETTLING_TIME);
                    return Ok(None);
                }
            };
            let Some(start) = sighting.start_of(generation) else { return Ok(None) };
            let (is_plain, is_copy) = (sighting.is_plain, sighting.version.id != generation.file);
            let condition = Arc::default();
            let rest = match self.rest(sighting, path, generation, needed, Arc::clone(&condition)) {
                Ok(Some(rest)) => rest,
                Err(error) if path == named => return Err(unreadable_for_now(Path::new(&generation.name), &error)),
                Ok(None) | Err(_) => return Ok(None),
            };
            let decoder = self.decoder(generation, &start)?;
            let cutter = Cutter::new(rest, generation.reached, decoder.framing(), chunk_bytes);
            let reader = FileReader::new(&generation.name, decoder, cutter, None, ReadMode::FollowedFile);
            Ok(Some(Holder { reader, is_plain, is_copy, condition }))
        };

        let at_name = FileStamp::at(&named);
        let has_name = at_name.is_some_and(|version| version.id == generation.file);
        if has_name && let Some(holder) = try_file(&named)? {
            return Ok(Search::Found(holder));
        }
        let names = self.beside(&named, |listing| {
            let own = if has_name { None } else { listing.name_of(generation.file) };
            (own, listing.rotations_of(&named))
        });
        let (own, copies) = names.map_err(|error| unreadable_for_now(folder_of(&named), &error))?;
        let beside = |name: String| named.with_file_name(name);
        let successor = at_name.filter(|_| !has_name).map(|_| named.clone());
        // A new file of its name may merely start alike, so that comes last.
        for path in own.into_iter().chain(copies).map(beside).chain(successor) {
            if let Some(holder) = try_file(&path)? {
                return Ok(Search::Found(holder));
            }
        }
        Ok(if is_unsure { Search::Unsure } else { Search::Missing })
    }

    /// Whether the text of `generation` is beside its name, in its own file or in a rotated copy.
    pub(super) fn was_rotated(&self, generation: &Generation) -> io::Result<bool> {
        let named = self.path_of(&generation.name);
        let (own, copies) =
            self.beside(&named, |listing| (listing.name_of(generation.file), listing.rotations_of(&named)))?;
        for name in own.into_iter().chain(copies) {
            match self.has_text_of(generation, &named.with_file_name(name)) {
                Ok(true) => return Ok(true),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
                Ok(false) | Err(_) => {}
            }
        }
        Ok(false)
    }

    /// Whether the file at `path` starts with all that `generation` has read.
    pub(super) fn has_text_of(&self, generation: &Generation, path: &Path) -> io::Result<bool> {
        match self.sight(path)? {
            Some(sighting) if sighting.start_of(generation).is_some() => {
                Ok(sighting.pass(generation.reached)?.0 == generation.reached)
            }
            _ => Ok(false),
        }
    }

    /// It is `None` for what the source may not read.
    pub(super) fn sight(&self, path: &Path) -> io::Result<Option<OpenedFile>> {
        if !path.metadata()?.is_file() || !self.is_allowed(path)? {
            return Ok(None);
        }
        OpenedFile::of_copy(path, self.stated)?.map(Some).ok_or(io::ErrorKind::WouldBlock.into())
    }

    /// The text of the file at `path` from where `generation` has reached, if it has that generation's up to `needed`.
    fn rest(
        &self,
        sighting: OpenedFile,
        path: &Path,
        generation: &Generation,
        needed: TextPosition,
        condition: Arc<Mutex<FileCondition>>,
    ) -> io::Result<Option<ByteReader>> {
        if needed != generation.reached && sighting.pass(needed)?.0 != needed {
            return Ok(None);
        }
        let (passed, rest) = sighting.pass(generation.reached)?;
        if passed != generation.reached || !sighting.is_plain {
            return Ok((passed == generation.reached).then_some(rest));
        }
        // A file that has been renamed is watched under its old name, so that it is let go.
        let (id, named) = (sighting.version.id, self.path_of(&generation.name));
        let name = (id == generation.file || path == named).then_some(named);
        let file = self.limits.keep(sighting.file, id, path.to_owned());
        Ok(Some(Box::new(Growing::new(file, name, generation.reached.offset, condition)?)))
    }

    fn decoder(&self, generation: &Generation, start: &RawHead) -> Result<FileDecoder<F::Event>, ConnectorError> {
        let logged = generation.detected.as_ref().map(|bytes| stored::decode(bytes, "a file's layout")).transpose()?;
        let decoder =
            FileDecoder::below(generation.header.borrowed(), &*self.format, &generation.name, start, logged.as_ref())?;
        if let HeaderLines::Unknown = generation.header {
            lock(&self.format_1_headers).insert(generation.name.clone(), decoder.header(start));
        }
        Ok(decoder)
    }
}

/// Whether a file was renamed since it was listed, or is half packed.
fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::WouldBlock)
}
