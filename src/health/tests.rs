//! A simulated pod, and what its status page says in each situation.

mod week;

use std::sync::Arc;

use serde_json::Value;

use super::conditions::Severity;
use super::*;
use crate::config::{file, settings};
use crate::decision::policy::Anomaly;
use crate::safeguard::{Cause, Evidence};
use crate::telemetry::{Outage, SuspendedEdits, VariantCounts, timestamp};

/// A pod's counts and clock, and the lines that it has written.
struct Pod {
    health: Health,
    counts: Snapshot,
    sidecar: Sidecar,
    /// Those of the second that is going on.
    paths: Commonest,
    lines: Vec<Event>,
}

impl Pod {
    /// It has one variant, and its service is up.
    fn new() -> Self {
        Self::starting_at(SystemTime::UNIX_EPOCH)
    }

    fn starting_at(now: SystemTime) -> Self {
        let sidecar = Sidecar {
            now,
            is_stalled: false,
            is_draining: false,
            is_enforcing: true,
            has_routes: true,
            reload: None,
            config_since: now,
            config_warnings: Vec::new(),
            suspended: Vec::new(),
            guard: GuardReadings::default(),
            last_scrape: now,
            scrape_interval: None,
        };
        let (counts, paths, lines) = Default::default();
        let mut pod = Self { health: Health::new(now), counts, sidecar, paths, lines };
        pod.add_variant("v000");
        pod
    }

    fn add_variant(&mut self, name: &str) {
        let counts = VariantCounts::new(None, name, &settings::Log::from(&file::Log::default()));
        self.counts.variants.push(VariantSnapshot::of(counts));
    }

    /// `second` adds one second's traffic.
    fn run(&mut self, seconds: u64, mut second: impl FnMut(&mut Self)) {
        for _ in 0..seconds {
            second(self);
            self.sidecar.now += Duration::from_secs(1);
            self.health.sample(&self.counts, &std::mem::take(&mut self.paths), &self.sidecar);
            self.health.log(|line| {
                self.lines.push(line);
                true
            });
        }
    }

    fn wait(&mut self, seconds: u64) {
        self.run(seconds, |_| {});
    }

    /// Decision requests of a variant, which now wait for the service.
    fn judge(&mut self, variant: usize, count: u64) {
        self.counts.variants[variant].totals.requests += count;
        self.counts.totals.judged += count;
        self.counts.totals.waits.waiting += count;
    }

    fn answer(&mut self, status: u16, count: u64) {
        let totals = &mut self.counts.totals;
        totals.responses += count;
        totals.judged_answers.add(status, count);
        totals.waits.waiting -= count;
        totals.waits.answered += count;
    }

    /// Decision requests that get this status at once.
    fn decide(&mut self, status: u16, count: u64) {
        self.judge(0, count);
        self.answer(status, count);
    }

    /// Decision requests for which sordino has to write an error, since no answer has come.
    fn lose(&mut self, count: u64) {
        self.judge(0, count);
        let totals = &mut self.counts.totals;
        totals.waits.waiting -= count;
        totals.responses += count;
        totals.judged_answers.missing += count;
        totals.upstream_errors += count;
    }

    /// Decision requests whose callers leave before the answer.
    fn abandon(&mut self, count: u64) {
        self.judge(0, count);
        self.counts.totals.waits.waiting -= count;
        self.counts.totals.waits.abandoned += count;
    }

    fn decide_with(&mut self, variant: usize, kind: Anomaly, count: u64) {
        self.judge(variant, count);
        self.answer(200, count);
        self.counts.variants[variant].totals.anomalies[kind as usize] += count;
        self.counts.totals.anomalies += count;
    }

    /// POSTs that match no route.
    fn post(&mut self, path: &str, status: u16, count: u64) {
        let totals = &mut self.counts.totals;
        totals.responses += count;
        totals.other_answers.add(status, count);
        totals.unmatched_posts += count;
        if status < 400 && self.sidecar.has_routes && count > 0 {
            totals.accepted_unmatched_posts += count;
            self.paths.add(path, count);
        }
    }

    fn refuse_an_edit(&mut self) {
        self.decide(200, 1);
        self.counts.variants[0].totals.resent_accepted += 1;
    }

    fn take_service_down(&mut self, is_first: bool) {
        let outage = Outage { began: self.sidecar.now, error: "refused".into(), is_first };
        self.counts.outage.get_or_insert(outage);
    }

    fn suspend(&mut self) {
        let evidence = Evidence {
            cause: Cause::Refused,
            status: 422,
            edited: 12,
            edited_failed: 12,
            unedited: 11,
            unedited_accepted: 11,
            decision: None,
        };
        let since = timestamp(self.sidecar.now);
        let (route, variant, next_try) = (None, "v000".into(), Some(since.clone()));
        let edits = SuspendedEdits { route, variant, evidence, since, next_try, advice: "Look." };
        self.sidecar.suspended = vec![edits];
    }

    fn problems(&self) -> Vec<Problem> {
        self.health.problems(&self.counts, &self.sidecar)
    }

    #[track_caller]
    fn only_problem(&self) -> Problem {
        let [problem] = self.problems().try_into().unwrap();
        problem
    }

    fn conditions(&self) -> Vec<String> {
        self.problems().into_iter().map(|problem| problem.condition).collect()
    }

    fn ended(&self) -> Vec<Value> {
        self.health.ended(self.sidecar.now).iter().map(|entry| json!(entry)).collect()
    }

    #[track_caller]
    fn only_entry(&self) -> Value {
        let [entry] = self.ended().try_into().unwrap();
        entry
    }

    fn service(&self) -> Value {
        json!(self.health.service(&self.problems(), &self.counts))
    }

    /// Lets ten minutes pass, in none of which there may be a problem.
    #[track_caller]
    fn assert_stays_calm(&mut self) {
        for _ in 0..600 {
            self.wait(1);
            assert_eq!(self.conditions(), [""; 0]);
        }
        assert_eq!(self.ended(), [] as [Value; 0]);
    }
}

/// A pod that has served a few requests, and has had none for a while.
fn quiet_pod() -> Pod {
    let mut pod = Pod::new();
    pod.run(10, |pod| pod.decide(200, 1));
    pod.wait(600);
    pod
}

/// A pod that has had 5 good requests a second for ten minutes.
fn steady_pod() -> Pod {
    let mut pod = Pod::new();
    pod.run(600, |pod| pod.decide(200, 5));
    pod
}

fn time(minutes_and_seconds: &str) -> String {
    format!("1970-01-01T00:{minutes_and_seconds}.000Z")
}

#[test]
fn decisions_that_all_get_404_are_an_alarm_beside_a_busier_path() {
    let mut pod = steady_pod();
    pod.run(4, |pod| {
        pod.decide(404, 5);
        pod.post("/feedback", 200, 50);
    });
    let problem = pod.only_problem();
    assert_eq!((&*problem.condition, problem.severity), ("service_refusing", Severity::Critical));
    assert_eq!(pod.service()["health"], "failing");
}

#[test]
fn a_handful_of_bad_requests_leaves_a_quiet_pod_calm() {
    let cases: [fn(&mut Pod); 7] = [
        |pod| pod.decide(500, 4),
        |pod| pod.lose(4),
        |pod| pod.abandon(4),
        |pod| pod.decide(401, 19),
        |pod| pod.post("/wp-login.php", 404, 500),
        |pod| pod.post("/feedback", 200, 25),
        |pod| {
            pod.judge(0, 1);
            pod.run(7, |pod| assert_eq!(pod.conditions(), [""; 0]));
            pod.answer(200, 1);
        },
    ];
    for case in cases {
        let mut pod = quiet_pod();
        case(&mut pod);
        pod.assert_stays_calm();
    }
}

#[test]
fn at_its_floor_each_failure_is_one_alarm() {
    let check = |condition: &str, case: fn(&mut Pod)| {
        let mut pod = quiet_pod();
        case(&mut pod);
        pod.wait(5);
        assert_eq!(pod.conditions(), [condition]);
        assert_eq!(pod.only_problem().severity, Severity::Critical);
    };
    check("service_failing", |pod| pod.decide(500, 5));
    check("service_failing", |pod| pod.lose(5));
    check("service_hangs", |pod| pod.judge(0, 5));
    check("service_hangs", |pod| pod.abandon(5));
    check("service_refusing", |pod| pod.decide(401, 20));
}

#[test]
fn a_first_route_that_comes_in_a_pause_is_not_judging_nothing() {
    let mut pod = Pod::new();
    pod.sidecar.has_routes = false;
    pod.run(60, |pod| pod.post("/v1/decide", 200, 50));
    pod.sidecar.has_routes = true;
    pod.assert_stays_calm();
}

#[test]
fn with_no_route_every_request_counts() {
    let mut pod = Pod::new();
    pod.sidecar.has_routes = false;
    pod.run(1, |pod| pod.post("/v1/decide", 500, 5));
    assert_eq!(pod.conditions(), ["service_failing"]);
}

#[test]
fn failures_on_another_path_are_a_warning() {
    let mut pod = steady_pod();
    pod.run(4, |pod| {
        pod.decide(200, 5);
        pod.post("/feedback", 500, 5);
    });
    assert_eq!(pod.conditions(), ["other_paths_failing"]);
}

#[test]
fn a_minute_after_a_recovery_there_is_only_an_entry_in_the_past_tense() {
    let mut pod = steady_pod();
    pod.run(30, |pod| pod.decide_with(0, Anomaly::MissingPosteriors, 5));
    assert!(pod.only_problem().advice.contains("Likely an outage"));
    pod.run(60, |pod| pod.decide(200, 5));
    assert_eq!(pod.conditions(), [""; 0]);
    let expected = json!({
        "headline": "Ended: posteriors were missing in `v000`",
        "of": "always_firing", "condition": "missing_posteriors", "severity": "critical",
        "variant": "v000", "began": time("10:00"), "ended": time("10:30"), "reason": "recovered",
        "detail": "150 of 150 requests had `missing_posteriors`. The requests then recovered. \
            Alerts look back 5 minutes, so one may fire until 00:15:30 UTC.",
        "kind": "missing_posteriors", "requests": 150, "anomalies": 150, "callers": [],
    });
    assert_eq!(pod.only_entry(), expected);
    assert!(matches!(pod.lines[..], [Event::AlwaysFiring(_), Event::AlwaysFiringEnded(_)]));
    pod.run(240, |pod| pod.decide(200, 5));
    assert!(!pod.only_entry().to_string().contains("Alerts"));
}

#[test]
fn one_refused_edit_every_twenty_seconds_is_a_steady_warning() {
    let mut pod = steady_pod();
    for _ in 0..50 {
        pod.run(1, Pod::refuse_an_edit);
        pod.run(19, |pod| {
            assert_eq!(pod.conditions(), ["edits_refused"]);
            pod.decide(200, 5);
        });
    }
    assert_eq!(pod.ended().len(), 0);
}

#[test]
fn while_evidence_of_an_end_is_thin_it_says_when_the_last_anomaly_was() {
    let mut pod = Pod::new();
    pod.run(14, |pod| pod.decide_with(0, Anomaly::MissingPosteriors, 5));
    let one_good_request = |pod: &mut Pod| {
        pod.wait(7);
        pod.run(1, |pod| pod.decide(200, 1));
    };
    one_good_request(&mut pod);
    let expected = "70 of 70 requests had `missing_posteriors`. The last one was at 00:00:14 UTC, \
        and 1 request went well since.";
    assert_eq!(pod.only_problem().detail, expected);
    (0..4).for_each(|_| one_good_request(&mut pod));
    assert_eq!((pod.conditions().len(), pod.ended().len()), (0, 1));
}

#[test]
fn a_hundred_variants_that_lose_their_state_are_one_problem_and_one_entry() {
    let mut pod = Pod::new();
    (1..100).for_each(|number| pod.add_variant(&format!("v{number:03}")));
    pod.run(30, |pod| {
        (0..100).for_each(|at| pod.decide_with(at, Anomaly::MissingPosteriors, 1 + at as u64 % 3));
    });
    let problem = pod.only_problem();
    assert_eq!(problem.headline, "Posteriors are missing in 100 variants");
    assert_eq!(problem.severity, Severity::Critical);
    pod.run(60, |pod| {
        (0..100).for_each(|at| pod.judge(at, 1));
        pod.answer(200, 100);
    });
    assert_eq!(
        pod.only_entry()["headline"],
        "Ended: posteriors were missing in 20 or more variants"
    );
}

#[test]
fn a_suspension_is_one_notice_and_leaves_one_entry_that_says_edits_have_resumed() {
    let mut pod = steady_pod();
    pod.run(3, Pod::refuse_an_edit);
    pod.suspend();
    assert_eq!(pod.conditions(), ["edits_suspended"]);
    pod.run(60, Pod::refuse_an_edit);
    assert_eq!(pod.conditions(), ["edits_suspended"]);
    pod.sidecar.suspended.clear();
    pod.run(120, |pod| pod.decide(200, 5));
    let entry = pod.only_entry();
    assert_eq!([&entry["began"], &entry["ended"]], [&time("10:03"), &time("11:04")]);
    let detail = "In a comparison, 12 of 12 edited requests were refused with 422, while 11 of 11 \
        unedited ones succeeded. Edits have since resumed.";
    assert_eq!(
        [&entry["headline"], &entry["detail"]],
        ["Ended: edits were suspended for `v000`", detail]
    );
}

#[test]
fn a_config_that_is_mended_leaves_an_entry() {
    let mut pod = steady_pod();
    let reload = |pod: &mut Pod, problems| {
        let timestamp = timestamp(pod.sidecar.now);
        pod.sidecar.reload = Some(Reload { timestamp, problems, restart_required: Vec::new() });
        pod.wait(30);
    };
    reload(&mut pod, vec!["one mistake".into()]);
    reload(&mut pod, vec!["another".into()]);
    reload(&mut pod, Vec::new());
    let entry = pod.only_entry();
    assert_eq!([&entry["of"], &entry["began"]], ["reload_failed", &time("10:00")]);
    assert_eq!(entry["ended"], time("11:01"));
}

#[test]
fn a_mild_problem_that_grows_into_a_grave_one_keeps_its_own_entry() {
    let mut pod = steady_pod();
    let mut run = |seconds, failed| {
        pod.run(seconds, |pod| {
            pod.decide(200, 100 - failed);
            pod.decide(500, failed);
        });
        (pod.conditions(), pod.service()["health"].clone())
    };
    assert_eq!(run(20, 20), (vec!["server_errors".into()], json!("degraded")));
    assert_eq!(run(20, 100), (vec!["service_failing".into()], json!("failing")));
    assert_eq!(run(20, 0), (vec![], json!("healthy")));
    let entries: Vec<_> = pod.ended().iter().map(|it| json!([it["of"], it["reason"]])).collect();
    assert_eq!(entries, [json!(["upstream", "recovered"]), json!(["server_errors", "worsened"])]);
}

#[test]
fn a_failing_service_is_not_called_recovered_when_the_traffic_stops() {
    let mut pod = steady_pod();
    pod.run(20, |pod| pod.decide(500, 100));
    pod.wait(299);
    assert!(pod.only_problem().detail.contains("no request has come since"));
    pod.wait(1);
    assert_eq!(pod.only_entry()["headline"], "No longer seen: the service was failing");
}

#[test]
fn a_hang_is_told_in_plain_words_with_the_time_when_it_began() {
    let mut pod = steady_pod();
    pod.run(8, |pod| pod.judge(0, 5));
    let problem = pod.only_problem();
    assert_eq!(problem.detail, "100% in the last 4 s: 40 of 40 requests got no answer.");
    assert_eq!(problem.began, Some(time("10:00")));
}

#[test]
fn one_request_is_told_in_the_singular() {
    let mut pod = steady_pod();
    pod.run(1, |pod| pod.decide_with(0, Anomaly::StalePosteriors, 1));
    let detail = pod.only_problem().detail;
    assert!(
        detail.starts_with("1 request had `stale_posteriors`. That was at 00:10:01"),
        "{detail}"
    );
}

#[test]
fn a_finding_needs_most_of_a_burst_or_of_slow_steady_traffic() {
    let is_a_finding = |steps: &[(u64, u64, u64)]| {
        let mut pod = Pod::new();
        for &(seconds, stale, fresh) in steps {
            pod.run(seconds, |pod| {
                pod.decide_with(0, Anomaly::StalePosteriors, stale);
                pod.decide(200, fresh);
            });
        }
        !pod.health.findings().is_empty()
    };
    assert!(is_a_finding(&[(1, 95, 5)]));
    assert!(is_a_finding(&[(5, 8, 0)]));
    assert!(is_a_finding(&[(1, 1, 0), (2, 0, 0)].repeat(20)));
    assert!(is_a_finding(&[(20, 100, 0), (20, 60, 40)]), "it goes on down to a half");
    assert!(!is_a_finding(&[(30, 94, 6)]));
    assert!(!is_a_finding(&[(1, 94, 0)]));
    assert!(!is_a_finding(&[(1, 1, 0), (15, 0, 0)].repeat(50)));
}

#[test]
fn judging_nothing_is_told_once_and_names_only_a_common_path() {
    for (is_common, path) in [(true, json!("/v2/0")), (false, Value::Null)] {
        let mut pod = Pod::new();
        pod.run(60, |pod| {
            for _ in 0..30 {
                let id = if is_common { 0 } else { pod.counts.totals.unmatched_posts };
                pod.post(&format!("/v2/{id}"), 200, 1);
            }
        });
        let [Event::JudgingNothing(line)] = &pod.lines[..] else { panic!("one line is due") };
        assert_eq!(line["path"], path);
    }
}

#[test]
fn judging_nothing_is_told_at_the_alerts_floor_whatever_the_usual_mix_of_paths() {
    let mut pod = Pod::new();
    pod.run(600, |pod| {
        pod.decide(200, 1);
        pod.post("/feedback", 200, 100);
    });
    for _ in 0..100 {
        assert_eq!(pod.conditions(), [""; 0]);
        pod.run(1, |pod| pod.post("/feedback", 200, 1));
        pod.wait(2);
    }
    assert_eq!(pod.conditions(), ["judging_nothing"]);
}

#[test]
fn the_guards_counter_and_a_missing_scrape_are_problems_for_as_long_as_their_alerts() {
    let mut pod = steady_pod();
    pod.sidecar.guard.warnings += 7;
    pod.run(300, |pod| pod.decide(200, 5));
    assert!(
        pod.only_problem().detail.starts_with("7 warnings showed in the service's own counter")
    );
    pod.sidecar.scrape_interval = Some(Duration::from_secs(300));
    pod.wait(1);
    assert_eq!(pod.conditions(), ["not_scraped"]);
}

#[test]
fn a_start_and_a_stop_are_only_information_until_they_last_too_long() {
    let severity_after = |pod: &mut Pod, seconds| {
        pod.wait(seconds);
        let problem = pod.only_problem();
        (problem.condition, problem.severity)
    };
    let mut pod = Pod::new();
    pod.take_service_down(true);
    assert_eq!(severity_after(&mut pod, 599), ("service_down".into(), Severity::Info));
    assert_eq!(severity_after(&mut pod, 1), ("service_down".into(), Severity::Critical));
    pod.counts.outage = None;
    assert_eq!(severity_after(&mut pod, 300), ("no_requests".into(), Severity::Info));
    assert_eq!(severity_after(&mut pod, 1), ("no_requests".into(), Severity::Warning));
    pod.decide(200, 1);
    pod.sidecar.is_draining = true;
    assert_eq!(severity_after(&mut pod, 300), ("draining".into(), Severity::Info));
    assert_eq!(severity_after(&mut pod, 1), ("draining".into(), Severity::Warning));
}

#[test]
fn the_record_keeps_the_gravest_of_many_entries() {
    let mut pod = steady_pod();
    pod.run(10, |pod| pod.decide(500, 5));
    for _ in 0..30 {
        pod.run(1, |pod| pod.decide_with(0, Anomaly::StalePosteriors, 1));
        pod.run(70, |pod| pod.decide(200, 5));
    }
    let ended = pod.ended();
    assert_eq!((ended.len(), &ended[19]["of"]), (20, &json!("upstream")));
}

#[test]
fn a_variant_keeps_its_history_when_another_is_added_before_it() {
    let mut pod = Pod::new();
    pod.run(10, |pod| pod.decide_with(0, Anomaly::MissingPosteriors, 10));
    let first = Arc::clone(&pod.counts.variants[0].counts);
    pod.add_variant("a");
    pod.counts.variants.reverse();
    pod.wait(1);
    assert_eq!(pod.health.recent(None, &first.label).anomalies, 90);
    assert_eq!(pod.health.findings()[0].total_anomalies, 100);
}
