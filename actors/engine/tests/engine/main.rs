//! Tests of whole jobs, through the public API.

mod naive;
