//! What a request's head says, and whether it says it in only one way.

use std::borrow::Cow;

use http::{Method, Version, header};
use pingora_core::protocols::http::authority::{
    RawTargetAuthority, is_http_family_scheme, raw_target_authority,
};
use pingora_core::protocols::http::v1::common::is_expect_continue_req;
use pingora_http::RequestHeader;

use super::problem::Problem;
use crate::config::settings::HttpSettings;
use crate::http::{Length, content_length, is_plainly_chunked, tokens};

pub struct Request<'a> {
    pub head: &'a RequestHeader,
    /// The path and the query.
    pub target: &'a str,
    pub host: Option<&'a str>,
    pub length: Length,
    pub is_grpc: bool,
    pub is_websocket: bool,
    pub expects_continue: bool,
}

impl<'a> Request<'a> {
    /// The request, and any fault that stops it. `has_frames` says that an HTTP/2 body follows.
    pub fn read(
        head: &'a RequestHeader,
        has_frames: bool,
        http: &HttpSettings,
    ) -> (Self, Option<Problem>) {
        let is_http2 = head.version == Version::HTTP_2;
        let length = length(head, has_frames);
        let named_host = head.headers.get(header::HOST).map(|host| host.to_str().unwrap_or(""));
        let is_upgrade = head.version == Version::HTTP_11 && head.method == Method::GET;
        let request = Self {
            head,
            target: head.uri.path_and_query().map_or("/", |target| target.as_str()),
            host: head.uri.authority().map(|authority| authority.as_str()).or(named_host),
            length: length.unwrap_or(Length::Unknown),
            is_grpc: is_http2 && is_grpc(head),
            is_websocket: is_upgrade
                && length.is_some_and(Length::is_empty)
                && tokens(&head.headers, header::UPGRADE)
                    .any(|to| to.eq_ignore_ascii_case(b"websocket")),
            expects_continue: !length.is_some_and(Length::is_empty)
                && (is_expect_continue_req(head)
                    || is_http2 && head.headers.contains_key(header::EXPECT)),
        };
        let fault = match length {
            _ if head.method == Method::CONNECT => Some(Problem::CONNECT),
            _ if !is_path_or_url(head) => Some(Problem::BAD_TARGET),
            _ if !request.host.map_or(head.version == Version::HTTP_10, is_host) => {
                Some(Problem::BAD_HOST)
            }
            None => Some(Problem::AMBIGUOUS_LENGTH),
            Some(Length::Exact(size)) if size > http.max_body_size.0 => {
                Some(Problem::BODY_TOO_LARGE)
            }
            Some(_) => None,
        };
        (request, fault)
    }

    pub fn path(&self) -> &'a str {
        self.head.uri.path()
    }

    /// The target with its path `resolved`, and less `prefix`. `None` if it lacks the prefix: it
    /// would reach what the prefixed path does, without that route's limits.
    pub fn target_for(&self, resolved: Option<&str>, prefix: Option<&str>) -> Option<Cow<'a, str>> {
        if resolved.is_none() && prefix.is_none() {
            return Some(self.target.into());
        }
        let prefix = prefix.unwrap_or_default().trim_end_matches('/');
        let (start, rest) = resolved.unwrap_or(self.path()).split_at_checked(prefix.len())?;
        let path = if rest.is_empty() { "/" } else { rest };
        let query = self.target.find('?').map_or("", |mark| &self.target[mark..]);
        (start.eq_ignore_ascii_case(prefix) && path.starts_with('/'))
            .then(|| [path, query].concat().into())
    }
}

/// `None` if it could be read in more than one way.
fn length(head: &RequestHeader, has_frames: bool) -> Option<Length> {
    if head.headers.contains_key(header::TRANSFER_ENCODING) {
        return is_plainly_chunked(&head.headers).then_some(Length::Unknown);
    }
    match content_length(&head.headers).ok()? {
        Some(1..) if head.version == Version::HTTP_2 && !has_frames => None,
        Some(length) => Some(Length::Exact(length)),
        None if has_frames => Some(Length::Unknown),
        // Some servers answer 411 to these unless they have a length.
        None if matches!(head.method, Method::POST | Method::PUT | Method::PATCH) => {
            Some(Length::Exact(0))
        }
        None => Some(Length::Absent),
    }
}

/// Pingora shows any other target, such as `admin/x`, as the path `/`.
fn is_path_or_url(head: &RequestHeader) -> bool {
    let target = head.raw_path();
    let is_url = || match raw_target_authority(target) {
        RawTargetAuthority::Absolute { scheme, .. } => is_http_family_scheme(scheme),
        _ => false,
    };
    head.raw_path_is_utf8()
        && (target.starts_with(b"/") || head.version != Version::HTTP_2 && is_url())
}

fn is_host(host: &str) -> bool {
    let is_plain =
        |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_' | b'~');
    let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
    let is_name = match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => !name.is_empty() && name.bytes().all(is_plain),
    };
    is_name && port.bytes().all(|byte| byte.is_ascii_digit())
}

/// gRPC-Web is not: it needs no trailers, and travels as any other request does.
fn is_grpc(head: &RequestHeader) -> bool {
    let kind = head.headers.get(header::CONTENT_TYPE).map(|kind| kind.as_bytes());
    matches!(
        kind.and_then(|kind| kind.strip_prefix(b"application/grpc")),
        Some([] | [b'+' | b';', ..])
    )
}
