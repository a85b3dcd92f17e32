//! The sample that `mode: verify` takes of a variant: what the service decided for edited and for
//! unedited requests, and how long it took.
//!
//! The sample goes on past `safeguard.sample` for as long as fewer than half of its requests have
//! succeeded, or edited requests fail suspiciously often.

use std::time::{Duration, Instant};

use serde::Serialize;

use super::comparison::{CONVINCING, Comparison, Group};
use crate::decision::codec::Decision;
use crate::statistics::{
    Counts, distributions_differ, evidence_of_difference, largest_plausible_difference,
};

/// The most decided values that are counted apart. All later ones count as one more value.
const MAX_VALUES: usize = 32;
/// The test at the end of the sample gives a false result about 3 times in 10,000.
const DEVIATIONS_AT_THE_END: f64 = 3.4;

#[derive(Debug)]
pub struct Sample {
    /// How many requests it needs.
    size: u32,
    successes: u32,
    /// Each of these pairs is indexed by [`Group`].
    requests: [u32; 2],
    time: [Duration; 2],
    /// The first row is for the values that have no row of their own.
    counts: Vec<[u32; 2]>,
    /// The value of each further row.
    values: Vec<Decision>,
}

/// The decided value whose share differs most between the groups.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Shift {
    /// Absent for answers that have no decision, and for the values past the 32nd.
    pub value: Option<String>,
    pub edited_share: f64,
    pub unedited_share: f64,
}

/// What a sample that showed no difference has measured.
#[derive(Debug, Clone, Serialize)]
pub struct Verified {
    #[serde(skip)]
    pub at: Instant,
    /// If this is false, only failures were compared.
    pub compared_decisions: bool,
    pub edited: u32,
    pub edited_mean_ms: f64,
    pub unedited: u32,
    pub unedited_mean_ms: f64,
    /// The largest change in the share of failures, or of any one decision, that the sample cannot
    /// rule out with 95% confidence.
    pub max_difference: f64,
}

impl Sample {
    pub fn new(size: u32) -> Self {
        Self {
            size,
            successes: 0,
            requests: [0; 2],
            time: [Duration::ZERO; 2],
            counts: vec![[0; 2]],
            values: Vec::new(),
        }
    }

    pub fn add_request(&mut self, group: Group, is_success: bool, took: Duration) {
        self.successes = self.successes.saturating_add(is_success.into());
        self.requests[group as usize] = self.requests[group as usize].saturating_add(1);
        self.time[group as usize] += took;
    }

    pub fn add_decision(&mut self, group: Group, decision: &Decision) {
        let row = match self.values.iter().position(|known| known == decision) {
            Some(index) => index + 1,
            None if self.values.len() == MAX_VALUES => 0,
            None => {
                self.values.push(decision.clone());
                self.counts.push([0; 2]);
                self.values.len()
            }
        };
        let count = &mut self.counts[row][group as usize];
        *count = count.saturating_add(1);
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    pub fn requests(&self) -> u32 {
        self.requests[0].saturating_add(self.requests[1])
    }

    /// While nearly everything fails, an edit could do no visible harm. So a sample is complete only
    /// once half as many requests have succeeded.
    pub fn is_complete(&self) -> bool {
        self.requests() >= self.size
            && self.successes >= self.size / 2
            && !self.requests.contains(&0)
    }

    /// Finds a large shift early. It may be asked after every request.
    pub fn convincing_shift(&self) -> Option<Shift> {
        // Each value is one more chance of a false result, so the bar rises with their number.
        let bar = CONVINCING * self.values.len() as f64;
        let mut rows = self.rows();
        if rows.len() > 1
            && rows.any(|[edited, unedited]| evidence_of_difference(edited, unedited) >= bar)
        {
            self.largest_shift()
        } else {
            None
        }
    }

    /// Finds a smaller shift. Ask it only once, when the sample is complete.
    pub fn shift_at_the_end(&self) -> Option<Shift> {
        if distributions_differ(&self.counts, DEVIATIONS_AT_THE_END) {
            self.largest_shift()
        } else {
            None
        }
    }

    pub fn to_verified(&self, comparison: &Comparison, now: Instant) -> Verified {
        let failures = [Group::Edited, Group::Unedited].map(|group| comparison.failures(group));
        let compared_decisions = !self.values.is_empty();
        let mut max_difference = largest_plausible_difference(failures[0], failures[1]);
        if compared_decisions {
            for [edited, unedited] in self.rows() {
                max_difference = max_difference.max(largest_plausible_difference(edited, unedited));
            }
        }
        Verified {
            at: now,
            compared_decisions,
            edited: self.requests[Group::Edited as usize],
            edited_mean_ms: self.mean_ms(Group::Edited),
            unedited: self.requests[Group::Unedited as usize],
            unedited_mean_ms: self.mean_ms(Group::Unedited),
            max_difference: rounded(max_difference),
        }
    }

    fn mean_ms(&self, group: Group) -> f64 {
        let mean = self.time[group as usize] / self.requests[group as usize].max(1);
        rounded(mean.as_secs_f64() * 1000.0)
    }

    /// For each value, how often each group decided it and how often it decided another.
    fn rows(&self) -> impl ExactSizeIterator<Item = [Counts; 2]> {
        let totals = [0, 1].map(|group| self.counts.iter().map(|row| row[group]).sum::<u32>());
        self.counts.iter().map(move |row| {
            [0, 1].map(|group| Counts { yes: row[group], no: totals[group] - row[group] })
        })
    }

    fn largest_shift(&self) -> Option<Shift> {
        let distance = |[edited, unedited]: &[Counts; 2]| (edited.share() - unedited.share()).abs();
        let rows = self.rows().enumerate();
        let (row, [edited, unedited]) =
            rows.max_by(|a, b| distance(&a.1).total_cmp(&distance(&b.1)))?;
        let value = match row {
            0 => None,
            _ => self.values[row - 1].text().map(str::to_owned),
        };
        Some(Shift {
            value,
            edited_share: rounded(edited.share()),
            unedited_share: rounded(unedited.share()),
        })
    }
}

fn rounded(number: f64) -> f64 {
    (number * 1000.0).round() / 1000.0
}
