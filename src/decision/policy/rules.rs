//! Which rule a variant falls under.

use std::sync::Arc;

use super::{Actions, Anomalies, Checks, FieldRules, Policy, Required, Treatment};

#[derive(Debug)]
pub struct Rule {
    /// The rule's key in the config: a name, a `prefix*`, or `unknown_variant`.
    pub pattern: String,
    pub policy: Policy,
    pub treatment: Treatment,
    pub required: Arc<Required>,
    pub fields: FieldRules,
    pub ignore: Anomalies,
    pub detects_reset: bool,
    /// The rule has `mode: observe`.
    pub only_observes: bool,
    /// The rule has `mode: verify`, or it has no mode and the file's is that.
    pub verifies: bool,
}

impl Rule {
    fn prefix(&self) -> Option<&str> {
        self.pattern.strip_suffix('*')
    }

    pub fn edits(&self) -> bool {
        (self.treatment.edits() || !self.fields.edits.is_empty()) && !self.only_observes
    }

    /// Whether the config, rather than the caller, chose the name of the variant that matches.
    pub fn is_exact(&self) -> bool {
        self.policy != Policy::Unknown && self.prefix().is_none()
    }
}

#[derive(Debug)]
pub struct Rules {
    pub actions: Actions,
    pub checks: Checks,
    /// In config order.
    rules: Vec<Rule>,
    exact: hashbrown::HashMap<String, usize>,
    /// Longest first.
    prefixes: Vec<(String, usize)>,
    unknown: Rule,
}

impl Rules {
    pub fn new(actions: Actions, rules: Vec<Rule>, unknown: Rule) -> Self {
        let mut exact = hashbrown::HashMap::new();
        let mut prefixes = Vec::new();
        for (index, rule) in rules.iter().enumerate() {
            match rule.prefix() {
                Some(prefix) => prefixes.push((prefix.to_owned(), index)),
                None => drop(exact.insert(rule.pattern.clone(), index)),
            }
        }
        prefixes.sort_by_key(|(prefix, _)| std::cmp::Reverse(prefix.len()));
        Self { actions, checks: Checks::default(), rules, exact, prefixes, unknown }
    }

    /// An exact name first, then the longest prefix, then the rule for unknown variants.
    pub fn find(&self, variant: Option<&str>) -> &Rule {
        let index = variant.and_then(|variant| {
            self.exact.get(variant).or_else(|| {
                let mut prefixes = self.prefixes.iter();
                prefixes.find(|(prefix, _)| variant.starts_with(prefix)).map(|(_, index)| index)
            })
        });
        index.map_or(&self.unknown, |&index| &self.rules[index])
    }

    /// Every rule in config order, and last the one for unknown variants.
    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().chain([&self.unknown])
    }
}
