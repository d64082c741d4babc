//! The `rules` stage, and its `[[stage.rule]]` tables.

use std::ops::Range;

use keyweir_behaviours::expression::{Layout, SelectList};
use keyweir_behaviours::rules::sql::{Definition, Options, Shape, SqlRules};
use keyweir_state::{Row, Span, TimeZone};

use super::{KeyPlan, StagePlan, clause, is_in_arrival_order, require_name};
use crate::job_file::error::{Fault, Faults};
use crate::job_file::flow::{Demand, Flow};
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::{self, Section};

pub(super) const TYPE: Type<Box<dyn StagePlan>> =
    Type { name: "rules", keys: &["key", "order", "time_zone", "keep", "rule"], read };

const RULE_KEYS: &[&str] =
    &["name", "where", "when", "within", "days", "fire", "sequence", "not_followed_by", "select"];
/// The keys that say which kind a rule is.
const KINDS: [&str; 3] = ["when", "sequence", "not_followed_by"];
const MAX_DAYS: u32 = 10_000;
const MAX_STEPS: usize = 64;

struct RulesStage {
    key: KeyPlan,
    options: Options,
    rules: Vec<Definition>,
    /// For each rule, the bytes from its header to the end of its last value.
    spans: Vec<Range<usize>>,
}

fn read(section: &Section<'_>, _: &mut Surroundings) -> Result<Box<dyn StagePlan>, Faults> {
    let options = Options {
        in_arrival_order: is_in_arrival_order(section)?,
        zone: section.parsed("time_zone")?.unwrap_or_default(),
        keep: section.span("keep")?.map(|keep| keep.to_duration()),
    };
    require_name(section)?;
    let key = KeyPlan::read(section)?;
    let sections = section.sections("rule", "stage.rule")?;
    if sections.is_empty() {
        return Err(Fault::new(&section.span, "a `rules` stage needs a rule")
            .hint("add a [[stage.rule]] below it")
            .into());
    }
    let (mut rules, mut faults) = (Vec::new(), Faults::default());
    for rule in &sections {
        rules.extend(faults.note(read_rule(rule, &rules)));
    }
    faults.check()?;
    Ok(Box::new(RulesStage { key, options, rules, spans: sections.iter().map(Section::extent).collect() }))
}

fn read_rule(section: &Section<'_>, earlier: &[Definition]) -> Result<Definition, Faults> {
    section.allow_only(RULE_KEYS, |key| {
        TYPE.keys.contains(&key).then(|| "it belongs to the stage, above the first [[stage.rule]]".to_owned())
    })?;
    let name = section.require("name", "\"third-win\"", Section::name)?;
    if earlier.iter().any(|rule| rule.name == name.value) {
        let problem = format!("the stage already has a rule named `{}`", name.value);
        return Err(name.fault(problem).hint("give each its own name").into());
    }
    let definition = || {
        Ok::<_, Fault>(Definition {
            name: name.value.clone(),
            picks: section.expression("where")?.map(|picks| picks.value),
            shape: read_shape(section)?,
            within: section.duration("within")?,
            select: section.select_list("select")?.map_or_else(SelectList::default, |select| select.value),
        })
    };
    Ok(definition().map_err(|fault| fault.about(format_args!("rule `{}`", name.value)))?)
}

fn read_shape(section: &Section<'_>) -> Result<Shape, Fault> {
    let refuse = |keys: &[&str], kind: &str| match keys.iter().find(|key| section.has(key)) {
        Some(key) => Err(section.fault_at(key, format_args!("`{key}` is not a key of {kind}")).hint("remove it")),
        None => Ok(()),
    };
    match KINDS.into_iter().filter(|key| section.has(key)).collect::<Vec<_>>()[..] {
        [] => Err(Fault::new(&section.span, "it needs `when`, `sequence` or `not_followed_by`")
            .hint("add a line such as when = \"count(*) >= 3\"")),
        [first, second, ..] => Err(section
            .fault_at(second, format_args!("it has both `{first}` and `{second}`"))
            .hint("make two rules of it")),
        ["when"] => {
            let days = section.count("days", 1..=MAX_DAYS)?.map(|days| days.value);
            if days.is_some() {
                refuse(&["within"], "a streak, which goes by calendar days")?;
            }
            let when = section.require("when", "", Section::expression)?.value;
            Ok(Shape::When {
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
                    .fault(format_args!("a sequence has from 1 to {MAX_STEPS} steps"))
                    .hint("list conditions, as in [\"action = 'fail'\", \"action = 'login'\"]"));
            }
            let steps = steps.iter().map(|step| section::expression(step).map(|step| step.value));
            Ok(Shape::Sequence(steps.collect::<Result<_, _>>()?))
        }
        [_] => {
            refuse(&["days", "fire"], "an absence")?;
            section.require("within", "\"1h\", which is how long an absence waits", Section::positive_span)?;
            Ok(Shape::Absence(section.require("not_followed_by", "", Section::expression)?.value))
        }
    }
}

impl StagePlan for RulesStage {
    fn describe(&self) -> String {
        let Options { in_arrival_order, zone, keep } = &self.options;
        let mut text = self.key.to_string()
            + &clause("order", in_arrival_order.then_some("arrival"))
            + &clause("time_zone", Some(zone).filter(|zone| **zone != TimeZone::UTC))
            + &clause("keep", keep.map(Span::from));
        text.extend(self.rules.iter().map(|rule| format!("; rule `{}`: {rule}", rule.name)));
        text
    }

    fn demand(&self, _: Demand) -> Demand {
        self.key.demand().with_fields(self.rules.iter().flat_map(Definition::fields))
    }

    fn build(&self, name: &str, Flow { rows, layout }: Flow) -> Result<Flow, Fault> {
        let (keyed, key) = self.key.build(rows, &layout)?;
        let SqlRules { events, stage, columns } =
            SqlRules::new(&self.rules, &key, &self.options, &layout).map_err(|(index, error)| {
                Fault::in_expression(&self.spans[index], error).about(format_args!("rule `{}`", self.rules[index].name))
            })?;
        // Each rule has its own fields, so a match travels whole, beside a slot for every field that any rule gives.
        let layout = Layout::new(columns.iter().map(String::as_str).chain([Layout::WHOLE]));
        let spread = Layout::open([Layout::WHOLE]).converter(&layout);
        let matches = keyed.try_map(move |row| events.event(row)).process(name, stage);
        Ok(Flow { rows: matches.map(move |found| spread(Row::from_iter([found]))), layout })
    }
}
