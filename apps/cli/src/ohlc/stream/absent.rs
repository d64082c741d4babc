//! A build with no Kafka and no Kinesis refuses their addresses, so it never has one.

use std::convert::Infallible;
use std::path::Path;

use keyweir::format::Encoding;
use keyweir::{ConnectorError, Input, Pipeline, Stream};
use keyweir_trading::{Candle, Trade, TradeFormat};

use super::Service;

pub struct Address {
    pub service: Service,
    pub name: String,
    never: Infallible,
}

impl Address {
    pub fn blank(_: Service) -> Option<Self> {
        None
    }

    pub fn parse(argument: &Path) -> Result<Option<Self>, ConnectorError> {
        let Some((service, _)) = Service::named_by(argument) else { return Ok(None) };
        Err(ConnectorError::invalid(format!(
            "this build of Keyweir has no {service:?}; build `keyweir` with its cargo feature `full`"
        )))
    }

    pub fn parse_output(argument: &Path) -> Result<Option<Self>, ConnectorError> {
        Self::parse(argument)
    }

    pub fn is_same(&self, _: &Self) -> bool {
        match self.never {}
    }

    pub fn read(&self, _: &Pipeline, _: TradeFormat, _: bool) -> Input<Trade> {
        match self.never {}
    }

    pub fn write(&self, _: Stream<Candle>, _: Encoding) {
        match self.never {}
    }
}
