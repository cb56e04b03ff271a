//! Metrics, sampled events and logs.
