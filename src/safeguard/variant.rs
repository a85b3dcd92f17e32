//! The state of one variant of one route: editing, comparing or suspended.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;

use super::comparison::{CONVINCING, Comparison, Group};
use super::outcome::{Failure, FailureKind, Outcome, Report};
use super::siblings::Siblings;
use super::suspension::{Backoff, Cause, Evidence, Suspension};
use super::trigger::Trigger;
use super::verification::{Sample, Shift, Verified};
use crate::decision::codec::Decision;

/// The evidence that is enough once the route's edits have been shown to fail with the same status.
/// Two edited requests that fail beside two unedited ones that succeed give this much.
const CONVINCING_AFTER_SIBLINGS: f64 = 3.0;

/// What is done with one variant's items in one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Edited,
    /// Left unedited, and not compared.
    Withheld,
    /// In a group of the variant's comparison with this number.
    Compared {
        group: Group,
        number: u32,
    },
    /// Edited although edits are suspended, to see whether they may resume.
    Probe,
}

impl Role {
    pub fn edits(self) -> bool {
        matches!(self, Self::Edited | Self::Probe | Self::Compared { group: Group::Edited, .. })
    }
}

/// Which other variants have an edit in the same request.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Others {
    #[default]
    None,
    /// Each can be edited without the rest, so a failure may be any one's doing.
    Separable,
    /// They are all edited together or not at all.
    Inseparable,
}

/// What an operator is told about a variant.
#[derive(Debug, Clone)]
pub enum Standing {
    Verifying { requests: u32, sample: u32 },
    Verified(Verified),
    Suspended { evidence: Evidence, since: Instant, next_probe: Option<Instant> },
}

/// While edits succeed, a request reads two flags and adds to one count. It takes no lock.
#[derive(Debug)]
pub struct Variant {
    /// These two mirror `state`.
    is_editing: AtomicBool,
    is_verified: AtomicBool,
    /// Edited requests that have succeeded since the trigger last got a failure.
    successes: AtomicU64,
    /// Cleared by [`Variant::update_last_use`].
    is_used: AtomicBool,
    /// A resent original was refused too, so a refusal that names the edit may not be about it.
    refusals_are_doubted: AtomicBool,
    siblings: Arc<Siblings>,
    state: Mutex<Progress>,
}

#[derive(Debug, Default)]
struct Progress {
    phase: Phase,
    trigger: Trigger,
    backoff: Backoff,
    /// The number of the latest comparison. An answer to a request of an earlier one is ignored.
    comparisons: u32,
    verified: Option<Verified>,
    last_use: Option<Instant>,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Editing,
    /// It has a sample while the variant is being verified.
    Comparing {
        comparison: Comparison,
        sample: Option<Sample>,
    },
    Suspended(Suspension),
}

/// How a comparison has ended.
enum Conclusion {
    EditIsHarmless,
    Verified(Verified),
    FailuresDiffer(Cause),
    DecisionsDiffer(Shift),
}

impl Variant {
    pub fn new(siblings: Arc<Siblings>) -> Self {
        Self {
            is_editing: AtomicBool::new(true),
            is_verified: AtomicBool::new(false),
            successes: AtomicU64::new(0),
            is_used: AtomicBool::new(true),
            refusals_are_doubted: AtomicBool::new(false),
            siblings,
            state: Mutex::default(),
        }
    }

    fn update<T>(&self, change: impl FnOnce(&mut Progress) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        self.is_editing.store(matches!(state.phase, Phase::Editing), Relaxed);
        self.is_verified.store(state.verified.is_some(), Relaxed);
        result
    }

    /// Gives a request its role. `sample` is the size of the sample, if the variant's rule has to
    /// be verified. In a comparison, `group` is told whether the edit is likely to fail.
    pub fn role(
        &self,
        sample: Option<u32>,
        now: Instant,
        group: impl FnOnce(bool) -> Group,
    ) -> Role {
        self.is_used.store(true, Relaxed);
        let size_to_verify = sample.filter(|_| !self.is_verified.load(Relaxed));
        if self.is_editing.load(Relaxed) && size_to_verify.is_none() {
            return Role::Edited;
        }
        self.update(|state| {
            if let Some(size) = size_to_verify {
                state.begin_verifying(size);
            }
            match &state.phase {
                Phase::Editing => Role::Edited,
                Phase::Comparing { sample, .. } => {
                    let is_likely_to_fail =
                        sample.is_none() && self.siblings.failing_status(now).is_some();
                    Role::Compared { group: group(is_likely_to_fail), number: state.comparisons }
                }
                Phase::Suspended(_) => Role::Withheld,
            }
        })
    }

    /// Returns whether this request is to be a probe.
    pub fn start_probe_if_due(&self, now: Instant) -> bool {
        self.update(|state| match &mut state.phase {
            Phase::Suspended(suspension) => suspension.start_probe_if_due(&state.backoff, now),
            _ => false,
        })
    }

    /// Takes the outcome of a request, and returns whether the variant's standing may have changed.
    pub fn report(
        &self,
        role: Role,
        report: Report<'_>,
        decision: Option<&Decision>,
        others: Others,
    ) -> bool {
        match (role, report.outcome) {
            (Role::Probe, outcome) => self.update(|state| state.end_probe(outcome, report.now)),
            (Role::Withheld, _) | (_, Outcome::Unknown) => false,
            (Role::Edited, Outcome::Success) => {
                self.successes.fetch_add(1, Relaxed);
                false
            }
            (Role::Edited, Outcome::Failure(_)) => {
                let successes = u32::try_from(self.successes.swap(0, Relaxed)).unwrap_or(u32::MAX);
                self.update(|state| state.add_failure(successes));
                false
            }
            (Role::Compared { group, number }, _) => self.update(|state| {
                let Phase::Comparing { comparison, sample } = &mut state.phase else {
                    return false;
                };
                if number != state.comparisons {
                    return false;
                }
                let failure = report.outcome.failure();
                comparison.add(group, failure);
                if let Some(sample) = sample {
                    sample.add_request(group, failure.is_none(), report.took);
                    if let Some(decision) = decision {
                        sample.add_decision(group, decision);
                    }
                }
                // Each variant of a batch would add the same answer to the route's sum again.
                if others == Others::None {
                    self.siblings.add(group, failure, report.now);
                }
                let Some(conclusion) = self.conclude(comparison, sample.as_ref(), report.now)
                else {
                    return false;
                };
                self.act_on(conclusion, state, others == Others::Separable, report.now);
                true
            }),
        }
    }

    /// Gives nothing while the comparison has to go on.
    fn conclude(
        &self,
        comparison: &Comparison,
        sample: Option<&Sample>,
        now: Instant,
    ) -> Option<Conclusion> {
        if let Some(Failure { status, kind }) = comparison.latest_edited_failure() {
            let cause = if kind == FailureKind::Refused { Cause::Refused } else { Cause::Failed };
            let evidence = comparison.evidence_against_the_edit();
            if evidence >= CONVINCING {
                self.siblings.note_failing_edit(status, now);
                return Some(Conclusion::FailuresDiffer(if sample.is_some() {
                    Cause::Changed
                } else {
                    cause
                }));
            }
            // This is weaker evidence, so even under `verify` the edit is tried again later.
            if evidence >= CONVINCING_AFTER_SIBLINGS
                && self.siblings.failing_status(now) == Some(status)
            {
                return Some(Conclusion::FailuresDiffer(cause));
            }
        }
        let Some(sample) = sample else {
            return comparison.clears_the_edit().then_some(Conclusion::EditIsHarmless);
        };
        if let Some(shift) = sample.convincing_shift() {
            return Some(Conclusion::DecisionsDiffer(shift));
        }
        if !sample.is_complete() || comparison.leans_against_the_edit() {
            return None;
        }
        Some(match sample.shift_at_the_end() {
            Some(shift) => Conclusion::DecisionsDiffer(shift),
            None => Conclusion::Verified(sample.to_verified(comparison, now)),
        })
    }

    fn act_on(
        &self,
        conclusion: Conclusion,
        state: &mut Progress,
        blame_is_shared: bool,
        now: Instant,
    ) {
        let Phase::Comparing { comparison, .. } = std::mem::take(&mut state.phase) else { return };
        self.successes.store(0, Relaxed);
        let (evidence, blame_is_shared) = match conclusion {
            Conclusion::EditIsHarmless => {
                state.trigger.restart(comparison.failures(Group::Unedited));
                return;
            }
            Conclusion::Verified(verified) => {
                state.trigger.restart(comparison.failures(Group::Unedited));
                state.verified = Some(verified);
                return;
            }
            Conclusion::FailuresDiffer(cause) => {
                self.refusals_are_doubted.store(false, Relaxed);
                (Evidence::new(cause, &comparison, None), blame_is_shared)
            }
            // Each item of a batch has its own decision, so no other variant can be to blame.
            Conclusion::DecisionsDiffer(shift) => {
                (Evidence::new(Cause::Changed, &comparison, Some(shift)), false)
            }
        };
        let failure = comparison.latest_edited_failure();
        let suspension =
            Suspension::new(evidence, failure, blame_is_shared, &mut state.backoff, now);
        state.phase = Phase::Suspended(suspension);
        state.trigger = Trigger::default();
    }

    pub fn refusals_are_doubted(&self) -> bool {
        self.refusals_are_doubted.load(Relaxed)
    }

    /// The doubt lasts until a comparison shows that the edit does fail requests.
    pub fn doubt_refusals(&self) {
        self.refusals_are_doubted.store(true, Relaxed);
    }

    /// Gives nothing for a variant that is simply being edited, or compared after some failures.
    pub fn standing(&self) -> Option<Standing> {
        let state = self.state.lock();
        match &state.phase {
            Phase::Suspended(suspension) if !suspension.is_provisional() => {
                Some(Standing::Suspended {
                    evidence: suspension.evidence().clone(),
                    since: suspension.since(),
                    next_probe: suspension.next_probe(),
                })
            }
            Phase::Comparing { sample: Some(sample), .. } => {
                Some(Standing::Verifying { requests: sample.requests(), sample: sample.size() })
            }
            _ => state.verified.clone().map(Standing::Verified),
        }
    }

    /// Gives the time of the latest call at which the variant had had a new request.
    pub fn update_last_use(&self, now: Instant) -> Instant {
        let mut state = self.state.lock();
        if self.is_used.swap(false, Relaxed) {
            state.last_use = Some(now);
        }
        state.last_use.unwrap_or(now)
    }

    /// The edit is another one now, so what was learned about the old one no longer counts.
    pub fn route_replaced(&self, now: Instant) {
        self.refusals_are_doubted.store(false, Relaxed);
        self.update(|state| state.start_afresh(now));
    }

    /// As [`Variant::route_replaced`], unless it may have been an edit that ended the old service.
    /// Another edit would then end the new one, and no comparison would ever finish.
    pub fn service_replaced(&self, now: Instant) {
        self.update(|state| {
            state.verified = None;
            match &mut state.phase {
                Phase::Suspended(suspension) if suspension.edit_may_have_crashed_the_service() => {}
                Phase::Comparing { comparison, sample } if !comparison.latest_edit_succeeded() => {
                    *sample = None;
                }
                Phase::Editing => state.trigger.lower_baseline(),
                _ => state.start_afresh(now),
            }
        });
    }
}

impl Progress {
    fn begin_comparing(&mut self) {
        self.comparisons = self.comparisons.wrapping_add(1);
        self.phase = Phase::Comparing { comparison: Comparison::default(), sample: None };
    }

    fn begin_verifying(&mut self, size: u32) {
        if self.verified.is_some() {
            return;
        }
        if let Phase::Editing = self.phase {
            self.begin_comparing();
        }
        if let Phase::Comparing { sample, .. } = &mut self.phase {
            sample.get_or_insert_with(|| Sample::new(size));
        }
    }

    fn add_failure(&mut self, successes_before: u32) {
        if matches!(self.phase, Phase::Editing) && self.trigger.add_failure(successes_before) {
            self.begin_comparing();
        }
    }

    /// Returns whether the standing may have changed.
    fn end_probe(&mut self, outcome: Outcome, now: Instant) -> bool {
        let Phase::Suspended(suspension) = &mut self.phase else { return false };
        if suspension.end_probe(outcome, &mut self.backoff, now) {
            self.phase = Phase::Editing;
        }
        true
    }

    /// A suspension lasts until its probes succeed, the first of which is due at once. One that has
    /// no probes ends, and the variant is verified again.
    fn start_afresh(&mut self, now: Instant) {
        self.trigger = Trigger::default();
        self.backoff = Backoff::default();
        self.verified = None;
        match &mut self.phase {
            Phase::Suspended(suspension) if suspension.next_probe().is_some() => {
                suspension.make_probe_due(now);
            }
            _ => self.phase = Phase::Editing,
        }
    }
}
