//! `fields.decision`, and `mode: verify`.

use serde_json::{Value, json};

use crate::support::*;

/// A service whose answer is what `decide` makes of whether the request is filled.
fn deciding(decide: impl Fn(bool) -> Value + Send + Sync + 'static) -> Upstream {
    Upstream::answering(move |request, wire| {
        wire.respond(200, &decide(is_filled(request)).to_string())
    })
}

fn with_decision(service: &Upstream, mode: &str, field: &str) -> Sordino {
    Sordino::with(
        service.address,
        json!({"mode": mode, "decision": {"fields": {"decision": field}}}),
    )
}

fn problem(sordino: &Sordino, condition: &str) -> Option<Value> {
    let status = sordino.get("/status.json").json();
    status["problems"].as_array().unwrap().iter().find(|it| it["condition"] == condition).cloned()
}

#[test]
fn a_harmless_edit_is_verified_on_a_sample_and_then_made_to_every_request() {
    let service = deciding(|_| json!({"result": {"action": "pod_1"}}));
    let sordino = with_decision(&service, "verify", "result.action");
    let is_verifying = || sordino.metric("edits_verifying", &["variant=fixed_v1"]);
    sordino.decide_all([FIXED; 399]);
    let verifying = sordino.get("/status.json").json()["edits_verifying"][0].clone();
    assert_eq!((is_verifying(), &verifying["requests"]), (1, &json!(399)));
    sordino.decide(FIXED);
    let unedited = service.take().iter().filter(|it| it.text() == FIXED).count() as u64;
    sordino.decide_all([FIXED; 200]);
    assert!(service.take().iter().all(is_filled) && (140..260).contains(&unedited));
    assert_eq!((is_verifying(), sordino.metric("enforcing", &[])), (0, 1));
    assert_eq!(sordino.metric("guard_warnings_total", &["outcome=remaining"]), unedited);

    let shown = sordino.get("/status.json").json()["edits_verified"][0].clone();
    for told in [sordino.logged("edits_verified"), shown] {
        let facts = ["variant", "edited", "unedited", "compared_decisions"].map(|it| &told[it]);
        assert_eq!(json!(facts), json!(["fixed_v1", 400 - unedited, unedited, true]));
        assert!(told["max_difference"].as_f64().unwrap() < 0.03);
        assert!(told["edited_mean_ms"].as_f64().unwrap() > 0.0);
    }
}

#[test]
fn a_release_that_decides_by_the_fill_is_suspended_until_the_route_changes() {
    let service =
        deciding(|is_filled| json!({"action": if is_filled { "pod_2" } else { "pod_1" }}));
    let sordino = with_decision(&service, "verify", "action");
    sordino.decide_all([FIXED; 300]);
    assert!(service.take().iter().filter(|it| is_filled(it)).count() <= 30);
    let line = sordino.logged("edits_suspended");
    assert_eq!((&line["cause"], &line["next_try"]), (&json!("changed"), &Value::Null));
    let shares =
        ["edited_share", "unedited_share"].map(|it| line["decision"][it].as_f64().unwrap());
    assert_eq!(shares, if line["decision"]["value"] == "pod_2" { [1.0, 0.0] } else { [0.0, 1.0] });
    let told = problem(&sordino, "edits_suspended").unwrap();
    assert!(told["detail"].as_str().unwrap().starts_with("The edit changed decisions."));

    sordino.reload(json!({"decision": {"actions": ["no_ad", "pod_1", "pod_2"]}}));
    sordino.decide_all([FIXED; 400]);
    sordino.logged("edits_verified");
    assert_eq!(sordino.logged("edits_resumed")["reason"], "replaced");
}

#[test]
fn an_error_inside_a_200_is_a_failure_in_both_modes() {
    for (mode, cause) in [("enforce", "failed"), ("verify", "changed")] {
        let service = deciding(|is_filled| {
            if is_filled { json!({"errors": ["no"]}) } else { json!({"action": "no_ad"}) }
        });
        let sordino = with_decision(&service, mode, "action");
        sordino.decide_all([FIXED; 600]);
        assert!(sordino.metric("decisions_total", &["outcome=missing"]) <= 40);
        assert_eq!(sordino.logged("edits_suspended")["cause"], cause);
    }
}

#[test]
fn the_decision_is_read_from_a_header_a_compressed_body_and_a_body_in_pieces() {
    for field in ["header:x-decision", "result.action"] {
        let service = Upstream::answering(|request, wire| {
            let action = if is_filled(request) { "pod_2" } else { "pod_1" };
            wire.send(format!(
                "HTTP/1.1 200 OK\r\nx-decision: {action}\r\ncontent-encoding: gzip\r\ntransfer-encoding: chunked\r\n\r\n"
            ));
            for piece in gzip(json!({"result": {"action": action}}).to_string()).chunks(9) {
                wire.send([format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat());
            }
            wire.send("0\r\n\r\n");
        });
        let sordino = with_decision(&service, "verify", field);
        sordino.decide_all([FIXED; 100]);
        assert!(sordino.logged("edits_suspended")["decision"].is_object(), "{field}");
    }
}

#[test]
fn an_answer_that_is_too_large_or_is_no_json_counts_by_its_status() {
    for body in [json!({"pad": "x".repeat(70_000)}).to_string(), "fine".into()] {
        let service = Upstream::answering(move |_, wire| wire.respond(200, &body));
        let changes = json!({"mode": "verify", "safeguard": {"sample": 40}, "decision": {"fields": {"decision": "action"}}});
        let sordino = Sordino::with(service.address, changes);
        sordino.decide_all([FIXED; 40]);
        assert_eq!(sordino.logged("edits_verified")["compared_decisions"], false);
    }
}

#[test]
fn each_item_of_a_batch_has_its_own_decision() {
    let service = Upstream::answering(|request, wire| {
        let decide = |item: &Value| {
            let is_changed = item["policy_variant"] == "fixed_v2" && item["posteriors"].is_object();
            json!({"action": if is_changed { "pod_2" } else { "pod_1" }})
        };
        let decisions: Value =
            request.json()["all"].as_array().unwrap().iter().map(decide).collect();
        wire.respond(200, &json!({"decisions": decisions}).to_string());
    });
    let route = json!({"each": "all", "fields": {"decision": "decisions.*.action"}});
    let sordino = Sordino::with(service.address, json!({"mode": "verify", "decision": route}));
    sordino
        .decide_all(vec![format!(r#"{{"all":[{FIXED},{{"policy_variant":"fixed_v2"}}]}}"#); 400]);
    assert_eq!(sordino.logged("edits_suspended")["variant"], "fixed_v2");
    assert_eq!(sordino.logged("edits_verified")["variant"], "fixed_v1");
}

#[test]
fn in_protobuf_an_enums_zero_is_a_decision_although_it_is_left_out() {
    let source = r#"syntax = "proto3"; service S { rpc D(Q) returns (A); }
        enum Action { no_ad = 0; pod_1 = 1; }
        message A { Action action = 1; }
        message Q { string policy_variant = 1; map<string, E> posteriors = 2; }
        message E { double alpha = 1; double beta = 2; }"#;
    for (media_type, zero, one) in
        [("application/proto", "", "\u{8}\u{1}"), ("application/json", "{}", r#"{"action":1}"#)]
    {
        let service = Upstream::answering(move |request, wire| {
            let body = if request.body.len() > 40 { one } else { zero };
            wire.send(format!(
                "HTTP/1.1 200 OK\r\ncontent-type: {media_type}\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            ));
        });
        let route = json!({"protobuf": {"source": source, "method": "S/D"}, "fields": {"decision": "action"}});
        let sordino = Sordino::with(service.address, json!({"mode": "verify", "decision": route}));
        for _ in 0..100 {
            sordino.call(post("content-type: application/proto\r\n", "\n\u{8}fixed_v1"));
        }
        let line = sordino.logged("edits_suspended");
        assert!(["no_ad", "pod_1"].contains(&line["decision"]["value"].as_str().unwrap()));
        assert_eq!(sordino.metric("decisions_total", &["outcome=known"]), 100);
    }
}

#[test]
fn a_decided_action_that_the_config_lacks_is_a_problem_until_it_is_listed() {
    let service = deciding(|_| json!({"action": "pod_9"}));
    let sordino = with_decision(&service, "enforce", "action");
    sordino.decide_all([FIXED; 3]);
    let told = problem(&sordino, "unlisted_decision").unwrap();
    assert!(told["detail"].as_str().unwrap().contains("`pod_9`"));
    sordino.reload(json!({"decision": {"optional_actions": ["pod_9"]}}));
    sordino.decide(FIXED);
    assert_eq!(problem(&sordino, "unlisted_decision"), None);
}

#[test]
fn a_field_that_no_answer_has_verifies_nothing_and_is_a_problem() {
    let service = deciding(|_| json!({"action": "pod_1"}));
    let sordino = with_decision(&service, "verify", "acton");
    sordino.decide_all([FIXED; 600]);
    assert!(problem(&sordino, "decision_not_found").is_some());
    assert_eq!(sordino.metric("edits_verifying", &["variant=fixed_v1"]), 1);
}

#[test]
fn a_rule_may_have_a_mode_of_its_own() {
    let service = Upstream::start();
    let rules = json!({"new": {"policy": "fixed", "treatment": "fill", "mode": "verify"}});
    let sordino = Sordino::with(service.address, json!({"decision": {"variants": rules}}));
    sordino.decide_all([FIXED; 50]);
    assert!(service.take().iter().all(is_filled));
    sordino.decide_all([r#"{"policy_variant":"new"}"#; 50]);
    assert!(!service.take().iter().all(is_filled));
}

#[test]
fn a_config_that_cannot_verify_or_read_its_decision_is_refused() {
    let check = |changes: Value| {
        let changes = merged(json!({"upstream": {"url": "http://127.0.0.1:1"}}), changes);
        cli(&["check", "-c", &file(config(changes).to_string())], "")
    };
    let decision = |field: &str| json!({"decision": {"fields": {"decision": field}}});
    check(json!({"mode": "verify"})).exits(0).says("compares only how often requests fail");
    check(json!({"mode": "verify", "safeguard": {"suspend": false}})).exits(2).says("must be true");
    check(json!({"safeguard": {"resend": "always"}})).exits(2).says("`auto`, `true`, `false`");
    check(decision("query:action")).exits(2).says("is for requests");
    check(decision("items[0].id")).exits(2).says("has an index");
    check(decision("result.action")).exits(0).says("result.action in the answer");
}

#[test]
fn replay_compares_the_shares_of_the_routes_decision_by_default() {
    let service =
        deciding(|is_filled| json!({"pods": if is_filled { 0 } else { fastrand::u8(1..9) }}));
    let changes = json!({"upstream": {"url": "http://127.0.0.1:1"}, "decision": {"fields": {"decision": "pods"}}});
    let against = format!("--against=http://{}", service.address);
    cli(&["replay", "-c", &file(config(changes).to_string()), &against, "-"], FIXED.repeat(40))
        .exits(1)
        .says("the shares of `pods` moved");
}
