//! `[events]`: where sampled refusals go.

use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::telemetry::Destination;
use crate::telemetry::events::EventOptions;

/// Where sampled refusals go.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EventsSettings {
    /// A file to append JSON lines to. Without it they go to standard output.
    pub file: Option<PathBuf>,
    /// The most events that one gateway writes in a second. Further refusals are summed in an event
    /// that names no client.
    pub max_per_second: NonZeroU32,
    /// About how many of the fleet's latest events Redis keeps for `weir why`. 0 sends it none.
    pub stream_length: u32,
}

impl Default for EventsSettings {
    fn default() -> Self {
        const MAX_PER_SECOND: NonZeroU32 = NonZeroU32::new(100).unwrap();
        Self { file: None, max_per_second: MAX_PER_SECOND, stream_length: 100_000 }
    }
}

impl EventsSettings {
    pub fn options(&self) -> EventOptions {
        EventOptions {
            destination: self.file.clone().map_or(Destination::Stdout, Destination::File),
            max_per_second: self.max_per_second,
        }
    }
}
