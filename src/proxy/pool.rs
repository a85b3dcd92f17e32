//! Idle HTTP/1.1 connections to the service.
//!
//! They are kept for less time than servers keep them (gunicorn 2 s, uvicorn 5 s): a POST that
//! is written just as the server closes is lost, and cannot safely be sent again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use hyper::client::conn::http1::SendRequest;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use super::request_body::RequestBody;
use crate::config::Config;

const MAX_IDLE: usize = 1024;

/// Dropping it closes the socket at once, whatever is under way.
pub(super) struct Connection {
    pub(super) sender: SendRequest<RequestBody>,
    task: Option<AbortHandle>,
    /// A reload may change where and how to connect, so a connection serves one config.
    config: Arc<Config>,
}

impl Connection {
    pub(super) fn new(
        sender: SendRequest<RequestBody>,
        task: AbortHandle,
        config: Arc<Config>,
    ) -> Self {
        Self { sender, task: Some(task), config }
    }

    /// Lets an upload or a tunnel that is under way end by itself.
    fn detach(mut self) {
        self.task = None;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.as_ref().inspect(|task| task.abort());
    }
}

/// The connections, each with the end of its idle time, oldest first.
#[derive(Default)]
pub(super) struct Pool(Mutex<VecDeque<(Connection, Instant)>>);

impl Pool {
    /// The connection that was used last: it is the furthest from the server's time-out.
    pub(super) fn take(&self, config: &Arc<Config>) -> Option<Connection> {
        let now = Instant::now();
        let mut idle = self.0.lock();
        std::iter::from_fn(|| idle.pop_back()).find_map(|(connection, expiry)| {
            let fit = now < expiry && Arc::ptr_eq(&connection.config, config);
            (fit && connection.sender.is_ready()).then_some(connection)
        })
    }

    fn put(&self, connection: Connection, expiry: Instant) {
        let mut idle = self.0.lock();
        if idle.len() == MAX_IDLE {
            idle.pop_front();
        }
        idle.push_back((connection, expiry));
    }

    pub(super) fn close_expired(&self) {
        let now = Instant::now();
        self.0.lock().retain(|(_, expiry)| now < *expiry);
    }
}

/// A connection whose response is still being read.
pub(super) struct Lease {
    pub(super) connection: Connection,
    /// Absent if the connection must not be used again.
    pub(super) pool: Option<Arc<Pool>>,
}

impl Lease {
    /// The response has been read to its end.
    pub(super) fn finish(self) {
        let Self { mut connection, pool } = self;
        let Some(pool) = pool.filter(|_| !connection.sender.is_closed()) else {
            return connection.detach();
        };
        let expiry = Instant::now() + connection.config.file.upstream.idle_timeout.0;
        if connection.sender.is_ready() {
            return pool.put(connection, expiry);
        }
        // The request's body is still going out.
        if let Ok(runtime) = Handle::try_current() {
            runtime.spawn(async move {
                match tokio::time::timeout_at(expiry.into(), connection.sender.ready()).await {
                    Ok(Ok(())) => pool.put(connection, expiry),
                    _ => connection.detach(),
                }
            });
        }
    }
}
