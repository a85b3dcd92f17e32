//! Decides from the service's answers whether one variant's requests are still edited.
//!
//! Each request that would be edited gets a [`Role`], and later reports its [`Fate`]. While edits are
//! accepted, both steps only read one flag. `docs/safeguard.md` has the tests of evidence in words.

mod suspension;
#[cfg(test)]
mod tests;
mod trial;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use smallvec::SmallVec;

pub use suspension::{Cause, Evidence, Suspension};

use suspension::Backoff;
use trial::{Arm, Finding, Trial};

/// Edits are suspended once those whose original did better lead the others by this many. Chance
/// refuses an edit and accepts its original at most one time in four, so it gets this far less than
/// once in 3^16 starts.
const REFUSALS_TO_SUSPEND: u32 = 16;
/// A trial begins once failed edits lead accepted ones by this many.
const FAILURES_TO_TRY: u32 = 8;
/// Each request in a trial has to be followed by this many outside one, which keeps trials to 5%.
const REST_FOR_A_TRIAL_REQUEST: u32 = 19;

/// What is done with a variant's items in one request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Edited,
    Withheld,
    /// Edited, to compare with the controls of a trial.
    OnTrial,
    /// Left unedited, in a trial.
    Control,
    /// Edited while edits are suspended, to see whether they may resume.
    Probe,
}

impl Role {
    pub fn edits(self) -> bool {
        !matches!(self, Self::Withheld | Self::Control)
    }
}

/// What became of a request. A number is the status of its first answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Accepted,
    /// The edit was refused, and the original was then accepted.
    Saved(u16),
    /// The edit was refused, and the original did no better.
    RefusedEitherWay,
    /// It failed in a way that is not resent.
    Failed(u16),
    /// The service broke the connection off, and may have crashed.
    Lost(u16),
    /// It says nothing about edits: the service never saw it, for example.
    Unknown,
}

#[derive(Debug, Clone, Copy)]
pub struct Report {
    pub role: Role,
    pub fate: Fate,
    /// The request was a batch with other variants that are edited, and one of those may be to blame.
    pub is_shared: bool,
}

#[derive(Debug, Default)]
pub struct Safeguard {
    /// Clear while an accepted edit would change nothing in `state`.
    is_wary: AtomicBool,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    refusals: Lead,
    failures: u32,
    /// The requests that must still pass before another trial.
    rest: u32,
    phase: Phase,
    backoff: Backoff,
}

#[derive(Debug, Default)]
enum Phase {
    #[default]
    Editing,
    Trial(Box<Trial>),
    Suspended(Box<Suspension>),
}

/// Of the edits since the saved ones last had no lead: how many there were, and were saved.
#[derive(Debug, Default)]
struct Lead {
    edits: u32,
    saved: u32,
}

impl Lead {
    /// Gives the lead.
    fn add(&mut self, is_saved: bool) -> u32 {
        self.edits = self.edits.saturating_add(1);
        self.saved = self.saved.saturating_add(is_saved.into());
        let lead = self.saved.saturating_sub(self.edits - self.saved);
        if lead == 0 {
            *self = Self::default();
        }
        lead
    }
}

/// Gives a role to each of the distinct variants that one request would have edited. `coin` must be
/// random, so that no rhythm in the traffic can pass for a difference between a trial's arms.
pub fn assign(
    safeguards: &[&Safeguard],
    now: Instant,
    coin: impl Fn() -> bool,
) -> SmallVec<[Role; 2]> {
    let mut roles = SmallVec::from_elem(Role::Edited, safeguards.len());
    if !safeguards.iter().any(|it| it.is_wary.load(Relaxed)) {
        return roles;
    }
    // A probe is its request's only edit, so that its answer is about one variant.
    if let Some(probing) = safeguards.iter().position(|it| it.update(|it| it.take_probe(now))) {
        roles.fill(Role::Withheld);
        roles[probing] = Role::Probe;
        return roles;
    }
    let mut arm = None;
    for (role, safeguard) in roles.iter_mut().zip(safeguards) {
        *role = safeguard.update(|state| state.role(&mut arm, now, &coin));
    }
    // A control has no edit at all, or another variant's could make it fail.
    if arm == Some(Arm::Control) {
        roles.iter_mut().filter(|role| **role == Role::Edited).for_each(|it| *it = Role::Withheld);
    }
    roles
}

impl Safeguard {
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let is_calm = matches!(state.phase, Phase::Editing)
            && (state.refusals.edits, state.failures, state.rest) == (0, 0, 0);
        self.is_wary.store(!is_calm, Relaxed);
        result
    }

    /// Says whether [`Safeguard::suspension`] has begun or ended.
    pub fn report(&self, report: Report, now: Instant) -> bool {
        let is_routine = report.fate == Fate::Accepted && !self.is_wary.load(Relaxed);
        !is_routine
            && report.role != Role::Withheld
            && self.update(|state| {
                let was_suspended = state.suspension().is_some();
                state.report(report, now);
                was_suspended != state.suspension().is_some()
            })
    }

    /// Absent too while the blame may still be another variant's, which the next request settles.
    pub fn suspension(&self) -> Option<Suspension> {
        self.is_wary.load(Relaxed).then(|| self.state.lock().suspension().cloned()).flatten()
    }

    /// The edit is another one now, so what was learned of the old one no longer counts.
    pub fn route_replaced(&self, now: Instant) {
        self.update(|state| state.start_afresh(now));
    }

    /// If it was an edit that ended the old service, another would end the new one.
    pub fn service_replaced(&self, now: Instant) {
        self.update(|state| match &state.phase {
            Phase::Suspended(suspension) if suspension.evidence.may_have_crashed_it => {}
            Phase::Suspended(_) => state.start_afresh(now),
            _ => {}
        });
    }
}

impl State {
    fn suspension(&self) -> Option<&Suspension> {
        match &self.phase {
            Phase::Suspended(suspension) if !suspension.is_provisional => Some(suspension),
            _ => None,
        }
    }

    fn start_afresh(&mut self, now: Instant) {
        let phase = match std::mem::take(&mut self.phase) {
            Phase::Suspended(mut suspension) => {
                suspension.next_probe = now;
                Phase::Suspended(suspension)
            }
            _ => Phase::Editing,
        };
        *self = Self { phase, ..Self::default() };
    }

    fn take_probe(&mut self, now: Instant) -> bool {
        let Phase::Suspended(suspension) = &mut self.phase else { return false };
        suspension.take_probe(&self.backoff, now)
    }

    /// `arm` is the request's, if another of its variants is on trial too.
    fn role(&mut self, arm: &mut Option<Arm>, now: Instant, coin: impl Fn() -> bool) -> Role {
        match &self.phase {
            Phase::Editing if self.failures >= FAILURES_TO_TRY && self.rest == 0 => {
                self.phase = Phase::Trial(Trial::new(now).into());
            }
            Phase::Trial(trial) if trial.is_overdue(now) => self.end_trial(),
            _ => {}
        }
        match &mut self.phase {
            Phase::Suspended(_) => Role::Withheld,
            Phase::Trial(trial) if trial.has_room() => {
                self.rest += REST_FOR_A_TRIAL_REQUEST;
                match *arm.insert(trial.enrol(*arm, now, coin)) {
                    Arm::Edited => Role::OnTrial,
                    Arm::Control => Role::Control,
                }
            }
            _ => {
                self.rest = self.rest.saturating_sub(1);
                Role::Edited
            }
        }
    }

    fn end_trial(&mut self) {
        (self.phase, self.failures) = (Phase::Editing, 0);
    }

    fn report(&mut self, Report { role, fate, is_shared }: Report, now: Instant) {
        let evidence = match (&mut self.phase, role) {
            (Phase::Suspended(suspension), Role::Probe) => {
                if suspension.may_resume_after(fate, &mut self.backoff, now) {
                    self.phase = Phase::Editing;
                }
                return;
            }
            (Phase::Suspended(_), _) => return,
            (Phase::Trial(trial), Role::OnTrial | Role::Control) => {
                let arm = if role == Role::Control { Arm::Control } else { Arm::Edited };
                match trial.record(arm, fate) {
                    Finding::AgainstTheEdit(evidence) => Some(evidence),
                    Finding::NotTheEdit => {
                        self.end_trial();
                        None
                    }
                    Finding::Undecided => None,
                }
            }
            _ => None,
        };
        let evidence = evidence.or_else(|| role.edits().then(|| self.weigh(fate)).flatten());
        if let Some(evidence) = evidence {
            let suspension = Suspension::new(evidence, is_shared, &mut self.backoff, now);
            self.phase = Phase::Suspended(suspension.into());
            (self.refusals, self.failures, self.rest) = Default::default();
        }
    }

    /// Counts the fate of an edit, and gives the evidence once its refusals are enough.
    fn weigh(&mut self, fate: Fate) -> Option<Evidence> {
        match fate {
            Fate::Accepted => {
                self.failures = self.failures.saturating_sub(1);
                self.refusals.add(false);
            }
            Fate::RefusedEitherWay => _ = self.refusals.add(false),
            Fate::Saved(status) => {
                let is_enough = self.refusals.add(true) >= REFUSALS_TO_SUSPEND;
                let Lead { edits, saved } = self.refusals;
                return is_enough.then_some(Evidence {
                    cause: Cause::Refused,
                    status,
                    edited: edits,
                    edited_failed: saved,
                    unedited: saved,
                    unedited_accepted: saved,
                    may_have_crashed_it: false,
                });
            }
            Fate::Failed(_) | Fate::Lost(_) => {
                self.failures = (self.failures + 1).min(FAILURES_TO_TRY);
            }
            Fate::Unknown => {}
        }
        None
    }
}
