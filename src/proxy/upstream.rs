//! Sends a request to the service.
//!
//! A request is sent again only if the service cannot have acted on it: it was never written, or
//! HTTP/2 refused it, or its method is safe.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode, Version};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

use super::failure::Failure;
use super::headers;
use super::pool::{Connection, Lease, Pool};
use super::request_body::RequestBody;
use super::response_body::FromService;
use super::socket::Socket;
use crate::config::file::{Limits, UpstreamProtocol};
use crate::config::{Config, UpstreamAddress};
use crate::policy::is_grpc;
use crate::telemetry::Fault;

const HTTP2_ATTEMPTS: u32 = 3;

/// hyper's largest buffer for one connection. A head has to fit in it.
pub(super) fn buffer_size(limits: &Limits) -> usize {
    limits.max_header_bytes.0.max(128 * 1024)
}

/// One worker's connections to the service.
#[derive(Default)]
pub struct Client {
    pool: Arc<Pool>,
    http2: tokio::sync::Mutex<Option<(http2::SendRequest<RequestBody>, Arc<Config>)>>,
}

impl Client {
    pub(super) fn close_expired(&self) {
        self.pool.close_expired();
    }

    /// Picks the protocol, and makes the head fit it and the body.
    pub fn prepare(
        config: &Config,
        request: Request<RequestBody>,
    ) -> Result<Request<RequestBody>, Failure> {
        let (mut head, body) = request.into_parts();
        let http2 = match config.file.upstream.protocol {
            UpstreamProtocol::Http1 => is_grpc(&head.headers),
            UpstreamProtocol::Http2 => !head.headers.contains_key(http::header::UPGRADE),
        };
        if http2 {
            headers::for_http2(&mut head, &config.upstream.authority)?;
        } else {
            headers::for_http1(&mut head, &config.upstream.authority);
        }
        body.frame(&mut head);
        Ok(Request::from_parts(head, body))
    }

    /// Sends a request that [`Client::prepare`] has seen. It sets no limit on the wait.
    pub async fn send(
        &self,
        config: &Arc<Config>,
        mut request: Request<RequestBody>,
    ) -> Result<Response<FromService>, Failure> {
        if request.version() == Version::HTTP_2 {
            return Box::pin(self.send_http2(config, request)).await;
        }
        let mut idle = self.pool.take(config);
        loop {
            let reused = idle.is_some();
            let mut connection = match idle {
                Some(connection) => connection,
                None => Box::pin(connect_http1(config)).await?,
            };
            let copy = (reused && request.method().is_safe()).then(|| copy(&request)).flatten();
            let mut error = match connection.sender.try_send_request(request).await {
                Ok(response) => {
                    // uvicorn closes the connection after an unhandled error, and does not say so.
                    let reusable = response.status() != StatusCode::INTERNAL_SERVER_ERROR;
                    let lease = Lease { connection, pool: reusable.then(|| self.pool.clone()) };
                    return Ok(response.map(|body| FromService::new(body, Some(lease))));
                }
                Err(error) => error,
            };
            request = match (error.take_message(), copy) {
                (Some(unsent), _) if reused => unsent,
                (None, Some(copy)) if fault_of(error.error()) == Fault::Closed => *copy,
                _ => return Err(failure(error.into_error())),
            };
            idle = None;
        }
    }

    async fn send_http2(
        &self,
        config: &Arc<Config>,
        mut request: Request<RequestBody>,
    ) -> Result<Response<FromService>, Failure> {
        let mut attempts = 0;
        loop {
            attempts += 1;
            let copy = copy(&request);
            let mut sender = self.http2_sender(config, attempts > 1).await?;
            let mut error = match sender.try_send_request(request).await {
                Ok(response) => return Ok(response.map(|body| FromService::new(body, None))),
                Err(error) => error,
            };
            let copy = copy.filter(|_| was_refused(error.error())).map(|copy| *copy);
            match error.take_message().or(copy) {
                Some(again) if attempts < HTTP2_ATTEMPTS => request = again,
                _ => return Err(failure(error.into_error())),
            }
        }
    }

    /// `suspect` means that the current connection has just turned a request away.
    async fn http2_sender(
        &self,
        config: &Arc<Config>,
        suspect: bool,
    ) -> Result<http2::SendRequest<RequestBody>, Failure> {
        let mut current = self.http2.lock().await;
        if let Some((sender, made_for)) = &*current
            && !(suspect || sender.is_closed())
            && Arc::ptr_eq(made_for, config)
        {
            return Ok(sender.clone());
        }
        let max_head = u32::try_from(config.file.limits.max_header_bytes.0).unwrap_or(u32::MAX);
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let handshake = builder.max_header_list_size(max_head).handshake(connect(config).await?);
        let (sender, connection) = handshake.await.map_err(failure)?;
        tokio::spawn(connection);
        *current = Some((sender.clone(), config.clone()));
        Ok(sender)
    }
}

async fn connect_http1(config: &Arc<Config>) -> Result<Connection, Failure> {
    let limits = &config.file.limits;
    let mut builder = http1::Builder::new();
    builder
        .max_headers(limits.max_headers)
        .max_header_size(limits.max_header_bytes.0)
        .max_buf_size(buffer_size(limits))
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true);
    let (sender, connection) = builder.handshake(connect(config).await?).await.map_err(failure)?;
    let task = tokio::spawn(connection.with_upgrades()).abort_handle();
    Ok(Connection::new(sender, task, config.clone()))
}

type Stream = Either<TcpStream, UnixStream>;

async fn connect(config: &Config) -> Result<TokioIo<Socket<Stream>>, Failure> {
    let settings = &config.file.upstream;
    let opened = tokio::time::timeout(settings.connect_timeout.0, open(&config.upstream.address));
    match opened.await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
        Ok(stream) => Ok(TokioIo::new(Socket::new(stream, settings.timeout.0))),
        Err(error) => {
            let cause = format!("cannot connect to {}: {error}", settings.url);
            Err(Failure::upstream(Fault::Connect, cause))
        }
    }
}

async fn open(address: &UpstreamAddress) -> io::Result<Stream> {
    match address {
        UpstreamAddress::Tcp { host, port } => {
            let stream = TcpStream::connect((host.as_str(), *port)).await?;
            stream.set_nodelay(true)?;
            Ok(Either::Left(stream))
        }
        UpstreamAddress::Unix(path) => loop {
            match UnixStream::connect(path).await {
                // The backlog is full. TCP would try again by itself.
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                connected => return connected.map(Either::Right),
            }
        },
    }
}

fn copy(request: &Request<RequestBody>) -> Option<Box<Request<RequestBody>>> {
    let mut copy = Request::new(request.body().try_clone()?);
    *copy.method_mut() = request.method().clone();
    *copy.uri_mut() = request.uri().clone();
    *copy.version_mut() = request.version();
    *copy.headers_mut() = request.headers().clone();
    *copy.extensions_mut() = request.extensions().clone();
    Some(copy.into())
}

fn cause<T: Error + 'static>(error: &hyper::Error) -> Option<&T> {
    std::iter::successors(error.source(), |&cause| cause.source()).find_map(|c| c.downcast_ref())
}

/// RFC 9113 promises that a stream refused in these two ways was not processed.
fn was_refused(error: &hyper::Error) -> bool {
    cause::<h2::Error>(error).filter(|error| error.is_remote()).is_some_and(|error| {
        match error.reason() {
            Some(h2::Reason::REFUSED_STREAM) => true,
            reason => error.is_go_away() && reason == Some(h2::Reason::NO_ERROR),
        }
    })
}

fn fault_of(error: &hyper::Error) -> Fault {
    if error.is_parse() || cause::<h2::Error>(error).is_some_and(h2::Error::is_library) {
        Fault::Protocol
    } else if cause::<io::Error>(error).is_some_and(|e| e.kind() == io::ErrorKind::TimedOut) {
        Fault::Timeout
    } else {
        Fault::Closed
    }
}

fn failure(error: hyper::Error) -> Failure {
    Failure::upstream(fault_of(&error), error)
}
