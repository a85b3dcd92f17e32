//! Whether the service accepts connections, and what callers' connections have seen of that.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::source::Endpoints;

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

/// The service counts as down until the first probe has succeeded.
#[derive(Debug, Default)]
pub struct Liveness {
    is_up: watch::Sender<bool>,
    /// It has been up, and is no longer.
    has_stopped: AtomicBool,
    arrivals: Mutex<Option<Arrivals>>,
    evidence: Mutex<Evidence>,
    probe_requests: Notify,
    /// Where the service's name last led, unless it is on a Unix socket.
    endpoints: Mutex<Option<Endpoints>>,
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
        let gap = match *arrivals {
            Some(before) => now - before.latest,
            None => Duration::MAX,
        };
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

    /// Call it when the service has closed a connection, which may be the first sign that it has gone.
    pub fn ask_for_a_probe(&self) {
        let mut evidence = self.evidence.lock();
        if *evidence == Evidence::Connected {
            *evidence = Evidence::Nothing;
        }
        self.probe_requests.notify_one();
    }

    /// Call it when the service has refused a connection. Waits briefly for the prober, and says
    /// whether that was refused too. Only then does sordino close its own port.
    pub async fn confirm_refusal(&self) -> bool {
        *self.evidence.lock() = Evidence::Refused;
        self.probe_requests.notify_one();
        timeout(CONFIRMATION, self.down()).await.is_ok()
    }

    pub async fn probe_is_wanted(&self) {
        self.probe_requests.notified().await;
    }

    pub fn take_evidence(&self) -> Evidence {
        std::mem::take(&mut self.evidence.lock())
    }

    pub fn endpoints(&self) -> Option<Endpoints> {
        *self.endpoints.lock()
    }

    pub fn set_endpoints(&self, endpoints: Option<Endpoints>) {
        *self.endpoints.lock() = endpoints;
    }
}
