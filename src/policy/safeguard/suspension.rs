//! While a variant's edits are suspended: why, and when one is tried again.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::Fate;

/// A refused probe costs its caller only a resend.
const WAIT_AFTER_A_REFUSAL: Duration = Duration::from_secs(10);
/// A failed probe is a failed request, so those waits double, from the first of these to the second.
const WAITS_AFTER_FAILURES: [Duration; 2] = [Duration::from_secs(60), Duration::from_secs(3600)];
/// After a probe that told nothing, such as one that was invalid in itself.
const WAIT_AFTER_NO_NEWS: Duration = Duration::from_secs(1);
const ACCEPTED_TO_RESUME: u32 = 3;
/// A suspension this soon after a resumption goes on where the earlier one left off.
const RELAPSE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Edits were refused, and their originals accepted.
    Refused,
    /// In a trial, edited requests failed and unedited ones did not.
    Failed,
}

/// The requests that led to a suspension.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Evidence {
    pub cause: Cause,
    /// Of the latest edit that was refused or failed.
    pub status: u16,
    pub edited: u32,
    pub edited_failed: u32,
    pub unedited: u32,
    pub unedited_accepted: u32,
    /// That edit got no answer, because the service broke the connection off.
    #[serde(skip)]
    pub(super) may_have_crashed_it: bool,
}

#[derive(Debug, Clone)]
pub struct Suspension {
    pub evidence: Evidence,
    pub since: Instant,
    pub next_probe: Instant,
    /// The evidence came from batches with other edits, and no probe has confirmed it yet.
    pub(super) is_provisional: bool,
    /// A resend would save the caller of a probe, as far as is known.
    can_be_saved: bool,
    accepted_in_a_row: u32,
}

/// What outlasts a suspension, so that an edit that passes now and then is not tried ever more often.
#[derive(Debug, Default)]
pub(super) struct Backoff {
    failures: u32,
    resumed: Option<Instant>,
}

impl Suspension {
    pub(super) fn new(
        evidence: Evidence,
        is_shared: bool,
        backoff: &mut Backoff,
        now: Instant,
    ) -> Self {
        let is_relapse = backoff.resumed.is_some_and(|resumed| now < resumed + RELAPSE);
        backoff.failures = if is_relapse { backoff.failures + 1 } else { 0 };
        let mut suspension = Self {
            evidence,
            since: now,
            next_probe: now,
            is_provisional: is_shared && !is_relapse,
            can_be_saved: evidence.cause == Cause::Refused,
            accepted_in_a_row: 0,
        };
        if !suspension.is_provisional {
            suspension.next_probe += suspension.wait(backoff);
        }
        suspension
    }

    fn wait(&self, backoff: &Backoff) -> Duration {
        let [first, longest] = WAITS_AFTER_FAILURES;
        match self.can_be_saved {
            true => WAIT_AFTER_A_REFUSAL,
            false => first.saturating_mul(2_u32.saturating_pow(backoff.failures)).min(longest),
        }
    }

    /// Only one probe is out at a time, and one that never reports is followed by another.
    pub(super) fn take_probe(&mut self, backoff: &Backoff, now: Instant) -> bool {
        let is_due = now >= self.next_probe;
        if is_due {
            self.next_probe = now + self.wait(backoff);
        }
        is_due
    }

    /// Takes the fate of a probe.
    pub(super) fn may_resume_after(
        &mut self,
        fate: Fate,
        backoff: &mut Backoff,
        now: Instant,
    ) -> bool {
        match fate {
            Fate::Accepted => {
                self.accepted_in_a_row += 1;
                self.next_probe = now;
            }
            Fate::Saved(_) | Fate::Failed(_) | Fate::Lost(_) => {
                let is_another_failure = !self.can_be_saved && !self.is_provisional;
                backoff.failures = backoff.failures.saturating_add(is_another_failure.into());
                self.can_be_saved = matches!(fate, Fate::Saved(_));
                self.evidence.may_have_crashed_it = matches!(fate, Fate::Lost(_));
                (self.accepted_in_a_row, self.is_provisional) = (0, false);
                self.next_probe = now + self.wait(backoff);
            }
            Fate::RefusedEitherWay | Fate::Unknown => self.next_probe = now + WAIT_AFTER_NO_NEWS,
        }
        let may_resume = self.accepted_in_a_row >= ACCEPTED_TO_RESUME;
        if may_resume {
            backoff.resumed = Some(now);
        }
        may_resume
    }
}
