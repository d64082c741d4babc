use std::path::Path;

use keyweir::format::{Block, Format, Head, TimeSettings};
use keyweir::{Origin, Records};

use crate::{ColumnChoices, Trade, TradeFormat, symbol_of_file};

#[derive(Default)]
struct Lines(Vec<String>);

impl Records<Trade> for Lines {
    fn event(&mut self, origin: &Origin<'_>, trade: Trade) {
        self.0.push(format!("{} {} {} x {}", trade.symbol, origin.time.unwrap(), trade.price, trade.quantity));
    }

    fn reject(&mut self, _: &Origin<'_>, cause: &str) {
        self.0.push(cause.to_owned());
    }

    fn note(&mut self, _: &str) {}
}

/// The trades and rejects of a file, or why it is refused.
fn read_with(columns: ColumnChoices, text: &str) -> String {
    let format = TradeFormat {
        layout: Default::default(),
        columns,
        encoding: Default::default(),
        times: TimeSettings::new(),
        decimal_mark: None,
        default_symbol: "X".into(),
    };
    let mut lines = Lines::default();
    match format.decoder(&Head::new("t.csv", text, true)) {
        Ok(decoder) => decoder.decode(&Block::new(text, 1), &mut lines),
        Err(error) => return error.to_string(),
    }
    lines.0.join("\n")
}

fn read(text: &str) -> String {
    read_with(ColumnChoices::default(), text)
}

const TRADE: &str = "2025-03-13T10:00:01Z 2.5 x 7";

#[test]
fn vendors_files_with_a_symbol_give_the_same_trade() {
    for text in [
        "timestamp,symbol,side,size,price,tickDirection,grossValue\n1741860001.0,AB,Buy,7,2.5,PlusTick,9",
        "timestamp,symbol,side,size,price,homeNotional\n2025-03-13D10:00:01.000000000,AB,Buy,7,2.5,9",
        "instrument_name,trade_id,side,price,size,created_time\nAB,1,buy,2.5,7,1741860001000",
        "exchange,symbol,timestamp,local_timestamp,id,side,price,amount\nx,AB,1741860001000000,1741860009000000,1,buy,2.5,7",
        "ticker,exchange,participant_timestamp,price,sip_timestamp,size\nAB,4,1741860000000000000,2.5,1741860001000000000,7",
        "ts_recv,ts_event,rtype,publisher_id,instrument_id,price,size,ts_in_delta,symbol\n1741860009000000000,1741860001000000000,0,1,5,2500000000,7,3,AB",
        "ts_event,rtype,publisher_id,price,size,symbol\n2025-03-13T10:00:01Z,0,1,2.500000000,7,AB",
        "<TICKER>,<PER>,<DATE>,<TIME>,<LAST>,<VOL>\nAB,0,20250313,100001,2.5,7",
        "symbol,time,price,size\n\"AB \0\",1741860001,2.5,7",
        "AB;0;13.03.2025;10:00:01;2,5;7",
        "TRADENO;TRADETIME;SECID;PRICE;QUANTITY;VALUE;TRADEDATE\n1;10:00:01;AB;2,5;7;17,5;2025-03-13",
        "Date(UTC),Pair,Trade Price (USD),Amount,Qty.\n2025-03-13 10:00:01,AB,$2.50,17.5,7",
        "Date,Clock,stock_symbol,bid_price,price_usd,share_volume\n13 Mar 2025,10:00:01 AM,AB,2.4,2.5,7",
        r#"{"e":"trade","E":1741860009000,"s":"AB","t":4100000000,"p":"2.5","q":"7","T":1741860001000,"m":true}"#,
        r#"{"stream":"ab@trade","data":{"s":"AB","p":"2.5","q":"7","T":1741860001000}}"#,
        r#"{"T":1741860001000,"S":"Buy","s":"AB","v":"7","p":"2.5"}"#,
        r#"{"ev":"T","sym":"AB","x":4,"i":"1","p":2.5,"s":7,"t":1741860001000,"q":3681328}"#,
        r#"{"T":"AB","x":4,"p":2.5,"s":7,"t":1741860001000000000,"q":36}"#,
        r#"{"T":"t","S":"AB","x":"D","p":2.5,"s":7,"t":"2025-03-13T10:00:01Z"}"#,
        r#"{"instId":"AB","tradeId":"1","px":"2.5","sz":"7","side":"buy","ts":"1741860001000"}"#,
        r#"{"type":"match","time":"2025-03-13T10:00:01Z","product_id":"AB","size":"7","price":"2.5"}"#,
        r#"{"timestamp":1741860001000,"index_price":2,"mark_price":3,"price":2.5,"instrument_name":"AB","contracts":70,"amount":7}"#,
        r#"{"ts_recv":"1741860009000000000","hd":{"ts_event":"1741860001000000000","rtype":0,"publisher_id":1},"price":"2500000000","size":7,"symbol":"AB"}"#,
    ] {
        assert_eq!(read(text), format!("AB {TRADE}"), "{text}");
    }
}

#[test]
fn vendors_files_with_no_symbol_give_the_same_trade() {
    for text in [
        "1,2.5,7,2000000000,2000000001,1741860001000,True,True",
        "1,2.5,7,5,6,1741860001000,true",
        "1,2.5,7,17.5,1741860001000000,False,True",
        "1,2.5,7,17.5,1741860001000,false",
        "id,price,qty,quote_qty,time,is_buyer_maker\n1,2.5,7,17.5,1741860001000,true",
        "agg_trade_id,price,quantity,first_trade_id,last_trade_id,transact_time,is_buyer_maker\n1,2.5,7,5,6,1741860001000,true",
        "1.0,2.5,7.0,5.0,6.0,1741860001000.0,True,True",
        "1;2,5;7;17,5;1.741.860.001.000;False;True",
        "1741860001,2.5,7",
        "1741860001.0,2.5,7,s,l,,88",
        "2.5,7,1741860001.0,b,m,,88",
        "id,timestamp,price,volume,side\n1,1741860001000,2.5,7,buy,0",
        "trade_id/交易id,side/交易方向,size/数量,price/价格,created_time/成交时间\n1,buy,7,2.5,1741860001000",
        "<DATE>\t<TIME>\t<BID>\t<ASK>\t<LAST>\t<VOLUME>\t<FLAGS>\n2025.03.13\t10:00:01.000\t\t\t2.5\t7\t56",
        "time_exchange;time_coinapi;guid;price;base_amount;taker_side\n2025-03-13T10:00:01.0000000;2025-03-13T10:00:09;a;2.5;7;BUY",
        r#"{"date":"1741860001","tid":"1","amount":"7","price":"2.5","type":"0"}"#,
        r#"{"timestamp":"1741860000","microtimestamp":"1741860001000000","amount":7,"amount_str":"7","price":2.5}"#,
    ] {
        assert_eq!(read(text), format!("X {TRADE}"), "{text}");
    }
}

#[test]
fn doubt_names_the_option_that_settles_it() {
    for (text, option) in [
        ("time,bid_price,ask_price,size\n1741860001,2,3,7", "set --price,"),
        ("time,price_usd,price_eur,size\n1741860001,2,3,7", "set --price to 2 or 3"),
        ("1741860001,2,3,7", "set --time, --price, --quantity"),
        ("time,price,size\n1741860001,\"1,234\",7", "set --decimal-mark"),
    ] {
        assert!(read(text).contains(option), "{}", read(text));
    }
}

#[test]
fn chosen_columns_come_before_found_ones() {
    let choose = |time: &str, price: &str| ColumnChoices {
        time: Some(time.into()),
        price: Some(price.into()),
        ..ColumnChoices::default()
    };
    let text = "Report\nTag,Wann,price,Net Cost,qty\n2025-03-13,10:00:01,9,2.5,7";
    assert_eq!(read_with(choose("tag,2", "net_cost"), text), format!("X {TRADE}"));
    assert!(read_with(choose("1,2", "cost"), text).contains("--price cost: no column has that name"));
    assert!(read_with(choose("0", "4"), text).contains("from 1 to 5"));
}

#[test]
fn a_file_s_name_loses_only_its_extensions() {
    let symbols = ["in/BRK.B.CSV.gz", "ticks.log", "plain", "-"].map(|path| symbol_of_file(Path::new(path)));
    assert_eq!(symbols, ["BRK.B", "ticks", "plain", "stdin"]);
}
