//! Makes a plan of what the first release stored of a job: its job file, if it had one, and lines of English.

use std::collections::BTreeMap;
use std::path::Path;

use keyweir_state::{Span, StageId};

use crate::operators::{OperatorKind, Role, RuleSet, Timing};
use crate::settings::{Section, SettingsTable};
use crate::{
    Catalogue, Copies, Note, Plan, Revision, SinkFacts, Sizes, SourceFacts, SpannedErrors, Stage, Types, lower,
};

const SIZES: Sizes =
    Sizes { outbox_bytes: 256 << 10, stage_outbox_bytes: 0, parcel_bytes: 64 << 10, steps_per_entry: 16_384 };

/// What format 1 knew of a job.
pub struct Job<'a> {
    /// Its name.
    pub name: &'a str,
    /// Labels and texts: its program's own and its sources' times; its settings; its stages; and their inputs.
    pub identity: &'a [(String, String)],
    /// How many groups each stage has.
    pub groups: &'a [u32],
    /// Its copies, as they were worked out.
    pub copies: Copies,
    /// The job file that it began with.
    pub file: Option<&'a str>,
    /// What its program stored with it.
    pub recipe: Option<&'a str>,
    /// Whether that file was sent to a node.
    pub was_sent: bool,
    /// How often its rules have changed.
    pub version: u32,
    /// The job file that it was last updated to.
    pub last_file: Option<&'a str>,
    /// The later rules of a program's stages.
    pub texts: &'a BTreeMap<StageId, String>,
}

impl Job<'_> {
    /// Its plan. If today's rules refuse its file, that has opaque operators, and the job says why it can't run.
    pub fn plan(&self) -> Plan {
        let read = |text: &str| lower(text, &mut FirstConnectors, self.was_sent).ok();
        let mut plan = self.file.and_then(read).unwrap_or_default();
        if !self.was_sent {
            // Its program may have changed what its file said.
            plan.options.copies = self.copies;
        }
        (plan.name, plan.sizes) = (self.name.to_owned(), SIZES);
        plan.recipe = self.recipe.map(str::to_owned);
        let own = self.identity.iter().rposition(|(label, _)| label == "key_groups").unwrap_or(0);
        let (notes, rest) = self.identity.split_at(own);
        let (settings, rest) = rest.split_at(rest.iter().take_while(|line| is_setting(&line.0)).count());
        plan.options.key_groups = text_of(settings, "key_groups").and_then(|it| it.parse().ok()).unwrap_or_default();
        plan.options.follows_stored_groups = false;
        plan.options.is_strict = text_of(settings, "strict") == Some("true");
        // Only a job file says how long. A program says so again when it submits the job.
        let history = plan.options.history.unwrap_or(std::time::Duration::MAX);
        plan.options.history = text_of(settings, "history").map(|_| history);
        let is_own =
            |label: &str| !label.starts_with("the time of source ") && !label.starts_with("the definition of s");
        let note = |(label, text): &(String, String)| Note { label: label.clone(), text: text.clone() };
        plan.notes = notes.iter().filter(|line| is_own(&line.0)).map(note).collect();
        plan.set_stages(rest.iter().zip(self.groups).map(|(line, groups)| self.stage(line, *groups)).collect());
        let last = self.last_file.and_then(read).and_then(|mut last| {
            last.options.settle_groups(Some(&plan.options));
            plan.updated(&last).ok()
        });
        let mut plan = last.unwrap_or(plan);
        plan.revisions.extend(self.texts.iter().map(|(stage, text)| (*stage, Revision::Text(text.clone()))));
        for operator in &mut plan.operators {
            // A path meant only itself then.
            if let OperatorKind::Sink(sink) = &mut *operator.kind
                && sink.connector.settings.text("path").is_some_and(may_mean_more)
            {
                sink.connector.settings.add_flag("plain");
            }
        }
        Plan { version: self.version, ..plan }
    }

    fn stage(&self, (label, description): &(String, String), groups: u32) -> Stage {
        let (role, name) = match label.strip_prefix("stage `").and_then(|name| name.strip_suffix('`')) {
            Some(name) => (Role::Stage, name),
            None if label.starts_with("source") => (Role::Source, label.as_str()),
            None => (Role::Sink, label.as_str()),
        };
        let input = text_of(self.identity, &format!("the input of {label}")).and_then(|it| it.rsplit_once(", to "));
        let inputs = input.filter(|_| name != Stage::REJECTS).into_iter().flat_map(|(names, _)| names.split(", "));
        Stage {
            name: name.to_owned(),
            role,
            groups,
            inputs: inputs.map(str::to_owned).collect(),
            description: description.clone(),
            timing: text_of(self.identity, &format!("the time of {label}")).map(timing),
            origin: Default::default(),
        }
    }
}

fn may_mean_more(path: &str) -> bool {
    path.contains(['{', '}']) || !(path.ends_with(".csv") || path.ends_with(".jsonl"))
}

fn is_setting(label: &str) -> bool {
    ["key_groups", "strict", "history"].contains(&label)
}

fn text_of<'a>(lines: &'a [(String, String)], label: &str) -> Option<&'a str> {
    lines.iter().rfind(|line| line.0 == label).map(|line| line.1.as_str())
}

/// Reads "by arrival", "no lag, at most 24h ahead" or "lag 5s, at most 10m ahead".
fn timing(text: &str) -> Timing {
    let Some((lag, ahead)) = text.split_once(", at most ") else { return Timing::default() };
    let span = |text: Option<&str>| Some(Span::from(text?.parse::<Span>().ok()?.to_duration()));
    Timing {
        is_timed: true,
        lag: span(lag.strip_prefix("lag ")),
        max_ahead: span(ahead.strip_suffix(" ahead")),
        ..Timing::default()
    }
}

/// What a change of a stage's rules has become. Format 1 logged a job file's as the whole file; a program's stays text.
pub fn migrate_revision(plan: &Plan, stage: StageId, text: Vec<u8>) -> Vec<u8> {
    let file = str::from_utf8(&text).ok().filter(|_| !matches!(plan.revisions.get(&stage), Some(Revision::Text(_))));
    let rules = file.and_then(|file| rules_in(file, &plan.stages.get(usize::from(stage.0))?.name));
    rules.map_or(text, |rules| Revision::Rules(rules).encode())
}

fn rules_in(file: &str, name: &str) -> Option<RuleSet> {
    let document = SettingsTable::parse(file).ok()?;
    let stages = Section::top(&document).sections("stage", "stage").ok()?;
    let is_named = |stage: &&Section<'_>| matches!(stage.name("name"), Ok(Some(own)) if own.value == name);
    RuleSet::read(stages.iter().find(is_named)?).ok()
}

/// The first release's connectors. It checked their settings.
pub(crate) struct FirstConnectors;

impl Catalogue for FirstConnectors {
    fn types(&self, _: Role) -> Option<Types> {
        None
    }

    fn source(&mut self, type_name: &str, section: &Section<'_>) -> Result<SourceFacts, SpannedErrors> {
        let is_endless = match type_name {
            "file" | "postgres" => section.flag("follow")?,
            _ => section.text("stop")?.is_none_or(|stop| stop.value != "end"),
        };
        Ok(SourceFacts { is_endless, has_changes: false })
    }

    fn sink(&mut self, type_name: &str, section: &Section<'_>) -> Result<SinkFacts, SpannedErrors> {
        let of_path = |path: &str| Some(Path::new(path).extension()?.to_str()?.to_owned());
        let format = section.text("format")?.map(|it| it.value).or(section.text("path")?.and_then(|it| of_path(&it)));
        Ok(SinkFacts {
            fixes_columns: format.is_some_and(|format| ["csv", "tsv"].contains(&format.to_lowercase().as_str())),
            has_message_key: ["kafka", "kinesis", "nats"].contains(&type_name),
            can_upsert: ["kafka", "postgres"].contains(&type_name),
        })
    }

    fn begin(&mut self, _: &str, _: &Section<'_>) -> Result<(), SpannedErrors> {
        Ok(())
    }

    fn finish(&mut self) -> Result<(), SpannedErrors> {
        Ok(())
    }
}

#[test]
fn a_sinks_path_goes_on_meaning_only_itself() {
    let sinks = "sink = [{ type = 'file', path = 'out.parquet' }, { type = 'file', path = 'out.csv' }]";
    let (file, texts) = (format!("name = 'a'\nsource = [{{ type = 'http' }}]\n{sinks}"), &BTreeMap::new());
    let (copies, file) = (Copies::default(), Some(file.as_str()));
    let job = Job {
        name: "a",
        identity: &[],
        groups: &[],
        copies,
        file,
        recipe: None,
        was_sent: true,
        version: 0,
        last_file: None,
        texts,
    };
    let is_plain = |it: &crate::operators::Operator| match &*it.kind {
        OperatorKind::Sink(sink) => Some(sink.connector.settings.keys().any(|key| key == "plain")),
        _ => None,
    };
    assert_eq!(job.plan().operators.iter().filter_map(is_plain).collect::<Vec<_>>(), [true, false]);
}
