//! The lines of an access log. The parser caches the last line's minute, and no line may read
//! differently because of the lines before it.

#![no_main]

#[path = "../../src/cli/replay/entry.rs"]
mod entry;

use entry::LogParser;
use weir::clock;

libfuzzer_sys::fuzz_target!(|log: &[u8]| {
    let mut parser = LogParser::default();
    for line in log.split(|byte| *byte == b'\n') {
        let entry = parser.parse(line);
        assert_eq!(entry, LogParser::default().parse(line));
        if let Ok(entry) = entry {
            // A replay does this arithmetic, and shows the result.
            assert!(entry.time + entry.lasted >= entry.time);
            std::hint::black_box(entry.time.timestamp());
        }
    }
});
