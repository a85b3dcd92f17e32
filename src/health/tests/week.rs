//! A week of healthy traffic raises nothing, and each kind of outage in it is told quickly and once.

use std::collections::VecDeque;

use fastrand::Rng;

use super::*;

const HOUR: u64 = 3600;
const DAY: u64 = 24 * HOUR;

/// Requests as a healthy service gets them: 2% have bad credentials, one in 1,000 gets a 500, and
/// one in 200 takes 7 s. Each decision brings two feedback POSTs, on average.
struct Traffic {
    random: Rng,
    /// How many slow answers fall due in each of the next seconds.
    slow: VecDeque<u64>,
}

impl Traffic {
    fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), slow: [0; 7].into() }
    }

    /// The number of events in one second, if they come independently at this rate.
    fn poisson(&mut self, rate: f64) -> u64 {
        let mut count = 0;
        let mut time = -self.random.f64().ln();
        while time < rate {
            count += 1;
            time -= self.random.f64().ln();
        }
        count
    }

    fn second(&mut self, pod: &mut Pod, rate: f64) {
        for (status, share) in [(200, 0.974), (401, 0.02), (500, 0.001)] {
            let count = self.poisson(rate * share);
            if count > 0 {
                pod.decide(status, count);
            }
        }
        let slow = self.poisson(rate * 0.005);
        pod.judge(0, slow);
        self.slow.push_back(slow);
        pod.answer(200, self.slow.pop_front().unwrap());
        pod.post("/feedback", 200, self.poisson(rate * 2.0));
        // A scanner comes about once an hour.
        if self.random.u64(..HOUR) == 0 {
            pod.post("/admin.php", 404, self.random.u64(6..200));
        }
    }
}

/// Decision requests a second. The day passes through the rates at which a floor and a share
/// meet, since those are the likeliest to give a false alarm.
fn rate_at(second_of_day: u64) -> f64 {
    match second_of_day / HOUR {
        0..3 => 0.002,
        3..6 => 0.05,
        6..9 => 0.5,
        9..13 => 1.7,
        13..22 => 5.0,
        22 => 15.0,
        _ => 1.0,
    }
}

#[track_caller]
fn assert_is_calm(pod: &Pod) {
    let problems = pod.problems();
    assert!(problems.iter().all(|problem| problem.severity == Severity::Info), "{problems:#?}");
}

/// A new pod, whose app takes three minutes to start, and whose first requests come a little later.
fn roll_out(now: SystemTime) -> Pod {
    let mut pod = Pod::starting_at(now);
    pod.take_service_down(true);
    pod.run(180, |pod| assert_is_calm(pod));
    pod.counts.outage = None;
    pod.run(15, |pod| assert_is_calm(pod));
    pod
}

/// The app stops before its sidecar does.
fn stop(pod: &mut Pod) {
    pod.sidecar.is_draining = true;
    pod.run(5, |pod| assert_is_calm(pod));
    pod.take_service_down(false);
    pod.run(25, |pod| assert_is_calm(pod));
}

#[test]
fn a_healthy_week_has_no_warning_and_no_alarm() {
    let mut traffic = Traffic::new(1);
    let mut now = SystemTime::UNIX_EPOCH;
    for _ in 0..7 {
        let mut pod = roll_out(now);
        traffic.slow = [0; 7].into();
        // The rollout is at noon.
        let mut second = DAY / 2;
        pod.run(DAY, |pod| {
            traffic.second(pod, rate_at(second % DAY));
            second += 1;
        });
        stop(&mut pod);
        // Any problem that has come and gone in between would have left an entry.
        assert_eq!(pod.ended(), [] as [Value; 0]);
        assert!(pod.lines.is_empty() && pod.counts.totals.judged > 200_000);
        now = pod.sidecar.now;
    }
}

struct Outage {
    condition: &'static str,
    /// One second of it, at 5 requests a second.
    second: fn(&mut Pod),
}

const OUTAGES: [Outage; 15] = [
    Outage {
        condition: "service_down",
        second: |pod| {
            // The requests that were on their way fail first.
            if pod.counts.outage.is_none() {
                pod.lose(5);
            }
            pod.take_service_down(false);
        },
    },
    Outage { condition: "service_hangs", second: |pod| pod.judge(0, 5) },
    Outage { condition: "service_hangs", second: |pod| pod.abandon(5) },
    Outage { condition: "service_failing", second: |pod| pod.decide(500, 5) },
    Outage { condition: "service_failing", second: |pod| pod.lose(5) },
    Outage { condition: "service_refusing", second: |pod| pod.decide(404, 5) },
    Outage {
        condition: "server_errors",
        second: |pod| {
            pod.decide(200, 4);
            pod.decide(503, 1);
        },
    },
    Outage {
        condition: "upstream_errors",
        second: |pod| {
            pod.decide(200, 4);
            pod.lose(1);
        },
    },
    Outage {
        condition: "overloaded",
        second: |pod| {
            pod.counts.totals.overloads += 5;
            pod.counts.totals.responses += 5;
        },
    },
    Outage {
        condition: "judging_nothing",
        second: |pod| {
            pod.post("/v2/decide", 200, 5);
            pod.post("/feedback", 200, 10);
        },
    },
    Outage {
        condition: "uninspected",
        second: |pod| {
            pod.decide(200, 2);
            pod.counts.totals.uninspected[0] += 3;
        },
    },
    Outage {
        condition: "missing_posteriors",
        second: |pod| pod.decide_with(0, Anomaly::MissingPosteriors, 5),
    },
    Outage {
        condition: "missing_field",
        second: |pod| pod.decide_with(0, Anomaly::MissingField, 5),
    },
    Outage {
        condition: "edits_suspended",
        second: |pod| {
            pod.refuse_an_edit();
            pod.decide(200, 4);
            pod.suspend();
        },
    },
    Outage {
        condition: "outsiders_refused",
        second: |pod| {
            pod.counts.totals.outsiders += 5;
            pod.counts.totals.responses += 5;
        },
    },
];

#[test]
fn each_kind_of_outage_is_told_within_fifteen_seconds_and_leaves_one_entry() {
    for seed in 0..10 {
        for Outage { condition, second } in OUTAGES {
            let (mut pod, mut traffic) = (roll_out(SystemTime::UNIX_EPOCH), Traffic::new(seed));
            pod.run(400, |pod| traffic.second(pod, 5.0));
            pod.run(14, second);
            let severity = Condition::named(condition).unwrap().definition().severity;
            pod.run(106, |pod| {
                let problem = pod.only_problem();
                assert_eq!((&*problem.condition, problem.severity), (condition, severity));
                second(pod);
            });

            (pod.counts.outage, pod.sidecar.suspended) = (None, Vec::new());
            let stuck = pod.counts.totals.waits.waiting - traffic.slow.iter().sum::<u64>();
            pod.answer(200, stuck);
            pod.run(60, |pod| traffic.second(pod, 5.0));
            assert_eq!(pod.conditions(), [""; 0], "{condition}, seed {seed}");
            pod.run(340, |pod| traffic.second(pod, 5.0));
            assert_eq!(pod.only_entry()["condition"], condition, "seed {seed}");
        }
    }
}
