//! The `rules` stage, and its `[[stage.rule]]` tables.

use std::fmt;
use std::time::Duration;

use keyweir_behaviours::expression::{ColumnType, GroupKind, RowLayout, SelectList};
use keyweir_behaviours::rules::sql::{Definition, KEY_KINDS, KeptFields, RuleShape, RulesOptions, SqlRules};
use keyweir_state::{Span, TimeZone};
use serde::{Deserialize, Serialize};

use super::aggregate::result_types;
use super::key::unquoted;
use super::{
    JobFacts, KeyColumns, OperatorDefinition, OperatorKind, StageType, StatePart, clause, is_in_arrival_order,
    require_name,
};
use crate::settings::{self, Located, Section};
use crate::{Demand, Schema, SpannedError, SpannedErrors};

pub(super) const TYPE: StageType =
    StageType { name: "rules", keys: &["key", "order", "time_zone", "keep", "fields", "rule"], read };

const RULE_KEYS: &[&str] =
    &["name", "where", "when", "within", "days", "fire", "sequence", "not_followed_by", "select"];
/// The keys that say which kind a rule is.
const KINDS: [&str; 3] = ["when", "sequence", "not_followed_by"];
const MAX_DAYS: u32 = 10_000;
const MAX_STEPS: usize = 64;

/// Matches patterns in each key's events.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RulesOperator {
    /// Its key.
    pub key: KeyColumns,
    /// Whether it has `order = "arrival"`.
    pub is_in_arrival_order: bool,
    /// Its `fields`.
    fields: Option<Vec<String>>,
    /// Whether it keeps all of each record, for later rules to look at.
    keeps_records: bool,
    /// Whether later versions of the plan may give it other rules.
    pub is_changeable: bool,
    /// Whether something after it has fixed the fields that a match may have.
    pub(crate) fixes_columns: bool,
    /// The rules that it starts with, which fix what its sources send.
    pub(crate) first: RuleSet,
    /// Once an edit has cut the job, `first` are only the rules of that edit. Its groups began with these, and log
    /// events of this layout.
    origin: Option<(RuleSet, RowLayout)>,
}

/// The part of a `rules` stage that may change while it runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RuleSet {
    /// Each one's span reaches from its header to the end of its last value.
    rules: Vec<Located<Definition>>,
    zone: TimeZone,
    keep: Option<Duration>,
}

fn read(section: &Section<'_>, context: JobFacts) -> Result<OperatorKind, SpannedErrors> {
    let fields = section.names("fields")?.map(|names| names.iter().map(|name| unquoted(name).to_owned()).collect());
    let is_in_arrival_order = is_in_arrival_order(section)?;
    require_name(section)?;
    let (key, first) = (KeyColumns::read(section)?, RuleSet::read(section)?);
    let may_look_back = context.has_endless_input || first.keep.is_some_and(|keep| !keep.is_zero());
    Ok(OperatorKind::Rules(RulesOperator {
        key,
        is_in_arrival_order,
        keeps_records: !section.has("fields") && may_look_back,
        fields,
        is_changeable: context.is_changeable,
        fixes_columns: false,
        first,
        origin: None,
    }))
}

impl RuleSet {
    pub(crate) fn read(section: &Section<'_>) -> Result<Self, SpannedErrors> {
        let keep = section.span("keep")?.map(|keep| keep.to_duration());
        let (zone, sections) =
            (section.parsed("time_zone")?.unwrap_or_default(), section.sections("rule", "stage.rule")?);
        if sections.is_empty() {
            let flaw = SpannedError::new(&section.span, "a `rules` stage needs a rule");
            return Err(flaw.hint("add a [[stage.rule]] below it").into());
        }
        let (mut rules, mut flaws) = (Vec::new(), SpannedErrors::default());
        for rule in &sections {
            rules.extend(flaws.note(read_rule(rule, &rules)).map(|value| Located { value, span: rule.extent() }));
        }
        flaws.check().map(|()| Self { rules, zone, keep })
    }

    fn definitions(&self) -> Vec<Definition> {
        self.rules.iter().map(|rule| rule.value.clone()).collect()
    }
}

fn read_rule(section: &Section<'_>, earlier: &[Located<Definition>]) -> Result<Definition, SpannedErrors> {
    section.allow_only(RULE_KEYS, |key| {
        TYPE.keys.contains(&key).then(|| "it belongs to the stage, above the first [[stage.rule]]".to_owned())
    })?;
    let name = section.require("name", "\"third-win\"", Section::name)?;
    if earlier.iter().any(|rule| rule.name == name.value) {
        let problem = format!("the stage already has a rule named `{}`", name.value);
        return Err(name.flaw(problem).hint("give each its own name").into());
    }
    let definition = || {
        Ok::<_, SpannedError>(Definition {
            name: name.value.clone(),
            picks: section.expression("where")?.map(|picks| picks.value),
            shape: read_shape(section)?,
            within: section.duration("within")?,
            select: section.select_list("select")?.map_or_else(SelectList::default, |select| select.value),
        })
    };
    Ok(definition().map_err(|flaw| flaw.about(format_args!("rule `{}`", name.value)))?)
}

fn read_shape(section: &Section<'_>) -> Result<RuleShape, SpannedError> {
    let refuse = |keys: &[&str], kind: &str| match keys.iter().find(|key| section.has(key)) {
        Some(key) => Err(section.flaw_at(key, format_args!("`{key}` is not a key of {kind}")).hint("remove it")),
        None => Ok(()),
    };
    match KINDS.into_iter().filter(|key| section.has(key)).collect::<Vec<_>>()[..] {
        [] => Err(SpannedError::new(&section.span, "it needs `when`, `sequence` or `not_followed_by`")
            .hint("add a line such as when = \"count(*) >= 3\"")),
        [first, second, ..] => Err(section
            .flaw_at(second, format_args!("it has both `{first}` and `{second}`"))
            .hint("make two rules of it")),
        ["when"] => {
            let days = section.count("days", 1..=MAX_DAYS)?.map(|days| days.value);
            if days.is_some() {
                refuse(&["within"], "a streak, which goes by calendar days")?;
            }
            let when = section.require("when", "", Section::expression)?.value;
            Ok(RuleShape::When {
                when,
                days,
                fires_every_time: section.choice("fire", &["once", "every"])? == Some("every"),
            })
        }
        ["sequence"] => {
            refuse(&["days", "fire"], "a sequence")?;
            let steps = section.require("sequence", "", Section::texts)?;
            if steps.is_empty() || steps.len() > MAX_STEPS {
                return Err(steps
                    .flaw(format_args!("a sequence has from 1 to {MAX_STEPS} steps"))
                    .hint("list conditions, as in [\"action = 'fail'\", \"action = 'login'\"]"));
            }
            let steps = steps.iter().map(|step| settings::expression(step).map(|step| step.value));
            Ok(RuleShape::Sequence(steps.collect::<Result<_, _>>()?))
        }
        [_] => {
            refuse(&["days", "fire"], "an absence")?;
            section.require("within", "\"1h\", which is how long an absence waits", Section::positive_span)?;
            Ok(RuleShape::Absence(section.require("not_followed_by", "", Section::expression)?.value))
        }
    }
}

impl RulesOperator {
    fn options(&self, set: &RuleSet) -> RulesOptions {
        let kept = if self.keeps_records {
            KeptFields::Record
        } else {
            KeptFields::Fields(self.fields.clone().unwrap_or_default())
        };
        RulesOptions { in_arrival_order: self.is_in_arrival_order, zone: set.zone.clone(), keep: set.keep, kept }
    }

    /// Its parts, for rows of `input`.
    pub fn bind(&self, input: &RowLayout) -> Result<SqlRules, SpannedError> {
        let (key, rules) = (self.key.bind(input)?, &self.first.rules);
        let bound = SqlRules::new(&self.first.definitions(), &key, &self.options(&self.first), input);
        let bound = bound.map_err(|(index, error)| {
            SpannedError::in_expression(&rules[index].span, error).about(format_args!("rule `{}`", rules[index].name))
        })?;
        let Some((original, logged)) = &self.origin else { return Ok(bound) };
        let original = self.bind_later(original, input).map_err(|cause| SpannedError::new(&(0..0), cause))?;
        Ok(SqlRules { events: original.events.converting(key, input, logged), stage: original.stage, ..bound })
    }

    fn logged(&self, input: &RowLayout) -> RowLayout {
        let own = || self.options(&self.first).logged(&self.first.definitions(), input);
        self.origin.as_ref().map_or_else(own, |(_, logged)| logged.clone())
    }

    /// Its parts with `later` rules, which must read only what it keeps.
    pub fn bind_later(&self, later: &RuleSet, input: &RowLayout) -> Result<SqlRules, String> {
        let key = self.key.bind(input).map_err(|it| it.to_string())?;
        let (rules, logged) = (later.definitions(), self.logged(input));
        if let Some((rule, field)) = rules.iter().find_map(|rule| Some((rule, rule.lacking_field(&logged)?))) {
            return Err(format!("rule `{}` reads the field `{field}`, which the stage doesn't keep", rule.name));
        }
        SqlRules::logging(&rules, &key, &self.options(later), &logged, logged.clone())
            .map_err(|(index, error)| format!("rule `{}`: {}", rules[index].name, error.problem))
    }

    /// Says why it can't take `later` rules while the job around it stays as it is.
    pub(crate) fn check_later(&self, later: &RuleSet, input: &RowLayout) -> Result<(), String> {
        let (first, later) = (self.bind(input).map_err(|it| it.to_string())?, self.bind_later(later, input)?);
        match later.columns.iter().find(|column| self.fixes_columns && !first.columns.contains(column)) {
            _ if !self.is_changeable => Err("its rules differ".to_owned()),
            Some(column) => Err(format!("a rule selects `{column}`, but the columns after the stage are fixed")),
            None => Ok(()),
        }
    }

    /// Has it go on with the state of `old`. The fields that it needs beyond those are logged after them.
    pub(super) fn succeed(&mut self, input: &RowLayout, old: &Self, old_input: &RowLayout) {
        let mut logged = old.logged(old_input);
        for name in self.logged(input).names() {
            if logged.slot(name).is_none() && logged.slot(RowLayout::WHOLE).is_none() {
                logged =
                    if logged.slot(KEY_KINDS).is_some() { logged } else { logged.with_slot(KEY_KINDS) }.with_slot(name);
                logged = if name == RowLayout::WHOLE { logged.opened() } else { logged.typed_as([input]) };
            }
        }
        let original = old.origin.as_ref().map_or(&old.first, |(original, _)| original);
        (self.origin, self.is_changeable) = (Some((original.clone(), logged)), true);
    }

    /// Whether the two differ in nothing but their rules.
    pub(crate) fn can_take_rules_of(&self, other: &Self) -> bool {
        (&self.key, self.is_in_arrival_order, &self.fields) == (&other.key, other.is_in_arrival_order, &other.fields)
    }

    /// The stage as it is with `later` rules, to be shown.
    pub(crate) fn with(&self, later: &RuleSet) -> Self {
        Self { first: later.clone(), ..self.clone() }
    }
}

impl OperatorDefinition for RulesOperator {
    fn type_name(&self) -> &str {
        TYPE.name
    }

    fn demand(&self, _: &Demand) -> Demand {
        let demand = self.key.demand().with_fields(self.first.rules.iter().flat_map(|rule| rule.fields()));
        let demand = demand.with_fields(self.fields.iter().flatten().map(String::as_str));
        if self.keeps_records { demand.and(&Demand::whole_record()) } else { demand }
    }

    /// Each rule has its own fields, so a match travels whole, beside a slot for every field that any rule gives.
    fn output(&self, input: &Schema) -> Result<Schema, SpannedError> {
        let columns = self.bind(&input.layout)?.columns;
        let of_rule = |rule| result_types(GroupKind::UpToEvent, &self.key, rule, input);
        let given: Vec<_> = self.first.rules.iter().flat_map(|rule| of_rule(&rule.select)).collect();
        let common = |name| ColumnType::common(given.iter().filter(|(known, _)| *known == name).map(|(_, it)| *it));
        // A later rule may give a field another type.
        let types = given.iter().filter(|_| !self.is_changeable).map(|(name, _)| (*name, common(*name)));
        let always = self.key.types(input).chain([("rule", ColumnType::Text), ("time", ColumnType::Time)]);
        Ok(Schema::new(
            RowLayout::new(columns.iter().map(String::as_str).chain([RowLayout::WHOLE])),
            types.chain(always),
        ))
    }

    fn state(&self) -> Vec<StatePart> {
        let part = |rule: &Located<Definition>| {
            StatePart::new(&(&self.key, rule), format!("the progress of rule `{}`, {}", rule.name, self.key))
        };
        self.first.rules.iter().map(part).collect()
    }
}

impl fmt::Display for RulesOperator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let RuleSet { rules, zone, keep } = &self.first;
        let order = clause("order", self.is_in_arrival_order.then_some("arrival"));
        let zone = clause("time_zone", Some(zone).filter(|zone| **zone != TimeZone::UTC));
        write!(formatter, "{}{order}{zone}{}", self.key, clause("keep", keep.map(Span::from)))?;
        match self.fields.as_deref() {
            _ if self.keeps_records => formatter.write_str(", keeping whole records")?,
            None | Some([]) => {}
            Some(names) => write!(formatter, ", keeping `{}`", names.join("`, `"))?,
        }
        rules.iter().try_for_each(|rule| write!(formatter, "; rule `{}`: {}", rule.name, rule.value))
    }
}
