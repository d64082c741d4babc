//! Looks for a file that has the text of a life: its own, under any name in its folder, or a rotated copy.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::growing::{Condition, Growing};
use super::life::{Header, Life, Sighting};
use super::{Follower, SETTLING_TIME, lock, unreadable_for_now};
use crate::file::cutter::{Cutter, Place};
use crate::file::decoding::FileDecoder;
use crate::file::input::Start;
use crate::file::reader::{FileReader, Manner};
use crate::file::rotation::{Version, folder_of};
use crate::file::text::Reader;
use crate::format::Format;
use crate::{ConnectorError, stored};

/// A file that has a life's text.
pub(super) struct Holder<T> {
    pub reader: FileReader<T>,
    pub is_plain: bool,
    /// If it isn't the life's own file, the life ends where it does.
    pub is_copy: bool,
    pub condition: Arc<Mutex<Condition>>,
}

pub(super) enum Search<T> {
    Found(Holder<T>),
    /// A rotation is under way: a file that may have the text is being renamed or packed.
    Unsure,
    Missing,
}

impl<F: Format> Follower<F> {
    /// Opens, where `life` has reached, the first file that has its text up to `needed`.
    pub(super) fn search(
        &self,
        life: &Life,
        needed: Place,
        chunk_bytes: usize,
    ) -> Result<Search<F::Event>, ConnectorError> {
        let named = self.path_of(&life.name);
        let mut is_unsure = false;
        let mut try_file = |path: &Path| -> Result<Option<Holder<F::Event>>, ConnectorError> {
            let sighting = match self.sight(path) {
                Ok(Some(sighting)) => sighting,
                Ok(None) => return Ok(None),
                Err(error) if path == named && !is_passing(&error) => {
                    return Err(unreadable_for_now(Path::new(&life.name), &error));
                }
                // A neighbour that stays unreadable is just not the copy that was hoped for.
                Err(error) => {
                    is_unsure |= is_passing(&error) || Version::at(path).is_some_and(|it| it.age() < SETTLING_TIME);
                    return Ok(None);
                }
            };
            let Some(start) = sighting.start_of(life) else { return Ok(None) };
            let (is_plain, is_copy) = (sighting.is_plain, sighting.version.id != life.file);
            let condition = Arc::default();
            let rest = match self.rest(sighting, path, life, needed, Arc::clone(&condition)) {
                Ok(Some(rest)) => rest,
                Err(error) if path == named => return Err(unreadable_for_now(Path::new(&life.name), &error)),
                Ok(None) | Err(_) => return Ok(None),
            };
            let decoder = self.decoder(life, &start)?;
            let cutter = Cutter::new(rest, life.reached, decoder.framing(), chunk_bytes);
            let reader = FileReader::new(&life.name, decoder, cutter, None, Manner::FollowedFile);
            Ok(Some(Holder { reader, is_plain, is_copy, condition }))
        };

        let at_name = Version::at(&named);
        let has_name = at_name.is_some_and(|version| version.id == life.file);
        if has_name && let Some(holder) = try_file(&named)? {
            return Ok(Search::Found(holder));
        }
        let names = self.beside(&named, |listing| {
            let own = if has_name { None } else { listing.name_of(life.file) };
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

    /// Whether the text of `life` is beside its name, in its own file or in a rotated copy.
    pub(super) fn was_rotated(&self, life: &Life) -> io::Result<bool> {
        let named = self.path_of(&life.name);
        let (own, copies) =
            self.beside(&named, |listing| (listing.name_of(life.file), listing.rotations_of(&named)))?;
        for name in own.into_iter().chain(copies) {
            match self.has_text_of(life, &named.with_file_name(name)) {
                Ok(true) => return Ok(true),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Err(error),
                Ok(false) | Err(_) => {}
            }
        }
        Ok(false)
    }

    /// Whether the file at `path` starts with all that `life` has read.
    pub(super) fn has_text_of(&self, life: &Life, path: &Path) -> io::Result<bool> {
        match self.sight(path)? {
            Some(sighting) if sighting.start_of(life).is_some() => Ok(sighting.pass(life.reached)?.0 == life.reached),
            _ => Ok(false),
        }
    }

    /// It is `None` for what the source may not read.
    fn sight(&self, path: &Path) -> io::Result<Option<Sighting>> {
        if !path.metadata()?.is_file() || !self.is_allowed(path)? {
            return Ok(None);
        }
        Sighting::of_copy(path, self.stated)?.map(Some).ok_or(io::ErrorKind::WouldBlock.into())
    }

    /// The text of the file at `path` from where `life` has reached, if it has that life's up to `needed`.
    fn rest(
        &self,
        sighting: Sighting,
        path: &Path,
        life: &Life,
        needed: Place,
        condition: Arc<Mutex<Condition>>,
    ) -> io::Result<Option<Reader>> {
        if needed != life.reached && sighting.pass(needed)?.0 != needed {
            return Ok(None);
        }
        let (passed, rest) = sighting.pass(life.reached)?;
        if passed != life.reached || !sighting.is_plain {
            return Ok((passed == life.reached).then_some(rest));
        }
        // A file that has been renamed is watched under its old name, so that it is let go.
        let (id, named) = (sighting.version.id, self.path_of(&life.name));
        let name = (id == life.file || path == named).then_some(named);
        let file = self.limits.keep(sighting.file, id, path.to_owned());
        Ok(Some(Box::new(Growing::new(file, name, life.reached.offset, condition)?)))
    }

    fn decoder(&self, life: &Life, start: &Start) -> Result<FileDecoder<F::Event>, ConnectorError> {
        let logged = life.detected.as_ref().map(|bytes| stored::decode(bytes, "a file's layout")).transpose()?;
        let decoder = FileDecoder::below(life.header.borrowed(), &*self.format, &life.name, start, logged.as_ref())?;
        if let Header::Unknown = life.header {
            lock(&self.format_1_headers).insert(life.name.clone(), decoder.header(start));
        }
        Ok(decoder)
    }
}

/// Whether a file was renamed since it was listed, or is half packed.
fn is_passing(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::WouldBlock)
}
