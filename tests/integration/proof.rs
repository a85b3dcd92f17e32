//! `replay --against`, measuring a guard and its cost, a random policy's shares, and a service's memory.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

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
        wire.respond(status, &body);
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
    let complete = FILLED.replace("fixed_v1", "thompson_v1");
    prove(&service, json!({}), &complete, &GUARD).exits(1).says("no original moved");
}

#[test]
fn a_counter_that_others_move_is_refused() {
    let scrapes = AtomicU64::new(0);
    let service = Upstream::answering(move |_, wire| {
        let page = format!("warned {}", scrapes.fetch_add(1, SeqCst));
        wire.respond(200, &page);
    });
    prove(&service, json!({}), FIXED, &GUARD)
        .exits(1)
        .says("rises even when `replay` sends nothing");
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

    let few = FIXED.repeat(5);
    prove(&service, json!({}), &few, &flags).exits(1).says("it would take about");
    prove(&service, json!({}), &few, &[]).exits(1).says("it would take about");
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

fn json_service(decide: impl Fn(&Value) -> Value + Send + Sync + 'static) -> Upstream {
    Upstream::answering(move |request, wire| {
        let body = decide(&request.json()).to_string();
        wire.respond(200, &body);
    })
}

fn numbered(count: usize) -> String {
    let body = |id| json!({"policy_variant": "fixed_v1", "request_id": format!("r-{id}")});
    (0..count).map(|id| body(id).to_string()).collect()
}

#[test]
fn a_guard_that_only_logs_is_measured_although_its_log_lags() {
    let prove_by_log = |decision: Value, pattern: &str| {
        let log = file("an old line: posteriors missing\n");
        let (lines, lagging) = std::sync::mpsc::channel::<(Instant, &str)>();
        let mut writer = std::fs::File::options().append(true).open(&*log).unwrap();
        std::thread::spawn(move || {
            for (due, line) in lagging {
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                writer.write_all(line.as_bytes()).unwrap();
            }
        });
        let service = json_service(move |request| {
            let is_quiet = request["posteriors"].is_object();
            let line = if is_quiet { "served\n" } else { "served\nposteriors missing\r\n" };
            lines.send((Instant::now() + Duration::from_millis(400), line)).unwrap();
            json!("pod_1")
        });
        prove(
            &service,
            decision,
            &numbered(150),
            &["--guard-log", &log, "--guard-pattern", pattern],
        )
    };
    let wrong = json!({"fields": {"posteriors": "posterior"}});
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let measured = "lines grew by 150 for the originals, and by 0 for the treated";
            let bytes = "gains 27 bytes for each request as it was, and 7 behind sordino";
            prove_by_log(json!({}), "missing$").exits(0).says(measured).says(bytes)
        });
        scope.spawn(|| prove_by_log(json!({}), "absent").exits(1).says("matches --guard-pattern"));
        prove_by_log(wrong.clone(), "missing").exits(1).says("fixed_v1  noisy").says("by 150");
    });
    let service = json_service(|_| json!("pod_1"));
    prove(&service, wrong, FIXED, &[]).says("the same answer; quiet was not measured");
    for (log, pattern, error) in
        [("/dev/null", "a", "it is not a regular file"), ("/no", "(", "--guard-pattern")]
    {
        let flags = ["--guard-log", log, "--guard-pattern", pattern];
        prove(&service, json!({}), FIXED, &flags).exits(2).says(error);
    }
}

#[test]
fn a_cache_by_request_id_does_not_hide_that_a_fill_changes_the_decision() {
    for (filled, status, says) in
        [("no_ad", 1, "fixed_v1  changed"), ("pod_1", 0, "fixed_v1  safe")]
    {
        let cache = Mutex::new(HashMap::new());
        let service = json_service(move |request| {
            let action = if request["posteriors"].is_object() { filled } else { "pod_1" };
            let action =
                *cache.lock().unwrap().entry(request["request_id"].clone()).or_insert(action);
            json!({"request_id": request["request_id"], "action": action})
        });
        prove(&service, json!({}), &numbered(30), &[]).exits(status).says(says);
    }
}

#[test]
fn a_guard_that_warns_only_for_a_new_request_proves_no_quiet() {
    let seen = Mutex::new(HashSet::new());
    let service = Upstream::answering(move |request, wire| {
        let mut seen = seen.lock().unwrap();
        if request.target() == PATH && !request.text().contains("posteriors") {
            seen.insert(request.body.clone());
        }
        let page =
            if request.target() == PATH { "{}".into() } else { format!("warned {}", seen.len()) };
        wire.respond(200, &page);
    });
    prove(&service, json!({}), &numbered(20), &GUARD).exits(1).says("may answer from a cache");
}

#[test]
fn a_fill_that_overwrites_the_state_that_the_service_keeps_has_changed_something() {
    let with_state = FILLED.replace("fixed_v1", "thompson_v1").replace(":1,", ":90,");
    let traffic = [&with_state, FIXED, LOST, LOST].concat().repeat(30);
    let fills_learned = json!({"variants": {"thompson_*": {"treatment": "fill"}}});
    for (is_random, decision) in [(false, json!({})), (true, json!({})), (false, fills_learned)] {
        let kept = Mutex::new((1, Rng::with_seed(5)));
        let service = json_service(move |request| {
            let (alpha, random) = &mut *kept.lock().unwrap();
            *alpha = request["posteriors"]["pod_1"]["alpha"].as_u64().unwrap_or(*alpha);
            let bar = if is_random { random.u64(..100) } else { 50 };
            json!({"ad": request["policy_variant"] == "fixed_v1" || *alpha > bar})
        });
        let ran = prove(&service, decision, &traffic, &[]).exits(1);
        ran.says("changed: ").says("answers unedited requests otherwise");
    }
    // A random policy with no memory is not blamed on the fill of another variant.
    let random = Mutex::new(Rng::with_seed(5));
    let service = json_service(move |request| {
        json!(request["policy_variant"] == "fixed_v1" || random.lock().unwrap().bool())
    });
    prove(&service, json!({}), &traffic, &[]).exits(0);
}

#[test]
fn the_guards_cost_is_the_paired_time_of_original_and_treated_calls() {
    let service = json_service(|request| {
        if request["posteriors"].is_null() {
            std::thread::sleep(Duration::from_millis(20));
        }
        json!("pod_1")
    });
    let report = prove(&service, json!({}), &numbered(10), &["--json"]).exits(0).json();
    let ms = |key: &str| report["cost"][key].as_f64().unwrap();
    assert!(ms("original_ms") >= 20.0 && ms("pairs") == 10.0);
    assert!((ms("original_ms") - ms("treated_ms") - ms("saved_ms")).abs() < 1e-6);
    let [least, most] = [0, 1].map(|at| report["cost"]["saved_ms_interval"][at].as_f64().unwrap());
    assert!(least < ms("saved_ms") && ms("saved_ms") < most);
    prove(&service, json!({}), &numbered(2), &[]).says("Measured in 2 pairs").says("for the hop");
}

#[test]
fn feedback_is_left_out_of_a_suggestion_and_is_called_only_if_the_config_names_it() {
    let record = |path| json!({"path": path, "content_type": "application/json", "body": FIXED});
    let traffic = format!("{}\n{}\n", record(PATH), record("/v1/reward")).repeat(30);
    let suggested = cli(&["suggest", "--actions", "no_ad,pod_1", "-"], &traffic).exits(0);
    let (service, config) =
        (Upstream::start(), file(&suggested.says("#     paths: [/v1/reward]").stdout));
    let rewards = || service.take().iter().filter(|it| it.target() == "/v1/reward").count();
    let url = format!("http://{}", service.address);
    let ran = cli(&["replay", "-c", &config, "--against", &url, "--rate", "9999", "-"], &traffic);
    assert_eq!((ran.exits(0).stderr.as_str(), rewards()), ("Calling POST /v1/decide.\n", 0));

    prove(&service, json!({"paths": ["/v1/{operation}"]}), &traffic, &[]).says("Not calling");
    assert_eq!(rewards(), 0);
    prove(&service, json!({"paths": ["/v1/reward"]}), &traffic, &[])
        .says("Calling POST /v1/reward.");
    assert!(rewards() > 0);
    cli(&["suggest", "-"], record("/v1/reward").to_string()).exits(1).says("--path");
}

#[test]
fn the_guards_counter_may_be_behind_a_redirect_and_have_label_matchers() {
    let service = guarded(|_| json!("pod_1"));
    let page = service.address;
    let front = Upstream::answering(move |request, wire| {
        let (host, target) = (request.header("host").unwrap(), request.target());
        let (head, body) = match target {
            "/away" => (format!("307 X\r\nlocation: http://{page}/metrics"), String::new()),
            "/metrics" => (format!("307 X\r\nlocation: http://{host}/metrics/"), String::new()),
            _ => (
                "200 OK".into(),
                Wire::to(page).call("GET /metrics HTTP/1.1\r\n\r\n").text().into(),
            ),
        };
        wire.send(format!("HTTP/1.1 {head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()));
    });
    let run = |metric: &str, path: &str| {
        let url = format!("http://{}{path}", front.address);
        prove(&service, json!({}), FIXED, &["--guard-metric", metric, "--metrics-url", &url])
    };
    run(r#"warned_total{job="ads", a=~"b|c"}"#, "/metrics").exits(0).says("moved by 1 for");
    run(r#"warned_total{a!="b"}"#, "/metrics").exits(1).says("has no such series");
    run("warned", "/away").exits(1).says("307");
    run("warned{a}", "/metrics").exits(2).says("with matchers");
}
