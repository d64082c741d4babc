//! How the groups of a job agree on the event time at which its rules change.
//!
//! Each source logs that a plan version takes effect above everything that it has sent, and its frontier says so from
//! then on. A group takes the highest such time once all its producers have reported, and reports that in turn. Between
//! the first report and the last its watermark stands still, so it can't pass the time before it knows it.
//!
//! A frontier names only the latest plan version. That is enough, since the next isn't made until every group with rules
//! has taken this one.

use serde::{Deserialize, Serialize};

use super::inputs::InputProgress;
use crate::edge::{Flow, Switch};

/// What a group's log has said of plan versions.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Switching {
    /// The number of the last one in the log.
    pub announced: u32,
    /// That one's rules for this stage, until it is taken.
    pub revision: Option<Vec<u8>>,
    pub taken: Option<Switch>,
}

/// What a group's producers say of plan versions.
pub(super) enum Agreement {
    /// Nothing new.
    Settled,
    /// Some have reported one that others, or the group's own log, have not.
    Awaited,
    Reached(Switch),
}

impl Switching {
    pub(super) fn agreement(&self, producers: &[InputProgress]) -> Agreement {
        let highest = producers.iter().filter_map(|producer| producer.switch).max();
        let is_new = |highest: &Switch| self.taken.is_none_or(|taken| taken.version < highest.version);
        let Some(mut switch) = highest.filter(is_new) else { return Agreement::Settled };
        for producer in producers.iter().filter(|producer| producer.switch.is_none_or(|it| it.version < switch.version))
        {
            if producer.flow != Flow::Ended {
                return Agreement::Awaited;
            }
            switch.from = switch.from.max(producer.latest.saturating_add_nanos(1));
        }
        if self.announced < switch.version { Agreement::Awaited } else { Agreement::Reached(switch) }
    }
}
