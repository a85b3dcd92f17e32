//! One request, sent twice as it was and once treated, in random order.
//!
//! If the edit does nothing, each of the three answers is as likely as the others to be the odd one
//! out. That holds whatever noise, cache, cap or clock the service has.

use std::collections::BTreeSet;

use serde::Serialize;

use super::seen::Seen;

/// It is compared like a field, under this name.
pub const STATUS: &str = "(the status)";

pub struct Trial {
    pub line: u64,
    /// In the order in which they were sent.
    pub originals: [Seen; 2],
    pub treated: Seen,
}

/// Which answer differs from the other two.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Odd {
    Treated,
    Original,
    All,
}

/// Each answer is its status and the start of its body, or the error.
#[derive(Debug, Clone, Serialize)]
pub struct Example {
    pub line: u64,
    pub original: String,
    pub treated: String,
    pub repeated: String,
}

impl Trial {
    pub fn answers(&self) -> [&Seen; 3] {
        [&self.originals[0], &self.treated, &self.originals[1]]
    }

    pub fn is_success(&self) -> bool {
        self.answers().iter().all(|answer| answer.is_success)
    }

    /// The part that concerns one variant of a batch. `is_own` says which items are that variant's.
    pub fn of_items(&self, is_own: &[bool]) -> Self {
        Self {
            originals: self.originals.each_ref().map(|answer| answer.of_items(is_own)),
            treated: self.treated.of_items(is_own),
            line: self.line,
        }
    }

    /// The fields in which the answers differ. Where a call has failed, only the status counts.
    pub fn differences(&self) -> Vec<(String, Odd)> {
        let mut differences = Vec::new();
        if let Some(odd) = odd_one(self.answers().map(|answer| &answer.status)) {
            differences.push((STATUS.to_owned(), odd));
        }
        if !self.is_success() {
            return differences;
        }
        let fields = self.answers().map(Seen::all_fields);
        for name in BTreeSet::from_iter(fields.iter().flat_map(|fields| fields.0.keys())) {
            if let Some(odd) = odd_one(fields.each_ref().map(|fields| fields.get(name))) {
                differences.push((name.clone(), odd));
            }
        }
        differences
    }

    pub fn example(&self) -> Example {
        let [original, treated, repeated] = self.answers().map(|answer| answer.shown.clone());
        Example { line: self.line, original, treated, repeated }
    }
}

fn odd_one<T: PartialEq>([original, treated, repeated]: [T; 3]) -> Option<Odd> {
    if original == repeated {
        return if original == treated { None } else { Some(Odd::Treated) };
    }
    if treated == original || treated == repeated { Some(Odd::Original) } else { Some(Odd::All) }
}
