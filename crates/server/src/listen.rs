//! Connections: accepting them, timing them out, and stopping gracefully.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::DefaultBodyLimit;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use retide_formats::Error;
use retide_table::Store;
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;

use crate::app::App;
use crate::{Settings, log};

const MAX_CONNECTIONS: usize = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How long requests under way get to finish, once the server is told to stop.
const GRACE: Duration = Duration::from_secs(15);
const BUSY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";

/// Listens at `address`, unless that is beyond loopback and there is no token.
pub async fn bind(address: &str, settings: &Settings) -> Result<TcpListener, Error> {
    let fault = |error| Error::new("listen", format!("cannot listen at {address}: {error}; give --listen HOST:PORT"));
    let addresses: Vec<_> = tokio::net::lookup_host(address).await.map_err(fault)?.collect();
    if settings.token.is_none() && !addresses.iter().all(|address| address.ip().is_loopback()) {
        return Err(Error::new(
            "usage",
            format!("{address} is beyond loopback, so it needs a token; set RETIDE_TOKEN"),
        ));
    }
    TcpListener::bind(&addresses[..]).await.map_err(fault)
}

/// Serves until `stop`, and then finishes the requests under way.
pub async fn serve(listener: TcpListener, store: Store, settings: Settings, stop: impl Future<Output = ()>) {
    let address = listener.local_addr().map(|address| format!("http://{address}")).unwrap_or_default();
    let (patience, app) = (settings.client_timeout, Arc::new(App::new(store, settings)));
    let guard = axum::middleware::from_fn_with_state(Arc::clone(&app), crate::guard::guard);
    let router = crate::spec::routes().0.layer(guard).layer(DefaultBodyLimit::disable()).with_state(Arc::clone(&app));
    let (connections, graceful) = (Arc::new(Semaphore::new(MAX_CONNECTIONS)), GracefulShutdown::new());
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(patience).max_buf_size(MAX_HEAD_BYTES);

    log::write("info", "listening", json!({"url": address}));
    let accept = async {
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // As when it is out of file descriptors, which those that end will give back.
                tokio::time::sleep(Duration::from_millis(50)).await;
                continue;
            };
            let Ok(permit) = Arc::clone(&connections).try_acquire_owned() else {
                let _ = socket.into_std().map(|mut socket| std::io::Write::write(&mut socket, BUSY));
                continue;
            };
            let _ = socket.set_nodelay(true);
            // This is what ends a subscriber that does not read.
            let mut socket = TimeoutWriter::new(socket);
            socket.set_timeout(Some(patience));
            let connection =
                http.serve_connection(TokioIo::new(Box::pin(socket)), TowerToHyperService::new(router.clone()));
            let connection = graceful.watch(connection);
            tokio::spawn(async move { drop((connection.await, permit)) });
        }
    };
    tokio::select! {
        () = accept => {}
        () = crate::schedule::run(&app) => {}
        () = stop => {}
    }
    drop(listener);
    app.is_stopping.send_replace(true);
    let is_clean = tokio::time::timeout(GRACE, graceful.shutdown()).await.is_ok();
    log::write("info", "stopped", json!({"all_answered": is_clean}));
}
