use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::entry::LogParser;
use crate::clock::Time;

const LINE: &str = r#"192.0.2.7 - ada [12/May/2024:02:00:17 +0200] "POST /a/b?q=\"x\" HTTP/1.1" 401 51 "-" "curl""#;

#[test]
fn a_combined_line_gives_its_request_in_utc() {
    let entry = LogParser::default().parse(LINE.as_bytes()).unwrap();
    assert_eq!(entry.time, Time::from_secs(1_715_472_017));
    assert_eq!(entry.address.to_string(), "192.0.2.7");
    assert_eq!(entry.client.as_deref(), Some("ada"));
    assert_eq!((entry.method.as_str(), &*entry.path, entry.status.as_u16()), ("POST", "/a/b", 401));
}

#[test]
fn the_host_comes_from_a_leading_virtual_host_or_an_absolute_target() {
    for line in [
        r#"example.com:443 2001:db8::1 - - [12/May/2024:00:00:17 +0000] "GET /a HTTP/2.0" 200 1"#,
        r#"2001:db8::1 - - [12/May/2024:00:00:17 +0000] "GET http://example.com:443/a HTTP/1.0" 200 -"#,
    ] {
        let entry = LogParser::default().parse(line.as_bytes()).unwrap();
        assert_eq!((&*entry.host, &*entry.path, entry.client), ("example.com:443", "/a", None));
    }
}

#[test]
fn a_change_of_zone_within_one_minute_is_noticed() {
    let mut parser = LogParser::default();
    let summer = parser.parse(LINE.as_bytes()).unwrap().time;
    let winter = parser.parse(LINE.replace("+0200", "+0100").as_bytes()).unwrap().time;
    assert_eq!(winter.since(summer).as_secs(), 3600);
}

#[test]
fn lines_that_hold_no_request_say_why() {
    let fault = |line: String| LogParser::default().parse(line.as_bytes()).unwrap_err();
    assert!(fault(LINE.replace("192.0.2.7", "host.example")).contains("IP address"));
    assert!(fault(LINE.replace("May", "Mai")).contains("its time"));
    assert!(fault(LINE.replace("POST /a/b", r"\x16\x03")).contains("its request"));
    assert!(fault(LINE.replace("401", "-")).contains("no status"));
    assert!(fault([LINE, LINE].join("\r")).contains("line endings"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_line_never_panics(at in 0..LINE.len(), cut in 0..8usize, noise: Vec<u8>) {
        let line = LINE.as_bytes();
        let rest = line.get(at + cut..).unwrap_or_default();
        LogParser::default().parse(&[&line[..at], &noise, rest].concat()).ok();
        LogParser::default().parse(&line[..at]).ok();
    }
}
