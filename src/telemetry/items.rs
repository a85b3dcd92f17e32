//! The judged items of one request, each with its variant, for as long as the request lasts.

use std::sync::Arc;
use std::time::Instant;

use smallvec::SmallVec;

use super::metrics::{VariantCounts, Variants};
use crate::policy::Treatment;
use crate::policy::safeguard::{self, Role, Safeguard};
use crate::route::Inspection;

/// In the order of the verdicts.
#[derive(Default)]
pub struct Items(SmallVec<[Item; 1]>);

struct Item {
    variant: Arc<VariantCounts>,
    /// Its position among all the items, with those that are no objects.
    index: usize,
    /// Its treatment if its rule edits the body, unless the safeguard holds that back. With
    /// `annotate`, only defaults are set.
    edit: Option<Treatment>,
    trips_guard: bool,
    is_withheld: bool,
    /// Only the first edited item of each variant has one, so that a batch is one piece of evidence.
    role: Option<Role>,
}

impl Items {
    pub(super) fn of(
        inspection: &Inspection<'_>,
        route: Option<&Arc<str>>,
        variants: &Variants,
    ) -> Self {
        let mut items = SmallVec::<[Item; 1]>::with_capacity(inspection.items.len());
        let mut previous = None;
        for (index, verdict) in inspection.verdicts() {
            // A batch's items mostly have one variant.
            let is_the_same = previous.replace(&verdict.variant) == Some(&verdict.variant);
            let known = items.last().filter(|_| is_the_same).map(|item| item.variant.clone());
            items.push(Item {
                variant: known.unwrap_or_else(|| variants.of(route, verdict)),
                index: index.unwrap_or(0),
                edit: verdict.is_edited().then_some(verdict.treatment),
                trips_guard: verdict.state.trips_guard(),
                is_withheld: false,
                role: None,
            });
        }
        Self(items)
    }

    /// Gives each edited variant its role. `suspends` is `safeguard.suspend`.
    pub fn assign_roles(&mut self, suspends: bool, now: Instant) {
        let roles_of = |safeguards: &[&Safeguard]| match suspends {
            true => safeguard::assign(safeguards, now, fastrand::bool),
            false => SmallVec::from_elem(Role::Edited, safeguards.len()),
        };
        // Most requests have one item, and need none of the allocations below.
        if let [only] = &mut self.0[..] {
            let role = roles_of(&[&only.variant.edits.safeguard])[0];
            (only.role, only.is_withheld) = (Some(role), !role.edits());
            return;
        }
        let mut edited: Vec<_> = self.0.iter_mut().filter(|item| item.edit.is_some()).collect();
        edited.sort_by_key(|item| Arc::as_ptr(&item.variant));
        let is_alike = |a: &&mut Item, b: &&mut Item| Arc::ptr_eq(&a.variant, &b.variant);
        let safeguards: Vec<_> =
            edited.chunk_by(is_alike).map(|items| &items[0].variant.edits.safeguard).collect();
        let roles = roles_of(&safeguards);
        for (items, role) in edited.chunk_by_mut(is_alike).zip(roles) {
            items[0].role = Some(role);
            items.iter_mut().for_each(|item| item.is_withheld = !role.edits());
        }
    }

    pub fn has_an_edit(&self) -> bool {
        self.roles().any(|(_, role)| role.edits())
    }

    /// By the index of an item, whether its edit is held back. It is empty if none is.
    pub fn withheld(&self) -> Vec<bool> {
        let mut withheld = Vec::new();
        for item in self.0.iter().filter(|item| item.is_withheld) {
            withheld.resize(item.index, false);
            withheld.push(true);
        }
        withheld
    }

    pub(super) fn variants(&self) -> impl Iterator<Item = &Arc<VariantCounts>> {
        self.0.iter().map(|item| &item.variant)
    }

    /// Each variant that would have been edited, once.
    pub(super) fn roles(&self) -> impl Iterator<Item = (&VariantCounts, Role)> {
        self.0.iter().filter_map(|item| Some((&*item.variant, item.role?)))
    }

    /// Counts what each edit has come to. `is_taken_back` says that the original followed it.
    pub(super) fn count_edits(&self, is_taken_back: bool) {
        for Item { variant, edit, trips_guard, is_withheld, .. } in &self.0 {
            match edit {
                None => {}
                Some(Treatment::Annotate) => {
                    variant.edits.defaulted.add((!is_taken_back && !is_withheld).into());
                }
                Some(_) if is_taken_back || *is_withheld => {
                    variant.edits.left_noisy.add((*trips_guard).into());
                }
                Some(Treatment::Fill) => variant.edits.filled.increment(),
                Some(_) => variant.edits.stripped.increment(),
            }
        }
    }
}
