//! Keyweir's state machines: groups, edges, replication and placement.
