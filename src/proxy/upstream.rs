//! One worker's client of the service, in whichever protocol a request calls for.

use std::sync::Arc;

use http::header::UPGRADE;
use http::{Request, Response, Version, request};
use http_body_util::Either;
use hyper::body::Incoming;

use super::failure::Failure;
use super::headers;
use super::http1::{self, Http1Body, Pool};
use super::http2::Http2;
use super::request_body::RequestBody;
use crate::config::Config;
use crate::config::file::UpstreamProtocol;

/// A response's body.
pub(super) type FromService = Either<Http1Body, Incoming>;

#[derive(Default)]
pub struct Client {
    pool: Arc<Pool>,
    http2: Http2,
}

impl Client {
    pub(super) fn close_stale_connections(&self) {
        self.pool.sweep();
    }

    /// Picks the protocol, and makes the head fit it.
    pub fn prepare(
        config: &Config,
        head: &mut request::Parts,
        is_grpc: bool,
    ) -> Result<(), Failure> {
        let http2 = match config.file.upstream.protocol {
            UpstreamProtocol::Http1 => is_grpc,
            UpstreamProtocol::Http2 => !head.headers.contains_key(UPGRADE),
        };
        if http2 {
            return headers::for_http2(head, &config.upstream.authority);
        }
        headers::for_http1(head, &config.upstream.authority);
        Ok(())
    }

    /// Sends a request whose head [`Client::prepare`] has seen. It sets no limit on the wait.
    pub async fn send(
        &self,
        config: &Arc<Config>,
        request: Request<RequestBody>,
    ) -> Result<Response<FromService>, Failure> {
        Ok(if request.version() == Version::HTTP_2 {
            Box::pin(self.http2.send(config, request)).await?.map(Either::Right)
        } else {
            http1::send(&self.pool, config, request).await?.map(Either::Left)
        })
    }
}
