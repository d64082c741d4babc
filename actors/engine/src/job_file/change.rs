//! Which differences between two job files a running job can follow: those in its rules, and no others.

use toml::de::{DeTable, DeValue};

use super::JobFile;

/// The keys of a `rules` stage that are compiled afresh with its rules.
const CHANGEABLE: [&str; 3] = ["rule", "keep", "time_zone"];

impl JobFile {
    /// Says what `changed` alters in `original` apart from its rules. Both must be right by themselves.
    pub(crate) fn check_change(original: &str, changed: &str) -> Result<(), String> {
        let (old, new) = (parse(original)?, parse(changed)?);
        difference(&old, &new, "the job").map_or(Ok(()), |difference| {
            Err(format!("{difference}, and only rules and `snapshot` can change; undo that, or cancel the job and submit it afresh"))
        })
    }
}

pub(super) fn parse(text: &str) -> Result<DeTable<'_>, String> {
    let document = DeTable::parse(text);
    document.map(toml::Spanned::into_inner).map_err(|error| error.message().to_owned())
}

fn value<'a>(table: &'a DeTable<'a>, key: &str) -> Option<&'a DeValue<'a>> {
    table.get(key).map(toml::Spanned::get_ref)
}

fn difference(old: &DeTable<'_>, new: &DeTable<'_>, title: &str) -> Option<String> {
    let has_rules = [old, new].iter().all(|table| value(table, "type").and_then(DeValue::as_str) == Some("rules"));
    let keys = old.keys().chain(new.keys()).map(|key| key.get_ref().as_ref());
    // Only the top of a file has a `snapshot`.
    keys.filter(|key| *key != "snapshot" && !(has_rules && CHANGEABLE.contains(key))).find_map(|key| {
        let verb = match (value(old, key), value(new, key)) {
            (Some(DeValue::Array(old)), Some(DeValue::Array(new))) if ["source", "stage", "sink"].contains(&key) => {
                if old.len() != new.len() {
                    return Some(format!("it had {} of [[{key}]], and now has {}", old.len(), new.len()));
                }
                return (1..).zip(old.iter().zip(new.iter())).find_map(|(number, (old, new))| {
                    difference(old.get_ref().as_table()?, new.get_ref().as_table()?, &format!("{key} {number}"))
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
        (DeValue::Table(old), DeValue::Table(new)) => difference(old, new, "").is_none(),
        _ => false,
    }
}
