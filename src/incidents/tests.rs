use serde_json::Value;

use super::*;

/// A pod's counts and clock, and the lines that it has written.
struct Pod {
    incidents: Incidents,
    counts: Snapshot,
    now: SystemTime,
    lines: Vec<Event>,
}

impl Pod {
    fn new() -> Self {
        let now = SystemTime::UNIX_EPOCH;
        Self { incidents: Incidents::new(now), counts: Snapshot::default(), now, lines: Vec::new() }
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
        self.run(seconds, |Snapshot { service, .. }, _| {
            service.responses += responses;
            service.posts_answered += responses;
            service.server_errors += server_errors;
        });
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
    let incident = json!({"of": "upstream", "began": began, "ended": ended});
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
