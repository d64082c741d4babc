//! Reads a node's config file by turning it into flags, so that both have the same names and the same checks.

use std::ffi::OsString;
use std::path::Path;

use clap::{Args, Command, FromArgMatches, ValueHint};
use toml::de::{DeTable, DeValue};

use super::Settings;
use crate::exit::Usage;

/// No message quotes a line of the file, since it may hold a secret.
pub fn read(path: &Path) -> anyhow::Result<Settings> {
    let unreadable = |error| Usage::error(format!("the config file `{}` can't be read: {error}", path.display()));
    let text = crate::text_file::read(path).map_err(unreadable)?;
    let mistake = |offset: usize, problem: &str| {
        let line = text.as_bytes()[..offset].split(|byte| *byte == b'\n').count();
        Usage::error(format!("{}, line {line}: {problem}", path.display()))
    };
    let table =
        DeTable::parse(&text).map_err(|error| mistake(error.span().unwrap_or_default().start, error.message()))?;
    let command = Settings::augment_args(Command::new("node").no_binary_name(true)).mut_args(|flag| flag.env(None));
    let known = || command.get_arguments().filter(|flag| flag.get_id() != "config");
    let mut flags = Vec::new();
    for (key, value) in table.get_ref() {
        let (name, offset) = (key.get_ref().replace('-', "_"), key.span().start);
        let Some(flag) = known().find(|flag| flag.get_id() == name.as_str()) else {
            let nearest = known().map(|flag| flag.get_id().as_str()).min_by_key(|id| strsim::levenshtein(id, &name));
            return Err(mistake(
                offset,
                &format!("`{name}` isn't a setting; the nearest is `{}`", nearest.unwrap_or_default()),
            ));
        };
        let value = as_text(value.get_ref())
            .ok_or_else(|| mistake(offset, &format!("`{name}` must be text, a whole number, true or false")))?;
        let mut written = OsString::from(format!("--{}=", name.replace('_', "-")));
        match flag.get_value_hint() {
            ValueHint::AnyPath => written.push(path.with_file_name("").join(value)),
            _ => written.push(value),
        }
        if let Err(error) = command.clone().try_get_matches_from([&written]) {
            let explained = error.to_string();
            let first_paragraph = explained.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            return Err(mistake(offset, first_paragraph));
        }
        flags.push(written);
    }
    let matches = command.try_get_matches_from(flags);
    let matches = matches.map_err(|_| Usage::error(format!("{} has a setting twice; remove one", path.display())))?;
    Ok(Settings::from_arg_matches(&matches)?)
}

fn as_text(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => u64::from_str_radix(number.as_str(), number.radix()).ok().map(|it| it.to_string()),
        DeValue::Boolean(flag) => Some(flag.to_string()),
        DeValue::Array(items) => {
            let texts: Option<Vec<_>> = items.iter().map(|item| item.get_ref().as_str()).collect();
            texts.map(|texts| texts.join(","))
        }
        _ => None,
    }
}
