//! Notices that a variant's edited requests fail more often than its baseline.
//!
//! It is a CUSUM test. Each failure adds to a score and each success takes from it, by the log of
//! how much likelier that result would be if the odds of a failure had risen by some factor. The
//! score never goes below 0, so a long healthy past does not delay it.

use crate::statistics::Counts;

/// There is a score for each of these factors. The smallest finds a slight rise in the end, and the
/// largest finds within two requests that everything now fails.
const FACTORS: [f64; 3] = [2.0, 10.0, 1000.0];
/// By chance, a score reaches this less often than once in 60,000 requests.
const THRESHOLD: f64 = 11.0;
/// A service that fails this share of its requests still counts as healthy.
const LOWEST_BASELINE: f64 = 0.001;
/// With this baseline, a service that fails everything is compared once in 5,500 requests.
const HIGHEST_BASELINE: f64 = 0.998;
/// The baseline follows the failures down in windows that each have this many.
const FAILURES_IN_A_WINDOW: u32 = 64;

#[derive(Debug)]
pub struct Trigger {
    /// The share of requests that fail whether or not they are edited.
    baseline: f64,
    scores: [f64; FACTORS.len()],
    window: Counts,
}

impl Default for Trigger {
    fn default() -> Self {
        Self::with_baseline(LOWEST_BASELINE)
    }
}

impl Trigger {
    fn with_baseline(baseline: f64) -> Self {
        Self { baseline, scores: Default::default(), window: Counts::default() }
    }

    /// Counts one failure and the successes that came before it. Returns whether a comparison is due.
    pub fn add_failure(&mut self, successes_before: u32) -> bool {
        self.follow_failures_down(successes_before);
        for (score, factor) in self.scores.iter_mut().zip(FACTORS) {
            let for_a_success = -(1.0 + self.baseline * (factor - 1.0)).ln();
            let for_a_failure = factor.ln() + for_a_success;
            let after_successes = *score + f64::from(successes_before) * for_a_success;
            *score = after_successes.max(0.0) + for_a_failure;
        }
        self.scores.iter().any(|&score| score >= THRESHOLD)
    }

    fn follow_failures_down(&mut self, successes_before: u32) {
        self.window.no = self.window.no.saturating_add(successes_before);
        self.baseline = self.window.upper_bound(3.0).clamp(LOWEST_BASELINE, self.baseline);
        self.window.add(true);
        if self.window.yes == FAILURES_IN_A_WINDOW {
            self.window = Counts::default();
        }
    }

    /// Takes the service to be healthy again. The scores stay, so that an edit that crashes it each
    /// time is still compared.
    pub fn lower_baseline(&mut self) {
        self.baseline = LOWEST_BASELINE;
    }

    /// Starts again after a comparison has cleared the edit, from its unedited requests' failures.
    ///
    /// The edited requests are left out on purpose. If the comparison has missed an effect of the
    /// edit, their failures are still above the new baseline, and start another one.
    pub fn restart(&mut self, unedited_failures: Counts) {
        if unedited_failures.yes == 0 {
            *self = Self::default();
            return;
        }
        // The baseline nears 100% only in steps. A short outage is then compared again soon, which
        // matters if it ends with a release that fails only the edits.
        let ceiling = (1.0 - (1.0 - self.baseline) / 4.0).min(HIGHEST_BASELINE);
        let baseline = unedited_failures.upper_bound(1.0).clamp(LOWEST_BASELINE, ceiling);
        *self = Self::with_baseline(baseline);
    }
}
