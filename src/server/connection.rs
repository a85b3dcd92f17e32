//! Serves one caller's connection, as HTTP/1 or HTTP/2, until it ends or the process drains.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::caller::{Caller, CallerSocket};
use crate::config::file::Limits;
use crate::lifecycle::Phase;
use crate::net::Share;
use crate::net::socket::Socket;
use crate::proxy::forward::{Forwarder, Session};
use crate::telemetry::{CallerError, Origin};

/// Once the port is closed, an idle connection has this long to send a request that may already
/// be on its way. That one is answered with `Connection: close`.
const LAST_CALL: Duration = Duration::from_millis(250);
/// A connection that sends nothing for this long during the drain is closed. Left open, it could
/// bring a request after the service has gone.
const DRAINING_GRACE: Duration = Duration::from_secs(5);
/// An HTTP/2 connection that was opened during the drain lives this long before its GOAWAY, so
/// that its caller does not reconnect in a loop.
const SHORTEST_HTTP2_LIFE: Duration = Duration::from_secs(1);
const MAX_STREAMS: u32 = 256;
/// How far hyper's buffers for one connection may grow, unless a head may be larger.
const BUFFER_BYTES: usize = 128 * 1024;

pub async fn serve(stream: TcpStream, peer: IpAddr, slot: Share, forwarder: Arc<Forwarder>) {
    let limits = forwarder.shared.config.load().file.limits.clone();
    let caller = Caller::new(peer);
    let socket = Socket::new(stream, limits.caller_timeout.0);
    let mut socket = CallerSocket::new(socket, caller.clone(), slot);
    let session = Session::new(forwarder, caller);

    let speaks_http2 = tokio::select! {
        biased;
        first = timeout(limits.idle_timeout.0, socket.speaks_http2()) => first,
        () = last_call(&session) => return,
    };
    match speaks_http2 {
        Ok(Ok(true)) => Box::pin(serve_http2(socket, &session, &limits)).await,
        Ok(Ok(false)) => serve_http1(socket, &session, &limits).await,
        Ok(Err(_)) | Err(_) => {}
    }
}

/// Ends when a shutdown should no longer wait for this connection to send a request.
async fn last_call(session: &Session) {
    let health = &session.forwarder.shared.health;
    health.reached(Phase::Draining).await;
    if timeout(DRAINING_GRACE, health.reached(Phase::Closing)).await.is_ok() {
        sleep(LAST_CALL).await;
    }
}

async fn serve_http1(socket: CallerSocket, session: &Arc<Session>, limits: &Limits) {
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.idle_timeout.0)
        .half_close(true)
        .auto_date_header(false)
        .max_headers(limits.max_headers)
        .max_header_size(limits.max_header_bytes.0)
        .max_buf_size(limits.max_header_bytes.0.max(BUFFER_BYTES))
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(session.stack()));

    let ended = tokio::select! {
        biased;
        ended = poll_fn(|cx| connection.poll_without_shutdown(cx)) => ended,
        () = last_call(session) => {
            std::pin::Pin::new(&mut connection).graceful_shutdown();
            poll_fn(|cx| connection.poll_without_shutdown(cx)).await
        }
    };
    let parts = connection.into_parts();
    let mut socket = parts.io.into_inner();
    match (ended, session.take_tunnel()) {
        (Ok(()), Some(tunnel)) => {
            let silence = session.caller.silence(limits.stream_timeout.0);
            return Box::pin(tunnel.run(socket, parts.read_buf, silence)).await;
        }
        (Ok(()), None) => {}
        // hyper has already answered these.
        (Err(error), _) if error.is_parse() => {
            let (error, status) = match error.is_parse_too_large() {
                true => (CallerError::HeadTooLarge, StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE),
                false => (CallerError::BadRequest, StatusCode::BAD_REQUEST),
            };
            let counters = &session.forwarder.shared.telemetry.counters;
            counters.caller_errors[error as usize].increment();
            counters.responses.count(status, None, Origin::Sordino);
        }
        (Err(_), _) => return,
    }
    if socket.shutdown().await.is_ok() {
        Box::pin(socket.linger()).await;
    }
}

async fn serve_http2(socket: CallerSocket, session: &Arc<Session>, limits: &Limits) {
    let (health, caller) = (&session.forwarder.shared.health, &session.caller);
    let connection = http2::Builder::new(TokioExecutor::new())
        .auto_date_header(false)
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(limits.max_header_bytes.0 as u32)
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(session.stack()));
    let mut connection = pin!(connection);

    let draining = async {
        if !health.is_serving() {
            let _ = timeout(SHORTEST_HTTP2_LIFE, last_call(session)).await;
        }
        health.reached(Phase::Draining).await;
    };
    tokio::select! {
        _ = &mut connection => return,
        () = draining => {}
        () = caller.silence(limits.idle_timeout.0) => {}
    }
    // Streams that are open go on. A caller that ignores the GOAWAY is dropped in the end.
    connection.as_mut().graceful_shutdown();
    let abandoned = async {
        caller.silence(limits.idle_timeout.0).await;
        if caller.has_requests() {
            caller.silence(limits.stream_timeout.0).await;
        }
    };
    tokio::select! {
        _ = &mut connection => {}
        () = abandoned => {}
    }
}
