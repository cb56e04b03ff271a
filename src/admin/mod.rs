//! The operator's API and status page.

mod guard;
mod reply;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use http::{Method, StatusCode};
use pingora::apps::http_app::ServeHttp;
use pingora::protocols::http::ServerSession;
use pingora::services::listening::Service;

use self::reply::{Problem, Reply};
use crate::config::settings::AdminSettings;
use crate::telemetry::Metrics;

/// The admin listener's application.
pub struct Admin {
    pub settings: AdminSettings,
    pub metrics: Metrics,
    /// What `/readyz` reports: true once the gateway serves, and false again while it drains.
    pub is_ready: Arc<AtomicBool>,
}

impl Admin {
    /// A Pingora service that listens on the admin address, on a thread of its own.
    pub fn into_service(self) -> Service<Self> {
        let address = self.settings.address.to_string();
        let mut service = Service::new("admin".into(), self);
        service.add_tcp(&address);
        service.threads = Some(1);
        service
    }

    async fn answer(&self, session: &mut ServerSession) -> Result<Reply, Problem> {
        let request = session.req_header();
        guard::admit(request, self.settings.token.as_ref())?;
        match (&request.method, request.uri.path()) {
            (&Method::GET | &Method::HEAD, "/healthz") => Ok(reply::text("ok\n")),
            (&Method::GET | &Method::HEAD, "/readyz") => self.readiness(),
            (&Method::GET | &Method::HEAD, "/metrics") => {
                let text = self.metrics.render().map_err(Problem::internal)?;
                Ok(reply::ok(prometheus::TEXT_FORMAT, text))
            }
            _ => Err(Problem::new(StatusCode::NOT_FOUND, "there is nothing at this path")),
        }
    }

    /// Redis has no say: a gateway serves without it, and all would leave the balancer at once.
    fn readiness(&self) -> Result<Reply, Problem> {
        if self.is_ready.load(Ordering::Relaxed) {
            Ok(reply::text("ready\n"))
        } else {
            Err(Problem::unavailable("the gateway is starting or stopping"))
        }
    }
}

#[async_trait]
impl ServeHttp for Admin {
    async fn response(&self, session: &mut ServerSession) -> Reply {
        self.answer(session).await.unwrap_or_else(Problem::into_reply)
    }
}
