//! Which differences between two plans a job's state can follow.

use std::fmt::Display;

use crate::operators::{Connector, Operator, OperatorKind, Role};
use crate::settings::SettingsTable;
use crate::{Note, Plan, Revision, Stage};

/// The keys of a connector that decide nothing of where it connects, or with what login.
const SWITCHES: [&str; 4] = ["skip_gaps", "skip_refused", "allow_repeats", "encoding"];

/// The keys that say how a source or a sink reaches its server.
const CONNECTION: [&str; 14] = [
    "url",
    "brokers",
    "endpoint",
    "headers",
    "properties",
    "user",
    "password",
    "token",
    "credentials_file",
    "ca_file",
    "certificate_file",
    "key_file",
    "allow_cleartext",
    "timeout",
];

/// Refuses a difference in what a connector reads or writes, with which a repeated cut would give other parcels.
fn compare_connectors(label: &str, old: &Connector, new: &Connector) -> Result<(), String> {
    // Only a file's cursors say which encoding each cut was made in.
    let may_differ = |key: &str| match key {
        "encoding" => old.type_name == "file",
        key => SWITCHES.contains(&key) || CONNECTION.contains(&key),
    };
    same(format_args!("the type of {label}"), &old.type_name, &new.type_name)?;
    let differs = |key: &&str| old.settings.only(|it| it == *key) != new.settings.only(|it| it == *key);
    let mut fixed = old.settings.keys().chain(new.settings.keys()).filter(|key| !may_differ(key));
    fixed.find(differs).map_or(Ok(()), |key| Err(format!("the `{key}` of {label} differs")))
}

fn was(subject: impl Display, old: impl Display, new: impl Display) -> Result<(), String> {
    Err(format!("{subject} was \"{old}\", and is now \"{new}\""))
}

fn same<T: PartialEq + Display>(subject: impl Display, old: T, new: T) -> Result<(), String> {
    if old == new { Ok(()) } else { was(subject, old, new) }
}

/// Pairs each of `new` with the one of `old` that `is_same`, and says which has no partner.
fn paired<'a, T>(
    old: &'a [T],
    new: &'a [T],
    is_same: impl Fn(&T, &T) -> bool,
    label: impl Fn(&T) -> String,
) -> Result<Vec<(&'a T, &'a T)>, String> {
    let mut unpaired: Vec<_> = old.iter().collect();
    let mut pair = |new| match unpaired.iter().position(|old| is_same(old, new)) {
        Some(at) => Ok((unpaired.remove(at), new)),
        None => Err(format!("{} is new", label(new))),
    };
    let pairs = new.iter().map(&mut pair).collect::<Result<_, _>>()?;
    unpaired.first().map_or(Ok(pairs), |gone| Err(format!("{} is gone", label(gone))))
}

impl Plan {
    /// The first difference from the plan of a job that has `stored` state, if that state can't serve this one.
    pub fn change_from(&self, stored: &Self) -> Option<String> {
        let compare = || {
            self.compare_options(stored)?;
            self.compare_notes(stored)?;
            // A program's operators are known only by their stages.
            if self.is_of_job_file() && stored.is_of_job_file() {
                let pairs = self.paired_operators(stored)?;
                pairs.iter().try_for_each(|(old, new)| self.compare_operator(new, stored, old))?;
                if pairs.iter().zip(&stored.operators).any(|((old, _), in_turn)| old.id != in_turn.id) {
                    return Err("its stages are in another order".to_owned());
                }
            }
            self.compare_stages(stored)
        };
        compare().err()
    }

    fn compare_options(&self, stored: &Self) -> Result<(), String> {
        let (old, new) = (&stored.options, &self.options);
        same("key_groups", old.key_groups, new.key_groups)?;
        same("strict", old.is_strict, new.is_strict)?;
        // State that was stored without its history has no base to rebuild from. The length may change.
        match (old.history, new.history) {
            (None, Some(_)) => Err("history is new".to_owned()),
            (Some(_), None) => Err("history is gone".to_owned()),
            _ => Ok(()),
        }
    }

    fn compare_notes(&self, stored: &Self) -> Result<(), String> {
        let pairs = paired(&stored.notes, &self.notes, |old, new| old.label == new.label, |note| note.label.clone())?;
        pairs.into_iter().try_for_each(|(old, Note { label, text })| same(label, &old.text, text))
    }

    fn paired_operators<'a>(&'a self, stored: &'a Self) -> Result<Vec<(&'a Operator, &'a Operator)>, String> {
        paired(&stored.operators, &self.operators, |old, new| old.id == new.id, |operator| operator.label.clone())
    }

    /// What a connector's settings mean for its state is for the connector to say, in its stage's description.
    fn compare_operator(&self, new: &Operator, stored: &Self, old: &Operator) -> Result<(), String> {
        let is_same = match (&*old.kind, &*new.kind) {
            (OperatorKind::Source(old), OperatorKind::Source(new)) => old.types == new.types,
            (OperatorKind::Sink(old), OperatorKind::Sink(new)) => old.key == new.key,
            (OperatorKind::Rules(old), OperatorKind::Rules(new)) => {
                old.can_take_rules_of(new) && old.first == new.first
            }
            (old, new) => old == new,
        };
        if is_same && old.inputs == new.inputs {
            return Ok(());
        }
        let definition = |plan: &Self, it: &Operator| match it.role {
            Role::Source => format!("{} {}", it.kind.type_name(), it.kind.value),
            _ => format!("{} {}; reads {}", it.kind.type_name(), it.kind.value, plan.inputs_of(it)),
        };
        was(format_args!("the definition of {}", new.label), definition(stored, old), definition(self, new))
    }

    fn compare_stages(&self, stored: &Self) -> Result<(), String> {
        for (old, new) in paired(&stored.stages, &self.stages, |old, new| old.name == new.name, Stage::label)? {
            if let Some((old_time, time)) = old.timing.zip(new.timing).filter(|(old, new)| !old.judges_as(new)) {
                return was(format_args!("the time of {}", new.label()), old_time, time);
            }
            same(new.label(), &old.description, &new.description)?;
            let input = |stage: &Stage| format!("{}, to {} groups", stage.inputs.join(", "), stage.groups);
            same(format_args!("the input of {}", new.label()), input(old), input(new))?;
        }
        let is_in_turn = stored.stages.iter().zip(&self.stages).all(|(old, new)| old.name == new.name);
        if is_in_turn { Ok(()) } else { Err("its stages are in another order".to_owned()) }
    }

    /// The plan that a running job has after an update to `new`: its own, with the rules, the connectors and the
    /// snapshots of that one. An error says what else differs. The engine has yet to compile it, and to see that the
    /// connectors can go on.
    pub fn updated(&self, new: &Self) -> Result<Self, String> {
        same("its name", &self.name, &new.name)?;
        new.compare_options(self)?;
        if new.options.history != self.options.history {
            return Err("the length of its history differs".to_owned());
        }
        let mut next = Self { rejects_file: new.rejects_file.clone(), ..self.clone() };
        next.options = crate::Options { keeps_rejects: self.options.keeps_rejects, ..new.options.clone() };
        for (old, changed) in new.paired_operators(self)? {
            if let Some((connector, changed)) = old.kind.connector().zip(changed.kind.connector()) {
                compare_connectors(&old.label, connector, changed)?;
            }
            let mut operator = old.clone();
            match (&mut *operator.kind, &*changed.kind) {
                (OperatorKind::Source(source), OperatorKind::Source(changed)) => {
                    (source.connector, source.timing) = (changed.connector.clone(), changed.timing);
                }
                (OperatorKind::Sink(sink), OperatorKind::Sink(changed)) => sink.connector = changed.connector.clone(),
                (OperatorKind::Rules(rules), OperatorKind::Rules(changed)) => {
                    let id = old.stage.as_ref().and_then(|name| Some(self.stage(name)?.0));
                    let is_revised = |id: &_| rules.first != changed.first || self.revisions.contains_key(id);
                    next.revisions.extend(id.filter(is_revised).map(|id| (id, Revision::Rules(changed.first.clone()))));
                    rules.first = changed.first.clone();
                }
                _ => {}
            }
            new.compare_operator(changed, self, &operator)?;
            if operator.kind.connector().is_some() {
                next.operators.iter_mut().filter(|it| it.id == old.id).for_each(|it| it.clone_from(&operator));
            }
        }
        Ok(next)
    }

    /// Whether any source or sink differs in a setting. The two must be versions of one job's plan.
    pub fn has_other_connectors(&self, other: &Self) -> bool {
        let mut pairs = self.operators.iter().zip(&other.operators);
        self.rejects_file != other.rejects_file || pairs.any(|(a, b)| a.kind.connector().is_some() && a.kind != b.kind)
    }

    /// Whether it could send a secret where `other`, an earlier version of it, doesn't.
    pub fn connects_otherwise(&self, other: &Self) -> bool {
        let connections = |plan: &Self| -> Vec<(String, SettingsTable)> {
            let connectors = plan.operators.iter().filter_map(|operator| operator.kind.connector());
            connectors.map(|it| (it.type_name.clone(), it.settings.only(|key| !SWITCHES.contains(&key)))).collect()
        };
        self.rejects_file != other.rejects_file || connections(self) != connections(other)
    }
}
