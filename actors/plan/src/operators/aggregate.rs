//! `tumbling`, `sliding`, `session` and `running`: the stages whose `select` is over aggregates.

use std::fmt;

use keyweir_behaviours::expression::{ColumnType, Expression, GroupKind, Grouping, Layout, SelectList};
use keyweir_state::{Span, TimeZone};
use serde::{Deserialize, Serialize};

use super::{Key, Kind, Logic, StageType, StatePart, clause, is_in_arrival_order, require_name};
use crate::settings::{Located, Section};
use crate::{Demand, Flaw, Flaws, Schema};

pub(super) const TUMBLING: StageType = StageType {
    name: "tumbling",
    keys: &["key", "select", "having", "size", "offset", "time_zone"],
    read: |section, _| read(section, Frame::Tumbling(Alignment::read(section)?)),
};

pub(super) const SLIDING: StageType = StageType {
    name: "sliding",
    keys: &["key", "select", "having", "size", "slide", "offset", "time_zone"],
    read: |section, _| {
        let alignment = Alignment::read(section)?;
        read(section, Frame::Sliding { alignment, slide: length(section, "slide", "\"10s\"")? })
    },
};

pub(super) const SESSION: StageType = StageType {
    name: "session",
    keys: &["key", "select", "having", "gap"],
    read: |section, _| read(section, Frame::Session { gap: length(section, "gap", "\"30m\"")? }),
};

pub(super) const RUNNING: StageType = StageType {
    name: "running",
    keys: &["key", "select", "having", "order", "expire"],
    read: |section, _| {
        let expire = section.positive_span("expire")?.map(|expire| expire.value);
        read(section, Frame::Running { expire, is_in_arrival_order: is_in_arrival_order(section)? })
    },
};

/// Which of a key's events make a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each is a stage's `type`, with its keys")]
pub enum Frame {
    Tumbling(Alignment),
    Sliding { alignment: Alignment, slide: Span },
    Session { gap: Span },
    Running { expire: Option<Span>, is_in_arrival_order: bool },
}

/// Where windows start and end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alignment {
    /// Their `size`.
    pub size: Span,
    /// Their `offset`.
    pub offset: Span,
    /// Their `time_zone`.
    pub zone: TimeZone,
}

fn length(section: &Section<'_>, key: &str, example: &str) -> Result<Span, Flaw> {
    Ok(section.require(key, example, Section::positive_span)?.value)
}

impl Alignment {
    fn read(section: &Section<'_>) -> Result<Self, Flaw> {
        Ok(Self {
            size: length(section, "size", "\"1m\"")?,
            offset: section.offset("offset")?.map_or(Span::ZERO, |offset| offset.value),
            zone: section.parsed("time_zone")?.unwrap_or_default(),
        })
    }
}

impl fmt::Display for Alignment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let offset = clause("offset", Some(self.offset).filter(|offset| !offset.is_zero()));
        let zone = clause("time_zone", Some(&self.zone).filter(|zone| **zone != TimeZone::UTC));
        write!(formatter, ", size {}{offset}{zone}", self.size)
    }
}

impl fmt::Display for Frame {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tumbling(alignment) => alignment.fmt(formatter),
            Self::Sliding { alignment, slide } => write!(formatter, "{alignment}, slide {slide}"),
            Self::Session { gap } => write!(formatter, ", gap {gap}"),
            Self::Running { expire, is_in_arrival_order } => {
                let order = clause("order", is_in_arrival_order.then_some("arrival"));
                write!(formatter, "{order}{}", clause("expire", *expire))
            }
        }
    }
}

/// Aggregates each key's events in frames.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aggregate {
    /// Its frames.
    pub frame: Frame,
    key: Key,
    select: Located<SelectList>,
    having: Option<Located<Expression>>,
}

fn read(section: &Section<'_>, frame: Frame) -> Result<Kind, Flaws> {
    require_name(section)?;
    Ok(Kind::Aggregate(Aggregate {
        frame,
        key: Key::read(section)?,
        select: section.require("select", "\"count(*) AS events\"", Section::select_list)?,
        having: section.expression("having")?,
    }))
}

impl Aggregate {
    fn group_kind(&self) -> GroupKind {
        if matches!(self.frame, Frame::Running { .. }) { GroupKind::UpToEvent } else { GroupKind::Window }
    }

    /// Its parts, for rows of `input`.
    pub fn bind(&self, input: &Layout) -> Result<Grouping, Flaw> {
        let key = self.key.bind(input)?;
        let compile = |having| Grouping::new(self.group_kind(), key.clone(), &self.select, having, input);
        // Without `having` first, so that a mistake is shown on the line that holds it.
        let grouping = self.select.blame(compile(None))?;
        self.having.as_ref().map_or(Ok(grouping), |having| having.blame(compile(Some(having))))
    }
}

impl Logic for Aggregate {
    fn type_name(&self) -> &str {
        match self.frame {
            Frame::Tumbling(_) => TUMBLING.name,
            Frame::Sliding { .. } => SLIDING.name,
            Frame::Session { .. } => SESSION.name,
            Frame::Running { .. } => RUNNING.name,
        }
    }

    fn demand(&self, _: &Demand) -> Demand {
        self.key.demand().with_fields(Grouping::fields(self.group_kind(), &self.select, self.having.as_deref()))
    }

    fn output(&self, input: &Schema) -> Result<Schema, Flaw> {
        let layout = self.bind(&input.layout)?.result.layout().clone();
        Ok(Schema::new(layout, result_types(self.group_kind(), &self.key, &self.select, input)))
    }

    fn state(&self) -> Vec<StatePart> {
        let part = |(identity, meaning)| {
            StatePart::new(&(&self.key, &self.frame, identity), format!("{meaning}, {}{}", self.key, self.frame))
        };
        self.select.aggregates(self.having.as_deref()).into_iter().map(part).collect()
    }
}

/// The types of a result that has a key, the times of `kind`, and the columns of `select`.
pub(super) fn result_types<'a>(
    kind: GroupKind,
    key: &'a Key,
    select: &'a SelectList,
    input: &'a Schema,
) -> Vec<(&'a str, ColumnType)> {
    let field = |name: &str| if kind.times().contains(&name) { ColumnType::Time } else { input.type_of(name) };
    let times = kind.times().iter().map(|name| (*name, ColumnType::Time));
    select.column_types(&field).into_iter().chain(key.types(input)).chain(times).collect()
}

impl fmt::Display for Aggregate {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let having = clause("having", self.having.as_deref());
        write!(formatter, "{}{}, select {}{having}", self.key, self.frame, self.select.value)
    }
}
