//! Both ends of HTTP/2 without TLS.

use std::io;
use std::net::SocketAddr;
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use hyper_util::rt::{TokioExecutor, TokioIo};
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
        let stream = TokioIo::new(TcpStream::connect(address).await.unwrap());
        let handshake = hyper::client::conn::http2::handshake(TokioExecutor::new(), stream);
        let (sender, connection) = handshake.await.unwrap();
        Self { sender, connection: tokio::spawn(connection) }
    }

    pub fn full(body: &'static str) -> StreamBody {
        Full::from(body).map_err(io::Error::other).boxed_unsync()
    }
}

pub struct Http2Server {
    pub address: SocketAddr,
}

impl Http2Server {
    pub fn start<F>(answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = Result<Response<StreamBody>, h2::Error>> + Send + 'static,
    {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let address = listener.local_addr().unwrap();
        RUNTIME.spawn(async move {
            let listener = TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                let builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
                let service = hyper::service::service_fn(answer.clone());
                tokio::spawn(builder.serve_connection(TokioIo::new(stream), service));
            }
        });
        Self { address }
    }
}
