//! Idle connections to the service.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::timeout;

use super::ServiceConnection;
use crate::config::settings;
use crate::net::stream::{is_quiet, poll_ended};
use crate::upstream::keep_alive::{KeepAlive, Trial};
use crate::upstream::{Liveness, Origin};

/// Only a pool that callers share can reach this.
const MAX_IDLE: usize = 1024;
/// A pool with many connections is swept no more often than this for those that expire.
const SHORTEST_PAUSE: Duration = Duration::from_millis(50);
/// While the service's port is closed, expired connections are kept. They are looked at this often.
const WHILE_STOPPED: Duration = Duration::from_secs(1);

pub struct Pool {
    idle: RefCell<Idle>,
    /// Wakes the task that sweeps. Each idle socket holds `waker`, so that its close does that too.
    changed: Arc<Changed>,
    waker: Waker,
}

#[derive(Default)]
struct Idle {
    /// The connections, each with the time at which it became idle. The oldest comes first.
    connections: VecDeque<(Box<ServiceConnection>, Instant)>,
    /// The next sweep will come by itself, so a busy connection need not ask for one.
    has_timer: bool,
    /// A retired connection that is left open to learn the service's keep-alive.
    trial: Option<Trial>,
}

#[derive(Default)]
struct Changed(Notify);

impl Wake for Changed {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl Default for Pool {
    fn default() -> Self {
        let changed = Arc::<Changed>::default();
        Self { idle: RefCell::default(), waker: changed.clone().into(), changed }
    }
}

impl Pool {
    /// The connection that was used last: it is the furthest from the server's time-out.
    pub fn take(
        &self,
        keep_alive: &Arc<KeepAlive>,
        liveness: &Liveness,
        settings: &Arc<settings::Upstream>,
        origin: Origin,
    ) -> Option<Box<ServiceConnection>> {
        let now = Instant::now();
        let mut idle = self.idle.borrow_mut();
        let at = idle.connections.iter().rposition(|(open, _)| open.origin == origin)?;
        let (open, since) = &idle.connections[at];
        if (now - *since < open.reuse_for(keep_alive) || liveness.has_stopped())
            && Arc::ptr_eq(&open.settings, settings)
            && is_quiet(open.stream())
        {
            return idle.connections.remove(at).map(|(open, _)| open);
        }
        // This one has expired or closed. A sweep removes all such connections, and then the next
        // best is tried.
        idle.connections.retain(|(open, _)| Arc::ptr_eq(&open.settings, settings));
        drop(idle);
        self.sweep(keep_alive, liveness);
        self.take(keep_alive, liveness, settings, origin)
    }

    pub fn put(&self, open: Box<ServiceConnection>) {
        let has_ended = self.has_ended(&open);
        let mut idle = self.idle.borrow_mut();
        if idle.connections.len() == MAX_IDLE {
            idle.connections.pop_front();
        }
        idle.connections.push_back((open, Instant::now()));
        if !std::mem::replace(&mut idle.has_timer, true) || has_ended {
            self.changed.0.notify_one();
        }
    }

    /// Whether the service has closed the connection. If not, this also arranges for a sweep when it does.
    fn has_ended(&self, open: &ServiceConnection) -> bool {
        poll_ended(open.stream(), &mut Context::from_waker(&self.waker)).is_ready()
    }

    /// Sweeps whenever a connection expires or ends. It never ends.
    pub async fn tend(&self, keep_alive: &Arc<KeepAlive>, liveness: &Liveness) {
        let mut pause = None;
        loop {
            match pause {
                Some(pause) => drop(timeout(pause, self.changed.0.notified()).await),
                None => self.changed.0.notified().await,
            }
            pause = self.sweep(keep_alive, liveness).map(|pause| pause.max(SHORTEST_PAUSE));
            self.idle.borrow_mut().has_timer = pause.is_some();
        }
    }

    /// Removes the connections that are no longer fit. Gives the time until the next expires.
    fn sweep(&self, keep_alive: &Arc<KeepAlive>, liveness: &Liveness) -> Option<Duration> {
        let (now, mut next) = (Instant::now(), None);
        let Idle { connections, trial, .. } = &mut *self.idle.borrow_mut();
        for _ in 0..connections.len() {
            let (open, since) = connections.pop_front()?;
            let left = open.reuse_for(keep_alive).saturating_sub(now - since);
            let is_learned = open.configured_or_stated_reuse().is_none();
            if self.has_ended(&open) || !is_quiet(open.stream()) {
                liveness.ask_for_a_probe();
                if is_learned && !left.is_zero() {
                    keep_alive.closed_after(now - since);
                }
            } else if !left.is_zero() {
                next = Some(left.min(next.unwrap_or(left)));
                connections.push_back((open, since));
            } else if liveness.has_stopped() {
                // No new connection could take its place, so it is kept until the service closes it.
                next = Some(WHILE_STOPPED.min(next.unwrap_or(WHILE_STOPPED)));
                connections.push_back((open, since));
            } else if is_learned
                && let Some(begun) = keep_alive.begin_trial(open.connection.socket, since)
            {
                *trial = Some(begun);
            }
        }
        next
    }

    pub fn clear(&self) {
        let mut idle = self.idle.borrow_mut();
        idle.connections.clear();
        idle.trial = None;
    }
}
