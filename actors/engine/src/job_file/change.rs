//! Which differences between two job files a running job can follow: those in its rules and its switches.

use std::ops::Range;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::JobFile;

/// The keys of a `rules` stage that are compiled afresh with its rules.
const CHANGEABLE: [&str; 3] = ["rule", "keep", "time_zone"];
/// The keys that let a source or a sink go on past what has stopped it.
const SWITCHES: [&str; 3] = ["skip_gaps", "skip_refused", "allow_repeats"];
/// It is a switch of a file source, whose cursors say which encoding each cut was made in.
const ENCODING: &str = "encoding";

impl JobFile {
    /// Says what `changed` alters in `original` apart from its rules and switches. Both must be right by themselves.
    pub(crate) fn check_change(original: &str, changed: &str) -> Result<(), String> {
        let (old, new) = (parse(original)?, parse(changed)?);
        difference(&old, &new, "the job", is_changeable).map_or(Ok(()), |difference| {
            Err(format!(
                "{difference}, and only rules, `snapshot`, `{}` and a file's `{ENCODING}` can change; undo that, or cancel the job and submit it afresh",
                SWITCHES.join("`, `")
            ))
        })
    }

    /// Whether the two differ in their switches, and in nothing else.
    pub(crate) fn only_switches_differ(current: &str, changed: &str) -> bool {
        let (Ok(old), Ok(new)) = (parse(current), parse(changed)) else { return false };
        difference(&old, &new, "", is_switch).is_none() && !switch_edits(&old, &new).is_empty()
    }

    /// `original` with the switches of `changed`, if they differ. Its rules stay, since they fix what its sources send.
    pub(crate) fn with_switches(original: &str, changed: &str) -> Option<String> {
        let mut text = original.to_owned();
        let mut edits = switch_edits(&parse(&text).ok()?, &parse(changed).ok()?);
        edits.sort_by_key(|edit| std::cmp::Reverse(edit.span.start));
        for Edit { span, text: new } in &edits {
            text.replace_range(span.clone(), new);
        }
        (!edits.is_empty()).then_some(text)
    }
}

struct Edit {
    span: Range<usize>,
    text: String,
}

/// What gives the text of `old` the switches of `new`.
fn switch_edits(old: &DeTable<'_>, new: &DeTable<'_>) -> Vec<Edit> {
    let setting = |section: &DeTable<'_>, key| match key {
        ENCODING => format!("{:?}", value(section, key).and_then(DeValue::as_str).map_or("utf-8", str::trim)),
        _ => (value(section, key).and_then(DeValue::as_bool) == Some(true)).to_string(),
    };
    let mut edits = Vec::new();
    for (old, new) in connectors(old).zip(connectors(new)) {
        let (Some(table), Some(new)) = (old.get_ref().as_table(), new.get_ref().as_table()) else { continue };
        let Some((anchor, _)) = table.get_key_value("type") else { continue };
        // An inline table's span has its keys in it, and a section's has only its header.
        let (at, separator) =
            (anchor.span().start, if old.span().contains(&anchor.span().start) { ", " } else { "\n" });
        for key in SWITCHES.into_iter().chain([ENCODING]).filter(|key| setting(table, *key) != setting(new, *key)) {
            edits.push(match table.get(key) {
                Some(old) => Edit { span: old.span(), text: setting(new, key) },
                None => Edit { span: at..at, text: format!("{key} = {}{separator}", setting(new, key)) },
            });
        }
    }
    edits
}

fn connectors<'a>(file: &'a DeTable<'a>) -> impl Iterator<Item = &'a Spanned<DeValue<'a>>> {
    ["source", "sink"].into_iter().filter_map(|role| value(file, role)?.as_array()).flat_map(|array| array.iter())
}

/// Says whether a key of a section of this `type` may change.
type MayDiffer = fn(Option<&str>, &str) -> bool;

fn is_switch(type_name: Option<&str>, key: &str) -> bool {
    SWITCHES.contains(&key) || type_name == Some("file") && key == ENCODING
}

/// Only the top of a file has a `snapshot`.
fn is_changeable(type_name: Option<&str>, key: &str) -> bool {
    key == "snapshot" || is_switch(type_name, key) || type_name == Some("rules") && CHANGEABLE.contains(&key)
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
        assert!(JobFile::only_switches_differ(plain, stated));
        assert_eq!(JobFile::with_switches(plain, stated).as_deref(), Some(stated));
        assert_eq!(JobFile::with_switches(stated, plain), Some(stated.replace("latin1", "utf-8")));
        assert!(JobFile::check_change(&plain.replace("file", "nats"), &stated.replace("file", "nats")).is_err());
    }

    #[test]
    fn switches_are_carried_into_the_first_file_whatever_its_layout() {
        let file = |source: &str, rule: &str, sink: &str| {
            format!(
                "sink = [{{ {sink}type = 'http' }}]\n[[source]]\n{source}type = 'nats'\n[[stage]]\ntype = 'rules'\nkeep = '{rule}'"
            )
        };
        let (plain, switched) = (file("", "1h", ""), file("skip_gaps = true\n", "1h", "skip_refused = true, "));
        let changed = file("skip_gaps=true\n", "2h", "skip_refused=true,");
        assert_eq!(JobFile::with_switches(&plain, &changed), Some(switched.clone()));
        assert_eq!(JobFile::with_switches(&switched, &plain), Some(switched.replace("true", "false")));
        assert_eq!(JobFile::with_switches(&switched, &changed), None);
        assert_eq!(JobFile::check_change(&plain, &changed), Ok(()));
        assert_eq!(
            [&switched, &changed, &plain].map(|it| JobFile::only_switches_differ(&plain, it)),
            [true, false, false]
        );
    }
}
