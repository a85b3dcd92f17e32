//! One worker's client of the service, in whichever protocol a request calls for.

pub mod dial;
mod http1;
mod http2;

use std::sync::Arc;

use http::header::UPGRADE;
use http::{Request, Response, request};
use http_body_util::Either;
use hyper::body::Incoming;

use crate::config::Config;
use crate::config::file::UpstreamProtocol;
use crate::proxy::failure::Failure;
use crate::proxy::headers;
use crate::proxy::request_body::RequestBody;
use crate::route::Annotations;
use http1::{Http1Body, Pool, Prepared};
use http2::Http2;

/// A response's body.
pub type FromService = Either<Http1Body, Incoming>;

/// A request that is ready to be sent, once.
pub enum Outgoing {
    Http1(Prepared),
    Http2(Option<Box<Request<RequestBody>>>),
}

impl Outgoing {
    /// Picks the protocol, and takes what it needs out of `head`. `verdict` adds its headers.
    pub fn new(
        config: &Config,
        head: &mut request::Parts,
        body: RequestBody,
        verdict: Option<&Annotations>,
        is_grpc: bool,
    ) -> Result<Self, Failure> {
        let http2 = match config.file.upstream.protocol {
            UpstreamProtocol::Http1 => is_grpc,
            UpstreamProtocol::Http2 => !head.headers.contains_key(UPGRADE),
        };
        if !http2 {
            headers::for_http1(head, &config.upstream.target.authority);
            return Ok(Self::Http1(Prepared::new(head, body, verdict)));
        }
        headers::for_http2(head, &config.upstream.target.authority)?;
        for (name, value) in verdict.into_iter().flatten() {
            head.headers
                .insert(*name, value.parse().expect("action names have no control characters"));
        }
        let head = std::mem::replace(head, Request::new(()).into_parts().0);
        Ok(Self::Http2(Some(Request::from_parts(head, body).into())))
    }
}

#[derive(Default)]
pub struct Client {
    pool: Arc<Pool>,
    http2: Http2,
}

impl Client {
    pub fn close_stale_connections(&self) {
        self.pool.sweep();
    }

    /// It sets no limit on the wait. The request is borrowed to keep the future small: every
    /// request allocates and copies it.
    pub async fn send(
        &self,
        config: &Arc<Config>,
        request: &mut Outgoing,
    ) -> Result<Response<FromService>, Failure> {
        Ok(match request {
            Outgoing::Http1(request) => {
                http1::send(&self.pool, config, request).await?.map(Either::Left)
            }
            Outgoing::Http2(request) => {
                let request = request.take().expect("a request is sent once");
                Box::pin(self.http2.send(config, *request)).await?.map(Either::Right)
            }
        })
    }
}
