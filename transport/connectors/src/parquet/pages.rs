//! Stands between a column's pages and the `parquet` crate's reader of their values.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::ParquetError;

use super::leaf::oversize;

/// A few bytes can stand for a list of any length. A batch of rows is meant to hold a small part of this.
const MOST_LISTED: i64 = 8_000_000;

#[derive(Default)]
pub(super) struct Pages {
    /// It is given before the rest.
    pub first: Option<Page>,
    pub rest: Option<Box<dyn PageReader>>,
    /// Inside a list: how many values the pages have that the rows in hand have needed.
    pub listed: Option<Arc<AtomicI64>>,
    /// Whether the reader takes every value for a place in the dictionary.
    pub is_indexed: bool,
}

impl Iterator for Pages {
    type Item = Result<Page, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>, ParquetError> {
        let (None, Some(rest)) = (&self.first, &mut self.rest) else { return Ok(self.first.take()) };
        let Some(page) = rest.get_next_page()? else { return Ok(None) };
        let count = if page.is_data_page() { page.num_values().into() } else { 0 };
        if self.listed.as_ref().is_some_and(|listed| listed.fetch_add(count, Relaxed).max(0) + count > MOST_LISTED) {
            return Err(oversize("8 million items"));
        }
        if self.is_indexed && !(page.is_data_page() && super::leaf::INDEXES.contains(&page.encoding())) {
            return Err(ParquetError::General("a page has another encoding than its footer says".to_owned()));
        }
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>, ParquetError> {
        let describe =
            |page: &Page| PageMetadata { num_rows: None, num_levels: None, is_dict: page.is_dictionary_page() };
        let (None, Some(rest)) = (&self.first, &mut self.rest) else { return Ok(self.first.as_ref().map(describe)) };
        rest.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<(), ParquetError> {
        let (None, Some(rest)) = (self.first.take(), &mut self.rest) else { return Ok(()) };
        rest.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool, ParquetError> {
        self.rest.as_mut().map_or(Ok(true), |rest| rest.at_record_boundary())
    }
}
