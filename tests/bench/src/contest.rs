//! Runs programs in turns, and reports the medians of what they took.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};

use crate::Settings;

const MIB: f64 = 1024.0 * 1024.0;

/// What one run took.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub wall_s: f64,
    pub cpu_s: f64,
    pub memory_mib: f64,
    /// The most that Keyweir's state took.
    pub disk_mib: f64,
}

/// Makes one run, in an empty folder of its own, and checks its results.
pub type Run<'a> = Box<dyn Fn(&Path) -> anyhow::Result<Cost> + 'a>;

pub fn hold<const N: usize>(
    title: &str,
    settings: &Settings,
    entrants: [(&str, Run<'_>); N],
) -> anyhow::Result<[Cost; N]> {
    println!("\n{title}");
    let mut runs = [(); N].map(|()| Vec::new());
    for _ in 0..settings.rounds {
        for ((name, run), runs) in entrants.iter().zip(&mut runs) {
            let folder = tempfile::tempdir_in(&settings.folder)?;
            std::fs::create_dir(folder.path().join("out"))?;
            runs.push(run(folder.path()).with_context(|| format!("{name} failed"))?);
        }
    }
    let medians = runs.each_ref().map(|runs| {
        let median = |figure: fn(&Cost) -> f64| percentile(&mut runs.iter().map(figure).collect::<Vec<_>>(), 50.0);
        Cost {
            wall_s: median(|it| it.wall_s),
            cpu_s: median(|it| it.cpu_s),
            memory_mib: median(|it| it.memory_mib),
            disk_mib: median(|it| it.disk_mib),
        }
    });
    for (((name, _), Cost { wall_s, cpu_s, memory_mib, disk_mib }), runs) in entrants.iter().zip(medians).zip(runs) {
        let disk = if disk_mib > 0.0 { format!("{disk_mib:5.0} MiB on disk") } else { String::new() };
        let walls: Vec<_> = runs.iter().map(|run| format!("{:.2}", run.wall_s)).collect();
        println!(
            "  {name:16} {wall_s:6.2} s wall {cpu_s:6.2} s CPU {memory_mib:5.0} MiB {disk:17} ({})",
            walls.join(", ")
        );
    }
    Ok(medians)
}

/// The least value that this share of them doesn't exceed.
pub fn percentile(values: &mut [f64], percent: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[((values.len() as f64 * percent / 100.0).ceil() as usize).clamp(1, values.len()) - 1]
}

/// Reads a file, so that every program finds it in the system's cache if it fits.
pub fn warm(input: &Path) -> anyhow::Result<()> {
    let mut file = std::io::BufReader::with_capacity(1 << 20, std::fs::File::open(input)?);
    while let length @ 1.. = std::io::BufRead::fill_buf(&mut file)?.len() {
        std::io::BufRead::consume(&mut file, length);
    }
    Ok(())
}

/// Runs `command` in `folder` to its end. The figures are those of the whole process, its start included.
pub fn time(command: &Command, folder: &Path) -> anyhow::Result<Cost> {
    let mut timed = Command::new("time");
    timed.args(["-o", "time.txt", "-f", "%U %S %M"]).arg(command.get_program()).args(command.get_args());
    timed.current_dir(folder).stdout(Stdio::null()).stderr(std::fs::File::create(folder.join("errors.txt"))?);
    let (started, mut disk_mib) = (Instant::now(), 0.0_f64);
    let mut child = timed.spawn().context("GNU time is needed; on Debian, install the package time")?;
    let (status, wall) = std::thread::scope(|threads| {
        let waiting = threads.spawn(|| (child.wait(), started.elapsed()));
        while !waiting.is_finished() {
            disk_mib = disk_mib.max(folder_mib(&folder.join("state")));
            std::thread::sleep(Duration::from_millis(100));
        }
        waiting.join().expect("waiting doesn't panic")
    });
    ensure!(status?.success(), "{}", std::fs::read_to_string(folder.join("errors.txt"))?);
    let report = std::fs::read_to_string(folder.join("time.txt"))?;
    let figures = report.split_whitespace().map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let [user, system, kib] = figures[..] else { anyhow::bail!("GNU time wrote {report:?}") };
    Ok(Cost { wall_s: wall.as_secs_f64(), cpu_s: user + system, memory_mib: kib / 1024.0, disk_mib })
}

pub fn folder_mib(folder: &Path) -> f64 {
    let files = std::fs::read_dir(folder).into_iter().flatten();
    files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum::<u64>() as f64 / MIB
}

/// What a running process has taken so far, as Linux counts it.
pub struct Usage {
    pub cpu_s: f64,
    pub peak_mib: f64,
    pub resident_mib: f64,
    /// To disks.
    pub written_bytes: f64,
}

impl Usage {
    pub fn of(process: u32) -> anyhow::Result<Self> {
        const TICKS_PER_SECOND: f64 = 100.0;

        let read = |name: &str| std::fs::read_to_string(format!("/proc/{process}/{name}"));
        let named = |file: &str, name: &str| -> anyhow::Result<f64> {
            let text = read(file)?;
            let value = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
            Ok(value.with_context(|| format!("{file} has no {name}"))?.parse()?)
        };
        let stat = read("stat")?;
        let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
        let ticks: f64 = after_name.skip(11).take(2).map(str::parse::<f64>).sum::<Result<_, _>>()?;
        Ok(Self {
            cpu_s: ticks / TICKS_PER_SECOND,
            peak_mib: named("status", "VmHWM:")? / 1024.0,
            resident_mib: named("status", "VmRSS:")? / 1024.0,
            written_bytes: named("io", "write_bytes:")?,
        })
    }
}
