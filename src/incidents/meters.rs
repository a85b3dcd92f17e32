//! The shares that are watched for the pod as a whole.

use std::collections::BTreeMap;

use strum::VariantArray;

use super::conditions::Condition;
use super::problem::{Problem, code};
use super::samples::{LONG_WINDOW, Samples, Share, Tick, WINDOW};
use super::trouble::{Shares, Threshold, Trouble};
use crate::policy::Uninspected;
use crate::telemetry::{Snapshot, UninspectedCounts};

#[derive(Debug)]
struct Meter {
    rule: (Condition, Threshold),
    what: &'static str,
    totals: Samples<Share>,
    trouble: Option<Box<Trouble>>,
    /// A sentence on the cause of the latest that were hit.
    cause: Option<String>,
}

#[derive(Debug)]
pub(super) struct Meters {
    meters: [Meter; 9],
    client_errors: BTreeMap<u16, u64>,
    uninspected: UninspectedCounts,
}

impl Default for Meters {
    fn default() -> Self {
        let meter = |condition, percent, least, what| Meter {
            rule: (condition, Threshold { percent, least }),
            what,
            totals: Samples::default(),
            trouble: None,
            cause: None,
        };
        let meters = [
            meter(Condition::Overloaded, 0, 1, "requests were refused"),
            meter(Condition::ServiceRefusing, 50, 5, "answers were 4xx"),
            meter(Condition::EditedRequestsFailing, 1, 1, "filled requests failed"),
            meter(Condition::EditedRequestsFailing, 1, 1, "stripped requests failed"),
            meter(Condition::UpstreamErrors, 0, 1, "requests got no answer"),
            meter(Condition::ServerErrors, 1, 1, "answers were 5xx"),
            meter(Condition::Uninspected, 5, 1, "were not judged"),
            meter(Condition::OutsidersRefused, 0, 1, "requests came from outsiders"),
            meter(
                Condition::ForwardingHeadersDropped,
                0,
                1,
                "requests lost their forwarding headers",
            ),
        ];
        Self { meters, client_errors: BTreeMap::new(), uninspected: Default::default() }
    }
}

impl Meters {
    /// `judged` is the total of requests that were.
    pub fn sample(&mut self, tick: Tick, counts: &Snapshot, judged: u64) {
        let Snapshot { service, edited: [filled, stripped], .. } = counts;
        let uninspected: u64 = counts.all_uninspected().iter().sum();
        let latest = |last: &Option<(_, String)>| {
            last.as_ref().map(|(_, error)| format!("The latest cause: {}.", code(error)))
        };
        let readings = [
            (counts.overloads, counts.responses, latest(&counts.last_overload)),
            (counts.client_errors.values().sum(), service.responses, self.commonest_status(counts)),
            (filled.failed, filled.all, None),
            (stripped.failed, stripped.all, None),
            (service.errors, counts.responses, latest(&counts.last_upstream_error)),
            (service.server_errors, service.responses, None),
            (uninspected, uninspected + judged, self.commonest_reason(counts)),
            (counts.outsiders, counts.responses, latest(&counts.last_outsider)),
            (counts.untrusted, counts.responses, latest(&counts.last_untrusted)),
        ];
        for (meter, (hit, requests, cause)) in self.meters.iter_mut().zip(readings) {
            let now = Share { requests, hit };
            meter.totals.push(now);
            let [second, short, long] = [1, WINDOW.as_secs(), LONG_WINDOW.as_secs()]
                .map(|seconds| now.since(*meter.totals.ago(seconds)));
            Trouble::follow(&mut meter.trouble, meter.rule, tick, Shares { second, short, long });
            meter.cause = cause.or(meter.cause.take());
        }
    }

    /// Since the last sample.
    fn commonest_status(&mut self, counts: &Snapshot) -> Option<String> {
        let earlier = std::mem::replace(&mut self.client_errors, counts.client_errors.clone());
        let new = self.client_errors.iter().map(|(it, n)| (n - earlier.get(it).unwrap_or(&0), it));
        let (_, status) = new.max().filter(|(count, _)| *count > 0)?;
        Some(format!("The commonest status is {status}."))
    }

    /// Since the last sample.
    fn commonest_reason(&mut self, counts: &Snapshot) -> Option<String> {
        let earlier = std::mem::replace(&mut self.uninspected, counts.all_uninspected());
        let new = (self.uninspected.iter().zip(earlier)).map(|(now, earlier)| now - earlier);
        let (_, reason) = new.zip(Uninspected::VARIANTS).max().filter(|(count, _)| *count > 0)?;
        Some(format!("The commonest reason is `{reason}`: {}.", reason.describe()))
    }

    pub fn new_overloads(&self) -> u64 {
        let totals = &self.meters[0].totals;
        totals.ago(0).hit - totals.ago(1).hit
    }

    /// Those in the long window, from the service and from sordino.
    pub fn responses_lately(&self) -> u64 {
        let (then, now) = self.meters[0].totals.ends(LONG_WINDOW);
        now.requests - then.requests
    }

    /// `is_told` says whether a graver problem covers a condition.
    pub fn problems(&self, is_told: impl Fn(Condition) -> bool) -> impl Iterator<Item = Problem> {
        self.meters.iter().filter(move |meter| !is_told(meter.rule.0)).filter_map(|meter| {
            let mut problem = meter.trouble.as_ref()?.problem(meter.what)?;
            problem.detail.extend(meter.cause.iter().flat_map(|cause| [" ", cause]));
            Some(problem)
        })
    }
}
