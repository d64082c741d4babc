//! `keyweir job update`.

use std::io::Read;
use std::path::{Path, PathBuf};

use hyper::Method;

use super::client::{Client, segment};
use crate::change::{Dropped, for_people};
use crate::exit::Usage;
use crate::http::changes::ChangeView;
use crate::text_file;

/// Far above what a node takes, so that the node is the one to state its limit.
const MAX_READ_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
pub struct Arguments {
    /// The changed job file, or - for standard input. Its `name` says which job
    file: PathBuf,
    #[command(flatten)]
    dropped: Dropped,
    /// Only print what is kept, what starts empty and what would be dropped
    #[arg(long)]
    dry_run: bool,
}

/// The end of a query.
pub(super) fn parameters(dropped: &Dropped) -> String {
    dropped.drop_state.iter().map(|name| format!("&drop_state={}", segment(name))).collect()
}

pub(super) async fn run(Arguments { file, dropped, dry_run }: Arguments, client: &Client) -> anyhow::Result<()> {
    let text = read_job_file(&file)?;
    let path = format!("/api/pipelines/{}?dry_run={dry_run}{}", segment(&name_in(&text, &file)?), parameters(&dropped));
    let answer = client.send(Method::PUT, &path, Some("application/toml"), text.as_bytes()).await?;
    client.print(&answer, |change: ChangeView| {
        let is_unused = !dropped.is_empty() && change.state.iter().all(|part| part.fate != "dropped");
        let note = "\nnothing is dropped, since the job already has this file; to drop state, edit at least a comment";
        for_people(change) + if is_unused { note } else { "" }
    })
}

pub(super) fn read_job_file(file: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read = match file == "-" {
        true => std::io::stdin().take(MAX_READ_BYTES).read_to_end(&mut bytes),
        false => std::fs::File::open(file).and_then(|file| file.take(MAX_READ_BYTES).read_to_end(&mut bytes)),
    };
    read.and_then(|_| text_file::decode(&bytes))
        .map_err(|error| Usage::error(format!("the job file `{}` can't be read: {error}", file.display())))
}

/// The name at the top of a job file. The node checks the rest.
fn name_in(text: &str, file: &Path) -> anyhow::Result<String> {
    let wrong = |cause: &dyn std::fmt::Display| Usage::error(format!("the job file `{}` {cause}", file.display()));
    let table = toml::de::DeTable::parse(text).map_err(|error| wrong(&format_args!("is not valid TOML: {error}")))?;
    let name = table.get_ref().get("name").and_then(|name| name.get_ref().as_str());
    name.map(str::to_owned).ok_or_else(|| wrong(&"needs a `name`, which says which job to update"))
}
