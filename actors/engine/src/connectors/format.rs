//! The keys that say how a source's text is read.

use std::fmt;

use keyweir_connectors::format::{Day, FormatSettings, Layout, Syntax, TimeField, TimeSettings, TimeUnit};
use keyweir_plan::SpannedError;
use keyweir_plan::operators::Role;
use keyweir_plan::settings::Section;

/// The keys of every source.
pub(super) const KEYS: &[&str] = &[
    "format",
    "encoding",
    "delimiter",
    "decimal_mark",
    "records",
    "pattern",
    "key",
    "time",
    "time_unit",
    "time_format",
    "time_zone",
    "date",
    "date_order",
];

/// A `format` that is turned into JSON, or that JSON holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Envelope {
    Avro,
    Protobuf,
    Debezium,
}

impl Envelope {
    pub fn of(section: &Section<'_>) -> Result<Option<Self>, SpannedError> {
        let is_named = |text: &str| {
            [Self::Avro, Self::Protobuf, Self::Debezium]
                .into_iter()
                .find(|it| text.eq_ignore_ascii_case(&it.to_string()))
        };
        Ok(section.text("format")?.and_then(|text| is_named(&text)))
    }
}

impl fmt::Display for Envelope {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Avro => "avro",
            Self::Protobuf => "protobuf",
            Self::Debezium => "debezium",
        })
    }
}

/// The syntax that its `format` states.
pub(super) fn syntax(section: &Section<'_>) -> Result<Option<Syntax>, SpannedError> {
    if Envelope::of(section)?.is_some() { Ok(Some(Syntax::JsonLines)) } else { section.parsed("format") }
}

/// Refuses a `format` that a source or a sink of this type can't have.
pub(super) fn check_type(section: &Section<'_>, type_name: &str, role: Role) -> Result<(), SpannedError> {
    let problem = match (Envelope::of(section)?, syntax(section)?) {
        (Some(Envelope::Avro | Envelope::Protobuf), _)
            if !["amqp", "kafka", "kinesis", "nats"].contains(&type_name) =>
        {
            "only a broker's messages can have this format"
        }
        (Some(Envelope::Debezium), _) | (_, Some(Syntax::Lines)) if role == Role::Sink => "this format is only read",
        (_, Some(Syntax::Parquet)) if type_name != "file" => "only a file can be Parquet",
        _ => return Ok(()),
    };
    Err(section.flaw_at("format", problem).hint("use jsonl or csv"))
}

/// The columns of the table's key, if the source's records are Debezium's. There are none if each event says.
pub(super) fn changes(section: &Section<'_>) -> Result<Option<Vec<String>>, SpannedError> {
    let key = || Ok(section.names("key")?.into_iter().flat_map(|names| names.value).map(|name| name.value).collect());
    match Envelope::of(section)? {
        Some(Envelope::Debezium) => key().map(Some),
        _ if section.has("key") && !section.has("query") => Err(section
            .flaw_at("key", "this source has no `key`")
            .hint("it belongs to a stage, or goes with format = \"debezium\"")),
        _ => Ok(None),
    }
}

/// Reads those.
pub(super) fn settings(section: &Section<'_>) -> Result<FormatSettings, SpannedError> {
    let layout = Layout {
        syntax: syntax(section)?,
        records: section.text("records")?.map(|path| path.value),
        pattern: section.text("pattern")?.map(|pattern| pattern.value),
        delimiter: delimiter(section)?,
        decimal_mark: section.parsed("decimal_mark")?,
        date_order: section.parsed("date_order")?,
        ..Layout::default()
    };
    check(section, &layout)?;
    Ok(FormatSettings { layout, encoding: section.parsed("encoding")?.unwrap_or_default(), time: time(section)? })
}

/// Adds the keys that a file has, or a request, and a broker's message hasn't.
pub(super) fn read_file_layout(section: &Section<'_>, layout: &mut Layout) -> Result<(), SpannedError> {
    let lines =
        |key| Ok::<_, SpannedError>(section.count(key, 0..=Layout::MAX_TOP_LINES as u32)?.map(|it| it.value.into()));
    let cells = |key| Ok::<_, SpannedError>(section.count(key, 1..=100_000)?.map(|it| it.value as usize));
    layout.line_ends = section.parsed("line_ends")?;
    layout.json_array = section.has("json_array").then(|| section.flag("json_array")).transpose()?;
    layout.skip_lines = lines("skip_lines")?;
    layout.header_lines = lines("header_lines")?;
    layout.unit_lines = lines("unit_lines")?;
    layout.columns = section.texts("columns")?.map(|names| names.value.into_iter().map(|name| name.value).collect());
    layout.min_cells = cells("min_cells")?;
    layout.max_cells = cells("max_cells")?;
    if let Some(numbers) = section.table("numbers", "{ price = \"comma formatted\" }")? {
        for column in numbers.keys() {
            layout.numbers.extend(numbers.parsed(column)?.map(|format| (column.to_owned(), format)));
        }
    }
    if layout.header_lines == Some(0) && layout.columns.is_none() {
        return Err(section
            .flaw_at("header_lines", "with no header, the columns have no names")
            .hint("name them, as in columns = [\"time\", \"price\"]"));
    }
    check(section, layout)
}

fn check(section: &Section<'_>, layout: &Layout) -> Result<(), SpannedError> {
    layout.check().map_err(|cause| SpannedError::new(&section.span, cause))
}

fn delimiter(section: &Section<'_>) -> Result<Option<char>, SpannedError> {
    let Some(text) = section.text("delimiter")? else { return Ok(None) };
    // In single quotes, TOML leaves `\t` as it is.
    let delimiter = if matches!(text.as_str(), "tab" | "\\t") { Ok('\t') } else { text.parse() };
    let wrong = |_| text.flaw("`delimiter` must be one character").hint("write one such as \";\", or \"tab\"");
    delimiter.map(Some).map_err(wrong)
}

fn time(section: &Section<'_>) -> Result<Option<TimeField>, SpannedError> {
    let Some(field) = section.text("time")? else {
        return match ["time_unit", "time_format", "time_zone", "date", "date_order", "lag"]
            .into_iter()
            .find(|key| section.has(key))
        {
            Some(key) => Err(section
                .flaw_at(key, format_args!("`{key}` means nothing without `time`"))
                .hint("name the field that holds each record's time, as in time = \"timestamp\"")),
            None => Ok(None),
        };
    };
    if field.is_empty() {
        return Err(field.flaw("`time` has an empty name").hint("name a field, or leave the key out"));
    }
    let mut settings =
        TimeSettings::new().unit(section.parsed::<TimeUnit>("time_unit")?).date(section.parsed::<Day>("date")?);
    if let Some(zone) = section.parsed("time_zone")? {
        settings = settings.zone(zone);
    }
    if let Some(pattern) = section.text("time_format")? {
        settings = settings.format(pattern.as_str());
        settings.check().map_err(|cause| pattern.flaw(cause))?;
    }
    Ok(Some(TimeField { name: field.value, settings }))
}
