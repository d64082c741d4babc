//! A games company's events. Each is a function of the seed and its number, so any stretch can be made at any time.

use std::fmt::Write;
use std::ops::Range;

pub const DAY_MS: u64 = 86_400_000;
/// The start of March 2025.
const START_MS: u64 = 20_148 * DAY_MS;
const SESSION_MS: u64 = 2 * 3_600_000;

/// Each day's events at full size, and how many players make them.
const FULL_EVENTS_A_DAY: u64 = 10_000_000;
const FULL_ACTIVE: u64 = 90_000;
const FULL_AT_ONCE: u64 = 8_000;
/// One in this many registered players is active.
const REGISTERED_PER_ACTIVE: u64 = 11;
/// Events arrive shuffled within runs that last less than this, which the job's `lag` allows for.
const DISORDER_MS: u64 = 900;

const GAMES: [&str; 4] = ["castle-siege", "word-garden", "star-racer", "river-poker"];
const DEVICES: [&str; 4] = ["android", "iphone", "browser", "tablet"];
const COUNTRIES: [&str; 8] = ["IT", "DE", "FR", "ES", "GB", "US", "BR", "JP"];

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Workload {
    /// How many days of events
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..=365))]
    pub days: u64,
    /// How many players are active. At 90,000 there are 8,000 at once, and 10 million events a day
    #[arg(long, default_value_t = FULL_ACTIVE, value_parser = clap::value_parser!(u64).range(12..=8 * FULL_ACTIVE))]
    pub players: u64,
    /// The same seed gives the same events
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Play,
    Win { points: u64 },
    Loss,
    Item,
    Purchase { cents: u64 },
    Chat,
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub time_ms: u64,
    pub player: u64,
    pub action: Action,
    session: u64,
}

/// SplitMix64's finaliser.
fn mix(number: u64) -> u64 {
    let number = (number ^ number >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let number = (number ^ number >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    number ^ number >> 31
}

impl Workload {
    fn events_a_day(&self) -> u64 {
        FULL_EVENTS_A_DAY * self.players / FULL_ACTIVE
    }

    pub fn events(&self) -> u64 {
        self.days * self.events_a_day()
    }

    fn random(&self, purpose: u64, number: u64) -> u64 {
        mix(mix(self.seed ^ purpose << 56).wrapping_add(number.wrapping_mul(0x9E37_79B9_7F4A_7C15)))
    }

    /// The event with this number, in the order of time. No two have the same time.
    pub fn event(&self, number: u64) -> Event {
        let elapsed_ms = number * DAY_MS / self.events_a_day();
        // Each seat is taken by another player every session, and the seats change hands at different times.
        let seats = FULL_AT_ONCE * self.players / FULL_ACTIVE;
        let seat = self.random(1, number) % seats;
        let session = self.random(2, (elapsed_ms + SESSION_MS * seat / seats) / SESSION_MS * seats + seat);
        let active = session % self.players;
        let player = active * REGISTERED_PER_ACTIVE + self.random(3, active) % REGISTERED_PER_ACTIVE;
        let draw = self.random(4, number);
        let action = match draw % 100 {
            0..50 => Action::Play,
            50..65 => Action::Win { points: 10 + (draw >> 32) % 41 },
            65..85 => Action::Loss,
            85..90 => Action::Item,
            90..92 => Action::Purchase { cents: 99 + (draw >> 32) % 20 * 100 },
            _ => Action::Chat,
        };
        Event { time_ms: START_MS + elapsed_ms, player, action, session }
    }

    /// The number of the event that arrives at this position.
    fn arrival(&self, position: u64) -> u64 {
        let run = 1 << (self.events_a_day() * DISORDER_MS / DAY_MS).max(1).ilog2();
        let is_whole_run = (position / run + 1) * run <= self.events();
        if is_whole_run { position ^ (self.random(5, position / run) % run) } else { position }
    }

    /// The events that arrive at these positions, as JSON Lines.
    pub fn lines(&self, positions: Range<u64>) -> String {
        let mut text = String::with_capacity(positions.clone().count() * 224);
        for number in positions.map(|position| self.arrival(position)) {
            self.event(number).write(number, &mut text).expect("writing to a string can't fail");
        }
        text
    }
}

impl Event {
    fn write(&self, id: u64, out: &mut String) -> std::fmt::Result {
        let Self { time_ms, player, action, session } = *self;
        write!(out, r#"{{"id":{id},"time":{time_ms},"player":"player-{player}","session":"{session:x}","action":"#)?;
        match action {
            Action::Play => out.push_str(r#""play""#),
            Action::Win { points } => write!(out, r#""win","points":{points}"#)?,
            Action::Loss => out.push_str(r#""loss""#),
            Action::Item => write!(out, r#""item","item":{}"#, id % 500)?,
            Action::Purchase { cents } => write!(out, r#""purchase","amount":{}.{:02}"#, cents / 100, cents % 100)?,
            Action::Chat => out.push_str(r#""chat""#),
        }
        let pick = |names: &[&'static str], by: u64| names[by as usize % names.len()];
        let (game, device, country) =
            (pick(&GAMES, session >> 40), pick(&DEVICES, player), pick(&COUNTRIES, player >> 2));
        out.extend([r#","game":""#, game, r#"","device":""#, device, r#"","country":""#, country]);
        out.push_str("\",\"client\":\"4.18.2-release\"}\n");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn at_full_size_eight_thousand_players_at_once_send_events_of_about_200_bytes() {
        let workload = Workload { days: 30, players: FULL_ACTIVE, seed: 1 };
        assert_eq!(workload.events(), 300_000_000);
        let text = workload.lines(150_000_000..150_032_000);
        assert!((190..=210).contains(&(text.len() / 32_000)), "{} bytes", text.len() / 32_000);
        let players: BTreeSet<_> = (150_000_000..150_032_000).map(|number| workload.event(number).player).collect();
        assert!((7_300..8_300).contains(&players.len()), "{} players", players.len());
        let numbers: BTreeSet<_> = (0..6400).map(|position| workload.arrival(position)).collect();
        assert!(numbers.into_iter().eq(0..6400));
    }
}
