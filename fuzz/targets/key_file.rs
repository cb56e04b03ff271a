//! A key file. One that is accepted means the same once it has been rewritten for publishing, with
//! its keys hashed. One that is not has an error that can be shown.

#![no_main]

use weir::rules::changes;
use weir::{Rules, Sources};

const RULES: &str = "keys.file = 'keys.csv'
                     plans.default.limits.minute = '5/minute'
                     plans.pro.limits.minute = '50/minute'";

libfuzzer_sys::fuzz_target!(|keys: &str| {
    let sources = Sources { keys: Some(keys.into()), ..Sources::from_text(RULES) };
    let rules = match Rules::compile(&sources) {
        Ok(rules) => rules,
        Err(error) => return assert!(error.render(false).contains("keys.csv")),
    };
    let published = Rules::compile(&sources.redacted().unwrap()).unwrap();
    assert_eq!(changes(&rules, &published), ["only comments, layout or signing keys differ"]);
});
