//! Tells which version of HTTP a new caller speaks, and serves it in that.

use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::time::timeout;
use tracing::{Instrument, debug, debug_span, field};

use super::callers::{Entry, Registration};
use super::events::{Event, Events};
use super::socket::CallerSocket;
use super::{http1, http2};
use crate::lifecycle::DrainGuard;
use crate::net::Permit;
use crate::proxy::Caller;

pub(super) struct Accepted {
    pub(super) caller: Arc<Caller>,
    pub(super) permit: Permit,
    pub(super) registration: Registration,
    pub(super) guard: DrainGuard,
}

pub(super) async fn serve(stream: TcpStream, accepted: Accepted) {
    let span = debug_span!("connection", peer = stream.peer_addr().ok().map(field::display));
    let Accepted { caller, registration, .. } = &accepted;
    serve_caller(stream, caller, &registration.entry).instrument(span.clone()).await;
    debug!(parent: &span, requests = caller.requests_begun(), "a caller's connection has ended");
    // In this order, whoever waits for the registration's end finds the permits free, and a
    // shutdown that the guard releases does not count this connection as cut.
    let Accepted { caller, permit, registration, guard } = accepted;
    drop((caller, permit, registration, guard));
}

async fn serve_caller(stream: TcpStream, caller: &Arc<Caller>, entry: &Arc<Entry>) {
    let settings = caller.shared.config.load().server;
    let mut socket = CallerSocket::new(stream, caller.clone(), settings.caller_timeout);
    let mut events = Events::new(caller, socket.link.clone(), entry.clone());

    let sent_away = async { while matches!(events.next().await, Event::Closed) {} };
    let speaks_http2 = tokio::select! {
        biased;
        first = timeout(settings.idle_timeout, socket.speaks_http2(settings.caller_timeout)) => first,
        () = sent_away => return,
    };
    match speaks_http2 {
        Ok(Ok(true)) => Box::pin(http2::serve(socket, caller, events, &settings)).await,
        Ok(Ok(false)) => http1::serve(socket, caller, events, &settings).await,
        Ok(Err(_)) | Err(_) => {}
    }
}
