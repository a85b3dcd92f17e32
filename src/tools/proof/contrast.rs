//! Compares two groups of answers by how often each field has each value.

use std::collections::BTreeMap;

use super::fields::Fields;
use super::pair::Form;
use crate::statistics::{Counts, evidence_of_difference};

const MAX_VALUES: usize = 1024;

#[derive(Debug, Default)]
pub struct Contrast {
    /// The answers to originals and to treated bodies. Each value has the same pair of counts.
    answers: [u32; 2],
    values: BTreeMap<(String, u64), [u32; 2]>,
}

/// One value of a field, and how often each group has it.
pub struct Split<'c> {
    pub field: &'c str,
    pub value: u64,
    pub original: Counts,
    pub treated: Counts,
}

impl Contrast {
    pub fn add(&mut self, form: Form, fields: Fields) {
        self.answers[form as usize] += 1;
        for value in fields.0 {
            if self.values.len() < MAX_VALUES || self.values.contains_key(&value) {
                self.values.entry(value).or_default()[form as usize] += 1;
            }
        }
    }

    /// A split for each value that came more than twice. That leaves out ids.
    pub fn splits(&self) -> impl Iterator<Item = Split<'_>> {
        let common = self.values.iter().filter(|(_, counts)| counts[0] + counts[1] > 2);
        common.map(|((field, value), counts)| {
            let [original, treated] = [0, 1]
                .map(|form| Counts { yes: counts[form], no: self.answers[form] - counts[form] });
            Split { field, value: *value, original, treated }
        })
    }
}

impl Split<'_> {
    pub fn evidence(&self) -> f64 {
        evidence_of_difference(self.original, self.treated)
    }

    pub fn distance(&self) -> f64 {
        (self.treated.share() - self.original.share()).abs()
    }
}
