//! A job's own `backup`. The folder is all that is remembered of it, so a restart neither skips one nor adds one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use keyweir_connectors::location::{Listed, Location, PARTIAL};
use keyweir_plan::Backups;
use keyweir_state::Timestamp;

use super::{BackupFile, Export};
use crate::Error;
use crate::node::Core;
use crate::node::running_job::RunningJob;

/// A schedule is looked at at least this often, since a change may shorten it. A backup that fails is tried again then.
const LONGEST_WAIT: Duration = Duration::from_secs(30);
/// A partial file that nobody has written for so long was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_mins(15);
const EXTENSION: &str = ".backup";

/// A job's name may hold anything, and must not lead out of the folder or be the start of another job's files.
fn stem(job: &str) -> String {
    let spelt =
        |it: char| if it.is_alphanumeric() || it == '-' || it == '_' { it.into() } else { format!("%{:x}", it as u32) };
    job.chars().map(spelt).collect::<String>() + "."
}

/// The job's backups in `folder`, the oldest first.
fn list(folder: &Location, stem: &str) -> io::Result<Vec<(Timestamp, Location)>> {
    folder.make_folder()?;
    let time_of = |name: &str| name.strip_prefix(stem)?.strip_suffix(EXTENSION)?.replace('_', ":").parse().ok();
    let mut found: Vec<(Timestamp, _)> = Vec::new();
    for Listed { name, modified } in folder.list()? {
        found.extend(time_of(&name).map(|time| (time, folder.join(&name))));
        if name.starts_with(PARTIAL) && modified.elapsed().ok() > Some(ABANDONED_AFTER) {
            folder.join(&name).remove()?;
        }
    }
    found.sort_by_key(|(time, _)| *time);
    Ok(found)
}

/// Writes a backup if one is due, and says how long to wait before the next look.
pub(crate) async fn keep_schedule(core: &Arc<Core>, job: &RunningJob) -> Duration {
    let plan = &job.dataflow.plan;
    let (Some(backups), Some(folder)) = (&plan.options.backups, &job.dataflow.backups) else { return LONGEST_WAIT };
    let wait = back_up(core, job, backups, folder).await.unwrap_or_else(|error| {
        tracing::warn!(job = plan.name, "a backup has failed: {error}");
        metrics::counter!("keyweir_backup_failures_total", "job" => plan.name.clone()).increment(1);
        backups.every
    });
    wait.min(LONGEST_WAIT)
}

async fn back_up(core: &Arc<Core>, job: &RunningJob, backups: &Backups, folder: &Location) -> Result<Duration, Error> {
    let (name, now) = (&job.dataflow.plan.name, Timestamp::from_seconds(core.host.clock().as_seconds()));
    let failed = |error: io::Error| Error::invalid(format!("can't use the folder {}: {error}", backups.to.value));
    let listed = (folder.to_owned(), stem(name));
    let mut known = core.blocking(move || list(&listed.0, &listed.1)).await?.map_err(failed)?;
    let last = known.last().map(|(time, _)| *time).filter(|time| *time <= now);
    let age = last.map_or(Duration::MAX, |last| Duration::from_nanos(now.as_nanos().abs_diff(last.as_nanos())));
    let gauge = metrics::gauge!("keyweir_last_backup_timestamp_seconds", "job" => name.clone());
    gauge.set(last.map_or(f64::NAN, |time| time.as_seconds() as f64));
    let is_over = {
        let view = core.view();
        view.job(job.id).is_none_or(|record| view.is_complete(record))
    };
    if age < backups.every || is_over {
        return Ok(if is_over { LONGEST_WAIT } else { backups.every - age });
    }
    let path = folder.join(&format!("{}{}{EXTENSION}", stem(name), now.to_string().replace(':', "_")));
    let export = Export::begin(core, job.id).await?;
    export.write(core.blocking(move || BackupFile::at(path)).await??).await?;
    gauge.set(now.as_seconds() as f64);
    known.truncate((known.len() + 1).saturating_sub(backups.keep as usize));
    core.blocking(move || known.iter().try_for_each(|(_, path)| path.remove())).await?.map_err(failed)?;
    Ok(Duration::ZERO)
}
