//! All that a job says of how a source's text is read.

use serde::{Deserialize, Serialize};

use super::{Layout, TextEncoding, TimeSettings};

/// Every setting of a source's format, as plain data.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FormatSettings {
    /// As much of the layout as is stated.
    pub layout: Layout,
    /// The encoding of input that has no byte order mark.
    pub encoding: TextEncoding,
    /// Where each record's time is, if it has one.
    pub time: Option<TimeField>,
}

/// The field that holds a record's time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimeField {
    /// Its name, or two as `date,time`.
    pub name: String,
    /// How it is read.
    pub settings: TimeSettings,
}
