//! The service's health, as far as its port and its answers to callers show it.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::{Samples, Tick, WINDOW};
use crate::telemetry::{Outage, ServiceCounts, Snapshot, timestamp};

/// The service hangs if it answers no POST for this long while one waits, or several give up.
const HANG_SECONDS: u64 = 5;
const SEVERAL: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Health {
    Idle,
    Healthy,
    Degraded,
    Failing,
}

/// The counts are those of the window.
#[derive(Debug, Serialize)]
pub struct ServiceHealth {
    health: Health,
    responses: u64,
    errors: u64,
    server_errors: u64,
    /// POSTs that wait for their answer now.
    waiting: u64,
    began: Option<String>,
    cause: Option<&'static str>,
    /// Why no connection can be made, while none can.
    down: Option<String>,
}

fn failures(counts: &ServiceCounts) -> u64 {
    counts.server_errors + counts.errors
}

#[derive(Debug, Default)]
pub(super) struct Tracker {
    samples: Samples<ServiceCounts>,
    /// The first and the last moment of the failures that the window has been seeing.
    trouble: Option<(SystemTime, SystemTime)>,
    has_been_failing: bool,
}

impl Tracker {
    /// Gives the start and the end of a failure that has ended.
    pub(super) fn sample(
        &mut self,
        tick: Tick,
        counts: &Snapshot,
    ) -> Option<(SystemTime, SystemTime)> {
        self.samples.push(counts.service);
        let (before, now) = (self.samples.ago(1), self.samples.ago(0));
        // It refuses connections, after it had accepted them.
        let has_gone = counts.outage.as_ref().is_some_and(|outage| !outage.is_first);
        let is_bad = has_gone || Self::mostly_fails(before, now);
        if is_bad || self.hangs() {
            let began =
                if is_bad { tick.start } else { tick.end - Duration::from_secs(HANG_SECONDS) };
            self.trouble.get_or_insert((began, began)).1 = tick.end;
        }
        let is_failing = has_gone || self.judge().0 == Health::Failing;
        self.has_been_failing |= is_failing;
        if is_failing || is_bad {
            return None;
        }
        let trouble = self.trouble.take();
        trouble.filter(|_| std::mem::take(&mut self.has_been_failing))
    }

    pub(super) fn new_failures(&self) -> u64 {
        failures(self.samples.ago(0)) - failures(self.samples.ago(1))
    }

    fn mostly_fails(then: &ServiceCounts, now: &ServiceCounts) -> bool {
        let exchanges = now.responses + now.errors - then.responses - then.errors;
        (failures(now) - failures(then)) * 2 > exchanges
    }

    fn hangs(&self) -> bool {
        let (then, now) = (self.samples.ago(HANG_SECONDS), self.samples.ago(0));
        let has_waited = (0..=HANG_SECONDS).all(|it| self.samples.ago(it).posts_waiting > 0);
        now.posts_answered == then.posts_answered
            && (has_waited || now.posts_abandoned - then.posts_abandoned >= SEVERAL)
    }

    fn judge(&self) -> (Health, Option<&'static str>) {
        let (then, now) = (self.samples.ago(WINDOW.as_secs()), self.samples.ago(0));
        let (responses, errors) = (now.responses - then.responses, now.errors - then.errors);
        let server_errors = now.server_errors - then.server_errors;
        let cause = if server_errors > errors {
            "The service answers with 5xx. Read its own log. If nearly all edited requests fail and \
             no others do, the safeguard suspends the edits."
        } else {
            "The service cannot be reached, or breaks off. Check that its container is running, \
             and that it listens where upstream.url says."
        };
        if Self::mostly_fails(then, now) {
            (Health::Failing, Some(cause))
        } else if self.hangs() {
            let cause = "The service takes requests and answers none. Check whether it is out of \
                         CPU or workers, or waits for something that it depends on.";
            (Health::Failing, Some(cause))
        } else if errors > 0 || server_errors * 100 > responses {
            (Health::Degraded, Some(cause))
        } else {
            (if responses > 0 { Health::Healthy } else { Health::Idle }, None)
        }
    }

    pub(super) fn health(&self, outage: Option<Outage>) -> ServiceHealth {
        let down = "The service refuses connections, and so does sordino. Check that its container \
                    is running, and that it listens where upstream.url says.";
        let (health, cause) =
            if outage.is_some() { (Health::Failing, Some(down)) } else { self.judge() };
        let trouble = self.trouble.filter(|_| health == Health::Failing).map(|(began, _)| began);
        let (then, now) = self.samples.ends();
        ServiceHealth {
            health,
            responses: now.responses - then.responses,
            errors: now.errors - then.errors,
            server_errors: now.server_errors - then.server_errors,
            waiting: now.posts_waiting,
            began: outage.as_ref().map(|outage| outage.began).or(trouble).map(timestamp),
            cause,
            down: outage.map(|outage| outage.error),
        }
    }
}
