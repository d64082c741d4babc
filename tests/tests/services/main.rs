//! Tests with real processes. Those that need a real server are ignored unless `tests/with-services` runs them.

mod nats;
mod nats_security;
