//! Reads the keys of one TOML table, keeping where each value stands.

use std::fmt::Display;
use std::ops::{Deref, Range, RangeInclusive};
use std::str::FromStr;
use std::time::Duration;

use keyweir_behaviours::expression::{Expression, ExpressionError, SelectList, nearest, suggest};
use keyweir_state::Span;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::error::{Fault, Faults};

const MAX_NAME_BYTES: usize = 100;

/// A setting's value, and the bytes of the file that gave it.
#[derive(Clone, Debug)]
pub(super) struct Located<T> {
    pub value: T,
    pub span: Range<usize>,
}

impl<T> Located<T> {
    pub fn fault(&self, problem: impl Display) -> Fault {
        Fault::new(&self.span, problem)
    }

    /// Places the error of compiling this value.
    pub fn blame<R>(&self, result: Result<R, ExpressionError>) -> Result<R, Fault> {
        result.map_err(|error| Fault::in_expression(&self.span, error))
    }

    pub fn with<U>(&self, value: U) -> Located<U> {
        Located { value, span: self.span.clone() }
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// A key that may be absent.
pub(super) type Optional<T> = Result<Option<Located<T>>, Fault>;

/// One table of the file.
#[derive(Clone)]
pub(super) struct Section<'a> {
    /// What messages call it, such as "a `tumbling` stage".
    pub title: String,
    /// Its header.
    pub span: Range<usize>,
    table: &'a DeTable<'a>,
}

impl<'a> Section<'a> {
    pub fn top(table: &'a DeTable<'a>) -> Self {
        Self { title: "the top of a job file".to_owned(), span: 0..0, table }
    }

    pub fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    /// Its keys, for a table in which the user chooses them.
    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.table.keys().map(|key| key.get_ref().as_ref())
    }

    /// The bytes from its header to the end of its last value.
    pub fn extent(&self) -> Range<usize> {
        self.span.start..self.table.values().map(|value| value.span().end).fold(self.span.end, usize::max)
    }

    /// A fault at `key` itself, or at the header if it is absent.
    pub fn fault_at(&self, key: &str, problem: impl Display) -> Fault {
        Fault::new(&self.table.get_key_value(key).map_or(self.span.clone(), |(key, _)| key.span()), problem)
    }

    /// Refuses every key that is not `known`. `misplaced` may know where such a key belongs.
    pub fn allow_only(&self, known: &[&str], misplaced: impl Fn(&str) -> Option<String>) -> Result<(), Faults> {
        let mut faults = Faults::default();
        for key in self.table.keys().map(|key| key.get_ref().as_ref()).filter(|key| !known.contains(key)) {
            let hint = misplaced(key).unwrap_or_else(|| suggest(key, known.iter().copied()));
            faults.add(self.fault_at(key, format_args!("`{key}` is not a key of {}", self.title)).hint(hint));
        }
        faults.check()
    }

    /// Reads a key that must be there. `example` is a value for the hint.
    pub fn require<T>(
        &self,
        key: &str,
        example: &str,
        read: fn(&Self, &str) -> Optional<T>,
    ) -> Result<Located<T>, Fault> {
        read(self, key)?.ok_or_else(|| {
            let fault = Fault::new(&self.span, format_args!("{} needs `{key}`", self.title));
            match nearest(key, self.table.keys().map(|key| key.get_ref().as_ref())).filter(|_| key == "type") {
                Some(near) => self.fault_at(near, format_args!("`{near}` is not a key")).hint("did you mean `type`?"),
                None => fault.hint(format_args!("add a line such as {key} = {example}")),
            }
        })
    }

    fn read<T>(&self, key: &str, wanted: &str, convert: impl Fn(&'a DeValue<'a>) -> Option<T>) -> Optional<T> {
        self.table.get(key).map(|item| converted(item, key, wanted, convert)).transpose()
    }

    pub fn text(&self, key: &str) -> Optional<String> {
        self.read(key, "text in quotes", |value| value.as_str().map(str::to_owned))
    }

    pub fn flag(&self, key: &str) -> Result<bool, Fault> {
        self.flag_or(key, false)
    }

    pub fn flag_or(&self, key: &str, default: bool) -> Result<bool, Fault> {
        Ok(self.read(key, "true or false, without quotes", DeValue::as_bool)?.map_or(default, |flag| flag.value))
    }

    pub fn count(&self, key: &str, range: RangeInclusive<u32>) -> Optional<u32> {
        let wanted = format!("a whole number from {} to {}, without quotes", range.start(), range.end());
        self.read(key, &wanted, |value| {
            let integer = value.as_integer()?;
            u32::from_str_radix(integer.as_str(), integer.radix()).ok().filter(|count| range.contains(count))
        })
    }

    /// The name of a job, or of a part of one. It must do in a URL and in a metric's label.
    pub fn name(&self, key: &str) -> Optional<String> {
        let Some(name) = self.text(key)? else { return Ok(None) };
        let is_allowed = |character: char| !character.is_control() && !matches!(character, '/' | '\\');
        if name.trim_matches(['.', ' ']).is_empty() || name.len() > MAX_NAME_BYTES || !name.chars().all(is_allowed) {
            return Err(name
                .fault(format_args!("{:?} can't be a name", name.value))
                .hint(format_args!("use 1 to {MAX_NAME_BYTES} letters, digits, - and _")));
        }
        Ok(Some(name))
    }

    /// One text, or a list of them.
    pub fn texts(&self, key: &str) -> Optional<Vec<Located<String>>> {
        let Some(item) = self.table.get(key) else { return Ok(None) };
        let items = item.get_ref().as_array().map_or(std::slice::from_ref(item), |items| &items[..]);
        let text = |value: &DeValue<'_>| value.as_str().map(str::to_owned);
        let value = items.iter().map(|item| converted(item, key, "text in quotes, or a list of such", text));
        Ok(Some(Located { value: value.collect::<Result<_, _>>()?, span: item.span() }))
    }

    /// One name, or a list of different ones.
    pub fn names(&self, key: &str) -> Optional<Vec<Located<String>>> {
        let Some(names) = self.texts(key)? else { return Ok(None) };
        for (index, name) in names.iter().enumerate() {
            if name.is_empty() {
                return Err(name
                    .fault(format_args!("`{key}` has an empty name"))
                    .hint("name one, or leave the key out"));
            }
            if names[..index].iter().any(|earlier| earlier.value == name.value) {
                return Err(name.fault(format_args!("`{key}` has `{}` twice", name.value)).hint("remove one"));
            }
        }
        Ok(Some(names))
    }

    /// One of `choices`.
    pub fn choice(&self, key: &str, choices: &[&'static str]) -> Result<Option<&'static str>, Fault> {
        let Some(text) = self.text(key)? else { return Ok(None) };
        let wrong = || text.fault(format_args!("`{key}` can't be `{}`", text.value));
        let choice = choices.iter().find(|choice| **choice == text.value);
        choice.map(|choice| Some(*choice)).ok_or_else(|| wrong().hint(suggest(&text, choices.iter().copied())))
    }

    fn parsed_by<T, E: Display>(&self, key: &str, wanted: &str, parse: fn(&str) -> Result<T, E>) -> Optional<T> {
        let Some(text) = self.read(key, wanted, DeValue::as_str)? else { return Ok(None) };
        parse(&text).map(|value| Some(text.with(value))).map_err(|cause| text.fault(format_args!("`{key}`: {cause}")))
    }

    /// Text that a type reads for itself, and whose errors say what to write.
    pub fn parsed<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, Fault> {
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

    pub fn positive_span(&self, key: &str) -> Optional<Span> {
        match self.span(key)? {
            Some(span) if !span.is_positive() => {
                Err(span.fault(format_args!("`{key}` must be above 0")).hint("give a length such as \"1m\""))
            }
            span => Ok(span),
        }
    }

    /// A length of time above 0, in which a day is 24 hours.
    pub fn duration(&self, key: &str) -> Result<Option<Duration>, Fault> {
        Ok(self.positive_span(key)?.map(|span| span.to_duration()))
    }

    pub fn expression(&self, key: &str) -> Optional<Expression> {
        self.text(key)?.map(|text| expression(&text)).transpose()
    }

    pub fn select_list(&self, key: &str) -> Optional<SelectList> {
        let Some(items) = self.texts(key)? else { return Ok(None) };
        // A comment at the end of one item must not swallow the next.
        let text = items.iter().map(|item| item.as_str()).collect::<Vec<_>>().join("\n, ");
        Ok(Some(items.with(items.blame(SelectList::parse(&text))?)))
    }

    /// The table that is the value of `key`. `example` is one for the hint.
    pub fn table(&self, key: &str, example: &str) -> Result<Option<Section<'a>>, Fault> {
        let table = self.read(key, &format!("a table, such as {key} = {example}"), DeValue::as_table)?;
        Ok(table.map(|table| Section { title: format!("`{key}`"), span: table.span, table: table.value }))
    }

    /// Every value as text, under its dotted name. TOML reads a dotted key that has no quotes as tables within tables.
    #[cfg(feature = "kafka")]
    pub fn dotted_settings(&self) -> Result<Vec<(String, Located<String>)>, Fault> {
        let mut settings = Vec::new();
        for (key, item) in self.table {
            let key = key.get_ref();
            if let Some(table) = item.get_ref().as_table() {
                let inner = Self { table, ..self.clone() }.dotted_settings()?;
                settings.extend(inner.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)));
                continue;
            }
            let text = |value: &DeValue<'_>| match value {
                DeValue::String(text) => Some(text.to_string()),
                DeValue::Integer(number) => {
                    i64::from_str_radix(number.as_str(), number.radix()).ok().map(|it| it.to_string())
                }
                DeValue::Boolean(flag) => Some(flag.to_string()),
                _ => None,
            };
            settings
                .push((key.to_string(), converted(item, key, "text in quotes, a whole number, true or false", text)?));
        }
        Ok(settings)
    }

    /// The tables of `[[header]]`, whose last part is `key`.
    pub fn sections(&self, key: &str, header: &str) -> Result<Vec<Section<'a>>, Fault> {
        let Some(item) = self.table.get(key) else { return Ok(Vec::new()) };
        let wrong = || {
            self.fault_at(key, format_args!("`{key}` must be a list of tables"))
                .hint(format_args!("start each with [[{header}]], in double brackets"))
        };
        let section = |item: &'a Spanned<DeValue<'a>>| {
            let table = item.get_ref().as_table().ok_or_else(wrong)?;
            Ok(Section { title: format!("a {key}"), span: item.span(), table })
        };
        item.get_ref().as_array().ok_or_else(wrong)?.iter().map(section).collect()
    }
}

pub(super) fn expression(text: &Located<String>) -> Result<Located<Expression>, Fault> {
    Ok(text.with(text.blame(Expression::parse(text))?))
}

fn converted<'a, T>(
    item: &'a Spanned<DeValue<'a>>,
    key: &str,
    wanted: &str,
    convert: impl Fn(&'a DeValue<'a>) -> Option<T>,
) -> Result<Located<T>, Fault> {
    let span = item.span();
    match convert(item.get_ref()) {
        Some(value) => Ok(Located { value, span }),
        None => {
            Err(Fault::new(&span, format_args!("`{key}` has the wrong kind of value"))
                .hint(format_args!("write {wanted}")))
        }
    }
}
