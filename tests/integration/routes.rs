//! Several routes, path templates, a rule's own actions, and batches.

use serde_json::{Value, json};

use crate::support::*;

fn example() -> Value {
    serde_saphyr::from_str(include_str!("../../config/routes.yaml")).unwrap()
}

/// `config/routes.yaml` with `changes` laid over it.
fn explain(changes: Value, path: &str, body: impl ToString) -> Value {
    let config = file(merged(example(), changes).to_string());
    cli(&["explain", "--json", "-c", &config, "--path", path], body.to_string()).exits(0).json()
}

fn check(changes: Value) -> Ran {
    cli(&["check", "-c", &file(merged(example(), changes).to_string())], "")
}

fn running(upstream: &Upstream, changes: Value) -> Sordino {
    Sordino::with(upstream.address, merged(json!({"routes": example()["routes"]}), changes))
}

#[test]
fn a_route_inherits_what_it_omits_and_its_fields_one_by_one() {
    let changes = json!({
        "decision": {"fields": {"variant": "v"}, "optional_actions": ["pod_4"]},
        "routes": {"v2": {"fields": {"posteriors": "p"}}, "rpc": {"fields": {"variant": "policy_variant"}}},
    });
    let found = explain(changes.clone(), "/v2/decide", json!({"v": "fixed_v1"}));
    assert_eq!((&found["route"], &found["missing"][4]), (&json!("v2"), &json!("pod_4")));
    assert!(found["body"].as_str().unwrap().starts_with(r#"{"v":"fixed_v1","p":{"no_ad":"#));
    assert_eq!(explain(changes, PATH, json!({"v": "fixed_v1"}))["missing"][4], Value::Null);
}

#[test]
fn a_rules_own_actions_replace_the_routes() {
    let body = |actions: &[&str]| {
        let posteriors: Value = actions.iter().map(|&action| (action, 1)).collect();
        json!({"posteriors": posteriors, "policy_variant": "thompson_short"})
    };
    let own = json!({"treatment": "fill", "actions": ["pod_9", "no_ad"]});
    let changes = json!({"decision": {"variants": {"thompson_short": own}, "priors": {"pod_9": {"alpha": 9}}}});
    for (changes, given, missing, anomalies) in [
        (json!({}), &["no_ad", "pod_1"][..], json!([]), json!([])),
        (json!({}), &["no_ad", "pod_1", "pod_2"], json!([]), json!(["unknown_action"])),
        (changes.clone(), &["no_ad"], json!(["pod_9"]), json!(["partial_posteriors"])),
    ] {
        let found = explain(changes, PATH, body(given));
        assert_eq!((&found["missing"], &found["anomalies"]), (&missing, &anomalies));
    }
    let filled = explain(changes, PATH, body(&["no_ad"]));
    assert!(filled["body"].as_str().unwrap().contains(r#"{"no_ad":1,"pod_9":{"alpha":9}}"#));
}

#[test]
fn a_name_matches_within_one_segment_and_a_literal_path_beats_a_template() {
    let upstream = Upstream::start();
    let routes = json!({
        "any": {"paths": ["/m/{model}", "/m/{model}/x-{n}.json"], "fields": {"variant": ["query:v", "path:model"]}},
        "one": {"paths": ["/m/fixed_literal"]},
    });
    let sordino = running(&upstream, json!({"routes": routes}));
    for (target, policy) in [
        ("/m/fixed_v1", Some("fixed")),
        ("/m/%66ixed_v1/", Some("fixed")),
        ("/m/thompson_v1/x-7.json", Some("learned")),
        ("/m/fixed_v1?a=1&v=thompson%5Fv1&v=fixed_v1", Some("learned")),
        ("/m/fixed_literal", Some("unknown")),
        ("/m/fixed_v1/more", None),
        ("/m/", None),
    ] {
        sordino.call(post_to(target, "", "{}"));
        assert_eq!(upstream.one().header("sordino-policy"), policy, "{target}");
    }
}

#[test]
fn check_refuses_routes_that_tie_or_cannot_work() {
    let route = |keys: Value| json!({"routes": {"new": keys}});
    for (changes, expected) in [
        (
            route(json!({"paths": ["/v1/decide/"]})),
            "matches the same requests as `/v1/decide` of decision",
        ),
        (route(json!({"paths": ["/v1/models/{m}:predict"]})), "of routes.batch"),
        (route(json!({"paths": ["/a/{x}{y}"]})), "is not a template"),
        (route(json!({"each": "a"})), "routes.new.paths: is required"),
        (route(json!({"paths": ["/a"], "fields": {"variant": "path:m"}})), "no path has {m}"),
        (route(json!({"paths": ["/a"], "each": "a[]"})), "must be the array's own path"),
        (
            route(json!({"paths": ["/a"], "each": "a", "fields": {"posteriors": "$.p"}})),
            "must be in each item",
        ),
        (
            route(json!({"paths": ["/a"], "each": "a", "fields": {"variant": "$.a.v"}})),
            "overlaps the items",
        ),
        (
            route(json!({"paths": ["/a"], "shape": "list", "action_key": "alpha"})),
            "decision.prior, as routes.new inherits it: must not have `alpha`",
        ),
        (json!({"routes": {"a b": {"paths": ["/a"]}}}), "a route's name is a label"),
    ] {
        check(changes).exits(2).says(expected);
    }
    check(json!({"routes": {"new": {"paths": ["/v1/models/{model}:explain"]}}})).exits(0);
}

#[test]
fn decision_may_hold_only_what_is_inherited_and_with_no_route_sordino_only_forwards() {
    let mut config = example();
    config["decision"].as_object_mut().unwrap().remove("paths");
    let ran = cli(&["check", "-c", &file(config.to_string())], "").exits(0);
    assert!(!ran.stdout.contains("/v1/decide") && ran.stdout.contains("/v2/decide"));

    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"decision": null}));
    assert_eq!((sordino.decide(FIXED).status(), upstream.one().text()), (200, FIXED));
    cli(&["check", "-c", sordino.config_path.to_str().unwrap()], "").exits(0).says("only forwards");
}

#[test]
fn series_lines_spans_and_the_status_of_a_named_route_carry_its_name() {
    let (upstream, collector) = (Upstream::start(), Collector::start("http/protobuf", false));
    let tracing = json!({"endpoint": collector.url, "sample_ratio": 0});
    let sordino = running(&upstream, json!({"tracing": tracing, "log": {"burst": 1}}));
    sordino.decide_all([FIXED, "junk"]);
    let page = sordino.get("/metrics");
    assert!(page.text().lines().all(|line| !line.contains("route=") || line.ends_with(" 0")));
    for body in [r#"{"instances":[7,{},{}]}"#, "junk"] {
        sordino.call(post_to("/v1/models/thompson_secret:predict", "", body));
    }
    for (name, count) in [
        ("requests_total", 2),
        ("anomalies_total", 2),
        ("missing_posteriors_total", 8),
        ("request_duration_seconds_count", 2),
        ("uninspected_total", 2),
        ("responses_total", 2),
    ] {
        assert_eq!(sordino.metric(name, &["route=batch"]), count, "{name}");
    }
    let status = sordino.get("/status.json").json();
    assert_eq!(
        (&status["variants"][1]["route"], &status["variants"][1]["rule"]),
        (&json!("batch"), &json!("thompson_*"))
    );
    assert_eq!(status["routes"][2]["uninspected"], json!({"invalid_json": 1, "not_an_object": 1}));

    let log = sordino.stop();
    let (line, summary) = (&events(&log, "anomaly")[0], &events(&log, "anomaly_summary")[0]);
    assert_eq!(
        json!([line["route"], line["item"], summary["route"], summary["suppressed"]]),
        json!(["batch", 1, "batch", 1])
    );
    let (span, _) = collector.trace(line["trace_id"].as_str().unwrap());
    assert_eq!(span.name, "POST /v1/models/{model}:predict");
    let attributes =
        ["route", "items"].map(|key| attribute(&span.attributes, &format!("sordino.{key}")));
    assert_eq!(attributes, ["batch", "3"]);
}

fn batches(each: &str) -> Value {
    let fields = json!({"variant": ["v", "$.v"], "posteriors": "p"});
    let fields = if each == "." { json!({"variant": "v", "posteriors": "p"}) } else { fields };
    let rules = json!({
        "f": {"policy": "fixed", "treatment": "fill"},
        "s": {"policy": "fixed", "treatment": "strip"},
        "r": {"policy": "learned", "treatment": "reject"},
    });
    let keys = json!({"paths": ["/b"], "each": each, "fields": fields, "actions": ["a", "b"], "prior": 1, "variants": rules});
    json!({"routes": {"b": keys}, "limits": {"max_batch_items": 5}})
}

#[test]
fn each_item_has_its_own_verdict_and_edit_and_the_headers_sum_them_up() {
    let upstream = Upstream::start();
    let sordino = running(&upstream, batches("x.items"));
    let headers = |got: &Message| {
        ["policy", "posteriors", "missing", "treatment"]
            .map(|name| got.header(&format!("sordino-{name}")).unwrap_or("-").to_owned())
    };

    let body = r#"{"x":{"items":[ {"p":{"a":1.10}} ,null,{"v":"s","p":{"b":2}}, {} ]},"v":"f"}"#;
    sordino.call(post_to("/b", "", body));
    let got = upstream.one();
    let edited = r#"{"x":{"items":[ {"p":{"a":1.10,"b":1}} ,null,{"v":"s"}, {"p":{"a":1,"b":1}} ]},"v":"f"}"#;
    assert_eq!(
        (got.text(), headers(&got)),
        (edited, ["fixed", "mixed", "a,b", "mixed"].map(String::from))
    );

    let found = explain(batches("x.items"), "/b", body);
    let treatments: Vec<_> =
        found["items"].as_array().unwrap().iter().map(|item| &item["treatment"]).collect();
    assert_eq!(
        (json!(treatments), &found["body"]),
        (json!(["fill", null, "strip", "fill"]), &json!(edited))
    );
}

#[test]
fn one_rejected_item_rejects_the_request_and_is_named() {
    let upstream = Upstream::start();
    let response = running(&upstream, batches(".")).call(post_to(
        "/b",
        "",
        r#"[{"v":"f"},7,{"v":"r","p":{"a":1}}]"#,
    ));
    let problem = response.json();
    assert_eq!(
        (response.status(), &problem["item"], &problem["missing"]),
        (422, &json!(2), &json!(["b"]))
    );
    assert!(upstream.take().is_empty());
}

#[test]
fn a_batch_with_no_items_too_many_or_too_large_an_edit_is_uninspected() {
    let mut large = batches("i");
    large["routes"]["b"]["prior"] = "x".repeat(200_000).into();
    for (changes, body, reason) in [
        (batches("i"), json!({"v": "f", "i": vec![json!({}); 5]}), Value::Null),
        (batches("i"), json!({"v": "f", "i": vec![json!({}); 6]}), json!("too_many_items")),
        (batches("i"), json!({"i": []}), json!("no_items")),
        (batches("i"), json!({"items": [{}]}), json!("no_items")),
        (batches("."), json!({}), json!("no_items")),
        (large, json!({"v": "f", "i": [{}, {}, {}]}), json!("too_large")),
    ] {
        assert_eq!(explain(changes, "/b", &body)["reason"], reason, "{body}");
    }
    let replaced = r#"{"v":"f","i":[{},{},{},{},{},{}],"i":[{}]}"#;
    assert!(
        explain(batches("i"), "/b", replaced)["body"]
            .as_str()
            .unwrap()
            .ends_with(r#"{}],"i":[{"p":{"a":1,"b":1}}]}"#)
    );
}

#[test]
fn replay_takes_a_route_and_counts_each_item() {
    for (each, line) in
        [("i", r#"{"i":[{"v":"f"},7,{"v":"s"}]}"#), (".", r#"[{"v":"f"},7,{"v":"s"}]"#)]
    {
        let (upstream, config) =
            (Upstream::start(), file(merged(example(), batches(each)).to_string()));
        let against = format!("--against=http://{}", upstream.address);
        let arguments = ["replay", "--json", "-c", &config, "--path", "/b", &against, "-"];
        let report = cli(&arguments, format!("{line}\n{line}\n")).exits(1).json();
        assert_eq!(
            json!([report["route"], report["requests"], report["uninspected_items"]]),
            json!(["b", 4, 2])
        );
        // The second variant's rule strips, and no item has anything to strip.
        let results = [0, 1].map(|row| &report["variants"][row]["comparison"]["result"]);
        assert_eq!(results, ["safe", "inconclusive"]);
        assert!(upstream.take().iter().all(|request| request.target() == "/b"));
    }
    cli(&["replay", "-c", "config/routes.yaml", "--path", "/c", "-"], "{}")
        .exits(2)
        .says("no route has /c");
}
