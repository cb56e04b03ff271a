//! Counts in Redis: one server, a cluster, or a primary found through Sentinel.

pub mod script;
