//! Both ends of HTTP/2 without TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{self, UnboundedSender};
use tokio::task::JoinHandle;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub type StreamBody = UnsyncBoxBody<Bytes, io::Error>;

/// A body that a test feeds frame by frame. It ends when the sender is dropped.
pub fn stream_body() -> (UnboundedSender<io::Result<Frame<Bytes>>>, StreamBody) {
    let (sender, mut frames) = mpsc::unbounded_channel();
    let frames: BoxStream<_> = stream::poll_fn(move |cx| frames.poll_recv(cx)).boxed();
    (sender, http_body_util::StreamBody::new(frames).boxed_unsync())
}

pub struct Http2Client {
    pub sender: SendRequest<StreamBody>,
    /// Ends with the connection.
    pub connection: JoinHandle<hyper::Result<()>>,
}

impl Http2Client {
    pub async fn connect(address: SocketAddr) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let stream = TokioIo::new(stream);
        let handshake = hyper::client::conn::http2::Builder::new(TokioExecutor::new())
            // As in gRPC's clients, a stream that is not read holds up no other.
            .initial_connection_window_size(1 << 30)
            .initial_stream_window_size(64 << 10)
            .handshake(stream);
        let (sender, connection) = handshake.await.unwrap();
        Self { sender, connection: tokio::spawn(connection) }
    }

    pub fn full(body: impl Into<Bytes>) -> StreamBody {
        Full::new(body.into()).map_err(io::Error::other).boxed_unsync()
    }

    /// Sends a request, and reads its whole response.
    pub fn call(&self, request: Request<StreamBody>) -> impl Future<Output = Called> + use<> {
        let response = self.sender.clone().send_request(request);
        async {
            let read = async {
                let (head, body) = response.await.unwrap().into_parts();
                let (body, mut fields) = (body.collect().await.unwrap(), head.headers);
                fields.extend(body.trailers().cloned().unwrap_or_default());
                Called { status: head.status.as_u16(), fields, body: body.to_bytes() }
            };
            tokio::time::timeout(super::PATIENCE, read).await.unwrap()
        }
    }
}

#[derive(Debug)]
pub struct Called {
    pub status: u16,
    /// The headers and the trailers.
    pub fields: HeaderMap,
    pub body: Bytes,
}

impl Called {
    #[track_caller]
    pub fn grpc_status(&self) -> u8 {
        assert_eq!(
            (self.status, &self.fields["content-type"]),
            (200, &"application/grpc".parse().unwrap())
        );
        self.fields["grpc-status"].to_str().unwrap().parse().unwrap()
    }
}

pub fn grpc_request(path: &str) -> http::request::Builder {
    let request = Request::post(format!("http://ads.test{path}"));
    request.header("content-type", "application/grpc").header("te", "trailers")
}

pub struct Http2Server {
    pub address: SocketAddr,
    listening: JoinHandle<()>,
    connections: Arc<Mutex<Vec<JoinHandle<hyper::Result<()>>>>>,
}

impl Http2Server {
    pub fn start<F>(answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = Result<Response<StreamBody>, h2::Error>> + Send + 'static,
    {
        Self::with_streams(100, answer)
    }

    /// It takes that many streams at a time on each connection.
    pub fn with_streams<F>(
        streams: u32,
        answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Response<StreamBody>, h2::Error>> + Send + 'static,
    {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        let connections = Arc::<Mutex<Vec<_>>>::default();
        let served = connections.clone();
        let listening = RUNTIME.spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                // sordino's probe sends nothing, and is not counted.
                if !stream.peek(&mut [0]).await.is_ok_and(|length| length > 0) {
                    continue;
                }
                stream.set_nodelay(true).unwrap();
                let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                // As in gRPC's servers, cancelled calls never end a connection.
                builder.max_concurrent_streams(streams).max_pending_accept_reset_streams(100_000);
                let service = hyper::service::service_fn(answer.clone());
                served
                    .lock()
                    .push(tokio::spawn(builder.serve_connection(TokioIo::new(stream), service)));
            }
        });
        Self { address, listening, connections }
    }

    /// Closes the port, and leaves the connections open.
    pub fn stop_listening(&self) {
        self.listening.abort();
        super::until("the port closes", || super::refuses(self.address));
    }

    pub fn accepted(&self) -> usize {
        self.connections.lock().len()
    }

    pub fn open(&self) -> usize {
        self.connections.lock().iter().filter(|connection| !connection.is_finished()).count()
    }

    /// Drops every connection with no GOAWAY, as a crash would.
    pub fn crash(&self) {
        self.connections.lock().iter().for_each(JoinHandle::abort);
    }
}
