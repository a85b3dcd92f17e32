//! The service's health, as far as its port and its answers to callers show it.

use std::time::{Duration, SystemTime};

use serde::Serialize;

use super::conditions::Condition;
use super::problem::{Problem, code, grouped};
use super::samples::{Samples, Tick, WINDOW};
use crate::telemetry::{Outage, ServiceCounts, Snapshot, timestamp};

/// The service hangs if it answers no POST for this long while one waits, or several give up.
const HANG_SECONDS: u64 = 5;
/// This many good answers also show that a failure is over.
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
    /// How it last failed, and the good answers that are still needed to call that over.
    unproven: Option<(Condition, u64)>,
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
        let good = now.responses - before.responses - (now.server_errors - before.server_errors);
        self.unproven = match self.failure() {
            // A port that opens again is evidence enough.
            _ if has_gone => None,
            Some(failure) if is_bad || failure == Condition::ServiceHangs => {
                Some((failure, SEVERAL))
            }
            _ => self.unproven.filter(|&(_, owed)| owed > good).map(|(it, owed)| (it, owed - good)),
        };
        if is_bad || self.hangs() {
            let began =
                if is_bad { tick.start } else { tick.end - Duration::from_secs(HANG_SECONDS) };
            self.trouble.get_or_insert((began, began)).1 = tick.end;
        }
        let is_failing = has_gone || self.judge(None).0 == Health::Failing;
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

    /// As the window shows it.
    fn failure(&self) -> Option<Condition> {
        let (then, now) = self.samples.ends(WINDOW);
        let fails = Self::mostly_fails(then, now).then_some(Condition::ServiceFailing);
        fails.or(self.hangs().then_some(Condition::ServiceHangs))
    }

    fn judge(&self, outage: Option<&Outage>) -> (Health, Option<Condition>) {
        let (then, now) = self.samples.ends(WINDOW);
        let responses = now.responses - then.responses;
        let failure = outage.map(|_| Condition::ServiceDown).or(self.failure());
        if let Some(failure) = failure.or(self.unproven.map(|(failure, _)| failure)) {
            (Health::Failing, Some(failure))
        } else if now.errors > then.errors {
            (Health::Degraded, Some(Condition::UpstreamErrors))
        } else if (now.server_errors - then.server_errors) * 100 > responses {
            (Health::Degraded, Some(Condition::ServerErrors))
        } else {
            (if responses > 0 { Health::Healthy } else { Health::Idle }, None)
        }
    }

    /// Present while it is failing.
    pub(super) fn problem(&self, counts: &Snapshot) -> Option<Problem> {
        let (Health::Failing, Some(condition)) = self.judge(counts.outage.as_ref()) else {
            return None;
        };
        let now = self.health(counts.outage.clone());
        let latest = counts.last_upstream_error.as_ref().filter(|_| now.errors > 0);
        let detail = match &now.down {
            Some(error) => code(error),
            None if self.failure().is_none() => {
                "Too few requests have come lately to tell whether it has recovered.".into()
            }
            None => format!(
                "In the last {} s, {} of {} answers were 5xx, and {} requests got none. {} are waiting.{}",
                WINDOW.as_secs(),
                grouped(now.server_errors),
                grouped(now.responses),
                grouped(now.errors),
                grouped(now.waiting),
                latest
                    .map(|(_, error)| format!(" The latest error: {}.", code(error)))
                    .unwrap_or_default(),
            ),
        };
        Some(Problem { began: now.began, ..Problem::new(condition, detail) })
    }

    pub(super) fn health(&self, outage: Option<Outage>) -> ServiceHealth {
        let (health, condition) = self.judge(outage.as_ref());
        let trouble = self.trouble.filter(|_| health == Health::Failing).map(|(began, _)| began);
        let (then, now) = self.samples.ends(WINDOW);
        ServiceHealth {
            health,
            responses: now.responses - then.responses,
            errors: now.errors - then.errors,
            server_errors: now.server_errors - then.server_errors,
            waiting: now.posts_waiting,
            began: outage.as_ref().map(|outage| outage.began).or(trouble).map(timestamp),
            cause: condition.map(|condition| condition.definition().advice),
            down: outage.map(|outage| outage.error),
        }
    }
}
