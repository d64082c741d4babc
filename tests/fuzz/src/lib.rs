//! Fuzz targets for the parsers that Keyweir has of its own. Each takes any bytes, and panics at a fault.

mod binary;
mod job_files;
mod queries;
mod text;

/// One parser, and what to start from.
pub struct Target {
    /// What `tests/fuzz/run` calls it.
    pub name: &'static str,
    /// Panics if the parser does, or if what it gives is wrong.
    pub check: fn(&[u8]),
    /// Inputs that are sound, and every one that has ever failed.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

/// Every target.
pub const TARGETS: [Target; 7] = [
    Target { name: "records", check: text::records, seeds: || spelt(text::RECORDS) },
    Target { name: "times", check: text::times, seeds: || spelt(text::TIMES) },
    Target { name: "numbers", check: text::numbers, seeds: || spelt(text::NUMBERS) },
    Target { name: "job-files", check: job_files::check, seeds: || spelt(job_files::SEEDS) },
    Target { name: "queries", check: queries::check, seeds: || spelt(queries::SEEDS) },
    Target { name: "log-entries", check: binary::entry, seeds: binary::entries },
    Target { name: "bus-messages", check: keyweir::simulation::check_bundle, seeds: binary::bundles },
];

fn spelt(texts: &[&str]) -> Vec<Vec<u8>> {
    texts.iter().map(|text| text.as_bytes().to_vec()).collect()
}

#[test]
fn every_target_takes_its_seeds_whole_and_damaged() {
    let mut random = fastrand::Rng::with_seed(1);
    for Target { check, seeds, .. } in TARGETS {
        for seed in seeds() {
            check(&seed);
            for _ in 0..30 {
                let (mut damaged, at) = (seed.clone(), random.usize(..seed.len()));
                damaged.splice(at..at + random.usize(..2), [seed[random.usize(..seed.len())]]);
                check(&damaged);
            }
        }
    }
}
