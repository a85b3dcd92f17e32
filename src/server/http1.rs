//! Serves an HTTP/1 caller.
//!
//! hyper keeps a connection's buffers at their largest size for as long as it has the connection.
//! So an idle connection is parked: it is taken out of hyper, and handed to a new instance when its
//! next request comes.

use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Poll, ready};

use hyper::server::conn::http1::Builder;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tracing::debug;

use super::handle::{Actions, Handle};
use super::linger::linger;
use super::service::service;
use super::socket::CallerSocket;
use super::state::{Action, Event};
use super::times::{LINGER_QUIET, LINGER_QUIET_WHILE_SENDING};
use crate::config::settings;
use crate::net::Pressure;
use crate::proxy::{Caller, Closing, Error};
use crate::telemetry::CallerFault;
use crate::upstream::Tunnel;

/// How far hyper's buffers for one connection may grow, unless a head may be larger.
const BUFFER_BYTES: usize = 128 * 1024;

/// Why hyper no longer has the connection.
enum Stop {
    Parked,
    Ended(hyper::Result<()>),
    /// It is to be closed at once.
    Closed,
}

/// The large futures are boxed, so that a parked connection does not hold their memory.
pub async fn serve(
    mut socket: CallerSocket,
    caller: &Rc<Caller>,
    handle: &Handle,
    mut actions: Actions,
    settings: &settings::Server,
) {
    socket.expect_http1();
    let ended = loop {
        match Box::pin(serve_until_parked(&mut socket, caller, handle, &mut actions, settings))
            .await
        {
            Stop::Parked => {}
            Stop::Ended(ended) => break ended,
            Stop::Closed => return,
        }
        handle.tell(Event::Parked { has_unread: socket.has_unread() });
        tokio::select! {
            biased;
            () = socket.readable() => handle.tell(Event::Unparked),
            () = actions.closed() => return,
        }
    };
    caller.client.close_idle();
    if let Some(service) = caller.take_tunnel()
        && ended.is_ok()
    {
        handle.tell(Event::Upgraded);
        tokio::select! {
            _ = Box::pin(tunnel(socket, *service)) => {}
            () = actions.closed() => {}
        }
    } else {
        Box::pin(finish(socket, caller, handle, ended)).await;
    }
}

async fn serve_until_parked(
    socket: &mut CallerSocket,
    caller: &Rc<Caller>,
    handle: &Handle,
    actions: &mut Actions,
    settings: &settings::Server,
) -> Stop {
    let stream = socket.stream();
    let mut connection = Builder::new()
        .header_read_timeout(None)
        .half_close(true)
        .max_headers(settings.head.lines)
        .max_header_size(settings.head.bytes)
        .max_buf_size(settings.head.bytes.max(BUFFER_BYTES))
        .serve_connection(TokioIo::new(socket), service(caller));
    let stop = poll_fn(|cx| {
        loop {
            // hyper comes first, so that a request that has just arrived is still served.
            if let Poll::Ready(ended) = connection.poll_without_shutdown(cx) {
                return Poll::Ready(Stop::Ended(ended));
            }
            if handle.state().may_park() && caller.shared.memory.pressure() >= Pressure::Short {
                return Poll::Ready(Stop::Parked);
            }
            match ready!(actions.poll_next(cx)) {
                Action::Park => return Poll::Ready(Stop::Parked),
                Action::PassOnClose => caller.client.pass_on_close(),
                Action::Probe => {
                    if stream.write_ahead() {
                        handle.tell(Event::Probed);
                    }
                }
                Action::SendAway(_) => Pin::new(&mut connection).graceful_shutdown(),
                Action::Close(_) => return Poll::Ready(Stop::Closed),
            }
        }
    })
    .await;
    let parts = connection.into_parts();
    parts.io.into_inner().put_back(&parts.read_buf);
    stop
}

/// After a 101, bytes are copied both ways unread: WebSockets and other upgrades.
async fn tunnel(mut caller: CallerSocket, mut service: Tunnel) -> std::io::Result<()> {
    caller.expect_bytes();
    caller.write_all(&service.greeting).await?;
    copy_bidirectional(&mut caller, &mut service.socket).await?;
    Ok(())
}

async fn finish(
    mut socket: CallerSocket,
    caller: &Caller,
    handle: &Handle,
    ended: hyper::Result<()>,
) {
    let telemetry = &caller.shared.telemetry;
    let is_between_responses = handle.state().is_idle();
    let is_sending = ended.is_err() || handle.state().closing() >= Some(Closing::WithRequestUnread);
    handle.tell(Event::Ended);
    if socket.has_refused_a_head() && is_between_responses {
        let error = Error::out_of_memory();
        error.report_alone(telemetry);
        let _ = socket.write_all(error.refusal.to_closing_http1().as_bytes()).await;
    } else if let Err(error) = ended {
        // hyper has already answered a head that it could not parse.
        if error.is_parse_too_large() {
            telemetry.bad_head(CallerFault::HeadTooLarge);
        } else if error.is_parse() {
            telemetry.bad_head(CallerFault::BadRequest);
        } else {
            debug!(%error, "a caller's connection has failed");
            return;
        }
    }
    socket.discard_unread();
    if !socket.is_at_end() && socket.shutdown().await.is_ok() {
        let quiet = if is_sending { LINGER_QUIET_WHILE_SENDING } else { LINGER_QUIET };
        linger(socket.stream().socket(), quiet).await;
    }
}
