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
    cli(&["suggest", "-"], &traffic).exits(0).says("--variant-field").says("- cell");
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

/// The suggested config, once `replay` has shown that it quiets all of the fixed traffic.
fn working(flags: &[&str], traffic: &str, warnings_left: u64) -> Value {
    let yaml = cli(&[&["suggest", "-"], flags].concat(), traffic).exits(0).stdout;
    let report = cli(&["replay", "--json", "-c", &file(&yaml), "-"], traffic).exits(0).json();
    assert_eq!(
        (&report["warnings_after"], &report["bad_records"]),
        (&json!(warnings_left), &json!(0)),
        "{yaml}"
    );
    parsed(&yaml)
}

fn record(path: &str, body: impl ToString) -> String {
    json!({"path": path, "body": body.to_string()}).to_string()
}

#[test]
fn records_give_a_route_for_each_path_that_takes_decisions() {
    let learned = FILLED.replace("fixed_v1", "adaptive");
    let traffic = (0..30).map(|user| {
        [
            record(&format!("/users/{user}/decide?x=1"), FIXED),
            record("/users/7/decide/", &learned),
            record(
                "/batch",
                format!(r#"{{"segment":"de","in":{{"requests":[{FIXED},7,{learned}]}}}}"#),
            ),
            record("/feedback", json!({"reward": user})),
        ]
        .concat()
    });
    let routes = working(&[], &traffic.collect::<String>(), 0)["routes"].take();
    assert_eq!(routes.as_object().unwrap().len(), 2);
    assert_eq!(routes["decide"]["paths"], json!(["/users/{id}/decide"]));
    let batch = &routes["batch"];
    assert_eq!(
        json!([batch["each"], batch["fields"]["segment"]]),
        json!(["in.requests", "$.segment"])
    );
}

#[test]
fn bare_batches_give_a_batch_route() {
    let items = format!("[{FIXED},{}]", FILLED.replace("fixed_v1", "adaptive"));
    for (body, each) in [(format!("{{\"requests\":{items}}}\n"), "requests"), (items + "\n", ".")] {
        assert_eq!(working(&[], &body.repeat(30), 0)["decision"]["each"], each);
    }
}

#[test]
fn the_variant_may_be_outside_the_body() {
    let line =
        json!({"path": "/m/fixed_a:go?v=fixed_b", "headers": {"x-v": "fixed_c"}, "body": "{}"});
    for (field, variant) in
        [("path:model", "fixed_a"), ("query:v", "fixed_b"), ("header:x-v", "fixed_c")]
    {
        let flags = ["--actions", "a", "--path", "/m/{model}:go", "--variant-field", field];
        let config = working(&flags, &line.to_string().repeat(20), 0);
        assert_eq!(config["decision"]["variants"][variant]["treatment"], "fill");
    }
    let bare = working(&["--variant-field", "header:x-v"], FILLED, 0);
    assert_eq!(bare["decision"]["fields"]["variant"], "header:x-v");
}

#[test]
fn protojson_without_a_schema_is_filled_with_an_action_that_its_parser_takes() {
    let entries = json!([{"alpha": 2, "beta": 1}, {"action": "POD_1", "alpha": 1, "beta": 3}]);
    let traffic =
        format!("{}{{}}", json!({"policyVariant": "THOMPSON", "posteriors": entries})).repeat(30);
    assert_eq!(working(&[], &traffic, 0)["decision"]["actions"], json!([0, "POD_1"]));
    let named = working(&["--actions", "NO_AD,POD_1"], &traffic, 0);
    assert_eq!(named["decision"]["default_action"], "NO_AD");
}

#[test]
fn a_schema_names_the_posteriors_and_the_actions_where_no_request_has_any() {
    let rpc = |path: &str, content_type: &str, body: &str| {
        json!({"path": path, "content_type": content_type, "body": body}).to_string().repeat(20)
    };
    let traffic = [
        rpc("/ads.v1.AdLoad/Decide", "application/grpc", "\0\0\0\0\x03\x1a\x01a"),
        rpc("/rpc/ads.v1.AdLoad/Decide", "application/json", r#"{"policyVariant":"b"}"#),
        rpc("/twirp/ads.v1.AdLoad/DecideBatch", "application/protobuf", "\x0a\x03\x1a\x01c"),
    ]
    .concat();
    let schema = ["--proto", "examples/decision-service/adload.proto"];
    let routes = working(&schema, &traffic, 0)["routes"].take();
    assert_eq!(routes["Decide"]["actions"], json!(["NO_AD", "POD_1", "POD_2", "POD_3"]));
    assert_eq!(routes["Decide"]["prior"], json!({"alpha": 1, "beta": 1}));
    assert_eq!(routes["DecideBatch"]["each"], "requests");

    let values = working(&[&schema[..], &["--helm"]].concat(), &traffic, 0);
    assert!(values["sordino"]["config"]["routes"]["Decide"]["protobuf"]["source"].is_string());
    cli(&["suggest", "-"], rpc("/a.B/C", "application/proto", "")).exits(1).says("--proto");
}

#[test]
fn the_lines_that_it_shows_close_what_would_still_reach_the_guard() {
    let traffic =
        [FIXED.repeat(300), FILLED.replace("fixed_v1", "thompson_v1").repeat(30)].concat();
    let yaml = cli(&["suggest", "-"], &traffic).exits(0).stdout;
    let outage = [LOST, &FIXED.replace("fixed_v1", "new_test")].concat();
    let left = |yaml: &str| {
        cli(&["replay", "--json", "-c", &file(yaml), "-"], &outage).json()["warnings_after"].take()
    };
    let closed = yaml
        .replace("    thompson_v1: {policy: learned} ", "#")
        .replace("#   thompson_v1:", "  thompson_v1:")
        .replace("# unknown_variant:", "unknown_variant:");
    assert_eq!([left(&yaml), left(&closed)], [2, 0]);
}

#[test]
fn helm_values_serve_as_a_config_with_their_own_lines_and_ports() {
    let check = |values: &str| cli(&["check", "-c", &file(values)], "");
    let values = cli(&["suggest", "--helm", "-"], FIXED).exits(0).stdout;
    check(&format!("replicas: 3\nconfig: {{of: the app}}\n{values}")).exits(0);
    let bare = "ports: {proxy: 8000}\nconfig:\n  upstream:\n    url: http://127.0.0.1:9000\n";
    check(bare).exits(0);
    check(&bare.replace("9000", "8000")).exits(2).says(":4: upstream.url: is sordino's own");
}
