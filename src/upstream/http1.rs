//! HTTP/1.1 to the service, on httparse.
//!
//! hyper's client runs each connection in a task of its own, behind three channels and with two
//! large buffers. Here an exchange runs in the task of the request that it serves, so that a close
//! on one side is passed on to the other, and an idle connection is little more than its socket.

pub mod connection;
mod decoder;
mod field;
mod head;
mod pool;
#[cfg(test)]
mod tests;
mod writer;

use std::future::poll_fn;
use std::mem::take;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response};
use http_body::{Body, Frame, SizeHint};
use tokio::io::AsyncWrite;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tracing::debug;

pub use pool::Pool;

use super::keep_alive::KeepAlive;
use super::notice::ConnectionGuard;
use super::{Client, Error, ErrorKind, Origin, Request, Version};
use crate::config::settings;
use crate::net::stream::{Stream, poll_ended, socket};
use crate::net::{Buffers, Charge, Pressure, Socket, reset_on_close, wait_to_write};
use connection::{Conditions, Connection};
use head::Ending;
use writer::Writer;

/// A header map with more room than this is not kept for the response.
const USUAL_MAP_CAPACITY: usize = 64;
/// How long the service has to close a connection first, and so to keep its `TIME_WAIT`.
const CLOSE_WAIT: Duration = Duration::from_millis(250);

/// A connection, with what has to last as long as it does.
pub struct Open {
    connection: Connection<Socket>,
    /// A reload may change where and how to connect.
    settings: Arc<settings::Upstream>,
    origin: Origin,
    guard: ConnectionGuard,
}

impl Open {
    fn stream(&self) -> &Stream {
        &self.connection.socket.stream
    }

    fn configured_or_stated_reuse(&self) -> Option<Duration> {
        self.settings.idle_timeout.or(self.connection.stated_reuse)
    }

    /// How long it may be idle and still be used.
    fn reuse_for(&self, keep_alive: &KeepAlive) -> Duration {
        self.configured_or_stated_reuse().unwrap_or_else(|| keep_alive.reuse_for())
    }
}

impl Client {
    fn conditions(&self) -> Conditions {
        Conditions {
            caller_has_closed: self.0.caller_has_closed.get(),
            may_grow: self.0.dialer.memory.pressure() == Pressure::Low,
        }
    }

    fn note_if_closed(&self, error: Error) -> Error {
        if error.kind == ErrorKind::Closed {
            self.0.dialer.liveness.doubt();
        }
        error
    }

    async fn open(&self, settings: &Arc<settings::Upstream>) -> Result<Box<Open>, Error> {
        let (socket, guard) = self.dial(settings, Some(Version::Http1)).await?;
        Ok(Box::new(Open {
            connection: Connection::over(socket, settings.head),
            settings: settings.clone(),
            origin: self.0.origin,
            guard,
        }))
    }
}

/// Sends a request again only if none of it was written, or if its method is safe and it has no
/// body: and only in place of an idle connection that turned out to be closed.
pub fn send(
    client: Client,
    mut request: Box<Request>,
) -> impl Future<Output = Result<Response<ResponseBody>, Error>> {
    let is_last = request.is_last && !request.settings.share_connections;
    super::head::for_http1(&mut request, is_last);
    let mut writer = Writer::new(&mut request);
    let (is_head, Request { head, settings, .. }) = (request.head.method == Method::HEAD, *request);
    // The response takes over the request's map, and hyper takes that for the next request.
    let mut spare = Some(head.headers).filter(|map| map.capacity() <= USUAL_MAP_CAPACITY);
    spare.iter_mut().for_each(http::HeaderMap::clear);

    async move {
        wait_to_write().await;
        let dialer = &*client.0.dialer;
        let mut idle = client.pool(&settings).take(
            &dialer.keep_alive,
            &dialer.liveness,
            &settings,
            client.0.origin,
        );
        loop {
            let reused = idle.is_some();
            let (mut open, mut making_way) = match idle.take() {
                Some(open) => (open, None),
                None => {
                    let open = Box::pin(client.open(&settings)).await?;
                    (open, Some(Box::pin(dialer.keep_alive.make_way())))
                }
            };
            open.connection.writer = take(&mut writer);
            if settings.share_connections {
                open.connection.socket.outflow.account = Some(client.account().clone());
            }
            let head = |cx: &mut Context<'_>| {
                let head = open.connection.poll_head(cx, &mut spare, is_head, client.conditions());
                if head.is_pending() && !open.connection.writer.is_writing() {
                    // This only charges for a request that is stuck in the kernel.
                    let _ = Pin::new(&mut open.connection.socket).poll_flush(cx);
                }
                making_way.iter_mut().for_each(|it| _ = it.as_mut().poll(cx));
                head
            };
            let answered = poll_fn(head).await;
            drop(making_way);
            match answered {
                Ok(head) => {
                    open.connection.socket.outflow.settle();
                    if is_last {
                        open.connection.ending = Ending::Announced;
                    } else if open.connection.ending == Ending::Announced {
                        client.dismiss(&settings, Version::Http1);
                    }
                    // The server writes the response as soon as it has it.
                    wait_to_write().await;
                    return Ok(head.map(|()| ResponseBody {
                        open: Some(open),
                        client,
                        backlog: None,
                    }));
                }
                Err(error) => {
                    let error = client.note_if_closed(error);
                    if !(reused
                        && error.kind == ErrorKind::Closed
                        && open.connection.writer.rewind())
                    {
                        return Err(error);
                    }
                    debug!(%error, "an idle connection was closed; sending on a new one");
                    writer = take(&mut open.connection.writer);
                }
            }
        }
    }
}

/// The service's end of a connection that has switched protocols.
pub struct Tunnel {
    pub socket: Socket,
    /// What the service sent right behind its 101.
    pub greeting: Bytes,
    _guard: ConnectionGuard,
}

/// A response's body. Dropping it frees its connection: for reuse if the exchange is over, and
/// otherwise by closing it at once.
pub struct ResponseBody {
    open: Option<Box<Open>>,
    client: Client,
    /// For the socket's buffer, which fills while nobody asks for the next frame.
    backlog: Option<Charge>,
}

impl ResponseBody {
    /// Call it after a 101.
    pub fn take_tunnel(&mut self) -> Option<Tunnel> {
        let open = self.open.take()?;
        // A reset would lose the last bytes.
        reset_on_close(socket(open.stream()), false);
        let Open { connection, guard, .. } = *open;
        let (socket, greeting) = connection.into_parts();
        Some(Tunnel { socket, greeting, _guard: guard })
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Self { open: Some(open), client, backlog } = self.get_mut() else {
            return Poll::Ready(None);
        };
        let frame = open.connection.poll_frame(cx, client.conditions());
        let left = open.connection.body_bytes_left().unwrap_or(u64::MAX);
        let unread = left.min(Buffers::TOWARDS_SERVICE.unread as u64) as usize;
        *backlog = (frame.is_ready() && unread > 0).then(|| client.account().charge_kernel(unread));
        frame.map_err(|error| client.note_if_closed(error))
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
            reset_on_close(socket(open.stream()), false);
            spawn(poll_fn(move |cx| open.connection.poll_upload(cx).map(drop)));
        } else if open.connection.make_idle() {
            if !(open.settings.share_connections && self.client.0.dialer.liveness.has_stopped()) {
                self.client.pool(&open.settings).put(open);
            }
        } else if open.connection.ending == Ending::Announced {
            let closed = poll_fn(move |cx| poll_ended(open.stream(), cx));
            spawn(async { drop(timeout(CLOSE_WAIT, closed).await) });
        }
    }
}

/// A body may also be dropped because its runtime is, and then there is nothing to finish.
fn spawn(task: impl Future<Output = ()> + 'static) {
    if Handle::try_current().is_ok() {
        tokio::task::spawn_local(task);
    }
}
