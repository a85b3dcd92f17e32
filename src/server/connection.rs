//! Tells which version of HTTP a new caller speaks, and serves it in that.

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::timeout;
use tracing::debug;

use super::events::{Event, Events};
use super::socket::CallerSocket;
use super::{http1, http2};
use crate::lifecycle::DrainGuard;
use crate::net::Permit;
use crate::proxy::{self, Caller, Response};

pub(super) struct Accepted {
    pub(super) caller: Arc<Caller>,
    /// Changes when the service turns out to be gone.
    pub(super) outages: watch::Receiver<()>,
    pub(super) permit: Permit,
    pub(super) guard: DrainGuard,
}

pub(super) async fn serve(stream: TcpStream, accepted: Accepted) {
    let Accepted { caller, outages, permit, guard } = accepted;
    // The permit goes first, or a shutdown that the guard releases would count this as cut.
    let _held = (permit, guard);
    let settings = caller.shared.config.load().server;
    let mut socket = CallerSocket::new(stream, caller.clone(), settings.caller_timeout);
    let mut events = Events::new(&caller, socket.link.clone(), outages);

    let sent_away = async { while !matches!(events.next().await, Event::SendAway) {} };
    let speaks_http2 = tokio::select! {
        biased;
        first = timeout(settings.idle_timeout, socket.speaks_http2()) => first,
        () = sent_away => return,
    };
    match speaks_http2 {
        Ok(Ok(true)) => Box::pin(http2::serve(socket, &caller, events, &settings)).await,
        Ok(Ok(false)) => http1::serve(socket, &caller, events, &settings).await,
        Ok(Err(_)) | Err(_) => {}
    }
    debug!(requests = caller.requests_begun(), "a caller's connection has ended");
}

/// The proxy's stack as hyper calls it: through a shared reference, and with a future that can move.
pub(super) fn service(
    caller: &Arc<Caller>,
) -> impl Service<
    http::Request<Incoming>,
    Response = Response,
    Error = Infallible,
    Future = BoxFuture<'static, Result<Response, Infallible>>,
> + Send
+ Unpin
+ use<> {
    let stack = RefCell::new(proxy::stack(caller.clone()));
    service_fn(move |request| tower::Service::call(&mut *stack.borrow_mut(), request).boxed())
}
