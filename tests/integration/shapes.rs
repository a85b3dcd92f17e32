//! Candidates, inline state, columns, tensors and defaults, through the proxy and the commands.

use serde_json::{Value, json};

use crate::support::*;

fn example(name: &str) -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(format!("config/{name}.yaml")).unwrap())
        .unwrap()
}

/// An example's route at the usual path, with `changes` laid over it.
pub fn route(name: &str, changes: Value) -> Value {
    merged(merged(example(name)["decision"].take(), json!({"paths": [PATH]})), changes)
}

pub fn proxy(upstream: &Upstream, route: Value) -> Sordino {
    Sordino::with(upstream.address, json!({"decision": null, "routes": {"r": route}}))
}

pub fn config_of(route: Value) -> impl std::ops::Deref<Target = str> {
    file(json!({"upstream": {"url": "http://127.0.0.1:1"}, "decision": route}).to_string())
}

#[track_caller]
pub fn explained(route: &Value, body: &str) -> Value {
    cli(&["explain", "--json", "-c", &config_of(route.clone())], body).exits(0).json()
}

#[test]
fn each_example_fills_what_a_fixed_variant_lacks_and_keeps_every_other_byte() {
    let variant =
        r#"{"name":"policy_variant","datatype":"BYTES","shape":[1],"data":[["fixed_v1"]]}"#;
    let tensor =
        |name| format!(r#",{{"name":"{name}","shape":[1,2],"datatype":"FP32","data":[1,1]}}"#);
    for (name, parts) in [
        (
            "candidates",
            [
                r#"{ "policy_variant":"fixed_v1","candidates":["\u0061",7]"#,
                r#","posteriors":{"\u0061":{"alpha":1,"beta":1},"7":{"alpha":1,"beta":1}}"#,
                " }",
            ],
        ),
        (
            "inline",
            [
                r#"{"items":[{"id":"a","alpha":3,"beta":9},{"id":"b","price":1.50"#,
                r#","alpha":1,"beta":1"#,
                r#"}],"policy_variant":"fixed_v1"}"#,
            ],
        ),
        (
            "columns",
            [r#"{"policy_variant":"fixed_v1""#, r#","alphas":[1,1],"state":{"betas":[1,1]}"#, "}"],
        ),
        (
            "tensors",
            [&format!(r#"{{"inputs":[{variant}"#), &(tensor("alpha") + &tensor("beta")), "]}"],
        ),
        ("defaults", [r#"{"posteriors":7,"context":{"os":"x""#, r#","device":"unknown""#, "}}"]),
    ] {
        let upstream = Upstream::start();
        let sordino = proxy(&upstream, route(name, json!({})));
        assert_eq!(sordino.decide([parts[0], parts[2]].concat()).status(), 200);
        assert_eq!(upstream.one().text(), parts.concat(), "{name}");
        // A fixed variant that sends some state is one.
        assert_eq!(sordino.metric("anomalies_total", &[]), u64::from(name == "inline"), "{name}");
        assert_eq!(sordino.get("/status.json").json()["enforced"]["bodies_edited"], 1);
        cli(&["check", "-c", &format!("config/{name}.yaml")], "").exits(0).says("is valid.");
    }
}

#[test]
fn a_callers_names_reach_the_body_and_no_header_or_label() {
    let upstream = Upstream::start();
    let sordino = proxy(
        &upstream,
        route("candidates", json!({"actions": ["listed"], "priors": {"listed": 5}})),
    );
    let names = json!(["hush,\"\r\nx: y", "listed", "hush\u{202e}", "listed"]);
    sordino.decide(json!({"policy_variant": "fixed_v1", "candidates": names}).to_string());
    let got = upstream.one();
    let prior = json!({"alpha": 1, "beta": 1});
    assert_eq!(
        got.json()["posteriors"],
        json!({"hush,\"\r\nx: y": prior, "listed": 5, "hush\u{202e}": prior})
    );
    assert_eq!(got.header("sordino-missing"), Some("listed,_other"));
    assert_eq!(
        ["listed", "_other"]
            .map(|it| sordino.metric("missing_posteriors_total", &[&format!("action={it}")])),
        [1, 2]
    );
    assert!(!sordino.get("/metrics").text().contains("hush"));
}

#[test]
fn each_shape_has_the_states_and_anomalies_that_the_docs_give() {
    let checked = json!({"entry": {"alpha": {"above": 0}}, "variants": {"thompson_*": {"detect_reset": true}}});
    let (good, prior, bad) =
        (r#""alpha":3,"beta":9"#, r#""alpha":1,"beta":1"#, r#""alpha":0,"beta":1"#);
    for (name, members, state, anomalies) in [
        (
            "candidates",
            format!(r#""candidates":["a"],"posteriors":{{"a":{{{good}}},"z":{{{bad}}}}}"#),
            "complete",
            "",
        ),
        (
            "candidates",
            format!(r#""posteriors":{{"a":{{{bad}}}}},"candidates":[{{"action":"a"}}]"#),
            "complete",
            "invalid_posteriors",
        ),
        (
            "candidates",
            format!(r#""candidates":["a","b"],"posteriors":{{"a":{{{good}}}}}"#),
            "partial",
            "partial_posteriors",
        ),
        (
            "candidates",
            format!(r#""candidates":["a"],"posteriors":{{"a":{{{prior}}}}}"#),
            "complete",
            "reset_posteriors",
        ),
        ("candidates", r#""candidates":[]"#.into(), "complete", ""),
        ("candidates", r#""candidates":"a""#.into(), "malformed", "malformed_posteriors"),
        (
            "inline",
            format!(r#""items":[{{"id":"a",{good}}},{{"id":"a",{prior}}}]"#),
            "complete",
            "",
        ),
        ("inline", r#""items":[{"id":"a","alpha":null}]"#.into(), "empty", "missing_posteriors"),
        ("inline", r#""items":[{"id":"a","alpha":3}]"#.into(), "malformed", "malformed_posteriors"),
        ("inline", format!(r#""items":[{{"id":"a",{bad}}}]"#), "complete", "invalid_posteriors"),
        ("columns", r#""alphas":[3,1],"state":{"betas":[9,1]}"#.into(), "complete", ""),
        (
            "columns",
            r#""alphas":[1,1],"state":{"betas":[1,1]}"#.into(),
            "complete",
            "reset_posteriors",
        ),
        (
            "columns",
            r#""alphas":[3,1],"state":{"betas":[9,null]}"#.into(),
            "complete",
            "invalid_posteriors",
        ),
        ("columns", r#""alphas":null,"state":{"betas":[]}"#.into(), "empty", "missing_posteriors"),
        ("columns", r#""alphas":null,"state":null"#.into(), "empty", "missing_posteriors"),
        ("columns", r#""alphas":[3,1]"#.into(), "malformed", "malformed_posteriors"),
        (
            "columns",
            r#""alphas":[3],"state":{"betas":[9]}"#.into(),
            "malformed",
            "malformed_posteriors",
        ),
    ] {
        let verdict = explained(
            &route(name, checked.clone()),
            &format!(r#"{{"policy_variant":"thompson_v1",{members}}}"#),
        );
        let anomalies: Vec<_> = anomalies.split_terminator(',').collect();
        assert_eq!(
            (&verdict["posteriors"], &verdict["anomalies"]),
            (&state.into(), &json!(anomalies)),
            "{members}"
        );
    }
}

#[test]
fn tensors_may_hold_the_candidates_and_the_binary_extension_is_left_alone() {
    let upstream = Upstream::start();
    let own = json!({"fields": {"candidates": "tensor:arms"}, "variants": {"strict": {"policy": "learned", "treatment": "reject"}}});
    let sordino = proxy(&upstream, route("tensors", own));
    let body = |variant| {
        json!({"inputs": [{"name": "arms", "data": [["a", "b", "c"]]}, {"name": "policy_variant", "data": [variant]}]}).to_string()
    };
    sordino.decide(body("fixed_v1"));
    let added = upstream.one().json()["inputs"][3].take();
    assert_eq!(
        added,
        json!({"name": "beta", "shape": [1, 3], "datatype": "FP32", "data": [1, 1, 1]})
    );
    assert_eq!(sordino.decide(body("strict")).status(), 422);

    sordino.call(post("inference-header-content-length: 90\r\n", body("fixed_v1")));
    assert_eq!(upstream.one().text(), body("fixed_v1"));
    assert_eq!(sordino.metric("uninspected_total", &["reason=binary_tensors"]), 1);
}

#[test]
fn too_many_candidates_or_too_large_an_edit_go_uninspected() {
    let many = |count| {
        json!({"policy_variant": "fixed_v1", "candidates": Vec::from_iter(0..count), "items": vec![json!({}); count]}).to_string()
    };
    for name in ["candidates", "inline"] {
        assert_eq!(explained(&route(name, json!({})), &many(1000))["treatment"], "fill");
        assert_eq!(explained(&route(name, json!({})), &many(1001))["reason"], "too_many_items");
        let large = json!({"prior": {"alpha": "x".repeat(1100)}});
        assert_eq!(explained(&route(name, large), &many(1000))["reason"], "too_large");
    }
}

#[test]
fn defaults_are_set_whatever_the_treatment_and_are_counted_and_safeguarded() {
    let upstream = Upstream::answering(|request, wire| {
        wire.respond(if request.text().contains("refused") { 422 } else { 200 }, "no `b`")
    });
    let rules = json!({"own": {"policy": "fixed", "defaults": {"b": "refused"}}, "none": {"policy": "fixed", "defaults": {}}});
    let sordino = Sordino::with(
        upstream.address,
        json!({"decision": {"defaults": {"a": [1]}, "variants": rules}}),
    );
    assert_eq!(sordino.series("defaults_total", &[]).len(), 2);
    let sent =
        |request: Vec<u8>| (sordino.call(request).status(), upstream.take().pop().unwrap().json());
    assert_eq!(sent(post("", r#"{"a":null}"#)).1["a"], json!([1]));
    assert_eq!(sent(post("", r#"{"a":false}"#)).1["a"], false);
    assert_eq!(sent(post("content-digest: x\r\n", "{}")).1, json!({}));
    assert_eq!(sent(post("", r#"{"policy_variant":"none"}"#)).1["a"], Value::Null);
    assert_eq!(sordino.metric("defaults_total", &["field=a"]), 1);

    let own = json!({"policy_variant": "own"});
    (0..60).for_each(|_| assert_eq!(sent(post("", own.to_string())), (200, own.clone())));
    assert_eq!(sordino.metric("edits_suspended", &["variant=own"]), 1);
    sordino.reload(json!({"mode": "observe"}));
    assert_eq!(sent(post("", "{}")).1, json!({}));
    assert_eq!(sordino.metric("defaults_total", &["field=a"]), 1);
}

#[test]
fn a_wrong_combination_is_explained_in_one_message() {
    let schema = json!({"method": "S/M", "source": r#"syntax = "proto3"; service S { rpc M(R) returns (R); }
        message I { string id = 1; double alpha = 2; double beta = 3; }
        message R { string policy_variant = 1; repeated I items = 2; repeated int32 candidates = 3;
          map<string, I> posteriors = 4; string alphas = 5; }"#});
    for (name, changes, message) in [
        ("columns", json!({"shape": null}), "columns: needs `shape: columns` or `shape: tensors`"),
        ("columns", json!({"columns": null}), "columns: is required for `shape: columns`"),
        ("columns", json!({"actions": null}), "actions: is required for `shape: columns`"),
        ("columns", json!({"prior": {"gamma": 1}}), "exactly the keys of `columns`: alpha, beta"),
        ("columns", json!({"optional_actions": ["x"]}), "knows actions only by position"),
        ("columns", json!({"fields": {"posteriors": "p"}}), "is not used with `shape: columns`"),
        ("columns", json!({"columns": {"beta": "alphas.b"}}), "overlaps the posteriors"),
        ("columns", json!({"entry": {"gamma": {}}}), "must be one of the keys of `columns`"),
        (
            "columns",
            json!({"protobuf": schema, "columns": {"beta": "candidates"}}),
            "must be repeated numbers",
        ),
        ("tensors", json!({"protobuf": schema}), "`tensors` is for JSON alone"),
        ("tensors", json!({"tensor": {"shape": [2, -1]}}), "must have one -1"),
        (
            "tensors",
            json!({"tensor": {"datatype": "INT32"}, "prior": {"alpha": 0.5}}),
            "a tensor of INT32",
        ),
        ("inline", json!({"fields": {"candidates": "c"}}), "is not used with `shape: inline`"),
        ("inline", json!({"prior": null}), "prior: is required for `shape: inline`"),
        ("inline", json!({"protobuf": schema, "prior": {"alpha": 0, "beta": 0}}), "has only zeros"),
        ("candidates", json!({"prior": null}), "no prior for a request's own candidates"),
        ("candidates", json!({"fields": {"candidates": "header:x"}}), "must be in the body"),
        ("candidates", json!({"protobuf": schema}), "must have the type of"),
        ("candidates", json!({"defaults": {"candidates": []}}), "overlaps the candidates"),
        ("candidates", json!({"defaults": {"policy_variant": "a"}}), "`default_variant`"),
        ("defaults", json!({"defaults": {"context": {}}}), "overlaps another field"),
        ("defaults", json!({"defaults": {"a": null}}), "must not be null"),
        (
            "defaults",
            json!({"defaults": null, "variants": {"a": {"policy": "fixed"}}}),
            "`fields.candidates` or `shape: inline`",
        ),
    ] {
        let told =
            cli(&["check", "-c", &config_of(route(name, changes))], "").exits(2).says(message);
        assert_eq!(told.stderr.lines().count(), 1, "{}", told.stderr);
    }
}

/// `state` gives the members of a learned request, and `offer` those of any.
fn traffic(
    offer: impl Fn(&[String]) -> Value,
    state: impl Fn(&[String], usize) -> Value,
) -> String {
    let mut random = fastrand::Rng::with_seed(3);
    let request = |number: usize| {
        let names: Vec<_> = random
            .choose_multiple(0..40, 2 + number % 4)
            .iter()
            .map(|it| format!("c{it}"))
            .collect();
        let variant = ["fixed_v1", "thompson_v1", "fixed_v2"][number % 3];
        let body = merged(json!({"policy_variant": variant, "tags": ["x", "y"]}), offer(&names));
        format!("{}\n", if number % 3 == 1 { merged(body, state(&names, number)) } else { body })
    };
    (0..300).map(request).collect()
}

#[test]
fn suggest_recognises_each_shape_and_never_fills_in_a_candidate() {
    let entry = |number| json!({"win": number, "loss": 9, "total": 12});
    let map = |names: &[String], number| json!({"posteriors": Value::from_iter(names.iter().map(|it| (it, entry(number))))});
    let items = |names: &[String]| json!({"candidates": Value::from_iter(names.iter().map(|id| json!({"id": id, "price": 2})))});
    let with_state = |names: &[String], number| {
        let item = |id| merged(json!({"id": id, "price": 2}), entry(number));
        json!({"candidates": Value::from_iter(names.iter().map(item))})
    };
    let names = |names: &[String]| json!({"candidates": names});
    let arrays = |names: &[String], number| json!({"alphas": vec![number; names.len()], "state": {"betas": vec![2; names.len()]}});
    let zeros = json!({"win": 0, "loss": 0, "total": 0});
    for (traffic, expected, is_quiet) in [
        (
            traffic(names, map),
            json!({"fields": {"candidates": "candidates"}, "prior": zeros, "actions": null}),
            true,
        ),
        (
            traffic(items, map),
            json!({"fields": {"candidates": "candidates"}, "action_key": "id"}),
            true,
        ),
        (
            traffic(items, with_state),
            json!({"shape": "inline", "action_key": "id", "prior": zeros}),
            true,
        ),
        (
            traffic(items, |_, _| json!({})),
            json!({"shape": "inline", "fields": {"posteriors": "candidates"}}),
            false,
        ),
        (
            traffic(|_| json!({}), with_state),
            json!({"shape": "inline", "actions": null, "prior": zeros}),
            true,
        ),
        (
            traffic(names, arrays),
            json!({"columns": {"alpha": "alphas", "beta": "state.betas"}, "fields": {"candidates": "candidates"}}),
            true,
        ),
        (
            traffic(|_| json!({}), |it, n| arrays(&it[..2], n)),
            json!({"shape": "columns", "actions": ["action_1", "action_2"]}),
            true,
        ),
        (
            traffic(|_| json!({}), map),
            json!({"variants": {"fixed_v1": {"treatment": null}}}),
            false,
        ),
        (
            traffic(|_| json!({}), arrays),
            json!({"variants": {"fixed_v1": {"treatment": null}}}),
            false,
        ),
    ] {
        let yaml = cli(&["suggest", "-"], &traffic).exits(0).stdout;
        let mut suggested = serde_saphyr::from_str::<Value>(&yaml).unwrap()["decision"].take();
        fn holds(whole: &Value, part: &Value) -> bool {
            part.as_object()
                .map_or(whole == part, |part| part.iter().all(|(key, it)| holds(&whole[key], it)))
        }
        assert!(holds(&suggested, &expected), "{expected}\n{yaml}");
        suggested["paths"] = json!([PATH]);
        let report =
            cli(&["replay", "--json", "-c", &config_of(suggested), "-"], &traffic).exits(0).json();
        assert!(
            !is_quiet || report["warnings_after"] == 0 && report["anomalies"] == json!({}),
            "{report}\n{yaml}"
        );
    }
}
