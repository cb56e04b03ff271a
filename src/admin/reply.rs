//! The admin listener's responses.

use std::fmt::Display;

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};

pub type Reply = Response<Vec<u8>>;

/// Nothing loads from elsewhere, no inline script runs, and no other page may frame this one.
const CONTENT_POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn ok(content_type: &'static str, body: impl Into<Vec<u8>>) -> Reply {
    let mut reply = Response::new(body.into());
    let length = reply.body().len();
    let headers = reply.headers_mut();
    headers.insert(header::CONTENT_LENGTH, length.into());
    for (name, value) in [
        (header::CONTENT_TYPE, content_type),
        (header::CACHE_CONTROL, "no-store"),
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
    reply
}

pub fn text(body: &str) -> Reply {
    ok("text/plain; charset=utf-8", body)
}

/// An error, sent as an RFC 9457 body.
#[derive(Debug)]
pub struct Problem {
    pub status: StatusCode,
    detail: String,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self { status, detail: format!("{detail:#}") }
    }

    pub fn internal(detail: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }

    pub fn unavailable(detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub fn into_reply(self) -> Reply {
        let body = serde_json::json!({
            "title": self.status.canonical_reason(),
            "status": self.status.as_u16(),
            "detail": self.detail,
        });
        let mut reply = ok("application/problem+json", format!("{body}\n"));
        *reply.status_mut() = self.status;
        if self.status == StatusCode::UNAUTHORIZED {
            // `Basic` makes a browser ask for the token.
            for challenge in [r#"Basic realm="Weir""#, r#"Bearer realm="Weir""#] {
                let challenge = HeaderValue::from_static(challenge);
                reply.headers_mut().append(header::WWW_AUTHENTICATE, challenge);
            }
        }
        reply
    }
}
