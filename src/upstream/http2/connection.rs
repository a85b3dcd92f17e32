//! The HTTP/2 connection on which a caller's new streams are opened.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use parking_lot::Mutex;
use tracing::{Instrument, debug};

use super::classify;
use crate::config::settings;
use crate::net::frames::Frame;
use crate::net::{Backlog, CONNECTION_WINDOW, SERVICE_STREAM_WINDOW, STREAM_SEND_BYTES, Throttle};
use crate::upstream::{Client, Connections, Error};

/// h2 closes the connection once this and all its streams are dropped.
struct Connection {
    sender: SendRequest<Bytes>,
    settings: Arc<settings::Upstream>,
    backlog: Arc<Backlog>,
    /// When its latest stream ended.
    last_used: Mutex<Instant>,
    /// It takes no new stream. The socket's watcher knows by this whether it is still wanted.
    retired: Arc<AtomicBool>,
}

impl Connection {
    /// A service announces the end of an idle connection with a GOAWAY, which loses no request. So
    /// only a configured time retires one.
    fn takes_streams(self: &Arc<Self>) -> bool {
        let has_streams = Arc::strong_count(self) > 1;
        let is_fresh = |limit| self.last_used.lock().elapsed() < limit;
        !self.retired.load(Relaxed)
            && (has_streams || self.settings.idle_timeout.is_none_or(is_fresh))
    }
}

/// One stream's use of a connection.
pub(super) struct Lease(Arc<Connection>);

impl Lease {
    pub(super) fn sender(&self) -> SendRequest<Bytes> {
        self.0.sender.clone()
    }

    pub(super) fn backlog(&self) -> Arc<Backlog> {
        self.0.backlog.clone()
    }

    /// However many streams one GOAWAY refuses, they retire one connection and share the next.
    pub(super) fn retire(&self) {
        self.0.retired.store(true, Relaxed);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.last_used.lock() = Instant::now();
    }
}

/// The lock is held while connecting, so that streams that come meanwhile share the result.
#[derive(Default)]
pub(in crate::upstream) struct Current(tokio::sync::Mutex<Option<Arc<Connection>>>);

impl Current {
    pub(super) async fn lease(
        &self,
        client: &Client,
        settings: &Arc<settings::Upstream>,
    ) -> Result<Lease, Error> {
        let mut current = self.0.lock().await;
        current.take_if(|open| !(Arc::ptr_eq(&open.settings, settings) && open.takes_streams()));
        let connection = match &mut *current {
            Some(connection) => connection,
            None => current.insert(Box::pin(connect(client, settings)).await?),
        };
        Ok(Lease(connection.clone()))
    }

    /// Closes the connection if it has been idle too long, and says whether one is left that may be.
    pub(in crate::upstream) fn sweep(&self) -> bool {
        let Ok(mut current) = self.0.try_lock() else { return true };
        current.take_if(|connection| !connection.takes_streams());
        current.as_ref().is_some_and(|connection| connection.settings.idle_timeout.is_some())
    }

    pub(in crate::upstream) fn clear(&self) {
        drop(self.0.try_lock().map(|mut current| current.take()));
    }
}

async fn connect(
    client: &Client,
    settings: &Arc<settings::Upstream>,
) -> Result<Arc<Connection>, Error> {
    let (mut socket, descriptor) = client.dial(settings).await?;
    let (backlog, retired) = (Backlog::new(client.account()), Arc::<AtomicBool>::default());
    let throttle = Throttle::new(client.0.dialer.memory.clone(), backlog.clone());
    socket.read_http2(
        throttle,
        watcher(Arc::downgrade(&client.0), Arc::downgrade(&retired), settings.clone()),
    );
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
        .handshake(socket);
    let (sender, driver) = handshake.await.map_err(classify)?;
    let connection = Arc::new(Connection {
        sender,
        settings: settings.clone(),
        backlog: backlog.clone(),
        last_used: Mutex::new(Instant::now()),
        retired,
    });
    let (weak, liveness) = (Arc::downgrade(&connection), client.0.dialer.liveness.clone());
    let drive = async move {
        let ended = {
            let mut driver = pin!(driver);
            poll_fn(|cx| {
                backlog.begin_turn();
                driver.as_mut().poll(cx)
            })
            .await
        };
        drop(descriptor);
        debug!(?ended, "an HTTP/2 connection to the service has ended");
        if let Some(still_wanted) = weak.upgrade() {
            still_wanted.retired.store(true, Relaxed);
            liveness.doubt();
        }
    };
    tokio::spawn(drive.in_current_span());
    Ok(connection)
}

/// Notes for the caller's side what the service says about the connection.
fn watcher(
    client: Weak<Connections>,
    retired: Weak<AtomicBool>,
    settings: Arc<settings::Upstream>,
) -> impl FnMut(Frame) {
    move |frame| {
        let (Frame::Ping | Frame::GoAway) = frame else { return };
        // A GOAWAY on a connection that sordino has let go of only answers sordino's own.
        let Some((client, retired)) = client.upgrade().map(Client).zip(retired.upgrade()) else {
            return;
        };
        if frame == Frame::Ping {
            *client.0.latest_ping.lock() = Some(Instant::now());
            return;
        }
        retired.store(true, Relaxed);
        if client.dismiss(&settings) {
            client.0.goaway.notify_one();
        }
    }
}
