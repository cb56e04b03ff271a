//! The admin listener's responses.

use std::fmt::Display;

use http::header::{self, HeaderValue};
use http::{Response, StatusCode};
use schemars::JsonSchema;
use serde::Serialize;

pub type ApiResponse = Response<Vec<u8>>;

pub const OPENAPI_PATH: &str = "/v1/openapi.json";

/// Nothing loads from elsewhere, no inline script runs, and no other page may frame this one.
const CONTENT_POLICY: &str =
    "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

pub fn ok(content_type: &'static str, body: impl Into<Vec<u8>>) -> ApiResponse {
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

pub fn text(body: &str) -> ApiResponse {
    ok("text/plain; charset=utf-8", body)
}

pub fn json(value: &impl Serialize) -> Result<ApiResponse, ApiError> {
    let text = serde_json::to_string(value).map_err(ApiError::internal)?;
    Ok(ok("application/json", text + "\n"))
}

/// An error response. `allow` is the `Allow` header of a 405.
#[derive(Debug)]
pub struct ApiError {
    pub status: StatusCode,
    detail: String,
    allow: Option<HeaderValue>,
}

/// An error, as in RFC 9457.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub struct ProblemBody {
    title: &'static str,
    status: u16,
    /// What went wrong, for a person.
    detail: String,
}

impl ApiError {
    pub fn new(status: StatusCode, detail: impl Display) -> Self {
        Self { status, detail: detail.to_string(), allow: None }
    }

    /// 405 for a path that takes only these `methods`, or 404 if there are none.
    pub fn no_such_operation(methods: &[&str]) -> Self {
        if methods.is_empty() {
            let detail = format!("there is nothing here; {OPENAPI_PATH} lists the API");
            return Self::new(StatusCode::NOT_FOUND, detail);
        }
        let detail = format!("use {} here", methods.join(" or "));
        let allow = methods.join(", ").parse().ok();
        Self { allow, ..Self::new(StatusCode::METHOD_NOT_ALLOWED, detail) }
    }

    pub fn unprocessable(detail: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail)
    }

    pub fn internal(detail: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
    }

    pub fn unavailable(detail: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }

    pub fn into_reply(self) -> ApiResponse {
        let body = serde_json::json!(ProblemBody {
            title: self.status.canonical_reason().unwrap_or_default(),
            status: self.status.as_u16(),
            detail: self.detail,
        });
        let mut reply = ok("application/problem+json", format!("{body}\n"));
        reply.headers_mut().extend(self.allow.map(|methods| (header::ALLOW, methods)));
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
