//! A file seen as columns, whether it is CSV or JSON Lines.

use std::collections::HashMap;

use super::cell::{Cell, Kind};
use super::csv::{Layout, Survey};
use super::numbers::{Evidence, NumberFault, NumberStyle};
use super::record::{Shape, TableDecoder};
use super::time::TimeParser;
use super::{
    Block, Column, DecimalMark, Decoder, Head, Record, Syntax, TimeColumn, TimeSettings, excerpt, json, quote,
};
use crate::{ConnectorError, MissingFields};

/// JSON whose keys are data, such as ids, would otherwise have a column for each.
const MAX_JSON_NAMES: usize = 1000;

/// The columns of a CSV or JSON Lines file, as its head shows them. A [`Format`](super::Format) looks at the names
/// and the first rows, picks the columns that it wants, and turns the table into a [`Decoder`].
///
/// ```
/// # use keyweir_connectors::format::{Head, Table};
/// let head = Head::new("fruit.csv", "Price list\nFruit;Price\npear;1,5\n", true);
/// let mut table = Table::new(&head, None, |name| name.eq_ignore_ascii_case("price"));
/// assert_eq!(table.names().unwrap(), ["Fruit", "Price"]);
/// let price = table.column("price");
/// let decoder = table.decoder(move |record| record.decimal(&price));
/// ```
pub struct Table {
    file: String,
    is_whole: bool,
    /// `None` for JSON Lines.
    layout: Option<Layout>,
    names: Option<Vec<String>>,
    rows: Vec<Vec<String>>,
    first_row: String,
    /// The top-level JSON keys that the chosen columns need.
    keys: Vec<String>,
    mark: Option<DecimalMark>,
    evidence: Evidence,
    time: Option<TimeColumn>,
    notes: Vec<String>,
    missing_fields: MissingFields,
    unsettled: Vec<(Column, String)>,
}

impl Table {
    /// Surveys `head`, and detects its syntax unless that is given. `is_name` says whether a cell is a name that the
    /// caller expects, which helps to tell a CSV header from the titles above it.
    pub fn new(head: &Head<'_>, syntax: Option<Syntax>, is_name: impl Fn(&str) -> bool) -> Self {
        Self::survey(head, syntax, &is_name, false)
    }

    /// As [`Table::new`] for a caller that expects `names`, so that CSV must have a header.
    pub(super) fn with_header(head: &Head<'_>, syntax: Option<Syntax>, names: &[&str]) -> Self {
        Self::survey(head, syntax, &|cell| names.iter().any(|name| loosely_equal(name, cell)), true)
    }

    fn survey(head: &Head<'_>, syntax: Option<Syntax>, is_name: &dyn Fn(&str) -> bool, needs_header: bool) -> Self {
        let mut table = Self {
            file: head.name.to_owned(),
            is_whole: head.is_whole,
            layout: None,
            names: None,
            rows: Vec::new(),
            first_row: String::new(),
            keys: Vec::new(),
            mark: None,
            evidence: Evidence::default(),
            time: None,
            notes: Vec::new(),
            missing_fields: MissingFields::new(),
            unsettled: Vec::new(),
        };
        if syntax.unwrap_or_else(|| detect_syntax(head.text)) == Syntax::JsonLines {
            table.survey_json(head.text);
            return table;
        }
        let Survey { layout, names, rows, first_row, notes } = Survey::new(head.text, is_name, needs_header);
        let evidence = Evidence::of(rows.iter().flatten().map(String::as_str));
        Self { layout: Some(layout), names, rows, first_row, notes, evidence, ..table }
    }

    fn survey_json(&mut self, text: &str) {
        let mut places = HashMap::new();
        for (_, line) in Block::new(text, 1).lines() {
            if self.first_row.is_empty() {
                self.first_row = line.to_owned();
            }
            if let Some(object) = json::whole_value(line).filter(|value| is_object(*value)) {
                let mut row = Vec::new();
                flatten(object, "", &mut places, &mut row);
                self.rows.push(row);
            }
        }
        let mut names: Vec<(String, usize)> = places.into_iter().collect();
        names.sort_by_key(|&(_, place)| place);
        self.names = Some(names.into_iter().map(|(name, _)| name).collect());
    }

    /// Whether the file is CSV or JSON Lines.
    pub fn syntax(&self) -> Syntax {
        if self.layout.is_some() { Syntax::Csv } else { Syntax::JsonLines }
    }

    /// The names in a CSV header, or the fields of the first JSON records, nested ones as `a.b`. `None` for CSV with no
    /// header.
    pub fn names(&self) -> Option<&[String]> {
        self.names.as_deref()
    }

    /// The well-formed rows of the head, as text, in the order of the names. Empty cells at a row's end may be left off.
    pub fn rows(&self) -> &[Vec<String>] {
        &self.rows
    }

    /// The start of the header or the first record, fit to show in a message. It is empty if the file is.
    #[doc(hidden)]
    pub fn first_row(&self) -> String {
        excerpt(&self.first_row, 200)
    }

    /// States the decimal mark of the columns that are picked from now on, which is otherwise inferred.
    pub fn set_decimal_mark(&mut self, mark: DecimalMark) {
        self.mark = Some(mark);
    }

    /// Tells the user something when the file is read. A warning starts with `warning: `.
    pub fn note(&mut self, text: impl Into<String>) {
        self.notes.push(text.into());
    }

    /// Where `name` is among [`Table::names`]. In CSV, if no name is exactly that, case and spaces don't count.
    pub fn position(&self, name: &str) -> Option<usize> {
        let names = self.names()?;
        let loosely = || self.layout.as_ref().and_then(|_| names.iter().position(|known| loosely_equal(known, name)));
        names.iter().position(|known| known == name).or_else(loosely)
    }

    /// Picks the column `name`. If the head has none, that draws a warning, and records that lack it have no value.
    pub fn column(&mut self, name: &str) -> Column {
        let position = self.position(name);
        let names = self.names().unwrap_or_default();
        if position.is_none() && !names.is_empty() && names.len() < MAX_JSON_NAMES {
            let which = match self.is_whole || self.layout.is_some() {
                true => "no record".to_owned(),
                false => format!("none of the first {} records", self.rows.len()),
            };
            let (file, field, seen) = (&self.file, quote(name), self.fields_seen());
            self.note(format!("warning: {which} of {file} has the field {field}; {seen}"));
            self.missing_fields
                .insert(name.to_owned(), format!("warning: no record so far has the field {field}; {seen}"));
        }
        if self.layout.is_some() && position.is_some_and(|position| self.is_named_twice(position)) {
            let (file, field) = (&self.file, quote(name));
            self.note(format!(
                "warning: {file} has several columns named {field}, and the first is read; rename one, or, under a \
                 header of two rows, put the upper name first, as in `bid_price`"
            ));
        }
        self.pick(name, position)
    }

    /// Whether another column has the name of the one at `position`.
    fn is_named_twice(&self, position: usize) -> bool {
        let names = self.names().unwrap_or_default();
        names.iter().filter(|name| Some(*name) == names.get(position)).count() > 1
    }

    pub(super) fn fields_seen(&self) -> String {
        format!("the fields seen are {}", excerpt(&self.names().unwrap_or_default().join(", "), 600))
    }

    /// Picks the column at `position`, counted from 0.
    pub fn column_at(&mut self, position: usize) -> Column {
        let name = self.names().and_then(|names| names.get(position)).filter(|name| !name.is_empty());
        let name = name.cloned().unwrap_or_else(|| format!("column {}", position.saturating_add(1)));
        self.pick(&name, Some(position))
    }

    pub(super) fn pick(&mut self, name: &str, position: Option<usize>) -> Column {
        let (slot, inside, style) = match &self.layout {
            Some(layout) => {
                let own = Evidence::of_column(self.sample(position), self.evidence);
                let inferred = NumberStyle::inferred(own, self.evidence, layout.separator == b';');
                (position.unwrap_or(usize::MAX), Box::default(), self.mark.map_or(inferred, NumberStyle::stated))
            }
            None => {
                let inside = json::splits(name).map(|(outer, path)| (self.slot_of_key(outer), path.into())).collect();
                (self.slot_of_key(name), inside, NumberStyle::JSON)
            }
        };
        Column { name: name.into(), position, slot, inside, style }
    }

    fn slot_of_key(&mut self, key: &str) -> usize {
        self.keys.iter().position(|known| known == key).unwrap_or_else(|| {
            self.keys.push(key.to_owned());
            self.keys.len() - 1
        })
    }

    /// The head's cells at `position` that aren't empty.
    pub(super) fn sample(&self, position: Option<usize>) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().filter_map(move |row| row.get(position?)).map(String::as_str).filter(|cell| !cell.is_empty())
    }

    pub(super) fn is_mark_stated(&self) -> bool {
        self.mark.is_some()
    }

    pub(super) fn separator(&self) -> Option<u8> {
        self.layout.as_ref().map(|layout| layout.separator)
    }

    /// Checks that no number in the head of `column` could be read two ways, as `1,234` can. The error names `option`,
    /// the caller's setting for the decimal mark. So does a warning, if only other columns show that `1.234` is thousands.
    #[doc(hidden)]
    pub fn check_numbers(&mut self, column: &Column, option: &str) -> Result<(), ConnectorError> {
        if let Some(text) = self.borrowed_grouping(column) {
            let (file, name) = (&self.file, quote(&column.name));
            self.note(format!(
                "warning: {file} has decimal commas, so the point of {text} in {name} is taken to separate thousands; \
                 if it doesn't, set {option} to point"
            ));
        }
        if column.style.may_guess() {
            let (file, name) = (self.file.clone(), quote(&column.name));
            let warning = |text: &str| {
                format!(
                    "warning: the head of {file} doesn't settle the decimal mark, so {text} in {name} is taken to have a \
                     fraction; if it has a thousands separator, set {option} to point or comma"
                )
            };
            let guessed = self.sample(column.position).find(|text| column.style.guesses(text)).map(quote);
            match guessed {
                Some(text) => self.note(warning(&text)),
                None => self.unsettled.push((column.clone(), warning("a number like `1.000` or `1,000`"))),
            }
        }
        let mut sample = self.sample(column.position).filter(|_| self.layout.is_some());
        let Some(text) = sample.find(|text| column.style.parse(text) == Err(NumberFault::InDoubt)) else {
            return Ok(());
        };
        let (file, name, text, fault) = (&self.file, quote(&column.name), quote(text), NumberFault::InDoubt);
        Err(ConnectorError::invalid(format!("{file}: {text} in {name} {fault}; set {option} to point or comma")))
    }

    /// A number of `column` whose point is read as a thousands separator, though the column has no sign of that.
    fn borrowed_grouping(&self, column: &Column) -> Option<String> {
        let is_own =
            self.mark.is_some() || Evidence::of_column(self.sample(column.position), self.evidence).shows_mark();
        let mut sample = self.sample(column.position).filter(|_| !is_own && !column.style.has_decimal_point());
        sample.find(|text| text.matches('.').count() == 1 && column.style.parse(text).is_ok()).map(quote)
    }

    /// Reads `column` as a time, joined to a time of day in `clock` if there is one. It fails if the head leaves day and
    /// month in doubt.
    pub fn time_column(
        &mut self,
        column: Column,
        clock: Option<Column>,
        settings: &TimeSettings,
    ) -> Result<TimeColumn, ConnectorError> {
        let cell = |row: &[String], column: &Column| row.get(column.position?).cloned();
        let text = |row: &Vec<String>| match &clock {
            Some(clock) => Some(super::time::join(&cell(row, &column)?, &cell(row, clock)?).into()),
            None => cell(row, &column),
        };
        let sample: Vec<String> = self.rows.iter().filter_map(text).collect();
        let parser = TimeParser::for_file(settings, &self.file, &sample, self.is_whole)?;
        if sample.first().is_some_and(|first| parser.assumes_utc(first))
            && let Some(zoned) = clock.iter().chain([&column]).find(|column| super::time::names_zone(&column.name))
        {
            let (file, name) = (&self.file, quote(&zoned.name));
            self.note(format!(
                "warning: {name} in {file} names a zone, but is read as UTC; set {}",
                settings.zone_option()
            ));
        }
        Ok(TimeColumn { column, clock, parser })
    }

    /// Gives each record this column's value as the source's own time, and rejects a record that has none.
    pub fn set_source_time(&mut self, time: TimeColumn) {
        self.time = Some(time);
    }

    /// The decoder that makes an event of each record with `convert`. An error rejects the record, with that cause.
    pub fn decoder<T: 'static>(
        self,
        convert: impl Fn(&Record<'_>) -> Result<T, String> + Send + Sync + 'static,
    ) -> Box<dyn Decoder<T>> {
        let missing_fields = self.names.is_some_and(|names| !names.is_empty()).then_some(self.missing_fields);
        let shape = self.layout.map_or(Shape::Json(self.keys), Shape::Csv);
        Box::new(TableDecoder {
            shape,
            time: self.time,
            notes: self.notes,
            missing_fields,
            unsettled: self.unsettled,
            convert,
        })
    }
}

fn loosely_equal(left: &str, right: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|&letter| !letter.is_whitespace() && letter != '_').flat_map(char::to_lowercase)
    }
    letters(left).eq(letters(right))
}

fn is_object(value: Cell<'_>) -> bool {
    value.kind == Kind::Nested && value.raw.starts_with('{')
}

/// JSON Lines if the first line, or half of the first few, start as objects do.
fn detect_syntax(text: &str) -> Syntax {
    let starts: Vec<bool> =
        Block::new(text, 1).lines().take(50).map(|(_, line)| line.trim_start().starts_with('{')).collect();
    let objects = starts.iter().filter(|&&is_object| is_object).count();
    if objects > 0 && (starts[0] || objects * 2 >= starts.len()) { Syntax::JsonLines } else { Syntax::Csv }
}

/// Puts each field of `object` into `row`, at the place of its dotted name.
fn flatten(object: Cell<'_>, prefix: &str, places: &mut HashMap<String, usize>, row: &mut Vec<String>) {
    for (key, value) in json::entries(object.raw) {
        let name = format!("{prefix}{}", key.text());
        let next = places.len();
        if next >= MAX_JSON_NAMES && !places.contains_key(&name) {
            continue;
        }
        let inner_prefix = is_object(value).then(|| format!("{name}."));
        let place = *places.entry(name).or_insert(next);
        row.resize(row.len().max(place + 1), String::new());
        match inner_prefix {
            Some(prefix) if prefix.len() < 1000 => flatten(value, &prefix, places, row),
            _ => row[place] = value.text().into_owned(),
        }
    }
}
