//! The policy, through `explain` and through the running proxy.

use serde_json::{Value, json};

use crate::support::*;

fn cases() -> impl Iterator<Item = Value> {
    include_str!("../cases/verdicts.jsonl").lines().map(|line| serde_json::from_str(line).unwrap())
}

fn assert_forwarded(case: &Value, forwarded: &str) {
    let name = &case["name"];
    let Some(expected) = case.get("forwarded") else {
        return assert_eq!(forwarded, case["body"], "{name}");
    };
    let parsed: Value = serde_json::from_str(forwarded.trim_start_matches('\u{feff}')).unwrap();
    assert_eq!(&parsed, expected, "{name}");
    for kept in case["keeps"].as_array().into_iter().flatten() {
        assert!(
            forwarded.contains(kept.as_str().unwrap()),
            "{name}: {kept} is gone from {forwarded}"
        );
    }
}

#[test]
fn every_worked_case_holds_through_explain() {
    for case in cases() {
        let arguments = ["explain", "--config", "tests/cases/config.yaml", "--json"];
        let found = cli(&arguments, case["body"].as_str().unwrap()).exits(0).json();
        for key in
            ["inspected", "variant", "policy", "posteriors", "missing", "anomalies", "treatment"]
        {
            if let Some(expected) = case.get(key) {
                assert_eq!(&found[key], expected, "{}: {key}", case["name"]);
            }
        }
        match found["body"].as_str() {
            Some(body) => assert_forwarded(&case, body),
            None => assert_eq!(case["treatment"], "reject"),
        }
    }
}

#[test]
fn every_worked_case_holds_through_the_proxy() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    for case in cases() {
        let count = |kind: &Value| {
            sordino.metric("anomalies_total", &[&format!("kind={}", kind.as_str().unwrap())])
        };
        let kinds = case["anomalies"].as_array().cloned().unwrap_or_default();
        let (total, before) =
            (sordino.metric("anomalies_total", &[]), kinds.iter().map(count).collect::<Vec<_>>());
        let response = sordino.decide(case["body"].as_str().unwrap());
        assert_eq!(
            sordino.metric("anomalies_total", &[]),
            total + kinds.len() as u64,
            "{}",
            case["name"]
        );
        assert!(kinds.iter().zip(before).all(|(kind, before)| count(kind) == before + 1));

        if case["treatment"] == "reject" {
            assert_eq!((response.status(), upstream.take().len()), (422, 0));
            assert_eq!(response.header("content-type"), Some("application/problem+json"));
            assert_eq!(response.json()["missing"], case["missing"]);
            continue;
        }
        let got = upstream.one();
        assert_eq!(response.text(), "ok");
        assert_forwarded(&case, got.text());
        for key in ["policy", "posteriors", "treatment"] {
            assert_eq!(
                got.header(&format!("sordino-{key}")),
                case[key].as_str(),
                "{}",
                case["name"]
            );
        }
        let missing: Vec<_> =
            case["missing"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        assert_eq!(
            got.header("sordino-missing"),
            (!missing.is_empty()).then(|| missing.join(",")).as_deref()
        );
    }
}

#[test]
fn observe_changes_nothing_and_reports_what_enforce_would_do() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"mode": "observe"}));
    for case in cases() {
        let body = case["body"].as_str().unwrap();
        assert_eq!(sordino.call(post("sordino-policy: fixed\r\n", body)).status(), 200);
        let got = upstream.one();
        assert_eq!((got.text(), got.own_headers()), (body, vec![]));
    }
    for treatment in ["fill", "strip", "reject", "annotate"] {
        let expected = cases().filter(|case| case["treatment"] == treatment).count() as u64;
        assert_eq!(
            sordino.metric("requests_total", &[&format!("treatment={treatment}")]),
            expected
        );
    }
}

/// Explains bodies under the cases' config with `decision` laid over it.
fn explainer(decision: Value) -> impl Fn(&str, &[&str]) -> Value {
    let config = file(config(json!({"decision": decision})).to_string());
    move |body, more| {
        cli(&[&["explain", "--json", "--config", &config], more].concat(), body).exits(0).json()
    }
}

#[test]
fn fill_creates_the_parents_of_a_nested_field_unless_one_is_no_object() {
    let explain = explainer(
        json!({"actions": ["a"], "prior": 1, "fields": {"variant": "v", "posteriors": "x.y.p"}}),
    );
    for (rest, filled) in [
        ("", r#","x":{"y":{"p":{"a":1}}}"#),
        (r#","x":null"#, r#","x":{"y":{"p":{"a":1}}}"#),
        (r#","x":{ }"#, r#","x":{"y":{"p":{"a":1}} }"#),
        (r#","x":{"y":{"z":1}}"#, r#","x":{"y":{"z":1,"p":{"a":1}}}"#),
        (
            r#","x":{"y":{"p":{"a":7}}},"x":{}"#,
            r#","x":{"y":{"p":{"a":7}}},"x":{"y":{"p":{"a":1}}}"#,
        ),
    ] {
        let found = explain(&format!(r#"{{"v":"fixed_1"{rest}}}"#), &[]);
        assert_eq!(found["body"], format!(r#"{{"v":"fixed_1"{filled}}}"#));
    }
    let found = explain(r#"{"v":"fixed_1","x":{"y":[]}}"#, &[]);
    assert_eq!(
        (&found["posteriors"], &found["treatment"]),
        (&json!("malformed"), &json!("annotate"))
    );
}

#[test]
fn the_first_listed_spelling_wins_fill_creates_it_and_strip_removes_all() {
    let fields = json!({"variant": ["header:x-variant", "v", "V"], "posteriors": ["p", "P"]});
    let explain = explainer(json!({"actions": ["a"], "prior": 1, "fields": fields}));
    assert_eq!(explain(r#"{"V":"two","v":"one"}"#, &[])["variant"], "one");
    assert_eq!(explain(r#"{"v":"one"}"#, &["--header", "X-Variant: head"])["variant"], "head");
    assert_eq!(explain(r#"{"V":"fixed_1"}"#, &[])["body"], r#"{"V":"fixed_1","p":{"a":1}}"#);
    assert_eq!(explain(r#"{"V":"fixed_1","P":{}}"#, &[])["body"], r#"{"V":"fixed_1","P":{"a":1}}"#);
    assert_eq!(
        explain(r#"{"P":{},"\u0070":{},"v":"holdout","p":null}"#, &[])["body"],
        r#"{"v":"holdout"}"#
    );
}

#[test]
fn a_list_keeps_the_types_of_its_actions_and_honours_protojson_defaults() {
    let explain = explainer(json!({
        "shape": "list", "actions": [0, 1, "two"], "optional_actions": [9], "default_action": 0,
        "default_variant": 0, "priors": {"two": {"alpha": 5}},
        "variants": {"0": {"policy": "learned", "treatment": "fill"}},
    }));
    let found =
        explain(r#"{"policy_variant":null,"posteriors":[{"alpha":3},{"action":"9"}]}"#, &[]);
    assert_eq!(
        (&found["variant"], &found["anomalies"]),
        (&json!("0"), &json!(["partial_posteriors"]))
    );
    let added = r#"{"action":1,"alpha":1,"beta":1},{"action":"two","alpha":5}"#;
    assert_eq!(
        found["body"],
        format!(
            r#"{{"policy_variant":null,"posteriors":[{{"alpha":3}},{{"action":"9"}},{added}]}}"#
        )
    );
    for malformed in [r#"{"0":{}}"#, "[1]", r#"[{"action":1.5}]"#] {
        assert_eq!(
            explain(&format!(r#"{{"posteriors":{malformed}}}"#), &[])["posteriors"],
            "malformed"
        );
    }
    for other_type in ["0.0", "false", "[0]"] {
        assert_eq!(
            explain(&format!(r#"{{"policy_variant":{other_type}}}"#), &[])["policy"],
            "unknown"
        );
    }
}

#[test]
fn a_signed_body_is_annotated_and_counted_but_never_edited() {
    let upstream = Upstream::start();
    let sordino =
        Sordino::with(upstream.address, json!({"decision": {"signature_headers": ["X-Sig"]}}));
    for header in ["Content-Digest", "Repr-Digest", "Digest", "Content-MD5", "x-sig"] {
        sordino.call(post(&format!("{header}: abc\r\n"), FIXED));
        let got = upstream.one();
        assert_eq!((got.text(), got.header("sordino-treatment")), (FIXED, Some("annotate")));
    }
    let chunks = format!("{:x}\r\n{FIXED}\r\n0\r\ncontent-digest: abc\r\n\r\n", FIXED.len());
    sordino.call(format!(
        "POST {PATH} HTTP/1.1\r\nhost: t\r\ntransfer-encoding: chunked\r\n\r\n{chunks}"
    ));
    let got = upstream.one();
    assert_eq!((got.text(), got.trailers.len()), (FIXED, 1));
    assert_eq!(sordino.metric("signed_bodies_total", &["variant=fixed_v1"]), 6);
    let strict = r#"{"policy_variant":"thompson_strict"}"#;
    assert_eq!(
        sordino.call(post("digest: abc\r\n", strict)).status(),
        422,
        "a signature is no way around reject"
    );
}

#[test]
fn only_a_post_to_a_decision_path_is_judged_and_callers_cannot_forge_a_verdict() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    for (line, judged) in [
        ("POST /v1/decide/?a=%2f&b=+", true),
        ("POST /v1/%64ecide", true),
        ("POST http://test/v1/decide", true),
        ("POST /v1/decide/more", false),
        ("POST /V1/decide", false),
        ("PUT /v1/decide", false),
    ] {
        let forged =
            "Sordino-Posteriors: complete\r\nsordino_missing: x\r\nconnection: sordino-policy";
        let length = FIXED.len();
        sordino.call(format!(
            "{line} HTTP/1.1\r\nhost: test\r\n{forged}\r\ncontent-length: {length}\r\n\r\n{FIXED}"
        ));
        let got = upstream.one();
        assert_eq!(got.first_line, format!("{line} HTTP/1.1"));
        assert_eq!(got.text(), if judged { FILLED } else { FIXED });
        assert_eq!(got.own_headers().len(), if judged { 4 } else { 0 });
        assert_eq!(got.all("sordino-posteriors"), if judged { vec!["absent"] } else { vec![] });
    }
}

#[test]
fn fill_uses_the_spelling_of_a_parent_that_the_body_has() {
    let fields = json!({"variant": "v", "posteriors": ["a_b.p", "aB.p"]});
    let explain = explainer(json!({"actions": ["a"], "prior": 1, "fields": fields}));
    for (rest, filled) in [
        ("", r#","a_b":{"p":{"a":1}}"#),
        (r#","aB":{"x":1}"#, r#","aB":{"x":1,"p":{"a":1}}"#),
        (r#","aB":null"#, r#","aB":{"p":{"a":1}}"#),
        (r#","aB":{},"a_b":{}"#, r#","aB":{},"a_b":{"p":{"a":1}}"#),
    ] {
        let found = explain(&format!(r#"{{"v":"fixed_1"{rest}}}"#), &[]);
        assert_eq!(found["body"], format!(r#"{{"v":"fixed_1"{filled}}}"#));
    }
}

#[test]
fn fill_leaves_a_learned_list_alone_if_an_entry_may_be_a_missing_action_in_another_type() {
    for (actions, action, variant, treatment) in [
        (json!(["NO_AD", "POD_1"]), json!(1), "thompson_filled", "annotate"),
        (json!([0, 1]), json!("POD_1"), "thompson_filled", "annotate"),
        (json!(["NO_AD", "POD_1"]), json!("POD_9"), "thompson_filled", "fill"),
        (json!(["NO_AD", "POD_1"]), json!(1), "fixed_v1", "fill"),
    ] {
        let explain = explainer(json!({"shape": "list", "actions": actions}));
        let body =
            json!({"policy_variant": variant, "posteriors": [{"action": action, "alpha": 3}]});
        let found = explain(&body.to_string(), &[]);
        assert_eq!(found["treatment"], treatment, "{body}");
        assert_eq!(found["body"].as_str() == Some(&*body.to_string()), treatment == "annotate");
    }
}

#[test]
fn a_null_entry_is_invalid_with_no_check_configured() {
    let config = file(config(json!({})).to_string());
    let anomalies = |entries: &str| {
        let body = format!(r#"{{"policy_variant":"thompson_v1","posteriors":{{{entries}}}}}"#);
        cli(&["explain", "-c", &config, "--json"], body).json()["anomalies"].clone()
    };
    let nulls = r#""no_ad":null,"pod_1":null,"pod_2":null,"pod_3": null"#;
    assert_eq!(anomalies(nulls), json!(["invalid_posteriors"]));
    assert_eq!(anomalies(&format!("{nulls},{}", nulls.replace("null", "{}"))), json!([]));
}
