//! Deterministic simulation of Keyweir clusters.
