//! The upstream, and its record of what it served.

use std::time::{Duration, Instant};

use rig::{Received, Reply, Upstream};

/// How long the upstream takes over an export.
pub const EXPORT_TIME: Duration = Duration::from_millis(200);
/// Marks a response as the upstream's, since it answers some requests with 500 on purpose.
pub const MARK: &str = "X-Cost";

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Read,
    Search,
    Report,
    Login,
    Export,
}

const ROUTES: [(Route, &str); 5] = [
    (Route::Read, "read"),
    (Route::Search, "search"),
    (Route::Report, "report"),
    (Route::Login, "login"),
    (Route::Export, "export"),
];

/// A request, which tells the upstream how to answer it.
#[derive(Clone, Copy)]
pub struct Request {
    pub route: Route,
    pub client: usize,
    pub status: u16,
    /// The route's cost, or what the upstream is to report.
    pub cost: u64,
}

impl Request {
    pub fn target(&self) -> String {
        let (_, route) = ROUTES.iter().find(|(route, _)| *route == self.route).unwrap();
        format!("/{route}/{}/{}/{}", self.client, self.status, self.cost)
    }

    fn parse(received: &Received) -> Self {
        let parts: Vec<_> = received.target.split('/').collect();
        Self {
            route: ROUTES.iter().find(|(_, name)| *name == parts[1]).unwrap().0,
            client: parts[2].parse().unwrap(),
            status: parts[3].parse().unwrap(),
            cost: parts[4].parse().unwrap(),
        }
    }

    /// What the rules say that it costs, once it is served.
    pub fn due(&self) -> u64 {
        if matches!(self.status, 304 | 500..) { 0 } else { self.cost }
    }
}

pub struct Served {
    pub at: Instant,
    pub request: Request,
}

pub fn upstream() -> Upstream {
    Upstream::answering(|received| {
        let request = Request::parse(received);
        if request.route == Route::Export {
            std::thread::sleep(EXPORT_TIME);
        }
        Reply::status(request.status).header(MARK, &request.cost.to_string())
    })
}

/// What the upstream has received since the last call.
pub fn take(upstream: &Upstream) -> impl Iterator<Item = Served> {
    let served =
        |received: Received| Served { at: received.at, request: Request::parse(&received) };
    upstream.take_received().into_iter().map(served)
}
