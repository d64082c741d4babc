//! Reads the wanted fields of one row group, some rows at a time.

use std::sync::Arc;

use keyweir_state::Value;
use parquet::column::reader::get_column_reader;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;

use super::leaf::{Entries, Leaf, all_there};
use super::tree::Projection;

pub(super) struct RowReader<'a> {
    projection: &'a Projection,
    /// The columns of each field.
    leaves: Vec<(Vec<Leaf>, Vec<Entries>)>,
    values: Vec<Vec<Value>>,
}

impl<'a> RowReader<'a> {
    /// It starts after `skipped` rows. `stored` has the bytes of a column, by its number.
    pub fn new<R: ChunkReader + 'static>(
        projection: &'a Projection,
        group: &RowGroupMetaData,
        stored: impl Fn(usize) -> Arc<R>,
        skipped: usize,
    ) -> Result<Self, ParquetError> {
        let leaf = |number: usize| {
            let column = group.column(number);
            let pages = SerializedPageReader::new(stored(number), column, group.num_rows() as usize, None)?;
            let reader = get_column_reader(column.column_descr_ptr(), Box::new(pages));
            let mut leaf = Leaf::new(reader, column.column_descr(), projection.spells_local_times);
            leaf.skip(skipped).map(|()| (leaf, Entries::default()))
        };
        let of_field =
            projection.fields.iter().map(|it| it.iter().flat_map(|(node, _)| node.leaves()).map(leaf).collect());
        let leaves = of_field.collect::<Result<Vec<_>, ParquetError>>()?;
        Ok(Self { projection, values: vec![Vec::new(); leaves.len()], leaves })
    }

    /// Each field's values in the next `rows`, which the group must have.
    pub fn next(&mut self, rows: usize) -> Result<&[Vec<Value>], ParquetError> {
        for ((field, (leaves, entries)), values) in
            self.projection.fields.iter().zip(&mut self.leaves).zip(&mut self.values)
        {
            leaves.iter_mut().zip(&mut *entries).try_for_each(|(leaf, entries)| leaf.read(rows, entries))?;
            match field {
                None => values.resize(rows, Value::Null),
                Some((node, _)) if node.is_leaf() => std::mem::swap(values, &mut entries[0].values),
                Some((node, path)) => {
                    let inside =
                        |it: Value| if path.is_empty() { it } else { it.reach(path).cloned().unwrap_or_default() };
                    values.clear();
                    values.extend((0..rows).map(|_| inside(node.take(entries))));
                    all_there(entries.iter().all(|column| column.at == column.values.len()))?;
                }
            }
        }
        Ok(&self.values)
    }
}
