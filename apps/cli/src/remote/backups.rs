//! `keyweir job export` and `import`, which ask a node or use a stopped folder.

use std::io::Read;
use std::path::PathBuf;

use anyhow::anyhow;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::Method;
use hyper::body::Frame;
use keyweir::file::Location;
use keyweir::{BackupFile, Import, Node, StateFolder};
use serde_json::json;

use super::changes::{parameters, read_job_file};
use super::client::{ANSWER_TIMEOUT, Client, segment, whole};
use crate::change::Dropped;
use crate::exit::Usage;
use crate::http::BACKUP_TYPE;
use crate::http::views::JobView;

const PIECE_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct ExportArguments {
    /// The job's name or id
    name: String,
    /// The backup to write, here or in s3://. It appears once it is whole, and replaces nothing but another backup
    file: PathBuf,
    /// Read this state folder, whose node or run is stopped, in place of asking a node
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct ImportArguments {
    /// The backup
    file: PathBuf,
    /// Go on as this job file, which may have another name or other key groups [default: the job as it was]
    #[arg(long, value_name = "JOBFILE")]
    job: Option<PathBuf>,
    #[command(flatten)]
    dropped: Dropped,
    /// Cut the job's output files back to what they held at the backup
    #[arg(long)]
    rewind_outputs: bool,
    /// Put the job into this state folder, whose node or run is stopped, in place of asking a node
    #[arg(long, value_name = "DIR")]
    state: Option<PathBuf>,
    /// With --state, the folder that the job's paths start from [default: the working folder]
    #[arg(long, value_name = "DIR", requires = "state")]
    files: Option<PathBuf>,
}

pub async fn export(ExportArguments { name, file, state }: ExportArguments, client: &Client) -> anyhow::Result<()> {
    let bytes = match state {
        Some(folder) => StateFolder::open(folder)?.export(&name, &file)?,
        None => download(&name, BackupFile::create(&file)?, client).await?,
    };
    let for_people = format!("job `{name}` was exported to {}, in {bytes} bytes", file.display());
    client.print_either(&json!({ "bytes": bytes }).to_string(), &for_people)
}

async fn download(name: &str, mut file: BackupFile, client: &Client) -> anyhow::Result<u64> {
    let path = format!("/api/pipelines/{}/export", segment(name));
    let response = client.patiently(client.open(Method::GET, &path, None, whole(&[]))).await?;
    anyhow::ensure!(
        response.headers().get("content-type").is_some_and(|it| it == BACKUP_TYPE),
        "the answer isn't a backup; check --url"
    );
    let broken = || anyhow!("the export broke off, and no file was written; see the node's log, and try again");
    let mut pieces = response.into_data_stream();
    while let Some(piece) = tokio::time::timeout(ANSWER_TIMEOUT, pieces.next()).await.map_err(|_| broken())? {
        file.append(&piece.map_err(|_| broken())?)?;
    }
    Ok(file.finish()?)
}

pub async fn import(arguments: ImportArguments, client: &Client) -> anyhow::Result<()> {
    let ImportArguments { file, job, dropped, rewind_outputs, state, files } = arguments;
    if job.is_none() && !dropped.is_empty() {
        return Err(Usage::error("--drop-state needs --job, with the change that costs the state"));
    }
    let unreadable = |cause: String| Usage::error(format!("the backup `{}` can't be read: {cause}", file.display()));
    let backup = Location::new(&file).open().map_err(|error| unreadable(error.to_string()))?;
    if file.is_dir() {
        return Err(unreadable("it is a folder; name one of its files".to_owned()));
    }
    let text = job.as_deref().map(read_job_file).transpose()?;
    let Some(folder) = state else {
        let length = text.as_ref().map(|text| format!("&job_file_bytes={}", text.len())).unwrap_or_default();
        let path = format!("/api/import?rewind_outputs={rewind_outputs}{length}{}", parameters(&dropped));
        let body = StreamBody::new(stream::iter(pieces(std::io::Cursor::new(text.unwrap_or_default()).chain(backup))));
        // It takes as long as the state is large.
        let response = client.open(Method::POST, &path, Some(BACKUP_TYPE), body.boxed_unsync()).await?;
        let answer = client.patiently(Client::read(response)).await?;
        return client.print(&answer, |job: JobView| format!("job `{}` imported, with the id {}", job.name, job.id));
    };
    let mut import = if rewind_outputs { Import::new().rewind_outputs() } else { Import::new() };
    if let Some(text) = &text {
        import = import.job_file(text, dropped.update());
    }
    let builder = Node::builder().state(&folder).offline();
    let node = files.into_iter().fold(builder, |builder, files| builder.files(files)).open().await?;
    let imported = node.import(backup, import).await.map(|job| JobView::from(&job));
    node.stop().await;
    let job = imported?;
    let for_people = format!("job `{}` imported; it goes on when a node or a run opens {}", job.name, folder.display());
    client.print_either(&serde_json::to_string(&job)?, &for_people)
}

fn pieces(mut input: impl Read) -> impl Iterator<Item = std::io::Result<Frame<hyper::body::Bytes>>> {
    std::iter::from_fn(move || {
        let mut piece = Vec::new();
        let read = input.by_ref().take(PIECE_BYTES).read_to_end(&mut piece);
        read.map(|length| (length > 0).then(|| Frame::data(piece.into()))).transpose()
    })
}
