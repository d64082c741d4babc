//! This machine's own files.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use tempfile::NamedTempFile;

use super::{Contents, Listed, PARTIAL, Store, unless_missing};

pub(super) struct Disk;

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Makes a new name durable. Not every system can sync a folder.
fn sync_name(path: &Path) {
    let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
}

pub(super) fn make_folder(folder: &Path) -> io::Result<()> {
    let new: Vec<_> = folder.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.is_dir()).collect();
    fs::create_dir_all(folder).map(|()| new.into_iter().for_each(sync_name))
}

impl Store for Disk {
    fn open(&self, path: &Path) -> io::Result<Box<dyn Contents>> {
        Ok(Box::new(File::open(path)?))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Listed>> {
        let listed = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            let modified =
                entry.metadata().and_then(|it| it.modified()).map(Some).or_else(|it| unless_missing(it, None))?;
            Ok(modified.map(|modified| Listed { name: entry.file_name().to_string_lossy().into_owned(), modified }))
        };
        match fs::read_dir(folder.join(".")) {
            Ok(entries) => entries.filter_map(|entry| listed(entry).transpose()).collect(),
            Err(error) => unless_missing(error, Vec::new()),
        }
    }

    fn begin(&self, path: &Path) -> io::Result<NamedTempFile> {
        // It gets the rights of any new file, and not those of a temporary one.
        let create = |path: &Path| File::options().read(true).write(true).create_new(true).open(path);
        tempfile::Builder::new().prefix(PARTIAL).make_in(folder_of(path), create)
    }

    fn publish(&self, path: &Path, file: NamedTempFile) -> io::Result<()> {
        file.as_file().sync_all()?;
        file.persist(path)?;
        sync_name(path);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }
}
