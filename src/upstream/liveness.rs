//! Whether the service accepts connections, and what callers' connections have seen of that.

use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

/// How long a refused request waits for the prober to find the same.
const CONFIRMATION: Duration = Duration::from_millis(100);

/// The latest that a caller's connection has seen since the prober last asked.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Evidence {
    #[default]
    Nothing,
    Connected,
    Refused,
}

/// It begins down.
#[derive(Debug, Default)]
pub struct Liveness {
    is_up: watch::Sender<bool>,
    evidence: Mutex<Evidence>,
    doubts: Notify,
    /// Where the service's name last led.
    address: Mutex<Option<IpAddr>>,
}

impl Liveness {
    pub fn is_up(&self) -> bool {
        *self.is_up.borrow()
    }

    /// Call it once sordino's own port has followed the service's.
    pub fn publish(&self, is_up: bool) {
        self.is_up.send_if_modified(|was_up| std::mem::replace(was_up, is_up) != is_up);
    }

    pub async fn down(&self) {
        let _ = self.is_up.subscribe().wait_for(|is_up| !is_up).await;
    }

    pub(super) fn connected(&self) {
        *self.evidence.lock() = Evidence::Connected;
    }

    /// The service has closed a connection, which is how its end first shows.
    pub(super) fn doubt(&self) {
        let mut evidence = self.evidence.lock();
        if *evidence == Evidence::Connected {
            *evidence = Evidence::Nothing;
        }
        self.doubts.notify_one();
    }

    /// Says whether the service refuses everyone. One caller's refusal sends no other away.
    pub(super) async fn confirm_refusal(&self) -> bool {
        *self.evidence.lock() = Evidence::Refused;
        self.doubts.notify_one();
        timeout(CONFIRMATION, self.down()).await.is_ok()
    }

    pub(super) async fn doubted(&self) {
        self.doubts.notified().await;
    }

    pub(super) fn take_evidence(&self) -> Evidence {
        std::mem::take(&mut self.evidence.lock())
    }

    pub(super) fn address(&self) -> Option<IpAddr> {
        *self.address.lock()
    }

    pub(super) fn set_address(&self, address: Option<IpAddr>) {
        *self.address.lock() = address;
    }
}
