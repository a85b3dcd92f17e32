//! The checks of the entries' values: invalid, stale and reset, in JSON and in protobuf.

use std::time::{SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use prost::Message as _;
use prost_reflect::DynamicMessage;
use serde_json::{Value, json};

use crate::support::*;

fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()
}

fn checked(changes: Value) -> Value {
    let decision = json!({
        "actions": ["a", "b"],
        "entry": {"alpha": {"above": 0}, "beta": {"min": 0, "max": 100}},
        "variants": {"thompson_*": {"policy": "learned", "treatment": "fill", "detect_reset": true}},
    });
    json!({"decision": merged(decision, changes)})
}

/// Each anomaly of a body with these posteriors, with the `action.key` that it is about.
fn anomalies(changes: Value, posteriors: &str) -> String {
    let body = format!(r#"{{"policy_variant":"thompson_v1","posteriors":{posteriors}}}"#);
    let config = file(config(checked(changes)).to_string());
    let verdict = cli(&["explain", "--json", "-c", &config], body).exits(0).json();
    let describe = |kind: &Value| {
        let flaw = verdict["flaws"].as_array().unwrap().iter().find(|flaw| flaw["kind"] == *kind);
        let place = flaw.map(|it| format!(" {}.{}", it["action"], it["key"])).unwrap_or_default();
        format!("{kind}{place}").replace('"', "").replace("_posteriors", "")
    };
    verdict["anomalies"].as_array().unwrap().iter().map(describe).collect::<Vec<_>>().join(", ")
}

#[test]
fn a_value_that_is_absent_of_the_wrong_type_or_out_of_range_is_invalid() {
    for (entry, expected) in [
        (r#"{"alpha":1e-9,"beta":0}"#, ""),
        (r#"{"\u0061lpha":0,"alpha":2,"beta":100,"other":null}"#, ""),
        (r#"{"alpha":0,"beta":1}"#, "invalid b.alpha"),
        (r#"{"alpha":2,"beta":100.5}"#, "invalid b.beta"),
        (r#"{"alpha":2,"beta":1,"beta":-1}"#, "invalid b.beta"),
        (r#"{"alpha":2}"#, "invalid b.beta"),
        (r#"{"alpha":NaN,"beta":1}"#, "invalid b.alpha"),
        (r#"{"alpha":Infinity,"beta":1}"#, "invalid b.alpha"),
        (r#"{"alpha":1e999,"beta":1}"#, "invalid b.alpha"),
        (r#"{"alpha":"2","beta":1}"#, "invalid b.alpha"),
        (r#"{"alpha":true,"beta":1}"#, "invalid b.alpha"),
        (r#"{"alpha":[2],"beta":1}"#, "invalid b.alpha"),
        ("null", "invalid b.alpha"),
        ("7", "invalid b.alpha"),
    ] {
        let posteriors = format!(r#"{{"a":{{"alpha":5,"beta":5}},"b":{entry}}}"#);
        assert_eq!(anomalies(json!({}), &posteriors), expected, "{entry}");
    }
    let replaced = r#"{"a":{},"a":{"alpha":5,"beta":5},"c":{}}"#;
    assert_eq!(anomalies(json!({}), replaced), "partial, unknown_action");
    let list = r#"[{"alpha":-1,"action":"b","beta":1}]"#;
    assert_eq!(anomalies(json!({"shape": "list"}), list), "partial, invalid b.alpha");
}

#[test]
fn an_old_time_is_stale_in_either_form_and_one_in_milliseconds_is_invalid() {
    let recent = humantime::format_rfc3339(SystemTime::now()).to_string();
    for (time, expected) in [
        (json!(now() - 3600), ""),
        (json!(recent), ""),
        (json!(recent.replace('Z', "+05:00")), ""),
        (json!(recent.replace('Z', "+07:00")), "stale a.meta.at"),
        (json!(now() as f64 - 21_700.5), "stale a.meta.at"),
        (json!(now() * 1000), "invalid a.meta.at"),
        (json!("yesterday"), "invalid a.meta.at"),
    ] {
        let entry = json!({"alpha": 2, "beta": 2, "meta": {"at": time}});
        let changes = json!({"entry": {"meta.at": {"max_age": "6h"}}});
        assert_eq!(anomalies(changes, &json!({"a": entry, "b": entry}).to_string()), expected);
    }
}

#[test]
fn only_complete_posteriors_that_all_have_their_prior_are_a_reset() {
    let (prior, own) = (json!({"alpha": 1.0, "beta": 1, "n": 9}), json!({"alpha": 1, "beta": 4}));
    let with_own = json!({"priors": {"b": own}});
    let ignoring = json!({"variants": {"thompson_*": {"ignore": ["reset_posteriors"]}}});
    let pairs = json!({"entry": null, "prior": [1, 1]});
    let timed = json!({"entry": {"at": {"max_age": "90d"}}, "prior": {"at": 0}});
    let lately = merged(prior.clone(), json!({"at": now()}));
    for (changes, posteriors, expected) in [
        (json!({}), json!({"a": prior, "b": prior}), "reset"),
        (json!({}), json!({"a": prior, "b": own}), ""),
        (json!({}), json!({"a": prior}), "partial"),
        (with_own.clone(), json!({"a": prior, "b": own}), "reset"),
        (with_own, json!({"a": prior, "b": prior}), ""),
        (ignoring, json!({"a": prior, "b": prior}), ""),
        (pairs.clone(), json!({"a": [1, 1], "b": [1, 1]}), "reset"),
        (pairs, json!({"a": [1, 1], "b": [1, 2]}), ""),
        (json!({"entry": null, "prior": 0.5}), json!({"a": 0.5, "b": 0.5}), "reset"),
        (timed, json!({"a": lately, "b": lately}), "reset"),
    ] {
        assert_eq!(anomalies(changes, &posteriors.to_string()), expected, "{posteriors}");
    }
}

const SCHEMA: &str = r#"syntax = "proto3";
    import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
    service S { rpc D(Q) returns (Q); }
    message Q { string policy_variant = 1; map<string, E> posteriors = 2; repeated E list = 3; }
    message E {
        double alpha = 1; float beta = 2; google.protobuf.Timestamp updated_at = 3;
        string action = 4; Inner inner = 5; repeated double weights = 6;
    }
    message Inner { sint64 pull_count = 1; google.protobuf.DoubleValue mean = 2; }"#;

fn with_schema(changes: Value) -> Value {
    checked(merged(json!({"protobuf": {"source": SCHEMA, "method": "S/D"}}), changes))
}

/// The expected kinds come from the generator's own choices, and not from any reader.
#[test]
fn protobuf_and_protojson_give_the_kinds_that_were_planted_and_no_treatment_changes() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("s.proto"), SCHEMA).unwrap();
    let mut compiler = protox::Compiler::new([directory.path()]).unwrap();
    let kind =
        compiler.open_file("s.proto").unwrap().descriptor_pool().get_message_by_name("Q").unwrap();
    let entry_checks = json!({
        "beta": {"max": 0.1}, "updatedAt": {"max_age": "6h"},
        "inner.pull_count": {"min": 0}, "inner.mean": {"below": 1},
    });
    let (upstream, mut random) = (Upstream::start(), Rng::with_seed(13));
    for field in ["posteriors", "list"] {
        let changes =
            json!({"entry": entry_checks, "prior": {"beta": 0.1}, "fields": {"posteriors": field}});
        let sordino = Sordino::with(upstream.address, with_schema(changes));
        let mut planted = [0; 3];
        for _ in 0..150 {
            let (mut invalid, mut stale, mut reset) = (false, false, true);
            let entries = ["a", "b"].map(|action| {
                let (age, alpha) = (if random.u8(..4) == 0 { 30_000 } else { 9 }, random.u8(1..3));
                let time = SystemTime::now() - std::time::Duration::from_secs(age);
                let mut entry = json!({
                    "action": action, "alpha": alpha, "beta": 0.1, "inner": {"mean": 0},
                    "updatedAt": humantime::format_rfc3339(time).to_string(),
                });
                let faults =
                    [json!({"pullCount": "-1"}), json!({"mean": null}), json!({"mean": "NaN"})];
                let fault = faults.get(random.usize(..12));
                entry["inner"] = merged(entry["inner"].take(), fault.cloned().unwrap_or(json!({})));
                (invalid, stale, reset) =
                    (invalid || fault.is_some(), stale || age > 9, reset && alpha == 1);
                entry
            });
            let posteriors = if field == "list" {
                json!(entries)
            } else {
                json!({"a": entries[0], "b": entries[1]})
            };
            let body = json!({"policyVariant": "thompson_v1", field: posteriors});
            let wire = DynamicMessage::deserialize(kind.clone(), &body).unwrap().encode_to_vec();
            sordino.decide(body.to_string());
            sordino.call(post("content-type: application/protobuf\r\n", &wire));
            assert_eq!(upstream.take()[1].body, wire);
            planted =
                std::array::from_fn(|at| planted[at] + 2 * u64::from([invalid, stale, reset][at]));
        }
        let counted = ["invalid", "stale", "reset"]
            .map(|kind| sordino.metric("anomalies_total", &[&format!("kind={kind}_posteriors")]));
        assert!(
            counted == planted && planted.iter().all(|&count| count > 20),
            "{counted:?} {planted:?}"
        );
        assert_eq!(
            sordino.metric("requests_total", &["posteriors=complete", "treatment=annotate"]),
            300
        );
    }
}

#[test]
fn a_value_that_does_not_parse_is_invalid_and_the_request_is_still_filled() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, with_schema(json!({})));
    let entry = b"\x12\x06\x0a\x01a\x12\x01\x09";
    sordino.call(post(
        "content-type: application/protobuf\r\n",
        [b"\x0a\x0bthompson_v1", &entry[..]].concat(),
    ));
    assert_eq!(upstream.one().header("sordino-treatment"), Some("fill"));
    let line = sordino.logged_where(|line| line["kind"] == "invalid_posteriors");
    assert_eq!((&line["action"], &line["key"]), (&json!("a"), &json!("alpha")));
}

#[test]
fn a_check_that_cannot_work_is_a_config_error() {
    for (changes, cause) in [
        (checked(json!({"entry": {"alpha": {"above": 1, "max": 1}}})), "no number lies within"),
        (checked(json!({"entry": {"alpha": {"abov": 1}}})), "did you mean `above`?"),
        (checked(json!({"entry": {"at": {"max_age": 6}}})), "not a duration"),
        (checked(json!({"prior": "flat"})), "has no number to compare"),
        (checked(json!({"prior": null})), "needs a `prior`"),
        (with_schema(json!({"entry": {"alpah": {}}})), "did you mean `alpha`?"),
        (with_schema(json!({"entry": {"updated_at": {"min": 0}}})), "is not a number"),
        (with_schema(json!({"prior": {"weights": [0]}})), "which is repeated"),
    ] {
        cli(&["check", "-c", &file(config(changes).to_string())], "").exits(2).says(cause);
    }
}

#[test]
fn suggested_checks_load_once_uncommented_and_pass_the_traffic_that_they_came_from() {
    let body = |n: u64| {
        let entry = json!({"alpha": 1 + n % 7, "wins": n % 3, "mu": 1 - (n % 3) as i8, "updated_at": 1_700_000_000 + n * 72});
        let learned = json!({"policy_variant": "thompson", "posteriors": {"a": entry}});
        format!("{learned}\n{FIXED}\n")
    };
    let traffic: String = (0..101).map(body).collect();
    let suggested = cli(&["suggest", "-"], &traffic).exits(0);
    let suggested = ["alpha: {above: 0}", "wins: {min: 0}", "mu: {}", "updated_at: {max_age: 4h}"]
        .iter()
        .fold(suggested, |ran, check| ran.says(&format!("#   {check}")));
    let (before, checks) = suggested.stdout.split_once("  # entry:").unwrap();
    let config = file(format!("{before}  entry:{}", checks.replacen("  #   ", "    ", 4)));
    cli(&["check", "-c", &config], "").exits(0).says("alpha, wins, mu, updated_at");
    // A recording's entries have aged since, so none is called stale.
    cli(&["replay", "-c", &config, "--fail-on-anomaly", "-"], &traffic).exits(0);
    let broken = traffic.replacen(r#""alpha":1"#, r#""alpha":0"#, 1);
    cli(&["replay", "-c", &config, "--fail-on-anomaly", "-"], broken)
        .exits(1)
        .says("invalid_posteriors");
}
