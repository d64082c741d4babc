//! Runs one target under libFuzzer. Start it with `tests/fuzz/run`.
#![no_main]

use std::sync::LazyLock;

use keyweir_fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var("KEYWEIR_FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        eprintln!("there is no target named `{name}`; use one of {:?}", TARGETS.map(|target| target.name));
        std::process::exit(2)
    })
});

fn write_seeds() {
    let corpus = std::env::var("KEYWEIR_FUZZ_CORPUS").expect("tests/fuzz/run names a folder");
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        std::fs::write(format!("{corpus}/seed-{number}"), seed).expect("the folder can be written");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| (TARGET.check)(input));
