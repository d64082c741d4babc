//! Reads the keys of one TOML table, keeping where each value stands.

use std::fmt::Display;
use std::ops::{Range, RangeInclusive};
use std::str::FromStr;
use std::time::Duration;

use keyweir_behaviours::expression::{Expression, SelectList, nearest, suggest};
use keyweir_state::Span;

use super::table::{Item, Located, Setting, SettingsTable};
use crate::{SpannedError, SpannedErrors};

const MAX_NAME_BYTES: usize = 100;

/// A key that may be absent.
pub type Optional<T> = Result<Option<Located<T>>, SpannedError>;

/// One table of the file.
#[derive(Clone)]
pub struct Section<'a> {
    /// What messages call it, such as "a `tumbling` stage".
    pub title: String,
    /// Its header.
    pub span: Range<usize>,
    table: &'a SettingsTable,
}

impl<'a> Section<'a> {
    /// A table that was stored, or the whole file.
    pub fn top(table: &'a SettingsTable) -> Self {
        Self { title: "the top of a job file".to_owned(), span: 0..0, table }
    }

    pub(crate) fn settings(&self) -> &'a SettingsTable {
        self.table
    }

    /// Whether it has `key`.
    pub fn has(&self, key: &str) -> bool {
        self.table.find(key).is_some()
    }

    fn item(&self, key: &str) -> Option<&'a Located<Item>> {
        self.table.find(key).map(|setting| &setting.item)
    }

    /// Its keys, for a table in which the user chooses them.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.table.0.iter().map(|setting| setting.key.as_str())
    }

    /// The bytes from its header to the end of its last value.
    pub fn extent(&self) -> Range<usize> {
        self.span.start..self.table.0.iter().map(|setting| setting.item.span.end).fold(self.span.end, usize::max)
    }

    /// A flaw at `key` itself, or at the header if it is absent.
    pub fn flaw_at(&self, key: &str, problem: impl Display) -> SpannedError {
        SpannedError::new(&self.table.find(key).map_or(self.span.clone(), |setting| setting.key.span.clone()), problem)
    }

    /// Refuses every key that is not `known`. `misplaced` may know where such a key belongs.
    pub fn allow_only(&self, known: &[&str], misplaced: impl Fn(&str) -> Option<String>) -> Result<(), SpannedErrors> {
        let mut flaws = SpannedErrors::default();
        for key in self.keys().filter(|key| !known.contains(key)) {
            let hint = misplaced(key).unwrap_or_else(|| suggest(key, known.iter().copied()));
            flaws.add(self.flaw_at(key, format_args!("`{key}` is not a key of {}", self.title)).hint(hint));
        }
        flaws.check()
    }

    /// Reads a key that must be there. `example` is a value for the hint.
    pub fn require<T>(
        &self,
        key: &str,
        example: &str,
        read: fn(&Self, &str) -> Optional<T>,
    ) -> Result<Located<T>, SpannedError> {
        read(self, key)?.ok_or_else(|| {
            let flaw = SpannedError::new(&self.span, format_args!("{} needs `{key}`", self.title));
            match nearest(key, self.keys()).filter(|_| key == "type") {
                Some(near) => self.flaw_at(near, format_args!("`{near}` is not a key")).hint("did you mean `type`?"),
                None => flaw.hint(format_args!("add a line such as {key} = {example}")),
            }
        })
    }

    fn read<T>(&self, key: &str, wanted: &str, convert: impl Fn(&'a Item) -> Option<T>) -> Optional<T> {
        self.item(key).map(|item| converted(item, key, wanted, convert)).transpose()
    }

    /// Text in quotes.
    pub fn text(&self, key: &str) -> Optional<String> {
        self.read(key, "text in quotes", |item| item.as_text().map(str::to_owned))
    }

    /// True or false, and false if it is absent.
    pub fn flag(&self, key: &str) -> Result<bool, SpannedError> {
        self.flag_or(key, false)
    }

    /// True or false.
    pub fn flag_or(&self, key: &str, default: bool) -> Result<bool, SpannedError> {
        let as_flag = |item: &Item| if let Item::Flag(flag) = item { Some(*flag) } else { None };
        Ok(self.read(key, "true or false, without quotes", as_flag)?.map_or(default, |flag| flag.value))
    }

    /// A whole number.
    pub fn count(&self, key: &str, range: RangeInclusive<u32>) -> Optional<u32> {
        let wanted = format!("a whole number from {} to {}, without quotes", range.start(), range.end());
        self.read(key, &wanted, |item| {
            let Item::Integer(integer) = item else { return None };
            u32::try_from(*integer).ok().filter(|count| range.contains(count))
        })
    }

    /// The name of a job, or of a part of one. It must do in a URL and in a metric's label.
    pub fn name(&self, key: &str) -> Optional<String> {
        let Some(name) = self.text(key)? else { return Ok(None) };
        let is_allowed = |character: char| !character.is_control() && !matches!(character, '/' | '\\');
        if name.trim_matches(['.', ' ']).is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(is_allowed) {
            return Err(name
                .flaw(format_args!("{:?} can't be a name", name.value))
                .hint(format_args!("use 1 to {MAX_NAME_BYTES} letters, digits, - and _")));
        }
        Ok(Some(name))
    }

    /// One text, or a list of them.
    pub fn texts(&self, key: &str) -> Optional<Vec<Located<String>>> {
        let Some(item) = self.item(key) else { return Ok(None) };
        let items = if let Item::List(items) = &item.value { items } else { std::slice::from_ref(item) };
        let text = |item: &Item| item.as_text().map(str::to_owned);
        let value = items.iter().map(|item| converted(item, key, "text in quotes, or a list of such", text));
        Ok(Some(item.with(value.collect::<Result<_, _>>()?)))
    }

    /// One name, or a list of different ones.
    pub fn names(&self, key: &str) -> Optional<Vec<Located<String>>> {
        let Some(names) = self.texts(key)? else { return Ok(None) };
        for (index, name) in names.iter().enumerate() {
            if name.is_empty() {
                return Err(name
                    .flaw(format_args!("`{key}` has an empty name"))
                    .hint("name one, or leave the key out"));
            }
            if names[..index].iter().any(|earlier| earlier.value == name.value) {
                return Err(name.flaw(format_args!("`{key}` has `{}` twice", name.value)).hint("remove one"));
            }
        }
        Ok(Some(names))
    }

    /// One of `choices`.
    pub fn choice(&self, key: &str, choices: &[&'static str]) -> Result<Option<&'static str>, SpannedError> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let wrong = || text.flaw(format_args!("`{key}` can't be `{}`", text.value));
        let choice = choices.iter().find(|choice| **choice == text.value);
        choice.map(|choice| Some(*choice)).ok_or_else(|| wrong().hint(suggest(&text, choices.iter().copied())))
    }

    fn parsed_by<T, E: Display>(&self, key: &str, wanted: &str, parse: fn(&str) -> Result<T, E>) -> Optional<T> {
        let Some(text) = self.read(key, wanted, Item::as_text)? else { return Ok(None) };
        parse(&text).map(|value| Some(text.with(value))).map_err(|cause| text.flaw(format_args!("`{key}`: {cause}")))
    }

    /// Text that a type reads for itself, and whose errors say what to write.
    pub fn parsed<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, SpannedError> {
        Ok(self.parsed_by(key, "text in quotes", T::from_str)?.map(|parsed| parsed.value))
    }

    /// A length of time that may be negative.
    pub fn offset(&self, key: &str) -> Optional<Span> {
        self.parsed_by(key, "a length of time in quotes, such as \"-5h\"", Span::parse_signed)
    }

    /// A length of time that may be 0.
    pub fn span(&self, key: &str) -> Optional<Span> {
        self.parsed_by(key, "a length of time in quotes, such as \"5s\"", Span::from_str)
    }

    /// A length of time above 0.
    pub fn positive_span(&self, key: &str) -> Optional<Span> {
        match self.span(key)? {
            Some(span) if !span.is_positive() => {
                Err(span.flaw(format_args!("`{key}` must be above 0")).hint("give a length such as \"1m\""))
            }
            span => Ok(span),
        }
    }

    /// A length of time above 0, in which a day is 24 hours.
    pub fn duration(&self, key: &str) -> Result<Option<Duration>, SpannedError> {
        Ok(self.positive_span(key)?.map(|span| span.to_duration()))
    }

    pub(crate) fn expression(&self, key: &str) -> Optional<Expression> {
        self.text(key)?.map(|text| expression(&text)).transpose()
    }

    pub(crate) fn select_list(&self, key: &str) -> Optional<SelectList> {
        let Some(items) = self.texts(key)? else { return Ok(None) };
        // A comment at the end of one item must not swallow the next.
        let text = items.iter().map(|item| item.as_str()).collect::<Vec<_>>().join("\n, ");
        Ok(Some(items.with(items.blame(SelectList::parse(&text))?)))
    }

    /// The table that is the value of `key`. `example` is one for the hint.
    pub fn table(&self, key: &str, example: &str) -> Result<Option<Section<'a>>, SpannedError> {
        let table = self.read(key, &format!("a table, such as {key} = {example}"), Item::as_table)?;
        Ok(table.map(|table| Section { title: format!("`{key}`"), span: table.span, table: table.value }))
    }

    /// Every value as text, under its dotted name. TOML reads a dotted key that has no quotes as tables within tables.
    pub fn dotted_settings(&self) -> Result<Vec<(String, Located<String>)>, SpannedError> {
        let mut settings = Vec::new();
        for Setting { key, item } in &self.table.0 {
            if let Some(table) = item.as_table() {
                let inner = Self { table, ..self.clone() }.dotted_settings()?;
                settings.extend(inner.into_iter().map(|(name, value)| (format!("{}.{name}", key.value), value)));
                continue;
            }
            let text = |item: &Item| match item {
                Item::Text(text) => Some(text.clone()),
                Item::Integer(number) => Some(number.to_string()),
                Item::Flag(flag) => Some(flag.to_string()),
                _ => None,
            };
            let wanted = "text in quotes, a whole number, true or false";
            settings.push((key.value.clone(), converted(item, key, wanted, text)?));
        }
        Ok(settings)
    }

    /// The tables of `[[header]]`, whose last part is `key`.
    pub fn sections(&self, key: &str, header: &str) -> Result<Vec<Section<'a>>, SpannedError> {
        let Some(item) = self.item(key) else { return Ok(Vec::new()) };
        let wrong = || {
            self.flaw_at(key, format_args!("`{key}` must be a list of tables"))
                .hint(format_args!("start each with [[{header}]], in double brackets"))
        };
        let section = |item: &'a Located<Item>| {
            let table = item.as_table().ok_or_else(wrong)?;
            Ok(Section { title: format!("a {key}"), span: item.span.clone(), table })
        };
        let Item::List(items) = &item.value else { return Err(wrong()) };
        items.iter().map(section).collect()
    }
}

pub(crate) fn expression(text: &Located<String>) -> Result<Located<Expression>, SpannedError> {
    Ok(text.with(text.blame(Expression::parse(text))?))
}

fn converted<'a, T>(
    item: &'a Located<Item>,
    key: &str,
    wanted: &str,
    convert: impl Fn(&'a Item) -> Option<T>,
) -> Result<Located<T>, SpannedError> {
    let wrong = || item.flaw(format_args!("`{key}` has the wrong kind of value")).hint(format_args!("write {wanted}"));
    convert(item).map(|value| item.with(value)).ok_or_else(wrong)
}
