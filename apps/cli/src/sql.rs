//! `keyweir sql`: one query over files, as the job file that it stands for.

mod terminal;

use std::io::IsTerminal;

use keyweir::format::Syntax;
use keyweir::{Connectors, JobFile, JobFileError, Mistake, Sql};
use toml::Value;

use self::terminal::AlignedTable;
use crate::exit::Usage;
use crate::layout::LayoutOptions;
use crate::progress::Results;
use crate::runner::{self, RunOptions};
use crate::toml_table::{query_stage, table};

const EXAMPLES: &str = "Examples:
  keyweir sql \"SELECT symbol, count(*) AS trades FROM 'trades.csv' GROUP BY symbol\"
  keyweir sql \"SELECT t.price - q.bid AS edge FROM 'trades.csv' t ASOF JOIN 'quotes.csv' q ON t.ts >= q.ts\"
  keyweir sql \"SELECT page, count(*) AS views FROM 'logs/*.jsonl' GROUP BY page\" --follow --time ts --emit 10s";

/// How far out of order records may be when they are followed, unless `--lag` says.
const USUAL_LAG: &str = "5s";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The query; a quoted path or glob is a table, and '-' is standard input
    #[arg(allow_hyphen_values = true)]
    query: String,
    /// Wait for more input in the files that have a time, or in all if none has
    #[arg(long)]
    follow: bool,
    /// How far out of order records may be; later ones are rejected [default: no limit; 5s with --follow]
    #[arg(long, value_name = "DURATION")]
    lag: Option<String>,
    /// The time column of the query's first file, where no window, join or frame names it
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
    /// Which versions of an updating answer to write: end, now, or a length such as 10s [default: end; now with --follow]
    #[arg(long, value_name = "WHEN")]
    emit: Option<String>,
    /// Where to write [default: standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<String>,
    /// How to write [default: by the extension; an aligned table on a terminal; else csv]
    #[arg(long, value_name = "csv|jsonl|parquet")]
    format: Option<Syntax>,
    /// Stop at the first record that is rejected or late
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    run: RunOptions,
    #[command(flatten, next_help_heading = "Reading the query's first file")]
    layout: LayoutOptions,
    /// What its numeric times count: s, ms, us or ns
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<String>,
    /// The zone of its times that name none
    #[arg(long, value_name = "ZONE", allow_hyphen_values = true)]
    time_zone: Option<String>,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut connectors = Connectors::default();
    if arguments.out().is_none() && arguments.format.is_none() && std::io::stdout().is_terminal() {
        connectors = connectors.sink(|_| AlignedTable);
    }
    let job = JobFile::parse_with(&arguments.job_file()?, "", connectors).map_err(without_the_file)?;
    let results = Results { noun: "row", may_use_stdout: job.writes_standard_output() };
    let pipeline = if arguments.strict { job.into_pipeline().strict() } else { job.into_pipeline() };
    runner::run(pipeline, None, &arguments.run, results).await
}

/// The user never saw the job file, so its line numbers would only confuse.
fn without_the_file(error: JobFileError) -> anyhow::Error {
    let JobFileError::Wrong { mistakes, .. } = &error else { return error.into() };
    let shown = |mistake: &Mistake| {
        let (text, line) = (mistake.to_string(), mistake.line());
        text.replacen(&format!("line {line}: "), "", 1).replacen(&format!("\n{line:>5} |"), "\n      |", 1)
    };
    Usage::error(mistakes.iter().map(shown).collect::<Vec<_>>().join("\n\n"))
}

impl Arguments {
    fn out(&self) -> Option<&str> {
        self.out.as_deref().filter(|out| *out != "-")
    }

    fn job_file(&self) -> anyhow::Result<String> {
        let text = |text: Option<&str>| text.map(Value::from);
        let has_ticks = self.emit.as_ref().is_some_and(|emit| emit != "end");
        let mut files = Sql::tables_of(&self.query, self.follow || self.lag.is_some() || has_ticks)?;
        if let Some((_, own)) = files.first_mut() {
            let of_log = self.layout.pattern.as_ref().filter(|it| *it == "combined").map(|_| "time".to_owned());
            *own = self.time.clone().or(own.take()).or(of_log);
            if own.is_none() && (self.time_unit.is_some() || self.time_zone.is_some() || self.layout.date.is_some()) {
                return Err(Usage::error(
                    "--time-unit, --time-zone and --date need a time; name its column with --time",
                ));
            }
        }
        let has_times = files.iter().any(|(_, time)| time.is_some());
        if !has_times && (self.lag.is_some() || has_ticks && !self.follow) {
            return Err(Usage::error(
                "--lag and --emit need a time, and the query uses none; name its column with --time",
            ));
        }
        let lag = self.lag.as_deref().or(self.follow.then_some(USUAL_LAG));
        let source = |(number, (path, time)): (u32, &(String, Option<String>))| {
            let (first, layout) = (|value: Option<Value>| value.filter(|_| number == 1), &self.layout);
            table([
                ("columns", first(layout.columns.clone().map(Value::from))),
                ("records", first(text(layout.records.as_deref()))),
                ("pattern", first(text(layout.pattern.as_deref()))),
                ("date", first(layout.date.map(|day| day.to_string().into()))),
                ("time_unit", first(text(self.time_unit.as_deref()))),
                ("time_zone", first(text(self.time_zone.as_deref()))),
                ("type", Some("file".into())),
                ("name", Some(format!("file {number}").into())),
                ("path", text(Some(path))),
                ("time", text(time.as_deref())),
                ("lag", text(lag.filter(|_| time.is_some()))),
                // With no lag a time far ahead makes nothing late, and may well be a due date.
                ("max_ahead", text((time.is_some() && lag.is_none()).then_some("100000d"))),
                ("follow", (self.follow && time.is_some() == has_times).then_some(true.into())),
            ])
        };
        let stage = query_stage(&self.query, self.emit.as_deref());
        let format = self.format.or(self.out().and_then(|out| Syntax::of_path(out.as_ref()))).unwrap_or(Syntax::Csv);
        let sink = table([
            ("type", Some(if self.out().is_some() { "file" } else { "stdout" }.into())),
            ("path", text(self.out())),
            ("format", Some(format.to_string().into())),
        ]);
        Ok(toml::to_string(&table([
            ("name", Some("sql".into())),
            ("source", Some(Value::Array((1..).zip(&files).map(source).collect()))),
            ("stage", Some(vec![stage].into())),
            ("sink", Some(vec![sink].into())),
        ]))?)
    }
}
