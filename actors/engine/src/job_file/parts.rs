//! What sources, stages and sinks have in common: a `type` from a table of types, a `name` and a `from`.

use keyweir_behaviours::expression::suggest;

use super::error::{Fault, Faults};
use super::graph::{Role, Vertex};
use super::paths::Paths;
use super::permissions::{Access, Trust};
use super::secrets::{self, Secrets};
use super::section::{Located, Section};

/// What a connector's settings may draw on, beyond the file.
pub(super) struct Surroundings {
    /// The job's name.
    #[cfg(feature = "kafka")]
    pub job: String,
    pub paths: Paths,
    pub secrets: Secrets,
    pub access: Access,
}

impl Surroundings {
    /// A connector's setting that is no login, with its secrets filled in. No message may quote the result.
    pub fn expand(&mut self, setting: &Located<String>) -> Result<Located<String>, Fault> {
        self.expand_as(setting, false)
    }

    /// As [`Surroundings::expand`]. A credential is a setting that its connector never describes.
    pub fn expand_as(&mut self, setting: &Located<String>, is_credential: bool) -> Result<Located<String>, Fault> {
        if self.access.trust == Trust::Submitted && secrets::names(setting).next().is_some() {
            return Err(setting
                .fault("a submitted job gets a secret only in a login, such as a `password`")
                .hint("write the value out"));
        }
        Ok(setting.with(self.secrets.expand(setting, self.access.environment, is_credential)?))
    }
}

/// One `type` of source, stage or sink.
pub(super) struct Type<Plan> {
    pub name: &'static str,
    /// Its keys, beyond those of [`Catalogue::keys`].
    pub keys: &'static [&'static str],
    pub read: fn(&Section<'_>, &mut Surroundings) -> Result<Plan, Faults>,
}

/// The types of one role.
pub(super) struct Catalogue<Plan: 'static> {
    pub role: Role,
    /// The keys that every type has.
    pub keys: &'static [&'static str],
    pub types: &'static [Type<Plan>],
    /// Types that a build has only with the cargo feature of the same name.
    pub unbuilt: &'static [&'static str],
}

/// A source, a stage or a sink, read from its table.
pub(super) struct Part<Plan> {
    pub vertex: Vertex,
    pub type_name: &'static str,
    pub plan: Plan,
}

impl<Plan> Catalogue<Plan> {
    /// Reads each table of this role, and notes the faults of those that are wrong.
    pub fn read_all(&self, top: &Section<'_>, surroundings: &mut Surroundings, faults: &mut Faults) -> Vec<Part<Plan>> {
        let word = self.role.word();
        let sections = faults.note(top.sections(word, word)).unwrap_or_default();
        (1..)
            .zip(sections)
            .filter_map(|(number, section)| faults.note(self.read(number, section, surroundings)))
            .collect()
    }

    fn read(
        &self,
        number: usize,
        mut section: Section<'_>,
        surroundings: &mut Surroundings,
    ) -> Result<Part<Plan>, Faults> {
        let (role, example) = (self.role, format!("\"{}\"", self.types[0].name));
        let kind = self.find(&section.require("type", &example, Section::text)?)?;
        section.title = format!("a `{}` {}", kind.name, role.word());
        section.allow_only(&[kind.keys, self.keys].concat(), |key| self.home_of(key))?;
        let vertex = Vertex {
            role,
            number,
            header: section.span.clone(),
            name: section.name("name")?,
            from: section.names("from")?,
        };
        Ok(Part { vertex, type_name: kind.name, plan: (kind.read)(&section, surroundings)? })
    }

    fn find(&self, name: &Located<String>) -> Result<&'static Type<Plan>, Fault> {
        self.types.iter().find(|kind| kind.name == name.value).ok_or_else(|| {
            let (word, built) = (self.role.word(), self.types.iter().map(|kind| kind.name));
            let fault = match self.unbuilt.contains(&name.as_str()) {
                true => {
                    let fault = name.fault(format_args!("this build of Keyweir has no `{}` {word}", name.value));
                    return fault.hint(format_args!("build `keyweir` with its cargo feature `{}`", name.value));
                }
                false => name.fault(format_args!("`{}` is not a type of {word}", name.value)),
            };
            fault.hint(suggest(name, built))
        })
    }

    /// Where a key belongs that is right elsewhere.
    fn home_of(&self, key: &str) -> Option<String> {
        if super::job::TOP_KEYS.contains(&key) {
            return Some("it belongs at the top of the file, above the first [[...]]".to_owned());
        }
        let homes: Vec<_> = self.types.iter().filter(|kind| kind.keys.contains(&key)).map(|kind| kind.name).collect();
        (!homes.is_empty()).then(|| format!("it belongs to a {} of type `{}`", self.role.word(), homes.join("` or `")))
    }
}

/// Whether the engine gives this name to a source or a sink, so that no stage or table can be stored under it.
pub(super) fn is_engines_name(name: &str) -> bool {
    let number = name.strip_prefix("source ").or(name.strip_prefix("sink "));
    name == "rejects" || number.is_some_and(|number| number.parse::<u32>().is_ok())
}
