//! Finds out when the service begins and ceases to accept connections.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::dial::is_refusal;
use super::listener::Listener;
use super::liveness::Evidence;
use super::{Dialer, Origin};
use crate::config::settings;
use crate::net::stream::socket;

/// The pauses between looks: after a doubt the first, doubling up to the second. A dying process
/// closes its connections and its port in any order, so one look is not enough.
const WHEN_ASKING_THE_KERNEL: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(10)];
const WHEN_CONNECTING: [Duration; 2] = [Duration::from_millis(50), Duration::from_secs(1)];

/// `F` gives the settings that are in force.
pub struct Prober<F> {
    dialer: Arc<Dialer>,
    settings: F,
    /// The settings under which the service last accepted, until it refuses.
    accepted: Option<Arc<settings::Upstream>>,
    listener: Option<Listener>,
}

impl<F: Fn() -> Arc<settings::Upstream>> Prober<F> {
    pub fn new(dialer: Arc<Dialer>, settings: F) -> Self {
        Self { dialer, settings, accepted: None, listener: None }
    }

    /// Tells `on_failure` of each attempt that fails.
    pub async fn until_up(&mut self, mut on_failure: impl FnMut(&io::Error)) {
        while let Err(error) = self.connect().await {
            on_failure(&error);
            sleep(WHEN_CONNECTING[0]).await;
        }
    }

    /// Gives the refusal.
    pub async fn until_down(&mut self) -> io::Error {
        let mut pause = Duration::MAX;
        loop {
            let [least, most] =
                if self.listener.is_some() { WHEN_ASKING_THE_KERNEL } else { WHEN_CONNECTING };
            pause = pause.clamp(least, most);
            let is_doubted = timeout(pause, self.dialer.liveness.doubted()).await.is_ok();
            if !self.seems_up()
                && let Err(error) = self.connect().await
                && is_refusal(&error)
            {
                self.accepted = None;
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
        let (settings, Dialer { liveness, keep_alive, .. }) = ((self.settings)(), &*self.dialer);
        self.listener = None;
        let stream = self.dialer.open(&settings, Origin::LOCALHOST).await?;
        liveness.take_evidence();
        let service = socket(&stream).peer_addr().ok().and_then(|address| address.as_socket());
        liveness.set_address(service.map(|address| address.ip()));
        self.listener = Listener::behind(&stream, &settings.target.address);
        if !self.has_accepted_under(&settings) {
            keep_alive.forget();
        }
        self.accepted = Some(settings);
        Ok(())
    }
}
