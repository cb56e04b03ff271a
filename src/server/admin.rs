//! Serves the admin application on a socket that the gateway has opened.
//!
//! A connection that opens with `POST /v1/allow` carries a service's traffic, so it goes to a
//! worker. All others stay on the main thread, where busy workers cannot delay a health check.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::admin::Admin;
use crate::http::serve_connection;

/// For the wait for a request, the request and its response, all together.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(90);
pub const MOST_CONNECTIONS: usize = 1024;
const ALLOW_REQUEST: &[u8] = b"POST /v1/allow";

pub struct AdminServer {
    admin: Arc<Admin>,
    /// `None` once the gateway has left them.
    workers: Mutex<Option<AdminWorkers>>,
}

struct AdminWorkers {
    /// The first is next in turn.
    runtimes: Vec<Handle>,
    connections: JoinSet<io::Result<()>>,
}

impl AdminServer {
    /// `runtimes` has one for each worker, and must not be empty.
    pub fn new(admin: Admin, runtimes: Vec<Handle>) -> Arc<Self> {
        let workers = AdminWorkers { runtimes, connections: JoinSet::new() };
        Arc::new(Self { admin: Arc::new(admin), workers: Mutex::new(Some(workers)) })
    }

    /// Connections outlive this future.
    pub async fn accept(self: Arc<Self>, socket: TcpListener) {
        let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        while let Ok(permit) = permits.clone().acquire_owned().await {
            match socket.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(self.clone().dispatch(stream, permit))),
                Err(_) => sleep(Duration::from_millis(20)).await,
            }
        }
    }

    async fn dispatch(
        self: Arc<Self>,
        stream: TcpStream,
        permit: OwnedSemaphorePermit,
    ) -> io::Result<()> {
        let mut opening = [0; ALLOW_REQUEST.len()];
        timeout(EXCHANGE_TIMEOUT, stream.peek(&mut opening)).await??;
        // A socket belongs to the runtime that wraps it.
        let (admin, stream) = (self.admin.clone(), stream.into_std()?);
        let serve = async move {
            let _permit = permit;
            serve_connection(admin, TcpStream::from_std(stream)?, EXCHANGE_TIMEOUT).await
        };
        match &mut *self.workers.lock() {
            Some(AdminWorkers { runtimes, connections }) if opening == ALLOW_REQUEST => {
                while connections.try_join_next().is_some() {}
                connections.spawn_on(serve, &runtimes[0]);
                runtimes.rotate_left(1);
            }
            _ => drop(tokio::spawn(serve)),
        }
        Ok(())
    }

    /// Closes the connections on workers, so that nothing is charged while the main thread saves
    /// the counts and the last events.
    pub async fn leave_workers(&self) {
        let workers = self.workers.lock().take();
        if let Some(mut workers) = workers {
            workers.connections.shutdown().await;
        }
    }
}
