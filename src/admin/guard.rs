//! Watches the service's own counter of its guard's warnings, so that the status page can report
//! what the alert on that counter reports.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::Admin;
use crate::admin::guard_counter::Counter;
use crate::config::Mode;
use crate::proxy::Shared;
use crate::telemetry::{Snapshot, Telemetry};

/// As often as Prometheus usually asks.
const INTERVAL: Duration = Duration::from_secs(15);

/// Reads the counter for as long as the program runs, but only while the pod enforces and the
/// service is up.
pub async fn watch(admin: Arc<Admin>, counter: Result<Counter, String>) {
    let mut counter = match counter {
        Ok(counter) => counter,
        Err(unusable) => {
            admin.guard.lock().error = Some(unusable);
            return;
        }
    };
    let Shared { config, liveness, telemetry, .. } = &*admin.shared;
    // This is absent unless the previous reading was made and succeeded.
    let mut on_purpose = None;
    loop {
        let earlier = on_purpose.take();
        let mut error = None;
        if config.load().proxy.mode != Mode::Observe && liveness.is_up() {
            match timeout(INTERVAL, counter.advance()).await {
                Ok(Ok(moved)) => {
                    on_purpose = Some(warnings_let_through(telemetry));
                    if moved > 0.0 && on_purpose == earlier {
                        admin.guard.lock().warnings += moved.ceil() as u64;
                    }
                }
                // The counter goes down when the service restarts.
                Ok(Err(cause)) if cause.kind() == Counter::WENT_DOWN => {}
                Ok(Err(cause)) => error = Some(cause.to_string()),
                Err(_) => error = Some("The service's metrics take too long.".into()),
            }
        }
        admin.guard.lock().error = error;
        sleep(INTERVAL).await;
    }
}

/// Warnings that were let through on purpose, by a rule that only observes or for a comparison.
fn warnings_let_through(telemetry: &Telemetry) -> u64 {
    let counts = Snapshot::of(telemetry);
    let observed = counts.variants.iter().map(|variant| variant.counts.observed().warnings_avoided);
    observed.sum::<u64>() + counts.controls
}
