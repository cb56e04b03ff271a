//! Tests of the real binary against real Redis servers.
