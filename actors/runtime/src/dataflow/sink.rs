use std::marker::PhantomData;
use std::sync::Arc;

use async_trait::async_trait;
use keyweir_connectors::{ConnectorError, Guarantee, Opened, Output, Sink, SinkWriter, Takeover};

/// The writing half of a [`Sink`], whatever its results are.
#[async_trait]
pub trait AnySink: Send + Sync {
    fn guarantee(&self) -> Guarantee;
    fn is_local(&self) -> bool;
    async fn release(&self) -> Result<(), ConnectorError>;
    async fn verify(&self, committed: Option<&[u8]>) -> Result<(), ConnectorError>;
    async fn would_remove(&self, committed: Option<&[u8]>) -> Result<Option<String>, ConnectorError>;
    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError>;
}

pub struct ErasedSink<S, T>(pub Arc<S>, pub PhantomData<fn(T)>);

#[async_trait]
impl<S: Sink<T>, T> AnySink for ErasedSink<S, T> {
    fn guarantee(&self) -> Guarantee {
        self.0.guarantee()
    }

    fn is_local(&self) -> bool {
        self.0.is_local()
    }

    async fn release(&self) -> Result<(), ConnectorError> {
        self.0.release().await
    }

    async fn verify(&self, committed: Option<&[u8]>) -> Result<(), ConnectorError> {
        self.0.verify(committed).await
    }

    async fn would_remove(&self, committed: Option<&[u8]>) -> Result<Option<String>, ConnectorError> {
        self.0.would_remove(committed).await
    }

    async fn open(&self, takeover: Takeover) -> Result<Opened, ConnectorError> {
        self.0.open(takeover).await
    }
}

/// The rejects sink of a job that keeps none. They are still counted.
pub struct Discard;

#[async_trait]
impl<T> Sink<T> for Discard {
    fn describe(&self) -> String {
        "not kept".to_owned()
    }

    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    fn encode(&self, _: &T, _: &mut Vec<u8>) -> Result<(), String> {
        Ok(())
    }

    async fn open(&self, _: Takeover) -> Result<Opened, ConnectorError> {
        Ok(Opened::new(Self))
    }
}

#[async_trait]
impl SinkWriter for Discard {
    async fn write(&mut self, _: &[Output<'_>], _: &[u8]) -> Result<Vec<u8>, ConnectorError> {
        Ok(Vec::new())
    }
}
