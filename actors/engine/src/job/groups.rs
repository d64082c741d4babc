use keyweir_protocol::assignment::Member;
use keyweir_state::{GroupId, StoreId};

use super::Job;
use crate::Error;

/// Which nodes hold one group. A node is given by its name, or by its store's id if it has not been heard from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupCopies {
    /// The source, stage or sink that it is a part of.
    pub stage: String,
    /// Which of that stage's groups it is, from 0.
    pub index: u32,
    /// Rises with each new primary.
    pub epoch: u64,
    /// Its primary, once it has had one. A dead node stays the primary until another takes over.
    pub primary: Option<String>,
    /// The other in-sync copies.
    pub replicas: Vec<String>,
    /// The copies that are catching up.
    pub joining: Vec<String>,
}

impl Job {
    /// Where each of its groups is, as this node sees it, in the order of the stages.
    pub fn groups(&self) -> Result<Vec<GroupCopies>, Error> {
        let record = self.running().map(|_| self.current())?;
        let view = self.node.core().view();
        let name = |store: StoreId| view.name(store);
        let copies = |group: GroupId| {
            let stage = record.stage(group.stage).map(|stage| stage.name.clone()).unwrap_or_default();
            let unplaced = GroupCopies { stage, index: group.index, ..GroupCopies::default() };
            let Some(assignment) = view.assignment(group) else { return unplaced };
            let others = |members: &[Member]| {
                members
                    .iter()
                    .map(|member| member.store)
                    .filter(|store| *store != assignment.primary)
                    .map(name)
                    .collect()
            };
            GroupCopies {
                epoch: assignment.epoch,
                primary: Some(name(assignment.primary)),
                replicas: others(&assignment.in_sync),
                joining: others(&assignment.joining),
                ..unplaced
            }
        };
        Ok(record.group_ids().map(copies).collect())
    }
}
