//! Relays a message as the proxy does, and reads what was written as a strict peer would.

use std::task::{Context, Poll};
use std::{fmt, io};

use http::{HeaderMap, HeaderName, HeaderValue};
use weir::http::{BodyFrame, HopByHop};

use crate::scripted::poll_to_end;

#[derive(Clone, PartialEq)]
pub struct Text(pub Vec<u8>);

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "\"{}\"", self.0.escape_ascii())
    }
}

/// The names and values that pass through the proxy.
pub fn end_to_end<'a>(
    headers: &HeaderMap,
    spelled: impl Iterator<Item = (&'a HeaderName, &'a [u8], &'a HeaderValue)>,
) -> Vec<(Text, Text)> {
    let hop_by_hop = HopByHop::of(headers);
    spelled
        .filter(|(name, ..)| !hop_by_hop.contains(name.as_str()) && *name != "host")
        .inspect(|(name, spelling, _)| assert!(spelling.eq_ignore_ascii_case(name.as_ref())))
        .map(|(_, spelling, value)| (Text(spelling.into()), Text(value.as_bytes().into())))
        .collect()
}

/// Hands each frame of a body to `write`, which must accept it. `None` if the body is invalid.
pub fn relay_body(
    mut read: impl FnMut(&mut Context) -> Poll<io::Result<BodyFrame>>,
    mut write: impl FnMut(BodyFrame) -> io::Result<()>,
) -> Option<Text> {
    let mut body = Vec::new();
    loop {
        let frame = poll_to_end(&mut read).ok()?;
        let is_last = frame.is_last();
        body.extend_from_slice(frame.data());
        write(frame).expect("the body has the length that its head declared");
        if is_last {
            return Some(Text(body));
        }
    }
}

/// Checks that `written` has the `expected` headers in order, beside those that Weir adds.
pub fn assert_headers(written: &[httparse::Header], expected: &[(Text, Text)]) {
    let is_added = |name: &str| {
        ["Host", "Content-Length", "Transfer-Encoding", "Connection", "Upgrade"].contains(&name)
    };
    let written = written.iter().filter(|it| !is_added(it.name));
    let written = written.map(|it| (it.name.as_bytes(), it.value.trim_ascii()));
    assert!(written.eq(expected.iter().map(|(name, value)| (&*name.0, value.0.trim_ascii()))));
}

/// The body in `rest`, which must hold exactly one. `None` if no header frames it.
pub fn framed_body(headers: &[httparse::Header], mut rest: &[u8]) -> Option<Text> {
    let values = |name: &str| -> Vec<&[u8]> {
        headers.iter().filter(|it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value).collect()
    };
    match (&*values("content-length"), &*values("transfer-encoding")) {
        ([], []) => None,
        ([length], []) => {
            assert_eq!(*length, rest.len().to_string().as_bytes());
            Some(Text(rest.into()))
        }
        ([], [b"chunked"]) => {
            let mut body = Vec::new();
            while rest != b"0\r\n\r\n" {
                let (start, size) = httparse::parse_chunk_size(rest).unwrap().unwrap();
                assert!(size > 0, "bytes follow the last chunk");
                let (chunk, after) = rest[start..].split_at(size as usize);
                body.extend_from_slice(chunk);
                rest = after.strip_prefix(b"\r\n").unwrap();
            }
            Some(Text(body))
        }
        framing => panic!("the framing is ambiguous: {framing:?}"),
    }
}
