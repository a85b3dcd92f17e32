//! Idle connections to the service.
//!
//! They are kept for less time than servers keep them (gunicorn 2 s, uvicorn 5 s): a POST that
//! is written just as the server closes is lost, and cannot safely be sent again.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;

use super::Open;
use crate::config::settings;
use crate::upstream::dial::{Dialer, is_quiet};

/// Only a pool that callers share can reach this.
const MAX_IDLE: usize = 1024;

/// The connections, each with the end of its idle time, oldest first.
#[derive(Default)]
pub(in crate::upstream) struct Pool(Mutex<VecDeque<(Box<Open>, Instant)>>);

impl Pool {
    /// The connection that was used last: it is the furthest from the server's time-out.
    pub(super) fn take(&self, settings: &Arc<settings::Upstream>) -> Option<Box<Open>> {
        let now = Instant::now();
        let mut idle = self.0.lock();
        std::iter::from_fn(|| idle.pop_back()).find_map(|(open, expiry)| {
            let fit = now < expiry && Arc::ptr_eq(&open.settings, settings);
            (fit && is_quiet(&open.connection.socket.stream)).then_some(open)
        })
    }

    pub(super) fn put(&self, open: Box<Open>) {
        let expiry = Instant::now() + open.settings.idle_timeout;
        let mut idle = self.0.lock();
        if idle.len() == MAX_IDLE {
            idle.pop_front();
        }
        idle.push_back((open, expiry));
    }

    /// Closes those whose time is up, and those that the service has closed. Says whether any is
    /// left.
    pub(in crate::upstream) fn sweep(&self, dialer: &Dialer) -> bool {
        let now = Instant::now();
        let mut idle = self.0.lock();
        idle.retain(|(open, expiry)| {
            let is_open = is_quiet(&open.connection.socket.stream);
            if !is_open {
                dialer.lost_connection();
            }
            is_open && now < *expiry
        });
        !idle.is_empty()
    }

    pub(in crate::upstream) fn clear(&self) {
        self.0.lock().clear();
    }
}
