use std::path::PathBuf;
use std::sync::Arc;

use keyweir_protocol::Tuning;
use keyweir_state::StoreError;
use keyweir_state::version::Versions;

use crate::{Error, ErrorKind};

/// How a node is set up.
#[derive(Clone, Debug)]
pub struct NodeSettings {
    /// Its name.
    pub name: String,
    /// What messages call its store.
    pub place: String,
    /// Its state folder, unless that is temporary.
    pub folder: Option<PathBuf>,
    /// How many threads do its work.
    pub threads: usize,
    /// The memory that its groups' state may take.
    pub memory_budget: usize,
    /// Whether groups move to even out the load without being asked.
    pub rebalances: bool,
    /// Whether its store is for one job alone.
    pub is_single_job: bool,
    /// Whether it opens no source and no sink, as when it only takes a backup in.
    pub is_offline: bool,
    /// The versions that it speaks. Only tests give it others than those of its release.
    pub versions: Versions,
    /// Sizes and times.
    pub tuning: Arc<Tuning>,
}

impl Default for NodeSettings {
    fn default() -> Self {
        Self {
            name: "local".to_owned(),
            place: "the store".to_owned(),
            folder: None,
            threads: std::thread::available_parallelism().map_or(1, usize::from),
            memory_budget: 700 << 20,
            rebalances: true,
            is_single_job: false,
            is_offline: false,
            versions: Versions::of_this_process(),
            tuning: Arc::default(),
        }
    }
}

impl NodeSettings {
    pub fn store_error(&self, error: &StoreError) -> Error {
        if *error == StoreError::Closed {
            Error::stopped()
        } else {
            Error::new(ErrorKind::State, format!("{} {error}", self.place))
        }
    }
}
