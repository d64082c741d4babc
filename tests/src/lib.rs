//! Tests of Keyweir with real processes and real servers.
