//! Compares the failures of edited requests with those of unedited ones.

use super::outcome::Failure;
use crate::statistics::{Counts, Excess, evidence_of_difference};

/// The evidence that suspends a variant. However long a comparison runs, chance gives this much in
/// at most 1 of 10,000.
pub const CONVINCING: f64 = 10_000.0;

/// The edit is cleared once there is [`CLEARING`] evidence that it does not multiply the odds of a
/// failure by [`HARMFUL_FACTOR`]. That takes about 20 failures where they are rare.
const HARMFUL_FACTOR: f64 = 3.0;
const CLEARING: f64 = 20.0;

/// Where all requests end alike there is no evidence either way, so a comparison also ends after
/// these many in a row.
const UNEDITED_FAILURES_TO_END: u32 = 8;
const EDITED_SUCCESSES_TO_END: u32 = 200;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Group {
    Edited,
    Unedited,
}

#[derive(Debug, Default)]
pub struct Comparison {
    /// In both groups, `yes` counts the failures.
    edited: Counts,
    unedited: Counts,
    edited_successes_in_a_row: u32,
    unedited_failures_in_a_row: u32,
    latest_edited_failure: Option<Failure>,
}

impl Comparison {
    /// Adds one request, which has succeeded if it has no `failure`.
    pub fn add(&mut self, group: Group, failure: Option<Failure>) {
        match (group, failure) {
            (Group::Edited, None) => self.edited_successes_in_a_row += 1,
            (Group::Edited, Some(_)) => {
                self.edited_successes_in_a_row = 0;
                self.latest_edited_failure = failure;
            }
            (Group::Unedited, None) => self.unedited_failures_in_a_row = 0,
            (Group::Unedited, Some(_)) => {
                self.unedited_failures_in_a_row = self.unedited_failures_in_a_row.saturating_add(1);
            }
        }
        match group {
            Group::Edited => self.edited.add(failure.is_some()),
            Group::Unedited => self.unedited.add(failure.is_some()),
        }
    }

    pub fn failures(&self, group: Group) -> Counts {
        match group {
            Group::Edited => self.edited,
            Group::Unedited => self.unedited,
        }
    }

    pub fn latest_edited_failure(&self) -> Option<Failure> {
        self.latest_edited_failure
    }

    pub fn latest_edit_succeeded(&self) -> bool {
        self.edited_successes_in_a_row > 0
    }

    /// The evidence that edited requests fail more often. An edit that prevents failures has none.
    pub fn evidence_against_the_edit(&self) -> f64 {
        if self.edited.share() > self.unedited.share() {
            evidence_of_difference(self.edited, self.unedited)
        } else {
            0.0
        }
    }

    pub fn clears_the_edit(&self) -> bool {
        // An edit that fails rarely has long runs of successes, and a noisy service has runs of
        // failures. So each result that speaks against the edit makes these runs longer.
        let more_failures = self.edited.yes.saturating_sub(self.unedited.yes);
        let fewer_successes = self.unedited.no.saturating_sub(self.edited.no);
        self.edited_successes_in_a_row / EDITED_SUCCESSES_TO_END > more_failures
            || self.unedited_failures_in_a_row / UNEDITED_FAILURES_TO_END > fewer_successes
            || self.excess().evidence_against_factor(HARMFUL_FACTOR) >= CLEARING
    }

    /// Whether edited requests fail suspiciously more, which is far short of convincing.
    pub fn leans_against_the_edit(&self) -> bool {
        self.excess().is_above(2.0) && !self.clears_the_edit()
    }

    fn excess(&self) -> Excess {
        Excess::of(self.edited, self.unedited)
    }
}
