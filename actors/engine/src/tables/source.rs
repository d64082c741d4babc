//! A source that reads another job's table, and then its changes. Each of the table's groups is a split.

use std::sync::{Arc, OnceLock, Weak};

use async_trait::async_trait;
use keyweir_connectors::format::Format;
use keyweir_connectors::message::MessageFormat;
use keyweir_connectors::{ConnectorError, Source, Split, SplitReader, SplitStatus, stored};
use keyweir_runtime::Core;
use keyweir_state::GroupId;

use super::TableAddress;
use super::reader::TableReader;
use crate::ErrorKind;

/// The node that runs a plan, once one does. It is weak because the node holds the plan.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeLink(Arc<OnceLock<Weak<Core>>>);

impl NodeLink {
    pub fn join(&self, core: &Arc<Core>) {
        self.0.get_or_init(|| Arc::downgrade(core));
    }

    pub(super) fn core(&self) -> Result<Arc<Core>, ConnectorError> {
        self.0.get().and_then(Weak::upgrade).ok_or_else(|| ConnectorError::transient("the node has stopped"))
    }
}

/// The group that a split reads.
fn group_of(split: &Split) -> Result<GroupId, ConnectorError> {
    stored::decode(&split.detail, "a table's group")
}

pub(super) fn is_live(core: &Core, group: GroupId) -> bool {
    !core.view().is_gone(group)
}

pub(crate) struct TableSource<T> {
    node: NodeLink,
    name: String,
    format: MessageFormat<T>,
}

impl<T: Send + 'static> TableSource<T> {
    pub fn new(node: NodeLink, name: &str, format: impl Format<Event = T>) -> Self {
        Self { node, name: name.to_owned(), format: MessageFormat::json(format) }
    }
}

#[async_trait]
impl<T: Send + 'static> Source for TableSource<T> {
    type Event = T;

    fn describe(&self) -> String {
        format!("table `{}` as {}", self.name, self.format.describe())
    }

    fn is_finite(&self) -> bool {
        false
    }

    /// When the table's job is cancelled, or deals its keys out again, its splits end, and those of the next table of that name take their place.
    async fn splits(&self, known: &[SplitStatus]) -> Result<Vec<Split>, ConnectorError> {
        self.format.check()?;
        let core = self.node.core()?;
        if known.last().map(|status| group_of(&status.split)).transpose()?.is_some_and(|group| is_live(&core, group)) {
            return Ok(Vec::new());
        }
        // A job that this node has yet to start may be the one with the table.
        let jobs: Vec<_> = core.view().live_jobs().map(|job| job.id).collect();
        let may_come = !known.is_empty() || jobs.iter().any(|job| core.job(*job).is_none());
        let table = TableAddress::find(&core, &self.name).map_err(|error| {
            let advice = if error.kind() == ErrorKind::NotFound { "; submit the job that writes it" } else { "" };
            let message = format!("{error}{advice}");
            if may_come { ConnectorError::transient(message) } else { ConnectorError::invalid(message) }
        })?;
        let split = |index| {
            let mut split = Split::new(known.len() as u32 + index, format!("{}/{index}", self.name));
            split.detail = stored::encode(&GroupId { index, ..table.first });
            split
        };
        Ok((0..table.groups).map(split).collect())
    }

    async fn open(&self, split: &Split, cursor: Option<&[u8]>) -> Result<Box<dyn SplitReader<T>>, ConnectorError> {
        Ok(Box::new(TableReader::new(self.node.clone(), &self.name, group_of(split)?, self.format.clone(), cursor)?))
    }
}
