//! Tests with real processes. Those that need a real server are ignored unless `tests/with-services` runs them.

mod commands;
mod connectors;
mod copies;
mod damage;
mod faults;
mod guards;
mod http;
mod load;
mod manual;
mod nats;
mod nats_security;
mod operations;
mod registry;
mod rules;
mod second_day;
mod secrets;
mod upgrade;
mod watching;
