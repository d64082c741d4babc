//! What a field means, whatever it is called. An edit finds the state that it can keep by comparing these.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;

use keyweir_behaviours::expression::{RowLayout, SelectList, Term};
use keyweir_state::codec;
use serde::Serialize;

pub(crate) fn hash(value: &impl Serialize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&codec::encode(value))
}

/// Two hashes of how a value is worked out. A rename above an operator keeps the first, and a new formula there the second.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Meaning {
    /// From the sources' fields.
    pub far: u64,
    /// From the fields that its own operator is given.
    pub near: u64,
}

impl Meaning {
    pub fn is(self, other: Self) -> bool {
        self.far == other.far || self.near == other.near
    }

    pub fn with(self, salt: &impl Serialize) -> Self {
        Self { far: hash(&(self.far, salt)), near: hash(&(self.near, salt)) }
    }

    pub fn of_all(parts: impl IntoIterator<Item = Self>) -> Self {
        let (far, near): (Vec<_>, Vec<_>) = parts.into_iter().map(|it| (it.far, it.near)).unzip();
        Self { far: hash(&far), near: hash(&near) }
    }
}

/// For each of `new`, the index of its partner among `old`. The earlier of `tests` go first, and none has two partners.
pub(crate) fn partners<N, O>(new: &[N], old: &[O], tests: &[Test<'_, N, O>]) -> Vec<Option<usize>> {
    let mut found = vec![None; new.len()];
    for test in tests {
        for (index, item) in new.iter().enumerate() {
            let free = |at: &usize| !found.contains(&Some(*at)) && test(item, &old[*at]);
            found[index] = found[index].or_else(|| (0..old.len()).find(free));
        }
    }
    found
}

pub(crate) type Test<'a, N, O> = &'a dyn Fn(&N, &O) -> bool;

pub(crate) fn same_values(new: &[Meaning], old: &[Meaning]) -> Vec<Option<usize>> {
    partners(new, old, &[&|new, old| new == old, &|new, old| new.far == old.far, &|new, old| new.near == old.near])
}

pub(crate) fn are_same(new: &[Meaning], old: &[Meaning]) -> bool {
    new.len() == old.len() && new.iter().zip(old).all(|(new, old)| new.is(*old))
}

/// What the rows on one edge of a plan, or of a query, mean.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Meanings {
    /// Which rows there are. Any edit above, that could add or remove one, changes it.
    pub rows: u64,
    /// The same for the filters since the last step with state.
    pub filters: Meaning,
    /// The sources that they come from.
    pub sources: BTreeSet<u64>,
    /// Whether all of those are reference tables, which give their rows only once.
    pub is_reference: bool,
    /// The others are the sources' own.
    fields: BTreeMap<String, Meaning>,
}

impl Meanings {
    pub fn field(&self, name: &str) -> Meaning {
        self.fields.get(name).copied().unwrap_or_else(|| Meaning { far: hash(&name), near: hash(&name) })
    }

    pub fn fields<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Vec<Meaning> {
        names.into_iter().map(|name| self.field(name)).collect()
    }

    pub fn term(&self, term: &Term) -> Meaning {
        if let Term::Field(name) = term {
            return self.field(name);
        }
        let spelt = |half: fn(Meaning) -> u64| {
            let mut spell = |node: &Term| {
                let Term::Field(name) = node else { return Ok::<_, Infallible>(None) };
                Ok(Some(Term::Field(half(self.field(name)).to_string())))
            };
            let Ok(spelt) = term.rewritten(&mut spell);
            hash(&spelt)
        };
        Meaning { far: spelt(|it| it.far), near: spelt(|it| it.near) }
    }

    pub fn terms<'a>(&self, terms: impl IntoIterator<Item = &'a Term>) -> Vec<Meaning> {
        terms.into_iter().map(|term| self.term(term)).collect()
    }

    pub fn set(&mut self, name: &str, meaning: Meaning) {
        self.fields.insert(name.to_owned(), meaning);
    }

    /// With the columns of `select` too, each salted with `salt` if that is given.
    pub fn selecting(&self, select: &SelectList, salt: Option<Meaning>) -> Self {
        let mut output = self.clone();
        for (name, value) in select.columns() {
            let meaning = self.term(value.term());
            output.set(name, salt.map_or(meaning, |salt| Meaning::of_all([meaning, salt])));
        }
        if select.has_wildcard() {
            let added = select.names().map(|name| output.field(name).with(&name));
            output.set(RowLayout::WHOLE, Meaning::of_all(added.chain([self.field(RowLayout::WHOLE)])));
        }
        output
    }

    /// Only those of which `test` holds.
    pub fn filtered(&self, test: Meaning) -> Self {
        Self { rows: hash(&(self.rows, test.far)), filters: Meaning::of_all([self.filters, test]), ..self.clone() }
    }

    /// After a step with state, whose `settings` decide its rows.
    pub fn kept(self, settings: Meaning) -> Self {
        Self { rows: hash(&(self.rows, settings.far)), filters: Meaning::default(), ..self }
    }

    /// The rows of all `inputs`, as an operator is given them.
    pub fn merged(inputs: &[&Self]) -> Self {
        let mut merged = Self::united(inputs);
        merged.fields.iter_mut().for_each(|(name, meaning)| meaning.near = hash(name));
        Self { filters: Meaning::default(), ..merged }
    }

    pub fn united(inputs: &[&Self]) -> Self {
        let field = |name: &String| {
            let mut all: Vec<_> = inputs.iter().map(|input| input.field(name)).collect();
            all.sort_unstable();
            all.dedup_by_key(|it| it.far);
            (name.clone(), if let [only] = all[..] { only } else { Meaning::of_all(all) })
        };
        let mut rows: Vec<_> = inputs.iter().map(|input| input.rows).collect();
        rows.sort_unstable();
        let fields = inputs.iter().flat_map(|input| input.fields.keys()).map(field).collect();
        Self {
            rows: hash(&rows),
            filters: Meaning::of_all(inputs.iter().map(|input| input.filters)),
            sources: inputs.iter().flat_map(|input| &input.sources).copied().collect(),
            is_reference: inputs.iter().all(|input| input.is_reference),
            fields,
        }
    }

    /// Whether a field now has the value that another had in `old`.
    pub fn has_swapped_fields(&self, old: &Self) -> bool {
        let has_anothers = |(name, now): (&String, &Meaning)| {
            now.far != old.field(name).far
                && old.fields.iter().any(|(other, then)| other != name && then.far == now.far)
        };
        self.fields.iter().filter(|(name, _)| old.fields.contains_key(*name)).any(has_anothers)
    }

    /// The same rows, with no field that isn't a source's own.
    pub fn without_fields(self) -> Self {
        Self { fields: BTreeMap::new(), filters: Meaning::default(), ..self }
    }
}
