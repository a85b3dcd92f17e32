//! Serves an HTTP/2 caller.

use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::Poll;

use hyper::server::conn::http2::Builder;
use hyper_util::rt::{TokioIo, TokioTimer};
use tracing::{Instrument, debug};

use super::handle::Actions;
use super::service::service;
use super::socket::CallerSocket;
use super::state::{Action, Reason};
use super::times::PING_AFTER;
use crate::config::settings;
use crate::net::{CALLER_STREAM_WINDOW, CONNECTION_WINDOW, STREAM_SEND_BYTES, Throttle};
use crate::proxy::Caller;
use crate::telemetry::Closed;

/// Runs each stream as a task on the connection's own thread.
#[derive(Clone, Copy)]
struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, stream: F) {
        tokio::task::spawn_local(stream.in_current_span());
    }
}

pub async fn serve(
    mut socket: CallerSocket,
    caller: &Rc<Caller>,
    mut actions: Actions,
    settings: &settings::Server,
) {
    let backlog = caller.start_backlog();
    socket.expect_http2(backlog.clone());
    let connection = Builder::new(LocalExecutor)
        .timer(TokioTimer::new())
        .keep_alive_interval(PING_AFTER)
        .keep_alive_timeout(settings.stream_timeout.max(settings.idle_timeout))
        .max_concurrent_streams(settings.max_streams)
        // Clients cancel calls in bulk, and frames cross resets. h2 would end the whole connection
        // for either. The throttle bounds what such streams can hold.
        .max_pending_accept_reset_streams(Throttle::MAX_STREAMS_PER_TURN)
        .max_local_error_reset_streams(None)
        .initial_stream_window_size(CALLER_STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buf_size(STREAM_SEND_BYTES)
        .max_header_list_size(settings.head.bytes_u32())
        .serve_connection(TokioIo::new(socket), service(caller));
    let mut connection = pin!(connection);
    poll_fn(|cx| {
        loop {
            // Actions come first, so that a GOAWAY is written before the streams that it explains.
            let action = actions.poll_next(cx);
            match action {
                Poll::Ready(Action::SendAway(_)) => connection.as_mut().graceful_shutdown(),
                Poll::Ready(Action::Close(reason)) => {
                    if reason == Reason::Frozen {
                        caller.shared.telemetry.closed(Closed::Frozen);
                    }
                    return Poll::Ready(());
                }
                Poll::Ready(Action::Park | Action::PassOnClose | Action::Probe) | Poll::Pending => {
                }
            }
            backlog.begin_turn();
            if let Poll::Ready(ended) = connection.as_mut().poll(cx) {
                debug!(?ended, "an HTTP/2 caller has gone");
                return Poll::Ready(());
            }
            if action.is_pending() {
                return Poll::Pending;
            }
        }
    })
    .await;
}
