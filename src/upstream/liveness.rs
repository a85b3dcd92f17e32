//! Whether the service accepts connections, and what callers' connections have seen of that.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::source::Route;

/// How long a refused request waits for the prober to find the same.
const CONFIRMATION: Duration = Duration::from_millis(100);

/// The latest that a caller's connection has seen since the prober last asked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Evidence {
    #[default]
    Nothing,
    Connected,
    Refused,
}

#[derive(Debug, Clone, Copy)]
struct Arrivals {
    latest: Instant,
    /// The time between the latest caller and the one before it.
    gap: Duration,
}

/// It begins down.
#[derive(Debug, Default)]
pub struct Liveness {
    is_up: watch::Sender<bool>,
    /// It has been up, and is no longer.
    has_stopped: AtomicBool,
    arrivals: Mutex<Option<Arrivals>>,
    evidence: Mutex<Evidence>,
    doubts: Notify,
    /// Where the service's name last led, unless it is on a Unix socket.
    route: Mutex<Option<Route>>,
}

impl Liveness {
    pub fn is_up(&self) -> bool {
        *self.is_up.borrow()
    }

    /// Call it once sordino's own port has followed the service's.
    pub fn publish(&self, is_up: bool) {
        self.has_stopped.store(!is_up, SeqCst);
        self.is_up.send_if_modified(|was_up| std::mem::replace(was_up, is_up) != is_up);
    }

    pub fn has_stopped(&self) -> bool {
        self.has_stopped.load(SeqCst)
    }

    pub fn subscribe(&self) -> watch::Receiver<bool> {
        self.is_up.subscribe()
    }

    /// A caller has opened a connection.
    pub fn caller_arrived(&self) {
        let now = Instant::now();
        let mut arrivals = self.arrivals.lock();
        let gap = arrivals.map_or(Duration::MAX, |before| now - before.latest);
        *arrivals = Some(Arrivals { latest: now, gap });
    }

    /// About how long it is from one new caller to the next.
    pub fn time_between_callers(&self) -> Duration {
        match *self.arrivals.lock() {
            Some(arrivals) => arrivals.gap.max(arrivals.latest.elapsed()),
            None => Duration::MAX,
        }
    }

    async fn down(&self) {
        let _ = self.is_up.subscribe().wait_for(|is_up| !is_up).await;
    }

    pub fn connected(&self) {
        *self.evidence.lock() = Evidence::Connected;
    }

    /// The service has closed a connection, which is how its end first shows.
    pub fn doubt(&self) {
        let mut evidence = self.evidence.lock();
        if *evidence == Evidence::Connected {
            *evidence = Evidence::Nothing;
        }
        self.doubts.notify_one();
    }

    /// Says whether the service refuses everyone. One caller's refusal sends no other away.
    pub async fn confirm_refusal(&self) -> bool {
        *self.evidence.lock() = Evidence::Refused;
        self.doubts.notify_one();
        timeout(CONFIRMATION, self.down()).await.is_ok()
    }

    pub async fn doubted(&self) {
        self.doubts.notified().await;
    }

    pub fn take_evidence(&self) -> Evidence {
        std::mem::take(&mut self.evidence.lock())
    }

    pub fn route(&self) -> Option<Route> {
        *self.route.lock()
    }

    pub fn set_route(&self, route: Option<Route>) {
        *self.route.lock() = route;
    }
}
