//! Rules whose conditions are SQL, for job files.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use keyweir_state::{Row, Span, TimeZone, Value};
use serde::{Deserialize, Serialize};

use super::rule::{CompiledRule, Evaluate, Holds, Pattern, Test, When};
pub use super::stage::RulesBehaviour;
use crate::expression::{
    Condition, Expression, ExpressionError, GroupKind, Grouping, KeyFields, RowLayout, SelectList, name_is_taken,
};
use crate::{Delivery, Reject};

/// The field of a result that names its rule.
const RULE: &str = "rule";

/// The slot of a logged event that has the kinds of its key, once an edit has added fields after it.
pub const KEY_KINDS: &str = "\u{ffff}kinds";

/// A rule as a job file gives it. It displays in one spelling, without its name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// Its name.
    pub name: String,
    /// Its `where`.
    pub picks: Option<Expression>,
    /// Its kind.
    pub shape: RuleShape,
    /// Its `within`.
    pub within: Option<Duration>,
    /// Its `select`, which may be empty.
    pub select: SelectList,
}

/// The kind of a rule, with the keys that only that kind has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RuleShape {
    /// A threshold or, with `days`, a streak.
    When {
        /// Its `when`.
        when: Expression,
        /// Its `days`.
        days: Option<u32>,
        /// Whether it has `fire = "every"`.
        fires_every_time: bool,
    },
    /// Its `sequence`.
    Sequence(Vec<Expression>),
    /// Its `not_followed_by`.
    Absence(Expression),
}

impl Definition {
    fn when(&self) -> Option<&Expression> {
        if let RuleShape::When { when, .. } = &self.shape { Some(when) } else { None }
    }

    /// A field that it reads, and events of `logged` lack.
    pub fn lacking_field(&self, logged: &RowLayout) -> Option<&str> {
        self.fields().into_iter().find(|field| logged.reader(field).is_none())
    }

    /// The fields that it reads of each record.
    pub fn fields(&self) -> Vec<&str> {
        let tests = match &self.shape {
            RuleShape::When { .. } => &[],
            RuleShape::Sequence(steps) => steps.as_slice(),
            RuleShape::Absence(answers) => std::slice::from_ref(answers),
        };
        let tested = self.picks.iter().chain(tests).flat_map(Expression::fields);
        tested.chain(Grouping::fields(GroupKind::UpToEvent, &self.select, self.when())).collect()
    }
}

impl fmt::Display for Definition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.shape {
            RuleShape::When { when, days, fires_every_time } => {
                write!(formatter, "when {when}")?;
                days.map_or(Ok(()), |days| write!(formatter, " for {days} days"))?;
                formatter.write_str(if *fires_every_time { " every time" } else { "" })?;
            }
            RuleShape::Sequence(steps) => {
                let steps: Vec<_> = steps.iter().map(ToString::to_string).collect();
                write!(formatter, "sequence {}", steps.join(" then "))?;
            }
            RuleShape::Absence(answers) => write!(formatter, "not followed by {answers}")?,
        }
        self.within.map_or(Ok(()), |within| write!(formatter, " within {}", Span::from(within)))?;
        self.picks.as_ref().map_or(Ok(()), |picks| write!(formatter, " where {picks}"))?;
        self.select.names().next().map_or(Ok(()), |_| write!(formatter, " select {}", self.select))
    }
}

/// A stage's settings, other than its key and its rules.
#[derive(Clone, Debug, Default)]
pub struct RulesOptions {
    /// Whether it has `order = "arrival"`.
    pub in_arrival_order: bool,
    /// Its `time_zone`.
    pub zone: TimeZone,
    /// Its `keep`.
    pub keep: Option<Duration>,
    /// What it keeps of each record, for the job's life.
    pub kept: KeptFields,
}

/// What a stage keeps of each record.
#[derive(Clone, Debug)]
pub enum KeptFields {
    /// The fields that its first rules read, and these.
    Fields(Vec<String>),
    /// All of it.
    Record,
}

impl Default for KeptFields {
    fn default() -> Self {
        Self::Fields(Vec::new())
    }
}

impl RulesOptions {
    /// The layout of the events that a stage with these first rules logs, given that of its input.
    pub fn logged(&self, definitions: &[Definition], input: &RowLayout) -> RowLayout {
        let KeptFields::Fields(listed) = &self.kept else {
            return input
                .columns()
                .map_or_else(|| RowLayout::open([RowLayout::WHOLE]), RowLayout::new)
                .typed_as([input]);
        };
        let read = definitions.iter().flat_map(Definition::fields);
        RowLayout::new(read.chain(listed.iter().map(String::as_str)).collect::<BTreeSet<_>>()).typed_as([input])
    }
}

/// The compiled parts of a `rules` stage.
pub struct SqlRules {
    /// Makes the event that is logged for each record.
    pub events: Events,
    /// The behaviour. It gives each match as an object.
    pub stage: RulesBehaviour<Row, Value>,
    /// The fields that a match of any of the rules can have.
    pub columns: Vec<String>,
}

/// Cuts a record down to the fields that are kept, then the kinds of the key unless it is all text.
///
/// The fields are logged, rather than what the rules make of them, so that the kept events can serve other rules later.
pub struct Events {
    convert: Box<dyn Fn(Row) -> Row + Send + Sync>,
    key: KeyFields,
    kinds_slot: Option<usize>,
    /// The rules again, to reject a bad record before the keyed edge, while its text is still at hand.
    rules: RulesBehaviour<Row, Value>,
}

impl Events {
    /// Leaves bad records to the stage. Rules that may be replaced can't judge what a source sends, since it must send
    /// the same again after a crash.
    pub fn unjudged(self) -> Self {
        Self { rules: RulesBehaviour::new(), ..self }
    }

    /// The same, for a stage that has been edited to read rows of `input`, and whose events have the layout `logged`.
    pub fn converting(self, key: KeyFields, input: &RowLayout, logged: &RowLayout) -> Self {
        Self { convert: Box::new(input.converter(logged)), key, ..self }
    }

    /// The event for `record`.
    pub fn event(&self, record: Row) -> Result<Row, Reject> {
        let kinds = self.key.kinds(&record);
        let mut event = (self.convert)(record);
        match self.kinds_slot {
            Some(slot) => event[slot] = kinds.into(),
            None if kinds != 0 => event.push(kinds.into()),
            None => {}
        }
        self.rules.sight(&event, |_, _| {})?;
        Ok(event)
    }
}

impl SqlRules {
    /// Compiles a stage that reads rows of `input`. An error comes with the index of its rule.
    pub fn new(
        definitions: &[Definition],
        key: &KeyFields,
        options: &RulesOptions,
        input: &RowLayout,
    ) -> Result<Self, (usize, ExpressionError)> {
        Self::logging(definitions, key, options, input, options.logged(definitions, input))
    }

    /// The same, for a stage whose events have the layout `logged`.
    pub fn logging(
        definitions: &[Definition],
        key: &KeyFields,
        options: &RulesOptions,
        input: &RowLayout,
        logged: RowLayout,
    ) -> Result<Self, (usize, ExpressionError)> {
        let (mut stage, mut rules) = (RulesBehaviour::new(), RulesBehaviour::new());
        stage.set_zone(options.zone.clone());
        stage.field_names = Some(logged.names().to_vec());
        options.keep.into_iter().for_each(|keep| stage.set_keep(keep));
        stage.delivery = if options.in_arrival_order { Delivery::Arrival } else { Delivery::EventTime };
        let mut columns = vec![RULE.to_owned()];
        for (index, definition) in definitions.iter().enumerate() {
            let compile = |layout| compile(definition, key, layout).map_err(|error| (index, error));
            // Only the real input can tell that a field isn't there.
            let (_, names) = compile(input)?;
            let added: Vec<_> = names.into_iter().filter(|name| !columns.contains(name)).collect();
            columns.extend(added);
            stage.add(compile(&logged)?.0);
            rules.add(compile(&logged)?.0);
        }
        let events = Events {
            convert: Box::new(input.converter(&logged)),
            key: key.clone(),
            kinds_slot: logged.slot(KEY_KINDS),
            rules,
        };
        Ok(Self { events, stage, columns })
    }
}

/// A rule over events of `layout`, and the names of its results' fields.
fn compile(
    definition: &Definition,
    key: &KeyFields,
    layout: &RowLayout,
) -> Result<(CompiledRule<Row, Value>, Vec<String>), ExpressionError> {
    let width = layout.names().len();
    let test = |expression: &Expression| -> Result<Test<Row>, ExpressionError> {
        let condition = Condition::new(expression, layout)?;
        Ok(Box::new(move |event| condition.holds(&widened(event, width))))
    };
    let grouping = Grouping::new(GroupKind::UpToEvent, key.unread(), &definition.select, definition.when(), layout)?;
    let names = grouping.result.layout().names().to_vec();
    if names.iter().any(|name| name == RULE) {
        return Err(name_is_taken(RULE).word(RULE).within(&definition.select.to_string()));
    }
    let grouping = Arc::new(grouping);
    let pattern = match &definition.shape {
        RuleShape::When { days, fires_every_time, .. } => {
            let when =
                When { holds: holds(&grouping), calls: grouping.having_calls, fires_every_time: *fires_every_time };
            match days {
                Some(days) => Pattern::Streak(when, *days),
                None => Pattern::Threshold(when),
            }
        }
        RuleShape::Sequence(steps) => Pattern::Sequence(steps.iter().map(test).collect::<Result<_, _>>()?),
        RuleShape::Absence(answers) => Pattern::Absence(test(answers)?),
    };
    let (arguments, kinds_slot) = (grouping.arguments.clone(), layout.slot(KEY_KINDS).unwrap_or(width));
    let rule = CompiledRule {
        name: definition.name.clone(),
        definition: definition.to_string(),
        picks: definition.picks.as_ref().map(test).transpose()?,
        arguments: Box::new(move |event: &Row| {
            let mut values = arguments.event(&widened(event, width))?;
            values.extend(event.get(kinds_slot).cloned());
            Ok(values)
        }),
        aggregates: grouping.aggregates.clone(),
        within: definition.within,
        pattern,
        output: output(&definition.name, grouping),
    };
    Ok((rule, names))
}

/// An event from before an edit lacks the fields that were added, which are NULL.
#[inline]
fn widened(event: &[Value], width: usize) -> Cow<'_, [Value]> {
    if event.len() >= width {
        return Cow::Borrowed(event);
    }
    event.iter().cloned().chain(std::iter::repeat(Value::Null)).take(width).collect()
}

fn holds(grouping: &Arc<Grouping>) -> Holds {
    let given = grouping.key.names().len() + GroupKind::UpToEvent.times().len();
    if let Some(when) = grouping.having.as_ref().and_then(|when| when.without_slots(given)) {
        return Holds::OverResults(Box::new(move |results| when.holds(results)));
    }
    let grouping = grouping.clone();
    Holds::Afresh(Box::new(move |key, time, finished| {
        grouping.having.as_ref().map_or(Ok(true), |when| when.holds(&grouping.context(key, &[time], finished)))
    }))
}

fn output(rule: &str, grouping: Arc<Grouping>) -> Evaluate<Value> {
    let rule = Value::from(rule);
    Box::new(move |key, time, finished| {
        let mut values = grouping.result.apply(&grouping.context(key, &[time], finished))?;
        let names = grouping.result.layout().names().iter().map(Into::into);
        let fields = names.zip(values.iter_mut().map(std::mem::take));
        Ok(Value::Object([(RULE.into(), rule.clone())].into_iter().chain(fields).collect()))
    })
}
