//! PostgreSQL: sources that read a query in the order of a unique key, or a table and its changes, and a sink that writes
//! each result exactly once.
//!
//! ```
//! # use keyweir_connectors::postgres;
//! #[derive(serde::Deserialize)]
//! struct Order {
//!     customer: String,
//! }
//!
//! let shop = postgres::Database::new("postgres://keyweir@localhost/shop").password("secret");
//! let orders = postgres::source(shop.clone(), "SELECT * FROM orders", ["id"]).rows::<Order>();
//! let totals = postgres::sink(shop, "totals").upsert(["customer"]);
//! ```

mod audit;
mod changes;
mod database;
mod horizon;
mod marks;
mod pager;
mod reader;
mod session;
mod sink;
mod source;
mod table;
mod unverified;

pub use changes::{PostgresChanges, changes};
pub use database::Database;
pub use sink::{PostgresSink, sink};
pub use source::{PostgresSource, SourceBuilder, source};

/// A name as SQL that can only be a name.
fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// `items`, each spelt by `spell`, with commas between.
fn list<T>(items: impl IntoIterator<Item = T>, spell: impl FnMut(T) -> String) -> String {
    items.into_iter().map(spell).collect::<Vec<_>>().join(", ")
}
