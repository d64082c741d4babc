//! The names that exchanges and vendors give their columns.

/// What a column is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// An instant, or the time of day that goes with a date.
    Time,
    Date,
    Price,
    Quantity,
    Symbol,
}

/// A role's names, each list best first.
struct Vocabulary {
    /// In lower case, with nothing between words.
    names: &'static str,
    /// Letters, in which case counts: to Binance `T` is the time and `t` the trade's id.
    letters: &'static str,
    /// Words that may be part of a longer name, such as `price_usd`.
    words: &'static str,
}

/// A name with one of these words holds something other than the trade's own figure.
const MISLEADING_WORDS: &str = "ask avg average bid buy close cum cumulative daily day delta fee high index limit local \
    low mark max mid min notional open order prev previous quote sell settle settlement stop strike tick total type zone";

impl Role {
    pub fn option(self) -> &'static str {
        match self {
            Self::Time | Self::Date => "--time",
            Self::Price => "--price",
            Self::Quantity => "--quantity",
            Self::Symbol => "--symbol",
        }
    }

    fn vocabulary(self) -> Vocabulary {
        match self {
            // The finest clock first, and the exchange's before the collector's.
            Self::Time => Vocabulary {
                names: "timestampns timestampus microtimestamp timestampms timens timeus timems timemsc createtimems \
                    tradetimems tradetime tradetimestamp transacttime transactiontime exectime executiontime executedat \
                    matchtime dealtime tsevent siptimestamp exchangetimestamp exchangetime timeexchange timestamp \
                    datetime time timeseconds ts unixtime unixtimestamp unix epoch mts createdtime createtime createdat \
                    eventtime participanttimestamp timem utc tsrecv localtimestamp localtime zeit uhrzeit heure hora \
                    время 时间 成交时间",
                letters: "T t E",
                words: "time timestamp datetime ts epoch",
            },
            Self::Date => Vocabulary {
                names: "tradedate date execdate tradingday day yyyymmdd datum fecha дата 日期",
                letters: "",
                words: "date",
            },
            Self::Price => Vocabulary {
                names: "price tradeprice execprice executionprice fillprice dealprice px lastprice lastpx fillpx last \
                    prc rate preis kurs prix precio цена 价格 成交价",
                letters: "p P",
                words: "price px",
            },
            // Where a file has several, `amount` is usually the price times the quantity, and `volume` may be the day's.
            Self::Quantity => Vocabulary {
                names: "quantity qty size sz tradequantity tradeqty tradesize tradevolume execqty fillsz fillqty lastqty \
                    lastsize lastquantity lastvolume baseqty basequantity basesize baseamount basevolume shares \
                    volumereal volume vol amount amt contracts lots units menge volumen cantidad объем объём количество \
                    数量 成交量",
                letters: "q Q v V s",
                words: "quantity qty size volume vol amount shares",
            },
            Self::Symbol => Vocabulary {
                names: "symbol ticker sym tickersymbol tradingsymbol rawsymbol symbolid instrumentname instrument instid \
                    productid productcode product pair currencypair tradingpair secid seccode security symroot ric isin \
                    instrumentid contract stock тикер 代码 交易对",
                letters: "s S T market coin asset code",
                words: "symbol ticker instrument pair",
            },
        }
    }
}

/// Ranks leave room for a nested field to come just after a top-level one of the same name.
const LETTER_RANK: usize = 1000;
const WORD_RANK: usize = 2000;

/// How good `name` is for `role`, where lower is better.
pub(super) fn rank(role: Role, name: &str) -> Option<usize> {
    let Vocabulary { names, letters, words } = role.vocabulary();
    let place = |list: &str, name: &str| list.split_whitespace().position(|known| known == name).map(|at| at * 2);
    let by_name = |name: &str| {
        let letter = if name.trim().len() == 1 { name.trim().to_owned() } else { squeeze(name) };
        // Neither a unit in brackets nor a translation after a slash is part of the name.
        let bare = name.trim().split(['(', '[', '/', '（']).next().unwrap_or(name);
        (place(names, &squeeze(name)).or_else(|| place(names, &squeeze(bare))))
            .or_else(|| place(letters, &letter).map(|at| LETTER_RANK + at))
    };
    let nested = || by_name(name.rsplit_once('.')?.1).map(|rank| rank + 1);
    let by_word = || {
        let parts = split_words(name);
        let has_any = |list| parts.iter().any(|part| place(list, part).is_some());
        (has_any(words) && !has_any(MISLEADING_WORDS)).then_some(WORD_RANK)
    };
    by_name(name).or_else(nested).or_else(by_word)
}

/// Whether a name of this rank says what its column is, whatever the first rows hold.
pub(super) fn is_sure(rank: usize) -> bool {
    rank < LETTER_RANK
}

/// Whether `name` is one that a header of trades would have. Titles have words such as "price" too, so those don't count.
pub(super) fn is_known(name: &str) -> bool {
    let roles = [Role::Time, Role::Date, Role::Price, Role::Quantity, Role::Symbol];
    // Most cells that are asked about are numbers.
    name.len() < 64
        && name.chars().any(char::is_alphabetic)
        && roles.into_iter().filter_map(|role| rank(role, name)).any(|rank| rank < WORD_RANK)
}

/// Whether two names differ only in case, spaces and brackets.
pub(super) fn are_alike(left: &str, right: &str) -> bool {
    let left = squeeze(left);
    !left.is_empty() && left == squeeze(right)
}

fn squeeze(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The words of `trade_price`, `Trade Price` or `tradePrice`, in lower case.
fn split_words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for character in name.chars() {
        if !character.is_alphanumeric() || after_lower && character.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(character.to_lowercase().filter(|character| character.is_alphanumeric()));
        after_lower = character.is_lowercase();
    }
    spaced.split_whitespace().map(String::from).collect()
}
