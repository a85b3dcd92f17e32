//! Serves an HTTP/2 caller.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use hyper::server::conn::http2::Builder;
use hyper_util::rt::{CurrentSpanExecutor, TokioExecutor, TokioIo, TokioTimer};
use tokio::time::sleep;
use tracing::debug;

use super::events::{Event, Events};
use super::link::Link;
use super::service::service;
use super::socket::{CallerSocket, Reading};
use super::wiretap::Wiretap;
use crate::config::settings;
use crate::lifecycle::Phase;
use crate::net::{Backlog, CALLER_STREAM_WINDOW, CONNECTION_WINDOW, STREAM_SEND_BYTES, Throttle};
use crate::proxy::Caller;
use crate::telemetry::Closed;

/// A connection that was opened during the drain lives this long before its GOAWAY, so that its
/// caller does not reconnect in a loop.
const SHORTEST_LIFE: Duration = Duration::from_secs(1);
/// How often the idle connection to the service, and the caller's silence, are looked at.
const LOOK_INTERVAL: Duration = Duration::from_millis(500);
/// A caller that has been silent this long is pinged. Unlike servers, clients never mind that.
const PING_AFTER: Duration = Duration::from_secs(10);
/// It counts as frozen if it is still silent this long after a ping of the service's. That is how
/// long gRPC's servers wait by default.
const FROZEN_AFTER: Duration = Duration::from_secs(20);
/// gRPC servers also ping right behind a caller's data, to measure the connection.
const MEASURING_PING: Duration = Duration::from_secs(1);

pub(super) async fn serve(
    mut socket: CallerSocket,
    caller: &Arc<Caller>,
    mut events: Events,
    settings: &settings::Server,
) {
    let &settings::Server { head, max_streams, idle_timeout, stream_timeout, .. } = settings;
    let link = socket.link.clone();
    events.on(Event::SendAway, draining(caller.clone()));
    events.on(Event::Drop, frozen(caller.clone(), link.clone()));
    let (client, silent) = (caller.client.clone(), link.clone());
    events.on(Event::SendAway, async move { client.goaway().await });
    events.on(Event::SendAway, async move { silent.silence(idle_timeout).await });

    let backlog = caller.backlog.get_or_init(|| Backlog::new(caller.client.account()));
    let wiretap = Wiretap::new(caller.clone(), link.clone(), backlog.clone(), &socket.unread);
    socket.reading = Reading::Http2(wiretap);
    let connection = Builder::new(CurrentSpanExecutor::new(TokioExecutor::new()))
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_AFTER)
        .keep_alive_timeout(stream_timeout.max(idle_timeout))
        .max_concurrent_streams(max_streams)
        // Clients cancel calls in bulk, and frames cross resets. h2 would end the whole connection
        // for either. The throttle bounds what such streams can hold.
        .max_pending_accept_reset_streams(Throttle::MAX_STREAMS_PER_TURN)
        .max_local_error_reset_streams(None)
        .initial_stream_window_size(CALLER_STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(STREAM_SEND_BYTES)
        .max_header_list_size(head.bytes_u32())
        .serve_connection(TokioIo::new(socket), service(caller));
    let (mut connection, mut link) = (pin!(connection), Some(link));
    loop {
        let serving = poll_fn(|cx| {
            backlog.begin_turn();
            connection.as_mut().poll(cx)
        });
        // Events come first, so that a GOAWAY is written before the streams that it explains.
        let event = tokio::select! {
            biased;
            event = events.next() => event,
            ended = serving => return debug!(?ended, "an HTTP/2 caller has gone"),
        };
        match event {
            Event::MakeRoom if caller.idle_since().is_some() => {
                connection.as_mut().graceful_shutdown();
                // One turn writes the GOAWAY.
                return drop(connection.now_or_never());
            }
            // Streams that are open go on. A caller that ignores the GOAWAY is dropped in the end.
            Event::SendAway | Event::MakeRoom => {
                let (Some(link), caller) = (link.take(), caller.clone()) else { continue };
                connection.as_mut().graceful_shutdown();
                events.on(Event::Drop, async move {
                    link.silence(idle_timeout).await;
                    if caller.has_requests() {
                        link.silence(stream_timeout).await;
                    }
                });
            }
            // h2 reads up to the FIN by itself.
            Event::Closed => {}
            Event::Drop => return,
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

/// Ends when the service would have given the caller up, had its ping reached the caller. Until
/// then it looks after the caller's idle HTTP/2 connection to the service.
async fn frozen(caller: Arc<Caller>, link: Arc<Link>) {
    // Counting looks, and not time, leaves out any pause of sordino's own.
    let mut unanswered = Duration::ZERO;
    while unanswered < FROZEN_AFTER {
        sleep(LOOK_INTERVAL).await;
        caller.client.sweep_http2();
        let asked =
            caller.client.latest_ping().filter(|&at| at > link.last_read() + MEASURING_PING);
        unanswered = asked.map_or(Duration::ZERO, |_| unanswered + LOOK_INTERVAL);
    }
    caller.shared.telemetry.closed(Closed::Frozen);
}
