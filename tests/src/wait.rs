use std::fmt::Display;
use std::time::{Duration, Instant};

/// How long a condition may take before a test gives up. It is no measure of speed: the machine may be very busy.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Tries until `attempt` succeeds, and panics with its last error if it never does.
#[track_caller]
pub fn wait_for<T, E: Display>(what: &str, mut attempt: impl FnMut() -> Result<T, E>) -> T {
    let started = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if started.elapsed() > PATIENCE => panic!("gave up waiting for {what}: {error}"),
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}
