//! Sees through a cache or a cap, which gives a trial three equal answers whatever the edit does.
//!
//! Only the first call with each key shows the edit then. Any field of the request may be that key,
//! so for each field this compares the first calls of its values, by the form that they had.
//!
//! A coin picks that form. Strong evidence of a difference is `changed`, and weak evidence is
//! `inconclusive`.

use std::collections::{BTreeMap, HashSet};

use super::Outcome;
use super::contrast::{Contrast, Split};
use super::differences::CHANCE;
use super::fields::Fields;
use super::pair::Form;
use super::seen::Seen;

const MAX_KEYS: usize = 64;
const MAX_VALUES_OF_A_KEY: usize = 512;
/// Evidence above this is too little to call the edit harmful, and too much to call it safe. A
/// service with 20 keys has only 20 first calls to give.
const DOUBT: f64 = 2.0;

/// The values that the service has been sent in each field.
#[derive(Default)]
pub struct SentKeys(BTreeMap<String, HashSet<u64>>);

impl SentKeys {
    /// Gives the fields in which the request has a new value.
    pub fn add(&mut self, request: Fields) -> Vec<String> {
        let mut new = Vec::new();
        for (key, value) in request.0 {
            if self.0.len() >= MAX_KEYS && !self.0.contains_key(&key) {
                continue;
            }
            let values = self.0.entry(key.clone()).or_default();
            if values.len() < MAX_VALUES_OF_A_KEY && values.insert(value) {
                new.push(key);
            }
        }
        new
    }
}

/// One variant's first answers, for each field of the request that a cache could be keyed by.
#[derive(Debug, Default)]
pub struct FirstAnswers(BTreeMap<String, Contrast>);

impl FirstAnswers {
    pub fn add(&mut self, form: Form, answer: &Seen, new_keys: &[String]) {
        if !answer.is_success {
            return;
        }
        for key in new_keys {
            self.0.entry(key.clone()).or_default().add(form, answer.what_was_decided());
        }
    }

    pub fn finding(
        &self,
        is_compared: impl Fn(&str) -> bool,
        tolerance: f64,
    ) -> Option<(Outcome, String)> {
        let mut splits: Vec<(&str, Split<'_>)> = Vec::new();
        for (key, contrast) in &self.0 {
            splits.extend(contrast.splits().map(|split| (key.as_str(), split)));
        }
        let tests = splits.len() as f64;
        splits.retain(|(_, split)| is_compared(split.field) && split.distance() > 2.0 * tolerance);
        let (key, split) =
            splits.iter().max_by(|a, b| a.1.evidence().total_cmp(&b.1.evidence()))?;
        let Split { field, original, treated, .. } = split;
        let counts = format!(
            "in the first call for each `{key}`, one value of `{field}` came for {} of {} originals \
             and for {} of {} treated bodies",
            original.yes,
            original.total(),
            treated.yes,
            treated.total(),
        );
        if split.evidence() > tests / CHANCE {
            let reason =
                format!("the service caches its answers, and the edit changes them: {counts}");
            return Some((Outcome::Changed, reason));
        }
        if split.evidence() > DOUBT {
            let reason = format!("a cache may hide a change, since {counts}; use `mode: verify`");
            return Some((Outcome::Inconclusive, reason));
        }
        None
    }
}
