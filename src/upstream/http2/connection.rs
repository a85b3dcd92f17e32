//! The HTTP/2 connection on which a caller's new streams are opened.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Instant;

use bytes::Bytes;
use h2::client::{Builder, SendRequest};
use parking_lot::Mutex;
use tracing::debug;

use super::classify;
use crate::config::settings;
use crate::net::{Backlog, CONNECTION_WINDOW, STREAM_SEND_BYTES, STREAM_WINDOW, Throttle};
use crate::upstream::{Client, Dialer, Error};

/// h2 closes the connection once this and all its streams are dropped.
struct Connection {
    sender: SendRequest<Bytes>,
    settings: Arc<settings::Upstream>,
    backlog: Arc<Backlog>,
    /// When its latest stream ended.
    last_used: Mutex<Instant>,
    /// It takes no new stream.
    retired: AtomicBool,
}

impl Connection {
    /// An idle connection is given up before the service would close it, as in HTTP/1.1.
    fn takes_streams(self: &Arc<Self>) -> bool {
        let has_streams = Arc::strong_count(self) > 1;
        !self.retired.load(Relaxed)
            && (has_streams || self.last_used.lock().elapsed() < self.settings.idle_timeout)
    }
}

/// One stream's use of a connection.
pub(super) struct Lease(Arc<Connection>);

impl Lease {
    pub(super) fn sender(&self) -> SendRequest<Bytes> {
        self.0.sender.clone()
    }

    pub(super) fn backlog(&self) -> &Backlog {
        &self.0.backlog
    }

    /// However many streams one GOAWAY refuses, they retire one connection and share the next.
    pub(super) fn retire(&self) {
        self.0.retired.store(true, Relaxed);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        *self.0.last_used.lock() = Instant::now();
        self.0.backlog.clear();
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

    /// Closes the connection if it has been idle too long, and says whether there is one left.
    pub(in crate::upstream) fn sweep(&self) -> bool {
        let Ok(mut current) = self.0.try_lock() else { return true };
        current.take_if(|connection| !connection.takes_streams());
        current.is_some()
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
    let (dialer, backlog) = (client.0.dialer.clone(), Arc::<Backlog>::default());
    socket.throttle = Some(Throttle::new(dialer.memory.clone(), backlog.clone()));
    let handshake = Builder::new()
        .enable_push(false)
        // Until the service has stated its limit, a second stream might be refused.
        .initial_max_send_streams(1)
        .initial_window_size(STREAM_WINDOW)
        .initial_connection_window_size(CONNECTION_WINDOW)
        .max_send_buffer_size(STREAM_SEND_BYTES)
        .max_header_list_size(settings.head.bytes_u32())
        .handshake(socket);
    let (sender, driver) = handshake.await.map_err(classify)?;
    let connection = Arc::new(Connection {
        sender,
        settings: settings.clone(),
        backlog,
        last_used: Mutex::new(Instant::now()),
        retired: AtomicBool::new(false),
    });
    let weak = Arc::downgrade(&connection);
    tokio::spawn(async move {
        let ended = driver.await;
        drop(descriptor);
        debug!(?ended, "an HTTP/2 connection to the service has ended");
        report_end(&weak, &dialer).await;
    });
    Ok(connection)
}

/// A connection that was still wanted, and ended with no GOAWAY, may mean that the service died.
async fn report_end(connection: &Weak<Connection>, dialer: &Dialer) {
    let Some(connection) = connection.upgrade() else { return };
    connection.retired.store(true, Relaxed);
    let mut sender = connection.sender.clone();
    if poll_fn(|cx| sender.poll_ready(cx)).await.is_err_and(|error| !error.is_go_away()) {
        dialer.lost_connection();
    }
}
