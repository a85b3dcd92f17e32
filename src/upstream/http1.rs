//! HTTP/1.1 to the service, on httparse.
//!
//! hyper's client runs each connection in a task of its own, behind three channels and with two
//! large buffers. Measured, that alone put CPU and memory past nginx's. Here an exchange runs in
//! the task of the request that it serves, and an idle connection is little more than its socket.

mod body;
mod head;
mod pool;
mod writer;

use std::future::poll_fn;
use std::io;
use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Method, Response, StatusCode, request};
use http_body::{Body, Frame, SizeHint};
use tokio::runtime::Handle;

pub use pool::Pool;

use super::dial::{Stream, dial};
use crate::config::Config;
use crate::net::socket::Socket;
use crate::proxy::failure::Failure;
use crate::proxy::request_body::RequestBody;
use crate::route::Annotations;
use crate::telemetry::Fault;
use body::{Decoder, Step};
use writer::Writer;

/// The room for a read doubles from the least to the most while reads fill it.
const LEAST_READ: usize = 1024;
const MOST_READ: usize = 128 * 1024;

struct Connection {
    socket: Socket<Stream>,
    unread: BytesMut,
    read_size: usize,
    /// A reload may change where and how to connect, so a connection serves one config.
    config: Arc<Config>,
    writer: Writer,
    decoder: Decoder,
    reusable: bool,
}

/// A request whose head is already bytes.
pub struct Prepared {
    writer: Writer,
    /// The response takes over the request's map, and hyper takes that for the next request.
    spare_headers: HeaderMap,
    is_head: bool,
}

impl Prepared {
    pub fn new(
        head: &mut request::Parts,
        body: RequestBody,
        verdict: Option<&Annotations>,
    ) -> Self {
        let writer = Writer::new(head, body, verdict);
        head.headers.clear();
        Self {
            writer,
            spare_headers: take(&mut head.headers),
            is_head: head.method == Method::HEAD,
        }
    }
}

/// Sends a request again only if none of it was written, or if its method is safe and it has no
/// body: and only in place of an idle connection that turned out to be closed.
pub async fn send(
    pool: &Arc<Pool>,
    config: &Arc<Config>,
    Prepared { writer, spare_headers, is_head }: &mut Prepared,
) -> Result<Response<Http1Body>, Failure> {
    let mut idle = pool.take(config);
    loop {
        let reused = idle.is_some();
        let mut connection = match idle.take() {
            Some(connection) => connection,
            None => Connection::over(Box::pin(dial(config)).await?, config),
        };
        connection.writer = take(writer);
        match poll_fn(|cx| connection.poll_head(cx, spare_headers, *is_head)).await {
            Ok(response) => {
                return Ok(response
                    .map(|()| Http1Body { connection: Some(connection), pool: pool.clone() }));
            }
            Err(Failure::Upstream(Fault::Closed, _)) if reused && connection.writer.rewind() => {
                *writer = connection.writer;
            }
            Err(failure) => return Err(failure),
        }
    }
}

impl Connection {
    fn over(socket: Socket<Stream>, config: &Arc<Config>) -> Box<Self> {
        Box::new(Self {
            socket,
            unread: BytesMut::new(),
            read_size: LEAST_READ,
            config: config.clone(),
            writer: Writer::default(),
            decoder: Decoder::Done,
            reusable: false,
        })
    }

    /// Says whether anything came before the end of the stream.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<bool>> {
        self.unread.reserve(self.read_size);
        let read = ready!(tokio_util::io::poll_read_buf(
            Pin::new(&mut self.socket),
            cx,
            &mut self.unread
        ))?;
        if read >= self.read_size {
            self.read_size = MOST_READ.min(self.read_size * 2);
        }
        Poll::Ready(Ok(read > 0))
    }

    /// Reads while it writes: the service may answer before it has the whole request.
    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        headers: &mut HeaderMap,
        is_head: bool,
    ) -> Poll<Result<Response<()>, Failure>> {
        if let Poll::Ready(Err(failure)) = self.writer.poll(cx, &mut self.socket)
            // After a failed write, an early answer may still be there to read.
            && !matches!(failure, Failure::Upstream(Fault::Closed, _))
        {
            return Poll::Ready(Err(failure));
        }
        loop {
            match ready!(self.poll_fill(cx)) {
                Ok(true) => {}
                Ok(false) => {
                    return Poll::Ready(Err(Failure::upstream(
                        Fault::Closed,
                        "closed without an answer",
                    )));
                }
                Err(error) => return Poll::Ready(Err(Failure::upstream(Fault::Closed, error))),
            }
            let parsed = head::parse(&mut self.unread, headers, is_head, &self.config.file.limits);
            if let Some(head) = parsed.map_err(|cause| Failure::upstream(Fault::Protocol, cause))? {
                let status = head.response.status();
                // uvicorn closes the connection after an unhandled error, and does not say so.
                self.reusable = head.keeps_alive && status != StatusCode::INTERNAL_SERVER_ERROR;
                self.decoder = head.decoder;
                if status.as_u16() >= 400 && !head.keeps_alive {
                    self.writer.give_up();
                }
                return Poll::Ready(Ok(head.response));
            }
        }
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        // The service may have stopped reading, and that takes nothing from its response.
        if let Poll::Ready(Err(failure @ Failure::Body(_))) = self.writer.poll(cx, &mut self.socket)
        {
            return Poll::Ready(Some(Err(failure)));
        }
        let broken = |cause: &str| Failure::upstream(Fault::Body, cause);
        loop {
            match self.decoder.step(&mut self.unread, &self.config.file.limits).map_err(broken)? {
                Step::Frame(frame) => return Poll::Ready(Some(Ok(frame))),
                Step::End => return Poll::Ready(None),
                Step::NeedsMore => {}
            }
            match ready!(self.poll_fill(cx))
                .map_err(|error| Failure::upstream(Fault::Body, error))?
            {
                true => {}
                false if self.decoder == Decoder::UntilClosed => self.decoder = Decoder::Done,
                false => {
                    return Poll::Ready(Some(Err(broken("closed in the middle of the response"))));
                }
            }
        }
    }
}

/// A response's body. Dropping it frees its connection: for reuse if the exchange is over, and
/// otherwise by closing it at once.
pub struct Http1Body {
    connection: Option<Box<Connection>>,
    pool: Arc<Pool>,
}

impl Http1Body {
    /// After a 101: the socket, and what the service has already sent on it.
    pub fn take_socket(&mut self) -> Option<(Socket<Stream>, Bytes)> {
        self.connection.take().map(|connection| (connection.socket, connection.unread.freeze()))
    }
}

impl Body for Http1Body {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        self.connection.as_mut().map_or(Poll::Ready(None), |connection| connection.poll_frame(cx))
    }

    fn is_end_stream(&self) -> bool {
        self.connection.as_ref().is_none_or(|connection| connection.decoder == Decoder::Done)
    }

    fn size_hint(&self) -> SizeHint {
        match self.connection.as_ref().map(|connection| connection.decoder) {
            None | Some(Decoder::Done) => SizeHint::with_exact(0),
            Some(Decoder::Length(left)) => SizeHint::with_exact(left),
            Some(_) => SizeHint::default(),
        }
    }
}

impl Drop for Http1Body {
    fn drop(&mut self) {
        let Some(mut connection) = self.connection.take_if(|it| it.decoder == Decoder::Done) else {
            return;
        };
        if connection.writer.is_writing() {
            // The service has answered early, and may still want the rest of the request.
            let upload = poll_fn(move |cx| {
                let Connection { writer, socket, .. } = &mut *connection;
                writer.poll(cx, socket)
            });
            drop(Handle::try_current().map(|runtime| runtime.spawn(upload)));
        } else if connection.reusable
            && connection.writer.is_whole()
            && connection.unread.is_empty()
        {
            connection.writer = Writer::default();
            if connection.read_size > LEAST_READ {
                (connection.unread, connection.read_size) = (BytesMut::new(), LEAST_READ);
            }
            self.pool.put(connection);
        }
    }
}
