//! Candles that close when so much has been traded, however long that takes.

use std::fmt;

use keyweir::{Aggregate, Behaviour, Context, Decimal, Reject, Settings, Timer, Timestamp};
use serde::{Deserialize, Serialize};

use crate::candle::{Candle, Figures};
use crate::session::SessionDays;
use crate::trade::Deal;

/// What closes a bar. The trade that reaches it is the bar's last, and is not split.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BarSize {
    /// So many trades.
    Count(u64),
    /// This sum of quantities.
    Volume(Decimal),
    /// This sum of prices times quantities, whatever the prices' signs.
    Value(Decimal),
}

impl fmt::Display for BarSize {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(formatter, "{count} trades"),
            Self::Volume(volume) => write!(formatter, "a volume of {volume}"),
            Self::Value(value) => write!(formatter, "a value of {value}"),
        }
    }
}

pub(crate) struct Bars<A> {
    pub size: BarSize,
    /// No bar outlasts its session.
    pub session: Option<SessionDays>,
    pub figures: A,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct OpenBar<A> {
    /// The times of its first and last trades.
    times: Option<(Timestamp, Timestamp)>,
    traded: Decimal,
    figures: A,
}

type BarContext<'a, A> = Context<'a, OpenBar<<A as Aggregate<Deal>>::Accumulator>, Candle>;

impl<A: Aggregate<Deal, Output = Figures>> Bars<A> {
    fn close(&self, context: &mut BarContext<'_, A>) -> Result<(), Reject> {
        if let Some(OpenBar { times: Some((first, last)), figures, .. }) = context.take_state() {
            context.emit(Candle::new(context.key().clone(), first, last, self.figures.finish(&figures)?));
        }
        Ok(())
    }
}

impl<A: Aggregate<Deal, Output = Figures>> Behaviour for Bars<A> {
    type Event = Deal;
    type State = OpenBar<A::Accumulator>;
    type Output = Candle;

    fn settings(&self) -> Settings {
        Settings::new().description(format!("bars of {}", self.size))
    }

    fn on_event(&self, deal: Deal, context: &mut BarContext<'_, A>) -> Result<(), Reject> {
        let (share, whole) = match self.size {
            BarSize::Count(count) => (Some(Decimal::from(1)), count.into()),
            BarSize::Volume(volume) => (Some(deal.quantity), volume),
            BarSize::Value(value) => (deal.price.abs().checked_mul(deal.quantity), value),
        };
        let (place, bar) = (context.place().clone(), context.state());
        let traded = share.and_then(|share| bar.traded.checked_add(share));
        let traded = traded.ok_or_else(|| Reject::new("overflow: the bar's size has too many digits"))?;
        self.figures.add(&mut bar.figures, &deal, &place)?;
        let (first, last) = bar.times.unwrap_or((place.time, place.time));
        (bar.times, bar.traded) = (Some((first.min(place.time), last.max(place.time))), traded);
        if traded >= whole {
            return self.close(context);
        }
        self.session.iter().for_each(|session| context.set_timer(session.close(place.time).saturating_add_nanos(-1)));
        Ok(())
    }

    fn on_timer(&self, _: Timer, context: &mut BarContext<'_, A>) -> Result<(), Reject> {
        self.close(context)
    }

    fn on_end(&self, context: &mut BarContext<'_, A>) -> Result<(), Reject> {
        self.close(context)
    }
}
