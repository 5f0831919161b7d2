//! Connections: accepting them, timing them out, and stopping gracefully.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::DefaultBodyLimit;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use retide_formats::Error;
use retide_table::Store;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_io_timeout::TimeoutWriter;

use crate::app::App;
use crate::log;
use crate::settings::Settings;

const MAX_CONNECTIONS: usize = 4096;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// How long requests under way get to finish, once the server is told to stop.
const GRACE: Duration = Duration::from_secs(15);
/// The least time between two warnings that connections cannot be accepted.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
const BUSY: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 1\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";

/// Listens at `address`, unless that is beyond loopback and there is no token.
pub async fn bind(address: &str, settings: &Settings) -> Result<TcpListener, Error> {
    let fault = |error| Error::new("listen", format!("cannot listen at {address}: {error}; give --listen HOST:PORT"));
    let addresses: Vec<_> = tokio::net::lookup_host(address).await.map_err(fault)?.collect();
    if settings.token.is_none()
        && settings.read_token.is_none()
        && !addresses.iter().all(|address| address.ip().is_loopback())
    {
        return Err(Error::new(
            "usage",
            format!("{address} is beyond loopback, so it needs a token; set RETIDE_TOKEN"),
        ));
    }
    TcpListener::bind(&addresses[..]).await.map_err(fault)
}

/// Tells a client that there are too many connections, without waiting for it.
fn turn_away(socket: TcpStream) {
    tracing::debug!("turning a connection away, since {MAX_CONNECTIONS} are open");
    // If this fails, the client has gone, or sees only that the connection is closed.
    let _ = socket.into_std().and_then(|mut socket| socket.write(BUSY));
}

/// Serves until `stop`, and then finishes the requests under way.
pub async fn serve(listener: TcpListener, store: Store, settings: Settings, stop: impl Future<Output = ()>) {
    // A socket that is bound always has an address.
    let address = listener.local_addr().map(|address| format!("http://{address}")).unwrap_or_default();
    let client_timeout = settings.client_timeout;
    let app = Arc::new(App::new(store, settings));
    let guard = axum::middleware::from_fn_with_state(Arc::clone(&app), crate::guard::guard);
    let router = crate::spec::routes().0.layer(guard).layer(DefaultBodyLimit::disable()).with_state(Arc::clone(&app));
    let connections = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let graceful = GracefulShutdown::new();
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(client_timeout).max_buf_size(MAX_HEAD_BYTES);

    log::listening(&address);
    let accept = async {
        let mut warned_at: Option<Instant> = None;
        loop {
            let socket = match listener.accept().await {
                Ok((socket, _)) => socket,
                Err(error) => {
                    if warned_at.is_none_or(|warned_at| warned_at.elapsed() >= WARNING_INTERVAL) {
                        tracing::warn!(%error, "cannot accept a connection");
                        warned_at = Some(Instant::now());
                    }
                    // The usual cause is a lack of file descriptors, which connections give back as they end.
                    tokio::time::sleep(Duration::from_millis(50)).await;
                    continue;
                }
            };
            let Ok(permit) = Arc::clone(&connections).try_acquire_owned() else {
                turn_away(socket);
                continue;
            };
            if let Err(error) = socket.set_nodelay(true) {
                tracing::debug!(%error, "cannot set TCP_NODELAY on a connection");
            }
            // This is what ends a subscriber that does not read.
            let mut socket = TimeoutWriter::new(socket);
            socket.set_timeout(Some(client_timeout));
            let connection =
                http.serve_connection(TokioIo::new(Box::pin(socket)), TowerToHyperService::new(router.clone()));
            let connection = graceful.watch(connection);
            tokio::spawn(async move {
                if let Err(error) = connection.await {
                    tracing::debug!(%error, "a connection ended abnormally");
                }
                drop(permit);
            });
        }
    };
    tokio::select! {
        () = accept => {}
        () = crate::schedule::run(&app) => {}
        () = stop => {}
    }
    drop(listener);
    app.is_stopping.send_replace(true);
    let all_answered = tokio::time::timeout(GRACE, graceful.shutdown()).await.is_ok();
    log::stopped(all_answered);
}
