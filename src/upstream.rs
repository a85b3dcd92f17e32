//! The service's side: a tower `Service` that sends a request over HTTP/1.1 or HTTP/2.
//!
//! Each caller's connection has a [`Client`] of its own, and so its own connections to the service.
//! A shared connection would carry one caller's trouble to the next: an HTTP/1.1 server may close
//! it after an error in an earlier request, and HTTP/2 has one window and one stream limit for it.
//!
//! A request is sent again only if the service cannot have processed it, or if its method is safe.

mod dial;
mod error;
mod head;
pub mod http1;
mod http2;
mod request;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::header::UPGRADE;
use http_body_util::Either;

pub use dial::{Descriptors, Dialer, Outages};
pub use error::{Error, ErrorKind};
pub use http1::Tunnel;
pub use request::{Request, RequestBody, Unread};

use crate::config::file::UpstreamProtocol;
use crate::config::settings;
use crate::net::Permit;

pub type ResponseBody = Either<http1::ResponseBody, http2::ResponseBody>;
pub type Response = http::Response<ResponseBody>;

/// One caller's connections to the service.
#[derive(Clone)]
pub struct Client(Arc<Connections>);

struct Connections {
    dialer: Arc<Dialer>,
    /// The descriptor that was set aside when the caller was accepted. While a connection uses it,
    /// that connection holds a clone.
    descriptor: Arc<Permit>,
    http1: http1::Pool,
    http2: http2::Current,
    caller_has_closed: AtomicBool,
}

impl Client {
    pub fn new(dialer: Arc<Dialer>, descriptor: Permit) -> Self {
        Self(Arc::new(Connections {
            dialer,
            descriptor: descriptor.into(),
            http1: http1::Pool::default(),
            http2: http2::Current::default(),
            caller_has_closed: AtomicBool::new(false),
        }))
    }

    /// Has the HTTP/1.1 request in flight followed by a FIN, as the caller has followed its own.
    /// The service then decides whether to go on, as it would on a direct connection.
    pub fn pass_on_close(&self) {
        self.0.caller_has_closed.store(true, Relaxed);
    }

    /// Closes the connections that have been idle too long, and says whether any is left.
    pub fn sweep(&self) -> bool {
        self.0.http1.sweep(&self.0.dialer) | self.0.http2.sweep()
    }

    /// Closes the idle connections now, although the client lives on.
    pub fn close_idle(&self) {
        self.0.http1.clear();
        self.0.http2.clear();
    }

    fn pool(&self, settings: &settings::Upstream) -> &http1::Pool {
        if settings.share_connections { &self.0.dialer.shared_pool } else { &self.0.http1 }
    }

    async fn dial(&self, settings: &settings::Upstream) -> Result<dial::Dialed, Error> {
        let Connections { dialer, descriptor, .. } = &*self.0;
        let descriptor = match Arc::strong_count(descriptor) {
            1 => descriptor.clone(),
            _ => dialer.extra_descriptor()?.into(),
        };
        Ok((dialer.connect(settings).await?, descriptor))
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
        match over_http2 {
            false => http1::send(client, request).map_ok(|it| it.map(Either::Left)).boxed(),
            true => http2::send(client, request).map_ok(|it| it.map(Either::Right)).boxed(),
        }
    }
}
