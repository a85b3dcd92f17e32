//! The service stack, and the way of one request through it.

use std::any::Any;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version, request};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use parking_lot::Mutex;
use smallvec::smallvec;
use tower::{Service, ServiceBuilder};
use tower_http::catch_panic::{CatchPanic, CatchPanicLayer, ResponseForPanic};

use super::decision::{self, Read};
use super::failure::Failure;
use super::request_body::{FromCaller, RequestBody, Upload};
use super::response_body::{self, ResponseBody};
use super::{Shared, headers};
use crate::config::Config;
use crate::net::Share;
use crate::protocol::Protocol;
use crate::route::Pieces;
use crate::server::caller::{Caller, InFlight};
use crate::server::tunnel::Tunnel;
use crate::telemetry::{CallerError, Exchange, Fault, Origin};
use crate::upstream::{Client, FromService, Outgoing};

type Answer = Response<Either<ResponseBody, Full<Bytes>>>;

/// One worker's means of forwarding.
pub struct Forwarder {
    pub shared: Arc<Shared>,
    pub client: Client,
    /// The bytes of bodies that all workers hold.
    pub buffered: Arc<AtomicUsize>,
}

/// What the requests of one connection share.
pub struct Session {
    pub forwarder: Arc<Forwarder>,
    pub caller: Arc<Caller>,
    tunnel: Mutex<Option<Box<Tunnel>>>,
}

impl Session {
    pub fn new(forwarder: Arc<Forwarder>, caller: Arc<Caller>) -> Arc<Self> {
        Arc::new(Self { forwarder, caller, tunnel: Mutex::default() })
    }

    pub fn stack(self: &Arc<Self>) -> CatchPanic<Forward, OnPanic> {
        ServiceBuilder::new().layer(CatchPanicLayer::custom(OnPanic)).service(Forward(self.clone()))
    }

    /// The service's end, if the last response switched protocols.
    pub fn take_tunnel(&self) -> Option<Box<Tunnel>> {
        self.tunnel.lock().take()
    }

    /// Turns whatever happens to a request into a response.
    async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Answer, Infallible> {
        let shared = &self.forwarder.shared;
        let config = shared.config.load_full();
        let (mut head, body) = request.into_parts();
        let version = head.version;
        let mut request = Box::new(response_body::Request {
            exchange: Exchange::begin(
                shared.telemetry.clone(),
                config.clone(),
                &head,
                self.caller.address,
            ),
            upload: Upload::Abandoned,
            in_flight: InFlight::new(self.caller.clone()),
            is_http_10: version == Version::HTTP_10,
        });
        let response = self.forward(&config, &mut head, body, &mut request).await;

        // With part of the request unread, the connection may close after this response.
        let closes = request.upload.outcome() != Some(Ok(())) || !shared.health.is_serving();
        let mut response = match response {
            Ok(response) => {
                request.exchange.answered(response.status(), Origin::Service);
                let longest_pause = config.file.limits.stream_timeout.0;
                ResponseBody::wrap(response, longest_pause, request).map(Either::Left)
            }
            Err(failure) => own_response(failure, &mut request.exchange),
        };
        if closes && version != Version::HTTP_2 && !response.status().is_informational() {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            // Otherwise hyper adds `keep-alive` for an HTTP/1.0 caller that asked for it.
            *response.version_mut() = version;
        }
        Ok(response)
    }

    async fn forward(
        &self,
        config: &Arc<Config>,
        head: &mut request::Parts,
        body: Incoming,
        response_body::Request { exchange, upload, .. }: &mut response_body::Request,
    ) -> Result<Response<FromService>, Failure> {
        let is_decision =
            head.method == Method::POST && config.judge.paths.find(head.uri.path()).is_some();
        let upgrade = headers::take_from_caller(head, &self.caller.forwarded_for)?;
        let upgrade = upgrade.filter(|_| !is_decision);
        let upgrading = upgrade.map(|to| headers::ask_to_upgrade(&mut head.headers, to)).is_some();

        let (limits, is_grpc) =
            (&config.file.limits, Protocol::of(&head.headers) == Protocol::Grpc);
        let longest_pause = if is_grpc { limits.stream_timeout } else { limits.caller_timeout };
        let mut body = FromCaller::new(body, longest_pause.0);
        // Held until the service answers: until then, the body may be waiting to be written.
        let mut memory = Share::nothing_of(&self.forwarder.buffered);
        let mut request = {
            let read = match is_decision {
                true => Some(decision::read(config, &head.headers, &mut body, &mut memory).await?),
                false => None,
            };
            let mut verdict = None;
            let outgoing = match read {
                Some(Read::Whole(whole, trailers)) => {
                    *upload = Upload::Ended(Ok(()));
                    let (headers, mut pieces) = (&mut head.headers, smallvec![whole]);
                    verdict = decision::treat(
                        config,
                        headers,
                        &mut pieces,
                        trailers.as_deref(),
                        exchange,
                    )?;
                    RequestBody::whole(pieces, trailers)
                }
                Some(Read::Part(read, reason)) => {
                    exchange.uninspected(reason);
                    RequestBody::streaming(read, body, upload)
                }
                None => RequestBody::streaming(Pieces::new(), body, upload),
            };
            exchange.forwarding(&mut head.headers);
            Outgoing::new(config, head, outgoing, verdict.as_ref(), is_grpc)?
        };
        let response = tokio::select! {
            biased;
            response = self.forwarder.client.send(config, &mut request) => response,
            failure = upload.deadline(config.file.upstream.timeout.0) => Err(failure),
        };
        // When the caller's body fails, the service is not to blame for what follows.
        let mut response = response.map_err(|failure| match upload.outcome() {
            Some(Err(error)) => Failure::Body(error),
            _ => failure,
        })?;

        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let socket = match response.body_mut() {
                Either::Left(body) if upgrading => body.take_socket(),
                _ => None,
            };
            let unasked = || Failure::upstream(Fault::Protocol, "a 101 that nobody asked for");
            let (socket, greeting) = socket.ok_or_else(unasked)?;
            *self.tunnel.lock() = Some(Tunnel(socket, greeting).into());
        }
        headers::take_from_service(&mut response);
        Ok(response)
    }
}

fn own_response(failure: Failure, exchange: &mut Exchange) -> Answer {
    match &failure {
        Failure::Upstream(fault, cause) => exchange.failed(*fault, &**cause),
        Failure::Body(error) => exchange.failed_through_caller(*error),
        Failure::Refused(..) => exchange.failed_through_caller(CallerError::BadRequest),
        Failure::Rejected(_) => {}
    }
    let response = failure.into_response();
    exchange.answered(response.status(), Origin::Sordino);
    response.map(|problem| Either::Right(Full::new(problem)))
}

/// The innermost service of the stack.
#[derive(Clone)]
pub struct Forward(Arc<Session>);

impl Service<Request<Incoming>> for Forward {
    type Response = Answer;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Answer, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        Box::pin(self.0.clone().answer(request))
    }
}

/// The last resort, for a panic outside inspection. The panic hook has already reported it.
#[derive(Clone)]
pub struct OnPanic;

impl ResponseForPanic for OnPanic {
    type ResponseBody = Full<Bytes>;

    fn response_for_panic(&mut self, _: Box<dyn Any + Send>) -> Response<Full<Bytes>> {
        let failure = Failure::Refused(StatusCode::INTERNAL_SERVER_ERROR, "sordino has a bug.");
        failure.into_response().map(Full::new)
    }
}
