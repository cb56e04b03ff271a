//! What Redis sends. The same replies are decoded however the bytes are split, and each means what
//! the `redis` crate takes it to mean.

#![no_main]

#[path = "../../src/store/redis/resp.rs"]
mod resp;
#[path = "support/segments.rs"]
mod segments;

use redis::Value;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((whole, segments)) = segments::split(input) else { return };
    let decoded = decode(vec![whole]);
    assert_eq!(decoded, decode(segments));
    if let Some(first) = decoded.0.first()
        && let Ok(expected) = redis::parse_redis_value(whole)
    {
        assert_eq!(*first, expected);
    }
});

/// The replies, and whether an error followed them.
fn decode(segments: Vec<&[u8]>) -> (Vec<Value>, bool) {
    let (mut decoder, mut replies) = (resp::RespDecoder::default(), Vec::new());
    for segment in segments {
        decoder.buffer.extend_from_slice(segment);
        while let Some(reply) = decoder.next_reply().transpose() {
            let Ok(reply) = reply else { return (replies, true) };
            replies.push(reply);
        }
    }
    (replies, false)
}
