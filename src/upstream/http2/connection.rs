//! The HTTP/2 connection on which a caller's new streams are opened.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{Instrument, debug};

use super::classify;
use super::socket::ObservedSocket;
use crate::config::settings;
use crate::net::frames::Frame;
use crate::net::{Backlog, CONNECTION_WINDOW, SERVICE_STREAM_WINDOW, STREAM_SEND_BYTES, Throttle};
use crate::upstream::{Client, Connections, Error, ErrorKind, Notice, Version};

/// With `upstream.idle_timeout`, this is how often a connection is checked for having expired.
const EXPIRY_CHECK: Duration = Duration::from_millis(500);

/// h2 closes the connection once this and all its streams are dropped.
struct Connection {
    sender: SendRequest<Bytes>,
    settings: Arc<settings::Upstream>,
    backlog: Rc<Backlog>,
    /// When its latest stream ended.
    last_used: Cell<Instant>,
    /// It takes no new stream. The frames' observer knows by this whether it is still wanted.
    retired: Rc<Cell<bool>>,
}

impl Connection {
    /// A service announces the end of an idle connection with a GOAWAY, which loses no request. So
    /// only a configured time retires one, and not even that while no new one could be opened.
    fn takes_streams(self: &Rc<Self>, client: &Client) -> bool {
        if self.retired.get() {
            return false;
        }
        let Some(limit) = self.settings.idle_timeout else { return true };
        let has_streams = Rc::strong_count(self) > 1;
        has_streams
            || self.last_used.get().elapsed() < limit
            || client.0.dialer.liveness.has_stopped()
    }
}

/// One stream's use of a connection.
pub struct Lease(Rc<Connection>);

impl Lease {
    pub fn sender(&self) -> SendRequest<Bytes> {
        self.0.sender.clone()
    }

    pub fn backlog(&self) -> Rc<Backlog> {
        self.0.backlog.clone()
    }

    /// However many streams one GOAWAY refuses, they retire one connection and share the next.
    pub fn retire(&self) {
        self.0.retired.set(true);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if self.0.settings.idle_timeout.is_some() {
            self.0.last_used.set(Instant::now());
        }
    }
}

/// The lock is held while connecting, so that streams that come meanwhile share the result.
#[derive(Default)]
pub struct Current(tokio::sync::Mutex<Option<Rc<Connection>>>);

impl Current {
    pub async fn lease(
        &self,
        client: &Client,
        settings: &Arc<settings::Upstream>,
    ) -> Result<Lease, Error> {
        // Each stream has one time-out in all, however many attempts fail before its own.
        let connect_by = Instant::now() + settings.connect_timeout;
        let mut current = self.0.lock().await;
        if let Some(connection) = &*current
            && Arc::ptr_eq(&connection.settings, settings)
            && connection.takes_streams(client)
        {
            return Ok(Lease(connection.clone()));
        }
        *current = None;
        let connected = timeout_at(connect_by, Box::pin(connect(client, settings))).await;
        let connection = connected.map_err(|_| ErrorKind::connect_timeout(settings))??;
        *current = Some(connection.clone());
        Ok(Lease(connection))
    }

    fn close_if_expired(&self, client: &Client) {
        if let Ok(mut current) = self.0.try_lock()
            && current.as_ref().is_some_and(|connection| !connection.takes_streams(client))
        {
            *current = None;
        }
    }

    pub fn clear(&self) {
        if let Ok(mut current) = self.0.try_lock() {
            *current = None;
        }
    }
}

async fn connect(
    client: &Client,
    settings: &Arc<settings::Upstream>,
) -> Result<Rc<Connection>, Error> {
    let (socket, guard) = client.dial(settings, Some(Version::Http2)).await?;
    let backlog = Backlog::new(client.account());
    let retired = Rc::new(Cell::new(false));
    let throttle = Throttle::new(client.0.dialer.memory.clone(), backlog.clone());
    let on_frame = observer(Rc::downgrade(&client.0), Rc::downgrade(&retired), settings.clone());
    let handshake = Builder::new()
        .enable_push(false)
        // Until the service has stated its limit, a second stream might be refused.
        .initial_max_send_streams(1)
        .initial_window_size(SERVICE_STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        // It counts over the connection's whole life, so frames that cross a reset would add up.
        .max_local_error_reset_streams(None)
        .max_send_buffer_size(STREAM_SEND_BYTES)
        .max_header_list_size(settings.head.bytes_u32())
        .handshake(ObservedSocket::new(socket, throttle, on_frame));
    let (sender, driver) = handshake.await.map_err(classify)?;
    let connection = Rc::new(Connection {
        sender,
        settings: settings.clone(),
        backlog: backlog.clone(),
        last_used: Cell::new(Instant::now()),
        retired,
    });
    let wanted = Rc::downgrade(&connection);
    let dialer = client.0.dialer.clone();
    let expiry = expire(Rc::downgrade(&client.0), settings.idle_timeout.is_some());
    let drive = async move {
        let ended = {
            let mut driver = pin!(driver);
            let driving = poll_fn(|cx| {
                backlog.begin_turn();
                driver.as_mut().poll(cx)
            });
            tokio::select! {
                biased;
                ended = driving => ended,
                () = expiry => Ok(()),
            }
        };
        drop(guard);
        // Behind a load balancer, a service can be replaced without its port ever closing.
        if ended.as_ref().is_err_and(h2::Error::is_library) {
            dialer.version.forget();
        }
        debug!(?ended, "an HTTP/2 connection to the service has ended");
        if let Some(connection) = wanted.upgrade() {
            connection.retired.set(true);
            dialer.liveness.ask_for_a_probe();
        }
    };
    spawn_local(drive.in_current_span());
    Ok(connection)
}

/// Lets go of the caller's connection once that has been idle too long. It never ends.
async fn expire(client: Weak<Connections>, has_a_limit: bool) {
    if !has_a_limit {
        return pending().await;
    }
    loop {
        sleep(EXPIRY_CHECK).await;
        if let Some(connections) = client.upgrade() {
            let client = Client(connections);
            client.0.http2.close_if_expired(&client);
        }
    }
}

/// Tells the caller's side what the service says about the connection.
fn observer(
    client: Weak<Connections>,
    retired: Weak<Cell<bool>>,
    settings: Arc<settings::Upstream>,
) -> impl FnMut(Frame) + use<> {
    move |frame| {
        let (Frame::Ping | Frame::GoAway) = frame else { return };
        // A GOAWAY on a connection that sordino has let go of only answers sordino's own.
        let (Some(connections), Some(retired)) = (client.upgrade(), retired.upgrade()) else {
            return;
        };
        if frame == Frame::Ping {
            (connections.on_notice)(Notice::Ping);
        } else {
            retired.set(true);
            Client(connections).pass_on_closing(&settings, Version::Http2);
        }
    }
}
