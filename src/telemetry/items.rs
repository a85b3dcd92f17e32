//! The judged items of one request, each with its variant, for as long as the request lasts.

use std::sync::Arc;

use smallvec::SmallVec;

use super::metrics::{VariantCounts, Variants};
use crate::decision::policy::{Application, Treatment};
use crate::decision::route::Inspection;

/// In the order of the verdicts.
#[derive(Default)]
pub struct Items(SmallVec<[Item; 1]>);

struct Item {
    variant: Arc<VariantCounts>,
    /// Its treatment, if its rule is enforced and edits the body. With `annotate`, only named
    /// fields are edited.
    edit: Option<Treatment>,
    /// The safeguard holds that edit back.
    is_withheld: bool,
    trips_guard: bool,
    quiets_fields: bool,
}

impl Items {
    pub fn of(inspection: &Inspection<'_>, route: Option<&Arc<str>>, variants: &Variants) -> Self {
        let mut items = SmallVec::<[Item; 1]>::with_capacity(inspection.items.len());
        // A rejected request goes nowhere, so none of its edits is made.
        let is_rejected = inspection.rejection().is_some();
        let mut previous_name = None;
        for (_, verdict) in inspection.verdicts() {
            // A batch's items mostly have one variant.
            let variant = match items.last() {
                Some(previous) if previous_name == Some(&verdict.variant) => {
                    previous.variant.clone()
                }
                _ => variants.of(route, verdict),
            };
            previous_name = Some(&verdict.variant);
            let has_edit = verdict.edits() && verdict.application != Application::Observed;
            items.push(Item {
                variant,
                edit: if has_edit && !is_rejected { Some(verdict.treatment) } else { None },
                is_withheld: verdict.application == Application::Withheld,
                trips_guard: verdict.state.trips_guard(),
                quiets_fields: verdict.has_a_field_warning() && !verdict.fields.is_empty(),
            });
        }
        Self(items)
    }

    pub fn has_an_edit(&self) -> bool {
        self.0.iter().any(Item::is_edited)
    }

    pub fn has_a_withheld_edit(&self) -> bool {
        self.0.iter().any(|item| item.edit.is_some() && item.is_withheld)
    }

    pub fn variants(&self) -> impl Iterator<Item = &Arc<VariantCounts>> {
        self.0.iter().map(|item| &item.variant)
    }

    /// Each variant that was edited, once.
    pub fn edited_variants(&self) -> Vec<&Arc<VariantCounts>> {
        let edited = self.0.iter().filter(|item| item.is_edited());
        let mut variants: Vec<_> = edited.map(|item| &item.variant).collect();
        variants.sort_by_key(|variant| Arc::as_ptr(variant));
        variants.dedup_by_key(|variant| Arc::as_ptr(variant));
        variants
    }

    /// Counts the effect of each edit. `was_resent` says that the service refused the edited
    /// request and was then sent the original.
    pub fn count_edits(&self, was_resent: bool) {
        for item in &self.0 {
            let counts = &item.variant.edits;
            let Some(treatment) = item.edit else { continue };
            if was_resent || item.is_withheld {
                // The service has seen the original, so its warnings remain.
                if item.quiets_fields {
                    counts.left_noisy.increment();
                }
                if treatment != Treatment::Annotate && item.trips_guard {
                    counts.left_noisy.increment();
                }
                continue;
            }
            if item.quiets_fields {
                counts.quieted_fields.increment();
            }
            match treatment {
                Treatment::Annotate => counts.edited_only_fields.increment(),
                Treatment::Fill => counts.filled.increment(),
                _ => counts.stripped.increment(),
            }
        }
    }
}

impl Item {
    fn is_edited(&self) -> bool {
        self.edit.is_some() && !self.is_withheld
    }
}
