//! Reads the service's own counter of its guard's warnings, so that the status page knows what the
//! alert on that counter knows.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Admin;
use crate::admin::guard_counter::Counter;
use crate::config::Mode;
use crate::telemetry::Snapshot;

/// As often as Prometheus usually asks.
const INTERVAL: Duration = Duration::from_secs(15);

impl Admin {
    /// It asks only while the pod enforces and the service is up.
    pub async fn watch_guard(self: Arc<Self>, counter: Result<Counter, String>) {
        let mut counter = match counter {
            Ok(counter) => counter,
            Err(unusable) => return self.guard.lock().error = Some(unusable),
        };
        // As of the last reading, if that was made and succeeded.
        let mut held_back = None;
        loop {
            let earlier = held_back.take();
            let enforces = self.shared.config.load().proxy.mode != Mode::Observe;
            let mut error = None;
            if enforces && self.shared.liveness.is_up() {
                match timeout(INTERVAL, counter.advance()).await {
                    Ok(Ok(moved)) => {
                        held_back = Some(self.warnings_held_back());
                        if moved > 0.0 && held_back == earlier {
                            self.guard.lock().warnings += moved.ceil() as u64;
                        }
                    }
                    // A counter that has gone down is of a service that has restarted.
                    Ok(Err(cause)) if cause.kind() == Counter::WENT_DOWN => {}
                    Ok(Err(cause)) => error = Some(cause.to_string()),
                    Err(_) => error = Some("The service's metrics take too long.".into()),
                }
            }
            self.guard.lock().error = error;
            sleep(INTERVAL).await;
        }
    }

    /// Warnings that were let through on purpose: by a rule that only observes, or for a comparison.
    fn warnings_held_back(&self) -> u64 {
        let counts = Snapshot::of(&self.shared.telemetry);
        let observed =
            counts.variants.iter().map(|variant| variant.counts.effects()[1].warnings_avoided);
        observed.sum::<u64>() + counts.controls
    }
}
