//! The exchange dumps that have no header, known by the shape of their rows.

use super::sample::{Sample, is_day, is_flag, is_number, is_side, is_time_of_day, is_unix_time, is_word};

type Look = fn(&str) -> bool;

pub(super) struct Dump {
    pub title: &'static str,
    /// The name and the look of each column that every such dump has.
    columns: &'static [(&'static str, Look)],
    /// How many more columns may follow.
    extra: usize,
}

impl Dump {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.columns.iter().map(|(name, _)| *name)
    }
}

const DUMPS: [Dump; 6] = [
    Dump {
        title: "a Binance aggTrades dump",
        columns: &[
            ("id", is_number),
            ("price", is_number),
            ("quantity", is_number),
            ("first_trade_id", is_number),
            ("last_trade_id", is_number),
            ("time", is_unix_time),
            ("is_buyer_maker", is_flag),
        ],
        extra: 1,
    },
    Dump {
        title: "a Binance trades dump",
        columns: &[
            ("id", is_number),
            ("price", is_number),
            ("quantity", is_number),
            ("quote_quantity", is_number),
            ("time", is_unix_time),
            ("is_buyer_maker", is_flag),
        ],
        extra: 1,
    },
    Dump {
        title: "a Kraken or bitcoincharts dump",
        columns: &[("time", is_unix_time), ("price", is_number), ("quantity", is_number)],
        extra: 0,
    },
    Dump {
        title: "a Kraken dump",
        columns: &[("time", is_unix_time), ("price", is_number), ("quantity", is_number), ("side", is_side)],
        extra: 3,
    },
    Dump {
        title: "trades from Kraken's API",
        columns: &[("price", is_number), ("quantity", is_number), ("time", is_unix_time), ("side", is_side)],
        extra: 3,
    },
    Dump {
        title: "a Finam export of ticks",
        columns: &[
            ("ticker", is_word),
            ("period", |period| period == "0"),
            ("date", is_day),
            ("time", is_time_of_day),
            ("price", is_number),
            ("quantity", is_number),
        ],
        extra: 2,
    },
];

pub(super) fn recognise(sample: &Sample<'_>) -> Option<&'static Dump> {
    DUMPS.iter().find(|dump| {
        (dump.columns.len()..=dump.columns.len() + dump.extra).contains(&sample.width())
            && dump.columns.iter().enumerate().all(|(column, (_, look))| sample.mostly(column, *look))
    })
}
