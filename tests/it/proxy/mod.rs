//! The gateway as a proxy: what clients and upstreams see of it.

mod limits;
