//! What happened in each of the last 300 seconds, over all variants.

use std::collections::VecDeque;

use serde::Serialize;

use super::detector::LONG_WINDOW;
use crate::telemetry::Totals;

/// One point of the status page's chart.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Point {
    requests: u64,
    anomalies: u64,
    /// POSTs that matched no route, or were forwarded uninspected.
    uninspected: u64,
    /// The service's 5xx, upstream errors, and sordino's refusals for want of room.
    failures: u64,
}

/// What the service has done in some stretch of time, on all paths.
#[derive(Debug, Clone, Copy, Default, Serialize)]
pub struct Exchanges {
    pub responses: u64,
    /// Requests that got no response.
    pub errors: u64,
    pub server_errors: u64,
}

#[derive(Debug)]
struct Second {
    point: Point,
    service: Exchanges,
    /// All responses, whether the service or sordino wrote them.
    responses: u64,
}

#[derive(Debug, Default)]
pub struct History {
    /// The oldest is first.
    seconds: VecDeque<Second>,
}

impl History {
    pub fn push(&mut self, second: &Totals) {
        let (judged, other) = (&second.judged_answers, &second.other_answers);
        let service = Exchanges {
            responses: judged.responses + other.responses,
            errors: second.upstream_errors,
            server_errors: judged.server_errors() + other.server_errors(),
        };
        let point = Point {
            requests: second.judged,
            anomalies: second.anomalies,
            uninspected: second.unmatched_posts + second.all_uninspected(),
            failures: service.server_errors + service.errors + second.overloads,
        };
        if self.seconds.len() as u64 == LONG_WINDOW {
            self.seconds.pop_front();
        }
        self.seconds.push_back(Second { point, service, responses: second.responses });
    }

    pub fn points(&self) -> Vec<Point> {
        self.seconds.iter().map(|second| second.point).collect()
    }

    /// All responses of the long window, sordino's own included.
    pub fn responses(&self) -> u64 {
        self.seconds.iter().map(|second| second.responses).sum()
    }

    pub fn service_in_the_last(&self, seconds: u64) -> Exchanges {
        let mut sum = Exchanges::default();
        for second in self.seconds.iter().rev().take(seconds as usize) {
            sum.responses += second.service.responses;
            sum.errors += second.service.errors;
            sum.server_errors += second.service.server_errors;
        }
        sum
    }
}
