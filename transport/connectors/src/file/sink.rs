//! The sink that writes a file exactly once: it syncs, commits its length, and cuts back to that after a crash.

use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal, Seek, Write};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use serde::Serialize;

use super::cutter::Place;
use crate::format::{Encoding, Syntax};
use crate::lines::{Destination, TextWriter, Written, write_error};
use crate::stdout::without_controls;
use crate::{ConnectorError, Guarantee, Opened, Sink, Takeover, blocking};

/// Writes results to the file at `path`: as CSV if its extension is `csv`, and otherwise as JSON Lines. A new job
/// replaces the file.
pub fn sink(path: impl Into<PathBuf>) -> FileSink {
    let path = path.into();
    let encoding = Encoding::new(Syntax::of_path(&path).unwrap_or(Syntax::JsonLines));
    FileSink { name: path.display().to_string(), path, encoding }
}

/// A sink of any serde type, made by [`sink()`]. A pipe or a device can't be cut back, so it gets results at least once.
#[derive(Clone, Debug)]
#[must_use]
pub struct FileSink {
    name: String,
    path: PathBuf,
    encoding: Encoding,
}

impl FileSink {
    /// How results are written.
    pub fn encoding(self, encoding: Encoding) -> Self {
        Self { encoding, ..self }
    }

    /// Finds a relative path from `folder`, not from the working folder. Messages still call it as it was written.
    pub fn relative_to(self, folder: impl AsRef<Path>) -> Self {
        Self { path: folder.as_ref().join(&self.path), ..self }
    }

    fn is_special(&self) -> bool {
        // These may lead to a regular file, but it is the shell's, which may have opened it to append.
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd"].iter().any(|path| self.path.starts_with(path));
        is_descriptor || self.path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
    }

    fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }

    fn refuse(&self, problem: &str) -> ConnectorError {
        ConnectorError::invalid(format!("can't write {}: {problem}", self.name))
    }

    fn check(&self, written: &Written) -> Result<(), ConnectorError> {
        if self.is_special() {
            return Ok(());
        }
        if self.path.is_dir() {
            return Err(self.refuse("it is a folder; name a file"));
        }
        if !self.folder().is_dir() {
            return Err(self.refuse(&format!("the folder {} does not exist; make it first", self.folder().display())));
        }
        if self.path.extension().is_some_and(|extension| ["gz", "zst", "zip"].iter().any(|packed| extension == *packed))
        {
            return Err(self.refuse("results are not compressed; name a .csv or .jsonl file"));
        }
        let mut place = Place::default();
        if written.length > 0 {
            match File::open(&self.path).and_then(|mut file| place.pass(&mut file, written.length, &mut io::sink())) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(self.changed("it is gone")),
                passed => passed.map_err(|error| self.refuse(&error.to_string()))?,
            }
        }
        self.check_length(place.offset, written)?;
        if place.checksum == written.checksum { Ok(()) } else { Err(self.changed("it was edited or replaced")) }
    }

    fn check_length(&self, length: u64, written: &Written) -> Result<(), ConnectorError> {
        if length >= written.length {
            return Ok(());
        }
        Err(self.changed(&format!("it has {length} bytes of the {} that were written", written.length)))
    }

    fn changed(&self, how: &str) -> ConnectorError {
        let name = &self.name;
        ConnectorError::invalid(format!(
            "{name} is not as this job left it: {how}; put it back, or use a new state folder"
        ))
    }

    fn open_destination(&self, written: &Written, is_special: bool) -> Result<Destination, ConnectorError> {
        let fault = |error: io::Error| match error.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound => self.refuse(&error.to_string()),
            _ => write_error(&self.name, &error),
        };
        let mut file = OpenOptions::new().append(true).create(!is_special).open(&self.path).map_err(fault)?;
        if file.is_terminal() {
            return Ok(Box::new(move |bytes| file.write_all(without_controls(bytes).as_bytes())));
        }
        if is_special {
            return Ok(Box::new(move |bytes| file.write_all(bytes)));
        }
        let length = file.seek(io::SeekFrom::End(0)).map_err(fault)?;
        self.check_length(length, written)?;
        if length > written.length {
            OpenOptions::new()
                .write(true)
                .open(&self.path)
                .and_then(|file| file.set_len(written.length))
                .map_err(fault)?;
        }
        file.sync_all().map_err(fault)?;
        // A new file's name must be durable before its length is committed. Not every system can sync a folder.
        let _ = File::open(self.folder()).and_then(|folder| folder.sync_all());
        Ok(Box::new(move |bytes| file.write_all(bytes).and_then(|()| file.sync_data())))
    }
}

#[async_trait]
impl<T: Serialize> Sink<T> for FileSink {
    fn describe(&self) -> String {
        format!("file {} as {}", self.name, self.encoding.describe())
    }

    fn guarantee(&self) -> Guarantee {
        if self.is_special() { Guarantee::AtLeastOnce } else { Guarantee::ExactlyOnce }
    }

    fn is_local(&self) -> bool {
        true
    }

    fn encode(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        self.encoding.encode(result, out)
    }

    async fn verify(&self, committed: Option<&[u8]>) -> Result<(), ConnectorError> {
        let (sink, written) = (self.clone(), Written::from_committed(committed)?);
        blocking::run(move || sink.check(&written)).await
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        let (sink, written) = (self.clone(), Written::from_committed(takeover.committed.as_deref())?);
        blocking::run_detached(move || {
            let is_special = sink.is_special();
            let destination = sink.open_destination(&written, is_special)?;
            let needs_header = is_special || written.length == 0;
            Ok(Opened::new(TextWriter::new(sink.name, destination, sink.encoding, written, needs_header)))
        })
        .await
    }
}
