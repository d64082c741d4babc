//! The source that reads files and standard input, one split a file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use keyweir_state::codec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::cutter::{CHUNK_BYTES, Cutter, TextPosition, chunk_bytes_for};
use super::decoding::FileDecoder;
use super::detection::{self, Detected, FileLayout, detect};
use super::follow::FileFollower;
use super::input::{FileInput, IsEnough, RawHead, changed};
use super::paths::{self, IntoPaths};
use super::reader::{FileReader, ReadMode};
use super::text::TextForm;
use crate::format::text::as_format_1_read;
use crate::format::{self, Format, Typed};
use crate::{ConnectorError, Source, Split, SplitReader, SplitStatus, blocking};

/// Names the files to read, in order. A path may be a glob, and `-` is standard input. Each file may be plain, gzip,
/// zstd or a zip of one file. Its encoding is that of its byte order mark, or else [the format's](Typed::encoding).
///
/// ```
/// # use keyweir_connectors::file;
/// #[derive(serde::Deserialize)]
/// struct Visit {
///     user: String,
/// }
///
/// let visits = file::source("visits/*.csv.gz").csv::<Visit>();
/// ```
pub fn source(paths: impl IntoPaths) -> SourceBuilder {
    SourceBuilder { base: PathBuf::new(), patterns: paths.into_paths(), follows: false, is_confined: false }
}

/// Files that need a format to become a source.
#[derive(Clone, Debug)]
#[must_use]
pub struct SourceBuilder {
    pub(super) base: PathBuf,
    pub(super) patterns: Vec<PathBuf>,
    follows: bool,
    pub(super) is_confined: bool,
}

impl SourceBuilder {
    /// Finds relative paths from `folder`, not from the working folder. Messages still call them as they were written.
    pub fn relative_to(self, folder: impl Into<PathBuf>) -> Self {
        Self { base: folder.into(), ..self }
    }

    /// Waits for more at the end of each file, as `tail -F` does, and for new files under a glob. A file may be rotated or
    /// truncated. The source is then endless, unless it reads a pipe, which ends when it is closed.
    pub fn follow(self) -> Self {
        Self { follows: true, ..self }
    }

    /// Refuses to follow a file that appears later, if a symbolic link leads from it out of [`Self::relative_to`].
    pub fn confined(self) -> Self {
        Self { is_confined: true, ..self }
    }

    /// Fails if `output` is one of these files, under any name, or would be one of them on the next run.
    pub fn check_not_overwritten_by(&self, output: &Path) -> Result<(), ConnectorError> {
        let overwritten = |input: &Path| {
            let (output, input) = (output.display(), input.display());
            Err(ConnectorError::invalid(format!(
                "writing {output} would overwrite the input {input}; name another file"
            )))
        };
        for pattern in &self.patterns {
            if paths::would_match(&self.base, pattern, output) {
                return overwritten(pattern);
            }
        }
        match self.paths()?.iter().find(|input| paths::is_same(&self.base, input, output)) {
            Some(input) => overwritten(input),
            None => Ok(()),
        }
    }

    /// The paths, with globs expanded.
    pub fn paths(&self) -> Result<Vec<PathBuf>, ConnectorError> {
        paths::expand(&self.base, &self.patterns, self.follows)
    }

    /// Reads them with [`format::json`].
    pub fn json<T: DeserializeOwned + Send + 'static>(self) -> FileSource<Typed<T>> {
        self.format(format::json())
    }

    /// Reads them with [`format::csv`].
    pub fn csv<T: DeserializeOwned + Send + 'static>(self) -> FileSource<Typed<T>> {
        self.format(format::csv())
    }

    /// Reads them with `format`.
    pub fn format<F: Format>(self, format: F) -> FileSource<F> {
        let (format, has_files) =
            (Arc::new(format), self.patterns.iter().any(|path| !paths::is_pipe(&self.base, path)));
        let follower = (self.follows && has_files).then(|| Arc::new(FileFollower::new(self.clone(), format.clone())));
        FileSource { files: self, format, follower, inputs: OnceCell::new(), chunk_bytes: CHUNK_BYTES }
    }
}

/// A source of files. A record's position is its line number.
pub struct FileSource<F> {
    files: SourceBuilder,
    format: Arc<F>,
    /// Does all the work, if regular files are followed.
    follower: Option<Arc<FileFollower<F>>>,
    /// Listed once, since a pipe can be opened only once.
    inputs: OnceCell<Arc<[FileInput]>>,
    pub(super) chunk_bytes: usize,
}

/// What a split remembers of its file, beside the name and the size. The head decides how all the rest is read, so it
/// must not change even where nothing is committed yet.
#[derive(Serialize, Deserialize)]
enum Detail {
    /// Of the head's text, as format 1 read it.
    V1 { head_checksum: u32 },
    /// Of the head's bytes, so that it holds whatever encoding is stated later.
    V2 { head_checksum: u32, detected: Box<Detected> },
}

impl Detail {
    fn of(split: &Split) -> Result<Self, ConnectorError> {
        codec::decode(&split.detail).map_err(|_| {
            ConnectorError::invalid("the state holds a file that this version can't read; use a newer one")
        })
    }

    fn detected(&self) -> Option<&Detected> {
        if let Self::V2 { detected, .. } = self { Some(detected) } else { None }
    }

    /// How the file's bytes became lines.
    fn text_form(&self, format: &impl Format) -> TextForm {
        self.detected().map_or_else(|| TextForm::stated(format), |it| TextForm::new(format.text_encoding(), &it.layout))
    }

    fn is_of(&self, start: &RawHead) -> bool {
        match *self {
            Self::V1 { head_checksum } => head_checksum == crc32fast::hash(as_format_1_read(&start.bytes).as_bytes()),
            Self::V2 { head_checksum, .. } => head_checksum == crc32fast::hash(&start.bytes),
        }
    }
}

impl<F: Format> FileSource<F> {
    /// Reads the head of each of its files that exists, and detects its layout. A pipe is left unread.
    pub fn layouts(&self) -> Vec<FileLayout> {
        let SourceBuilder { base, patterns, .. } = &self.files;
        let paths = patterns.chunks(1).flat_map(|pattern| paths::expand(base, pattern, true).unwrap_or_default());
        let layout_of = |path: PathBuf| {
            let (name, stated) = (path.display().to_string(), TextForm::stated(&*self.format));
            let start = FileInput::find(base, &path, stated, None).and_then(|input| input.start(stated));
            let layout = start.and_then(|start| detect(&*self.format, &name, &start)).map(|detected| detected.layout);
            FileLayout { name, layout }
        };
        paths.filter(|path| !paths::is_stdin(path) && base.join(path).is_file()).map(layout_of).collect()
    }

    /// Runs `work` on the inputs, where it may wait for a disk or a pipe.
    async fn with_inputs<T: Send + 'static>(
        &self,
        work: impl FnOnce(&[FileInput], &F) -> Result<T, ConnectorError> + Send + 'static,
    ) -> Result<T, ConnectorError> {
        let (files, format) = (self.files.clone(), Arc::clone(&self.format));
        let list = move || {
            let is_enough = |start: &RawHead| detection::is_enough(&*format, start);
            let is_enough = files.follows.then_some(&is_enough as IsEnough<'_>);
            files
                .paths()?
                .iter()
                .map(|path| FileInput::find(&files.base, path, TextForm::stated(&*format), is_enough))
                .collect()
        };
        let inputs = Arc::clone(self.inputs.get_or_try_init(|| blocking::run_detached(list)).await?);
        let format = Arc::clone(&self.format);
        blocking::run_detached(move || work(&inputs, &format)).await
    }
}

#[async_trait]
impl<F: Format> Source for FileSource<F> {
    type Event = F::Event;

    /// The paths are left to `verify`, which knows a moved file from a changed one.
    fn describe(&self) -> String {
        let Some(follower) = &self.follower else {
            return format!(
                "{} as {}",
                if self.files.follows { "a followed pipe" } else { "files" },
                self.format.describe()
            );
        };
        follower.describe()
    }

    fn is_finite(&self) -> bool {
        !self.files.follows
    }

    fn may_end(&self) -> bool {
        self.follower.is_none()
    }

    fn is_local(&self) -> bool {
        true
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        if let Some(follower) = self.follower.clone() {
            let known = known.to_vec();
            return blocking::run(move || follower.splits(&known)).await;
        }
        let known: std::collections::BTreeSet<u32> = known.iter().map(|status| status.split.rank).collect();
        self.with_inputs(move |inputs, format| {
            let mut splits = Vec::new();
            for (rank, input) in (0..).zip(inputs).filter(|(rank, _)| !known.contains(rank)) {
                let start = input.start(TextForm::stated(format))?;
                let detected = Box::new(detect(format, &input.name, &start)?);
                let detail = codec::encode(&Detail::V2 { head_checksum: crc32fast::hash(&start.bytes), detected });
                splits.push(Split { size: input.size, detail, ..Split::new(rank, &input.name) });
            }
            Ok(splits)
        })
        .await
    }

    async fn obsolete(&self, known: &[SplitStatus]) -> Vec<u32> {
        let (Some(follower), known) = (self.follower.clone(), known.to_vec()) else { return Vec::new() };
        blocking::run(move || Ok(follower.obsolete(&known))).await.unwrap_or_default()
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        if let Some(follower) = self.follower.clone().filter(|_| known.is_empty()) {
            return blocking::run(move || follower.check_paths()).await;
        }
        if known.is_empty() || self.follower.is_some() {
            return Ok(());
        }
        let mut known = known.to_vec();
        known.sort_by_key(|status| status.split.rank);
        self.with_inputs(move |inputs, format| {
            verify_list(inputs, &known)?;
            inputs.iter().zip(&known).try_for_each(|(input, status)| verify_content(format, input, status))
        })
        .await
    }

    async fn open(
        &self,
        split: &Split,
        cursor: Option<&[u8]>,
    ) -> Result<Box<dyn SplitReader<F::Event>>, ConnectorError> {
        let (position, split) = (cursor.map(TextPosition::from_cursor).transpose()?, split.clone());
        let chunk_bytes = self.chunk_bytes;
        if let Some(follower) = self.follower.clone() {
            return follower.open(&split, position, chunk_bytes);
        }
        let manner = if self.files.follows { ReadMode::FollowedPipe } else { ReadMode::Finite };
        let position = position.unwrap_or_default();
        self.with_inputs(move |inputs, format| {
            let input = inputs.get(split.rank as usize).ok_or_else(|| changed(&split.name, "it is no longer named"))?;
            let detail = Detail::of(&split)?;
            let form = detail.text_form(format);
            let decoder = FileDecoder::new(format, &input.name, &input.start(form)?, detail.detected())?;
            let rest = input.open_at(form, position)?;
            let cutter =
                Cutter::new(rest.reader, position, decoder.framing(), chunk_bytes_for(input.size, chunk_bytes));
            let reader = FileReader::new(&input.name, decoder, cutter, rest.consumed, manner);
            Ok(Box::new(reader) as Box<dyn SplitReader<_>>)
        })
        .await
    }
}

/// Checks that the same files come in the same order. They may be in another folder, and a pipe may have any name.
fn verify_list(inputs: &[FileInput], known: &[SplitStatus]) -> Result<(), ConnectorError> {
    let is_same = |input: &FileInput, split: &Split| {
        Path::new(&input.name).file_name() == Path::new(&split.name).file_name()
            || input.size.is_none() && split.size.is_none()
    };
    let same = inputs.iter().zip(known).take_while(|(input, status)| is_same(input, &status.split)).count();
    let how = match (inputs.get(same), known.get(same).map(|status| &status.split.name)) {
        (None, None) => return Ok(()),
        (Some(input), None) => format!("{} is new", input.name),
        (None, Some(old)) => format!("{old} is gone"),
        (Some(input), Some(old)) => format!("{} stands where {old} did", input.name),
    };
    Err(changed("the list of input files", &how))
}

fn verify_content(format: &impl Format, input: &FileInput, status: &SplitStatus) -> Result<(), ConnectorError> {
    if let (Some(now), Some(before)) = (input.size, status.split.size)
        && now != before
    {
        return Err(changed(&input.name, &format!("it has {now} bytes, and had {before}")));
    }
    let detail = Detail::of(&status.split)?;
    let form = detail.text_form(format);
    if !detail.is_of(&input.start(form)?) {
        return Err(changed(&input.name, "its first lines are different"));
    }
    match &status.cursor {
        Some(cursor) => input.verify(form, TextPosition::from_cursor(cursor)?, status.finished),
        None => Ok(()),
    }
}
