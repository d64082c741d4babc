//! The source that reads files and standard input, one split a file.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use keyweir_state::codec;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::arrivals::{self, Arrivals};
use super::cutter::{CHUNK_BYTES, Cutter, TextPosition, chunk_bytes_for};
use super::decoding::FileDecoder;
use super::detection::{self, Detected, FileLayout, detect};
use super::follow::FileFollower;
use super::input::{FileInput, IsEnough, RawHead};
use super::paths;
use super::reader::{FileReader, ReadMode};
use super::selection::SourceBuilder;
use super::text::TextForm;
use crate::format::text::as_format_1_read;
use crate::format::{self, Format, Syntax, Typed};
use crate::input_errors::changed;
use crate::location::bucket_and_key;
use crate::{ConnectorError, Source, Split, SplitReader, SplitStatus, blocking};

impl SourceBuilder {
    /// Reads them with [`format::json`].
    pub fn json<T: DeserializeOwned + Send + 'static>(self) -> FileSource<Typed<T>> {
        self.format(format::json())
    }

    /// Reads them with [`format::csv`].
    pub fn csv<T: DeserializeOwned + Send + 'static>(self) -> FileSource<Typed<T>> {
        self.format(format::csv())
    }

    /// Reads them with [`format::parquet`].
    pub fn parquet<T: DeserializeOwned + Send + 'static>(self) -> FileSource<Typed<T>> {
        self.format(format::parquet())
    }

    /// Reads them with `format`.
    pub fn format<F: Format>(self, format: F) -> FileSource<F> {
        let (format, has_files) =
            (Arc::new(format), self.patterns.iter().any(|path| !paths::is_pipe(&self.base, path)));
        let is_parquet = |path| format.stated_layout().syntax.or(Syntax::of_path(path)) == Some(Syntax::Parquet);
        let is_whole = |path| bucket_and_key(path).is_some() || is_parquet(path);
        let arrivals = (self.follows && self.patterns.iter().all(|path| is_whole(path))).then(Arc::default);
        let follower = self.follows && has_files && arrivals.is_none();
        let follower = follower.then(|| Arc::new(FileFollower::new(self.clone(), format.clone())));
        FileSource { files: self, format, follower, arrivals, inputs: OnceCell::new(), chunk_bytes: CHUNK_BYTES }
    }
}

/// A source of files. A record's position is its line number, or its row's in Parquet.
pub struct FileSource<F> {
    files: SourceBuilder,
    format: Arc<F>,
    /// Does all the work, if regular files are followed.
    follower: Option<Arc<FileFollower<F>>>,
    /// Finds the next file, if those that are followed never grow.
    arrivals: Option<Arc<Arrivals>>,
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
        let SourceBuilder { base, patterns, s3, .. } = &self.files;
        let local = patterns.chunks(1).filter(|pattern| bucket_and_key(&pattern[0]).is_none());
        let paths = local.flat_map(|pattern| paths::expand(base, s3, pattern, true).unwrap_or_default());
        let layout_of = |path: PathBuf| {
            let (name, stated) = (path.display().to_string(), TextForm::stated(&*self.format));
            let start =
                FileInput::find(self.files.locate(&path), &path, stated, None).and_then(|input| input.start(stated));
            let layout = start.and_then(|start| detect(&*self.format, &name, &start)).map(|detected| detected.layout);
            FileLayout { name, layout }
        };
        paths.filter(|path| !paths::is_stdin(path) && base.join(path).is_file()).map(layout_of).collect()
    }

    /// Runs `work` where it may wait for a disk or a server.
    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&SourceBuilder, &F) -> Result<T, ConnectorError> + Send + 'static,
    ) -> Result<T, ConnectorError> {
        let (files, format) = (self.files.clone(), Arc::clone(&self.format));
        blocking::run_detached(move || work(&files, &format)).await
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
                .map(|path| FileInput::find(files.locate(path), path, TextForm::stated(&*format), is_enough))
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
                match (&self.arrivals, self.files.follows) {
                    (Some(_), _) => "files as they appear",
                    (None, true) => "a followed pipe",
                    (None, false) => "files",
                },
                self.format.describe()
            );
        };
        follower.describe()
    }

    fn is_finite(&self) -> bool {
        !self.files.follows
    }

    fn may_end(&self) -> bool {
        self.follower.is_none() && self.arrivals.is_none()
    }

    fn is_local(&self) -> bool {
        self.files.is_local()
    }

    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        if let Some(follower) = self.follower.clone() {
            let known = known.to_vec();
            return blocking::run(move || follower.splits(&known)).await;
        }
        if let Some(arrivals) = self.arrivals.clone() {
            let (known, rank) = (known.to_vec(), known.iter().map(|it| it.split.rank + 1).max().unwrap_or(0));
            let next = move |files: &_, format: &F| {
                arrivals.next(files, &known)?.iter().map(|it| split_of(rank, it, format)).collect()
            };
            return self.with_files(next).await;
        }
        let known: std::collections::BTreeSet<u32> = known.iter().map(|status| status.split.rank).collect();
        self.with_inputs(move |inputs, format| {
            let new = (0..).zip(inputs).filter(|(rank, _)| !known.contains(rank));
            new.map(|(rank, input)| split_of(rank, input, format)).collect()
        })
        .await
    }

    async fn obsolete(&self, known: &[SplitStatus]) -> Vec<u32> {
        let known = known.to_vec();
        if self.arrivals.is_some() {
            return self.with_files(move |files, _| arrivals::gone(files, &known)).await.unwrap_or_default();
        }
        let Some(follower) = self.follower.clone() else { return Vec::new() };
        blocking::run(move || Ok(follower.obsolete(&known))).await.unwrap_or_default()
    }

    async fn verify(&self, known: &[SplitStatus]) -> Result<(), ConnectorError> {
        if self.follower.is_some() && self.files.patterns.iter().any(|path| bucket_and_key(path).is_some()) {
            return Err(ConnectorError::invalid(
                "objects in S3 can't be followed with other files; give each a source",
            ));
        }
        if let Some(follower) = self.follower.clone().filter(|_| known.is_empty()) {
            return blocking::run(move || follower.check_paths()).await;
        }
        if known.is_empty() || !self.may_end() {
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
        let (split, cursor, chunk_bytes) = (split.clone(), cursor.map(<[u8]>::to_vec), self.chunk_bytes);
        if let Some(follower) = self.follower.clone() {
            return follower.open(&split, cursor.as_deref().map(TextPosition::from_cursor).transpose()?, chunk_bytes);
        }
        let manner = if self.files.follows && self.may_end() { ReadMode::FollowedPipe } else { ReadMode::Finite };
        let (rank, name) = (split.rank as usize, split.name.clone());
        let open =
            move |input: &FileInput, format: &F| open(input, format, &split, cursor.as_deref(), chunk_bytes, manner);
        if self.arrivals.is_some() {
            let find = move |files: &SourceBuilder| {
                FileInput::find(files.locate(name.as_ref()), name.as_ref(), TextForm::default(), None)
            };
            return self.with_files(move |files, format| open(&find(files)?, format)).await;
        }
        self.with_inputs(move |inputs, format| {
            open(inputs.get(rank).ok_or_else(|| changed(&name, "it is no longer named"))?, format)
        })
        .await
    }
}

fn split_of(rank: u32, input: &FileInput, format: &impl Format) -> Result<Split, ConnectorError> {
    let start = input.start(TextForm::stated(format))?;
    let detected = Box::new(detect(format, &input.name, &start)?);
    let detail = codec::encode(&Detail::V2 { head_checksum: crc32fast::hash(&start.bytes), detected });
    Ok(Split { size: input.size, detail, ..Split::new(rank, &input.name) })
}

fn open<F: Format>(
    input: &FileInput,
    format: &F,
    split: &Split,
    cursor: Option<&[u8]>,
    chunk_bytes: usize,
    manner: ReadMode,
) -> Result<Box<dyn SplitReader<F::Event>>, ConnectorError> {
    let detail = Detail::of(split)?;
    let form = detail.text_form(format);
    let decoder = FileDecoder::new(format, &input.name, &input.start(form)?, detail.detected())?;
    #[cfg(feature = "parquet")]
    if input.is_parquet {
        let (file, fields) = (input.open_parquet()?, format.fields().unwrap_or_default());
        return Ok(Box::new(crate::parquet::ParquetReader::new(&input.name, file, decoder.decoder, fields, cursor)?));
    }
    let position = cursor.map(TextPosition::from_cursor).transpose()?.unwrap_or_default();
    let rest = input.open_at(form, position)?;
    let cutter = Cutter::new(rest.reader, position, decoder.framing(), chunk_bytes_for(input.size, chunk_bytes));
    Ok(Box::new(FileReader::new(&input.name, decoder, cutter, rest.consumed, manner)))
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
        #[cfg(feature = "parquet")]
        Some(cursor) if input.is_parquet => input.open_parquet()?.rows_before(&input.name, cursor).map(drop),
        Some(cursor) => input.verify(form, TextPosition::from_cursor(cursor)?, status.finished),
        None => Ok(()),
    }
}
