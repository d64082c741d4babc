//! The options that say what a file can't say for itself.

use keyweir::ConnectorError;
use keyweir::format::{Day, Layout};

#[derive(clap::Args)]
pub struct LayoutOptions {
    /// The names of the columns of CSV that has no header
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    pub columns: Option<Vec<String>>,
    /// The list in each JSON message whose items are the records, such as data
    #[arg(long, value_name = "FIELD")]
    pub records: Option<String>,
    /// Read lines by this regular expression, whose named groups are the fields; combined reads a web server's log
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    pub pattern: Option<String>,
    /// The day of times that count from midnight: a date, or file to take it from each file's name
    #[arg(long, value_name = "DATE")]
    pub date: Option<Day>,
}

impl LayoutOptions {
    pub fn stated(&self) -> Result<Layout, ConnectorError> {
        let (columns, records, pattern) = (self.columns.clone(), self.records.clone(), self.pattern.clone());
        let layout = Layout { columns, records, pattern, ..Layout::default() };
        layout.check().map(|()| layout)
    }
}
