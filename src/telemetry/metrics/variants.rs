//! The variants of each route, and the caps that keep callers from minting labels.

use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::RwLock;

use super::missing::MissingBudget;
use super::unlabelled::Unlabelled;
use super::variant::VariantCounts;
use super::{NONE, OTHER, fits_a_label};
use crate::config::settings;
use crate::decision::policy::{Rule, Verdict};
use crate::decision::route::Judge;

/// Over all routes, rules and all reloads.
const MAX_VARIANTS: usize = 4096;

/// The labels of one route.
#[derive(Debug)]
struct Labels {
    variants: HashMap<String, Arc<VariantCounts>>,
    other: Arc<VariantCounts>,
    /// How many labels each rule has taken.
    spent: HashMap<String, usize>,
}

impl Labels {
    fn new(route: Option<&Arc<str>>, log: &settings::Log) -> Self {
        let variants: HashMap<_, _> =
            [OTHER, NONE].map(|label| (label.into(), VariantCounts::new(route, label, log))).into();
        Self { other: variants[OTHER].clone(), variants, spent: HashMap::new() }
    }
}

#[derive(Debug)]
struct Routes {
    unnamed: Labels,
    named: HashMap<Arc<str>, Labels>,
    /// The labels that callers and rules have added to all of them.
    added: usize,
}

impl Routes {
    fn get(&self, route: Option<&Arc<str>>) -> Option<&Labels> {
        match route {
            Some(name) => self.named.get(name),
            None => Some(&self.unnamed),
        }
    }
}

#[derive(Debug)]
pub struct Variants {
    routes: RwLock<Routes>,
    pub unlabelled: Unlabelled,
    per_rule: usize,
    missing_budget: MissingBudget,
    log: settings::Log,
}

impl Variants {
    pub fn new(metrics: &settings::Metrics, log: &settings::Log) -> Self {
        let routes = Routes { unnamed: Labels::new(None, log), named: HashMap::new(), added: 0 };
        Self {
            routes: RwLock::new(routes),
            unlabelled: Unlabelled::default(),
            per_rule: metrics.max_variants,
            missing_budget: MissingBudget::new(metrics),
            log: *log,
        }
    }

    /// Gives each variant that the config names its label, so that its series start at 0.
    pub fn expect(&self, judge: &Judge) {
        for route in &judge.routes {
            for rule in route.rules.iter() {
                if rule.is_exact() && !rule.pattern.is_empty() {
                    self.labelled(route.name.as_ref(), &rule.pattern, rule);
                }
            }
        }
    }

    /// The variant that a request goes under.
    pub fn of(&self, route: Option<&Arc<str>>, verdict: &Verdict<'_>) -> Arc<VariantCounts> {
        let name = verdict.variant.as_deref().filter(|name| !name.is_empty());
        self.labelled(route, name.unwrap_or(NONE), verdict.rule)
    }

    /// Counts a request, all but its anomalies, its latency and what its edit comes to.
    pub fn count(&self, variant: &VariantCounts, verdict: &Verdict<'_>) {
        variant.count_request(verdict);
        if !variant.stands_for_one() {
            self.unlabelled.count(variant.route.as_ref(), verdict, &self.log);
        }
        if verdict.signed {
            variant.signed.increment();
        }
        let other = || self.labelled(variant.route.as_ref(), OTHER, verdict.rule).missing.clone();
        variant.missing.count(verdict, &self.missing_budget, other);
    }

    /// Finds or makes the counts for a name. Past a cap, they are those of `_other`.
    fn labelled(&self, route: Option<&Arc<str>>, name: &str, rule: &Rule) -> Arc<VariantCounts> {
        let routes = self.routes.read();
        if let Some(labels) = routes.get(route)
            && let Some(variant) = self.find(labels, routes.added, name, rule)
        {
            return variant;
        }
        drop(routes);

        let Routes { unnamed, named, added } = &mut *self.routes.write();
        let labels = match route {
            Some(name) => {
                named.entry(name.clone()).or_insert_with(|| Labels::new(route, &self.log))
            }
            None => unnamed,
        };
        // Another thread may have added the name, or filled the cap, between the two locks.
        if let Some(variant) = self.find(labels, *added, name, rule) {
            return variant;
        }
        *added += 1;
        *labels.spent.entry_ref(rule.pattern.as_str()).or_default() += 1;
        let variant = VariantCounts::new(route, name, &self.log);
        labels.variants.insert(name.to_owned(), variant.clone());
        variant
    }

    /// Returns nothing if the name is new and may have a label of its own.
    fn find(
        &self,
        labels: &Labels,
        added: usize,
        name: &str,
        rule: &Rule,
    ) -> Option<Arc<VariantCounts>> {
        if let Some(variant) = labels.variants.get(name) {
            return Some(variant.clone());
        }
        let has_room = added < MAX_VARIANTS
            && labels.spent.get(&rule.pattern).is_none_or(|&spent| spent < self.per_rule)
            && (rule.is_exact() || fits_a_label(name));
        if has_room { None } else { Some(labels.other.clone()) }
    }

    /// Sorted by route, and then by label.
    pub fn all(&self) -> Vec<Arc<VariantCounts>> {
        let routes = self.routes.read();
        let labels = routes.named.values().chain([&routes.unnamed]);
        let mut all: Vec<_> = labels.flat_map(|labels| labels.variants.values().cloned()).collect();
        drop(routes);
        all.sort_by(|a, b| (&a.route, &a.label).cmp(&(&b.route, &b.label)));
        all
    }
}
