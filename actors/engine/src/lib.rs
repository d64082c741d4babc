//! An event processor that gives the same results for the same input, whatever crashes.
