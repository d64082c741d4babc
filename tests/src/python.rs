use std::path::Path;
use std::process::Command;

use crate::from_script;

/// A command that runs a script from `tests/python`.
pub fn python(script: &str, arguments: &[&str]) -> Command {
    let mut command = Command::new(from_script("KEYWEIR_TEST_PYTHON"));
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("python").join(script)).args(arguments);
    command
}

/// Runs such a script in `folder` to its end, and gives what it printed.
#[track_caller]
pub fn run_python(folder: &Path, script: &str, arguments: &[&str]) -> String {
    let output = python(script, arguments).env("PYTHONUTF8", "1").current_dir(folder).output().expect("Python");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
}
