//! Apache Parquet. The `parquet` crate packs and unpacks pages; here their values become Keyweir's, and back.

mod depth;
mod footer;
mod leaf;
mod meaning;
mod pages;
mod reader;
mod rows;
mod shape;
#[cfg(test)]
mod tests;
mod tree;
mod writer;

pub(crate) use footer::ParquetFile;
pub(crate) use reader::ParquetReader;
pub(crate) use writer::write;
