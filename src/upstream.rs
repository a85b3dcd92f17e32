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
mod notice;
mod probe;
mod request;
mod response;
mod sender;
mod source;
mod version;

use std::cell::Cell;
use std::net::Ipv4Addr;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::header::UPGRADE;
use http_body_util::Either;

pub use dial::{Descriptors, Dialer};
pub use error::{Error, ErrorKind};
pub use http1::Tunnel;
pub use liveness::Liveness;
pub use notice::{Notice, Version};
pub use probe::Prober;
pub use request::{MoreHeaders, Pieces, Request, RequestBody, Unread};
pub use response::{Response, ResponseBody};
pub use sender::{Answer, Sender};
pub use source::{Origin, ServiceView, is_localhost};

use crate::config::file::UpstreamProtocol;
use crate::config::{Address, settings};
use crate::net::{Account, Permit, Socket};
use notice::{ConnectionGuard, OnNotice};
use source::Endpoints;

/// Makes the clients of one thread.
#[derive(Clone)]
pub struct ClientFactory {
    dialer: Arc<Dialer>,
    /// Used only with `upstream.share_connections`.
    shared_pool: Rc<http1::Pool>,
}

impl ClientFactory {
    pub fn new(dialer: Arc<Dialer>) -> Self {
        Self { dialer, shared_pool: Rc::default() }
    }

    /// `descriptor` covers the client's first connection.
    pub fn client(
        &self,
        origin: Origin,
        descriptor: Permit,
        on_notice: impl Fn(Notice) + 'static,
    ) -> Client {
        Client(Rc::new(Connections {
            dialer: self.dialer.clone(),
            origin,
            account: Account::new(self.dialer.memory.clone()),
            descriptor: Rc::new(descriptor),
            on_notice: Rc::new(on_notice),
            http1: http1::Pool::default(),
            shared_pool: self.shared_pool.clone(),
            http2: http2::Current::default(),
            caller_has_closed: Cell::new(false),
        }))
    }

    /// Closes the shared pool's connections as they expire. It never ends.
    pub async fn tend(&self) {
        self.shared_pool.tend(&self.dialer.keep_alive, &self.dialer.liveness).await;
    }

    /// Shared connections are sordino's own, and would keep a stopping service waiting.
    pub fn close_shared(&self) {
        self.shared_pool.clear();
    }
}

/// One caller's connections to the service.
#[derive(Clone)]
pub struct Client(Rc<Connections>);

struct Connections {
    dialer: Arc<Dialer>,
    origin: Origin,
    account: Arc<Account>,
    /// The descriptor that was set aside when the caller was accepted. While a connection uses it,
    /// that connection holds a clone.
    descriptor: Rc<Permit>,
    on_notice: OnNotice,
    http1: http1::Pool,
    shared_pool: Rc<http1::Pool>,
    http2: http2::Current,
    caller_has_closed: Cell<bool>,
}

impl Client {
    /// What this caller holds, on both sides.
    pub fn account(&self) -> &Arc<Account> {
        &self.0.account
    }

    /// Has the HTTP/1.1 request in flight followed by a FIN, as the caller has followed its own.
    /// The service then decides whether to go on, as it would on a direct connection.
    pub fn pass_on_close(&self) {
        self.0.caller_has_closed.set(true);
    }

    /// What the service sees of this caller.
    pub fn service_view(&self, settings: &settings::Upstream) -> ServiceView {
        let Address::Tcp { host, .. } = &settings.target.address else {
            return ServiceView { peer: None, hides_remote_callers: true };
        };
        // For a moment after a reload, the known route may be that of the earlier service. While
        // nothing is known, the service is taken to be where callers gain most.
        let localhost = Ipv4Addr::LOCALHOST.into();
        let mut route = self
            .0
            .dialer
            .liveness
            .endpoints()
            .unwrap_or(Endpoints { service: localhost, own: localhost });
        route.service = host.parse().unwrap_or(route.service);
        self.0.origin.view(settings.source, route)
    }

    /// Closes idle HTTP/1.1 connections as their time runs out, or the service closes them. It
    /// never ends.
    pub async fn tend(&self) {
        let Connections { http1, dialer, .. } = &*self.0;
        http1.tend(&dialer.keep_alive, &dialer.liveness).await;
    }

    /// Closes the idle connections now, although the client lives on.
    pub fn close_idle(&self) {
        self.0.http1.clear();
        self.0.http2.clear();
    }

    fn pool(&self, settings: &settings::Upstream) -> &http1::Pool {
        if settings.share_connections { &self.0.shared_pool } else { &self.0.http1 }
    }

    /// The service has announced the end of a connection, so its caller is told to reconnect too.
    fn pass_on_closing(&self, settings: &settings::Upstream, version: Version) {
        // A service that is shutting down has closed its port first.
        self.0.dialer.liveness.ask_for_a_probe();
        if !settings.share_connections {
            (self.0.on_notice)(Notice::Closing(version));
        }
    }

    fn send(
        self,
        request: Box<Request>,
        over_http2: bool,
    ) -> LocalBoxFuture<'static, Result<Response, Error>> {
        if over_http2 {
            let wrap = |body| ResponseBody::new(Either::Right(body));
            http2::send(self, request).map_ok(move |response| response.map(wrap)).boxed_local()
        } else {
            let wrap = |body| ResponseBody::new(Either::Left(body));
            http1::send(self, request).map_ok(move |response| response.map(wrap)).boxed_local()
        }
    }

    /// `version` is what the caller's requests will use the connection for, if they will.
    async fn dial(
        &self,
        settings: &settings::Upstream,
        version: Option<Version>,
    ) -> Result<(Socket, ConnectionGuard), Error> {
        let Connections { dialer, descriptor, origin, on_notice, .. } = &*self.0;
        let is_free = Rc::strong_count(descriptor) == 1;
        let descriptor =
            if is_free { descriptor.clone() } else { dialer.extra_descriptor()?.into() };
        let mut socket = dialer.connect(settings, *origin).await?;
        socket.outflow.account = Some(self.account().clone());
        let guard = match version {
            Some(version) if !settings.share_connections => {
                ConnectionGuard::of_a_caller(descriptor, version, on_notice.clone())
            }
            _ => ConnectionGuard::of_no_caller(descriptor),
        };
        Ok((socket, guard))
    }
}

/// It sets no limit on the wait for a response.
impl tower::Service<Box<Request>> for &Client {
    type Response = Response;
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Response, Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Box<Request>) -> Self::Future {
        let settings = &request.settings;
        let over_http2 = match settings.protocol {
            UpstreamProtocol::Http2 => Some(!request.head.headers.contains_key(UPGRADE)),
            UpstreamProtocol::Auto
                if request.head.version == http::Version::HTTP_2 && !request.needs_http2 =>
            {
                self.0.dialer.version.speaks_http2()
            }
            UpstreamProtocol::Auto | UpstreamProtocol::Http1 => Some(request.needs_http2),
        };
        let client = Client::clone(self);
        match over_http2 {
            Some(over_http2) => client.send(request, over_http2),
            None => Box::pin(async move {
                let over_http2 =
                    client.0.dialer.version.find_out(&client, &request.settings).await?;
                client.send(request, over_http2).await
            }),
        }
    }
}
