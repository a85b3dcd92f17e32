//! `check --openapi` and `suggest --openapi`, with descriptions as generators write them.

use serde_json::{Value, json};

use crate::support::*;

fn object(properties: Value, required: &[&str]) -> Value {
    json!({"type": "object", "properties": properties, "required": required})
}

fn closed(properties: Value, required: &[&str]) -> Value {
    merged(object(properties, required), json!({"additionalProperties": false}))
}

fn posteriors(alpha: Value) -> Value {
    json!({"type": "object", "additionalProperties": object(json!({"alpha": alpha}), &["alpha"])})
}

fn request(alpha: Value) -> Value {
    let fields = json!({"policy_variant": {"type": "string"}, "posteriors": posteriors(alpha)});
    object(fields, &["policy_variant"])
}

fn number() -> Value {
    json!({"type": "number"})
}

fn post(request: Value) -> Value {
    json!({"post": {"requestBody": {"content": {"application/json": {"schema": request}}}}})
}

fn document(request: Value) -> Value {
    json!({"openapi": "3.0.2", "paths": {"/v1/decide": post(request)}})
}

fn check(document: &Value, decision: Value) -> Ran {
    let usual = json!({
        "paths": ["/v1/decide"],
        "actions": ["no_ad", "pod_1"],
        "prior": {"alpha": 1},
        "variants": {"fixed_*": {"policy": "fixed", "treatment": "fill"}},
    });
    let config = json!({"upstream": {"url": "http://a"}, "decision": merged(usual, decision)});
    let (config, document) = (file(config.to_string()), file(document.to_string()));
    cli(&["check", "-c", &config, "--openapi", &document], "")
}

fn suggest(document: &Value) -> String {
    let traffic = format!("{FIXED}\n").repeat(50);
    cli(&["suggest", "--openapi", &file(document.to_string()), "-"], traffic).exits(0).stdout
}

#[test]
fn in_a_union_an_edited_body_has_to_fit_one_kind_of_request() {
    let union = |fixed: Value, learned: Value| {
        let learned = json!({"policy_variant": learned, "posteriors": posteriors(number())});
        document(json!({"anyOf": [
            closed(json!({"policy_variant": fixed}), &["policy_variant"]),
            closed(learned, &["policy_variant", "posteriors"]),
        ]}))
    };
    let tagged = union(json!({"enum": ["fixed_v1"]}), json!({"enum": ["thompson_v1"]}));
    check(&tagged, json!({})).exits(1).says("'posteriors' was unexpected");
    check(&union(json!({"type": "string"}), json!({"type": "string"})), json!({})).exits(0);
}

#[test]
fn a_parent_that_an_edit_creates_has_to_have_its_required_keys() {
    let fields = json!({"version": number(), "posteriors": posteriors(number())});
    let body =
        json!({"id": {"type": "string", "pattern": "^r-"}, "state": object(fields, &["version"])});
    let nested = || json!({"fields": {"posteriors": "state.posteriors"}});
    let optional = document(object(body.clone(), &["id"]));
    check(&optional, nested()).exits(1).says(r#"at /state, "version" is a required property"#);
    check(&document(object(body, &["id", "state"])), nested()).exits(0);
}

#[test]
fn a_required_field_may_not_be_dropped() {
    let item = object(json!({"id": number(), "debug": number()}), &["id"]);
    let items = json!({"properties": {"items": {"type": "array", "items": item}}});
    let document = document(merged(request(number()), items));
    check(&document, json!({"drop": ["items.*.debug"]})).exits(0);
    check(&document, json!({"drop": ["items.*.id"]})).exits(1).says(r#""id" is a required"#);
}

#[test]
fn what_cannot_be_checked_is_named_and_fails_if_it_is_the_request_or_the_edit() {
    let elsewhere = || json!({"$ref": "common.yaml#/Thing"});
    let whole = check(&document(elsewhere()), json!({})).exits(1);
    whole.says("could not check its request, whose schema is in common.yaml#/Thing");
    check(&document(json!({"type": "object"})), json!({})).exits(1).says("lists no fields");
    let edit = check(&document(request(elsewhere())), json!({})).exits(1);
    edit.says("could not check what fill writes at `posteriors`");

    let beside = merged(request(number()), json!({"properties": {"user": elsewhere()}}));
    let ran = check(&document(beside), json!({"drop": ["header:x-debug"]})).exits(0);
    for unchecked in ["`header:x-debug` is outside the body", "it does not list its actions"] {
        assert!(ran.stdout.contains(unchecked), "{ran:?}");
    }
}

#[test]
fn the_answer_is_found_under_any_status_of_success_and_any_type_that_may_be_json() {
    let answer = object(json!({"action": {"enum": ["no_ad", "pod_2"]}}), &[]);
    for (status, media_type) in [
        ("200", "*/*"),
        ("201", "application/json"),
        ("2XX", "application/json"),
        ("default", "application/json"),
    ] {
        let mut document = document(request(number()));
        document["paths"]["/v1/decide"]["post"]["responses"] =
            json!({"400": {}, status: {"content": {media_type: {"schema": answer}}}});
        check(&document, json!({})).exits(1).says("it has no action `pod_1`");
        assert!(suggest(&document).contains("- pod_2 "), "{status}");
    }
}

#[test]
fn bounds_and_nulls_are_read_in_either_version_of_their_keywords() {
    for bound in [json!({"exclusiveMinimum": 1}), json!({"minimum": 1, "exclusiveMinimum": true})] {
        let document = document(request(merged(number(), bound)));
        check(&document, json!({})).exits(1).says("would refuse what fill writes at `posteriors`");
        check(&document, json!({"prior": {"alpha": 2}})).exits(0);
    }
    for (is_nullable, status) in [(true, 0), (false, 1)] {
        let document = document(request(json!({"type": "number", "nullable": is_nullable})));
        let config = "upstream: {url: 'http://a'}\n\
                      decision: {paths: [/v1/decide], actions: [a], prior: {alpha: null},\n  \
                      variants: {fixed_v1: {policy: fixed, treatment: fill}}}";
        let (config, document) = (file(config), file(document.to_string()));
        cli(&["check", "-c", &config, "--openapi", &document], "").exits(status);
    }
}

#[test]
fn a_path_is_matched_behind_the_prefix_of_any_server() {
    let variables = json!({"host": {"default": "ads"}, "stage": {"default": "prod"}});
    let servers =
        json!([{"url": "https://{host}/{stage}/", "variables": variables}, {"url": "/api"}]);
    let body = json!({"content": {"*/*": {"schema": request(number())}}});
    let document = json!({
        "openapi": "3.1.0",
        "servers": servers,
        "paths": {"/models/${MODEL_NAME}/infer": {"post": {"requestBody": body}}},
    });
    for prefix in ["", "/prod", "/test", "/api"] {
        for model in ["ads", "{model}"] {
            check(&document, json!({"paths": [format!("{prefix}/models/{model}/infer")]})).exits(0);
        }
    }
    check(&document, json!({"paths": ["/a/b/models/ads/infer"]})).exits(1).says("no POST there");
    assert!(suggest(&document).contains("/prod/models/{MODEL_NAME}/infer"));
}
