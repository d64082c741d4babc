use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use crate::wait_for;

/// A variable that a file in `tests/servers` sets.
pub fn from_script(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} isn't set; run this through tests/with-services"))
}

/// A loopback port that nothing uses, and that this process won't be given again. It lies below the range from which
/// the system picks, so it stays free while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..12_000)));
    let candidates = std::iter::repeat_with(|| 20_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 12_000) as u16);
    candidates.take(12_000).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}

/// A child whose output goes to a file. It is killed when dropped, and shows its last lines if a test is failing.
pub struct Process {
    child: Child,
    log: PathBuf,
    log_start: usize,
}

impl Process {
    /// Starts `command`, and appends its output to `log`.
    pub fn start(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).expect("a log file");
        let log_start = file.metadata().expect("a log file").len() as usize;
        command.stdin(Stdio::null()).stdout(file.try_clone().expect("a log file")).stderr(file);
        let child = command.spawn().unwrap_or_else(|error| panic!("can't start {:?}: {error}", command.get_program()));
        Self { child, log: log.to_owned(), log_start }
    }

    /// Its id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// What it has written.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.log).expect("a log file")[self.log_start..]).into_owned()
    }

    /// Waits until it has written `text`.
    #[track_caller]
    pub fn wait_for_output(&mut self, text: &str) {
        wait_for(&format!("`{text}` in {}", self.log.display()), || {
            let exit = self.exit_status();
            let is_there = self.output().contains(text);
            assert!(is_there || exit.is_none(), "the process ended ({exit:?}) and never wrote `{text}`");
            is_there.then_some(()).ok_or("it isn't there")
        });
    }

    /// Sends a signal, such as `TERM` or `STOP`.
    pub fn signal(&mut self, name: &str) {
        assert_eq!(self.exit_status(), None, "the process has already ended");
        let sent = Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.child.id())).status();
        assert!(sent.expect("a shell").success(), "can't send SIG{name}");
    }

    /// Sends SIGKILL, and waits for the end.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("a child's status")
    }

    /// Waits until it ends by itself.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("a process to end", || self.exit_status().ok_or("it is running"))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let output = std::fs::read_to_string(&self.log).unwrap_or_default();
            let lines: Vec<_> = output.lines().collect();
            eprintln!("--- {}\n{}", self.log.display(), lines[lines.len().saturating_sub(30)..].join("\n"));
        }
    }
}
