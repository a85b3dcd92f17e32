//! Finds out when the service begins and ceases to accept connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::dial::is_refusal;
use super::listener::Listener;
use super::liveness::Evidence;
use super::source::Route;
use super::{Dialer, Origin};
use crate::config::settings;
use crate::net::KernelTimer;

/// After a doubt the pause between two looks is the shortest, and it then doubles. A dying process
/// closes its connections and its port in any order, so one look is not enough.
const SHORTEST_WHEN_ASKING: Duration = Duration::from_millis(1);
/// Only a new caller can be let in by mistake, so the kernel is asked this many times between two of
/// them. The times are the pauses while many come, and while none does.
const LOOKS_PER_CALLER: u32 = 5;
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

    /// Tells `on_failure` of each attempt that fails.
    pub async fn until_up(&mut self, mut on_failure: impl FnMut(&io::Error)) {
        while let Err(error) = self.connect().await {
            on_failure(&error);
            sleep(SHORTEST_WHEN_CONNECTING).await;
        }
    }

    /// Gives the refusal.
    pub async fn until_down(&mut self) -> io::Error {
        let mut pause = Duration::MAX;
        loop {
            let (least, most) = if self.listener.is_some() {
                let usual = self.dialer.liveness.time_between_callers() / LOOKS_PER_CALLER;
                (SHORTEST_WHEN_ASKING, usual.clamp(WHILE_BUSY, WHILE_IDLE))
            } else {
                (SHORTEST_WHEN_CONNECTING, LONGEST_WHEN_CONNECTING)
            };
            pause = pause.clamp(least, most);
            let is_doubted = tokio::select! {
                () = self.dialer.liveness.doubted() => true,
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
            if is_doubted {
                // However many connections are lost, the looks keep their distance.
                sleep(least).await;
            }
            pause = if is_doubted { least } else { pause * 2 };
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
        let (settings, Dialer { liveness, keep_alive, version, .. }) =
            ((self.settings)(), &*self.dialer);
        self.listener = None;
        let stream = self.dialer.open(&settings, Origin::LOCALHOST).await?;
        liveness.take_evidence();
        liveness.set_route(Route::of(&stream));
        self.listener = Listener::behind(&stream, &settings.target.address);
        if !self.has_accepted_under(&settings) {
            keep_alive.forget();
            version.forget();
        }
        self.accepted = Some(settings);
        Ok(())
    }
}
