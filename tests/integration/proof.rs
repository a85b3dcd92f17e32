//! `replay --against`, measuring a guard's counter and a random policy's shares.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::*;

/// It counts each request that lacks `pod_1`, and refuses a prior whose `alpha` is 0.
fn guarded(decide: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Upstream {
    let warnings = AtomicU64::new(0);
    Upstream::answering(move |request, wire| {
        let (status, body) = if request.target() == "/metrics" {
            (200, format!("warned_total{{a=\"b\"}} {}\nother_total 7\n", warnings.load(SeqCst)))
        } else {
            let body = request.json();
            let requests = body["all"].as_array().cloned().unwrap_or(vec![body]);
            let entries = || requests.iter().map(|it| &it["posteriors"]["pod_1"]);
            warnings.fetch_add(entries().filter(|it| it.is_null()).count() as u64, SeqCst);
            let answer = requests.iter().map(|it| json!({"action": decide(it)})).collect::<Value>();
            (if entries().any(|it| it["alpha"] == 0) { 422 } else { 200 }, answer.to_string())
        };
        wire.send(format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
    })
}

fn prove(service: &Upstream, decision: Value, traffic: &str, flags: &[&str]) -> Ran {
    let config = file(config(json!({"decision": decision})).to_string());
    let url = format!("http://{}", service.address);
    let usual = ["replay", "-c", &config, "--against", &url, "--rate", "100000", "-"];
    cli(&[&usual, flags].concat(), traffic)
}

const GUARD: [&str; 2] = ["--guard-metric", "warned"];

#[test]
fn the_guards_counter_is_measured_for_each_variant() {
    let service = guarded(|_| json!("pod_1"));
    let complete = FILLED.replace("fixed_v1", "thompson_v1");
    let traffic = [FIXED.repeat(1500), complete].concat();
    let measured = "moved by 1500 for the originals, and by 0 for the treated";
    prove(&service, json!({}), &traffic, &GUARD).exits(0).says(measured);
    prove(&service, json!({}), FIXED, &[]).exits(0).says("only predicted");

    let flags = [&GUARD[..], &["--json"]].concat();
    let report = prove(&service, json!({}), &[FIXED, LOST, FIXED].concat(), &flags).exits(1).json();
    let row = |at: usize| {
        let comparison = &report["variants"][at]["comparison"];
        json!([comparison["result"], comparison["guard"]])
    };
    assert_eq!(row(0), json!(["safe", {"originals": 2.0, "treated": 0.0}]));
    assert_eq!(row(1), json!(["noisy", {"originals": 1.0, "treated": 1.0}]));
}

#[test]
fn a_wrong_config_or_metric_is_never_called_safe() {
    let service = guarded(|_| json!("pod_1"));
    let fails =
        |decision, flags: &[&str]| prove(&service, decision, &FIXED.repeat(3), flags).exits(1);
    for wrong in [json!({"fields": {"posteriors": "posterior"}}), json!({"actions": ["POD_1"]})] {
        fails(wrong, &GUARD).says("fixed_v1  noisy").says("check the posteriors' field");
    }
    fails(json!({"fields": {"variant": "variant"}}), &GUARD)
        .says("noisy")
        .says("no body is edited");
    fails(json!({"prior": {"alpha": 0}}), &GUARD).says("fixed_v1  changed").says("check the prior");

    fails(json!({}), &["--guard-metric", "other"]).says("the originals did not move `other`");
    fails(json!({}), &["--guard-metric", "warnd_total"]).says("did you mean `warned_total`?");
    let (address, _reserved) = unused_address();
    let url = format!("http://{address}/metrics");
    fails(json!({}), &[&GUARD[..], &["--metrics-url", &url]].concat()).says("cannot be read");
    prove(&service, json!({}), FILLED, &GUARD).exits(1).says("no original moved");
}

#[test]
fn a_counter_that_others_move_is_refused() {
    let scrapes = AtomicU64::new(0);
    let service = Upstream::answering(move |_, wire| {
        let page = format!("warned {}", scrapes.fetch_add(1, SeqCst));
        wire.send(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{page}", page.len()));
    });
    prove(&service, json!({}), FIXED, &GUARD).exits(1).says("moves by itself");
}

#[test]
fn a_random_policy_is_judged_by_its_shares_also_inside_batches() {
    let random = Mutex::new(Rng::with_seed(3));
    let service = guarded(move |request| {
        let reads_them =
            request["policy_variant"] == "fixed_reads" && request["posteriors"].is_object();
        json!(random.lock().unwrap().f64() < if reads_them { 0.9 } else { 0.5 })
    });
    let flags = ["--compare-field", "action", "--tolerance", "0.2", "--concurrency", "1"];
    let reader = FIXED.replace("fixed_v1", "fixed_reads");
    let batches = format!("{{\"all\":[{FIXED},{reader},{LOST}]}}").repeat(400);
    let ran = prove(&service, json!({"each": "all"}), &batches, &flags).exits(1);
    ran.says("fixed_v1     safe").says("fixed_reads  changed");

    let few = FIXED.repeat(20);
    prove(&service, json!({}), &few, &flags).exits(1).says("it would take about");
    prove(&service, json!({}), &few, &[]).exits(1).says("needs --compare-field");
    prove(&service, json!({}), &few, &["--compare-field", "acton"]).exits(1).says("no answer has");
}

#[test]
fn a_field_that_the_schema_does_not_declare_is_compared_too() {
    let source = r#"syntax = "proto3"; service S { rpc D(Q) returns (A); }
        message Q { string policy_variant = 1; map<string, E> posteriors = 2; }
        message E { double alpha = 1; double beta = 2; }
        message A { repeated Inner inner = 1; } message Inner {}"#;
    let service = Upstream::answering(|request, wire| {
        let kind = request.header("content-type").unwrap();
        let is_filled = request.body.len() > 40;
        let body = match kind {
            "application/json" => json!({"inner": [{"filled": is_filled}]}).to_string().into(),
            _ => vec![0x0a, 2, 7 << 3, is_filled.into()],
        };
        let head = format!("content-type: {kind}\r\ncontent-length: {}", body.len());
        wire.send(format!("HTTP/1.1 200 OK\r\n{head}\r\n\r\n")).send(body);
    });
    let route = json!({"protobuf": {"source": source, "method": "S/D"}});
    let binary =
        json!({"path": PATH, "content_type": "application/protobuf", "body": "\n\u{8}fixed_v1"});
    for (traffic, field) in [(FIXED.to_owned(), "inner.filled"), (binary.to_string(), "inner.#7")] {
        prove(&service, route.clone(), &traffic, &[]).exits(1).says("fixed_v1  changed");
        prove(&service, route.clone(), &traffic, &["--ignore-field", field]).exits(0);
    }
}

#[test]
fn in_plain_json_an_ignored_field_is_spelled_exactly() {
    let service = guarded(|request| request["posteriors"].is_object().into());
    prove(&service, json!({}), FIXED, &["--ignore-field", "action"]).exits(0);
    prove(&service, json!({}), FIXED, &["--ignore-field", "Action"]).exits(1);
}
