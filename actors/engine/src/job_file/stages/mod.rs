//! The types of `[[stage]]`. To add one, write its file and list it here.

mod aggregating;
mod distinct;
mod rules;
mod stateless;

use std::fmt;

use keyweir_behaviours::expression::{KeyFields, Layout};
use keyweir_state::Row;

use super::error::Fault;
use super::flow::{Demand, Flow};
use super::graph::Role;
use super::parts::Catalogue;
use super::section::{Located, Section};
use crate::{Keyed, Stream};

pub(super) const CATALOGUE: Catalogue<Box<dyn StagePlan>> = Catalogue {
    role: Role::Stage,
    keys: &["type", "name", "from"],
    types: &[
        stateless::FILTER,
        stateless::MAP,
        aggregating::TUMBLING,
        aggregating::SLIDING,
        aggregating::SESSION,
        aggregating::RUNNING,
        distinct::TYPE,
        rules::TYPE,
    ],
    unbuilt: &[],
};

pub(super) trait StagePlan {
    /// Its settings, in one spelling whatever the file's spacing and comments. Old state is refused if this changes.
    fn describe(&self) -> String;

    /// Says that the job has an endless source. It comes before [`StagePlan::demand`].
    fn expect_endless_input(&mut self) {}

    /// Says what those after it need of its output. It comes before [`StagePlan::build`].
    fn expect_demand(&mut self, _: &Demand) {}

    /// What it needs of its input, given what those after it need of its output.
    fn demand(&self, of_output: Demand) -> Demand;

    /// `name` is what its state is stored under, if it has any.
    fn build(&self, name: &str, input: Flow) -> Result<Flow, Fault>;
}

fn require_name(section: &Section<'_>) -> Result<(), Fault> {
    section.require("name", "\"totals\", since its state is stored under its name", Section::name).map(drop)
}

fn is_in_arrival_order(section: &Section<'_>) -> Result<bool, Fault> {
    Ok(section.choice("order", &["time", "arrival"])? == Some("arrival"))
}

/// A `key`: a field, a list of them, or none for one global key.
pub(super) struct KeyPlan(Located<Vec<String>>);

impl KeyPlan {
    fn read(section: &Section<'_>) -> Result<Self, Fault> {
        Ok(Self(match section.names("key")? {
            Some(names) => names.with(names.iter().map(|name| unquoted(name).to_owned()).collect()),
            None => Located { value: Vec::new(), span: section.span.clone() },
        }))
    }

    pub fn required(section: &Section<'_>) -> Result<Self, Fault> {
        section.require("key", "\"id\"", Section::names)?;
        Self::read(section)
    }

    pub fn demand(&self) -> Demand {
        Demand::default().with_keys(self.0.iter().map(String::as_str))
    }

    pub fn fields(&self, layout: &Layout) -> Result<KeyFields, Fault> {
        self.0.blame(KeyFields::new(&self.0, layout))
    }

    pub fn build(&self, rows: Stream<Row>, layout: &Layout) -> Result<(Keyed<Row>, KeyFields), Fault> {
        let fields = self.fields(layout)?;
        if self.0.is_empty() {
            return Ok((rows.unkeyed(), fields));
        }
        let reader = fields.clone();
        Ok((rows.try_key_with(move |row| reader.key(row)), fields))
    }
}

/// A key is a plain name, but one with spaces may well be quoted as it is in expressions.
fn unquoted(name: &str) -> &str {
    let inner = name.strip_prefix('"').and_then(|name| name.strip_suffix('"'));
    inner.filter(|inner| !inner.is_empty() && !inner.contains('"')).unwrap_or(name)
}

impl fmt::Display for KeyPlan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_slice() {
            [] => formatter.write_str("with one global key"),
            names => write!(formatter, "by `{}`", names.join("`, `")),
        }
    }
}

/// ", `word` `value`" if there is a value, for a description.
fn clause(word: &str, value: Option<impl fmt::Display>) -> String {
    value.map(|value| format!(", {word} {value}")).unwrap_or_default()
}
