//! A node that follows ten thousand files of one line each.

use std::fs;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::anyhow;
use keyweir_tests::{NodeProcess, wait_for};

use crate::Targets;
use crate::contest::Usage;

const FILES: usize = 10_000;
const JOB: &str = "name = 'bench'
    source = [{ type = 'file', path = 'in/*.jsonl', follow = true }]
    sink = [{ type = 'file', path = 'out.jsonl' }]";
/// Splits go idle after 10 s, and threads that have no work end after as long.
const SETTLING: Duration = Duration::from_secs(13);
const WATCHED: Duration = Duration::from_secs(30);

pub fn measure(targets: &mut Targets) -> anyhow::Result<()> {
    println!("\nfollow: {FILES} files of one line each, and then quiet for {WATCHED:?}");
    let node = NodeProcess::start(&["--files", "files"], &[]);
    let write = |n: usize| fs::write(node.path(&format!("files/in/{n}.jsonl")), format!("{{\"n\":{n}}}\n"));
    let wait_for_lines = |count: usize| {
        wait_for("every line", || {
            let lines = fs::read_to_string(node.path("files/out.jsonl")).unwrap_or_default().lines().count();
            if lines == count { Ok(()) } else { Err(format!("{lines} are written")) }
        });
    };
    fs::create_dir_all(node.path("files/in"))?;
    (0..FILES).try_for_each(write)?;
    let started = Instant::now();
    node.api.submit(JOB).json().map_err(|error| anyhow!(error))?;
    wait_for_lines(FILES);
    println!("  seconds to read them: {:.1}", started.elapsed().as_secs_f64());

    sleep(SETTLING);
    let process = node.process.id();
    let before = Usage::of(process)?;
    sleep(WATCHED);
    let after = Usage::of(process)?;
    let count = |name: &str| fs::read_dir(format!("/proc/{process}/{name}")).map(|entries| entries.count() as f64);
    targets.at_most("per cent of a core", (after.cpu_s - before.cpu_s) / WATCHED.as_secs_f64() * 100.0, 5.0);
    targets.at_most("MiB at the peak", after.peak_mib, 200.0);
    targets.at_most("descriptors", count("fd")?, 512.0);
    println!("  threads: {}", count("task")?);

    let started = Instant::now();
    write(FILES)?;
    wait_for_lines(FILES + 1);
    println!("  seconds to read a new file: {:.1}", started.elapsed().as_secs_f64());
    Ok(())
}
