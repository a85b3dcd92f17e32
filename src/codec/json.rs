//! The JSON codec.

mod fields;
mod repair;
mod scan;

use serde_json::Value;

use super::{Envelope, Locations, Splices};
use crate::policy::{Actions, Facts, Given, Plan, Uninspected};
use fields::Fields;
use repair::Filling;
use scan::Scan;

/// How entries are laid out inside the posteriors member.
#[derive(Debug)]
pub enum Shape {
    /// `{"pod_1": {...}}`
    Map,
    /// `[{"action": "pod_1", ...}]`
    List { action_key: String, default_action: Option<String> },
}

#[derive(Debug)]
pub struct Json {
    fields: Fields,
    shape: Shape,
    /// The name of a variant that is absent or `null`.
    default_variant: Option<String>,
    /// What `fill` writes for each action, by the action's index.
    entries: Vec<String>,
}

impl Json {
    /// `priors` is in the order of `actions`, and has a prior for each action that a rule fills.
    pub fn new(
        locations: &Locations,
        shape: Shape,
        default_variant: Option<String>,
        actions: &Actions,
        priors: &[Option<&Value>],
    ) -> Self {
        let entries = actions.names().iter().zip(priors).map(|(action, prior)| {
            prior.map(|prior| repair::entry(&shape, action, prior)).unwrap_or_default()
        });
        Self { fields: Fields::new(locations), entries: entries.collect(), shape, default_variant }
    }

    /// Gives the facts in `body` to `judge`, and returns the splices that carry out its plan.
    pub fn read<'p>(
        &self,
        body: &[u8],
        envelope: Envelope<'_>,
        actions: &Actions,
        mut judge: impl FnMut(Facts) -> Plan<'p>,
    ) -> Result<Splices, Uninspected> {
        let mut scan = Scan::of(body, &self.fields, &self.shape, actions)?;
        let (given, place) = scan.take_posteriors();
        let is_absent = matches!(given, Given::Absent);
        let plan = judge(Facts {
            variant: scan.name(&self.fields.variant, envelope, self.default_variant.as_deref()),
            segment: scan.name(&self.fields.segment, envelope, None),
            request_id: scan.name(&self.fields.request_id, envelope, None),
            given,
            has_posteriors_field: !scan.copies.is_empty(),
        });
        let mut splices = Splices::new();
        match plan {
            Plan::Keep => {}
            Plan::Strip => splices.extend(repair::strip(&scan)),
            Plan::Fill(missing) => {
                let filling =
                    Filling { shape: &self.shape, entries: &self.entries, missing: &missing };
                splices.push(match is_absent {
                    true => repair::create(&scan, &filling),
                    false => repair::complete(place, &filling),
                });
            }
        }
        Ok(splices)
    }
}
