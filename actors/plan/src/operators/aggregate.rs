//! `tumbling`, `sliding`, `session` and `running`: the stages whose `select` is over aggregates.

use std::fmt;

use keyweir_behaviours::Behaviour;
use keyweir_behaviours::aggregate::count;
use keyweir_behaviours::expression::{
    AggregateSlots, ColumnType, Expression, ExpressionError, GroupKind, Grouping, KeyFields, RowLayout, SelectList,
};
use keyweir_behaviours::window::{Session, Sliding, Window};
use keyweir_state::{Span, TimeZone};
use serde::{Deserialize, Serialize};

use super::{
    KeyColumns, OperatorDefinition, OperatorKind, QueryOperator, StageType, StatePart, clause, is_in_arrival_order,
    require_name,
};
use crate::meaning::{Meaning, Meanings};
use crate::schema::Ahead;
use crate::settings::{Located, Section};
use crate::{Demand, Emit, Schema, SpannedError, SpannedErrors, TableTime};

pub(super) const TUMBLING: StageType = StageType {
    name: "tumbling",
    keys: &["key", "select", "having", "size", "offset", "time_zone", "emit"],
    read: |section, _| read(section, Windowing::Tumbling(Alignment::read(section)?)),
};

pub(super) const SLIDING: StageType = StageType {
    name: "sliding",
    keys: &["key", "select", "having", "size", "slide", "offset", "time_zone", "emit"],
    read: |section, _| {
        let alignment = Alignment::read(section)?;
        read(section, Windowing::Sliding { alignment, slide: length(section, "slide", "\"10s\"")? })
    },
};

pub(super) const SESSION: StageType = StageType {
    name: "session",
    keys: &["key", "select", "having", "gap", "emit"],
    read: |section, _| read(section, Windowing::Session { gap: length(section, "gap", "\"30m\"")? }),
};

pub(super) const RUNNING: StageType = StageType {
    name: "running",
    keys: &["key", "select", "having", "order", "expire"],
    read: |section, _| {
        let expire = section.positive_span("expire")?.map(|expire| expire.value);
        read(section, Windowing::Running { expire, is_in_arrival_order: is_in_arrival_order(section)? })
    },
};

/// Which of a key's events make a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each is a stage's `type`, with its keys")]
pub enum Windowing {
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

fn length(section: &Section<'_>, key: &str, example: &str) -> Result<Span, SpannedError> {
    Ok(section.require(key, example, Section::positive_span)?.value)
}

impl Alignment {
    fn read(section: &Section<'_>) -> Result<Self, SpannedError> {
        Ok(Self {
            size: length(section, "size", "\"1m\"")?,
            offset: section.offset("offset")?.map_or(Span::ZERO, |offset| offset.value),
            zone: section.parsed("time_zone")?.unwrap_or_default(),
        })
    }
}

impl Alignment {
    /// The least and the most nanoseconds that a window can have, whatever months and changes of the clock do to it.
    pub(super) fn lengths(&self) -> Ahead {
        const HOUR_NANOS: i64 = 3_600 * 1_000_000_000;

        let usual = i64::try_from(self.size.to_duration().as_nanos()).unwrap_or(i64::MAX);
        let slack = match self.size.is_months() {
            true => usual / 7,
            // A zone has skipped a whole day.
            false if self.zone != TimeZone::UTC => {
                if self.size.is_calendar() {
                    25 * HOUR_NANOS
                } else {
                    2 * HOUR_NANOS
                }
            }
            false => 0,
        };
        Ahead { least: (usual - slack).max(1), most: usual.saturating_add(slack) }
    }
}

impl Windowing {
    /// Its windows as sliding ones, unless it has none of a fixed size.
    pub fn sliding(&self) -> Option<Sliding> {
        let (Alignment { size, offset, zone }, slide) = match self {
            Self::Tumbling(alignment) => (alignment, alignment.size),
            Self::Sliding { alignment, slide } => (alignment, *slide),
            Self::Session { .. } | Self::Running { .. } => return None,
        };
        Some(Sliding::new(*size, slide).offset(*offset).time_zone(zone.clone()))
    }

    /// Says which of its settings don't go together.
    pub(super) fn check(&self) -> Result<(), String> {
        match self {
            Self::Session { gap } => Session::with_gap(*gap).aggregate::<(), _>(count()).check(),
            _ => self.sliding().map_or(Ok(()), |windows| windows.aggregate::<(), _>(count()).check()),
        }
    }
}

impl fmt::Display for Alignment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let offset = clause("offset", Some(self.offset).filter(|offset| !offset.is_zero()));
        let zone = clause("time_zone", Some(&self.zone).filter(|zone| **zone != TimeZone::UTC));
        write!(formatter, ", size {}{offset}{zone}", self.size)
    }
}

impl fmt::Display for Windowing {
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
pub struct AggregateOperator {
    /// Its frames.
    pub frame: Windowing,
    pub(super) key: KeyColumns,
    pub(super) select: Located<SelectList>,
    pub(super) having: Option<Located<Expression>>,
    /// Where its accumulators are stored, once it has been edited.
    pub(super) slots: Option<AggregateSlots>,
}

fn read(section: &Section<'_>, frame: Windowing) -> Result<OperatorKind, SpannedErrors> {
    require_name(section)?;
    let stage = AggregateOperator {
        frame,
        key: KeyColumns::read(section)?,
        select: section.require("select", "\"count(*) AS events\"", Section::select_list)?,
        having: section.expression("having")?,
        slots: None,
    };
    Ok(match Emit::read(section)? {
        Some(emit) => {
            stage.frame.check().map_err(|problem| SpannedError::new(&section.span, problem))?;
            OperatorKind::Query(QueryOperator::of_windows(stage, emit))
        }
        None => OperatorKind::Aggregate(stage),
    })
}

impl AggregateOperator {
    pub(super) fn of_query(frame: Windowing, key: Vec<String>, select: SelectList) -> Self {
        Self { frame, key: KeyColumns::of(key), select: select.into(), having: None, slots: None }
    }

    /// As [`AggregateOperator::bind`], for a step of a query, where NULL is a key too.
    pub fn grouping(&self, input: &RowLayout) -> Result<Grouping, ExpressionError> {
        Grouping::new(
            GroupKind::Query,
            KeyFields::new(self.key.names(), input)?.taking_null(),
            &self.select,
            None,
            input,
        )
        .map(|grouping| grouping.stored_in(self.slots.as_ref()))
    }

    pub(super) fn name(&self) -> &str {
        self.type_name()
    }

    pub(super) fn is_of_windows(&self) -> bool {
        self.group_kind() == GroupKind::Window
    }

    pub(super) fn meanings(&self, input: &Meanings) -> Meanings {
        let groups = Meaning::of_all(input.fields(self.key.names())).with(&self.frame);
        let output = input.selecting(&self.select, Some(groups)).kept(groups);
        self.having.iter().fold(output, |output, having| output.filtered(output.term(having.term())))
    }

    fn group_kind(&self) -> GroupKind {
        if matches!(self.frame, Windowing::Running { .. }) { GroupKind::UpToEvent } else { GroupKind::Window }
    }

    /// Its parts, for rows of `input`.
    pub fn bind(&self, input: &RowLayout) -> Result<Grouping, SpannedError> {
        let key = self.key.bind(input)?;
        let compile = |having| Grouping::new(self.group_kind(), key.clone(), &self.select, having, input);
        // Without `having` first, so that a mistake is shown on the line that holds it.
        let grouping = self.select.blame(compile(None))?;
        let grouping = self.having.as_ref().map_or(Ok(grouping), |having| having.blame(compile(Some(having))))?;
        Ok(grouping.stored_in(self.slots.as_ref()))
    }
}

impl OperatorDefinition for AggregateOperator {
    fn type_name(&self) -> &str {
        match self.frame {
            Windowing::Tumbling(_) => TUMBLING.name,
            Windowing::Sliding { .. } => SLIDING.name,
            Windowing::Session { .. } => SESSION.name,
            Windowing::Running { .. } => RUNNING.name,
        }
    }

    fn demand(&self, _: &Demand) -> Demand {
        self.key.demand().with_fields(Grouping::fields(self.group_kind(), &self.select, self.having.as_deref()))
    }

    fn output(&self, input: &Schema) -> Result<Schema, SpannedError> {
        let layout = self.bind(&input.layout)?.result.layout().clone();
        Ok(Schema::new(layout, result_types(self.group_kind(), &self.key, &self.select, input)))
    }

    fn time(&self, input: &TableTime) -> TableTime {
        let at = |nanos| Ahead::default().moved(nanos);
        let [start, end] = [0, 1].map(|index| GroupKind::Window.times()[index]);
        input.with_columns(match &self.frame {
            Windowing::Tumbling(alignment) | Windowing::Sliding { alignment, .. } => {
                let Ahead { least: shortest, most: longest } = alignment.lengths();
                vec![(start, at(1 - longest).or(at(1 - shortest))), (end, at(1))]
            }
            Windowing::Session { .. } => vec![(end, at(1))],
            Windowing::Running { is_in_arrival_order: true, .. } => Vec::new(),
            Windowing::Running { .. } => vec![(GroupKind::UpToEvent.times()[0], at(0))],
        })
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
    key: &'a KeyColumns,
    select: &'a SelectList,
    input: &'a Schema,
) -> Vec<(&'a str, ColumnType)> {
    let field = |name: &str| if kind.times().contains(&name) { ColumnType::Time } else { input.type_of(name) };
    let times = kind.times().iter().map(|name| (*name, ColumnType::Time));
    select.column_types(&field).into_iter().chain(key.types(input)).chain(times).collect()
}

impl fmt::Display for AggregateOperator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let having = clause("having", self.having.as_deref());
        write!(formatter, "{}{}, select {}{having}", self.key, self.frame, self.select.value)
    }
}
