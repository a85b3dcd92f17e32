//! Compares edited requests with unedited ones, to tell whether it is the edit that makes them fail.

use std::time::{Duration, Instant};

use super::{Cause, Evidence, Fate};
use crate::statistics::log_likelihood_ratio;

const MAX_REQUESTS: u32 = 128;
/// A trial that has all its requests waits this long for their answers.
const PATIENCE: Duration = Duration::from_secs(600);
/// The log-likelihood ratio that convicts the edit. Twelve failed edits beside twelve accepted
/// controls reach it, and arms that do not differ do so about once in ten million trials.
const CONVINCING: f64 = 16.0;
/// So many results that speak for the edit can end a trial early.
const ENOUGH_TO_ACQUIT: u32 = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Arm {
    Edited,
    Control,
}

pub(super) enum Finding {
    AgainstTheEdit(Evidence),
    NotTheEdit,
    Undecided,
}

#[derive(Debug, Default, Clone, Copy)]
struct Results {
    enrolled: u32,
    accepted: u32,
    failed: u32,
}

#[derive(Debug)]
pub(super) struct Trial {
    edited: Results,
    controls: Results,
    reported: u32,
    /// Of the latest edit that failed.
    status: u16,
    is_lost: bool,
    latest_request: Instant,
}

impl Trial {
    pub(super) fn new(now: Instant) -> Self {
        let (edited, controls) = Default::default();
        Self { edited, controls, reported: 0, status: 0, is_lost: false, latest_request: now }
    }

    pub(super) fn has_room(&self) -> bool {
        self.edited.enrolled + self.controls.enrolled < MAX_REQUESTS
    }

    pub(super) fn is_overdue(&self, now: Instant) -> bool {
        !self.has_room() && now > self.latest_request + PATIENCE
    }

    /// Of each two requests, one goes into each arm, unless another trial has `chosen` for it.
    pub(super) fn enrol(
        &mut self,
        chosen: Option<Arm>,
        now: Instant,
        coin: impl Fn() -> bool,
    ) -> Arm {
        let (edited, controls) = (self.edited.enrolled, self.controls.enrolled);
        let is_control = if edited == controls { coin() } else { controls < edited };
        let arm = chosen.unwrap_or(if is_control { Arm::Control } else { Arm::Edited });
        self.results(arm).enrolled += 1;
        self.latest_request = now;
        arm
    }

    fn results(&mut self, arm: Arm) -> &mut Results {
        if arm == Arm::Control { &mut self.controls } else { &mut self.edited }
    }

    pub(super) fn record(&mut self, arm: Arm, fate: Fate) -> Finding {
        self.reported += 1;
        match fate {
            Fate::Accepted => self.results(arm).accepted += 1,
            Fate::Failed(status) | Fate::Lost(status) => {
                self.results(arm).failed += 1;
                if arm == Arm::Edited {
                    (self.status, self.is_lost) = (status, fate == Fate::Lost(status));
                }
            }
            // Refusals that are resent have a test of their own.
            Fate::Saved(_) | Fate::RefusedEitherWay | Fate::Unknown => {}
        }
        let Self { edited, controls, .. } = *self;
        let ratio = log_likelihood_ratio(
            [edited.accepted, edited.failed],
            [controls.accepted, controls.failed],
        );
        let controls_succeed = controls.accepted > 2 * controls.failed;
        if edited.failed > edited.accepted && controls_succeed && ratio >= CONVINCING {
            Finding::AgainstTheEdit(Evidence {
                cause: Cause::Failed,
                status: self.status,
                edited: edited.accepted + edited.failed,
                edited_failed: edited.failed,
                unedited: controls.accepted + controls.failed,
                unedited_accepted: controls.accepted,
                may_have_crashed_it: self.is_lost,
            })
        } else if edited.accepted >= edited.failed + ENOUGH_TO_ACQUIT
            || controls.failed >= ENOUGH_TO_ACQUIT && !controls_succeed
            || self.reported >= MAX_REQUESTS
        {
            Finding::NotTheEdit
        } else {
            Finding::Undecided
        }
    }
}
