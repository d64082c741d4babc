//! Files that appear whole: one for each period and each value of some fields, and any that is Parquet or compressed.
//!
//! Results first go to a *spool* beside the files, in numbered segments. When the watermark has passed a period, the
//! writer commits that it is closing, makes each file from the spool, and commits again before it sweeps that. Each step
//! gives the same bytes if it is taken again.

mod closing;
mod spool;
mod template;
#[cfg(test)]
mod tests;
mod writer;

use std::any::Any;
use std::borrow::Cow;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Mutex;

use keyweir_state::{Value, codec};
use serde::Serialize;

pub(super) use writer::RollingWriter;

use self::template::Template;
use self::writer::Latest;
use crate::format::{EachRow, Encoding, LineWriter, Syntax};
use crate::location::Location;
use crate::{ConnectorError, Visibility};

/// Extensions that promise something which Keyweir doesn't write.
const UNWRITTEN: &str = "7z arrow avro br bz bz2 db duckdb feather gzip h5 hdf5 htm html ipc lz lz4 lzma lzo npy ods orc \
    parq pb pdf pickle pkl pq rar snappy sqlite tar tgz tsv xls xlsx xml xz z zip zstd";

#[derive(Clone, Copy, PartialEq, Eq)]
enum Packing {
    Plain,
    Gzip,
    Zstd,
}

/// How a sink's path turns results into files.
pub(super) struct Rolling {
    /// What messages call it.
    name: String,
    /// The folder that has all its files.
    folder: Location,
    template: Template,
    packing: Packing,
    encoding: Encoding,
    pub replaces: bool,
    /// Whether a symbolic link may not lead a file out of the folder.
    pub is_confined: bool,
    latest: Mutex<Latest>,
}

impl Rolling {
    /// It is `None` for a plain text file on this machine, which grows in place. `find` locates a folder.
    pub fn of(
        name: &str,
        encoding: &Encoding,
        find: impl FnOnce(&str) -> Location,
    ) -> Result<Option<Self>, ConnectorError> {
        let wrong = |problem: &str| ConnectorError::invalid(format!("can't write {name}: {problem}"));
        let (folder, rest) = template::split(name);
        let lower = name.to_lowercase();
        let (unpacked, packing) = match lower.rsplit_once('.') {
            Some((unpacked, "gz")) => (unpacked, Packing::Gzip),
            Some((unpacked, "zst")) => (unpacked, Packing::Zstd),
            _ => (lower.as_str(), Packing::Plain),
        };
        let (extension, syntax) = (unpacked.rsplit_once('.').map_or("", |(_, last)| last), encoding.syntax());
        let is_parquet = syntax == Syntax::Parquet;
        let problem = if UNWRITTEN.split(' ').any(|it| it == extension) {
            format!(
                "Keyweir writes no .{extension} file; name a .csv, .jsonl or .parquet file, the first two with .gz or .zst if you like"
            )
        } else if syntax == Syntax::Lines {
            "lines are only read; write csv, jsonl or parquet".to_owned()
        } else if Syntax::of_path(Path::new(name)).is_some_and(|named| (named == Syntax::Parquet) != is_parquet) {
            format!("its extension is .{extension}, and its format is {syntax}; change one")
        } else if is_parquet && packing != Packing::Plain {
            "Parquet is compressed already; end the name with .parquet".to_owned()
        } else if is_parquet && encoding.is_unix_ms() {
            "Parquet has times of its own; leave `time_format` out".to_owned()
        } else if is_parquet && !cfg!(feature = "parquet") {
            "this build of Keyweir has no Parquet; build `keyweir` with its cargo feature `parquet`".to_owned()
        } else {
            let folder = find(folder);
            if folder.is_local() && !is_parquet && packing == Packing::Plain && !rest.contains('{') {
                return Ok(None);
            }
            let (name, template) = (name.to_owned(), Template::parse(rest).map_err(|cause| wrong(&cause))?);
            let (encoding, replaces, is_confined) = (encoding.clone(), true, false);
            return Ok(Some(Self {
                name,
                folder,
                template,
                packing,
                encoding,
                replaces,
                is_confined,
                latest: Mutex::default(),
            }));
        };
        Err(wrong(&problem))
    }

    pub fn visibility(&self) -> Visibility {
        if self.template.has_time() { Visibility::ByWatermark } else { Visibility::AtEnd }
    }

    pub fn fields(&self) -> Vec<String> {
        self.template.fields().map(str::to_owned).collect()
    }

    /// One of the files that it might make.
    pub fn example(&self) -> Location {
        self.folder.join(&self.template.fill(&vec!["x".to_owned(); self.template.fields().count()], Default::default()))
    }

    /// Adds the names that its fields give a result, and then the result.
    pub fn encode<T: Serialize + 'static>(&self, result: &T, out: &mut Vec<u8>) -> Result<(), String> {
        let is_parquet = self.encoding.syntax() == Syntax::Parquet;
        let value = match (result as &dyn Any).downcast_ref::<Value>() {
            Some(value) => Cow::Borrowed(value),
            None if is_parquet || self.template.fields().next().is_some() => Cow::Owned(Value::of(result)?),
            None => Cow::default(),
        };
        let (start, names) = (out.len(), self.template.names_of(&value)?);
        out.extend(codec::encode(&names));
        let added = match is_parquet {
            true => codec::append(&*value, out).map_err(|error| error.to_string()),
            false => self.encoding.encode(result, out),
        };
        added.inspect_err(|_| out.truncate(start))
    }

    /// Writes one whole file of results, as `encode` made them.
    fn write(&self, rows: EachRow<'_>, out: &mut (dyn Write + Send)) -> io::Result<()> {
        let mut out = io::BufWriter::with_capacity(256 << 10, out);
        match (self.encoding.syntax(), self.packing) {
            #[cfg(feature = "parquet")]
            (Syntax::Parquet, _) => crate::parquet::write(rows, &self.encoding, &mut out)?,
            (_, Packing::Plain) => self.write_lines(rows, &mut out)?,
            (_, Packing::Gzip) => {
                let mut packed = io::BufWriter::new(flate2::write::GzEncoder::new(&mut out, Default::default()));
                self.write_lines(rows, &mut packed)?;
                packed.into_inner().map_err(io::IntoInnerError::into_error)?.finish()?;
            }
            (_, Packing::Zstd) => {
                let mut packed = zstd::Encoder::new(&mut out, 0)?;
                packed.include_checksum(true)?;
                self.write_lines(rows, &mut packed)?;
                packed.finish()?;
            }
        }
        out.flush()
    }

    fn write_lines(&self, rows: EachRow<'_>, out: &mut dyn Write) -> io::Result<()> {
        let (mut lines, mut line) = (LineWriter::new(self.encoding.clone(), None), Vec::new());
        rows(&mut |row| {
            lines.learn(row);
            Ok(())
        })?;
        lines.write_header(&mut line);
        out.write_all(&line)?;
        rows(&mut |row| {
            line.clear();
            lines.write_without_header(row, &mut line).map_err(io::Error::other)?;
            out.write_all(&line)
        })
    }
}
