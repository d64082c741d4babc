use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use super::{listed, machines_by_store, timeline};
use crate::checkers::group_name;
use crate::notes::{Happening, Note};
use crate::outcome::RunOutcome;

const LABEL_WIDTH: f64 = 170.0;
const PLOT_WIDTH: f64 = 1000.0;
/// Rows get thinner when there are many, so that a section stays about this tall.
const SECTION_HEIGHT: f64 = 900.0;
const STYLE: &str = "body{font:15px system-ui,sans-serif;max-width:75rem;margin:2rem auto;padding:0 1rem;color-scheme:light dark}\
                     html{color-scheme:light dark}svg{width:100%}text{font-size:12px;fill:currentColor}pre{font-size:13px}";

/// A stretch of time in a row.
struct Bar {
    from: Duration,
    to: Duration,
    colour: String,
    title: String,
}

fn colour(machine: usize) -> String {
    // The golden angle keeps neighbours apart however many there are.
    format!("hsl({:.0} 60% 55%)", (210.0 + machine as f64 * 137.508) % 360.0)
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// A page that draws the nodes, the faults and each group's primary over time. It loads nothing from outside.
pub fn page(title: &str, outcome: &RunOutcome) -> String {
    let (machines, end) = (machines_by_store(&outcome.notes), outcome.duration);
    let (mut nodes, mut faults, mut groups) =
        (BTreeMap::<_, Vec<Bar>>::new(), BTreeMap::<_, Vec<Bar>>::new(), BTreeMap::<_, Vec<Bar>>::new());
    for &Note { at, ref what } in &outcome.notes {
        let close = |bars: &mut Vec<Bar>| bars.last_mut().into_iter().for_each(|bar| bar.to = at);
        match what {
            Happening::Up { machine } => {
                let bar = Bar { from: at, to: end, colour: colour(*machine), title: format!("n{machine} is up") };
                nodes.entry(*machine).or_default().push(bar);
            }
            Happening::Down { machine } => close(nodes.entry(*machine).or_default()),
            Happening::Fault { name, machines, length } => {
                let shade = if let [machine] = machines[..] { colour(machine) } else { "gray".to_owned() };
                faults.entry(*name).or_default().push(Bar {
                    from: at,
                    to: end.min(at + *length),
                    colour: shade,
                    title: format!("{name} {}", listed(machines.clone())),
                });
            }
            Happening::Assigned { group, primary, epoch, is_new_primary: true, .. } => {
                let (bars, machine) = (groups.entry(*group).or_default(), machines[primary]);
                close(bars);
                let title = format!("{}: n{machine}, epoch {epoch}", group_name(*group));
                bars.push(Bar { from: at, to: end, colour: colour(machine), title });
            }
            _ => {}
        }
    }
    let verdict = outcome
        .violation
        .as_ref()
        .map_or("Every check passed.".to_owned(), |it| format!("Failed ({}): {}", it.checker, it.message));
    let (title, description, verdict) = (escaped(title), escaped(&outcome.description), escaped(&verdict));
    let mut html =
        format!("<!doctype html><html lang=en><meta charset=utf-8><title>{title}</title><style>{STYLE}</style>");
    let _ = write!(html, "<h1>{title}</h1><p>{description}.<p><strong>{verdict}</strong>");
    html += &section("Nodes", nodes.into_iter().map(|(machine, bars)| (format!("n{machine}"), bars)).collect(), end);
    html += &section("Faults", faults.into_iter().map(|(name, bars)| (name.to_owned(), bars)).collect(), end);
    html += &section(
        "Primaries, in their nodes' colours",
        groups.into_iter().map(|(group, bars)| (group_name(group), bars)).collect(),
        end,
    );
    let _ = writeln!(
        html,
        "<details><summary>Timeline</summary><pre>{}</pre></details></html>",
        escaped(&timeline(outcome))
    );
    html
}

fn section(heading: &str, rows: Vec<(String, Vec<Bar>)>, end: Duration) -> String {
    let row_height = (SECTION_HEIGHT / rows.len().max(1) as f64).min(20.0);
    let (width, bottom) = (LABEL_WIDTH + PLOT_WIDTH + 30.0, row_height * rows.len() as f64);
    let x = |time: Duration| LABEL_WIDTH + PLOT_WIDTH * time.as_secs_f64() / end.as_secs_f64().max(0.001);
    let mut svg =
        format!("<h2>{heading}</h2><svg role=img aria-label=\"{heading}\" viewBox='0 0 {width} {}'>", bottom + 20.0);
    for second in (0..=end.as_secs()).step_by(1 + end.as_secs() as usize / 15) {
        let x = x(Duration::from_secs(second));
        let _ = write!(
            svg,
            "<path d='M{x:.1} 0V{bottom:.1}' stroke='#8884'/><text x='{x:.1}' y='{:.1}'>{second} s</text>",
            bottom + 14.0
        );
    }
    let label_every = (14.0 / row_height).ceil() as usize;
    for (row, (label, bars)) in rows.iter().enumerate() {
        let (y, height) = (row as f64 * row_height, row_height * 0.8);
        if row % label_every == 0 {
            let _ = write!(svg, "<text x='0' y='{:.1}'>{label}</text>", y + 12.0);
        }
        for Bar { from, to, colour, title } in bars {
            let (left, width) = (x(*from), (x(*to) - x(*from) - 1.0).max(2.0));
            let _ =
                write!(svg, "<rect x='{left:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{colour}'>");
            let _ = write!(svg, "<title>{title}, from {:.3} s</title></rect>", from.as_secs_f64());
        }
    }
    svg + "</svg>"
}
