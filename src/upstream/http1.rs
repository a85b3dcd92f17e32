//! HTTP/1.1 to the service, on httparse.
//!
//! hyper's client runs each connection in a task of its own, behind three channels and with two
//! large buffers. Here an exchange runs in the task of the request that it serves, which takes less
//! CPU; `docs/architecture.md` has the figure. An idle connection is little more than its socket.

pub mod connection;
mod decoder;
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
use http::{HeaderMap, Method, Response};
use http_body::{Body, Frame, SizeHint};
use tokio::io::AsyncWrite;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tracing::debug;

pub use pool::Pool;

use super::keep_alive::KeepAlive;
use super::notice::ConnectionGuard;
use super::{Client, Dialer, Error, ErrorKind, Origin, Request, Version};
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
pub struct ServiceConnection {
    connection: Connection<Socket>,
    /// A reload may change where and how to connect.
    settings: Arc<settings::Upstream>,
    origin: Origin,
    guard: ConnectionGuard,
}

impl ServiceConnection {
    fn stream(&self) -> &Stream {
        &self.connection.socket.stream
    }

    fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        spare_map: &mut Option<HeaderMap>,
        is_head: bool,
        conditions: Conditions,
    ) -> Poll<Result<Response<()>, Error>> {
        let head = self.connection.poll_head(cx, spare_map, is_head, conditions);
        if head.is_pending() && !self.connection.writer.is_writing() {
            // There is nothing to flush. But the socket then charges the caller for any part of
            // the request that is stuck in the kernel.
            let _ = Pin::new(&mut self.connection.socket).poll_flush(cx);
        }
        head
    }

    fn configured_or_stated_reuse(&self) -> Option<Duration> {
        self.settings.idle_timeout.or(self.connection.stated_reuse)
    }

    /// How long it may be idle and still be used.
    fn reuse_for(&self, keep_alive: &KeepAlive) -> Duration {
        self.configured_or_stated_reuse().unwrap_or_else(|| keep_alive.reuse_for())
    }
}

fn conditions(client: &Client) -> Conditions {
    Conditions {
        caller_has_closed: client.0.caller_has_closed.get(),
        may_grow: client.0.dialer.memory.pressure() == Pressure::Low,
    }
}

fn note_if_closed(client: &Client, error: Error) -> Error {
    if error.kind == ErrorKind::Closed {
        client.0.dialer.liveness.ask_for_a_probe();
    }
    error
}

async fn open(
    client: &Client,
    settings: &Arc<settings::Upstream>,
) -> Result<Box<ServiceConnection>, Error> {
    let (socket, guard) = client.dial(settings, Some(Version::Http1)).await?;
    Ok(Box::new(ServiceConnection {
        connection: Connection::over(socket, settings.head),
        settings: settings.clone(),
        origin: client.0.origin,
        guard,
    }))
}

/// A request is sent again only if an idle connection turns out to be closed, and only if that
/// cannot repeat any work: none of it was written, or its method is safe and it has no body.
pub fn send(
    client: Client,
    mut request: Box<Request>,
) -> impl Future<Output = Result<Response<ResponseBody>, Error>> {
    let is_last = request.is_last && !request.settings.share_connections;
    super::head::for_http1(&mut request, is_last);
    let mut writer = Writer::new(&mut request);
    let is_head = request.head.method == Method::HEAD;
    let Request { head, settings, .. } = *request;
    let mut spare_map = emptied(head.headers);

    async move {
        wait_to_write().await;
        let Dialer { keep_alive, liveness, .. } = &*client.0.dialer;
        let mut idle =
            client.pool(&settings).take(keep_alive, liveness, &settings, client.0.origin);
        let (head, mut open) = loop {
            let is_reused = idle.is_some();
            // The boxes keep this future small, since most requests find an idle connection.
            let (mut open, mut making_way) = match idle.take() {
                Some(open) => (open, None),
                None => (
                    Box::pin(open(&client, &settings)).await?,
                    Some(Box::pin(keep_alive.make_way())),
                ),
            };
            open.connection.writer = take(&mut writer);
            if settings.share_connections {
                open.connection.socket.outflow.account = Some(client.account().clone());
            }
            let answer = poll_fn(|cx| {
                if let Some(making_way) = &mut making_way {
                    let _ = making_way.as_mut().poll(cx);
                }
                open.poll_head(cx, &mut spare_map, is_head, conditions(&client))
            });
            let error = match answer.await {
                Ok(head) => break (head, open),
                Err(error) => note_if_closed(&client, error),
            };
            if !(is_reused && error.kind == ErrorKind::Closed && open.connection.writer.rewind()) {
                return Err(error);
            }
            debug!(%error, "an idle connection was closed; sending on a new one");
            writer = take(&mut open.connection.writer);
        };

        open.connection.socket.outflow.settle();
        if is_last {
            open.connection.ending = Ending::Announced;
        } else if open.connection.ending == Ending::Announced {
            client.pass_on_closing(&settings, Version::Http1);
        }
        // The server writes the response as soon as it has it, so this waits for the worker's turn
        // to write.
        wait_to_write().await;
        Ok(head.map(|()| ResponseBody { open: Some(open), client, backlog: None }))
    }
}

/// The response reuses the allocation of the request's map, and hyper reuses it for the next request.
fn emptied(mut headers: HeaderMap) -> Option<HeaderMap> {
    if headers.capacity() > USUAL_MAP_CAPACITY {
        return None;
    }
    headers.clear();
    Some(headers)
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
    open: Option<Box<ServiceConnection>>,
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
        let ServiceConnection { connection, guard, .. } = *open;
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
        let frame = open.connection.poll_frame(cx, conditions(client));
        let left = open.connection.body_bytes_left().unwrap_or(u64::MAX);
        let unread = left.min(Buffers::TOWARDS_SERVICE.unread as u64) as usize;
        let may_pile_up = frame.is_ready() && unread > 0;
        *backlog = if may_pile_up { Some(client.account().charge_kernel(unread)) } else { None };
        frame.map_err(|error| note_if_closed(client, error))
    }

    fn is_end_stream(&self) -> bool {
        self.open.as_ref().is_none_or(|open| open.connection.has_whole_response())
    }

    fn size_hint(&self) -> SizeHint {
        let Some(open) = &self.open else { return SizeHint::with_exact(0) };
        open.connection.body_bytes_left().map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        let Some(mut open) = self.open.take() else { return };
        if !open.connection.has_whole_response() {
            return;
        }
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
