//! What a job file asks of a connector's settings, before anything connects. `keyweir` doesn't export these.

#[cfg(feature = "kafka")]
pub use crate::kafka::oauth::PROPERTIES as KAFKA_OAUTH_PROPERTIES;
#[cfg(feature = "kafka")]
pub use crate::kafka::topic::{check_property as check_kafka_property, route as kafka_route};
#[cfg(feature = "nats")]
pub use crate::nats::subject::{check_filter, check_stream_name, check_subject};
#[cfg(any(feature = "http", feature = "websocket"))]
pub use crate::remote::is_login;
