//! A service that ceases to accept an edit: comparing, suspending and resuming.
//!
//! The binary's coin is not seeded, so the bounds here leave room for bad luck. The simulations in
//! `src/safeguard/tests.rs` hold the exact ones.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

const OTHER: &str = r#"{"policy_variant":"fixed_v2"}"#;

fn warnings(sordino: &Sordino, variant: &str) -> [u64; 2] {
    ["outcome=avoided", "outcome=remaining"]
        .map(|it| sordino.metric("guard_warnings_total", &[&format!("variant={variant}"), it]))
}

/// Sends requests with their numbers in `x-number`, and gives their statuses.
fn numbered(sordino: &Sordino, count: usize) -> Vec<u16> {
    let mut wire = sordino.connect();
    (0..count)
        .map(|number| wire.call(post(&format!("x-number: {number}\r\n"), FIXED)).status())
        .collect()
}

fn number_of(request: &Message) -> usize {
    request.header("x-number").unwrap().parse().unwrap()
}

fn count(statuses: &[u16], status: u16) -> usize {
    statuses.iter().filter(|&&it| it == status).count()
}

#[test]
fn a_retired_action_fails_no_caller_and_is_reported_and_other_variants_stay_quiet() {
    let (service, _) = strict(422);
    let sordino = Sordino::with(service.address, json!({"workers": 2}));
    (0..300).for_each(|_| assert_eq!(sordino.decide(FIXED).status(), 200));
    sordino.decide_all([FIXED, OTHER].repeat(300));
    let resent = sordino.metric("resent_total", &["variant=fixed_v1", "outcome=accepted"]);
    assert!(resent <= 40 && service.take().len() as u64 == 900 + resent, "{resent}");
    assert_eq!([sordino.is_suspended("fixed_v1"), sordino.is_suspended("fixed_v2")], [true, false]);
    assert_eq!(
        [warnings(&sordino, "fixed_v1"), warnings(&sordino, "fixed_v2")],
        [[0, 600], [300, 0]]
    );
    assert_eq!(sordino.metric("requests_total", &["variant=fixed_v1", "treatment=fill"]), 600);
    assert_eq!(sordino.metric("responses_total", &["treatment=observed", "status=200"]), 600);
    let controls = sordino.metric("control_requests_total", &[]);

    let shown = sordino.get("/status.json").json()["edits_suspended"][0].clone();
    let log = sordino.stop();
    let [line] = &events(&log, "edits_suspended")[..] else { panic!("{log:?}") };
    for told in [line, &shown] {
        let facts = ["variant", "cause", "status", "edited_failed", "unedited_accepted"]
            .map(|it| &told[it]);
        // Two refusals began the comparison.
        assert_eq!(json!(facts), json!(["fixed_v1", "refused", 422, resent - 2, controls]));
        assert!(told["advice"].as_str().unwrap().contains("sordino replay"));
    }
    assert!((1..=4).contains(&events(&log, "edit_refused").len()), "{log:?}");
    assert!(!json!(log).to_string().contains("secret"));
}

#[test]
fn failing_edits_are_never_sent_twice_and_are_suspended() {
    for (status, resend) in
        [(500, json!(true)), (404, json!(true)), (401, json!("auto")), (422, json!(false))]
    {
        let (service, _) = strict(status);
        let sordino = Sordino::with(service.address, json!({"safeguard": {"resend": resend}}));
        assert!(sordino.failures(FIXED, 300) <= 40 && service.take().len() == 300);
        let line = sordino.logged("edits_suspended");
        assert_eq!(json!([line["cause"], line["status"]]), json!(["failed", status]));
    }
}

#[test]
fn edits_are_suspended_where_a_key_is_tied_to_its_first_body_or_may_not_be_repeated() {
    for on_a_repeat in [422, 409] {
        let seen = Mutex::new(HashMap::new());
        let service = Upstream::answering(move |request, wire| {
            let is_repeated = seen.lock().insert(number_of(request), ()).is_some();
            let usual = if is_filled(request) { 422 } else { 200 };
            answer(wire, if is_repeated { on_a_repeat } else { usual });
        });
        let sordino = Sordino::before(service.address);
        let served = count(&numbered(&sordino, 600), 200);
        assert!(served >= 560 && sordino.is_suspended("fixed_v1"), "{served}");
        assert_eq!(service.take().len(), 601);
    }
}

#[test]
fn edits_are_suspended_where_callers_give_up_during_the_resend() {
    // The second attempt of a request is never answered in time.
    let seen = Mutex::new(HashMap::new());
    let service = Upstream::answering(move |request, wire| {
        if seen.lock().insert(number_of(request), ()).is_some() {
            wire.until_closed();
        } else {
            answer(wire, if is_filled(request) { 422 } else { 200 });
        }
    });
    let sordino = Sordino::before(service.address);
    let mut given_up = 0;
    for number in 0..150 {
        let mut wire = sordino.connect();
        wire.send(post(&format!("x-number: {number}\r\n"), FIXED));
        let mut arrived = Vec::new();
        until("its last attempt arrives", || {
            arrived.extend(service.take());
            arrived.last().is_some_and(|request| !is_filled(request))
        });
        if arrived.len() == 2 {
            given_up += 1;
        } else {
            assert_eq!(wire.response().status(), 200);
        }
        drop(wire);
        until("the request has ended", || sordino.metric("requests_in_flight", &[]) == 0);
    }
    assert!(given_up <= 40 && sordino.is_suspended("fixed_v1"), "{given_up}");
}

#[test]
fn a_fill_that_fails_in_one_segment_is_suspended() {
    for (percent, most) in [(30, 45), (5, 60)] {
        let service = Upstream::answering(move |request, wire| {
            let is_in_segment = number_of(request) * 37 % 100 < percent;
            answer(wire, if is_in_segment && is_filled(request) { 500 } else { 200 });
        });
        let sordino = Sordino::before(service.address);
        let failed = count(&numbered(&sordino, 2500), 500);
        assert!(failed <= most && sordino.is_suspended("fixed_v1"), "{failed} at {percent}%");
    }
}

#[test]
fn a_failing_fill_is_suspended_beside_requests_that_fail_in_any_case() {
    // The second is a retired action, on a connection whose other callers have bad tokens.
    for (in_any_case, of_the_fill, most) in [(404, 500, 80), (401, 422, 0)] {
        let service = Upstream::answering(move |request, wire| match number_of(request) % 5 {
            0 | 2 => answer(wire, in_any_case),
            _ => answer(wire, if is_filled(request) { of_the_fill } else { 200 }),
        });
        let sordino = Sordino::before(service.address);
        let statuses = numbered(&sordino, 1000);
        assert!(
            count(&statuses, 200) >= 600 - most && sordino.is_suspended("fixed_v1"),
            "{statuses:?}"
        );
    }
}

#[test]
fn a_variant_past_the_cap_on_labels_is_suspended_by_its_name() {
    let service = Upstream::answering(|request, wire| {
        answer(
            wire,
            if request.text().contains(r#""fixed_late","posteriors""#) { 500 } else { 200 },
        );
    });
    let sordino = Sordino::before(service.address);
    let named = |name: String| json!({"policy_variant": name}).to_string();
    sordino.decide_all((0..40).map(|number| named(format!("fixed_{number}"))));
    assert!(sordino.failures(&named("fixed_late".into()), 500) <= 40);
    assert_eq!(
        sordino.series("edits_suspended", &[]).iter().filter(|it| it.ends_with(" 1")).count(),
        1
    );
    assert!(sordino.is_suspended("fixed_late"));
    assert_eq!(sordino.logged("edits_suspended")["variant"], "fixed_late");
    sordino.decide(named("fixed_39".into()));
    assert!(is_filled(service.take().last().unwrap()));
}

#[test]
fn a_service_that_fails_everything_stays_quiet() {
    let service = Upstream::answering(|_, wire| answer(wire, 503));
    let sordino = Sordino::before(service.address);
    assert_eq!(sordino.failures(FIXED, 1000), 1000);
    let unedited = service.take().iter().filter(|it| it.text() == FIXED).count();
    assert!((1..=40).contains(&unedited), "{unedited}");
    assert!(!sordino.is_suspended("fixed_v1"));
}

#[test]
fn a_suspension_survives_a_reload_and_a_new_route_or_service_is_tried_at_once() {
    let (service, status) = strict(500);
    let sordino = Sordino::before(service.address);
    sordino.failures(FIXED, 80);
    sordino.reload(json!({"log": {"level": "warn"}}));
    assert_eq!((sordino.failures(FIXED, 10), sordino.is_suspended("fixed_v1")), (0, true));
    for off in [json!({"mode": "observe"}), json!({"safeguard": {"suspend": false}})] {
        sordino.reload(off);
        assert!(!sordino.is_suspended("fixed_v1"));
    }
    sordino.reload(json!({"decision": {"prior": {"alpha": 2}}}));
    assert_eq!((sordino.failures(FIXED, 10), sordino.is_suspended("fixed_v1")), (1, true));

    let address = service.address;
    status.store(200, SeqCst);
    service.die();
    until("the port closes", || refuses(sordino.address));
    let service = Upstream::at(address);
    until("the port opens", || !refuses(sordino.address));
    until("edits resume", || {
        sordino.decide(FIXED).status() == 200 && !sordino.is_suspended("fixed_v1")
    });
    sordino.logged_where(|line| line["event"] == "edits_resumed" && line["reason"] == "accepted");
    assert!(service.take().last().unwrap().text().contains("posteriors"));
}

#[test]
fn in_a_batch_only_the_refused_variant_goes_unedited() {
    let (service, _) = strict(400);
    let sordino = Sordino::with(service.address, json!({"decision": {"each": "all"}}));
    let batch = format!(r#"{{"all":[{OTHER},7,{FIXED},{OTHER},{FIXED}]}}"#);
    assert!(sordino.failures(&batch, 100) <= 40);
    let arrived = service.take();
    let last = arrived[99].json();
    let is_filled = [0, 2, 3, 4].map(|at| last["all"][at]["posteriors"].is_object());
    assert_eq!((is_filled, arrived.len()), ([true, false, true, false], 100));
    let told = events(&sordino.stop(), "edits_suspended");
    assert_eq!(told.iter().map(|line| &line["variant"]).collect::<Vec<&Value>>(), ["fixed_v1"]);
}
