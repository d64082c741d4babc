//! Compares the job's whole table with the direct candles, again and again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use keyweir::{Error, Job, Key, StageKind, StageMetrics, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::direct::{CandleId, Direct, Figures};
use super::feed::{Feed, TABLE};

const PAUSE: Duration = Duration::from_secs(1);
const PAGE_ROWS: usize = 2000;
/// How many of the latest candles are shown side by side.
const SHOWN: usize = 5;

type Candles = BTreeMap<CandleId, Figures>;

/// What the comparison has found.
#[derive(Clone, Default, Serialize)]
pub struct Report {
    /// Whether the last try could read the whole table. If not, the rest is from an earlier one.
    is_current: bool,
    /// How many candles were compared, and how many of them are missing, extra or different.
    candles: usize,
    differences: usize,
    /// The end of the latest one.
    through: Option<String>,
    latest: Vec<Pair>,
    /// It stays, even when that candle has left the table.
    first_difference: Option<String>,
    /// Why the trades can't be read.
    failure: Option<String>,
}

#[derive(Clone, Serialize)]
struct Pair {
    symbol: String,
    end: String,
    job: Option<Brief>,
    direct: Option<Brief>,
    is_same: bool,
}

#[derive(Clone, Serialize)]
struct Brief {
    close: String,
    volume: String,
}

impl Report {
    fn update(&mut self, found: &Candles, expected: &Candles) {
        let ids: BTreeSet<_> = found.keys().chain(expected.keys()).collect();
        let differing: Vec<_> = ids.iter().filter(|id| found.get(id) != expected.get(id)).collect();
        if let (Some(id @ (end, symbol)), None) = (differing.first(), &self.first_difference) {
            let [found, expected] =
                [found, expected].map(|side| side.get(id).map_or("nothing".into(), Figures::to_string));
            self.first_difference =
                Some(format!("For {symbol} up to {end}, the job has {found}, and the trades give {expected}."));
        }
        let pair = |id: &&CandleId| {
            let brief =
                |figures: &Figures| Brief { close: figures.close.to_string(), volume: figures.volume.to_string() };
            let (job, direct) = (found.get(id), expected.get(id));
            Pair {
                symbol: id.1.to_string(),
                end: id.0.to_string(),
                job: job.map(brief),
                direct: direct.map(brief),
                is_same: job == direct,
            }
        };
        self.latest = ids.iter().skip(ids.len().saturating_sub(SHOWN)).map(pair).collect();
        self.through = ids.last().map(|(end, _)| end.to_string());
        (self.candles, self.differences) = (ids.len(), differing.len());
    }
}

/// Keeps `report` up to date, for ever. `find_job` gives the job as a living node has it.
pub async fn keep_comparing(feed: Feed, find_job: impl Fn() -> Option<Job>, report: watch::Sender<Report>) {
    let compare = async {
        let mut direct = Direct::open(&feed).await?;
        loop {
            let started = Instant::now();
            // A table that can't be read is the usual state during a failover.
            let reading = match find_job() {
                Some(job) => read_table(&job).await.ok().flatten(),
                None => None,
            };
            report.send_modify(|report| report.is_current &= reading.is_some());
            if let Some(Reading { mut found, complete_to, source_reached }) = reading {
                direct.read_to(complete_to).await?;
                let expired = source_reached.saturating_sub(feed.life());
                // A candle's own time is a nanosecond before its end.
                let is_sure = |(end, _): &CandleId| expired.saturating_add_nanos(1) < *end && *end <= complete_to;
                found.retain(|id, _| is_sure(id));
                let expected = direct.candles().filter(|(id, _)| is_sure(id)).collect();
                report.send_modify(|report| {
                    report.update(&found, &expected);
                    report.is_current = true;
                });
                // A file of many symbols must not make this the demo's main work.
                tokio::time::sleep((started.elapsed() * 3).min(PAUSE * 5).saturating_sub(PAUSE)).await;
            }
            tokio::time::sleep(PAUSE).await;
        }
    };
    let Err::<std::convert::Infallible, keyweir::ConnectorError>(error) = compare.await;
    report.send_modify(|report| (report.is_current, report.failure) = (false, Some(error.to_string())));
}

/// The table, which goes on changing while it is read.
struct Reading {
    found: Candles,
    /// It had every candle that ends by this time before the read began.
    complete_to: Timestamp,
    /// No row had expired by a later watermark than this when the read ended.
    source_reached: Timestamp,
}

#[derive(Deserialize)]
struct RowId {
    symbol: String,
    window_end: Timestamp,
}

async fn read_table(job: &Job) -> Result<Option<Reading>, Error> {
    let Some(complete_to) = watermark(job, |it| it.stage.name == TABLE).await? else { return Ok(None) };
    let (table, mut found, mut after) = (job.table(TABLE)?, Candles::new(), None);
    loop {
        let page = table.page_json(after.as_ref(), PAGE_ROWS).await?;
        // A row that an edit has left without these columns counts as missing.
        found.extend(page.rows.iter().filter_map(|(_, row)| {
            let RowId { symbol, window_end } = serde_json::from_str(row).ok()?;
            Some(((window_end, Key::new(&symbol)), serde_json::from_str(row).ok()?))
        }));
        after = page.next;
        if after.is_none() {
            break;
        }
    }
    let source_reached = watermark(job, |it| it.stage.kind == StageKind::Source).await?;
    Ok(source_reached.map(|source_reached| Reading { found, complete_to, source_reached }))
}

/// The watermark of the first such stage, if all its groups answer.
async fn watermark(job: &Job, is_it: impl Fn(&StageMetrics) -> bool) -> Result<Option<Timestamp>, Error> {
    Ok(job.metrics().await?.into_iter().find(is_it).filter(|it| it.silent_groups == 0).and_then(|it| it.watermark))
}

#[cfg(test)]
mod tests {
    use keyweir::Decimal;

    use super::*;

    fn candles(counts: &[(i64, u64)]) -> Candles {
        let one = Decimal::ONE;
        let figures = |count| Figures { open: one, high: one, low: one, close: one, volume: one, count };
        counts.iter().map(|&(end, count)| ((Timestamp::from_seconds(end), Key::new("A")), figures(count))).collect()
    }

    #[test]
    fn a_missing_an_extra_and_a_changed_candle_are_differences_and_the_first_is_remembered() {
        let (mut report, expected) = (Report::default(), candles(&[(10, 1), (20, 1), (30, 1)]));
        report.update(&expected, &expected);
        assert_eq!((report.candles, report.differences, &report.first_difference), (3, 0, &None));
        report.update(&candles(&[(20, 2), (30, 1), (40, 1)]), &expected);
        assert_eq!((report.candles, report.differences), (4, 3));
        assert_eq!(report.latest.iter().map(|pair| pair.is_same).collect::<Vec<_>>(), [false, false, true, false]);
        report.update(&expected, &expected);
        assert!(report.first_difference.unwrap().contains("00:00:10Z, the job has nothing"));
    }
}
