//! What the registry holds for each group.

use keyweir_state::StoreId;
use serde::{Deserialize, Serialize};

use crate::tally::Tally;

/// A value of the registry.
#[derive(Clone, Debug, Default)]
pub struct Revisioned<T> {
    /// The revision at which the registry held it, which a compare-and-set must expect.
    pub revision: u64,
    /// The value.
    pub value: T,
}

/// One copy of a group, for one stretch of its membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Where it is.
    pub store: StoreId,
    /// The [`Assignment::version`] that let it join. Messages carry it, so that a delayed one from an earlier stretch
    /// can't speak for data that has since been dropped.
    pub ticket: u64,
}

/// Who holds a group. It changes only by compare-and-set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Assignment {
    /// Rises with each change.
    pub version: u64,
    /// Rises with each new primary, and each time that a primary restarts.
    pub epoch: u64,
    /// The primary's store.
    pub primary: StoreId,
    /// Tells the actor that raised the epoch from a later one on the same store, which must raise it again.
    pub claim: u64,
    /// The copies that have every committed entry. The primary is one.
    pub in_sync: Vec<Member>,
    /// The copies that are catching up.
    pub joining: Vec<Member>,
    /// The epoch at which an operator last accepted a loss. Data from before it may differ, and is thrown away.
    pub loss_epoch: u64,
    /// Set once the group has finished.
    pub outcome: Option<Tally>,
}

impl Assignment {
    /// Whether `store` is in sync.
    pub fn is_in_sync(&self, store: StoreId) -> bool {
        self.in_sync.iter().any(|member| member.store == store)
    }

    /// Every copy, in sync or joining.
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.in_sync.iter().chain(&self.joining)
    }

    /// The ticket of `store`, if it is a member.
    pub fn ticket(&self, store: StoreId) -> Option<u64> {
        self.members().find(|member| member.store == store).map(|member| member.ticket)
    }

    /// The same copies, past this many versions and epochs. The primary must raise the epoch again, as after a restart.
    pub fn skipping(self, count: u64) -> Self {
        Self { version: self.version + count, epoch: self.epoch + count, claim: 0, joining: Vec::new(), ..self }
    }

    /// What an operator sets when no in-sync copy is left: `store` goes on alone with whatever it has.
    pub fn accepting_loss(&self, store: StoreId) -> Self {
        let (version, epoch) = (self.version + 1, self.epoch + 1);
        let in_sync = vec![Member { store, ticket: version }];
        Self { version, epoch, primary: store, in_sync, loss_epoch: epoch, ..Self::default() }
    }
}
