//! The sink that writes a file exactly once: it syncs, commits its length, and cuts back to that after a crash.

mod output;
mod rotated;
mod state;
#[cfg(test)]
mod tests;
mod writer;

use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use serde::Serialize;

use self::output::{Contents, OutputFile};
use self::state::SinkState;
use self::writer::FileWriter;
use super::cutter::TextPosition;
use super::rolling::{Rolling, RollingWriter};
use crate::format::{Encoding, LineWriter, Syntax};
use crate::lines::{Destination, TextWriter, write_error};
use crate::location::{Location, S3, folder_of};
use crate::stdout::without_controls;
use crate::{ConnectorError, Guarantee, Opened, Sink, Takeover, Visibility, blocking};

/// Writes results to the file at `path`: as CSV or Parquet if its extension says so, and otherwise as JSON Lines. A new job
/// replaces the file. If it is moved, truncated or removed later, the results go on in a new file at that path.
///
/// A path such as `out/{symbol}/{time:%Y-%m-%d/%H}.parquet` makes a file for each value of a field and each period of
/// event time, which appears whole once the watermark has passed that. A file that is Parquet, ends in `.gz` or `.zst`,
/// or is at an `s3://` path appears whole too, so with no time in its path it waits for the end of the input.
pub fn sink(path: impl Into<PathBuf>) -> FileSink {
    let path = path.into();
    let encoding = Encoding::new(Syntax::of_path(&path).unwrap_or(Syntax::JsonLines));
    let (base, s3, is_confined, is_plain, rolling) = Default::default();
    FileSink {
        name: path.display().to_string(),
        path,
        base,
        s3,
        is_confined,
        is_plain,
        encoding,
        replaces: true,
        replace_option: "replace(true)",
        rolling,
    }
}

/// A sink of any serde type, made by [`sink()`]. A pipe or a device can't be cut back, so it gets results at least once.
#[derive(Clone)]
#[must_use]
pub struct FileSink {
    name: String,
    path: PathBuf,
    /// What a relative `name` starts from.
    base: PathBuf,
    s3: S3,
    is_confined: bool,
    is_plain: bool,
    /// How it makes whole files, if it does. It follows from the rest.
    rolling: OnceLock<Result<Option<Arc<Rolling>>, ConnectorError>>,
    encoding: Encoding,
    replaces: bool,
    /// How the user would allow that.
    replace_option: &'static str,
}

impl FileSink {
    /// How results are written.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding, rolling: OnceLock::new(), ..self }
    }

    /// Finds a relative path from `folder`, not from the working folder. Messages still call it as it was written.
    pub fn relative_to(self, folder: impl AsRef<Path>) -> Self {
        Self {
            path: folder.as_ref().join(&self.path),
            base: folder.as_ref().join(&self.base),
            rolling: OnceLock::new(),
            ..self
        }
    }

    /// Whether a new job replaces a file that holds something, as it does by default, or is refused.
    pub fn replace(self, replaces: bool) -> Self {
        Self { replaces, rolling: OnceLock::new(), ..self }
    }

    /// What that refusal tells the user to set, in a program that has a flag of its own for it.
    pub fn replace_option(self, replace_option: &'static str) -> Self {
        Self { replace_option, ..self }
    }

    /// Takes the path as it is, whatever braces or extension it has. It is one file of text on this machine, which is
    /// CSV if the path ends in `.csv`. Call it before [`FileSink::encoding`].
    pub fn plain(self) -> Self {
        let is_csv = self.path.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv"));
        Self { is_plain: true, ..self.encoding(Encoding::new(if is_csv { Syntax::Csv } else { Syntax::JsonLines })) }
    }

    /// What it writes.
    pub fn syntax(&self) -> Syntax {
        self.encoding.syntax()
    }

    /// How an `s3://` path is reached.
    pub fn s3(self, s3: S3) -> Self {
        Self { s3, rolling: OnceLock::new(), ..self }
    }

    /// Refuses to follow a symbolic link that a field's value names, if it leads out of the path's folder.
    pub fn confined(self) -> Self {
        Self { is_confined: true, rolling: OnceLock::new(), ..self }
    }

    /// The fields that its path names. It fails if the path, or its extension, can't be honoured.
    pub fn path_fields(&self) -> Result<Vec<String>, ConnectorError> {
        Ok(self.rolling()?.map(|rolling| rolling.fields()).unwrap_or_default())
    }

    /// The path of its file, or of one that it might make.
    pub fn example_path(&self) -> PathBuf {
        self.rolling().ok().flatten().map_or_else(|| self.path.clone(), |rolling| rolling.example().path().into())
    }

    fn rolling(&self) -> Result<Option<&Arc<Rolling>>, ConnectorError> {
        if self.is_plain && matches!(self.syntax(), Syntax::Csv | Syntax::JsonLines) {
            return Ok(None);
        }
        let find = |folder: &str| Location::new(folder).s3(self.s3.clone()).relative_to(&self.base);
        let settled = |mut rolling: Rolling| {
            (rolling.replaces, rolling.is_confined) = (self.replaces, self.is_confined);
            Arc::new(rolling)
        };
        let rolling = self.rolling.get_or_init(|| Ok(Rolling::of(&self.name, &self.encoding, find)?.map(settled)));
        rolling.as_ref().map(Option::as_ref).map_err(Clone::clone)
    }

    fn is_special(&self) -> bool {
        // These may lead to a regular file, but it is the shell's, which may have opened it to append.
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|path| self.path.starts_with(path));
        is_descriptor || self.path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
    }

    fn refuse(&self, problem: &str) -> ConnectorError {
        ConnectorError::invalid(format!("can't write {}: {problem}", self.name))
    }

    fn fault(&self, error: &io::Error) -> ConnectorError {
        match error.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound => self.refuse(&error.to_string()),
            _ => write_error(&self.name, error),
        }
    }

    fn line_writer(&self, state: &SinkState) -> LineWriter {
        LineWriter::new(self.encoding.clone(), state.written.columns.clone())
    }

    fn header(&self, state: &SinkState) -> Vec<u8> {
        let mut header = Vec::new();
        self.line_writer(state).write_header(&mut header);
        header
    }

    fn check(&self, state: &SinkState) -> Result<(), ConnectorError> {
        if self.is_special() {
            return Ok(());
        }
        if self.path.is_dir() {
            return Err(self.refuse("it is a folder; name a file"));
        }
        let folder = folder_of(&self.path);
        if !folder.is_dir() {
            return Err(self.refuse(&format!("the folder {} does not exist; make it first", folder.display())));
        }
        self.inspect(state)?;
        self.check_replaceable(state)
    }

    /// Compares the file with what `state` says was written. One that is as long, and differs, was not rotated: what it
    /// holds is not the job's to cut back or add to.
    fn inspect(&self, state: &SinkState) -> Result<Contents, ConnectorError> {
        let (written, mut end) = (state.end(), TextPosition::default());
        if written.offset == 0 {
            return Ok(Contents::Written);
        }
        match File::open(&self.path).and_then(|mut file| end.pass(&mut file, written.offset, &mut io::sink())) {
            Err(error) if error.kind() != io::ErrorKind::NotFound && self.length() > 0 => Err(self.fault(&error)),
            _ if end.offset < written.offset => Ok(Contents::Shorter(end)),
            _ if end.has_same_text(written) => Ok(Contents::Written),
            _ => Err(ConnectorError::invalid(format!(
                "{} is not as this job left it: it was edited or replaced; put it back, or move it away to have the job \
                 go on in a new file",
                self.name
            ))),
        }
    }

    fn length(&self) -> u64 {
        self.path.metadata().map_or(0, |metadata| metadata.len())
    }

    /// Refuses to cut a file to nothing, unless that is allowed, or it has only what the job was about to write.
    fn check_replaceable(&self, state: &SinkState) -> Result<(), ConnectorError> {
        if self.replaces || state.written.length > 0 || self.length() == 0 {
            return Ok(());
        }
        let (own, mut found) = ([self.header(state), state.held.clone()].concat(), Vec::new());
        let read = File::open(&self.path).and_then(|file| file.take(own.len() as u64 + 1).read_to_end(&mut found));
        read.map_err(|error| self.fault(&error))?;
        // More rows may have followed those that were held, before the next commit.
        if own.starts_with(&found) || (!state.held.is_empty() && found.starts_with(&own)) {
            return Ok(());
        }
        let option = self.replace_option;
        Err(self.refuse(&format!("it exists, and is not empty; move it away, name another file, or set `{option}`")))
    }

    fn report_rotation(&self, has_copy: bool) {
        let name = &self.name;
        if has_copy {
            tracing::info!("{name} was rotated; results go on in a new file");
        } else {
            tracing::warn!("{name} was moved, truncated or removed; it will have only the results from here on");
        }
    }

    /// Opens a pipe or a device.
    fn open_special(&self) -> Result<Destination, ConnectorError> {
        let mut file = OpenOptions::new().append(true).open(&self.path).map_err(|error| self.fault(&error))?;
        if file.is_terminal() {
            return Ok(Box::new(move |bytes| file.write_all(without_controls(bytes).as_bytes())));
        }
        Ok(Box::new(move |bytes| file.write_all(bytes)))
    }
}

impl std::fmt::Debug for FileSink {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("FileSink").field(&self.name).finish()
    }
}

#[async_trait]
impl<T: Serialize + 'static> Sink<T> for FileSink {
    fn describe(&self) -> String {
        let manner = if matches!(self.rolling(), Ok(Some(_))) { ", in whole files" } else { "" };
        format!("file {} as {}{manner}", self.name, self.encoding.describe())
    }

    fn guarantee(&self) -> Guarantee {
        if self.is_special() { Guarantee::AtLeastOnce } else { Guarantee::ExactlyOnce }
    }

    fn is_local(&self) -> bool {
        Location::new(&self.name).is_local()
    }

    fn visibility(&self) -> Visibility {
        self.rolling().ok().flatten().map_or(Visibility::AtOnce, |rolling| rolling.visibility())
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        match self.rolling() {
            Ok(Some(rolling)) => rolling.encode(result, out),
            _ => self.encoding.encode(result, out),
        }
    }

    async fn verify(&self, committed: Option<&[u8]>) -> Result<(), ConnectorError> {
        if let Some(rolling) = self.rolling()?.cloned() {
            let (committed, option) = (committed.map(<[u8]>::to_vec), self.replace_option);
            return blocking::run_detached(move || rolling.verify(committed.as_deref(), option)).await;
        }
        let (sink, state) = (self.clone(), SinkState::decode(committed)?);
        blocking::run(move || sink.check(&state)).await
    }

    async fn release(&self) -> Result<(), ConnectorError> {
        let Some(rolling) = self.rolling()?.cloned() else { return Ok(()) };
        blocking::run(move || rolling.release()).await
    }

    async fn would_remove(&self, committed: Option<&[u8]>) -> Result<Option<String>, ConnectorError> {
        if self.rolling()?.is_some() {
            return Ok(None);
        }
        let (sink, kept) = (self.clone(), SinkState::decode(committed)?.written.length);
        let removed = move || Some(sink.length().saturating_sub(kept)).filter(|bytes| *bytes > 0 && !sink.is_special());
        Ok(blocking::run(move || Ok(removed())).await?.map(|bytes| format!("the last {bytes} bytes of {}", self.name)))
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        if let Some(rolling) = self.rolling()?.cloned() {
            return blocking::run_detached(move || RollingWriter::take_over(rolling, &takeover).map(Opened::new)).await;
        }
        let (sink, state) = (self.clone(), SinkState::decode(takeover.committed.as_deref())?);
        blocking::run_detached(move || {
            let name = sink.name.clone();
            Ok(match sink.is_special() {
                true => Opened::new(TextWriter::new(name, sink.open_special()?, sink.line_writer(&state))),
                false => Opened::new(FileWriter::new(name, OutputFile::take_over(sink, state)?)),
            })
        })
        .await
    }
}
