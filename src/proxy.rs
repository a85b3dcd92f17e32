//! The data path. A request goes one way, once: read → scan → classify → record → edit → forward.

mod accept;
mod caller;
mod connection;
mod decision;
mod dial;
mod failure;
mod forward;
mod headers;
mod http1;
mod http2;
mod request_body;
mod response_body;
mod socket;
mod stall;
mod tunnel;
mod upstream;
mod worker;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arc_swap::ArcSwap;

pub use accept::{bind, connections_that_fit};
pub use failure::Failure;
pub use request_body::RequestBody;
pub use upstream::{Client, Outgoing};
pub use worker::Workers;

use crate::admin::Health;
use crate::config::Config;
use crate::telemetry::Telemetry;

/// What all workers share.
pub struct Shared {
    /// A request keeps the config that it started with.
    pub config: Arc<ArcSwap<Config>>,
    pub telemetry: Arc<Telemetry>,
    pub health: Arc<Health>,
}

/// A part of a limited amount, given back when dropped.
struct Share {
    used: Arc<AtomicUsize>,
    amount: usize,
}

impl Share {
    fn nothing_of(used: &Arc<AtomicUsize>) -> Self {
        Self { used: used.clone(), amount: 0 }
    }

    /// One, if that keeps the total within `limit`.
    fn one_of(used: &Arc<AtomicUsize>, limit: usize) -> Option<Self> {
        let mut share = Self::nothing_of(used);
        share.grow_to(1, limit).then_some(share)
    }

    /// Says whether the share is now at least `amount`.
    fn grow_to(&mut self, amount: usize, limit: usize) -> bool {
        let more = amount.saturating_sub(self.amount);
        let add = |used: usize| Some(used + more).filter(|&total| total <= limit);
        let granted = more == 0 || self.used.fetch_update(Relaxed, Relaxed, add).is_ok();
        if granted {
            self.amount += more;
        }
        granted
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.used.fetch_sub(self.amount, Relaxed);
    }
}
