//! The service's side: a tower `Service` that sends a request over HTTP/1.1 or HTTP/2.
//!
//! Each caller's connection has a [`Client`] of its own, and so its own connections to the service.
//! A shared connection would carry one caller's trouble to the next: an HTTP/1.1 server may close
//! it after an error in an earlier request, and HTTP/2 has one window and one stream limit for it.
//! What the service says about a connection is kept for the caller's side to pass on.
//!
//! A request is sent again only if the service cannot have processed it, or if its method is safe.

mod dial;
mod error;
mod head;
pub mod http1;
mod http2;
mod keep_alive;
mod listener;
mod liveness;
mod probe;
mod request;
mod response;
mod sender;
mod source;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Instant;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::header::UPGRADE;
use http_body_util::Either;
use parking_lot::Mutex;
use tokio::sync::Notify;

pub use dial::{Descriptors, Dialer};
pub use error::{Error, ErrorKind};
pub use http1::Tunnel;
pub use liveness::Liveness;
pub use probe::Prober;
pub use request::{Request, RequestBody, Unread};
pub use response::{Response, ResponseBody};
pub use sender::{Answer, Sender};
pub use source::{Origin, is_localhost};

use crate::config::file::UpstreamProtocol;
use crate::config::{Address, settings};
use crate::net::{Account, Permit, Socket};

/// One caller's connections to the service.
#[derive(Clone)]
pub struct Client(Arc<Connections>);

struct Connections {
    dialer: Arc<Dialer>,
    origin: Origin,
    account: Arc<Account>,
    /// The descriptor that was set aside when the caller was accepted. While a connection uses it,
    /// that connection holds a clone.
    descriptor: Arc<Permit>,
    http1: http1::Pool,
    http2: http2::Current,
    caller_has_closed: AtomicBool,
    /// The service has sent `Connection: close` or a GOAWAY.
    is_dismissed: AtomicBool,
    goaway: Notify,
    latest_ping: Mutex<Option<Instant>>,
}

impl Client {
    pub fn new(dialer: Arc<Dialer>, origin: Origin, descriptor: Permit) -> Self {
        Self(Arc::new(Connections {
            account: Account::new(dialer.memory.clone()),
            dialer,
            origin,
            descriptor: descriptor.into(),
            http1: http1::Pool::default(),
            http2: http2::Current::default(),
            caller_has_closed: AtomicBool::new(false),
            is_dismissed: AtomicBool::new(false),
            goaway: Notify::new(),
            latest_ping: Mutex::default(),
        }))
    }

    /// What this caller holds, on both sides.
    pub fn account(&self) -> &Arc<Account> {
        &self.0.account
    }

    /// Has the HTTP/1.1 request in flight followed by a FIN, as the caller has followed its own.
    /// The service then decides whether to go on, as it would on a direct connection.
    pub fn pass_on_close(&self) {
        self.0.caller_has_closed.store(true, Relaxed);
    }

    /// Whether the service has asked this caller to connect anew, in either version of HTTP.
    pub fn is_dismissed(&self) -> bool {
        self.0.is_dismissed.load(Relaxed)
    }

    /// Ends once the service has sent this caller a GOAWAY.
    pub async fn goaway(&self) {
        self.0.goaway.notified().await;
    }

    /// When the service last asked whether this caller is alive. h2 has answered in its place.
    pub fn latest_ping(&self) -> Option<Instant> {
        *self.0.latest_ping.lock()
    }

    /// Whether the service would take a stranger in this caller's place for one on its own host.
    pub fn passes_for_localhost(&self, settings: &settings::Upstream) -> bool {
        let Address::Tcp { host, .. } = &settings.target.address else { return true };
        let service = host.parse().ok().or_else(|| self.0.dialer.liveness.address());
        service.is_some_and(|service| self.0.origin.passes_for_localhost(settings.source, service))
    }

    /// Closes idle HTTP/1.1 connections as their time runs out, or the service closes them. It
    /// never ends.
    pub async fn tend_http1(&self) {
        let Connections { http1, dialer, .. } = &*self.0;
        http1.tend(&dialer.keep_alive, &dialer.liveness).await;
    }

    /// Closes the HTTP/2 connection if it has been idle too long, and says whether that may still
    /// be necessary later.
    pub fn sweep_http2(&self) -> bool {
        self.0.http2.sweep()
    }

    /// Closes the idle connections now, although the client lives on.
    pub fn close_idle(&self) {
        self.0.http1.clear();
        self.0.http2.clear();
    }

    fn pool(&self, settings: &settings::Upstream) -> &http1::Pool {
        if settings.share_connections { &self.0.dialer.shared_pool } else { &self.0.http1 }
    }

    /// The service has announced the end of a connection. Says whether that is this caller's own.
    fn dismiss(&self, settings: &settings::Upstream) -> bool {
        // A service that is shutting down has closed its port first.
        self.0.dialer.liveness.doubt();
        self.0.is_dismissed.fetch_or(!settings.share_connections, Relaxed);
        !settings.share_connections
    }

    /// A new connection, and the permit for its descriptor.
    async fn dial(&self, settings: &settings::Upstream) -> Result<(Socket, Arc<Permit>), Error> {
        let Connections { dialer, descriptor, origin, .. } = &*self.0;
        let descriptor = match Arc::strong_count(descriptor) {
            1 => descriptor.clone(),
            _ => dialer.extra_descriptor()?.into(),
        };
        let mut socket = dialer.connect(settings, *origin).await?;
        socket.outflow.account = Some(self.account().clone());
        Ok((socket, descriptor))
    }
}

/// It sets no limit on the wait for a response.
impl tower::Service<Box<Request>> for &Client {
    type Response = Response;
    type Error = Error;
    type Future = BoxFuture<'static, Result<Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Box<Request>) -> Self::Future {
        let over_http2 = match request.settings.protocol {
            UpstreamProtocol::Http1 => request.needs_http2,
            UpstreamProtocol::Http2 => !request.head.headers.contains_key(UPGRADE),
        };
        let client = Client::clone(self);
        if over_http2 {
            let wrap = |body| ResponseBody::new(Either::Right(body));
            http2::send(client, request).map_ok(move |response| response.map(wrap)).boxed()
        } else {
            let wrap = |body| ResponseBody::new(Either::Left(body));
            http1::send(client, request).map_ok(move |response| response.map(wrap)).boxed()
        }
    }
}
