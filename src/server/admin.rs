//! Serves the admin application on a socket that the gateway has opened.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::admin::Admin;
use crate::http::serve_connection;

/// For the wait for a request, the request and its response, all together.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(90);
pub const MOST_CONNECTIONS: usize = 1024;

pub async fn serve(admin: Arc<Admin>, socket: TcpListener) {
    let permits = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((stream, _)) = socket.accept().await else {
            sleep(Duration::from_millis(20)).await;
            continue;
        };
        let admin = admin.clone();
        tokio::spawn(async move {
            serve_connection(admin, stream, EXCHANGE_TIMEOUT).await;
            drop(permit);
        });
    }
}
