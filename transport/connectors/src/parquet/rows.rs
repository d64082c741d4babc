//! Reads the wanted fields of one row group, some rows at a time.

use std::sync::Arc;

use keyweir_state::Value;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;

use super::leaf::{Entries, Leaf, all_there};
use super::tree::{Field, Projection};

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
            let mut leaf = Leaf::new(pages, column, projection.spells_local_times)?;
            leaf.skip(skipped).map(|()| (leaf, Entries::default()))
        };
        let of_field = projection.fields.iter().map(|it| it.leaves().map(leaf).collect());
        let leaves = of_field.collect::<Result<Vec<_>, ParquetError>>()?;
        Ok(Self { projection, values: vec![Vec::new(); leaves.len()], leaves })
    }

    /// Each field's values in the next `rows`, which the group must have.
    pub fn next(&mut self, rows: usize) -> Result<&[Vec<Value>], ParquetError> {
        for ((field, (leaves, entries)), values) in
            self.projection.fields.iter().zip(&mut self.leaves).zip(&mut self.values)
        {
            leaves.iter_mut().zip(&mut *entries).try_for_each(|(leaf, entries)| leaf.read(rows, entries))?;
            let mut take = || match field {
                Field::Absent => Value::Null,
                Field::Constant(value) => value.clone(),
                Field::Stored(node, path) if path.is_empty() => node.take(entries),
                Field::Stored(node, path) => node.take(entries).reach(path).cloned().unwrap_or_default(),
                Field::Row(node, added) => match node.take(entries) {
                    Value::Object(own) if !added.is_empty() => {
                        Value::Object(own.into_iter().chain(added.clone()).collect())
                    }
                    row => row,
                },
            };
            if matches!(field, Field::Stored(node, _) if node.is_leaf()) {
                std::mem::swap(values, &mut entries[0].values);
            } else {
                values.clear();
                values.extend((0..rows).map(|_| take()));
                all_there(entries.iter().all(|column| column.at == column.values.len()))?;
            }
        }
        Ok(&self.values)
    }
}
