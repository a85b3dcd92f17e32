//! What one route's answers have had at `fields.decision`, as far as that shows a mistake.

use std::time::SystemTime;

use parking_lot::Mutex;

use super::Count;
use crate::decision::codec::{Decision, Shape};
use crate::decision::policy::Name;
use crate::decision::policy::fold;
use crate::decision::route::Route;

/// The most decided actions of one route that are kept by name.
const MAX_NAMES: usize = 8;

#[derive(Debug, Default)]
pub struct DecisionCounts {
    /// Decisions that are one of the route's actions, or that cannot be told from one.
    listed: Count,
    /// Decisions that look like an action, and that the config lacks.
    unlisted: Count,
    /// Successful answers that have no decision.
    missing: Count,
    unlisted_names: Mutex<UnlistedActions>,
    /// The three counts as they were when the route last changed.
    outdated: Mutex<[u64; 3]>,
}

#[derive(Debug, Clone, Default)]
pub struct UnlistedActions {
    /// The latest first.
    pub names: Vec<String>,
    pub first_and_latest: Option<(SystemTime, SystemTime)>,
}

impl DecisionCounts {
    pub fn count(&self, route: &Route, decision: &Decision) {
        let Some(text) = decision.text() else { return self.missing.increment() };
        if !is_unlisted_action(route, decision, text) {
            return self.listed.increment();
        }
        self.unlisted.increment();
        let now = SystemTime::now();
        let UnlistedActions { names, first_and_latest } = &mut *self.unlisted_names.lock();
        first_and_latest.get_or_insert((now, now)).1 = now;
        if !names.iter().any(|name| name == text) {
            names.truncate(MAX_NAMES - 1);
            names.insert(0, text.to_owned());
        }
    }

    /// Each count, after its value of the label `outcome`.
    pub fn totals(&self) -> [(&'static str, u64); 3] {
        [
            ("known", self.listed.get()),
            ("unknown_action", self.unlisted.get()),
            ("missing", self.missing.get()),
        ]
    }

    /// The counts in the order of [`DecisionCounts::totals`], under the config that is in force.
    fn since_the_route_changed(&self) -> [u64; 3] {
        let outdated = *self.outdated.lock();
        let totals = self.totals();
        std::array::from_fn(|index| totals[index].1 - outdated[index])
    }

    /// If none of the route's actions is ever decided and several other values are, the field holds
    /// something other than an action, and nothing is reported.
    pub fn unlisted_actions(&self) -> UnlistedActions {
        let [listed, ..] = self.since_the_route_changed();
        let unlisted = self.unlisted_names.lock().clone();
        if listed == 0 && unlisted.names.len() > 1 { UnlistedActions::default() } else { unlisted }
    }

    /// The number of answers that were read, if not one of them had the field.
    pub fn never_found_in(&self) -> u64 {
        match self.since_the_route_changed() {
            [0, 0, missing] => missing,
            _ => 0,
        }
    }

    /// The new config may list other actions, or name another field.
    pub fn route_changed(&self) {
        *self.outdated.lock() = self.totals().map(|(_, count)| count);
        *self.unlisted_names.lock() = UnlistedActions::default();
    }
}

fn is_unlisted_action(route: &Route, decision: &Decision, text: &str) -> bool {
    let actions = &route.rules.actions;
    let form = &route.codec.form();
    if actions.index_of(text).is_some()
        || form.has_own_actions()
        || matches!(form.shape, Shape::None)
    {
        return false;
    }
    let looks_like = |action: &Name| match action {
        Name::Text(_) => matches!(decision, Decision::Name(_)),
        Name::Integer(_) => text.parse::<i64>().is_ok(),
    };
    let folded = fold(text);
    actions.names().iter().any(looks_like)
        && !actions.names().iter().any(|action| fold(&action.to_string()) == folded)
}
