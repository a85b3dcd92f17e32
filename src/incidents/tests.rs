use std::time::{Duration, Instant};

use serde_json::Value;

use super::conditions::Severity;
use super::*;

/// A pod's counts and clock, and the lines that it has written.
struct Pod {
    incidents: Incidents,
    counts: Snapshot,
    now: SystemTime,
    lines: Vec<Event>,
    guard: GuardReadings,
    expects_scrapes: Option<Duration>,
}

impl Pod {
    fn new() -> Self {
        let now = SystemTime::UNIX_EPOCH;
        let (counts, lines, guard, expects_scrapes) = Default::default();
        Self { incidents: Incidents::new(now), counts, now, lines, guard, expects_scrapes }
    }

    /// `second` adds one second's traffic.
    fn run(&mut self, seconds: u32, mut second: impl FnMut(&mut Snapshot, &mut Commonest)) {
        for _ in 0..seconds {
            let mut paths = Commonest::default();
            second(&mut self.counts, &mut paths);
            self.now += Duration::from_secs(1);
            self.incidents.sample(&self.counts, paths, true, self.now);
            self.incidents.log(|line| {
                self.lines.push(line);
                true
            });
        }
    }

    fn answer(&mut self, seconds: u32, responses: u64, server_errors: u64) {
        self.run(seconds, |Snapshot { service, responses: all, .. }, _| {
            *all += responses;
            service.responses += responses;
            service.posts_answered += responses;
            service.server_errors += server_errors;
        });
    }

    fn problems(&self) -> Vec<Problem> {
        let sidecar = Sidecar {
            now: self.now,
            instant: Instant::now(),
            is_stalled: false,
            is_draining: false,
            is_enforcing: true,
            reload: None,
            config_since: self.now,
            config_warnings: Vec::new(),
            suspended: &[],
            guard: self.guard.clone(),
            scraped: (SystemTime::UNIX_EPOCH, self.expects_scrapes),
        };
        self.incidents.problems(&self.counts, &sidecar)
    }

    fn conditions(&self) -> Vec<String> {
        self.problems().into_iter().map(|problem| problem.condition).collect()
    }

    fn service(&self) -> Value {
        json!(self.incidents.service(None))
    }
}

#[test]
fn the_service_fails_from_half_of_its_answers_and_the_incident_has_a_start_and_an_end() {
    let mut pod = Pod::new();
    pod.answer(20, 100, 1);
    assert_eq!(pod.service()["health"], "healthy");
    pod.answer(20, 100, 40);
    assert_eq!(pod.service()["health"], "degraded");
    pod.answer(20, 100, 100);
    assert_eq!(pod.service()["health"], "failing");
    pod.answer(20, 100, 0);
    let [began, ended] = ["00:40", "01:00"].map(|time| format!("1970-01-01T00:{time}.000Z"));
    let headline = "Ended: the service was failing";
    let incident = json!({"headline": headline, "of": "upstream", "began": began, "ended": ended});
    assert_eq!(json!(pod.incidents.ended()), json!([incident]));
}

#[test]
fn a_service_that_leaves_a_post_waiting_for_five_seconds_hangs() {
    let mut pod = Pod::new();
    pod.answer(3, 10, 0);
    pod.run(5, |counts, _| counts.service.posts_waiting = 1);
    assert_eq!(pod.service()["health"], "healthy");
    pod.run(1, |_, _| {});
    assert!(pod.service()["cause"].as_str().unwrap().contains("answers none"));
}

#[test]
fn judging_nothing_is_told_once_and_names_only_a_common_path() {
    for (is_common, path) in [(true, json!("/v2/0")), (false, Value::Null)] {
        let mut pod = Pod::new();
        pod.run(60, |counts, paths| {
            for _ in 0..30 {
                counts.unmatched_posts += 1;
                paths
                    .add(&format!("/v2/{}", if is_common { 0 } else { counts.unmatched_posts }), 1);
            }
        });
        let [Event::JudgingNothing(line)] = &pod.lines[..] else { panic!("one line is due") };
        assert_eq!(line["path"], path);
    }
}

#[test]
fn judging_nothing_is_told_at_the_alerts_slow_rate_too() {
    let mut pod = Pod::new();
    pod.answer(1, 1, 0);
    for _ in 0..20 {
        pod.run(1, |counts, _| counts.unmatched_posts += 1);
        pod.run(2, |_, _| {});
    }
    assert_eq!(pod.conditions(), ["judging_nothing"]);
}

#[test]
fn a_failing_service_is_not_called_recovered_when_the_traffic_stops() {
    let mut pod = Pod::new();
    pod.answer(20, 100, 100);
    pod.run(600, |_, _| {});
    assert_eq!(
        (pod.conditions(), pod.incidents.ended().len()),
        (vec!["service_failing".into()], 0)
    );
    assert!(pod.problems()[0].detail.contains("whether it has recovered"));
    pod.answer(3, 1, 0);
    assert_eq!((pod.conditions().len(), pod.incidents.ended().len()), (0, 1));
}

#[test]
fn a_share_is_a_problem_until_there_is_evidence_of_its_end_and_its_alert_cannot_fire() {
    let uninspected = |pod: &mut Pod, seconds, count| {
        pod.run(seconds, |counts, _| {
            counts.uninspected.resize(1, Default::default());
            counts.uninspected[0].1[0] += count;
        });
    };
    let refuse = |pod: &mut Pod, seconds, responses, refused| {
        pod.run(seconds, |counts, _| {
            counts.responses += responses;
            counts.overloads += refused;
        });
    };
    let mut pod = Pod::new();
    refuse(&mut pod, 60, 100, 0);
    assert_eq!(pod.conditions(), [""; 0]);
    refuse(&mut pod, 20, 100, 86);
    let [problem] = &pod.problems()[..] else { panic!("one problem is due") };
    assert!(problem.detail.starts_with("86% in the last 10 s"), "{problem:?}");
    assert_eq!(problem.began.as_deref(), Some("1970-01-01T00:01:00.000Z"));

    refuse(&mut pod, 30, 0, 0);
    assert!(pod.problems()[0].detail.contains("to tell whether it is over"));
    // Its alert looks back five minutes, and fires after two.
    refuse(&mut pod, 200, 100, 0);
    assert!(pod.problems()[0].headline.starts_with("Until 00:01:20 UTC"));
    assert_eq!(pod.problems()[0].severity, Severity::Warning);
    refuse(&mut pod, 70, 100, 0);
    assert_eq!(pod.conditions(), [""; 0]);

    uninspected(&mut pod, 1, 5);
    assert_eq!(pod.conditions(), ["uninspected"]);
    uninspected(&mut pod, 300, 0);
    assert_eq!(pod.conditions(), [""; 0]);
}

#[test]
fn the_guards_counter_and_a_missing_scrape_are_problems_for_as_long_as_their_alerts() {
    let mut pod = Pod::new();
    pod.answer(1, 1, 0);
    pod.guard.moved(7.0, pod.now);
    pod.run(299, |_, _| {});
    assert_eq!(pod.conditions(), ["guard_firing"]);
    pod.expects_scrapes = Some(LONG_WINDOW);
    pod.run(1, |_, _| {});
    assert_eq!(pod.conditions(), ["not_scraped"]);
}
