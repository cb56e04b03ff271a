//! Weir is a reverse-proxy API gateway that holds each client to one budget across a fleet.
//!
//! A program that wants the limits without the proxy starts at [`Gate`]. The rest is the gateway's
//! own, and may change between versions.
//!
//! The modules are listed from the top of the design to its bottom. Imports point down, never up.

pub mod cli;

pub mod server;

pub mod admin;
pub mod proxy;

pub mod ops;

mod gate;

pub mod admission;

pub mod region;
pub mod state;

pub mod fleet;

pub mod limiter;

pub mod store;

pub mod http;

pub mod classify;

pub mod config;
pub mod rules;

pub mod telemetry;

pub mod algorithm;

pub mod clock;

pub use gate::{Decision, Gate, GateError};
pub use rules::{Rules, Sources};
