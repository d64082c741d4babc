//! Which differences between two job files a running job can follow: those in its rules, and in how its connectors work.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::JobFile;

/// The keys of a `rules` stage that are compiled afresh with its rules.
const RULES: [&str; 3] = ["rule", "keep", "time_zone"];
/// The keys that let a source or a sink go on past what has stopped it.
const SWITCHES: [&str; 3] = ["skip_gaps", "skip_refused", "allow_repeats"];
/// The keys that say how a source or a sink reaches its server.
const CONNECTION: [&str; 14] = [
    "url",
    "brokers",
    "endpoint",
    "headers",
    "properties",
    "user",
    "password",
    "token",
    "credentials_file",
    "ca_file",
    "certificate_file",
    "key_file",
    "allow_cleartext",
    "timeout",
];

impl JobFile {
    /// Says what `changed` alters in `original` that a running job can't follow. Both must be right by themselves.
    pub(crate) fn check_change(original: &str, changed: &str) -> Result<(), String> {
        let (old, new) = (parse(original)?, parse(changed)?);
        let may_differ = |type_name: Option<&str>, key: &str| is_rule(type_name, key) || is_connectors(type_name, key);
        difference(&old, &new, "the job", may_differ).map_or(Ok(()), |difference| {
            Err(format!(
                "{difference}, and only rules, `snapshot`, addresses, logins, `{}` and a file's `encoding` can change; \
                 undo that, or cancel the job and submit it afresh",
                SWITCHES.join("`, `")
            ))
        })
    }

    /// Whether the two differ in their connectors, and in nothing else.
    pub(crate) fn only_connectors_differ(old: &str, new: &str) -> bool {
        Self::connectors_differ(old, new) && !differ(old, new, is_connectors)
    }

    pub(crate) fn connectors_differ(old: &str, new: &str) -> bool {
        differ(old, new, is_rule)
    }

    /// Whether `new` could send a secret where `old` doesn't.
    pub(crate) fn connections_differ(old: &str, new: &str) -> bool {
        differ(old, new, |type_name, key| is_rule(type_name, key) || is_switch(type_name, key))
    }
}

/// Says whether a key of a section of this `type` may change.
type MayDiffer = fn(Option<&str>, &str) -> bool;

/// A file source's cursors say which encoding each cut was made in.
fn is_switch(type_name: Option<&str>, key: &str) -> bool {
    SWITCHES.contains(&key) || type_name == Some("file") && key == "encoding"
}

fn is_connectors(type_name: Option<&str>, key: &str) -> bool {
    is_switch(type_name, key) || CONNECTION.contains(&key)
}

/// Only the top of a file has a `snapshot`, which is changed as rules are.
fn is_rule(type_name: Option<&str>, key: &str) -> bool {
    key == "snapshot" || type_name == Some("rules") && RULES.contains(&key)
}

fn differ(old: &str, new: &str, may_differ: MayDiffer) -> bool {
    let (Ok(old), Ok(new)) = (parse(old), parse(new)) else { return true };
    difference(&old, &new, "", may_differ).is_some()
}

pub(super) fn parse(text: &str) -> Result<DeTable<'_>, String> {
    let document = DeTable::parse(text);
    document.map(toml::Spanned::into_inner).map_err(|error| error.message().to_owned())
}

fn value<'a>(table: &'a DeTable<'a>, key: &str) -> Option<&'a DeValue<'a>> {
    table.get(key).map(Spanned::get_ref)
}

fn difference(old: &DeTable<'_>, new: &DeTable<'_>, title: &str, may_differ: MayDiffer) -> Option<String> {
    let type_name = value(old, "type").and_then(DeValue::as_str);
    let keys = old.keys().chain(new.keys()).map(|key| key.get_ref().as_ref());
    keys.filter(|key| !may_differ(type_name, key)).find_map(|key| {
        let verb = match (value(old, key), value(new, key)) {
            (Some(DeValue::Array(old)), Some(DeValue::Array(new))) if ["source", "stage", "sink"].contains(&key) => {
                if old.len() != new.len() {
                    return Some(format!("it had {} of [[{key}]], and now has {}", old.len(), new.len()));
                }
                return (1..).zip(old.iter().zip(new.iter())).find_map(|(number, (old, new))| {
                    difference(
                        old.get_ref().as_table()?,
                        new.get_ref().as_table()?,
                        &format!("{key} {number}"),
                        may_differ,
                    )
                });
            }
            (Some(old), Some(new)) if is_same(old, new) => return None,
            (Some(_), Some(_)) => "differs",
            (Some(_), None) => "is gone",
            (None, _) => "is new",
        };
        Some(format!("the `{key}` of {title} {verb}"))
    })
}

fn is_same(old: &DeValue<'_>, new: &DeValue<'_>) -> bool {
    match (old, new) {
        (DeValue::String(old), DeValue::String(new)) => old == new,
        (DeValue::Integer(old), DeValue::Integer(new)) => (old.as_str(), old.radix()) == (new.as_str(), new.radix()),
        (DeValue::Float(old), DeValue::Float(new)) => old.as_str() == new.as_str(),
        (DeValue::Boolean(old), DeValue::Boolean(new)) => old == new,
        (DeValue::Datetime(old), DeValue::Datetime(new)) => old == new,
        (DeValue::Array(old), DeValue::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new.iter()).all(|(old, new)| is_same(old.get_ref(), new.get_ref()))
        }
        (DeValue::Table(old), DeValue::Table(new)) => difference(old, new, "", |_, _| false).is_none(),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_encoding_of_a_file_is_a_switch_and_that_of_a_broker_is_not() {
        let (plain, stated) = ("[[source]]\ntype = 'file'", "[[source]]\nencoding = \"latin1\"\ntype = 'file'");
        assert!(JobFile::only_connectors_differ(plain, stated));
        assert!(JobFile::check_change(&plain.replace("file", "nats"), &stated.replace("file", "nats")).is_err());
    }

    #[test]
    fn changes_of_rules_switches_and_connections_are_told_apart() {
        let file = |source: &str, keep: &str| {
            format!("[[source]]\n{source}\ntype = 'nats'\n[[stage]]\ntype = 'rules'\nkeep = '{keep}'")
        };
        let kinds = [JobFile::connectors_differ, JobFile::only_connectors_differ, JobFile::connections_differ];
        for (source, keep, expected) in [
            ("", "2h", [false, false, false]),
            ("skip_gaps = true", "1h", [true, true, false]),
            ("skip_gaps = true", "2h", [true, false, false]),
            ("url = 'nats://other'", "1h", [true, true, true]),
        ] {
            let (old, new) = (file("", "1h"), file(source, keep));
            assert_eq!(JobFile::check_change(&old, &new), Ok(()));
            assert_eq!(kinds.map(|differ| differ(&old, &new)), expected, "{new}");
        }
        assert!(JobFile::check_change(&file("", "1h"), &file("stream = 'other'", "1h")).is_err());
    }
}
