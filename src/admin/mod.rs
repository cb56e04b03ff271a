//! The operator's API and status page.
