//! Which variants of one request are edited, and where its outcome is reported.

use std::sync::Arc;
use std::time::Instant;

use hashbrown::HashMap;
use smallvec::SmallVec;

use super::comparison::Group;
use super::outcome::{Failure, FailureKind, Outcome, Report};
use super::variant::{Others, Role, Variant};
use crate::decision::codec::Decision;

/// A batch counts as one request for each of its variants, however many items they have.
#[derive(Debug, Default)]
pub struct Assignment {
    members: SmallVec<[Member; 1]>,
    /// The position of each member but the first, by the address of its variant.
    positions: HashMap<usize, usize>,
    others: Others,
}

#[derive(Debug)]
struct Member {
    variant: Arc<Variant>,
    /// The index of its first item, whose decision is the one that is compared.
    item: usize,
    /// The size of the sample, if its rule has to be verified.
    sample: Option<u32>,
    role: Role,
}

impl Assignment {
    /// Adds the variant of an item that has an edit, unless it is there already. Returns its position.
    pub fn add(&mut self, variant: Arc<Variant>, item: usize, sample: Option<u32>) -> usize {
        // Most requests have one variant, and then need no map.
        if let Some(first) = self.members.first() {
            if Arc::ptr_eq(&first.variant, &variant) {
                return 0;
            }
            let next = self.members.len();
            let position = *self.positions.entry(Arc::as_ptr(&variant).addr()).or_insert(next);
            if position < next {
                return position;
            }
        }
        self.members.push(Member { variant, item, sample, role: Role::Edited });
        self.members.len() - 1
    }

    /// Decides which variants are edited. Until this is called, all are.
    ///
    /// `coin` must be random, so that no rhythm in the traffic can pass for a difference between the
    /// groups. With `all_or_none`, the body cannot be edited for only some of its variants.
    pub fn choose_roles(&mut self, all_or_none: bool, now: Instant, coin: impl Fn() -> bool) {
        if self.members.len() > 1 {
            self.others = if all_or_none { Others::Inseparable } else { Others::Separable };
        }
        let mut group = None;
        for member in &mut self.members {
            member.role = member.variant.role(member.sample, now, |is_likely_to_fail| {
                *group.get_or_insert_with(|| {
                    // An unedited request costs only a warning. So where an edit is likely to cost
                    // a caller its answer, three requests in four go unedited.
                    let is_edited = coin() && (!is_likely_to_fail || coin());
                    if is_edited { Group::Edited } else { Group::Unedited }
                })
            });
        }

        let is_due = |it: &Member| it.role == Role::Withheld && it.variant.start_probe_if_due(now);
        if let Some(probe) = self.members.iter().position(is_due) {
            // A probe is its request's only edit if it can be, so that the answer is about it.
            for member in &mut self.members {
                member.role = match member.role {
                    _ if !all_or_none => Role::Withheld,
                    Role::Withheld => Role::Probe,
                    _ => Role::Edited,
                };
            }
            self.members[probe].role = Role::Probe;
        } else if all_or_none && self.members.iter().any(|it| it.role == Role::Withheld) {
            self.members.iter_mut().for_each(|member| member.role = Role::Withheld);
        } else if group == Some(Group::Unedited) {
            // An unedited request has no edit at all, or another variant's could make it fail.
            for member in self.members.iter_mut().filter(|it| it.role == Role::Edited) {
                member.role = Role::Withheld;
            }
        }
    }

    /// For each variant in the order in which they were added, whether it is edited.
    pub fn edits(&self) -> impl Iterator<Item = bool> {
        self.members.iter().map(|member| member.role.edits())
    }

    /// Whether the request is left unedited for a comparison.
    pub fn is_a_control(&self) -> bool {
        self.members
            .iter()
            .any(|it| matches!(it.role, Role::Compared { group: Group::Unedited, .. }))
    }

    /// Whether this is the periodic retry of a suspended edit.
    pub fn is_a_probe(&self) -> bool {
        self.members.iter().any(|member| member.role == Role::Probe)
    }

    /// Whether an earlier refusal that seemed to be about the edit turned out not to be.
    pub fn refusals_are_doubted(&self) -> bool {
        self.members.iter().any(|member| member.variant.refusals_are_doubted())
    }

    /// Call it when the request was resent, and the service refused the original too.
    pub fn original_was_refused(&self) {
        for member in self.members.iter().filter(|member| member.role.edits()) {
            member.variant.doubt_refusals();
        }
    }

    /// An item whose answer lacks its decision has failed, whatever the status was.
    ///
    /// Returns whether any variant's standing may have changed.
    pub fn report(&self, report: Report<'_>) -> bool {
        let mut has_changed = false;
        for Member { variant, item, role, .. } in &self.members {
            let decision = report.decisions.get(*item);
            let mut own = report;
            if decision == Some(&Decision::Missing) {
                own.outcome = Outcome::Failure(Failure { status: 200, kind: FailureKind::Other });
            }
            has_changed |= variant.report(*role, own, decision, self.others);
        }
        has_changed
    }
}
