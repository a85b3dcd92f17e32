//! `suggest` writes a config under which `replay` finds exactly what was planted.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::*;

/// What a generated request says, in the terms that all layouts share.
struct Request {
    index: usize,
    /// 0 and 1 are fixed, 2 and 3 learned.
    variant: usize,
    /// 0 to 3 are real, and 9 is a slip.
    actions: Option<Vec<usize>>,
}

/// Traffic with about 4% broken requests, and the anomalies in it by kind.
fn generate(layout: fn(&Request) -> Value) -> (String, Value) {
    let mut random = Rng::with_seed(7);
    let mut planted = BTreeMap::<&str, u64>::new();
    let mut request = |index| {
        let variant = [0, 0, 0, 0, 1, 1, 1, 2, 2, 3][random.usize(..10)];
        let (actions, kinds): (_, &[&str]) = match (variant >= 2, random.u8(..100)) {
            (false, 0) => (Some(vec![0, 1, 2, 3]), &["unexpected_posteriors"]),
            (false, _) => (None, &[]),
            (true, 0..3) => (None, &["missing_posteriors"]),
            (true, 3..6) => (Some(vec![0, 1, 3]), &["partial_posteriors"]),
            (true, 6..10) => (Some(vec![0, 1, 2, 9]), &["partial_posteriors", "unknown_action"]),
            (true, _) => (Some(vec![0, 1, 2, 3]), &[]),
        };
        kinds.iter().for_each(|kind| *planted.entry(kind).or_default() += 1);
        format!("{}\n", layout(&Request { index, variant, actions }))
    };
    ((0..3000).map(&mut request).collect(), json!(planted))
}

fn map(request: &Request) -> Option<Value> {
    let name = |action: usize| if action == 9 { "pod3".into() } else { format!("pod_{action}") };
    Some(
        request
            .actions
            .as_ref()?
            .iter()
            .map(|&a| (name(a), json!({"alpha": a + 2, "beta": 1.5})))
            .collect(),
    )
}

fn flat(request: &Request) -> Value {
    let (id, variant) =
        (request.index, ["fixed_v1", "holdout", "thompson_v1", "adaptive"][request.variant]);
    let mut body = json!({"request_id": format!("r{id}"), "user": u64::MAX - id as u64, "segment_id": id % 7, "policy_variant": variant});
    if let Some(posteriors) = map(request) {
        body["posteriors"] = posteriors;
    }
    body
}

fn nested_camel_case(request: &Request) -> Value {
    let variant = ["ruleA", "ruleB", "banditA", "banditB"][request.variant];
    json!({
        "meta": {"requestId": request.index, "appVariant": (["ios", "web"][request.index % 2])},
        "context": {"policy": {"name": variant, "version": 3}, "segmentId": "de", "window": {"hour": {"ads": 1}, "day": {"ads": 9}}},
        "modelState": {"armStats": map(request)},
    })
}

/// ProtoJSON: enums are integers, and whatever is 0 is left out.
fn integer_list(request: &Request) -> Value {
    let without_zeros = |mut object: Value| {
        object.as_object_mut().unwrap().retain(|_, value| *value != 0 && !value.is_null());
        object
    };
    let entry = |&action: &usize| {
        without_zeros(json!({"alpha": request.index % 5 + 1, "action": action, "beta": 2}))
    };
    let posteriors =
        request.actions.as_ref().map(|actions| actions.iter().map(entry).collect::<Value>());
    without_zeros(
        json!({"requestId": "r", "policyVariant": request.variant, "posteriors": posteriors}),
    )
}

fn parsed(yaml: &str) -> Value {
    serde_saphyr::from_str(yaml).unwrap()
}

#[test]
fn in_three_layouts_replay_finds_exactly_the_planted_anomalies() {
    for layout in [flat, nested_camel_case, integer_list] {
        let (traffic, planted) = generate(layout);
        let yaml = cli(&["suggest", "-"], &traffic).exits(0).stdout;
        let config = file(&yaml);
        cli(&["check", "--config", &config], "").exits(0).says("The mode is observe");
        let report =
            cli(&["replay", "--json", "--config", &config, &file(&traffic)], "").exits(0).json();
        assert_eq!(report["anomalies"], planted, "{yaml}");
        for rule in parsed(&yaml)["decision"]["variants"].as_object().unwrap().values() {
            assert_eq!(rule["treatment"] == "fill", rule["policy"] == "fixed", "{yaml}");
        }
    }
}

#[test]
fn it_gives_its_evidence_and_marks_what_it_assumed() {
    let traffic = format!("{FIXED}\n").repeat(1200)
        + &FILLED.replace("fixed_v1", "adaptive").repeat(40)
        + &LOST.repeat(30);
    let ran = cli(&["suggest", &file(&traffic)], "").exits(0);
    let line = |key: &str| {
        ran.stdout.lines().find(|line| line.trim_start().starts_with(key)).unwrap().to_owned()
    };
    assert!(line("fixed_v1:").contains("sent none in 1,200 of 1,200"));
    assert!(
        ["url:", "paths:", "prior:", "thompson_v1:"]
            .iter()
            .all(|key| line(key).contains("ASSUMED"))
    );
    assert!(
        !line("thompson_v1:").contains("treatment"),
        "a variant that sounds learned is not filled"
    );
    ran.says("always lose their state looks");

    let values =
        parsed(&cli(&["suggest", "--helm", "--path", "/ads", "-"], &traffic).exits(0).stdout);
    assert_eq!(values["sordino"]["config"]["decision"]["paths"], json!(["/ads"]));
}

#[test]
fn flags_settle_what_the_traffic_cannot_tell() {
    let traffic = r#"{"cell":"a"}"#.repeat(30);
    cli(&["suggest", "-"], &traffic).exits(1).says("--variant-field").says("\"cell\"");
    cli(&["suggest", "--variant-field", "cel", "-"], &traffic)
        .exits(2)
        .says("no body has a variant at `cel`");
    let without_actions =
        cli(&["suggest", "--variant-field", "cell", "-"], &traffic).exits(0).says("REPLACE_ME");
    assert_eq!(
        parsed(&without_actions.stdout)["decision"]["variants"],
        json!({"a": {"policy": "fixed"}})
    );

    let flags = [
        "suggest",
        "--variant-field",
        "cell",
        "--posteriors-field",
        "a.b",
        "--actions",
        "x,y",
        "-",
    ];
    let decision = parsed(&cli(&flags, &traffic).exits(0).stdout)["decision"].take();
    assert_eq!(
        (&decision["actions"], &decision["fields"]["posteriors"]),
        (&json!(["x", "y"]), &json!("a.b"))
    );
}

#[test]
fn a_callers_text_stays_text_in_the_yaml_and_its_comments() {
    let names = [
        "a\nmode: enforce",
        "no",
        "0x1f",
        "#: {}",
        "\u{2028}é😀\u{1b}",
        "{{ .Values }}",
        "<<",
        "",
        "~",
    ];
    let mut traffic: String =
        names.iter().map(|name| json!({"policy_variant": name}).to_string().repeat(300)).collect();
    traffic += &json!({"policy_variant": "*", "posteriors": {"x\nworkers: 9": {"alpha": 1}, "1e3": {"alpha": 1}}}).to_string();
    let yaml = cli(&["suggest", "-"], &traffic).exits(0).stdout;
    assert!(yaml.is_ascii() && !yaml.contains('\u{1b}'));
    let report =
        cli(&["replay", "--json", "--config", &file(&yaml), "-"], &traffic).exits(0).json();
    assert_eq!(
        report["anomalies"]["unknown_variant"], 1,
        "each name but the wildcard has its own rule:\n{yaml}"
    );
    assert!(
        cli(&["replay", "--config", &file(&yaml), "-"], &traffic)
            .stdout
            .contains("a\\nmode: enforce")
    );
    cli(&["check", "--config", &file(&yaml)], "").exits(0).says("The mode is observe");
}
