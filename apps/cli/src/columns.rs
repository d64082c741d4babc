//! Aligned columns, for people.

/// The rows under their headings, each column as wide as its widest cell.
pub fn table<const COLUMNS: usize>(headings: [&str; COLUMNS], rows: impl Iterator<Item = [String; COLUMNS]>) -> String {
    let rows: Vec<_> = std::iter::once(headings.map(str::to_owned)).chain(rows).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; COLUMNS] = std::array::from_fn(width);
    let line = |row: &[String; COLUMNS]| {
        let cells: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Spells out control characters. They came with the input, and must not drive the terminal.
pub fn printable(text: &str) -> String {
    let spelt = |next: char| if next.is_control() { next.escape_default().to_string() } else { next.to_string() };
    text.chars().map(spelt).collect()
}
