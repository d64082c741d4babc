//! What the user sees of a running job: notes, the first rejects, a bar on a terminal, and the summary.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use keyweir::{Rejected, StageMetrics, Summary};

use crate::exit::say;

const BAR: &str = "{wide_bar} {percent:>3}%  {msg}  {eta} left";
const SPINNER: &str = "{spinner} {msg}  {elapsed}";

/// How many rejects are shown. The rest are only counted, and kept if there is a rejects file.
const SHOWN_REJECTS: usize = 5;

/// How often the user is reminded of a source or a sink that is still not working.
const REMINDER: Duration = Duration::from_secs(30);

/// What a job writes.
#[derive(Clone, Copy)]
pub struct Results {
    /// What the summary calls one.
    pub noun: &'static str,
    /// Whether they may go to standard output.
    pub may_use_stdout: bool,
}

pub struct Progress {
    /// It is drawn only once the job has run for a moment, and is cleared when it is dropped.
    bar: ProgressBar,
    noun: &'static str,
    shown_notes: BTreeSet<String>,
    shown_rejects: BTreeSet<Rejected>,
    /// When the problem of each source or sink that has one was last shown.
    troubled: BTreeMap<String, Instant>,
}

impl Progress {
    pub fn new(Results { noun, may_use_stdout }: Results) -> Self {
        // A bar would garble results that appear on the same terminal.
        let is_shared = may_use_stdout && std::io::stdout().is_terminal();
        let target = if is_shared { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        let bar =
            ProgressBar::with_draw_target(None, target).with_style(style("")).with_finish(ProgressFinish::AndClear);
        Self { bar, noun, shown_notes: BTreeSet::new(), shown_rejects: BTreeSet::new(), troubled: BTreeMap::new() }
    }

    /// Shows whatever is new in `summary`.
    pub fn show(&mut self, summary: &Summary) {
        self.show_messages(summary);
        self.bar.set_style(style(if summary.input_size > 0 { BAR } else { SPINNER }));
        let is_first = self.bar.length().is_none();
        self.bar.update(|state| {
            state.set_len(summary.input_size);
            state.set_pos(summary.input_done);
        });
        // A job that resumes didn't get this far in a moment.
        if is_first {
            self.bar.reset_eta();
        }
        self.bar.set_message(format!("{} read", HumanCount(summary.read)));
    }

    /// Says why a source or a sink isn't working, and when it works again.
    pub fn show_problems(&mut self, stages: &[StageMetrics]) {
        for StageMetrics { stage, problem, .. } in stages.iter().filter(|stage| stage.silent_groups == 0) {
            let name = &stage.name;
            match problem {
                Some(_) if self.troubled.get(name).is_some_and(|shown| shown.elapsed() < REMINDER) => {}
                Some(problem) => {
                    self.troubled.insert(name.clone(), Instant::now());
                    self.bar.suspend(|| say(format_args!("warning: {name} is waiting: {problem}")));
                }
                None if self.troubled.remove(name).is_some() => {
                    self.bar.suspend(|| say(format_args!("{name} works again")))
                }
                None => {}
            }
        }
    }

    fn show_messages(&mut self, summary: &Summary) {
        let gaps = summary.gaps.iter().map(|gap| format!("warning: {gap}"));
        for note in summary.notes.iter().cloned().chain(gaps) {
            if self.shown_notes.insert(note.clone()) {
                self.bar.suspend(|| say(note));
            }
        }
        for reject in &summary.first_rejects {
            if self.shown_rejects.len() < SHOWN_REJECTS && self.shown_rejects.insert(reject.clone()) {
                self.bar.suspend(|| say(format_args!("rejected {}: {}", reject.position, reject.cause)));
            }
        }
    }

    /// Takes the bar away, and writes the summary.
    pub fn finish(mut self, summary: &Summary) {
        self.bar.finish_and_clear();
        self.show_messages(summary);
        let unshown = (summary.rejected + summary.late).saturating_sub(self.shown_rejects.len() as u64);
        if unshown > 0 {
            say(format_args!("and {} more; a rejects file keeps them all", HumanCount(unshown)));
        }
        let [read, left_out, late, rejected, written] =
            [summary.read, summary.left_out, summary.late, summary.rejected, summary.written].map(HumanCount);
        let (noun, plural) = (self.noun, if summary.written == 1 { "" } else { "s" });
        let unordered =
            (summary.out_of_order > 0).then(|| format!(", {} out of order", HumanCount(summary.out_of_order)));
        let unordered = unordered.unwrap_or_default();
        say(format_args!(
            "{read} read, {left_out} left out, {late} late, {rejected} rejected{unordered}; {written} {noun}{plural} written"
        ));
    }
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are valid")
}
