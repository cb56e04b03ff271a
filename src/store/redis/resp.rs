//! Cuts a stream of bytes into RESP2 replies, in time linear in their length.

use std::io;

use bytes::{Buf, BytesMut};
use redis::Value;

/// CLUSTER SLOTS and XREAD nest five deep.
const MAX_DEPTH: usize = 16;

#[derive(Default)]
pub struct RespDecoder {
    /// Where the caller appends what it reads.
    pub buffer: BytesMut,
    /// How much of the first reply is known to have arrived.
    scanned: usize,
    /// How many of its values lie beyond that. Zero between replies.
    values_left: usize,
}

impl RespDecoder {
    /// The next reply, if all of it has arrived.
    pub fn next_reply(&mut self) -> io::Result<Option<Value>> {
        self.values_left = self.values_left.max(1);
        while self.values_left > 0 {
            let mut rest = &self.buffer[self.scanned..];
            let Some(item) = RespToken::take(&mut rest)? else { return Ok(None) };
            self.scanned = self.buffer.len() - rest.len();
            self.values_left -= 1;
            if let RespToken::Array(length) = item {
                self.values_left = self.values_left.saturating_add(length);
            }
        }
        let reply = value(&mut &self.buffer[..], 0)?;
        self.buffer.advance(std::mem::take(&mut self.scanned));
        Ok(Some(reply))
    }
}

enum RespToken<'a> {
    Integer(i64),
    Bulk(&'a [u8]),
    Nil,
    /// The head of an array, whose values follow.
    Array(usize),
    /// A status or an error, with its type byte and line end.
    Line(&'a [u8]),
}

impl<'a> RespToken<'a> {
    /// Takes one item off the front of `bytes`, if it is all there.
    fn take(bytes: &mut &'a [u8]) -> io::Result<Option<Self>> {
        let Some(end) = memchr::memchr(b'\n', bytes) else { return Ok(None) };
        let (line, mut rest) = bytes.split_at(end + 1);
        let [kind, text @ .., b'\r', b'\n'] = line else { return Err(malformed()) };
        let number = || str::from_utf8(text).ok()?.parse::<i64>().ok();
        let item = match kind {
            b'+' | b'-' => Self::Line(line),
            b':' => Self::Integer(number().ok_or_else(malformed)?),
            b'*' | b'$' => match usize::try_from(number().ok_or_else(malformed)?) {
                Err(_) => Self::Nil,
                Ok(length) if *kind == b'*' => Self::Array(length),
                Ok(length) => {
                    let Some(bulk) = rest.split_off(..length.saturating_add(2)) else {
                        return Ok(None);
                    };
                    Self::Bulk(bulk.strip_suffix(b"\r\n").ok_or_else(malformed)?)
                }
            },
            _ => return Err(malformed()),
        };
        *bytes = rest;
        Ok(Some(item))
    }
}

/// Takes one value, which has all arrived, off the front of `bytes`.
fn value(bytes: &mut &[u8], depth: usize) -> io::Result<Value> {
    Ok(match RespToken::take(bytes)?.ok_or_else(malformed)? {
        RespToken::Integer(number) => Value::Int(number),
        RespToken::Bulk(bulk) => Value::BulkString(bulk.to_vec()),
        RespToken::Nil => Value::Nil,
        RespToken::Array(_) if depth == MAX_DEPTH => return Err(malformed()),
        RespToken::Array(length) => {
            let mut values = Vec::with_capacity(length);
            for _ in 0..length {
                values.push(value(bytes, depth + 1)?);
            }
            Value::Array(values)
        }
        RespToken::Line(line) => redis::parse_redis_value(line).map_err(|_| malformed())?,
    })
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the answer is not in Redis's protocol")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn encoded_reply() -> impl Strategy<Value = Vec<u8>> {
        let line = "[+-][A-Z]{1,8}( [a-z ]{0,9})?\r\n|[$*]-1\r\n".prop_map(String::into_bytes);
        let integer = any::<i64>().prop_map(|number| format!(":{number}\r\n").into_bytes());
        let bulk = "[a\r\n$*1é]{0,20}"
            .prop_map(|text| format!("${}\r\n{text}\r\n", text.len()).into_bytes());
        prop_oneof![line, integer, bulk].prop_recursive(4, 30, 5, |inner| {
            prop::collection::vec(inner, 0..5).prop_map(|values| {
                [format!("*{}\r\n", values.len()).into_bytes(), values.concat()].concat()
            })
        })
    }

    fn decode(bytes: &[u8], piece: usize) -> io::Result<Vec<Value>> {
        let (mut decoder, mut replies) = (RespDecoder::default(), Vec::new());
        for piece in bytes.chunks(piece) {
            decoder.buffer.extend_from_slice(piece);
            while let Some(reply) = decoder.next_reply()? {
                replies.push(reply);
            }
        }
        Ok(replies)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_the_redis_crate_however_the_bytes_arrive(
            replies in prop::collection::vec(encoded_reply(), 1..4),
            piece in 1..40_usize,
        ) {
            let expected: Vec<_> =
                replies.iter().map(|reply| redis::parse_redis_value(reply).unwrap()).collect();
            prop_assert_eq!(decode(&replies.concat(), piece).unwrap(), expected);
        }

        #[test]
        fn nonsense_reads_the_same_whole_or_byte_by_byte(
            bytes in "([-+:$*x]-?[0-9]{0,2}(9{17})?\r?\n){0,8}",
        ) {
            prop_assert_eq!(decode(bytes.as_bytes(), 1).ok(), decode(bytes.as_bytes(), 999).ok());
        }
    }

    #[test]
    fn another_protocol_or_endless_nesting_is_an_error() {
        assert!(decode(b"HTTP/1.1 400 Bad Request\r\n", 99).is_err());
        assert!(decode(&[b"*1\r\n".repeat(100_000), b":1\r\n".to_vec()].concat(), 4096).is_err());
    }
}
