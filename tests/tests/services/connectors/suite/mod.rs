//! The crash suite: a real node runs a job with one connector, and is harmed in seeded random ways while events flow.
//! In the end the events must have arrived as the connector's guarantee says.
//!
//! `KEYWEIR_TEST_SEED` picks other events and other moments.

mod events;
mod job;
mod lives;
mod trial;

pub use events::Event;
pub use job::{FILE_SINK, Job, refuses_sink, refuses_source};
use keyweir_tests::Proxy;
pub use lives::{Lives, Numbered};
pub use trial::{sink_survives, source_survives};

/// A server of a test's own.
pub trait Server {
    /// The link through which the program reaches it. The test's own client goes round it.
    fn link(&self) -> &Proxy;

    /// Ends it as abruptly as it can be ended without losing what it has acknowledged.
    fn stop(&mut self);

    /// Starts it again on the same port and data, and waits until it answers.
    fn start(&mut self);
}

/// A server that a job reads. Every source must give each event once, in the order of its key.
pub trait SourceCase: Server {
    /// Whether the source ends. It is then given all its events before the job starts, and must read them in pieces
    /// of a few hundred at most.
    const IS_FINITE: bool = false;

    /// The keys of a `[[source]]` that gives records with the fields of an [`Event`]. It has no `time` or `idle`.
    fn source(&self) -> String;

    /// Stores `events` durably, each key's in order.
    fn put(&mut self, events: &[Event]);
}

/// A server that a job writes.
pub trait SinkCase: Server {
    /// What `keyweir check` must say: `exactly once` or `at least once`. Either way, each key's events must first
    /// appear in order.
    const GUARANTEE: &str;

    /// The keys of a `[[sink]]` that takes records with the fields of an [`Event`].
    fn sink(&self) -> String;

    /// All that a reader of the destination sees, repeats included, each key's in the order in which it is stored.
    fn results(&mut self) -> Vec<Event>;

    /// Whether the program has a transaction open, if the sink uses any. The suite goes on until a kill has hit one.
    fn is_in_transaction(&mut self) -> Option<bool> {
        None
    }
}

/// A job whose answer loses the row of `a`, and changes that of `b`. `sink` has the keys of its sink.
pub fn run_updating_query(sink: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.csv"), "k,t\na,1\nb,2\na,3\nb,4\nb,5\n").unwrap();
    let text = format!(
        "name = 'odd'\n[[source]]\ntype = 'file'\nname = 'e'\npath = 'in.csv'\ntime = 't'\ntime_unit = 's'\n\
         [[stage]]\ntype = 'sql'\nname = 'odd'\nemit = '1s'\n\
         query = \"SELECT k, count(*) AS n FROM e GROUP BY k HAVING k = 'b' OR n = 1\"\n[[sink]]\nkey = 'k'\n{sink}"
    );
    let pipeline = keyweir::JobFile::parse(&text, folder.path()).unwrap().into_pipeline();
    let run = async { keyweir::Node::temporary().await?.submit(pipeline).await?.finished().await };
    assert_eq!(tokio::runtime::Runtime::new().unwrap().block_on(run).unwrap().rejected, 0);
}
