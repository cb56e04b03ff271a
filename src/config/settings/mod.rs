//! `weir.toml`: where things are.

mod admin;
mod events;

pub use admin::{AdminSettings, Token};
pub use events::EventsSettings;
