//! Keyweir's values, keyed state and durable store.
//!
//! This crate is a part of `keyweir`, which is the only supported API.

mod blob;
pub mod codec;
mod decimal;
pub mod digits;
mod error;
mod excerpt;
mod fields;
mod ids;
pub mod json;
mod key;
pub mod keyed;
pub mod parcel;
mod place;
mod plain;
pub mod redo;
mod row;
pub mod store;
pub mod sync;
mod time;
mod to_value;
mod value;
mod varint;
pub mod version;

pub use blob::Blob;
pub use decimal::{Decimal, DecimalError, Total};
pub use error::StoreError;
pub use excerpt::excerpt;
pub use fields::Fields;
pub use ids::{GroupId, JobId, LogPoint, StageId, StoreId};
pub use key::{AsKey, Key};
pub use place::Place;
pub use plain::PlainField;
pub use row::Row;
pub use time::*;
pub use to_value::object;
pub use value::Value;
