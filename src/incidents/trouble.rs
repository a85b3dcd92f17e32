//! A share of the requests that goes wrong: when that is a problem, and when it is over.
//!
//! It is a problem from its first second, which is sooner than any alert. It stays one until there
//! is evidence of its end, and beyond that for as long as an alert about it can fire.

use super::conditions::{Condition, Severity};
use super::problem::{Problem, clock, grouped};
use super::samples::{LONG_WINDOW, Share, Tick, WINDOW};
use crate::telemetry::timestamp;

/// The evidence of an end is this many requests that are not hit, and enough of them that several
/// would have been.
const LEAST_EVIDENCE: u64 = 20;
const SEVERAL: u64 = 5;

/// Of the latest second, the window and the long window.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Shares {
    pub second: Share,
    pub short: Share,
    pub long: Share,
}

/// What share of the window is a problem.
#[derive(Debug, Clone, Copy)]
pub(super) struct Threshold {
    pub percent: u64,
    /// Fewer requests than this are none, unless an alert counts them.
    pub least: u64,
}

impl Threshold {
    pub const ANY: Self = Self { percent: 0, least: 1 };

    fn is_met(self, share: Share) -> bool {
        share.hit >= self.least && share.reaches(self.percent)
    }
}

#[derive(Debug)]
pub(super) struct Trouble {
    condition: Condition,
    began: Tick,
    last_bad: Tick,
    /// The long window's share at that second, and the requests since.
    then: Share,
    since: Share,
    shares: Shares,
    is_in_window: bool,
    /// For each of the condition's alerts, the seconds for which it has held.
    held: Vec<u64>,
}

impl Trouble {
    /// Takes in one second.
    pub fn follow(
        current: &mut Option<Box<Self>>,
        (condition, threshold): (Condition, Threshold),
        tick: Tick,
        shares: Shares,
    ) {
        let alerts = condition.definition().alerts;
        let is_in_window = threshold.is_met(shares.short);
        let is_in_long_window = match alerts {
            [] => threshold.is_met(shares.long),
            _ => alerts.iter().any(|alert| shares.long.reaches(alert.percent)),
        };
        if !is_in_window && !is_in_long_window {
            *current = None;
            return;
        }
        let trouble = current.get_or_insert_with(|| Self::new(condition, tick, shares).into());
        if shares.second.hit > 0 && is_in_window {
            if trouble.has_ended() {
                trouble.began = tick;
            }
            (trouble.last_bad, trouble.then, trouble.since) = (tick, shares.long, Share::default());
        } else {
            trouble.since = trouble.since.plus(shares.second);
        }
        (trouble.shares, trouble.is_in_window) = (shares, is_in_window);
        for (alert, held) in alerts.iter().zip(&mut trouble.held) {
            *held = if shares.long.reaches(alert.percent) { *held + 1 } else { 0 };
        }
    }

    fn new(condition: Condition, tick: Tick, shares: Shares) -> Self {
        Self {
            condition,
            began: tick,
            last_bad: tick,
            then: shares.long,
            since: Share::default(),
            shares,
            is_in_window: true,
            held: vec![0; condition.definition().alerts.len()],
        }
    }

    fn has_ended(&self) -> bool {
        let Self { then, since, .. } = self;
        let expected = since.requests * then.hit / then.requests.max(1);
        !self.is_in_window
            && since.requests >= LEAST_EVIDENCE
            && expected >= SEVERAL * (since.hit + 1)
    }

    /// An alert that holds goes on holding for at most the long window after the end.
    fn alert_can_fire(&self) -> bool {
        let mut alerts = self.condition.definition().alerts.iter().zip(&self.held);
        alerts.any(|(alert, &held)| held > 0 && held + LONG_WINDOW.as_secs() >= alert.minutes * 60)
    }

    pub fn is_in_window(&self) -> bool {
        self.is_in_window
    }

    /// `what` follows a count, as in "requests were refused".
    pub fn problem(&self, what: &str) -> Option<Problem> {
        let latest = clock(&timestamp(self.last_bad.end));
        let lately = || figures(self.shares.long, "5 minutes", what);
        let detail = if self.is_in_window {
            figures(self.shares.short, &format!("{} s", WINDOW.as_secs()), what)
        } else if !self.has_ended() {
            let evidence = "Too few requests have come since to tell whether it is over.";
            format!("{} The latest was at {latest}. {evidence}", lately())
        } else if self.alert_can_fire() {
            let alerts = "The alerts look back five minutes, so they may still fire.";
            format!("{} It stopped at {latest}. {alerts}", lately())
        } else {
            return None;
        };
        let mut problem = Problem::new(self.condition, detail).since(self.began.start);
        if self.has_ended() {
            problem.severity = Severity::Warning;
            problem.headline = format!("Until {latest}: {}", problem.headline);
        }
        Some(problem)
    }
}

pub(super) fn figures(Share { requests, hit }: Share, time: &str, what: &str) -> String {
    // The two are counted one after the other.
    let requests = requests.max(hit);
    let percent = match 100.0 * hit as f64 / requests.max(1) as f64 {
        ..1.0 => "Under 1".into(),
        percent => format!("{percent:.0}"),
    };
    format!("{percent}% in the last {time}: {} of {} {what}.", grouped(hit), grouped(requests))
}
