//! The operator's API and status page.

mod api;
mod auth;
mod endpoint;
mod fleet;
mod openapi;
mod region;
mod reply;
mod status;
mod traffic;
mod v1;
mod versions;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::{Method, StatusCode, header};
use tokio::time::timeout;

pub use self::api::{Api, RulesCheck};
use self::endpoint::Endpoint;
pub use self::fleet::FleetReport;
pub use self::region::DeclareRequest;
use self::reply::{ApiError, ApiResponse};
pub use self::traffic::Traffic;
use crate::config::settings::Token;
use crate::http::{HttpService, ServiceRequest};
use crate::telemetry::Metrics;

const BODY_TIMEOUT: Duration = Duration::from_secs(30);

const SCRIPT: &str = "text/javascript; charset=utf-8";
/// The status page's files: path, type and content.
const PAGE: [(&str, &str, &str); 8] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/icon.svg", "image/svg+xml", include_str!("page/icon.svg")),
    ("/status.css", "text/css; charset=utf-8", include_str!("page/status.css")),
    ("/status.js", SCRIPT, include_str!("page/status.js")),
    ("/lookup.js", SCRIPT, include_str!("page/lookup.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/dom.js", SCRIPT, include_str!("page/dom.js")),
    ("/words.js", SCRIPT, include_str!("page/words.js")),
];

/// The admin listener's application.
pub struct Admin {
    token: Option<Token>,
    metrics: Metrics,
    is_ready: Arc<AtomicBool>,
    api: Arc<Api>,
    endpoints: Vec<Endpoint>,
}

impl Admin {
    /// `/readyz` reports `is_ready`: true once the gateway serves, and false again while it drains.
    pub fn new(
        token: Option<Token>,
        metrics: Metrics,
        is_ready: Arc<AtomicBool>,
        api: Api,
    ) -> Self {
        Self { token, metrics, is_ready, api: Arc::new(api), endpoints: v1::endpoints() }
    }

    async fn answer(&self, request: &mut ServiceRequest<'_>) -> Result<ApiResponse, ApiError> {
        let head = request.head();
        auth::authorize(head, self.token.as_ref())?;
        let method = if head.method == Method::HEAD { &Method::GET } else { &head.method };
        let path = head.uri.path();
        if method == Method::GET
            && let Some(reply) = self.document(path)
        {
            return reply;
        }
        let here = || self.endpoints.iter().filter(|endpoint| endpoint.path == path);
        let Some(endpoint) = here().find(|endpoint| endpoint.method == method) else {
            let mut methods: Vec<&str> = here().map(|endpoint| endpoint.method.as_str()).collect();
            methods.extend(self.document(path).map(|_| "GET"));
            return Err(ApiError::no_such_operation(&methods));
        };
        let peer = request.peer().unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let body = match endpoint.request_schema {
            Some(_) => json_body(request, endpoint.max_body).await?,
            None => Vec::new(),
        };
        (endpoint.handler)(self.api.clone(), &body, peer)?.await
    }

    /// The response for a path that is not an API operation: health, metrics, OpenAPI or the page.
    fn document(&self, path: &str) -> Option<Result<ApiResponse, ApiError>> {
        Some(match path {
            "/healthz" => Ok(reply::text("ok\n")),
            // Readiness ignores Redis. A gateway serves without it, and an outage must not take
            // every gateway out of the load balancer at once.
            "/readyz" if self.is_ready.load(Ordering::Relaxed) => Ok(reply::text("ready\n")),
            "/readyz" => Err(ApiError::unavailable("the gateway is starting or stopping")),
            "/metrics" => (self.metrics.render().map_err(ApiError::internal))
                .map(|text| reply::ok(prometheus::TEXT_FORMAT, text)),
            reply::OPENAPI_PATH => reply::json(&openapi::document(&self.endpoints)),
            _ => {
                let (_, kind, content) = PAGE.into_iter().find(|(file, ..)| *file == path)?;
                Ok(reply::ok(kind, content))
            }
        })
    }
}

impl HttpService for Admin {
    async fn call(&self, mut request: ServiceRequest<'_>) -> ApiResponse {
        self.answer(&mut request).await.unwrap_or_else(ApiError::into_reply)
    }
}

async fn json_body(request: &mut ServiceRequest<'_>, largest: usize) -> Result<Vec<u8>, ApiError> {
    // Against cross-site requests: an HTML form cannot send this type, and another site's script
    // can only after a CORS preflight, which this listener never grants.
    let kind = auth::text(request.head(), header::CONTENT_TYPE).unwrap_or_default();
    if !kind.split(';').next().unwrap_or(kind).trim().eq_ignore_ascii_case("application/json") {
        let detail = "send `Content-Type: application/json`";
        return Err(ApiError::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, detail));
    }
    let broken = |error| ApiError::new(StatusCode::BAD_REQUEST, error);
    let read = async {
        if request.head().headers.contains_key(header::EXPECT) {
            request.send_continue().await.map_err(broken)?;
        }
        let mut body = Vec::new();
        while let Some(chunk) = request.read_body().await.map_err(broken)? {
            body.extend_from_slice(&chunk);
            if body.len() > largest {
                let detail = format!("the body is over {} KiB", largest >> 10);
                return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, detail));
            }
        }
        Ok(body)
    };
    let slow = |_| ApiError::new(StatusCode::REQUEST_TIMEOUT, "the body took too long to arrive");
    timeout(BODY_TIMEOUT, read).await.map_err(slow)?
}
