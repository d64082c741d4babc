//! The keys that say how a source's text is read.

use keyweir_connectors::format::{FormatSettings, Layout, TimeField, TimeSettings, TimeUnit};
use keyweir_plan::SpannedError;
use keyweir_plan::settings::Section;

/// The keys of every source.
pub(super) const KEYS: &[&str] =
    &["format", "encoding", "delimiter", "decimal_mark", "time", "time_unit", "time_format", "time_zone", "date_order"];

/// Reads those.
pub(super) fn settings(section: &Section<'_>) -> Result<FormatSettings, SpannedError> {
    let layout = Layout {
        syntax: section.parsed("format")?,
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
        return match ["time_unit", "time_format", "time_zone", "date_order", "lag"]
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
    let mut settings = TimeSettings::new().unit(section.parsed::<TimeUnit>("time_unit")?);
    if let Some(zone) = section.parsed("time_zone")? {
        settings = settings.zone(zone);
    }
    if let Some(pattern) = section.text("time_format")? {
        settings = settings.format(pattern.as_str());
        settings.check().map_err(|cause| pattern.flaw(cause))?;
    }
    Ok(Some(TimeField { name: field.value, settings }))
}
