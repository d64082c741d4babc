//! Puts structs, lists and maps together from their columns, by the levels that Parquet stores with each entry.

use std::ops::Range;

use compact_str::CompactString;
use keyweir_state::Value;
use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type;

use super::ParquetFile;
use super::leaf::Entries;

/// A field of the file's schema.
#[derive(Clone)]
pub(super) struct Node {
    name: CompactString,
    /// The least definition level of an entry in which it isn't NULL.
    defined: i16,
    /// The columns below it, by their numbers in the file.
    leaves: Range<usize>,
    kind: Kind,
}

#[derive(Clone)]
enum Kind {
    Leaf,
    Struct(Vec<Node>),
    /// Its item, and the repetition level of an entry that starts another. A map's item is a key and a value.
    List {
        item: Box<Node>,
        repeated: i16,
        is_map: bool,
    },
}

/// The levels of the fields above a node.
#[derive(Clone, Copy, Default)]
struct Above {
    defined: i16,
    repeated: i16,
}

impl Node {
    /// `next_leaf` is the number of its first column, and becomes that of the one after it.
    fn of_field(field: &Type, above: Above, next_leaf: &mut usize) -> Self {
        let info = field.get_basic_info();
        match info.has_repetition().then(|| info.repetition()) {
            Some(Repetition::REPEATED) => Self::list(field, field, above, false, next_leaf),
            Some(Repetition::OPTIONAL) => {
                Self::of_value(field, Above { defined: above.defined + 1, ..above }, next_leaf)
            }
            _ => Self::of_value(field, above, next_leaf),
        }
    }

    /// The same, where `at` has the field's own levels too.
    fn of_value(field: &Type, at: Above, next_leaf: &mut usize) -> Self {
        let first = *next_leaf;
        let is_repeated = |it: &Type| it.get_basic_info().repetition() == Repetition::REPEATED;
        let kind = match (field.is_group().then(|| field.get_fields()), field.get_basic_info().converted_type()) {
            (None, _) => {
                *next_leaf += 1;
                Kind::Leaf
            }
            (Some([only]), how @ (ConvertedType::LIST | ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE))
                if is_repeated(only) =>
            {
                return Self::list(field, only, at, how != ConvertedType::LIST, next_leaf);
            }
            (Some(fields), _) => Kind::Struct(fields.iter().map(|it| Self::of_field(it, at, next_leaf)).collect()),
        };
        Self { name: field.name().into(), defined: at.defined, leaves: first..*next_leaf, kind }
    }

    fn list(list: &Type, repeated: &Type, at: Above, is_map: bool, next_leaf: &mut usize) -> Self {
        let inside = Above { defined: at.defined + 1, repeated: at.repeated + 1 };
        // Older writers repeat the item itself, and not a group around it.
        let is_item =
            is_map || std::ptr::eq(list, repeated) || repeated.name() == "array" || repeated.name().ends_with("_tuple");
        let item = match repeated.is_group().then(|| repeated.get_fields()) {
            Some([only]) if !is_item => Self::of_field(only, inside, next_leaf),
            _ => Self::of_value(repeated, inside, next_leaf),
        };
        let (name, leaves) = (list.name().into(), item.leaves.clone());
        let kind = Kind::List { item: Box::new(item), repeated: inside.repeated, is_map };
        Self { name, defined: at.defined, leaves, kind }
    }

    /// The innermost field on the way to a dotted `path`, and the rest of the path.
    fn find<'a>(&self, path: &'a str) -> Option<(&Self, &'a str)> {
        match &self.kind {
            _ if path.is_empty() => Some((self, path)),
            Kind::Struct(fields) => {
                let splits = path.match_indices('.').map(|(dot, _)| (&path[..dot], &path[dot + 1..]));
                let inside = |(name, rest)| fields.iter().rfind(|field| field.name == name)?.find(rest);
                [(path, "")].into_iter().chain(splits).find_map(inside)
            }
            Kind::List { is_map: true, .. } => Some((self, path)),
            Kind::List { .. } | Kind::Leaf => None,
        }
    }

    /// Its next value. `columns` are those below it.
    pub fn take(&self, columns: &mut [Entries]) -> Value {
        let Some(first) = columns.first_mut() else { return Value::Null };
        let definition = first.definitions.get(first.at).copied().unwrap_or(i16::MAX);
        let pass = |columns: &mut [Entries], value| {
            columns.iter_mut().for_each(|column| column.at += 1);
            value
        };
        match &self.kind {
            _ if definition < self.defined => pass(columns, Value::Null),
            Kind::Leaf => {
                let value = first.values.get_mut(first.at).map(std::mem::take);
                pass(columns, value.unwrap_or_default())
            }
            Kind::Struct(fields) => {
                let own = |it: &Self| it.leaves.start - self.leaves.start..it.leaves.end - self.leaves.start;
                Value::Object(fields.iter().map(|it| (it.name.clone(), it.take(&mut columns[own(it)]))).collect())
            }
            Kind::List { is_map, .. } if definition == self.defined => pass(columns, collection(Vec::new(), *is_map)),
            Kind::List { item, repeated, is_map } => {
                let mut items = vec![item.take(columns)];
                while columns[0].repetitions.get(columns[0].at).is_some_and(|level| level >= repeated) {
                    items.push(item.take(columns));
                }
                collection(items, *is_map)
            }
        }
    }

    pub fn is_leaf(&self) -> bool {
        matches!(self.kind, Kind::Leaf)
    }
}

fn collection(items: Vec<Value>, is_map: bool) -> Value {
    let entry = |pair| {
        let mut parts = if let Value::Object(parts) = pair { parts.into_vec() } else { Vec::new() }.into_iter();
        let mut next = || parts.next().map(|(_, value)| value).unwrap_or_default();
        (next().to_string().into(), next())
    };
    if is_map { Value::Object(items.into_iter().map(entry).collect()) } else { Value::List(items.into()) }
}

/// Where a field that is wanted comes from.
pub(super) enum Field {
    Absent,
    /// The file's folder.
    Constant(Value),
    /// A node, and the path to it inside that.
    Stored(Node, String),
    /// The root, and the fields that the file's folders add to it.
    Row(Node, Vec<(CompactString, Value)>),
}

impl Field {
    pub fn leaves(&self) -> Range<usize> {
        if let Self::Stored(node, _) | Self::Row(node, _) = self { node.leaves.clone() } else { 0..0 }
    }
}

/// What is read of a file.
pub(super) struct Projection {
    pub fields: Vec<Field>,
    /// The columns that those need, in order.
    pub leaves: Vec<usize>,
    /// Whether a time with no zone is text. Otherwise it is taken as UTC.
    pub spells_local_times: bool,
}

impl Projection {
    /// An empty name stands for the whole row.
    pub fn new(file: &ParquetFile, names: &[String], spells_local_times: bool) -> Self {
        let root = Node::of_value(file.metadata.file_metadata().schema(), Above::default(), &mut 0);
        let added = || file.partitions.iter().filter(|(name, _)| root.find(name).is_none()).cloned();
        let find = |name: &String| match root.find(name) {
            _ if name.is_empty() => Field::Row(root.clone(), added().collect()),
            Some((node, rest)) => Field::Stored(node.clone(), rest.to_owned()),
            None => added().find(|(known, _)| known == name).map_or(Field::Absent, |(_, value)| Field::Constant(value)),
        };
        let fields: Vec<_> = names.iter().map(find).collect();
        let mut leaves: Vec<_> = fields.iter().flat_map(Field::leaves).collect();
        leaves.sort_unstable();
        leaves.dedup();
        Self { fields, leaves, spells_local_times }
    }
}
