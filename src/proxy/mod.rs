//! The Pingora hooks: refusals, upstreams and shedding.
