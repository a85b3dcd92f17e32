//! HTTP/1.1 to the service, on httparse.
//!
//! hyper's client runs each connection in a task of its own, behind three channels and with two
//! large buffers. Measured, that alone put CPU and memory past nginx's. Here an exchange runs in
//! the task of the request that it serves, and an idle connection is little more than its socket.

mod connection;
mod decoder;
mod head;
#[cfg(any(test, feature = "fuzzing"))]
pub mod oracle;
mod pool;
#[cfg(test)]
mod tests;
mod writer;

use std::future::poll_fn;
use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Method, Response};
use http_body::{Body, Frame, SizeHint};
use tokio::runtime::Handle;
use tracing::debug;

pub(super) use pool::Pool;

use super::dial::Stream;
use super::{Client, Error, ErrorKind, Request};
use crate::config::settings;
use crate::net::{Need, Permit, Socket, wait_to_write};
use connection::{Conditions, Connection};
use writer::Writer;

/// A header map with more room than this is not kept for the response.
const USUAL_MAP_CAPACITY: usize = 64;

/// A connection, with what has to last as long as it does.
struct Open {
    connection: Connection<Socket<Stream>>,
    /// A reload may change where and how to connect.
    settings: Arc<settings::Upstream>,
    descriptor: Arc<Permit>,
}

impl Client {
    fn conditions(&self) -> Conditions {
        Conditions {
            caller_has_closed: self.0.caller_has_closed.load(Relaxed),
            may_grow: self.0.dialer.memory.allows(Need::Speed),
        }
    }

    fn note_if_closed(&self, error: Error) -> Error {
        if error.kind == ErrorKind::Closed {
            self.0.dialer.lost_connection();
        }
        error
    }
}

/// Sends a request again only if none of it was written, or if its method is safe and it has no
/// body: and only in place of an idle connection that turned out to be closed.
pub(super) fn send(
    client: Client,
    mut request: Box<Request>,
) -> impl Future<Output = Result<Response<ResponseBody>, Error>> {
    super::head::for_http1(&mut request.head, &request.settings.target.authority);
    let mut writer = Writer::new(&mut request);
    let (is_head, Request { head, settings, .. }) = (request.head.method == Method::HEAD, *request);
    // The response takes over the request's map, and hyper takes that for the next request.
    let mut spare = Some(head.headers).filter(|map| map.capacity() <= USUAL_MAP_CAPACITY);
    spare.iter_mut().for_each(http::HeaderMap::clear);

    async move {
        wait_to_write().await;
        let mut idle = client.pool(&settings).take(&settings);
        loop {
            let reused = idle.is_some();
            let mut open = match idle.take() {
                Some(open) => open,
                None => {
                    let (socket, descriptor) = Box::pin(client.dial(&settings)).await?;
                    let connection = Connection::over(socket, settings.head);
                    Box::new(Open { connection, settings: settings.clone(), descriptor })
                }
            };
            let connection = &mut open.connection;
            connection.writer = take(&mut writer);
            let head = |cx: &mut Context<'_>| {
                connection.poll_head(cx, &mut spare, is_head, client.conditions())
            };
            match poll_fn(head).await {
                Ok(head) => {
                    // The server writes the response as soon as it has it.
                    wait_to_write().await;
                    return Ok(head.map(|()| ResponseBody { open: Some(open), client }));
                }
                Err(error)
                    if reused && error.kind == ErrorKind::Closed && connection.writer.rewind() =>
                {
                    debug!(%error, "an idle connection was closed; sending on a new one");
                    writer = take(&mut connection.writer);
                }
                Err(error) => return Err(client.note_if_closed(error)),
            }
        }
    }
}

/// The service's end of a connection that has switched protocols.
pub struct Tunnel {
    pub socket: Socket<Stream>,
    /// What the service sent right behind its 101.
    pub greeting: Bytes,
    _descriptor: Arc<Permit>,
}

/// A response's body. Dropping it frees its connection: for reuse if the exchange is over, and
/// otherwise by closing it at once.
pub struct ResponseBody {
    open: Option<Box<Open>>,
    client: Client,
}

impl ResponseBody {
    /// Call it after a 101.
    pub fn take_tunnel(&mut self) -> Option<Tunnel> {
        let Open { connection, descriptor, .. } = *self.open.take()?;
        let (socket, greeting) = connection.into_parts();
        Some(Tunnel { socket, greeting, _descriptor: descriptor })
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { open: Some(open), client } = self.get_mut() else { return Poll::Ready(None) };
        open.connection
            .poll_frame(cx, client.conditions())
            .map_err(|error| client.note_if_closed(error))
    }

    fn is_end_stream(&self) -> bool {
        self.open.as_ref().is_none_or(|open| open.connection.has_whole_response())
    }

    fn size_hint(&self) -> SizeHint {
        let left = self.open.as_ref().map_or(Some(0), |open| open.connection.body_bytes_left());
        left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        let Some(mut open) = self.open.take_if(|open| open.connection.has_whole_response()) else {
            return;
        };
        if open.connection.writer.is_writing() {
            // The service has answered early, and may still want the rest of the request.
            let upload = poll_fn(move |cx| open.connection.poll_upload(cx));
            drop(Handle::try_current().map(|runtime| runtime.spawn(upload)));
        } else if open.connection.make_idle() {
            self.client.pool(&open.settings).put(open);
        }
    }
}
