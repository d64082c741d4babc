//! A job's record as format 1 has it.

use std::collections::BTreeMap;

use keyweir_plan::{Copies, format_1};
use keyweir_state::{JobId, StageId, Timestamp};
use serde::Deserialize;

use super::JobState;

#[derive(Deserialize)]
pub struct JobRecord {
    id: JobId,
    name: String,
    version: u64,
    submitted_at: Timestamp,
    state: JobState,
    identity: Vec<(String, String)>,
    groups: Vec<u32>,
    copies: u32,
    min_copies: u32,
    home: String,
    file: Option<String>,
    recipe: Option<Recipe>,
    amendment: Amendment,
}

/// What a job that wasn't sent as a file was made from.
#[derive(Deserialize)]
enum Recipe {
    JobFile(String),
    Program(String),
}

#[derive(Deserialize)]
struct Amendment {
    version: u32,
    file: Option<String>,
    texts: BTreeMap<StageId, String>,
}

impl From<JobRecord> for super::JobRecord {
    fn from(old: JobRecord) -> Self {
        let (own_file, recipe) = match &old.recipe {
            Some(Recipe::JobFile(text)) => (Some(text.as_str()), None),
            Some(Recipe::Program(text)) => (None, Some(text.as_str())),
            None => (None, None),
        };
        let job = format_1::Job {
            name: &old.name,
            identity: &old.identity,
            groups: &old.groups,
            copies: Copies { wanted: old.copies, stated_least: Some(old.min_copies) },
            file: old.file.as_deref().or(own_file),
            recipe,
            was_sent: old.file.is_some(),
            version: old.amendment.version,
            last_file: old.amendment.file.as_deref(),
            texts: &old.amendment.texts,
        };
        let plan = job.plan();
        let JobRecord { id, name, version, submitted_at, state, home, file, amendment, .. } = old;
        Self { name, version, state, ..Self::new(id, plan, amendment.file.or(file), home, submitted_at) }
    }
}
