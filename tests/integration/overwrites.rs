//! No edit replaces a caller's value: other spellings of a key, proto3's zeros, and a tensor's rows.

use serde_json::{Value, json};

use crate::shapes::{config_of, explained, proxy, route};
use crate::support::*;

/// What the service gets of a body.
fn forwarded(route: &Value, body: &str) -> String {
    let upstream = Upstream::start();
    proxy(&upstream, route.clone()).decide(body);
    upstream.one().text().to_owned()
}

#[test]
fn posteriors_in_another_spelling_are_malformed_and_get_no_fill() {
    let nested = json!({"fields": {"posteriors": "model.arm_stats"}});
    for (name, changes, members) in [
        ("minimal", json!({}), r#""Posteriors":{"no_ad":1}"#),
        ("minimal", json!({}), r#""POSTERIORS":{"no_ad":1},"posteriors":null"#),
        ("minimal", json!({}), r#""posteriors":{"no_ad":1,"Pod-1":2}"#),
        ("minimal", nested.clone(), r#""model":{"armStats":{}}"#),
        ("minimal", nested, r#""model":{},"Model":{"arm_stats":{}}"#),
        ("inline", json!({}), r#""items":[{"id":"a","Alpha":3,"Beta":9}]"#),
        ("columns", json!({}), r#""Alphas":[3,1]"#),
        ("candidates", json!({}), r#""candidates":["ad_1"],"posteriors":{"AD1":{}}"#),
    ] {
        let route = route(name, changes);
        let body = format!(r#"{{"policy_variant":"fixed_v1",{members}}}"#);
        assert_eq!(explained(&route, &body)["posteriors"], "malformed", "{body}");
        assert_eq!(forwarded(&route, &body), body);
    }
}

#[test]
fn names_that_the_config_or_the_candidates_list_separately_stay_distinct() {
    for (name, changes, members, state) in [
        ("minimal", json!({"actions": ["a", "A"]}), r#""posteriors":{"A":1}"#, "partial"),
        (
            "minimal",
            json!({"fields": {"posteriors": ["arm_stats", "armStats"]}}),
            r#""armStats":{}"#,
            "empty",
        ),
        (
            "minimal",
            json!({"actions": ["a"]}),
            r#""posteriors":{"a":1},"Posteriors":1"#,
            "complete",
        ),
        (
            "candidates",
            json!({}),
            r#""candidates":["ad_1","AD1"],"posteriors":{"AD1":{}}"#,
            "partial",
        ),
    ] {
        let body = format!(r#"{{"policy_variant":"fixed_v1",{members}}}"#);
        assert_eq!(explained(&route(name, changes), &body)["posteriors"], state, "{body}");
    }
}

#[test]
fn a_field_in_another_spelling_gets_no_default() {
    let route = route("defaults", json!({"defaults": {"user_tier": "free"}}));
    let body = r#"{"context":{"Device":"ios"},"userTier":"paid"}"#;
    assert_eq!(forwarded(&route, body), body);
    assert_eq!(forwarded(&route, r#"{"Context":{}}"#), r#"{"Context":{},"user_tier":"free"}"#);
}

const SCHEMA: &str = r#"syntax = "proto3"; service S { rpc M(R) returns (R); }
    enum Tier { NONE = 0; FREE = 1; }
    message Item { string id = 1; double alpha = 2; double beta = 3; }
    message R {
      string policy_variant = 1; repeated Item items = 2; int32 max_ads = 3; bool personalised = 4;
      optional int32 slots = 5; string device = 6; Tier tier = 7;
    }"#;

#[test]
fn a_default_replaces_a_proto3_zero_only_with_overwrite_zeros() {
    let defaults =
        json!({"max_ads": 3, "personalised": true, "slots": 2, "device": "tv", "tier": "FREE"});
    let mut route = json!({"paths": [PATH], "protobuf": {"source": SCHEMA, "method": "S/M"}, "defaults": defaults});
    let arrived = |route: &Value| {
        let upstream = Upstream::start();
        // A caller's 0 and false are no bytes at all.
        proxy(&upstream, route.clone())
            .call(post("content-type: application/proto\r\n", "\n\u{1}v"));
        upstream.one().body.split_off(3)
    };
    assert_eq!(arrived(&route), b"\x28\x02\x32\x02tv\x38\x01");
    assert_eq!(forwarded(&route, "{}"), r#"{"slots":2,"device":"tv","tier":"FREE"}"#);
    cli(&["check", "-c", &config_of(route.clone())], "")
        .exits(0)
        .says("defaults.max_ads: is not applied");
    route["overwrite_zeros"] = true.into();
    assert_eq!(arrived(&route), b"\x18\x03\x20\x01\x28\x02\x32\x02tv\x38\x01");
}

#[test]
fn a_learned_variants_inline_zeros_are_filled_only_with_overwrite_zeros() {
    let treatments = |overwrite_zeros: bool| {
        let route = route(
            "inline",
            json!({
                "protobuf": {"source": SCHEMA, "method": "S/M"}, "overwrite_zeros": overwrite_zeros,
                "variants": {"thompson_*": {"treatment": "fill"}},
            }),
        );
        ["fixed_v1", "thompson_v1"].map(|variant| {
            let body = json!({"policyVariant": variant, "items": [{"id": "a"}]});
            explained(&route, &body.to_string())["treatment"].clone()
        })
    };
    assert_eq!(treatments(false), ["fill", "annotate"]);
    assert_eq!(treatments(true), ["fill", "fill"]);
}

fn tensors(variants: &[&str], others: &[(&str, Value)]) -> String {
    let variant = json!({"name": "policy_variant", "datatype": "BYTES", "shape": [variants.len(), 1], "data": variants});
    let others =
        others.iter().map(|(name, data)| json!({"name": name, "shape": [0], "data": data}));
    let inputs: Value = [variant].into_iter().chain(others).collect();
    json!({"inputs": inputs}).to_string()
}

fn of_each_row(route: &Value, body: &str, key: &str) -> Value {
    explained(route, body)["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|item| item[key].clone())
        .collect()
}

#[test]
fn fill_writes_a_row_for_each_element_of_the_variants_tensor() {
    for (declared, written) in [
        (json!([1, -1]), json!([3, 2])),
        (json!([-1]), json!([3, 2])),
        (json!([-1, 1]), json!([3, 2, 1])),
    ] {
        let route = route(
            "tensors",
            json!({"tensor": {"shape": declared}, "priors": {"pod_1": {"alpha": 5, "beta": 1}}}),
        );
        let arrived: Value =
            forwarded(&route, &tensors(&["fixed_v1", "fixed_v2", "fixed_v1"], &[]))
                .parse()
                .unwrap();
        let alpha = &arrived["inputs"][1];
        assert_eq!((&alpha["shape"], &alpha["data"]), (&written, &json!([1, 5, 1, 5, 1, 5])));
    }
}

#[test]
fn rows_are_judged_apart_and_filled_only_if_every_rule_fills() {
    let route = route("tensors", json!({"entry": {"alpha": {"above": 0}}}));
    let mixed = tensors(&["fixed_v1", "thompson_v1"], &[]);
    assert_eq!(forwarded(&route, &mixed), mixed);
    assert_eq!(of_each_row(&route, &mixed, "anomalies"), json!([[], ["missing_posteriors"]]));
    assert_eq!(of_each_row(&route, &mixed, "treatment"), json!(["annotate", "annotate"]));

    let learned = |alpha: Value| {
        tensors(&["thompson_v1"; 2], &[("alpha", alpha), ("beta", json!([1, 2, 3, 4]))])
    };
    let anomalies = |alpha| of_each_row(&route, &learned(alpha), "anomalies");
    assert_eq!(anomalies(json!([[1, 2], [3, 4]])), json!([[], []]));
    assert_eq!(anomalies(json!([[1, 2], [3, 0]])), json!([[], ["invalid_posteriors"]]));
    assert_eq!(anomalies(json!([null, 2, 3, 4])), json!([["invalid_posteriors"], []]));
    assert_eq!(
        anomalies(json!([1, 2])),
        json!([["malformed_posteriors"], ["malformed_posteriors"]])
    );
}

#[test]
fn each_row_has_its_own_candidates_and_segment() {
    let fields = json!({"candidates": "tensor:ads", "segment": "tensor:segment"});
    let route =
        route("tensors", json!({"fields": fields, "priors": {"pod_1": {"alpha": 5, "beta": 1}}}));
    let others = [
        ("ads", json!([["a", "pod_1", "b"], ["pod_1", "c", "d"]])),
        ("segment", json!(["de", "fr"])),
    ];
    let body = tensors(&["fixed_v1"; 2], &others);
    let upstream = Upstream::start();
    let sordino = proxy(&upstream, route);
    sordino.decide(body);
    assert_eq!(sordino.metric("missing_posteriors_total", &["segment=fr"]), 3);
    let arrived = upstream.one().json();
    assert_eq!(arrived["inputs"][3]["data"], json!([1, 5, 1, 5, 1, 1]));
}

#[test]
fn rows_are_a_batch_that_is_never_resent_and_is_suspended_as_a_whole() {
    let service = Upstream::answering(|request, wire| {
        wire.respond(
            if request.text().contains("alpha") { 400 } else { 200 },
            "unknown input alpha",
        );
    });
    let sordino = proxy(&service, route("tensors", json!({})));
    assert!(sordino.failures(&tensors(&["fixed_v1", "fixed_v2"], &[]), 100) <= 40);
    assert_eq!(service.take().len(), 100);
    assert!(sordino.is_suspended("fixed_v1"));
}

#[test]
fn the_tensor_example_judges_a_models_version_too() {
    let arguments = [
        "explain",
        "--json",
        "-c",
        "config/tensors.yaml",
        "--path",
        "/v2/models/m/versions/3/infer",
    ];
    assert_eq!(cli(&arguments, tensors(&["fixed_v1"], &[])).exits(0).json()["treatment"], "fill");
}
