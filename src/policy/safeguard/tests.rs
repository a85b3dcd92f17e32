use std::cell::RefCell;
use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// Variants that are in every request together, a clock, and the requests that await their answers.
struct Traffic {
    variants: Vec<Safeguard>,
    now: Instant,
    pace: Duration,
    random: RefCell<Rng>,
    in_flight: VecDeque<(SmallVec<[Role; 2]>, Fate)>,
    concurrency: usize,
}

#[derive(Debug, Default)]
struct Seen {
    failed: u32,
    on_trial: u32,
    withheld: u32,
    /// When each was sent, from the start of the run.
    probes: Vec<Duration>,
}

impl Traffic {
    fn new(variants: usize, concurrency: usize, seed: u64) -> Self {
        Self {
            variants: std::iter::repeat_with(Safeguard::default).take(variants).collect(),
            now: Instant::now(),
            pace: Duration::from_millis(1),
            random: Rng::with_seed(seed).into(),
            in_flight: VecDeque::new(),
            concurrency,
        }
    }

    /// `service` is told which variants are edited. What is seen is of the first variant.
    fn run(&mut self, requests: u32, mut service: impl FnMut(&[bool]) -> Fate) -> Seen {
        let (mut seen, start) = (Seen::default(), self.now);
        let safeguards: Vec<_> = self.variants.iter().collect();
        for _ in 0..requests {
            self.now += self.pace;
            let roles = assign(&safeguards, self.now, || self.random.borrow_mut().bool());
            let fate = service(&roles.iter().map(|it| it.edits()).collect::<SmallVec<[_; 2]>>());
            seen.failed += u32::from(matches!(fate, Fate::Failed(_) | Fate::Lost(_)));
            seen.on_trial += u32::from(matches!(roles[0], Role::OnTrial | Role::Control));
            seen.withheld += u32::from(roles[0] == Role::Withheld);
            seen.probes.extend((roles[0] == Role::Probe).then_some(self.now - start));
            self.in_flight.push_back((roles, fate));
            if self.in_flight.len() >= self.concurrency {
                let (roles, fate) = self.in_flight.pop_front().unwrap();
                for (safeguard, role) in safeguards.iter().zip(roles) {
                    let is_shared = safeguards.len() > 1;
                    safeguard.report(Report { role, fate, is_shared }, self.now);
                }
            }
        }
        seen
    }

    fn suspended(&self) -> Vec<bool> {
        self.variants.iter().map(|it| it.suspension().is_some()).collect()
    }
}

fn refuses(edited: &[bool]) -> Fate {
    if edited[0] { Fate::Saved(422) } else { Fate::Accepted }
}

fn fails(edited: &[bool]) -> Fate {
    if edited[0] { Fate::Failed(500) } else { Fate::Accepted }
}

fn accepts(_: &[bool]) -> Fate {
    Fate::Accepted
}

fn seconds(probes: &[Duration]) -> Vec<u64> {
    probes.iter().map(Duration::as_secs).collect()
}

#[test]
fn sixteen_refusals_suspend_and_an_edit_is_then_tried_every_ten_seconds_until_three_pass() {
    let mut traffic = Traffic::new(1, 1, 1);
    traffic.run(1000, accepts);
    traffic.run(15, refuses);
    assert_eq!(traffic.suspended(), [false]);
    traffic.run(1, refuses);
    let Evidence { cause, status, edited, .. } = traffic.variants[0].suspension().unwrap().evidence;
    assert_eq!((cause, status, edited), (Cause::Refused, 422, 16));

    traffic.pace = SECOND;
    assert_eq!(seconds(&traffic.run(35, refuses).probes), [10, 20, 30]);
    let mut accepted = [true, true, false].into_iter();
    let two_pass =
        |it: &[bool]| if it[0] && accepted.next().unwrap() { accepts(it) } else { refuses(it) };
    assert_eq!(seconds(&traffic.run(10, two_pass).probes), [5, 6, 7]);
    assert_eq!(traffic.suspended(), [true]);
    assert_eq!(seconds(&traffic.run(20, accepts).probes), [7, 8, 9]);
    assert!(!traffic.variants[0].is_wary.load(Relaxed));
}

#[test]
fn failures_suspend_within_forty_and_the_waits_double_up_to_an_hour() {
    for concurrency in [1, 4, 8] {
        let mut traffic = Traffic::new(1, concurrency, 2);
        traffic.run(1000, accepts);
        let failed = traffic.run(1000, fails).failed;
        assert!(traffic.suspended()[0] && failed <= 40, "{failed} at {concurrency}");
        println!("{failed} fail with {concurrency} in flight");
    }
    let mut traffic = Traffic::new(1, 1, 2);
    traffic.run(40, fails);
    traffic.pace = SECOND;
    let probes = seconds(&traffic.run(15_000, fails).probes);
    let waits: Vec<_> = probes.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!((probes[0], &waits[..]), (60, &[120, 240, 480, 960, 1920, 3600, 3600, 3600][..]));
}

#[test]
fn an_edit_that_mostly_fails_is_found_beside_failures_that_are_not_its_own() {
    for (of_edits, of_others, is_refused) in
        [(0.7, 0.0, false), (1.0, 0.1, false), (0.7, 0.0, true)]
    {
        let (mut traffic, mut random) = (Traffic::new(1, 4, 3), Rng::with_seed(4));
        traffic.run(3000, |edited| {
            match random.f64() < if edited[0] { of_edits } else { of_others } {
                true if is_refused => Fate::Saved(400),
                true => Fate::Failed(500),
                false => Fate::Accepted,
            }
        });
        assert_eq!(traffic.suspended(), [true], "{of_edits} {of_others}");
    }
}

#[test]
fn chance_suspends_edits_for_under_a_thousandth_of_the_time() {
    const REQUESTS: u32 = 1_000_000;
    for (share, is_refused) in [0.01, 0.1, 0.5].into_iter().flat_map(|it| [(it, true), (it, false)])
    {
        let (mut traffic, mut random) = (Traffic::new(1, 8, 5), Rng::with_seed(6));
        let seen = traffic.run(REQUESTS, |_| match (random.f64() < share, is_refused) {
            (false, _) => Fate::Accepted,
            (true, false) => Fate::Failed(503),
            (true, true) if random.f64() < share => Fate::RefusedEitherWay,
            (true, true) => Fate::Saved(400),
        });
        let Seen { withheld, on_trial, .. } = seen;
        println!("{share} refused={is_refused}: {withheld} suspended, {on_trial} in trials");
        assert!(withheld < REQUESTS / 1000 && on_trial <= REQUESTS / 20 + 128, "{share}");
    }
}

#[test]
fn a_service_that_fails_everything_and_a_caller_that_is_invalid_suspend_nothing() {
    for fate in [Fate::Failed(503), Fate::Lost(502), Fate::RefusedEitherWay, Fate::Unknown] {
        let seen = Traffic::new(1, 64, 7).run(100_000, |_| fate);
        assert!(seen.withheld == 0 && seen.on_trial <= 5000 + 128, "{fate:?} {seen:?}");
    }
}

#[test]
fn a_rhythm_in_the_traffic_does_not_pass_for_the_edits_doing() {
    // Once a trial has begun, exactly every other request fails.
    let (mut traffic, mut count) = (Traffic::new(1, 1, 8), 0);
    let seen = traffic.run(100_000, |_| {
        count += 1;
        if count % 1000 < 8 || count % 2 == 1 { Fate::Failed(500) } else { Fate::Accepted }
    });
    assert!(seen.withheld == 0 && seen.on_trial > 0, "{seen:?}");
}

#[test]
fn a_replacement_has_an_edit_tried_at_once_unless_an_edit_may_have_ended_the_service() {
    let crashes = |edited: &[bool]| if edited[0] { Fate::Lost(502) } else { Fate::Accepted };
    let mut traffic = Traffic::new(1, 1, 9);
    traffic.run(100, crashes);
    traffic.variants[0].service_replaced(traffic.now);
    assert_eq!(traffic.run(100, crashes).probes.len(), 0);
    traffic.variants[0].route_replaced(traffic.now);
    assert_eq!(traffic.run(100, fails).probes.len(), 1);
    traffic.variants[0].service_replaced(traffic.now);
    assert_eq!((traffic.run(100, accepts).probes.len(), traffic.suspended()), (3, vec![false]));
}

#[test]
fn in_batches_only_the_variants_whose_edits_are_at_fault_stay_suspended() {
    for guilty in [[true, false, false], [false, false, true], [true, true, false], [true; 3]] {
        for fate in [Fate::Saved(422), Fate::Failed(500)] {
            let mut traffic = Traffic::new(3, 4, 10);
            let is_bad = |edited: &[bool]| edited.iter().zip(guilty).any(|(&a, b)| a && b);
            let seen = traffic.run(200, |it| if is_bad(it) { fate } else { Fate::Accepted });
            assert!(traffic.suspended() == guilty && seen.failed <= 40, "{guilty:?} {seen:?}");
        }
    }
}

#[test]
fn edits_that_fail_only_together_are_not_tried_over_and_over() {
    let mut traffic = Traffic::new(2, 1, 11);
    let together = |it: &[bool]| if it == [true; 2] { Fate::Failed(500) } else { Fate::Accepted };
    let failed = traffic.run(100_000, together).failed;
    assert!(failed <= 80, "{failed}");
}
