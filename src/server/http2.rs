//! Serves an HTTP/2 caller.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::http2::Builder;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::sleep;
use tracing::debug;

use super::connection::service;
use super::events::{Event, Events};
use super::socket::{CallerSocket, Reading};
use crate::config::settings;
use crate::lifecycle::Phase;
use crate::net::{CONNECTION_WINDOW, MAX_STREAMS, STREAM_SEND_BYTES, STREAM_WINDOW, Throttle};
use crate::proxy::Caller;

/// A connection that was opened during the drain lives this long before its GOAWAY, so that its
/// caller does not reconnect in a loop.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// How often the idle connections to the service are looked at.
const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

pub(super) async fn serve(
    mut socket: CallerSocket,
    caller: &Arc<Caller>,
    mut events: Events,
    &settings::Server { head, idle_timeout, stream_timeout, .. }: &settings::Server,
) {
    let link = socket.link.clone();
    events.on(Event::SendAway, draining(caller.clone()));
    events.on(Event::Abandoned, sweep(caller.clone()));
    let silent = link.clone();
    events.on(Event::SendAway, async move { silent.silence(idle_timeout).await });

    let throttle = Throttle::new(caller.shared.memory.clone(), caller.backlog.clone());
    socket.reading = Reading::Http2(throttle);
    let connection = Builder::new(TokioExecutor::new())
        .max_concurrent_streams(MAX_STREAMS)
        .initial_stream_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(STREAM_SEND_BYTES)
        .max_header_list_size(head.bytes_u32())
        .serve_connection(TokioIo::new(socket), service(caller));
    let (mut connection, mut link) = (pin!(connection), Some(link));
    loop {
        let event = tokio::select! {
            biased;
            ended = &mut connection => return debug!(?ended, "an HTTP/2 caller has gone"),
            event = events.next() => event,
        };
        match event {
            // Streams that are open go on. A caller that ignores the GOAWAY is dropped in the end.
            Event::SendAway => {
                let (Some(link), caller) = (link.take(), caller.clone()) else { continue };
                connection.as_mut().graceful_shutdown();
                events.on(Event::Abandoned, async move {
                    link.silence(idle_timeout).await;
                    if caller.has_requests() {
                        link.silence(stream_timeout).await;
                    }
                });
            }
            // h2 reads up to the FIN by itself.
            Event::Closed => {}
            Event::Reset | Event::Abandoned => return,
        }
    }
}

async fn draining(caller: Arc<Caller>) {
    let lifecycle = &caller.shared.lifecycle;
    if !lifecycle.is_serving() {
        sleep(SHORTEST_LIFE).await;
    }
    lifecycle.reached(Phase::Draining).await;
}

/// It never ends.
async fn sweep(caller: Arc<Caller>) {
    loop {
        sleep(SWEEP_INTERVAL).await;
        caller.client.sweep();
    }
}
