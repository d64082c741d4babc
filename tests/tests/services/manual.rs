//! The manual's Rust, which is compiled here, and run as far as it needs no server.

use std::path::Path;
use std::time::Duration;

use keyweir::{Decimal, Error, NatsOptions, Node, Pipeline, Stream, amqp, kafka, kinesis, memory, nats};
use serde::{Deserialize, Serialize};

#[test]
fn every_example_of_the_manual_is_here() {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let (here, mut found) = (words(include_str!("manual.rs")), 0);
    for page in std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs")).unwrap() {
        let page = std::fs::read_to_string(page.unwrap().path()).unwrap_or_default();
        for example in page.split("```rust").skip(1).filter_map(|rest| rest.split("```").next()) {
            assert!(here.contains(&words(example)), "{example}");
            found += 1;
        }
    }
    assert_eq!(found, 11);
}

#[derive(Clone, Serialize, Deserialize)]
struct Trade {
    symbol: String,
}

type Candle = Trade;

fn to_bytes(candle: &Candle) -> Vec<u8> {
    candle.symbol.clone().into_bytes()
}

#[test]
#[rustfmt::skip]
fn the_harness() {
    use keyweir::window::{Tumbling, Window};
    use keyweir::{Timestamp, aggregate::count, harness::Harness};

    let at = Timestamp::from_seconds;
    let mut harness = Harness::new(Tumbling::seconds(10).aggregate(count())).restore_after_each_input();
    harness.event("door", at(1), ()).watermark(at(10)).event("door", at(3), ());
    assert_eq!(harness.outputs()[0].value, 1);
    assert_eq!(harness.late().len(), 1);
}

#[test]
#[rustfmt::skip]
fn rules() {
    use keyweir::stdout;

    #[derive(Clone, Serialize, Deserialize)]
    struct Play { user: String, amount: Decimal, won: bool }

    let pipeline = Pipeline::new("rules");
    let plays = pipeline.read(memory::source(Vec::<Play>::new())).arrival_time();
    use keyweir::rules::{Measure, Rule, Rules};

    let rules = Rules::new()
        .rule(
            Rule::threshold("big-winner", [Measure::sum(|play: &Play| play.amount)], |[total]| total >= 100.into())
                .filter(|play| play.won)
                .within(Duration::from_secs(30 * 86_400)),
        )
        .rule(Rule::streak("five-days", 5, [Measure::count()], |[plays]| plays >= 3.into()))
        .rule(Rule::sequence("comeback", |play: &Play| !play.won).then(|play| play.won))
        .rule(Rule::absence("gone-quiet", |_| true, Duration::from_secs(3600)));

    plays.key_by(|play| &play.user).rules("rewards", rules).write(stdout::sink());
    pipeline.check().unwrap();
}

#[test]
#[rustfmt::skip]
fn files() -> Result<(), Box<dyn std::error::Error>> {
    type Order = Trade;
    type Entry = Trade;
    type Reading = Trade;

    use keyweir::format::{self, Encoding, Syntax, TimeSettings, TimeUnit};
    use keyweir::{file, stdout};

    let orders = file::source("orders/*.jsonl.gz").json::<Order>();
    let times = TimeSettings::new().unit(TimeUnit::Spreadsheet);
    let ledger = file::source(["2024.csv", "2025.csv"]).format(format::csv::<Entry>().times(times));
    let export = file::source("export.csv").format(format::csv::<Entry>().encoding("windows-1252".parse()?));
    let readings = file::source("readings.txt").format(format::csv::<Reading>().delimiter(':').columns(["sensor", "value"]));

    let totals = file::sink("totals.csv");
    let screen = stdout::sink().encoding(Encoding::new(Syntax::Csv).columns(["shop", "total"]));

    let pipeline = Pipeline::new("files");
    pipeline.read(orders).arrival_time().write(totals);
    pipeline.read(ledger).arrival_time().write(screen);
    pipeline.read(readings).arrival_time().write(stdout::sink());
    pipeline.read(export).arrival_time().write(memory::sink());
    pipeline.check()?;
    Ok(())
}

#[test]
#[rustfmt::skip]
fn connectors() {
    fn empty<T: Clone + Send + Sync + 'static>(pipeline: &Pipeline) -> Stream<T> {
        pipeline.read(memory::source(Vec::new())).arrival_time()
    }

    let pipeline = Pipeline::new("connectors");
    let trades = kafka::source("localhost:9092", "trades").json::<Trade>();
    let candles = kafka::sink("localhost:9092", "candles").key(|candle: &Candle| candle.symbol.clone());
    pipeline.read(trades).arrival_time().write(candles);

    let (candles, pairs) = (empty::<Candle>(&pipeline), empty::<(String, Vec<u8>)>(&pipeline));
    let trades = pipeline.read(kinesis::source("trades").json::<Trade>());
    candles.write(kinesis::sink("candles", |candle: &Candle| candle.symbol.clone(), to_bytes));
    pairs.write(kinesis::pairs("candles"));   // a stream of (key, bytes)
    trades.arrival_time().write(memory::sink());

    pipeline
        .read(nats::source("nats://localhost:4222", "TRADES").subject("trades.>").json::<Trade>())
        .source_time(Duration::from_secs(1))
        .write(nats::sink("nats://localhost:4222", "copies").key(|trade: &Trade| trade.symbol.clone()));

    #[derive(Serialize, Deserialize)]
    struct Order {
        #[serde(rename = "_key")]
        account: String,
        amount: Decimal,
    }
    pipeline.read(amqp::source("amqp://localhost:5672", "orders").json::<Order>()).arrival_time().key_by(|order| &order.account).table("orders");
    pipeline.check().unwrap();
}

#[expect(dead_code, reason = "it names a port that may be in use; the tests of NATS run the same on one of their own")]
#[rustfmt::skip]
async fn a_cluster(pipeline: Pipeline) -> Result<(), Error> {
    let nats = NatsOptions::new("nats://127.0.0.1:4222").cluster("trading");
    let node = Node::builder().state("./state").name("n1").nats(nats).open().await?;
    node.submit(pipeline).await?.finished().await?;
    Ok(())
}

#[test]
#[rustfmt::skip]
fn a_join_of_ones_own() {
    use std::time::Duration;
    use keyweir::{Behaviour, Change, Context, Reject, Side, Timestamp, harness::Harness};

    struct RecentQuotes;

    impl Behaviour for RecentQuotes {
        /// An order's id and time, or a quote's price.
        type Event = Side<Change<(u32, Timestamp)>, u64>;
        /// The prices of one time, in the slot of that time.
        type State = Vec<u64>;
        type Output = Change<(u32, u64)>;

        fn on_event(&self, event: Self::Event, context: &mut Context<'_, Vec<u64>, Self::Output>) -> Result<(), Reject> {
            let order = match event {
                Side::Left(order) => order,
                Side::Right(price) => {
                    context.state_at(context.time().as_nanos()).push(price);
                    return Ok(());
                }
            };
            let (id, time) = *order.row();
            let from = context.resumed().unwrap_or(time.saturating_sub(Duration::from_secs(60)).as_nanos());
            let slots = context.slots(from..time.as_nanos(), 100);
            for &slot in &slots {
                for price in context.peek_at(slot).cloned().unwrap_or_default() {
                    context.emit(order.map(|_| (id, price)));
                }
            }
            if let Some(last) = slots.get(99) {
                context.suspend(&(last + 1));
            }
            Ok(())
        }
    }

    let at = Timestamp::from_seconds;
    let mut harness = Harness::new(RecentQuotes).restore_after_each_input();
    harness.event("ETH", at(1), Side::Right(7)).event("ETH", at(50), Side::Right(8));
    harness.event("ETH", at(70), Side::Left(Change::Insert((1, at(70)))));
    harness.event("ETH", at(99), Side::Left(Change::Delete((1, at(70))))).end();
    assert_eq!(harness.outputs(), [Change::Insert((1, 8)), Change::Delete((1, 8))]);
}

#[test]
#[rustfmt::skip]
fn schemas_and_changing_tables() {
    use keyweir::MessageFormat;
    use keyweir::{Source, format, postgres, schemas};
    type Visit = Trade;

    let avro = schemas::avro().registry(schemas::Registry::new("http://localhost:8081"));
    let topic = kafka::source("localhost:9092", "visits").format(MessageFormat::whole());
    let visits = avro.source(topic, MessageFormat::json(format::json::<Visit>()));
    assert!(visits.describe().contains("avro"));

    let (pipeline, url) = (Pipeline::new("sales"), "postgres://keyweir@localhost/shop");
    let orders = pipeline.read(postgres::changes(url, "orders", "sales_orders")).arrival_time().changes("rows", ["id"]);
    let totals = pipeline.sql("totals", "SELECT shop, sum(amount) AS total FROM orders GROUP BY shop").changing_table("orders", orders);
    drop(totals);
}
