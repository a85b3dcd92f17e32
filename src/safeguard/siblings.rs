//! What the variants of one route have shown together.
//!
//! A release that refuses one variant's edit usually refuses the same edit in the others. If each of
//! 20 variants had to be convincing alone, 20 times as many callers would fail. So their comparisons
//! are also added up. Once that sum or any one variant is convincing, a variant that fails with the
//! same status needs far less evidence of its own.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::comparison::{CONVINCING, Comparison, Group};
use super::outcome::Failure;

/// How long the evidence of some variants counts for the others.
const MEMORY: Duration = Duration::from_secs(600);

#[derive(Debug, Default)]
pub struct Siblings(Mutex<Pooled>);

#[derive(Debug, Default)]
struct Pooled {
    sum: Comparison,
    latest_request: Option<Instant>,
    /// When an edit of this route was last shown to fail, and with which status.
    shown_to_fail: Option<(Instant, u16)>,
}

impl Siblings {
    /// Adds a request from any variant's comparison.
    pub fn add(&self, group: Group, failure: Option<Failure>, now: Instant) {
        let mut state = self.0.lock();
        let is_stale = state.latest_request.is_some_and(|latest| now > latest + MEMORY);
        if is_stale || state.sum.clears_the_edit() {
            state.sum = Comparison::default();
        }
        state.latest_request = Some(now);
        state.sum.add(group, failure);
        if let Some(failure) = state.sum.latest_edited_failure()
            && state.sum.evidence_against_the_edit() >= CONVINCING
        {
            state.shown_to_fail = Some((now, failure.status));
            state.sum = Comparison::default();
        }
    }

    /// Notes that one variant's own comparison was convincing.
    pub fn note_failing_edit(&self, status: u16, now: Instant) {
        self.0.lock().shown_to_fail = Some((now, status));
    }

    /// The status with which an edit of this route has lately been shown to fail.
    pub fn failing_status(&self, now: Instant) -> Option<u16> {
        let (at, status) = self.0.lock().shown_to_fail?;
        (now < at + MEMORY).then_some(status)
    }

    pub fn forget(&self) {
        *self.0.lock() = Pooled::default();
    }
}
