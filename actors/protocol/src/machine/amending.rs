//! How the groups of a job agree on the event time at which its rules change.
//!
//! Each source logs that an amendment takes effect above everything that it has sent, and its frontier says so from
//! then on. A group takes the highest such time once all its producers have reported, and reports that in turn. Between
//! the first report and the last its watermark stands still, so it can't pass the time before it knows it.
//!
//! A frontier names only the latest amendment. That is enough, since the next isn't made until every group with rules
//! has taken this one.

use serde::{Deserialize, Serialize};

use super::inputs::Progress;
use crate::edge::{Amended, Flow};

/// What a group's log has said of amendments.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Amending {
    /// The number of the last one in the log.
    pub announced: u32,
    /// That one's text for this stage, until it is taken.
    pub text: Option<Vec<u8>>,
    pub taken: Option<Amended>,
}

/// What a group's producers say of amendments.
pub(super) enum Agreement {
    /// Nothing new.
    Settled,
    /// Some have reported one that others, or the group's own log, have not.
    Awaited,
    Reached(Amended),
}

impl Amending {
    pub(super) fn agreement(&self, producers: &[Progress]) -> Agreement {
        let highest = producers.iter().filter_map(|producer| producer.amended).max();
        let is_new = |highest: &Amended| self.taken.is_none_or(|taken| taken.version < highest.version);
        let Some(mut amended) = highest.filter(is_new) else { return Agreement::Settled };
        for producer in
            producers.iter().filter(|producer| producer.amended.is_none_or(|it| it.version < amended.version))
        {
            if producer.flow != Flow::Ended {
                return Agreement::Awaited;
            }
            amended.from = amended.from.max(producer.latest.saturating_add_nanos(1));
        }
        if self.announced < amended.version { Agreement::Awaited } else { Agreement::Reached(amended) }
    }
}
