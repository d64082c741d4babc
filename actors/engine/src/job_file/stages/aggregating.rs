//! `tumbling`, `sliding`, `session` and `running`: the stages whose `select` is over aggregates.

use std::ops::Range;

use keyweir_behaviours::builtin::Running;
use keyweir_behaviours::expression::{Expression, GroupKind, Grouping, SelectList, Selected};
use keyweir_behaviours::window::{Session, Sliding, Tumbling, Window};
use keyweir_state::{Row, Span, TimeZone};

use super::{KeyPlan, StagePlan, clause, is_in_arrival_order, require_name};
use crate::job_file::error::{Fault, Faults};
use crate::job_file::flow::{Demand, Flow};
use crate::job_file::parts::Type;
use crate::job_file::section::{Located, Section};
use crate::{Behaviour, Keyed, Stream};

type StageType = Type<Box<dyn StagePlan>>;

pub(super) const TUMBLING: StageType = Type {
    name: "tumbling",
    keys: &["key", "select", "having", "size", "offset", "time_zone"],
    read: |section, _| read(section, Shape::Tumbling(Alignment::read(section)?)),
};

pub(super) const SLIDING: StageType = Type {
    name: "sliding",
    keys: &["key", "select", "having", "size", "slide", "offset", "time_zone"],
    read: |section, _| read(section, Shape::Sliding(Alignment::read(section)?, length(section, "slide", "\"10s\"")?)),
};

pub(super) const SESSION: StageType = Type {
    name: "session",
    keys: &["key", "select", "having", "gap"],
    read: |section, _| read(section, Shape::Session(length(section, "gap", "\"30m\"")?)),
};

pub(super) const RUNNING: StageType = Type {
    name: "running",
    keys: &["key", "select", "having", "order", "expire"],
    read: |section, _| {
        let expire = section.positive_span("expire")?.map(|expire| expire.value);
        read(section, Shape::Running { expire, is_in_arrival_order: is_in_arrival_order(section)? })
    },
};

enum Shape {
    Tumbling(Alignment),
    /// With the slide.
    Sliding(Alignment, Span),
    /// With the gap.
    Session(Span),
    Running {
        expire: Option<Span>,
        is_in_arrival_order: bool,
    },
}

struct Alignment {
    size: Span,
    offset: Span,
    zone: TimeZone,
}

fn length(section: &Section<'_>, key: &str, example: &str) -> Result<Span, Fault> {
    Ok(section.require(key, example, Section::positive_span)?.value)
}

impl Alignment {
    fn read(section: &Section<'_>) -> Result<Self, Fault> {
        Ok(Self {
            size: length(section, "size", "\"1m\"")?,
            offset: section.offset("offset")?.map_or(Span::ZERO, |offset| offset.value),
            zone: section.parsed("time_zone")?.unwrap_or_default(),
        })
    }

    fn describe(&self) -> String {
        let offset = clause("offset", Some(self.offset).filter(|offset| !offset.is_zero()));
        format!(
            ", size {}{offset}{}",
            self.size,
            clause("time_zone", Some(&self.zone).filter(|zone| **zone != TimeZone::UTC))
        )
    }
}

struct Aggregating {
    header: Range<usize>,
    shape: Shape,
    key: KeyPlan,
    select: Located<SelectList>,
    having: Option<Located<Expression>>,
}

fn read(section: &Section<'_>, shape: Shape) -> Result<Box<dyn StagePlan>, Faults> {
    require_name(section)?;
    Ok(Box::new(Aggregating {
        header: section.span.clone(),
        shape,
        key: KeyPlan::read(section)?,
        select: section.require("select", "\"count(*) AS events\"", Section::select_list)?,
        having: section.expression("having")?,
    }))
}

impl Aggregating {
    fn kind(&self) -> GroupKind {
        if matches!(self.shape, Shape::Running { .. }) { GroupKind::UpToEvent } else { GroupKind::Window }
    }

    /// Each result as the row that `having` and `select` read.
    fn contexts(&self, name: &str, events: Keyed<Row>, grouping: Grouping) -> Result<Stream<Row>, String> {
        let aggregates = Selected(grouping.clone());
        match &self.shape {
            Shape::Tumbling(Alignment { size, offset, zone }) => {
                windows(name, events, Tumbling::new(*size).offset(*offset).time_zone(zone.clone()), grouping)
            }
            Shape::Sliding(Alignment { size, offset, zone }, slide) => {
                windows(name, events, Sliding::new(*size, *slide).offset(*offset).time_zone(zone.clone()), grouping)
            }
            Shape::Session(gap) => windows(name, events, Session::with_gap(*gap), grouping),
            Shape::Running { expire, is_in_arrival_order } => {
                let mut running = Running::<Row, Selected>::new(aggregates);
                if let Some(quiet) = expire {
                    running = running.expire(quiet.to_duration());
                }
                if *is_in_arrival_order {
                    running = running.in_arrival_order();
                }
                let updates = events.process(name, running);
                Ok(updates.map(move |update| grouping.context(&update.key, &[update.time], update.value)))
            }
        }
    }
}

/// An error says which settings don't go together.
fn windows(name: &str, events: Keyed<Row>, window: impl Window, grouping: Grouping) -> Result<Stream<Row>, String> {
    let behaviour = window.aggregate(Selected(grouping.clone()));
    behaviour.check()?;
    let windows = events.process(name, behaviour);
    Ok(windows.map(move |window| grouping.context(&window.key, &[window.start, window.end], window.value)))
}

impl StagePlan for Aggregating {
    fn describe(&self) -> String {
        let shape = match &self.shape {
            Shape::Tumbling(alignment) => alignment.describe(),
            Shape::Sliding(alignment, slide) => format!("{}, slide {slide}", alignment.describe()),
            Shape::Session(gap) => format!(", gap {gap}"),
            Shape::Running { expire, is_in_arrival_order } => {
                clause("order", is_in_arrival_order.then_some("arrival")) + &clause("expire", *expire)
            }
        };
        format!("{}{shape}, select {}{}", self.key, self.select.value, clause("having", self.having.as_deref()))
    }

    fn demand(&self, _: Demand) -> Demand {
        self.key.demand().with_fields(Grouping::fields(self.kind(), &self.select, self.having.as_deref()))
    }

    fn build(&self, name: &str, Flow { rows, layout }: Flow) -> Result<Flow, Fault> {
        let key = self.key.fields(&layout)?;
        let compile = |having| Grouping::new(self.kind(), key.clone(), &self.select, having, &layout);
        // Without `having` first, so that a mistake is shown on the line that holds it.
        let mut grouping = self.select.blame(compile(None))?;
        if let Some(having) = &self.having {
            grouping = having.blame(compile(Some(having)))?;
        }
        let (arguments, having, result) =
            (grouping.arguments.clone(), grouping.having.clone(), grouping.result.clone());
        let events = match key.names() {
            [] => rows.unkeyed().try_map(move |row| arguments.event_in_place(row)),
            _ => rows.try_key_and_map(move |row| key.key(row), move |row| arguments.event_in_place(row)),
        };
        let mut contexts =
            self.contexts(name, events, grouping).map_err(|problem| Fault::new(&self.header, problem))?;
        if let Some(having) = having {
            contexts = contexts.try_filter(move |context| having.holds(context));
        }
        let layout = result.layout().clone();
        Ok(Flow { rows: contexts.try_map(move |context| result.apply(&context)), layout })
    }
}
