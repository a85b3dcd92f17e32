//! Seeded simulations of a service behind the safeguard. With `--nocapture` they print their figures.

use std::cell::RefCell;
use std::collections::VecDeque;

use fastrand::Rng;

use super::*;
use crate::decision::codec::Decision;

const SECOND: Duration = Duration::from_secs(1);
const SAMPLE: u32 = 400;

const SUCCESS: Outcome = Outcome::Success;
const REFUSED: Outcome = failure(422, FailureKind::Refused);
const FAILED: Outcome = failure(500, FailureKind::Other);
const NOT_FOUND: Outcome = failure(404, FailureKind::Other);
const CRASHED: Outcome = failure(502, FailureKind::ConnectionLost);

const fn failure(status: u16, kind: FailureKind) -> Outcome {
    Outcome::Failure(Failure { status, kind })
}

/// One route, a clock, and the requests that wait for their answers.
struct Simulation {
    safeguard: Safeguard,
    variants: Vec<Arc<Variant>>,
    /// Each request has all the variants. Otherwise the variants take turns.
    is_batch: bool,
    sample: Option<u32>,
    concurrency: usize,
    pace: Duration,
    now: Instant,
    sent: usize,
    coin: RefCell<Rng>,
    noise: Rng,
    in_flight: VecDeque<(Assignment, Outcome, Vec<Decision>)>,
}

/// What the simulated service is given.
struct Call<'a> {
    /// For each variant in the request.
    edits: &'a [bool],
    /// The variant, or the first of a batch.
    variant: usize,
    noise: &'a mut Rng,
    decisions: &'a mut Vec<Decision>,
}

impl Call<'_> {
    fn is_edited(&self) -> bool {
        self.edits[0]
    }

    fn chance(&mut self, share: f64) -> bool {
        self.noise.f64() < share
    }

    /// Succeeds, with each of some actions decided as often as its share says.
    fn decide(&mut self, shares: &[f64]) -> Outcome {
        let mut left = self.noise.f64();
        let action = shares.iter().position(|share| {
            left -= share;
            left < 0.0
        });
        self.decisions.push(Decision::name(&format!("pod_{}", action.unwrap_or(0))));
        SUCCESS
    }
}

#[derive(Debug, Default)]
struct Seen {
    /// Requests that ended in anything but a success or [`NOT_FOUND`], which stands for noise.
    failed: u32,
    /// Requests whose first variant was not edited.
    unedited: u32,
    /// The seconds from the start of the run at which a probe was sent.
    probes: Vec<u64>,
}

impl Simulation {
    fn new(variants: usize, seed: u64) -> Self {
        let safeguard = Safeguard::default();
        let variants = (0..variants).map(|it| safeguard.variant(None, &format!("v{it}"))).collect();
        Self {
            safeguard,
            variants,
            is_batch: false,
            sample: None,
            concurrency: 1,
            pace: Duration::from_millis(1),
            now: Instant::now(),
            sent: 0,
            coin: Rng::with_seed(seed).into(),
            noise: Rng::with_seed(!seed),
            in_flight: VecDeque::new(),
        }
    }

    fn verifying(seed: u64) -> Self {
        Self { sample: Some(SAMPLE), ..Self::new(1, seed) }
    }

    fn run(&mut self, requests: u32, mut service: impl FnMut(&mut Call<'_>) -> Outcome) -> Seen {
        let (mut seen, start) = (Seen::default(), self.now);
        for _ in 0..requests {
            self.now += self.pace;
            let variant = if self.is_batch { 0 } else { self.sent % self.variants.len() };
            let count = if self.is_batch { self.variants.len() } else { 1 };
            self.sent += 1;
            let mut assignment = Assignment::default();
            for (item, variant) in self.variants[variant..][..count].iter().enumerate() {
                assignment.add(variant.clone(), item, self.sample);
            }
            assignment.choose_roles(false, self.now, || self.coin.borrow_mut().bool());

            let edits: smallvec::SmallVec<[bool; 4]> = assignment.edits().collect();
            let mut decisions = Vec::new();
            let noise = &mut self.noise;
            let outcome =
                service(&mut Call { edits: &edits, variant, noise, decisions: &mut decisions });
            seen.failed += u32::from(outcome != SUCCESS && outcome != NOT_FOUND);
            seen.unedited += u32::from(!edits[0]);
            if assignment.is_a_probe() && edits[0] {
                seen.probes.push((self.now - start).as_secs());
            }

            self.in_flight.push_back((assignment, outcome, decisions));
            if self.in_flight.len() >= self.concurrency {
                let (assignment, outcome, decisions) = self.in_flight.pop_front().unwrap();
                let (took, now) = (self.pace, self.now);
                assignment.report(Report { outcome, decisions: &decisions, took, now });
            }
        }
        seen
    }

    /// Runs until every variant is suspended or verified. Gives the requests that failed.
    fn run_to_the_end(&mut self, mut service: impl FnMut(&mut Call<'_>) -> Outcome) -> u32 {
        let mut failed = 0;
        for _ in 0..1000 {
            failed += self.run(20, &mut service).failed;
            let has_ended = |variant: &Arc<Variant>| {
                matches!(
                    variant.standing(),
                    Some(Standing::Suspended { .. } | Standing::Verified(_))
                )
            };
            if self.variants.iter().all(has_ended) {
                return failed;
            }
        }
        panic!("no end after 20,000 requests, of which {failed} failed");
    }

    fn evidence(&self, variant: usize) -> Option<Evidence> {
        match self.variants[variant].standing()? {
            Standing::Suspended { evidence, .. } => Some(evidence),
            _ => None,
        }
    }

    fn suspended(&self) -> Vec<bool> {
        (0..self.variants.len()).map(|variant| self.evidence(variant).is_some()).collect()
    }

    fn verified(&self) -> Option<Verified> {
        match self.variants[0].standing()? {
            Standing::Verified(verified) => Some(verified),
            _ => None,
        }
    }
}

fn accepts(_: &mut Call<'_>) -> Outcome {
    SUCCESS
}

fn edits_get(outcome: Outcome) -> impl Fn(&mut Call<'_>) -> Outcome + Copy {
    move |call| if call.is_edited() { outcome } else { SUCCESS }
}

/// `noise` of all requests fail whether or not they are edited. Of the others, the edit fails `segment`.
fn fails_a_segment(segment: f64, noise: f64) -> impl Fn(&mut Call<'_>) -> Outcome + Copy {
    move |call| {
        if call.chance(noise) {
            NOT_FOUND
        } else if call.is_edited() && call.chance(segment) {
            FAILED
        } else {
            SUCCESS
        }
    }
}

/// The median and the most callers that the edit fails, in runs that begin with a healthy edit.
fn failed_callers(variants: usize, concurrency: usize, segment: f64, noise: f64) -> (u32, u32) {
    let run = |seed| {
        let mut simulation = Simulation { concurrency, ..Simulation::new(variants, seed) };
        simulation.run(2000, fails_a_segment(0.0, noise));
        simulation.run_to_the_end(fails_a_segment(segment, noise))
    };
    let mut runs: Vec<_> = (0..200).map(run).collect();
    runs.sort_unstable();
    let (median, most) = (runs[runs.len() / 2], runs[runs.len() - 1]);
    println!(
        "{variants} variants, {concurrency} in flight, segment {segment}, noise {noise}: \
         median {median}, at most {most}"
    );
    (median, most)
}

#[test]
fn where_every_edit_fails_about_12_callers_do_and_at_most_25() {
    let (median, most) = failed_callers(1, 1, 1.0, 0.0);
    assert!(median <= 12 && most <= 25);
}

#[test]
fn requests_in_flight_add_at_most_their_number() {
    assert!(failed_callers(1, 8, 1.0, 0.0).1 <= 25 + 8);
}

#[test]
fn beside_40_percent_of_other_failures_the_edit_fails_at_most_40() {
    assert!(failed_callers(1, 1, 1.0, 0.4).1 <= 40);
}

#[test]
fn an_edit_that_fails_in_one_segment_is_suspended() {
    assert!(failed_callers(1, 1, 0.25, 0.0).0 <= 45);
    assert!(failed_callers(1, 1, 0.05, 0.0).0 <= 60);
    assert!(failed_callers(1, 1, 0.05, 0.005).0 <= 120);
}

#[test]
fn twenty_variants_that_begin_to_fail_together_fail_at_most_100_callers() {
    assert!(failed_callers(20, 1, 1.0, 0.0).1 <= 100);
}

#[test]
fn failures_that_are_not_the_edits_suspend_nothing_and_leave_few_requests_unedited() {
    for noise in [0.001, 0.01, 0.1, 0.5, 1.0] {
        let mut simulation = Simulation { concurrency: 8, ..Simulation::new(1, 5) };
        let mut unedited = 0;
        // A suspension would last for many of these steps.
        for _ in 0..1000 {
            unedited += simulation.run(1000, fails_a_segment(0.0, noise)).unedited;
            assert_eq!(simulation.suspended(), [false], "{noise}");
        }
        println!("noise {noise}: {unedited} of a million unedited");
        assert!(unedited < 5000, "{noise}: {unedited}");
    }
}

#[test]
fn a_healthy_variant_has_every_request_edited_beside_one_that_fails() {
    let mut simulation = Simulation::new(2, 6);
    let mut unedited = 0;
    simulation.run(2000, |call| {
        unedited += u32::from(call.variant == 1 && !call.is_edited());
        if call.variant == 0 && call.is_edited() { FAILED } else { SUCCESS }
    });
    assert_eq!((simulation.suspended(), unedited), (vec![true, false], 0));
}

#[test]
fn a_variant_whose_own_requests_all_fail_is_not_suspended_with_its_sibling() {
    for seed in 0..50 {
        let mut simulation = Simulation::new(2, seed);
        simulation
            .run(2000, |call| if call.variant == 1 || call.is_edited() { FAILED } else { SUCCESS });
        assert_eq!(simulation.suspended(), [true, false]);
    }
}

#[test]
fn after_an_outage_a_failing_edit_is_found_as_quickly_as_before() {
    let mut simulation = Simulation::new(1, 7);
    simulation.run(20_000, |_| NOT_FOUND);
    simulation.run(5000, accepts);
    assert!(simulation.run_to_the_end(edits_get(FAILED)) <= 25);
}

#[test]
fn a_short_outage_that_ends_with_a_failing_edit_is_compared_again_soon() {
    let mut simulation = Simulation::new(1, 8);
    simulation.run(50, |_| NOT_FOUND);
    assert!(simulation.run_to_the_end(edits_get(FAILED)) <= 200);
}

#[test]
fn a_rhythm_in_the_traffic_does_not_pass_for_the_edits_doing() {
    let (mut simulation, mut count) = (Simulation::new(1, 9), 0);
    let seen = simulation.run(50_000, |_| {
        count += 1;
        if count / 1000 % 2 == 0 && count % 2 == 1 { FAILED } else { SUCCESS }
    });
    assert!(seen.probes.is_empty() && seen.unedited > 0 && simulation.suspended() == [false]);
}

#[test]
fn a_refused_edit_is_tried_every_ten_seconds_until_three_in_a_row_succeed() {
    let mut simulation = Simulation::new(1, 1);
    simulation.run_to_the_end(edits_get(REFUSED));
    let evidence = simulation.evidence(0).unwrap();
    assert_eq!((evidence.cause, evidence.status), (Cause::Refused, 422));
    assert!(
        evidence.edited == evidence.edited_failed
            && evidence.unedited == evidence.unedited_accepted
    );

    simulation.pace = SECOND;
    assert_eq!(simulation.run(35, edits_get(REFUSED)).probes, [10, 20, 30]);
    let mut outcomes = [SUCCESS, SUCCESS, REFUSED].into_iter();
    let two_succeed =
        |call: &mut Call<'_>| if call.is_edited() { outcomes.next().unwrap() } else { SUCCESS };
    assert_eq!(simulation.run(10, two_succeed).probes, [5, 6, 7]);
    assert_eq!(simulation.suspended(), [true]);
    assert_eq!(simulation.run(20, accepts).probes, [7, 8, 9]);
    assert_eq!(simulation.run(1000, accepts).unedited, 0);
}

#[test]
fn the_waits_after_failed_probes_double_up_to_an_hour() {
    let mut simulation = Simulation::new(1, 2);
    simulation.run_to_the_end(edits_get(FAILED));
    simulation.pace = SECOND;
    let probes = simulation.run(15_000, edits_get(FAILED)).probes;
    let waits: Vec<_> = probes.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!((probes[0], &waits[..]), (60, &[120, 240, 480, 960, 1920, 3600, 3600, 3600][..]));
}

#[test]
fn a_replacement_has_an_edit_tried_at_once_unless_an_edit_may_have_crashed_the_service() {
    let mut simulation = Simulation::new(1, 9);
    simulation.run_to_the_end(edits_get(CRASHED));
    simulation.safeguard.service_replaced(simulation.now);
    assert_eq!(simulation.run(100, edits_get(CRASHED)).probes.len(), 0);
    simulation.safeguard.routes_replaced(|_| true, simulation.now);
    assert_eq!(simulation.run(100, edits_get(FAILED)).probes.len(), 1);
    simulation.safeguard.service_replaced(simulation.now);
    assert_eq!(simulation.run(100, accepts).probes.len(), 3);
    assert_eq!(simulation.suspended(), [false]);
}

#[test]
fn an_edit_that_crashes_the_service_is_suspended_although_the_service_restarts_each_time() {
    for sample in [None, Some(SAMPLE)] {
        let mut simulation = Simulation { sample, ..Simulation::new(1, 10) };
        let mut crashes = 0;
        for _ in 0..200 {
            if simulation.run(1, edits_get(CRASHED)).failed > 0 {
                crashes += 1;
                simulation.safeguard.service_replaced(simulation.now);
            }
        }
        assert!(simulation.suspended() == [true] && crashes <= 25, "{crashes}");
    }
}

#[test]
fn in_batches_only_the_variants_whose_edits_are_at_fault_stay_suspended() {
    for guilty in [[true, false, false], [false, false, true], [true, true, false], [true; 3]] {
        for outcome in [REFUSED, FAILED] {
            let mut simulation =
                Simulation { is_batch: true, concurrency: 4, ..Simulation::new(3, 10) };
            let seen = simulation.run(200, |call| {
                let has_a_bad_edit =
                    call.edits.iter().zip(guilty).any(|(&edited, bad)| edited && bad);
                if has_a_bad_edit { outcome } else { SUCCESS }
            });
            assert!(simulation.suspended() == guilty && seen.failed <= 40, "{guilty:?} {seen:?}");
        }
    }
}

#[test]
fn edits_that_fail_only_together_are_not_tried_over_and_over() {
    let mut simulation = Simulation { is_batch: true, ..Simulation::new(2, 11) };
    let seen =
        simulation.run(100_000, |call| if call.edits == [true; 2] { FAILED } else { SUCCESS });
    assert!(seen.failed <= 80, "{seen:?}");
}

/// In how many of these runs `verify` suspends, where the actions have these shares without the edit
/// and with it.
fn suspensions_by_verify(runs: u64, noise: f64, unedited: &[f64], edited: &[f64]) -> u64 {
    let is_suspended = |&seed: &u64| {
        let mut simulation = Simulation::verifying(seed);
        simulation.run_to_the_end(|call| {
            let shares = if call.is_edited() { edited } else { unedited };
            if call.chance(noise) { NOT_FOUND } else { call.decide(shares) }
        });
        simulation.suspended()[0]
    };
    let suspensions = (0..runs).filter(is_suspended).count() as u64;
    println!("{unedited:?} to {edited:?}, noise {noise}: {suspensions} of {runs} suspended");
    suspensions
}

#[test]
fn verify_finds_a_30_point_shift_in_19_runs_of_20() {
    assert!(suspensions_by_verify(400, 0.0, &[0.35, 0.65], &[0.65, 0.35]) >= 380);
    assert!(suspensions_by_verify(400, 0.0, &[0.25; 4], &[0.4, 0.4, 0.1, 0.1]) >= 380);
    assert!(suspensions_by_verify(400, 0.1, &[0.25; 4], &[0.55, 0.15, 0.15, 0.15]) >= 380);
}

#[test]
fn verify_falsely_suspends_under_1_run_in_1000() {
    let even = suspensions_by_verify(3000, 0.0, &[0.5, 0.5], &[0.5, 0.5]);
    let shares = [0.7, 0.2, 0.09, 0.01];
    assert!(even + suspensions_by_verify(3000, 0.1, &shares, &shares) < 6);
}

#[test]
fn a_fixed_policy_that_begins_to_decide_by_the_fill_changes_at_most_30_decisions() {
    let mut most = 0;
    for seed in 0..200 {
        let (mut simulation, mut changed) = (Simulation::verifying(seed), 0);
        simulation.run_to_the_end(|call| {
            call.decide(if call.is_edited() { &[0.25; 4] } else { &[1.0] });
            changed += u32::from(call.decisions[0].text() != Some("pod_0"));
            SUCCESS
        });
        assert_eq!(simulation.evidence(0).unwrap().cause, Cause::Changed);
        most = most.max(changed);
    }
    println!("at most {most} decisions changed");
    assert!(most <= 30);
}

#[test]
fn a_verified_edit_is_made_to_every_request_until_the_service_is_replaced() {
    let mut simulation = Simulation::verifying(12);
    let unedited = simulation.run(SAMPLE, |call| call.decide(&[1.0])).unedited;
    let verified = simulation.verified().unwrap();
    assert_eq!((verified.edited, verified.unedited), (SAMPLE - unedited, unedited));
    assert!(verified.compared_decisions && (0.01..0.02).contains(&verified.max_difference));
    assert_eq!(simulation.run(1000, accepts).unedited, 0);

    simulation.safeguard.service_replaced(simulation.now);
    assert!(simulation.run(SAMPLE, accepts).unedited > 150);
    assert!(!simulation.verified().unwrap().compared_decisions);
}

#[test]
fn a_changed_variant_gets_no_probe_and_is_verified_again_after_a_replacement() {
    let mut simulation = Simulation::verifying(13);
    simulation.run_to_the_end(edits_get(REFUSED));
    assert_eq!(simulation.evidence(0).unwrap().cause, Cause::Changed);
    simulation.pace = SECOND;
    assert_eq!(simulation.run(10_000, accepts).unedited, 10_000);
    simulation.safeguard.routes_replaced(|_| true, simulation.now);
    simulation.run(SAMPLE, accepts);
    assert!(simulation.verified().is_some());
}

#[test]
fn nothing_is_verified_while_every_request_fails_or_while_edits_fail_more() {
    let mut simulation = Simulation::verifying(14);
    simulation.run(5000, |_| NOT_FOUND);
    assert!(simulation.verified().is_none());
    for seed in 0..50 {
        let mut simulation = Simulation::verifying(seed);
        simulation.run_to_the_end(fails_a_segment(0.07, 0.0));
        assert_eq!(simulation.suspended(), [true]);
    }
}

#[test]
fn a_full_table_has_new_variants_share_an_entry_until_idle_ones_make_room() {
    let (safeguard, start) = (Safeguard::default(), Instant::now());
    let busy = safeguard.variant(None, "busy");
    for number in 1..MAX_VARIANTS {
        safeguard.variant(None, &number.to_string());
    }
    let share_an_entry =
        || Arc::ptr_eq(&safeguard.variant(None, "a"), &safeguard.variant(None, "b"));
    safeguard.make_room(start);
    assert!(share_an_entry());

    let mut assignment = Assignment::default();
    assignment.add(busy.clone(), 0, None);
    assignment.choose_roles(false, start, || true);
    safeguard.make_room(start + IDLE);
    assert!(!share_an_entry() && Arc::ptr_eq(&busy, &safeguard.variant(None, "busy")));
}
