//! A file seen as columns, whatever its syntax.

use std::collections::HashMap;

use super::detect::{self, Evidence, IsName, MAX_JSON_NAMES, Sample, loosely_equal};
use super::numbers::{NumberError, NumberStyle};
use super::table_decoder::{AmbiguousColumn, ColumnShape, TableDecoder};
use super::time::TimeParser;
use super::{
    Column, DateOrder, DecimalMark, Decoder, Head, Layout, NumberFormat, Record, Syntax, TimeColumn, TimeSettings,
    excerpt, items, json, quote,
};
use crate::{ConnectorError, MissingFields};

/// The columns of a file, as its head shows them. A [`Format`](super::Format) looks at the names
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
    /// What the head came with, and all that has been detected since.
    layout: Layout,
    sample: Sample,
    /// Where each name first comes.
    positions: HashMap<String, usize>,
    /// What all the columns show of the decimal mark, once one needs that.
    evidence: Option<Evidence>,
    /// The order of each time column that has been picked.
    date_orders: Vec<DateOrder>,
    /// The top-level JSON keys that the chosen columns need.
    keys: Vec<String>,
    /// Whether its records come as values, and not as text.
    takes_values: bool,
    time: Option<TimeColumn>,
    /// See [`TableDecoder::plain`].
    pub(super) plain: Option<Vec<Column>>,
    missing_fields: MissingFields,
    unsettled: Vec<AmbiguousColumn>,
}

impl Table {
    /// Reads `head` by [its layout](Head::layout) and `syntax`, and detects what those leave out. `is_name` says whether
    /// a cell is a name that the caller expects, which helps to tell a CSV header from the titles above it.
    pub fn new(head: &Head<'_>, syntax: Option<Syntax>, is_name: impl Fn(&str) -> bool) -> Self {
        let layout = head.layout.cloned().unwrap_or_default();
        Self::survey(head, Layout { syntax: syntax.or(layout.syntax), ..layout }, &is_name, false)
    }

    /// As [`Table::new`] for a format that expects `names`, so that CSV must have a header or be given its columns.
    /// `stated` is what the format was given.
    pub(super) fn with_names(head: &Head<'_>, stated: &Layout, names: &[&str]) -> Result<Self, ConnectorError> {
        let is_name = |cell: &str| names.iter().any(|name| loosely_equal(name, cell));
        let table = Self::survey(head, head.layout.unwrap_or(stated).clone(), &is_name, true);
        let problem = match (table.names(), stated.header_lines, stated.skip_lines) {
            (None, Some(0), _) => "it has no header, so name its `columns`",
            (None, _, Some(1..)) if !head.is_whole => "its head has no header after `skip_lines`; set that lower",
            _ => return Ok(table),
        };
        Err(ConnectorError::invalid(format!("{}: {problem}", head.name)))
    }

    fn survey(head: &Head<'_>, mut layout: Layout, is_name: IsName<'_>, needs_header: bool) -> Self {
        let sample = detect::complete(&mut layout, head, is_name, needs_header);
        let names = sample.names.as_deref().unwrap_or_default();
        let mut table = Self {
            file: head.name.to_owned(),
            is_whole: head.is_whole,
            positions: names.iter().cloned().zip(0..names.len()).rev().collect(),
            sample,
            takes_values: layout.syntax == Some(Syntax::Parquet),
            layout,
            evidence: None,
            date_orders: Vec::new(),
            keys: Vec::new(),
            time: None,
            plain: None,
            missing_fields: MissingFields::new(),
            unsettled: Vec::new(),
        };
        // A name that was given by hand is matched as any other is.
        for (name, format) in std::mem::take(&mut table.layout.numbers) {
            let position = name.strip_prefix('#').and_then(|number| number.parse::<usize>().ok()?.checked_sub(1));
            match position.or_else(|| table.position(&name)) {
                Some(position) => _ = table.layout.numbers.insert(table.numbers_key(position), format),
                None if table.names().is_none() => {}
                None => {
                    let (file, field, seen) = (&table.file, quote(&name), table.fields_seen());
                    table.note(format!("warning: `numbers` has {field}, which is not a column of {file}; {seen}"));
                    table.layout.numbers.insert(name, format);
                }
            }
        }
        table
    }

    /// What [`Layout::numbers`] calls the column at `position`.
    fn numbers_key(&self, position: usize) -> String {
        let names = self.names().unwrap_or_default();
        let is_own = |name: &&String| !name.is_empty() && !name.starts_with('#') && self.positions[*name] == position;
        names.get(position).filter(is_own).cloned().unwrap_or_else(|| format!("#{}", position.saturating_add(1)))
    }

    fn is_csv(&self) -> bool {
        self.sample.dialect.is_some()
    }

    /// How the file's records are spelt.
    pub fn syntax(&self) -> Syntax {
        self.layout.syntax.expect("it was detected")
    }

    /// The same head once for each list of objects that its JSON messages have, with the list's items as the records. The
    /// most common list comes first. There is none if the head's layout names one.
    pub fn of_lists<'a>(head: &'a Head<'a>) -> impl Iterator<Item = Self> + 'a {
        let layout = head.layout.cloned().unwrap_or_default();
        let may_have = layout.records.is_none() && layout.implied_syntax().is_none_or(|it| it == Syntax::JsonLines);
        let table = move |path| Self::survey(head, Layout { records: Some(path), ..layout.clone() }, &|_| false, false);
        items::lists(if may_have { head.text } else { "" }).into_iter().map(table)
    }

    /// Whether the column at `position` is a field of the message, where the records are the items of a list in it.
    pub fn is_of_message(&self, position: usize) -> bool {
        let name = self.names().and_then(|names| names.get(position));
        self.sample.item_names.as_ref().zip(name).is_some_and(|(own, name)| !own.contains(name))
    }

    /// Has records come as text, whatever the file has.
    pub(super) fn taking_text(self) -> Self {
        Self { takes_values: false, ..self }
    }

    /// Picks the whole row, of records that come as values.
    pub(super) fn whole_row(&mut self) -> Column {
        self.pick("", None)
    }

    /// The names in a CSV header, or the fields of the first JSON records, nested ones as `a.b`. `None` for CSV with no
    /// header.
    pub fn names(&self) -> Option<&[String]> {
        self.sample.names.as_deref()
    }

    /// The well-formed rows of the head, as text, in the order of the names. Empty cells at a row's end may be left off.
    pub fn rows(&self) -> &[Vec<String>] {
        &self.sample.rows
    }

    /// The start of the header or the first record, fit to show in a message. It is empty if the file is.
    pub fn first_row(&self) -> String {
        excerpt(&self.sample.first_row, 200)
    }

    /// States the decimal mark of the columns that are picked from now on, which is otherwise inferred.
    pub fn set_decimal_mark(&mut self, mark: DecimalMark) {
        self.layout.decimal_mark = Some(mark);
    }

    /// Tells the user something when the file is read. A warning starts with `warning: `.
    pub fn note(&mut self, text: impl Into<String>) {
        self.sample.notes.push(text.into());
    }

    /// Where `name` is among [`Table::names`]. In CSV, if no name is exactly that, case and spaces don't count.
    pub fn position(&self, name: &str) -> Option<usize> {
        let names = self.names()?;
        let loosely = || names.iter().position(|known| self.is_csv() && loosely_equal(known, name));
        self.positions.get(name).copied().or_else(loosely)
    }

    /// Picks the column `name`. If the head has none, that draws a warning, and records that lack it have no value.
    pub fn column(&mut self, name: &str) -> Column {
        let position = self.position(name);
        let names = self.names().unwrap_or_default();
        if position.is_none() && !names.is_empty() && names.len() < MAX_JSON_NAMES {
            let which = match self.is_whole || self.syntax() != Syntax::JsonLines {
                true => "no record".to_owned(),
                false => format!("none of the first {} records", self.rows().len()),
            };
            let (file, field, seen) = (&self.file, quote(name), self.fields_seen());
            self.note(format!("warning: {which} of {file} has the field {field}; {seen}"));
            self.missing_fields
                .insert(name.to_owned(), format!("warning: no record so far has the field {field}; {seen}"));
        }
        if self.is_csv() && position.is_some_and(|position| self.is_named_twice(position)) {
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
        let (slot, inside, numbers) = if self.is_csv() {
            let numbers = position.map_or(NumberFormat::PLAIN, |position| self.number_format(position));
            (position.unwrap_or(usize::MAX), Box::default(), numbers)
        } else if self.sample.pattern.is_some() {
            (position.unwrap_or(usize::MAX), Box::default(), NumberFormat::PLAIN)
        } else {
            let splits = json::splits(if self.takes_values { "" } else { name });
            let inside = splits.map(|(outer, path)| (self.slot_of_key(outer), path.into())).collect();
            (self.slot_of_key(name), inside, NumberFormat::PLAIN)
        };
        Column { name: name.into(), position, slot, inside, numbers }
    }

    /// What the layout says of the column at `position`. If that is nothing, it is detected and added.
    fn number_format(&mut self, position: usize) -> NumberFormat {
        let key = self.numbers_key(position);
        if let Some(format) = self.layout.numbers.get(&key) {
            return *format;
        }
        let all = self.sample.rows.iter().flatten().map(String::as_str);
        let evidence = *self.evidence.get_or_insert_with(|| Evidence::of(all));
        let format = detect::number_format(&self.cells(Some(position)).collect::<Vec<_>>(), evidence, &self.layout);
        self.layout.numbers.insert(key, format);
        format
    }

    fn slot_of_key(&mut self, key: &str) -> usize {
        self.keys.iter().position(|known| known == key).unwrap_or_else(|| {
            self.keys.push(key.to_owned());
            self.keys.len() - 1
        })
    }

    /// The head's cells at `position` that aren't empty.
    pub(super) fn cells(&self, position: Option<usize>) -> impl Iterator<Item = &str> + Clone {
        self.rows().iter().filter_map(move |row| row.get(position?)).map(String::as_str).filter(|cell| !cell.is_empty())
    }

    /// Checks that no number in the head of `column` could be read two ways, as `1,234` can. The error names `option`,
    /// the caller's setting for the decimal mark. So does a warning, if only other columns show that `1.234` is thousands.
    pub fn check_numbers(&mut self, column: &Column, option: &str) -> Result<(), ConnectorError> {
        if let Some(text) = self.borrowed_grouping(column) {
            let (file, name) = (&self.file, quote(&column.name));
            self.note(format!(
                "warning: {file} has decimal commas, so the point of {text} in {name} is taken to separate thousands; \
                 if it doesn't, set {option} to point"
            ));
        }
        if column.numbers.style.may_guess() {
            let (file, name) = (self.file.clone(), quote(&column.name));
            let warning = |text: &str| {
                format!(
                    "warning: the head of {file} doesn't settle the decimal mark, so {text} in {name} is taken to have a \
                     fraction; if it has a thousands separator, set {option} to point or comma"
                )
            };
            let guessed = self.cells(column.position).find(|text| column.numbers.style.guesses(text)).map(quote);
            match guessed {
                Some(text) => self.note(warning(&text)),
                None => self.unsettled.push(AmbiguousColumn {
                    column: column.clone(),
                    warning: warning("a number like `1.000` or `1,000`"),
                }),
            }
        }
        let mut sample = self.cells(column.position).filter(|_| self.is_csv());
        let Some(text) = sample.find(|text| column.numbers.style.parse(text) == Err(NumberError::InDoubt)) else {
            return Ok(());
        };
        let (file, name, text, fault) = (&self.file, quote(&column.name), quote(text), NumberError::InDoubt);
        Err(ConnectorError::invalid(format!("{file}: {text} in {name} {fault}; set {option} to point or comma")))
    }

    /// A number of `column` whose point is read as a thousands separator, though the column has no sign of that.
    fn borrowed_grouping(&self, column: &Column) -> Option<String> {
        let mut sample = self.cells(column.position).filter(|_| column.numbers.style == NumberStyle::LIKELY_COMMA);
        sample.find(|text| text.matches('.').count() == 1 && column.numbers.style.parse(text).is_ok()).map(quote)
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
        let sample: Vec<String> = self.rows().iter().filter_map(text).collect();
        let settings = &settings.for_file(&self.file, &sample, self.is_whole)?;
        let order = detect::date_order(self.layout.date_order, settings, &self.file, &sample, self.is_whole)?;
        self.date_orders.push(order);
        let parser = TimeParser::new(settings, order);
        if sample.first().is_some_and(|first| parser.assumes_utc(first))
            && let Some(zoned) = clock.iter().chain([&column]).find(|column| detect::names_zone(&column.name))
        {
            let (file, name) = (&self.file, quote(&zoned.name));
            self.note(format!(
                "warning: {name} in {file} names a zone, but is read as UTC; set {}",
                settings.options.zone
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
        let Sample { names, dialect, pattern, notes, .. } = self.sample;
        let missing_fields = names.is_some_and(|names| !names.is_empty()).then_some(self.missing_fields);
        // Columns that differ in their order are each left to the head.
        let date_order = self.date_orders.first().filter(|first| self.date_orders.iter().all(|order| order == *first));
        let keyed = if self.takes_values { ColumnShape::Values(self.keys) } else { ColumnShape::Json(self.keys) };
        items::around(Box::new(TableDecoder {
            shape: dialect.map(ColumnShape::Csv).or(pattern.map(ColumnShape::Lines)).unwrap_or(keyed),
            layout: Layout { date_order: self.layout.date_order.or(date_order.copied()), ..self.layout },
            time: self.time,
            plain: self.plain,
            notes,
            missing_fields,
            unsettled: self.unsettled,
            convert,
        }))
    }
}
