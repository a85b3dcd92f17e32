//! Idle connections to the service.
//!
//! They are kept for less time than servers keep them (gunicorn 2 s, uvicorn 5 s): a POST that
//! is written just as the server closes is lost, and cannot safely be sent again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::Connection;
use crate::config::Config;
use crate::upstream::dial::is_quiet;

const MAX_IDLE: usize = 1024;

/// The connections, each with the end of its idle time, oldest first.
#[derive(Default)]
pub struct Pool(Mutex<VecDeque<(Box<Connection>, Instant)>>);

impl Pool {
    /// The connection that was used last: it is the furthest from the server's time-out.
    pub(super) fn take(&self, config: &Arc<Config>) -> Option<Box<Connection>> {
        let now = Instant::now();
        let mut idle = self.0.lock();
        std::iter::from_fn(|| idle.pop_back()).find_map(|(connection, expiry)| {
            let fit = now < expiry && Arc::ptr_eq(&connection.config, config);
            (fit && is_quiet(&connection.socket.stream)).then_some(connection)
        })
    }

    pub(super) fn put(&self, connection: Box<Connection>) {
        let expiry = Instant::now() + connection.config.file.upstream.idle_timeout.0;
        let mut idle = self.0.lock();
        if idle.len() == MAX_IDLE {
            idle.pop_front();
        }
        idle.push_back((connection, expiry));
    }

    /// Closes those whose time is up, and those that the service has closed.
    pub fn sweep(&self) {
        let now = Instant::now();
        self.0
            .lock()
            .retain(|(connection, expiry)| now < *expiry && is_quiet(&connection.socket.stream));
    }
}
