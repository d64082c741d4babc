//! What the commands that change a job share.

use keyweir::Update;

use crate::columns::{printable, table};
use crate::http::changes::{ChangeView, PartView};

#[derive(clap::Args)]
pub struct Dropped {
    /// Have this stage, source or sink start empty, unless the job already has this very file; repeat it for each
    #[arg(long, value_name = "STAGE")]
    pub drop_state: Vec<String>,
}

impl Dropped {
    pub fn is_empty(&self) -> bool {
        self.drop_state.is_empty()
    }

    pub fn update(&self) -> Update {
        self.drop_state.iter().fold(Update::new(), Update::drop_state)
    }
}

pub fn for_people(change: ChangeView) -> String {
    let ChangeView { job, rules_version: version, rules_from, dry_run, state, refusals } = change;
    let rules = rules_from.map(|from| format!(", and its rules are for events from {from} on")).unwrap_or_default();
    let mut lines = vec![match version {
        _ if dry_run => format!("job `{}` would have version {version}; nothing was changed", job.name),
        _ => format!("job `{}` has version {version}{rules}", job.name),
    }];
    let parts = state.into_iter().filter(|part| dry_run || part.fate != "kept");
    let row = |it: PartView| {
        [it.stage, it.fate, it.keys.map_or("-".to_owned(), |keys| keys.to_string()), printable(&it.what)]
    };
    let rows: Vec<_> = parts.map(row).collect();
    if dry_run {
        lines.push(format!("\n{}", table(["STAGE", "STATE", "KEYS", "WHAT"], rows.into_iter())));
    } else {
        lines.extend(rows.into_iter().map(|[stage, fate, _, what]| format!("{stage}: {what}: {fate}")));
    }
    lines.extend(refusals.iter().map(|it| format!("\nit needs --drop-state {:?}: {}", it.stage, printable(&it.cause))));
    lines.extend(
        (job.status == "SUSPENDED" && !dry_run).then(|| "it is suspended until `keyweir job resume`".to_owned()),
    );
    lines.join("\n")
}
