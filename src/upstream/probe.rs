//! Finds out when the service begins and ceases to accept connections.
//!
//! For a service on this host it asks the kernel, which costs the service nothing. Elsewhere, and
//! in a sandbox that has no `sock_diag`, it opens an empty connection in each second in which no
//! caller has made one. It also checks at once when the service closes or refuses a caller's
//! connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::dial::is_refusal;
use super::listener::Listener;
use super::liveness::Evidence;
use super::source::Endpoints;
use super::{Dialer, Origin};
use crate::config::settings;
use crate::net::KernelTimer;

/// When a connection to the service is lost, the next check follows after this pause, which then
/// doubles. One check is not enough, because a dying process closes its connections and its port in
/// any order.
const SHORTEST_WHEN_ASKING: Duration = Duration::from_millis(1);
/// A check that comes late harms only a client that connects in the meantime. So the kernel is asked
/// this many times between two new clients, and the pause stays between the two times below.
const CHECKS_PER_CALLER: u32 = 5;
const WHILE_BUSY: Duration = Duration::from_millis(10);
const WHILE_IDLE: Duration = Duration::from_millis(90);
/// Connecting costs the service something, so it is done less often.
const SHORTEST_WHEN_CONNECTING: Duration = Duration::from_millis(50);
const LONGEST_WHEN_CONNECTING: Duration = Duration::from_secs(1);

/// `F` gives the settings that are in force.
pub struct Prober<F> {
    dialer: Arc<Dialer>,
    settings: F,
    /// The settings under which the service last accepted, until it refuses.
    accepted: Option<Arc<settings::Upstream>>,
    listener: Option<Listener>,
    timer: KernelTimer,
}

impl<F: Fn() -> Arc<settings::Upstream>> Prober<F> {
    pub fn new(dialer: Arc<Dialer>, settings: F, timer: KernelTimer) -> Self {
        Self { dialer, settings, accepted: None, listener: None, timer }
    }

    /// Calls `on_failure` for each attempt that fails.
    pub async fn until_up(&mut self, mut on_failure: impl FnMut(&io::Error)) {
        while let Err(error) = self.connect().await {
            on_failure(&error);
            sleep(SHORTEST_WHEN_CONNECTING).await;
        }
    }

    /// Returns the error with which the service refused a connection.
    pub async fn until_down(&mut self) -> io::Error {
        let mut pause = Duration::MAX;
        loop {
            let (least, most) = if self.listener.is_some() {
                let usual = self.dialer.liveness.time_between_callers() / CHECKS_PER_CALLER;
                (SHORTEST_WHEN_ASKING, usual.clamp(WHILE_BUSY, WHILE_IDLE))
            } else {
                (SHORTEST_WHEN_CONNECTING, LONGEST_WHEN_CONNECTING)
            };
            pause = pause.clamp(least, most);
            let was_asked_for = tokio::select! {
                () = self.dialer.liveness.probe_is_wanted() => true,
                () = self.timer.sleep(pause) => false,
            };
            if !self.seems_up()
                && let Err(error) = self.connect().await
                && is_refusal(&error)
            {
                self.accepted = None;
                self.dialer.keep_alive.end_trial();
                return error;
            }
            if was_asked_for {
                // This keeps the checks apart, however many connections are lost at once.
                sleep(least).await;
            }
            pause = if was_asked_for { least } else { pause * 2 };
        }
    }

    fn has_accepted_under(&self, settings: &Arc<settings::Upstream>) -> bool {
        self.accepted.as_ref().is_some_and(|accepted| Arc::ptr_eq(accepted, settings))
    }

    /// Whether there is no need to connect.
    fn seems_up(&self) -> bool {
        let is_seen = match (self.dialer.liveness.take_evidence(), &self.listener) {
            (Evidence::Refused, _) => false,
            (_, Some(listener)) => listener.exists(),
            (evidence, None) => evidence == Evidence::Connected,
        };
        is_seen && self.has_accepted_under(&(self.settings)())
    }

    async fn connect(&mut self) -> io::Result<()> {
        let settings = (self.settings)();
        let Dialer { liveness, keep_alive, version, .. } = &*self.dialer;
        self.listener = None;
        let stream = self.dialer.open(&settings, Origin::LOCALHOST).await?;
        liveness.take_evidence();
        liveness.set_endpoints(Endpoints::of(&stream));
        self.listener = Listener::behind(&stream, &settings.target.address);
        if !self.has_accepted_under(&settings) {
            keep_alive.forget();
            version.forget();
        }
        self.accepted = Some(settings);
        Ok(())
    }
}
