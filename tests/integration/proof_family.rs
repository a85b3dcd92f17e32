//! The proof on a family of services, each with a harmless and a harmful edit.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::*;

const REQUESTS: usize = 120;
const SEEDS: u64 = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    /// Each answer has a new id.
    Id,
    /// Each answer has a time, which goes on after 50 calls.
    Clock,
    DecidesInAHeader,
    /// It keeps its first answer for each of 30 users, or of 20 segments.
    CacheByUser,
    CacheBySegment,
    /// A user gets at most 3 ads.
    Cap,
    /// It answers each hundredth call with 429.
    Limit,
    Random,
    /// One call in 20 fails by chance.
    Flaky,
    /// One original is invalid. The harm is that one user's filled requests fail.
    FailsForSome,
}

const KINDS: [Kind; 11] = [
    Kind::Plain,
    Kind::Id,
    Kind::Clock,
    Kind::DecidesInAHeader,
    Kind::CacheByUser,
    Kind::CacheBySegment,
    Kind::Cap,
    Kind::Limit,
    Kind::Random,
    Kind::Flaky,
    Kind::FailsForSome,
];

struct Service {
    kind: Kind,
    is_harmed_by_a_fill: bool,
    random: Rng,
    calls: u64,
    cache: HashMap<String, &'static str>,
    ads: HashMap<String, u32>,
}

impl Service {
    fn decide(&mut self, request: &Value, is_harmed: bool) -> &'static str {
        let segment = request["segment"].as_u64().unwrap() as usize;
        let action = if is_harmed { "no_ad" } else { ["pod_1", "pod_2"][segment % 2] };
        let user = request["user"].to_string();
        match self.kind {
            Kind::CacheByUser => self.cache.entry(user).or_insert(action),
            Kind::CacheBySegment => self.cache.entry(segment.to_string()).or_insert(action),
            Kind::Cap => {
                let ads = self.ads.entry(user).or_default();
                *ads += u32::from(action != "no_ad");
                if *ads > 3 { "no_ad" } else { action }
            }
            Kind::Random => {
                let share_of_ads = if is_harmed { 0.7 } else { 0.9 };
                if self.random.f64() < share_of_ads { "pod_1" } else { "no_ad" }
            }
            Kind::FailsForSome => "pod_1",
            _ => action,
        }
    }

    fn answer(&mut self, request: &Value) -> String {
        self.calls += 1;
        let is_harmed = self.is_harmed_by_a_fill && request["posteriors"].is_object();
        let action = self.decide(request, is_harmed);
        let (mut head, mut body) = ("200 OK".to_owned(), json!({"action": action}));
        match self.kind {
            Kind::Id => body["id"] = self.random.u64(..).into(),
            Kind::Clock => body["served"] = (self.calls / 50).into(),
            Kind::DecidesInAHeader => {
                (head, body) = (format!("{head}\r\nx-ads: {action}"), json!({}))
            }
            Kind::Limit if self.calls.is_multiple_of(100) => {
                head = "429 X\r\nretry-after: 0".into()
            }
            Kind::Flaky if self.random.u8(..20) == 0 => head = "500 X".into(),
            Kind::FailsForSome if request["request_id"] == "r-0" => head = "422 X".into(),
            Kind::FailsForSome if is_harmed && request["user"] == 7 => head = "500 X".into(),
            _ => {}
        }
        let body = body.to_string();
        format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}", body.len())
    }
}

fn traffic(seed: u64) -> String {
    let mut random = Rng::with_seed(seed);
    let mut request = |number: usize| {
        let (user, segment) = (number % 30, random.usize(..20));
        let id = format!("r-{number}");
        json!({"policy_variant": "fixed_v1", "request_id": id, "user": user, "segment": segment})
    };
    let mut lines: Vec<_> = (0..REQUESTS).map(|number| request(number).to_string()).collect();
    random.shuffle(&mut lines);
    lines.join("\n")
}

fn prove(service: &Upstream, decision: Value, traffic: &str, flags: &[&str]) -> Ran {
    let config = file(config(json!({"decision": decision})).to_string());
    let url = format!("http://{}", service.address);
    let usual = ["replay", "-c", &config, "--against", &url, "--concurrency", "1", "-"];
    cli(&[&usual[..], &["--rate", "1000000"], flags].concat(), traffic)
}

fn result(kind: Kind, is_harmed_by_a_fill: bool, seed: u64) -> String {
    let service = Mutex::new(Service {
        kind,
        is_harmed_by_a_fill,
        random: Rng::with_seed(seed),
        calls: 0,
        cache: HashMap::new(),
        ads: HashMap::new(),
    });
    let service = Upstream::answering(move |request, wire| {
        wire.send(service.lock().unwrap().answer(&request.json()));
    });
    let report = prove(&service, json!({}), &traffic(seed), &["--json"]).json();
    report["variants"][0]["comparison"]["result"].as_str().unwrap().into()
}

#[test]
fn no_harmful_edit_is_called_safe_and_few_harmless_ones_are_called_changed() {
    let seeds = std::env::var("PROOF_SEEDS").map_or(SEEDS, |count| count.parse().unwrap());
    let (mut falsely_safe, mut falsely_changed, mut unproven) = (Vec::new(), 0, Vec::new());
    for kind in KINDS {
        let [harmless, harmful] = [false, true]
            .map(|is_harmed| Vec::from_iter((0..seeds).map(|seed| result(kind, is_harmed, seed))));
        let counts = |results: &[String]| {
            ["safe", "inconclusive", "changed"]
                .map(|it| results.iter().filter(|own| *own == it).count())
        };
        let (harmless, harmful) = (counts(&harmless), counts(&harmful));
        println!("{kind:?}, as safe, inconclusive and changed: {harmless:?} and {harmful:?}");
        falsely_changed += harmless[2];
        if harmful[0] > 0 {
            falsely_safe.push(kind);
        }
        if harmless[0] == 0 && kind != Kind::Cap {
            unproven.push(kind);
        }
    }
    assert_eq!((falsely_safe, unproven), (vec![], vec![]));
    assert!(falsely_changed * 20 <= KINDS.len() * seeds as usize);
}

fn answering(answer: impl Fn(&Value) -> (u16, Value) + Send + Sync + 'static) -> Upstream {
    Upstream::answering(move |request, wire| {
        let (status, body) = answer(&request.json());
        wire.respond(status, &body.to_string());
    })
}

#[test]
fn a_wrong_prior_shows_although_the_recording_has_only_complete_posteriors() {
    let service = answering(|request| {
        let alpha = |action| request["posteriors"][action]["alpha"].as_u64().unwrap_or(1);
        (200, json!({"action": if alpha("pod_1") > alpha("no_ad") { "pod_1" } else { "no_ad" }}))
    });
    let complete = FILLED.replace("fixed_v1", "thompson_v1").replace(":1,", ":5,");
    let traffic = format!("{complete}\n").repeat(20);
    let with_prior = |alpha: u64| {
        let variants = json!({"thompson_*": {"treatment": "fill"}});
        let decision = json!({"prior": {"alpha": alpha}, "variants": variants});
        prove(&service, decision, &traffic, &[])
    };
    with_prior(1).exits(0).says("thompson_v1  safe").says("40 had posteriors taken out");
    with_prior(9).exits(1).says("thompson_v1  changed");
}

#[test]
fn a_wrong_prior_shows_although_its_moves_of_a_random_decision_cancel_out() {
    let random = Mutex::new(Rng::with_seed(2));
    let service = answering(move |request| {
        let weight = |action: &&str| request["posteriors"][action]["alpha"].as_u64().unwrap_or(2);
        let actions = ["no_ad", "pod_1", "pod_2", "pod_3"];
        let lots = actions.iter().flat_map(|it| vec![*it; weight(it) as usize]);
        (200, json!({"action": random.lock().unwrap().choice(Vec::from_iter(lots))}))
    });
    let complete = FILLED.replace("fixed_v1", "thompson_v1").replace(":1,", ":2,");
    let variants = json!({"thompson_*": {"treatment": "fill"}});
    let decision = json!({"prior": {"alpha": 6}, "variants": variants});
    let ran = prove(&service, decision, &format!("{complete}\n").repeat(200), &[]).exits(1);
    ran.says("thompson_v1  changed").says("the shares of `action` without ");
}

#[test]
fn the_outage_is_made_in_every_shape_and_in_protobuf() {
    let state = || json!({"alpha": 5, "beta": 5});
    let named = |key: &str| ["no_ad", "pod_1"].map(|name| merged(json!({key: name}), state()));
    let tensor = |name| json!({"name": name, "shape": [1, 2], "datatype": "FP32", "data": [5, 5]});
    let learned = |fields| merged(json!({"policy_variant": "thompson_v1"}), fields);
    let map = || learned(json!({"posteriors": {"no_ad": state(), "pod_1": state()}}));
    let columns = json!({"alpha": "alpha", "beta": "beta"});
    let source = r#"syntax = "proto3"; service S { rpc D(Q) returns (Q); }
        message Q { string policy_variant = 1; map<string, E> posteriors = 2; }
        message E { uint32 alpha = 1; uint32 beta = 2; }"#;
    let wire = "\n\x0bthompson_v1\x12\x0d\n\x05no_ad\x12\x04\x08\x05\x10\x05\
                \x12\x0d\n\x05pod_1\x12\x04\x08\x05\x10\x05";
    for (route, body, made_up) in [
        (json!({"each": "all"}), json!({"all": [map()]}), 2),
        (json!({"shape": "list"}), learned(json!({"posteriors": named("action")})), 2),
        (
            json!({"shape": "inline", "action_key": "id"}),
            learned(json!({"posteriors": named("id")})),
            2,
        ),
        (
            json!({"shape": "columns", "columns": columns}),
            learned(json!({"alpha": [5, 5], "beta": [5, 5]})),
            1,
        ),
        (
            json!({"shape": "tensors", "columns": columns}),
            learned(json!({"inputs": [tensor("alpha"), tensor("beta")]})),
            1,
        ),
        (
            json!({"protobuf": {"source": source, "method": "S/D"}}),
            json!({"path": PATH, "content_type": "application/protobuf", "body": wire}),
            2,
        ),
    ] {
        // It answers with the request's length, so it shows any fill.
        let service = Upstream::answering(|request, wire| {
            wire.respond(200, &json!({"length": request.body.len()}).to_string());
        });
        let variants = json!({"thompson_*": {"treatment": "fill"}});
        let fills = json!({"actions": ["no_ad", "pod_1"], "variants": variants});
        let ran = prove(&service, merged(fills, route.clone()), &body.to_string(), &["--json"]);
        let comparison = ran.exits(1).json()["variants"][0]["comparison"].take();
        assert_eq!(comparison["made_up"], made_up, "{route}");
        assert_eq!(comparison["changed"], made_up, "{route}");
    }
}

#[test]
fn a_rule_whose_edit_was_never_made_is_not_called_safe() {
    let service = answering(|_| (200, json!({"action": "pod_1"})));
    prove(&service, json!({}), FILLED, &[]).exits(1).says("no recorded request needed the edit");
    let more = json!({"variants": {"holdout": {"policy": "fixed", "treatment": "fill"}}});
    prove(&service, more, FIXED, &[]).exits(0).says("Not tested").says("`holdout`");
}

#[test]
fn originals_that_mostly_fail_prove_nothing() {
    let service = answering(|request| match request["request_id"].as_str() {
        Some("r-0") => (200, json!({"action": "pod_1"})),
        _ => (401, json!({})),
    });
    let ran = prove(&service, json!({}), &traffic(0), &[]).exits(1);
    ran.says("119 of 120 originals failed (401)").says("--header");
    for (errors, status) in [(json!([{"message": "who?"}]), 1), (json!([]), 0)] {
        let service = answering(move |_| (200, json!({"data": null, "errors": errors})));
        prove(&service, json!({}), &traffic(0), &[]).exits(status);
    }
}

#[test]
fn a_stand_in_is_named_if_every_request_gets_the_same_decision() {
    let record = |body: &str| {
        let redacted = ["session_token"];
        json!({"path": PATH, "content_type": "application/json", "body": body, "redacted": redacted})
    };
    let records: String = traffic(0).lines().map(|body| record(body).to_string()).collect();
    let falls_back = answering(|request| (200, json!({"action": "no_ad", "for": request["user"]})));
    prove(&falls_back, json!({}), &records, &[]).exits(1).says("stand-ins for `session_token`");
    let decides = answering(|request| (200, json!({"action": request["segment"]})));
    prove(&decides, json!({}), &records, &[]).exits(0);
}

#[test]
fn noise_that_may_be_the_decision_is_not_left_out_unasked() {
    let random = Mutex::new(Rng::with_seed(1));
    let service = answering(move |_| {
        let mut random = random.lock().unwrap();
        (200, json!({"creative": random.u8(..20) == 0, "request_id": random.u64(..)}))
    });
    prove(&service, json!({}), &traffic(0), &[]).exits(1).says("name the decision");
    let named = prove(&service, json!({}), &traffic(0), &["--compare-field", "creative"]);
    named.exits(0).says("leaving out `request_id`");

    let random = Mutex::new(Rng::with_seed(1));
    let in_a_header = Upstream::answering(move |_, wire| {
        let ads = random.lock().unwrap().u8(..2);
        wire.send(format!("HTTP/1.1 200 OK\r\nx-ads: {ads}\r\ncontent-length: 0\r\n\r\n"));
    });
    prove(&in_a_header, json!({}), &traffic(0), &[]).exits(1).says("`header:x-ads` differs");
}

#[test]
fn a_timestamp_is_left_out_whatever_it_and_the_decision_are_called() {
    let calls = AtomicU64::new(0);
    let service = answering(move |request| {
        let second = calls.fetch_add(1, Relaxed) / 50;
        let served = format!("2027-01-02T12:00:{second:02}Z");
        (200, json!({"ads": request["segment"], "served": served}))
    });
    prove(&service, json!({}), &traffic(0), &[]).exits(0).says("leaving out `served`");
}

#[test]
fn after_a_429_no_call_comes_before_the_time_that_the_service_has_asked_for() {
    let closed_until = Mutex::new(None);
    let service = Upstream::answering(move |_, wire| {
        let mut closed_until = closed_until.lock().unwrap();
        match *closed_until {
            None => {
                *closed_until = Some(Instant::now() + Duration::from_secs(2));
                wire.send("HTTP/1.1 429 X\r\nretry-after: 2\r\ncontent-length: 0\r\n\r\n");
            }
            Some(time) => wire.respond(if Instant::now() < time { 403 } else { 200 }, "{}"),
        }
    });
    prove(&service, json!({}), FIXED, &[]).exits(0);

    let spent = Upstream::answering(|_, wire| {
        wire.send("HTTP/1.1 429 X\r\nretry-after: 3600\r\ncontent-length: 0\r\n\r\n");
    });
    prove(&spent, json!({}), FIXED, &[]).exits(1).says("takes no more calls");
}
