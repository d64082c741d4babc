//! The `keyweir` program.

fn main() {}
