//! `weir.toml`: where things are.

mod admin;
mod events;
mod fleet;
mod redis;

pub use admin::{AdminSettings, Token};
pub use events::EventsSettings;
pub use fleet::FleetSettings;
pub use redis::{Address, Login, RedisSettings, RedisTls, RedisUrls};
