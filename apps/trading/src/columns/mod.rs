//! Finds which columns of a file hold a trade's time, price, quantity and symbol: by name, and by what they hold.

mod dumps;
mod names;
mod sample;
#[cfg(test)]
mod tests;

use std::fmt;

use keyweir::Decimal;
use keyweir::format::Table;
use names::Role;
use sample::Sample;

/// The columns that a user named, each by its name or its number from 1. The others are found.
#[derive(Clone, Debug, Default)]
pub struct ColumnChoices {
    /// The time, or a date and a time of day as `DATE,TIME`.
    pub time: Option<String>,
    /// The price.
    pub price: Option<String>,
    /// The quantity.
    pub quantity: Option<String>,
    /// The symbol.
    pub symbol: Option<String>,
    /// What tells a repeated trade. It is never found by itself.
    pub unique: Option<String>,
}

impl ColumnChoices {
    fn given(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let all = [&self.time, &self.price, &self.quantity, &self.symbol, &self.unique];
        let options = ["--time", "--price", "--quantity", "--symbol", "--unique"];
        options.into_iter().zip(all).filter_map(|(option, choice)| Some((option, choice.as_deref()?)))
    }

    /// Whether a cell that says `cell` is likely to be in the header.
    pub(crate) fn is_name(&self, cell: &str) -> bool {
        let mut chosen = self.given().flat_map(|(_, choice)| choice.split(','));
        names::is_known(cell) || chosen.any(|name| name.parse::<usize>().is_err() && names::are_alike(name, cell))
    }
}

impl fmt::Display for ColumnChoices {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("columns by name")?;
        self.given().try_for_each(|(option, choice)| write!(formatter, " {option} {choice}"))
    }
}

/// The places of a file's columns, from 0.
pub(crate) struct FoundColumns {
    pub time: usize,
    /// The time of day, if `time` is only a date.
    pub clock: Option<usize>,
    pub price: usize,
    pub quantity: usize,
    pub symbol: Option<usize>,
    pub id: Option<usize>,
    pub price_unit: Option<Decimal>,
    /// What the file was recognised as, if it has no header.
    dump: Option<&'static str>,
    /// The header's names, or none.
    header: Vec<String>,
}

impl FoundColumns {
    /// Which columns were taken, for the user to check.
    pub fn summary(&self, default_symbol: &str) -> String {
        let name = |at: usize| self.header.get(at).map_or_else(|| format!("column {}", at + 1), |name| shown(name));
        let clock = self.clock.map_or(String::new(), |clock| format!(" + {}", name(clock)));
        let unit = self.price_unit.map_or(String::new(), |unit| format!(" x {unit}"));
        let symbol = self
            .symbol
            .map_or_else(|| format!("no symbol, so {}", shown(default_symbol)), |at| format!("symbol = {}", name(at)));
        let kind = self.dump.map_or(String::new(), |dump| format!(" of {dump}"));
        let (time, price, quantity) = (name(self.time), name(self.price), name(self.quantity));
        format!("columns{kind}: time = {time}{clock}, price = {price}{unit}, quantity = {quantity}, {symbol}")
    }
}

fn shown(name: &str) -> String {
    name.chars().take(60).filter(|character| !character.is_control()).collect()
}

/// Finds the columns of `table`. The error says which can't be told, and what to set.
pub(crate) fn find(table: &Table, choices: &ColumnChoices) -> Result<FoundColumns, String> {
    let sample = Sample::new(table.rows());
    let header = table.names().unwrap_or_default().to_vec();
    let dump = table.names().is_none().then(|| dumps::recognise(&sample)).flatten();
    let names = dump.map_or_else(|| header.clone(), |dump| dump.names().map(String::from).collect());
    let mut finder = Finder {
        width: if header.is_empty() { sample.width() } else { header.len() },
        of_message: (0..names.len()).filter(|at| table.is_of_message(*at)).collect(),
        names,
        sample,
        taken: Vec::new(),
    };

    let chosen_time = choices.time.as_deref().map(|choice| finder.chosen_time(choice)).transpose()?;
    let price = finder.chosen("--price", choices.price.as_deref())?;
    let quantity = finder.chosen("--quantity", choices.quantity.as_deref())?;
    let symbol = finder.chosen("--symbol", choices.symbol.as_deref())?;
    let id = choices.unique.as_deref().map(|choice| finder.position("--unique", choice)).transpose()?;

    let time = if chosen_time.is_some() { chosen_time } else { finder.time()? };
    let price = finder.or_find(price, Role::Price)?;
    let quantity = finder.or_find(quantity, Role::Quantity)?;
    let symbol = finder.or_find(symbol, Role::Symbol)?;
    let (Some((time, clock)), Some(price), Some(quantity)) = (time, price, quantity) else {
        let all = [("--time", time.is_none()), ("--price", price.is_none()), ("--quantity", quantity.is_none())];
        let options: Vec<&str> = all.iter().filter(|(_, is_missing)| *is_missing).map(|(option, _)| *option).collect();
        let symbol = if symbol.is_none() { ", and --symbol if there is one," } else { "" };
        return Err(format!("can't tell the columns; set {}{symbol} to a column's name or number", options.join(", ")));
    };
    let price_unit = finder.price_unit(price);
    Ok(FoundColumns { time, clock, price, quantity, symbol, id, price_unit, dump: dump.map(|dump| dump.title), header })
}

struct Finder<'a> {
    names: Vec<String>,
    /// Those that are a message's, where its items are the trades. They count only if the items have no such column.
    of_message: Vec<usize>,
    width: usize,
    sample: Sample<'a>,
    taken: Vec<usize>,
}

impl Finder<'_> {
    fn named(&self, name: &str) -> Option<usize> {
        let exactly = self.names.iter().position(|known| known == name);
        exactly.or_else(|| self.names.iter().position(|known| names::are_alike(known, name)))
    }

    fn position(&self, option: &str, choice: &str) -> Result<usize, String> {
        match (self.named(choice), choice.trim().parse::<usize>()) {
            (Some(at), _) => Ok(at),
            (None, Ok(number)) if (1..=self.width).contains(&number) => Ok(number - 1),
            (None, Ok(_)) => Err(format!("{option} {choice}: the columns are numbered from 1 to {}", self.width)),
            (None, Err(_)) if self.names.is_empty() => {
                Err(format!("{option} {choice}: there is no header, so give a number"))
            }
            (None, Err(_)) => Err(format!("{option} {choice}: no column has that name")),
        }
    }

    fn chosen(&mut self, option: &str, choice: Option<&str>) -> Result<Option<usize>, String> {
        let at = choice.map(|choice| self.position(option, choice)).transpose()?;
        self.taken.extend(at);
        Ok(at)
    }

    fn chosen_time(&mut self, choice: &str) -> Result<(usize, Option<usize>), String> {
        let pair = choice.split_once(',').filter(|_| !self.names.iter().any(|name| name == choice));
        let time = self.position("--time", pair.map_or(choice, |(date, _)| date))?;
        self.taken.push(time);
        Ok((time, self.chosen("--time", pair.map(|(_, clock)| clock))?))
    }

    /// The free columns that have a name for `role`, best first, each after its rank.
    fn candidates(&self, role: Role) -> Vec<(usize, usize)> {
        let free = self.names.iter().enumerate().filter(|(at, _)| !self.taken.contains(at));
        let mut ranked: Vec<_> = free.filter_map(|(at, name)| Some((names::rank(role, name)?, at))).collect();
        ranked.sort_unstable_by_key(|&(rank, at)| (self.of_message.contains(&at), rank, at));
        ranked
    }

    /// The first of `candidates`, unless another has as good a name.
    fn best(&self, role: Role, candidates: impl IntoIterator<Item = (usize, usize)>) -> Result<Option<usize>, String> {
        let mut candidates = candidates.into_iter();
        let Some((rank, at)) = candidates.next() else { return Ok(None) };
        match candidates.next() {
            Some((next_rank, other))
                if next_rank == rank
                    && self.of_message.contains(&at) == self.of_message.contains(&other)
                    && !self.sample.are_equal(at, other) =>
            {
                let (first, second, option) = (shown(&self.names[at]), shown(&self.names[other]), role.option());
                Err(format!(
                    "both `{first}` and `{second}` could be meant; set {option} to {} or {}",
                    at + 1,
                    other + 1
                ))
            }
            _ => Ok(Some(at)),
        }
    }

    fn or_find(&mut self, chosen: Option<usize>, role: Role) -> Result<Option<usize>, String> {
        if chosen.is_some() {
            return Ok(chosen);
        }
        let mut candidates = self.candidates(role);
        // To Polygon and Alpaca, whose `x` is the exchange, `s` is the size and `q` a sequence number.
        if role == Role::Quantity && self.names.iter().any(|name| name == "x") {
            candidates.sort_by_key(|&(_, at)| self.names[at] != "s");
        }
        // A full name is believed even if the first rows are damaged. A letter or a part of a name must be borne out.
        let fits = |&(rank, at): &(usize, usize)| match role {
            _ if names::is_sure(rank) => true,
            Role::Symbol => self.sample.could_be_symbols(at),
            _ => self.sample.mostly(at, sample::is_number),
        };
        let at = self.best(role, candidates.into_iter().filter(fits))?;
        self.taken.extend(at);
        Ok(at)
    }

    fn time(&mut self) -> Result<Option<(usize, Option<usize>)>, String> {
        let date = self.best(Role::Date, self.candidates(Role::Date).into_iter().take(1))?;
        let day = date.filter(|&date| self.sample.mostly(date, sample::is_day));
        let is_clock = |at| day.is_some() && self.sample.mostly(at, sample::is_time_of_day);
        let candidates = self.candidates(Role::Time);
        let fitting =
            candidates.iter().copied().filter(|&(_, at)| is_clock(at) || self.sample.mostly(at, sample::is_instant));
        let found = match (self.best(Role::Time, fitting)?, day) {
            (Some(at), Some(day)) if is_clock(at) => Some((day, Some(at))),
            (Some(at), _) => Some((at, None)),
            // A date alone would put every trade at midnight, so a time of day under any name goes with it.
            (None, Some(day)) => {
                let by_look = (0..self.width).find(|&at| at != day && self.sample.mostly(at, sample::has_clock_colons));
                Some((day, candidates.first().map(|&(_, at)| at).or(by_look)))
            }
            // Times that look odd, such as small numbers, are rejected with the option that would read them.
            (None, None) => date.or(candidates.first().map(|&(_, at)| at)).map(|at| (at, None)),
        };
        self.taken.extend(found.iter().flat_map(|&(time, clock)| [Some(time), clock]).flatten());
        Ok(found)
    }

    /// Databento counts prices in billionths, unless it was asked for pretty ones, which have a point.
    fn price_unit(&self, price: usize) -> Option<Decimal> {
        let has = |field| self.names.iter().any(|name| name.rsplit('.').next() == Some(field));
        let is_fixed = has("rtype") && has("publisher_id") && self.sample.mostly(price, sample::is_integer);
        is_fixed.then(|| Decimal::new(1, 9)).flatten()
    }
}
