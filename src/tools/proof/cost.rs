//! What the guard costs: how much sooner the service answers a treated body than its original.
//!
//! Up to 200 edited requests of each variant are sent in both forms, one call at a time and in
//! random order. The mean saving has a 95% interval by Student's t. `pays_off` says whether that
//! saving, times the share of edited requests, is above the cost of a hop. It is null if the
//! interval allows both.

use std::time::Duration;

use serde::Serialize;

/// The pairs that are timed for each variant.
pub const PAIRS: u64 = 200;
/// What a sidecar is taken to add to a request. `docs/performance.md` has it for one machine.
const HOP_MS: f64 = 0.1;

/// Sums over the pairs, in milliseconds.
#[derive(Debug, Default)]
pub struct Times {
    pairs: u64,
    original: f64,
    treated: f64,
    squared_savings: f64,
}

/// Each time is a mean.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Cost {
    pub pairs: u64,
    pub original_ms: f64,
    pub treated_ms: f64,
    pub saved_ms: f64,
    /// The 95% interval.
    pub saved_ms_interval: [f64; 2],
    /// The share of the requests that are edited. Only they save anything, and all pay for the hop.
    pub edited_share: f64,
    /// It is assumed, and not measured.
    pub hop_ms: f64,
    /// Absent if the interval allows both answers.
    pub pays_off: Option<bool>,
}

impl Times {
    pub fn add(&mut self, original: Duration, treated: Duration) {
        let [original, treated] = [original, treated].map(|took| took.as_secs_f64() * 1000.0);
        self.pairs += 1;
        self.original += original;
        self.treated += treated;
        self.squared_savings += (original - treated).powi(2);
    }

    pub fn count(&self) -> u64 {
        self.pairs
    }

    /// Gives nothing for fewer than two pairs, which have no interval.
    pub fn cost(&self, edited_share: f64) -> Option<Cost> {
        if self.pairs < 2 {
            return None;
        }
        let pairs = self.pairs as f64;
        let (original_ms, treated_ms) = (self.original / pairs, self.treated / pairs);
        let (saved_ms, freedom) = (original_ms - treated_ms, pairs - 1.0);
        let variance = (self.squared_savings - pairs * saved_ms.powi(2)).max(0.0) / freedom;
        // The 97.5% quantile of Student's t, to within 3%.
        let quantile = 1.96 + 2.4 / freedom + 2.9 / freedom.powi(2) + 5.5 / freedom.powi(4);
        let margin = quantile * (variance / pairs).sqrt();
        let saved_ms_interval = [saved_ms - margin, saved_ms + margin];
        let [pays_at_worst, pays_at_best] =
            saved_ms_interval.map(|saved| saved * edited_share > HOP_MS);
        Some(Cost {
            pairs: self.pairs,
            original_ms,
            treated_ms,
            saved_ms,
            saved_ms_interval,
            edited_share,
            hop_ms: HOP_MS,
            pays_off: if pays_at_worst == pays_at_best { Some(pays_at_worst) } else { None },
        })
    }
}

#[test]
fn the_interval_is_students_and_a_sidecar_pays_off_only_if_all_of_it_is_above_the_hop() {
    let mut times = Times::default();
    for original in [11, 12, 13, 14, 15] {
        times.add(Duration::from_millis(original), Duration::from_millis(10));
    }
    let Cost { saved_ms, saved_ms_interval: [least, most], .. } = times.cost(1.0).unwrap();
    let rounded = [least, saved_ms, most].map(|it| format!("{it:.1}"));
    assert_eq!(rounded, ["1.0", "3.0", "5.0"]);
    let pays_off = [1.0, 0.05, 0.01].map(|share| times.cost(share).unwrap().pays_off);
    assert_eq!(pays_off, [Some(true), None, Some(false)]);
}
