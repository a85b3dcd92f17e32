//! The service's health, as far as its port and its answers to callers show it.

use serde::Serialize;

use super::conditions::{Condition, Severity};
use super::detector::Share;
use super::history::Exchanges;
use super::problem::Problem;
use crate::telemetry::{Outage, Waits};

/// Requests count as stuck once the service has answered none for this many seconds.
pub const HANG_SECONDS: u64 = 5;

/// Counts the decision requests that the service leaves without an answer while it answers no other.
/// One slow answer among quick ones is therefore never counted.
#[derive(Debug, Default)]
pub struct Silence {
    /// The seconds since a request was first left waiting, with no answer after that.
    seconds: u64,
    /// The latest of those seconds, in a row, at whose end a request was waiting.
    seconds_of_waiting: u64,
    /// The callers that have given up in that time.
    abandoned: u64,
    reported: u64,
}

impl Silence {
    /// Takes in one second. Its bad requests are those that have newly become stuck.
    pub fn observe(&mut self, second: Waits) -> Share {
        if second.answered > 0 {
            *self = Self::default();
            return Share::new(0, second.answered);
        }
        self.abandoned += second.abandoned;
        self.seconds_of_waiting = if second.waiting > 0 { self.seconds_of_waiting + 1 } else { 0 };
        if self.abandoned + second.waiting == 0 {
            *self = Self::default();
            return Share::default();
        }
        self.seconds += 1;
        if self.seconds < HANG_SECONDS {
            return Share::default();
        }
        let waiting = if self.seconds_of_waiting >= HANG_SECONDS { second.waiting } else { 0 };
        let new = (self.abandoned + waiting).saturating_sub(self.reported);
        self.reported += new;
        Share::new(new, new)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Grade {
    Idle,
    Healthy,
    Degraded,
    Failing,
}

/// The `upstream` of `/status.json`. It follows the problems, so the two cannot disagree.
#[derive(Debug, Serialize)]
pub struct ServiceHealth {
    health: Grade,
    /// These are of the short window.
    #[serde(flatten)]
    recent: Exchanges,
    /// Decision requests that wait for their answer now.
    waiting: u64,
    began: Option<String>,
    cause: Option<String>,
    /// Why no connection can be made, while none can.
    down: Option<String>,
}

impl ServiceHealth {
    /// `problems` has the worst first.
    pub fn new(
        problems: &[Problem],
        recent: Exchanges,
        waiting: u64,
        outage: Option<&Outage>,
    ) -> Self {
        let is_of_the_service = |problem: &&Problem| {
            problem.known_condition().is_some_and(Condition::is_of_the_service)
        };
        let worst = problems.iter().find(is_of_the_service);
        let health = match worst {
            _ if outage.is_some() => Grade::Failing,
            Some(problem) if problem.severity == Severity::Critical => Grade::Failing,
            Some(_) => Grade::Degraded,
            None if recent.responses > 0 => Grade::Healthy,
            None => Grade::Idle,
        };
        Self {
            health,
            recent,
            waiting,
            began: worst.and_then(|problem| problem.began.clone()),
            cause: worst.map(|problem| problem.advice.clone()),
            down: outage.map(|outage| outage.error.clone()),
        }
    }
}
