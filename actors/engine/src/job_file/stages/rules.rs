//! The `rules` stage, and its `[[stage.rule]]` tables.

use std::ops::Range;
use std::sync::Arc;

use keyweir_behaviours::expression::{KeyFields, Layout, SelectList};
use keyweir_behaviours::rules::Compiler;
use keyweir_behaviours::rules::sql::{Definition, Kept, Options, Shape, SqlRules, Stage};
use keyweir_state::{Row, Span, TimeZone, Value};

use super::{KeyPlan, StagePlan, clause, is_in_arrival_order, require_name, unquoted};
use crate::job_file::change;
use crate::job_file::error::{Fault, Faults};
use crate::job_file::flow::{Demand, Flow};
use crate::job_file::parts::{Surroundings, Type};
use crate::job_file::section::{self, Section};

pub(super) const TYPE: Type<Box<dyn StagePlan>> =
    Type { name: "rules", keys: &["key", "order", "time_zone", "keep", "fields", "rule"], read };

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
    /// Its name in the file, by which it finds its rules in a changed one. `None` if the job can't be updated.
    changeable_as: Option<String>,
    lists_fields: bool,
    fixes_columns: bool,
}

fn read(section: &Section<'_>, surroundings: &mut Surroundings) -> Result<Box<dyn StagePlan>, Faults> {
    let stage = read_stage(section)?;
    Ok(Box::new(RulesStage {
        changeable_as: stage.changeable_as.filter(|_| surroundings.paths.is_confined()),
        ..stage
    }))
}

fn read_stage(section: &Section<'_>) -> Result<RulesStage, Faults> {
    let keep = section.span("keep")?.map(|keep| keep.to_duration());
    let kept = match section.names("fields")? {
        Some(names) => Kept::Fields(names.iter().map(|name| unquoted(name).to_owned()).collect()),
        None if keep.is_some_and(|keep| !keep.is_zero()) => Kept::Record,
        None => Kept::default(),
    };
    let options = Options {
        in_arrival_order: is_in_arrival_order(section)?,
        zone: section.parsed("time_zone")?.unwrap_or_default(),
        keep,
        kept,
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
    Ok(RulesStage {
        key,
        options,
        rules,
        spans: sections.iter().map(Section::extent).collect(),
        changeable_as: section.name("name")?.map(|name| name.value),
        lists_fields: section.has("fields"),
        fixes_columns: false,
    })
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
        let Options { in_arrival_order, zone, keep, kept } = &self.options;
        let mut text = self.key.to_string()
            + &clause("order", in_arrival_order.then_some("arrival"))
            + &clause("time_zone", Some(zone).filter(|zone| **zone != TimeZone::UTC))
            + &clause("keep", keep.map(Span::from));
        match kept {
            Kept::Record => text += ", keeping whole records",
            Kept::Fields(names) if names.is_empty() => {}
            Kept::Fields(names) => text += &format!(", keeping `{}`", names.join("`, `")),
        }
        text.extend(self.rules.iter().map(|rule| format!("; rule `{}`: {rule}", rule.name)));
        text
    }

    fn expect_endless_input(&mut self) {
        if !self.lists_fields {
            self.options.kept = Kept::Record;
        }
    }

    fn expect_demand(&mut self, of_output: &Demand) {
        self.fixes_columns = of_output.fixes_columns;
    }

    fn demand(&self, _: Demand) -> Demand {
        let demand = self.key.demand().with_fields(self.rules.iter().flat_map(Definition::fields));
        match &self.options.kept {
            Kept::Record => demand.and(&Demand::whole_record()),
            Kept::Fields(names) => demand.with_fields(names.iter().map(String::as_str)),
        }
    }

    fn build(&self, name: &str, Flow { rows, layout }: Flow) -> Result<Flow, Fault> {
        let (keyed, key) = self.key.build(rows, &layout)?;
        let SqlRules { events, stage, columns } =
            SqlRules::new(&self.rules, &key, &self.options, &layout).map_err(|(index, error)| {
                Fault::in_expression(&self.spans[index], error).about(format_args!("rule `{}`", self.rules[index].name))
            })?;
        let reviser = self.changeable_as.clone().map(|name| {
            let (logged, columns) = (self.options.logged(&self.rules, &layout), columns.clone());
            let fixed = Fixed { name, key, logged, columns: self.fixes_columns.then_some(columns) };
            let compile = move |text: &str| fixed.compile(text);
            Arc::new(Compiler { compile, in_arrival_order: self.options.in_arrival_order }) as _
        });
        let events = if reviser.is_some() { events.unjudged() } else { events };
        // Each rule has its own fields, so a match travels whole, beside a slot for every field that any rule gives.
        let layout = Layout::new(columns.iter().map(String::as_str).chain([Layout::WHOLE]));
        let spread = Layout::open([Layout::WHOLE]).converter(&layout);
        let matches = keyed.try_map(move |row| events.event(row)).revisable_stage(name, stage, None, reviser);
        Ok(Flow { rows: matches.map(move |found| spread(Row::from_iter([found]))), layout })
    }
}

/// What a stage's later rules must fit, since the job around it stays as it is.
struct Fixed {
    name: String,
    key: KeyFields,
    logged: Layout,
    /// The only fields that a match may have, if something after the stage has fixed them.
    columns: Option<Vec<String>>,
}

impl Fixed {
    /// The stage's rules as the job file with this text has them.
    fn compile(&self, text: &str) -> Result<Stage<Row, Value>, String> {
        let document = change::parse(text)?;
        let sections = Section::top(&document).sections("stage", "stage").unwrap_or_default();
        let is_mine = |stage: &&Section<'_>| matches!(stage.name("name"), Ok(Some(name)) if name.value == self.name);
        let changed = sections.iter().find(is_mine).and_then(|section| read_stage(section).ok());
        let RulesStage { rules, options, .. } = changed.ok_or("the job file has no rules that can be read")?;
        if let Some((rule, field)) = rules.iter().find_map(|rule| Some((rule, rule.lacking_field(&self.logged)?))) {
            return Err(format!(
                "rule `{}` reads the field `{field}`, which the stage doesn't keep; to use it, cancel the job and \
                 submit it with that in `fields`",
                rule.name
            ));
        }
        let compiled = SqlRules::logging(&rules, &self.key, &options, &self.logged, self.logged.clone())
            .map_err(|(index, error)| format!("rule `{}`: {}", rules[index].name, error.problem))?;
        let is_new = |column: &&String| self.columns.as_ref().is_some_and(|columns| !columns.contains(column));
        match compiled.columns.iter().find(is_new) {
            Some(column) => Err(format!(
                "a rule selects `{column}`, but a CSV sink or a `select` of `*` after the stage has fixed its columns; \
                 use a name that the first rules gave"
            )),
            None => Ok(compiled.stage),
        }
    }
}
