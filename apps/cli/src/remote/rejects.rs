//! `keyweir job rejects`, which asks a node or reads a stopped folder.

use std::path::PathBuf;

use hyper::Method;
use keyweir::StateFolder;

use super::client::{Client, segment};
use crate::columns::{printable, table};
use crate::http::rejects::{DEFAULT_PAGE_REJECTS, RejectsView};

#[derive(clap::Args)]
pub struct Arguments {
    /// The job's name or id
    name: String,
    /// Start after the reject with this number
    #[arg(long, value_name = "NUMBER")]
    after: Option<u64>,
    /// The most rejects to list, up to 10,000
    #[arg(long, value_name = "N", default_value_t = DEFAULT_PAGE_REJECTS)]
    limit: usize,
    /// Read this state folder, whose node or run is stopped, in place of asking a node
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

pub async fn run(Arguments { name, after, limit, state }: Arguments, client: &Client) -> anyhow::Result<()> {
    if let Some(folder) = state {
        let view = RejectsView::from(StateFolder::open(folder)?.rejects(&name, after, limit)?);
        return client.print_either(&serde_json::to_string(&view)?, &for_people(view));
    }
    let path = format!("/api/pipelines/{}/rejects?after={}&limit={limit}", segment(&name), after.unwrap_or(0));
    client.print(&client.call(Method::GET, &path).await?, for_people)
}

fn for_people(view: RejectsView) -> String {
    let mut lines = vec![format!("{} kept, {} aged out", view.kept, view.aged_out)];
    if !view.rejects.is_empty() {
        let rows = view.rejects.into_iter().map(|it| {
            let [time, watermark] = [it.time, it.watermark].map(|time| time.unwrap_or_else(|| "-".to_owned()));
            [it.number.to_string(), it.stage, time, watermark, it.position, it.cause, it.record]
                .map(|text| printable(&text))
        });
        lines.push(table(["NUMBER", "STAGE", "TIME", "WATERMARK", "POSITION", "CAUSE", "RECORD"], rows));
    }
    lines.extend(view.next.map(|next| format!("there are more; go on with --after {next}")));
    lines.join("\n")
}
