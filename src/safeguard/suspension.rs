//! While a variant's edits are suspended: why, and when one edit is tried again as a probe.
//!
//! An edit is tried every 10 s while a resend can save its caller. Otherwise a failed try is a
//! failed request, so the wait starts at a minute and doubles, up to an hour. Three accepted edits
//! in a row resume the variant. If it is suspended again within ten minutes, the wait is not reset.
//!
//! An edit is tried at once after a reload that changes the route or `upstream.url`, and when the
//! service's port has closed and opened again. The exception is an edit that last ended in a broken
//! connection, because that edit may be what stopped the service.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::comparison::{Comparison, Group};
use super::outcome::{Failure, FailureKind, Outcome};
use super::verification::Shift;

/// A refused probe costs its caller only a resend, so the next one can follow soon.
const WAIT_AFTER_A_REFUSAL: Duration = Duration::from_secs(10);
/// Any other failed probe is a failed request. The wait doubles with each, up to the longest.
const FIRST_WAIT_AFTER_A_FAILURE: Duration = Duration::from_secs(60);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// After a probe that never reached the service.
const WAIT_AFTER_NO_RESULT: Duration = Duration::from_secs(1);
const SUCCESSES_TO_RESUME: u32 = 3;
/// A suspension this soon after edits have resumed keeps the waits of the earlier one.
const RELAPSE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The service refused edited requests, in a way that a resend makes up for.
    Refused,
    /// Edited requests failed in another way.
    Failed,
    /// `mode: verify` found a difference. No probe is sent.
    Changed,
}

/// The comparison that led to a suspension.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Evidence {
    pub cause: Cause,
    /// The status of the latest edited request that failed, or 200 if none did.
    pub status: u16,
    pub edited: u32,
    pub edited_failed: u32,
    pub unedited: u32,
    pub unedited_accepted: u32,
    /// Present if it is the decisions that differ.
    pub decision: Option<Shift>,
}

impl Evidence {
    pub fn new(cause: Cause, comparison: &Comparison, decision: Option<Shift>) -> Self {
        let edited = comparison.failures(Group::Edited);
        let unedited = comparison.failures(Group::Unedited);
        Self {
            cause,
            status: comparison.latest_edited_failure().map_or(200, |failure| failure.status),
            edited: edited.total(),
            edited_failed: edited.yes,
            unedited: unedited.total(),
            unedited_accepted: unedited.no,
            decision,
        }
    }
}

/// What outlasts a suspension, so that an edit that passes now and then is not tried ever more often.
#[derive(Debug, Default)]
pub struct Backoff {
    doublings: u32,
    resumed: Option<Instant>,
}

#[derive(Debug)]
pub struct Suspension {
    evidence: Evidence,
    since: Instant,
    next_probe: Instant,
    /// The evidence came from batches that had other variants' edits too. The variant is held back,
    /// but it is reported as suspended only once a probe with its edit alone has failed.
    is_provisional: bool,
    /// How the latest edit failed.
    failure_kind: FailureKind,
    successes_in_a_row: u32,
}

impl Suspension {
    pub fn new(
        evidence: Evidence,
        failure: Option<Failure>,
        blame_is_shared: bool,
        backoff: &mut Backoff,
        now: Instant,
    ) -> Self {
        let is_relapse = backoff.resumed.is_some_and(|resumed| now < resumed + RELAPSE);
        backoff.doublings = if is_relapse { backoff.doublings.saturating_add(1) } else { 0 };
        let mut suspension = Self {
            evidence,
            since: now,
            next_probe: now,
            is_provisional: blame_is_shared && !is_relapse,
            failure_kind: failure.map_or(FailureKind::Other, |failure| failure.kind),
            successes_in_a_row: 0,
        };
        if !suspension.is_provisional {
            suspension.next_probe += suspension.wait(backoff);
        }
        suspension
    }

    pub fn evidence(&self) -> &Evidence {
        &self.evidence
    }

    pub fn since(&self) -> Instant {
        self.since
    }

    pub fn is_provisional(&self) -> bool {
        self.is_provisional
    }

    pub fn edit_may_have_crashed_the_service(&self) -> bool {
        self.failure_kind == FailureKind::ConnectionLost
    }

    /// Gives nothing if the variant is not tried again until its route or the service is replaced.
    pub fn next_probe(&self) -> Option<Instant> {
        if self.evidence.cause == Cause::Changed && !self.is_provisional {
            None
        } else {
            Some(self.next_probe)
        }
    }

    pub fn make_probe_due(&mut self, now: Instant) {
        self.next_probe = now;
    }

    /// Returns whether this request is to be a probe. The next is then put off, so that only one is
    /// in flight, and so that one that never reports is still followed by another.
    pub fn start_probe_if_due(&mut self, backoff: &Backoff, now: Instant) -> bool {
        let is_due = self.next_probe().is_some_and(|next| now >= next);
        if is_due {
            self.next_probe = now + self.wait(backoff);
        }
        is_due
    }

    /// Takes the outcome of a probe, and returns whether edits may resume.
    pub fn end_probe(&mut self, outcome: Outcome, backoff: &mut Backoff, now: Instant) -> bool {
        match outcome {
            Outcome::Success => {
                self.successes_in_a_row += 1;
                self.next_probe = now;
            }
            Outcome::Failure(failure) => {
                if self.failure_kind != FailureKind::Refused && !self.is_provisional {
                    backoff.doublings = backoff.doublings.saturating_add(1);
                }
                self.failure_kind = failure.kind;
                self.successes_in_a_row = 0;
                self.is_provisional = false;
                self.next_probe = now + self.wait(backoff);
            }
            Outcome::Unknown => self.next_probe = now + WAIT_AFTER_NO_RESULT,
        }
        let may_resume = self.successes_in_a_row >= SUCCESSES_TO_RESUME;
        if may_resume {
            backoff.resumed = Some(now);
        }
        may_resume
    }

    fn wait(&self, backoff: &Backoff) -> Duration {
        if self.failure_kind == FailureKind::Refused {
            return WAIT_AFTER_A_REFUSAL;
        }
        let factor = 2_u32.saturating_pow(backoff.doublings);
        FIRST_WAIT_AFTER_A_FAILURE.saturating_mul(factor).min(LONGEST_WAIT)
    }
}
