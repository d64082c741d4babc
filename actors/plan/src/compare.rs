//! Which differences between two plans a job's state can follow.

use std::fmt::Display;

use crate::operators::{Connector, Operator, OperatorKind, Role};
use crate::settings::SettingsTable;
use crate::{Note, Plan, Revision, Stage};

/// The keys of a connector that decide nothing of where it connects, or with what login.
const SWITCHES: [&str; 7] =
    ["plain", "skip_gaps", "skip_refused", "allow_repeats", "encoding", "schema", "registry_subject"];

/// The keys that say how a source or a sink reaches its server.
const CONNECTION: [&str; 18] = [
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
    "send",
    "keep_alive",
    "keep_alive_every",
    "registry",
];

/// The keys that say where a sink writes. With other values it is another sink.
const DESTINATION: [&str; 5] = ["path", "topic", "subject", "stream", "table"];
/// The keys of a sink that may differ after a cut.
const SPELLING: [&str; 3] = ["time_format", "allow_formulas", "replace"];

impl Connector {
    /// The first of its keys that `matters` and has another value in `old`.
    fn difference(&self, old: &Self, matters: impl Fn(&str) -> bool) -> Option<String> {
        let differs = |key: &&str| old.settings.only(|it| it == *key) != self.settings.only(|it| it == *key);
        let key = old.settings.keys().chain(self.settings.keys()).filter(|key| matters(key)).find(differs);
        (old.type_name != self.type_name).then_some("type").or(key).map(str::to_owned)
    }

    /// Whether a repeated cut could give other parcels with another value of `key`.
    fn is_fixed(&self, key: &str) -> bool {
        match key {
            // Only a file's cursors say which encoding each cut was made in.
            "encoding" => self.type_name != "file",
            "name" => self.type_name == "table",
            key => !SWITCHES.contains(&key) && !CONNECTION.contains(&key),
        }
    }

    /// The first key with which it can't take the place of `old` while the job runs.
    pub(crate) fn fixed_difference(&self, old: &Self) -> Option<String> {
        self.difference(old, |key| self.is_fixed(key))
    }

    /// The first with which it can't go on from where `old` was at a cut.
    pub(crate) fn lasting_difference(&self, old: &Self, role: Role) -> Option<String> {
        self.difference(old, |key| self.is_fixed(key) && !(role == Role::Sink && SPELLING.contains(&key)))
    }

    pub(crate) fn has_destination_of(&self, old: &Self) -> bool {
        self.difference(old, |key| DESTINATION.contains(&key)).is_none()
    }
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
    /// Whether a source or a sink has an address or a login.
    pub fn names_a_server(&self) -> bool {
        let mut connectors = self.operators.iter().filter_map(|operator| operator.kind.connector());
        connectors.any(|connector| connector.settings.keys().any(|key| CONNECTION.contains(&key)))
    }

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
        if is_same && old.inputs == new.inputs { Ok(()) } else { self.other_definition(new, stored, old) }
    }

    fn other_definition(&self, new: &Operator, stored: &Self, old: &Operator) -> Result<(), String> {
        let definition = |plan: &Self, it: &Operator| match it.role {
            Role::Source => format!("{} {}", it.kind.type_name(), it.kind.value),
            _ => format!("{} {}; reads {}", it.kind.type_name(), it.kind.value, plan.inputs_of(it)),
        };
        was(format_args!("the definition of {}", new.label), definition(stored, old), definition(self, new))
    }

    fn compare_stages(&self, stored: &Self) -> Result<(), String> {
        let [stages, stored] = [self, stored].map(|plan| Vec::from_iter(plan.live_stages().map(|(_, stage)| stage)));
        for (old, new) in paired(&stored, &stages, |old, new| old.name == new.name, |stage| stage.label())? {
            if let Some((old_time, time)) = old.timing.zip(new.timing).filter(|(old, new)| !old.judges_as(new)) {
                return was(format_args!("the time of {}", new.label()), old_time, time);
            }
            same(new.label(), &old.description, &new.description)?;
            let input = |stage: &Stage| format!("{}, to {} groups", stage.inputs.join(", "), stage.groups);
            same(format_args!("the input of {}", new.label()), input(old), input(new))?;
        }
        let is_in_turn = stored.iter().zip(&stages).all(|(old, new)| old.name == new.name);
        if is_in_turn { Ok(()) } else { Err("its stages are in another order".to_owned()) }
    }

    /// The plan that a running job has after an update to `new` that needs no cut: its own, with the rules, the
    /// connectors and the snapshots of that one. An error says what else differs. The engine has yet to compile it, and to see that the
    /// connectors can go on.
    pub fn updated(&self, new: &Self) -> Result<Self, String> {
        same("its name", &self.name, &new.name)?;
        new.compare_options(self)?;
        if (new.options.history, &new.options.backups) != (self.options.history, &self.options.backups) {
            return Err("its `history` or its `backup` differs".to_owned());
        }
        let mut next = Self { rejects_file: new.rejects_file.clone(), text: new.text.clone(), ..self.clone() };
        next.options = crate::Options { keeps_rejects: self.options.keeps_rejects, ..new.options.clone() };
        for (old, changed) in new.paired_operators(self)? {
            let connectors = changed.kind.connector().zip(old.kind.connector());
            if let Some(key) = connectors.and_then(|(changed, old)| changed.fixed_difference(old)) {
                return Err(format!("the `{key}` of {} differs", old.label));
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
                    if let Some(id) = id.filter(is_revised) {
                        rules.check_later(&changed.first, &old.input)?;
                        next.revisions.insert(id, Revision::Rules(changed.first.clone()));
                    }
                    rules.first = changed.first.clone();
                }
                _ => {}
            }
            // Where an edit has put an operator's state is no part of what it says.
            let says = |it: &Operator| (it.kind.type_name().to_owned(), it.kind.to_string(), it.inputs.clone());
            if says(changed) != says(&operator) {
                new.other_definition(changed, self, &operator)?;
            }
            if operator.kind.connector().is_some() {
                next.operators.iter_mut().filter(|it| it.id == old.id).for_each(|it| it.clone_from(&operator));
            }
        }
        Ok(next)
    }

    /// What differs from `old`, in a few words.
    pub fn differences_from(&self, old: &Self) -> String {
        let [now, then] = [self, old].map(Self::explain).map(|plan| plan.operators);
        let says = |it: &crate::OperatorInfo| (it.definition.clone(), it.inputs.clone());
        let mut words = Vec::new();
        for (operator, info) in self.operators.iter().zip(&now) {
            match then.iter().find(|old| old.id == info.id) {
                None => words.push(format!("added {}", operator.label)),
                Some(old) if says(old) != says(info) => words.push(format!("changed {}", operator.label)),
                Some(_) => {}
            }
        }
        let gone = old.operators.iter().filter(|operator| self.operator(&operator.id).is_none());
        words.extend(gone.map(|operator| format!("removed {}", operator.label)));
        words.extend((self.options != old.options || words.is_empty()).then(|| "changed settings".to_owned()));
        words.join(", ")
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
