//! Nexmark's events, in its usual shape: 10,000 a second, and in each 50 a person, three auctions and 46 bids. Half the
//! bids are for a hot auction, and three in four are by a hot bidder.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use keyweir::Timestamp;

/// Each table, with its columns in the types that all the peers know.
pub const TABLES: [(&str, &str); 4] = [
    ("person", "id BIGINT, name VARCHAR, email VARCHAR, city VARCHAR, region VARCHAR, ts TIMESTAMP, extra VARCHAR"),
    (
        "auction",
        "id BIGINT, item VARCHAR, description VARCHAR, reserve BIGINT, ts TIMESTAMP, expires TIMESTAMP, seller BIGINT, \
         category BIGINT, extra VARCHAR",
    ),
    (
        "bid",
        "serial BIGINT, auction BIGINT, bidder BIGINT, price BIGINT, channel VARCHAR, url VARCHAR, ts TIMESTAMP, extra VARCHAR",
    ),
    ("note", "id BIGINT, remark VARCHAR"),
];

const START_MS: i64 = 1_767_268_000_000;
const FIRST_ID: u64 = 1000;
const REGIONS: [&str; 6] = ["AZ", "CA", "ID", "OR", "WA", "WY"];
const HOT_CHANNELS: [&str; 4] = ["Apple", "Google", "Facebook", "Baidu"];

struct Maker(fastrand::Rng);

impl Maker {
    fn letters(&mut self, count: usize) -> String {
        (0..count).map(|_| self.0.lowercase()).collect()
    }

    /// From a dollar to a million, in cents, with every order of magnitude as likely.
    fn price(&mut self) -> u64 {
        10_f64.powf(2.0 + 6.0 * self.0.f64()) as u64
    }

    /// The hot one of the hundred around the `newest`, or else one of the last `active`, or of the next ten.
    fn id(&mut self, newest: u64, active: u64, hot_quarters: u8) -> u64 {
        let is_hot = self.0.u8(..4) < hot_quarters;
        FIRST_ID + if is_hot { newest - newest % 100 } else { self.0.u64(newest.saturating_sub(active)..newest + 10) }
    }

    fn channel_and_url(&mut self) -> (String, String) {
        let number = if self.0.bool() { self.0.usize(..HOT_CHANNELS.len()) } else { self.0.usize(..10_000) };
        let mut own = Self(fastrand::Rng::with_seed(number as u64));
        let url = format!("https://www.example.com/{}/item.htm?query=1", [(); 3].map(|()| own.letters(4)).join("/"));
        match HOT_CHANNELS.get(number) {
            Some(name) => ((*name).to_owned(), url),
            None if number.is_multiple_of(10) => (format!("channel-{number}"), url),
            None => (format!("channel-{number}"), format!("{url}&channel_id={number}")),
        }
    }
}

/// When the event with this number comes.
fn time(serial: u64) -> String {
    format!("{:.3}", Timestamp::from_millis(START_MS + serial as i64 / 10)).trim_end_matches('Z').to_owned()
}

/// Writes a file of JSON Lines for each table.
pub fn write(events: u64, folder: &Path) -> anyhow::Result<()> {
    let [person, auction, bid, note] =
        TABLES.map(|(name, _)| File::create(folder.join(format!("{name}.jsonl"))).map(BufWriter::new));
    let (mut person, mut auction, mut bid, mut note) = (person?, auction?, bid?, note?);
    let mut make = Maker(fastrand::Rng::with_seed(1));
    for serial in 0..events {
        let (round, ts) = (serial / 50, time(serial));
        match serial % 50 {
            0 => {
                let [name, user, extra] = [12, 9, 130].map(|count| make.letters(count));
                let (id, city, region) = (FIRST_ID + round, make.0.u8(..10), REGIONS[make.0.usize(..REGIONS.len())]);
                write!(person, r#"{{"id":{id},"name":"{name}","email":"{user}@example.com","city":"city-{city}","#)?;
                writeln!(person, r#""region":"{region}","ts":"{ts}","extra":"{extra}"}}"#)?;
            }
            turn @ 1..=3 => {
                let [item, about, extra] = [12, 52, 390].map(|count| make.letters(count));
                let (id, reserve, seller) = (FIRST_ID + 3 * round + turn - 1, make.price(), make.id(round, 1000, 3));
                let (expires, category) = (time(serial + make.0.u64(10..3340)), make.0.u8(10..15));
                write!(
                    auction,
                    r#"{{"id":{id},"item":"{item}","description":"{about}","reserve":{reserve},"ts":"{ts}","#
                )?;
                writeln!(
                    auction,
                    r#""expires":"{expires}","seller":{seller},"category":{category},"extra":"{extra}"}}"#
                )?;
            }
            _ => {
                // The hot bidder is not the hot seller.
                let (wanted, bidder) = (make.id(3 * round + 2, 100, 2), make.id(round, 1000, 3) + 1);
                let (price, (channel, url), extra) = (make.price(), make.channel_and_url(), make.letters(68));
                write!(bid, r#"{{"serial":{serial},"auction":{wanted},"bidder":{bidder},"price":{price},"#)?;
                writeln!(bid, r#""channel":"{channel}","url":"{url}","ts":"{ts}","extra":"{extra}"}}"#)?;
            }
        }
    }
    (0..10_000).try_for_each(|id| writeln!(note, r#"{{"id":{id},"remark":"{}"}}"#, make.letters(8)))?;
    Ok([person, auction, bid, note].iter_mut().try_for_each(Write::flush)?)
}
