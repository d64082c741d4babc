//! A file or a folder, on this machine or in S3. Every call here blocks.

#[cfg(feature = "s3")]
mod bucket;
mod disk;
#[cfg(feature = "s3")]
mod signing;

use std::fmt;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tempfile::NamedTempFile;

pub(crate) use disk::folder_of;

use crate::ConnectorError;

/// The start of the name of a file that isn't whole yet.
pub const PARTIAL: &str = ".keyweir-partial-";

/// How `s3://BUCKET/KEY` paths are reached, with the cargo feature `s3`. What isn't set comes from AWS's own variables and
/// files.
#[derive(Clone, Default)]
#[must_use]
#[cfg_attr(not(feature = "s3"), allow(dead_code))]
pub struct S3 {
    region: Option<String>,
    endpoint: Option<String>,
    credentials: Option<(String, String)>,
    allows_cleartext: bool,
    #[cfg(feature = "s3")]
    clients: bucket::Clients,
}

impl S3 {
    /// All from AWS's variables and files.
    pub fn new() -> Self {
        Self::default()
    }

    /// The buckets' region. With none anywhere, it is `us-east-1`.
    pub fn region(self, region: impl Into<String>) -> Self {
        Self { region: Some(region.into()), ..self }
    }

    /// The URL of a server other than Amazon's.
    pub fn endpoint(self, url: impl Into<String>) -> Self {
        Self { endpoint: Some(url.into()), ..self }
    }

    /// Signs with this access key, in place of the machine's own credentials.
    pub fn credentials(self, access_key_id: impl Into<String>, secret_access_key: impl Into<String>) -> Self {
        Self { credentials: Some((access_key_id.into(), secret_access_key.into())), ..self }
    }

    /// Lets requests go over `http://` to an endpoint off loopback, where anyone on the way can read them.
    pub fn allow_cleartext(self) -> Self {
        Self { allows_cleartext: true, ..self }
    }
}

impl fmt::Debug for S3 {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("S3").field("region", &self.region).finish_non_exhaustive()
    }
}

/// The bucket and the key of a path in S3.
pub fn bucket_and_key(path: &Path) -> Option<(&str, &str)> {
    let rest = path.to_str()?.strip_prefix("s3://")?;
    Some(rest.split_once('/').unwrap_or((rest, "")))
}

/// A file's bytes, from any position.
pub trait Contents: Read + Seek + Send {}

impl<T: Read + Seek + Send> Contents for T {}

/// A file in a folder.
pub struct Listed {
    /// Its path from the folder.
    pub name: String,
    /// When it was last written.
    pub modified: SystemTime,
}

/// What a disk and a bucket both do. An error that may pass holds a transient [`ConnectorError`].
trait Store {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Contents>>;
    fn list(&self, folder: &Path) -> io::Result<Vec<Listed>>;
    fn begin(&self, path: &Path) -> io::Result<NamedTempFile>;
    fn publish(&self, path: &Path, file: NamedTempFile) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
}

/// A path on this machine, or one such as `s3://bucket/key`. Its methods block.
#[derive(Clone, Debug)]
pub struct Location {
    path: PathBuf,
    s3: S3,
}

impl Location {
    /// The place at `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), s3: S3::new() }
    }

    /// The same, reached by these settings if it is in S3.
    pub fn s3(self, s3: S3) -> Self {
        Self { s3, ..self }
    }

    /// The same, with a relative path found from `folder`.
    pub fn relative_to(self, folder: &Path) -> Self {
        if self.is_local() { Self { path: folder.join(&self.path), ..self } } else { self }
    }

    /// Its path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether it is on this machine.
    pub fn is_local(&self) -> bool {
        bucket_and_key(&self.path).is_none()
    }

    /// What lies at `name` in this folder.
    pub fn join(&self, name: &str) -> Self {
        Self { path: self.path.join(name), s3: self.s3.clone() }
    }

    fn store(&self) -> io::Result<&dyn Store> {
        match self.is_local() {
            true => Ok(&disk::Disk),
            #[cfg(feature = "s3")]
            false => Ok(&self.s3),
            #[cfg(not(feature = "s3"))]
            false => {
                Err(io::Error::other("this build of Keyweir has no S3; build `keyweir` with its cargo feature `s3`"))
            }
        }
    }

    /// Opens the file to read it.
    pub fn open(&self) -> io::Result<Box<dyn Contents>> {
        self.store()?.open(&self.path)
    }

    pub(crate) fn exists(&self) -> io::Result<bool> {
        self.open().map(|_| true).or_else(|error| unless_missing(error, false))
    }

    /// The files in this folder, in no order. One that doesn't exist has none. In S3, those below it are listed too.
    pub fn list(&self) -> io::Result<Vec<Listed>> {
        self.store()?.list(&self.path)
    }

    /// Starts a file that will take this place. Its folder must exist.
    pub fn create(&self) -> io::Result<NewFile> {
        Ok(NewFile { file: self.store()?.begin(&self.path)?, location: self.clone() })
    }

    /// Removes the file, if it is there.
    pub fn remove(&self) -> io::Result<()> {
        self.store()?.remove(&self.path).or_else(|error| unless_missing(error, ()))
    }

    /// Makes this folder, and those above it, if they don't exist.
    pub fn make_folder(&self) -> io::Result<()> {
        if self.is_local() { disk::make_folder(&self.path) } else { Ok(()) }
    }
}

pub(crate) fn unless_missing<T>(error: io::Error, value: T) -> io::Result<T> {
    if error.kind() == io::ErrorKind::NotFound { Ok(value) } else { Err(error) }
}

/// `error` as it is to the engine: of its own kind if it has one, as one that may pass does.
pub(crate) fn judge(error: &io::Error, usual: ConnectorError) -> ConnectorError {
    let own = error.get_ref().and_then(|inner| inner.downcast_ref::<ConnectorError>());
    own.map_or_else(|| usual.clone(), |own| own.clone().reworded(&usual))
}

/// A file that appears only once it is whole and durable.
pub struct NewFile {
    file: NamedTempFile,
    location: Location,
}

impl NewFile {
    /// Puts it in its place, over whatever is there.
    pub fn finish(self) -> io::Result<()> {
        self.location.store()?.publish(&self.location.path, self.file)
    }

    /// The same, for another place in the same store.
    pub(crate) fn finish_at(self, location: Location) -> io::Result<()> {
        Self { location, ..self }.finish()
    }

    /// What has been written so far.
    pub(crate) fn reopen(&self) -> io::Result<std::fs::File> {
        self.file.reopen()
    }
}

impl Write for NewFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.as_file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
