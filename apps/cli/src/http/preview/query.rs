//! The job file that a query from the page stands for.

use keyweir::{JobFileError, Node, Sql};
use serde::Deserialize;
use toml::Value;
use utoipa::ToSchema;

use crate::toml_table::{query_stage, table};

/// What the query calls the records that are pasted in.
pub const SAMPLE: &str = "sample";
/// How far out of order the events that are sent to a job may be, unless the user has said.
const USUAL_LAG: &str = "5s";

/// A query, and what it may read besides the node's files and tables.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PreviewQuery {
    /// A quoted path is one of the node's files, a name is one of its tables, and `sample` is the sample.
    #[schema(example = "SELECT k, sum(v) AS total FROM sample GROUP BY k")]
    query: String,
    /// Records, as CSV or JSON Lines.
    #[serde(default)]
    #[schema(example = "k,v\na,1\na,2\n")]
    pub sample: String,
    /// How far out of order records may be, such as `5s`. A table needs one if the query goes by its time.
    lag: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Sample,
    Table,
    File,
}

struct QueriedTable {
    kind: Kind,
    name: String,
    time: Option<String>,
}

/// What a query reads. The sample comes first, since a job file's first source is the one that is replaced.
pub struct Tables(Vec<QueriedTable>);

impl Tables {
    pub fn has_sample(&self) -> bool {
        self.0.iter().any(|table| table.kind == Kind::Sample)
    }
}

impl PreviewQuery {
    pub fn tables(&self, node: &Node) -> Result<Tables, JobFileError> {
        let kind = |name: &str| match node.table(name) {
            _ if name == SAMPLE && !self.sample.is_empty() => Kind::Sample,
            Err(_) if name.contains(['.', '/', '*']) => Kind::File,
            _ => Kind::Table,
        };
        let named = Sql::tables_of(&self.query, self.lag.is_some())?.into_iter();
        let mut tables: Vec<_> = named.map(|(name, time)| QueriedTable { kind: kind(&name), name, time }).collect();
        tables.sort_by_key(|table| table.kind);
        Ok(Tables(tables))
    }

    /// Its sources and its stage. In a job that `stays`, events like the sample's are sent over HTTP.
    pub fn job_file(&self, tables: &Tables, stays: bool) -> String {
        let source = |(number, QueriedTable { kind, name, time }): (u32, &QueriedTable)| {
            let only = |wanted: Kind, value: &str| (*kind == wanted).then(|| Value::from(value));
            let is_csv = !self.sample.trim_start().starts_with('{');
            let lag = self.lag.as_deref().or((stays && *kind == Kind::Sample).then_some(USUAL_LAG));
            table([
                ("type", Some(["http", "table", "file"][*kind as usize].into())),
                ("name", Some(if *kind == Kind::File { format!("file {number}") } else { name.clone() }.into())),
                ("path", only(Kind::File, name)),
                ("table", only(Kind::Table, name)),
                ("format", only(Kind::Sample, "csv").filter(|_| is_csv)),
                ("time", time.as_deref().map(Value::from)),
                ("lag", lag.filter(|_| time.is_some()).map(Value::from)),
            ])
        };
        let (sources, stage) = ((1..).zip(&tables.0).map(source).collect(), query_stage(&self.query, None));
        let parts = table([("source", Some(Value::Array(sources))), ("stage", Some(vec![stage].into()))]);
        toml::to_string(&parts).expect("tables of text can be written")
    }
}
