//! Trades, and the format that reads them from exchanges' files.

use std::path::Path;

use keyweir::format::{Column, DecimalMark, Decoder, Format, Head, Layout, Record, Table, TextEncoding, TimeSettings};
use keyweir::{ConnectorError, Decimal, Key, redo};
use serde::{Deserialize, Serialize};

use crate::columns::{self, ColumnChoices, FoundColumns};

/// A trade. Its time is the one that its source gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trade {
    /// The instrument.
    pub symbol: Key,
    /// The price.
    pub price: Decimal,
    /// The quantity.
    pub quantity: Decimal,
    /// What tells a repeat of this trade, if repeats are to be dropped.
    pub id: Option<Key>,
}

/// All that is logged of a trade, beside its key and its place.
#[derive(Serialize, Deserialize)]
pub(crate) struct Deal {
    pub price: Decimal,
    pub quantity: Decimal,
}

impl Deal {
    #[inline]
    pub fn of(trade: Trade) -> Self {
        Self { price: trade.price, quantity: trade.quantity }
    }
}

/// Reads trades from CSV, JSON Lines or Parquet. Each file's columns are found by their usual names, unless they are chosen.
#[derive(Clone, Debug)]
pub struct TradeFormat {
    /// The columns that the user named.
    pub columns: ColumnChoices,
    /// The encoding of input that has no byte order mark.
    pub encoding: TextEncoding,
    /// How times are read.
    pub times: TimeSettings,
    /// The decimal mark, if it isn't to be inferred.
    pub decimal_mark: Option<DecimalMark>,
    /// The symbol of trades in a file with no symbol column.
    pub default_symbol: String,
    /// What is stated of the layout, such as the list that has a message's trades. That one is otherwise found.
    pub layout: Layout,
}

/// The symbol of input with no symbol column: the name of its first file without the extensions, or `stdin` for `-`.
pub fn symbol_of_file(path: &Path) -> String {
    const EXTENSIONS: [&str; 12] =
        ["parquet", "csv", "tsv", "txt", "dat", "json", "jsonl", "ndjson", "gz", "zst", "zstd", "zip"];

    if path.as_os_str() == "-" {
        return "stdin".to_owned();
    }
    // After the last extension only known ones go, since symbols such as BRK.B have a dot of their own.
    let mut name = Path::new(path.file_stem().unwrap_or_default());
    while name.extension().is_some_and(|last| EXTENSIONS.iter().any(|known| last.eq_ignore_ascii_case(known))) {
        name = Path::new(name.file_stem().unwrap_or_default());
    }
    name.to_string_lossy().into_owned()
}

impl Format for TradeFormat {
    type Event = Trade;

    fn describe(&self) -> String {
        let mark = self.decimal_mark.map_or(String::new(), |mark| format!(", decimal {mark}"));
        let layout: String = self.layout.to_string().lines().map(|line| format!("; {line}")).collect();
        format!("trades ({}; {}{mark}; default symbol {}{layout})", self.columns, self.times, self.default_symbol)
    }

    fn stated_layout(&self) -> Layout {
        self.layout.clone()
    }

    fn text_encoding(&self) -> TextEncoding {
        self.encoding
    }

    fn decoder(&self, head: &Head<'_>) -> Result<Box<dyn Decoder<Trade>>, ConnectorError> {
        let mut table = Table::new(head, None, |name| self.columns.is_name(name));
        if table.first_row().is_empty() {
            return Ok(table.decoder(|_| Err("the first lines of the file show no columns".to_owned())));
        }
        if let Some(mark) = self.decimal_mark {
            table.set_decimal_mark(mark);
        }
        let found = match columns::find(&table, &self.columns) {
            Ok(found) => found,
            Err(problem) => {
                let wrong = format!("{}: {problem}. Its first row is: {}", head.name, table.first_row());
                let found;
                (found, table) = Table::of_lists(head)
                    .find_map(|table| Some((columns::find(&table, &self.columns).ok()?, table)))
                    .ok_or_else(|| ConnectorError::invalid(wrong))?;
                found
            }
        };
        table.note(found.summary(&self.default_symbol));
        // TAQ splits BRK.A and BRK.B into one root and two suffixes.
        if let Some(suffix) = table.position("sym_suffix")
            && self.columns.symbol.is_none()
            && table.rows().iter().any(|row| row.get(suffix).is_some_and(|text| !text.is_empty()))
        {
            table.note("warning: SYM_SUFFIX is not read, so the share classes of one root make one candle");
        }
        let reader = TradeReader::new(&mut table, &found, self)?;
        Ok(table.decoder(move |record| reader.read(record).or_else(|cause| reader.no_trade(record).ok_or(cause))))
    }
}

/// Format 1 rejected a trade with more decimal places.
const FORMAT_1_PLACES: u32 = 37;

struct TradeReader {
    symbol: Option<Column>,
    default_symbol: Key,
    price: Column,
    /// What the file's prices count, where that isn't 1.
    price_unit: Option<Decimal>,
    quantity: Column,
    id: Option<Column>,
}

impl TradeReader {
    fn new(table: &mut Table, found: &FoundColumns, format: &TradeFormat) -> Result<Self, ConnectorError> {
        let (time, clock) = (table.column_at(found.time), found.clock.map(|clock| table.column_at(clock)));
        let time = table.time_column(time, clock, &format.times)?;
        table.set_source_time(time);
        let (price, quantity) = (table.column_at(found.price), table.column_at(found.quantity));
        table.check_numbers(&price, "--decimal-mark")?;
        table.check_numbers(&quantity, "--decimal-mark")?;
        Ok(Self {
            symbol: found.symbol.map(|symbol| table.column_at(symbol)),
            default_symbol: Key::new(&format.default_symbol),
            price,
            price_unit: found.price_unit,
            quantity,
            id: found.id.map(|id| table.column_at(id)),
        })
    }

    /// A row in which nothing is traded, such as a quote or a heartbeat, is a trade of nothing, which is left out.
    #[cold]
    fn no_trade(&self, record: &Record<'_>) -> Option<Trade> {
        let is_nothing = |column: &Column| {
            record.text(column).is_none_or(|text| text.is_empty()) || record.decimal(column) == Ok(Decimal::ZERO)
        };
        let (symbol, price, quantity) = (self.default_symbol.clone(), Decimal::ZERO, Decimal::ZERO);
        // Format 1 rejected it.
        let is_left_out = is_nothing(&self.price) && is_nothing(&self.quantity) && !keyweir::redo::is_format_1();
        is_left_out.then_some(Trade { symbol, price, quantity, id: None })
    }

    #[inline(always)]
    fn read(&self, record: &Record<'_>) -> Result<Trade, String> {
        let mut price = record.decimal(&self.price)?;
        if let Some(unit) = self.price_unit {
            price = price.checked_mul(unit).ok_or("the price has too many digits")?;
        }
        let quantity = record.decimal(&self.quantity)?;
        if price.scale().max(quantity.scale()) > FORMAT_1_PLACES && redo::is_format_1() {
            return Err(format!("overflow: the price or the quantity has more than {FORMAT_1_PLACES} decimal places"));
        }
        Ok(Trade {
            price,
            quantity,
            symbol: match &self.symbol {
                Some(symbol) => key(record, symbol)?,
                None => self.default_symbol.clone(),
            },
            id: self.id.as_ref().map(|id| key(record, id)).transpose()?,
        })
    }
}

#[inline(always)]
fn key(record: &Record<'_>, column: &Column) -> Result<Key, String> {
    let text = record.text(column).ok_or_else(|| format!("{} is missing", column.name()))?;
    // Fixed-width exports pad a symbol with spaces or NULs, even inside its quotes.
    let is_bare = matches!(text.as_bytes(), [first, .., last] if first.is_ascii_graphic() && last.is_ascii_graphic());
    Ok(Key::new(if is_bare {
        &text
    } else {
        text.trim_matches(|character: char| character.is_whitespace() || character == '\0')
    }))
}
