//! `drop`, `required`, `methods`, `*` in a path, and headers and query parameters as fields.

use serde_json::{Value, json};

use crate::support::*;

const CHAT: &str = "/v1/chat/completions";
const EXAMPLE: &str = "config/fields.yaml";
const NOISY: &str = r#"{ "legacy_id": 7, "n": 1.10, "messages": [{"cache": {}, "a": 1}, {"b": 2}, 3, {"cache": 1, "cache": 2}] }"#;
const QUIET: &str =
    r#"{  "n": 1.10, "messages": [{ "a": 1}, {"b": 2}, 3, { }],"client":{"version":"0"} }"#;

/// The route of the example, with these changes.
fn chat(changes: Value) -> Value {
    let route = json!({
        "paths": [CHAT],
        "methods": ["GET", "POST"],
        "drop": ["legacy_id", "messages.*.cache", "query:ignore_throttled", "header:x-debug"],
        "defaults": {"client.version": "0", "header:accept-version": "0.4"},
        "required": ["client.version"],
    });
    json!({"decision": null, "routes": {"chat": merged(route, changes)}})
}

fn alone(route: Value) -> Value {
    json!({"upstream": {"url": "http://127.0.0.1:1"}, "decision": merged(json!({"paths": ["/"]}), route)})
}

fn explained(route: Value, arguments: &[&str], body: impl AsRef<[u8]>) -> Value {
    let config = file(alone(route).to_string());
    cli(&[&["explain", "--json", "-c", &config], arguments].concat(), body).exits(0).json()
}

fn get(target: &str, headers: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nhost: t\r\n{headers}\r\n")
}

#[test]
fn just_what_is_named_is_dropped_or_added_and_every_other_byte_is_kept() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, chat(json!({})));
    let target = format!("{CHAT}?a=%7e+b&ignore_throttled=1&&ignore%5Fthrottled&z");
    assert_eq!(sordino.call(post_to(&target, "x-debug: 1\r\nx-debug: 2\r\n", NOISY)).status(), 200);
    let arrived = upstream.one();
    assert_eq!((arrived.text(), arrived.target()), (QUIET, &*format!("{CHAT}?a=%7e+b&&z")));
    assert_eq!((arrived.header("x-debug"), arrived.header("accept-version")), (None, Some("0.4")));
    for field in ["legacy_id", "messages.*.cache", "query:ignore_throttled", "header:x-debug"] {
        assert_eq!(sordino.metric("dropped_total", &[&format!("field={field}")]), 1, "{field}");
    }
    assert_eq!(sordino.metric("guard_warnings_total", &["outcome=avoided"]), 1);
}

#[test]
fn a_request_with_no_body_has_its_head_edited_if_the_route_takes_its_method() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, chat(json!({})));
    sordino.call(get(&format!("{CHAT}?ignore_throttled=true"), ""));
    let arrived = upstream.one();
    assert_eq!((arrived.target(), arrived.header("accept-version")), (CHAT, Some("0.4")));
    assert_eq!((arrived.header("content-length"), arrived.text()), (None, ""));
    sordino.call(get(CHAT, "accept-version: \r\n"));
    assert_eq!(upstream.one().all("accept-version"), [""]);
    assert_eq!(sordino.metric("anomalies_total", &[]), 0, "no field is missing from no body");

    sordino.call(format!("DELETE {CHAT}?ignore_throttled HTTP/1.1\r\nhost: t\r\n\r\n"));
    assert!(upstream.one().target().ends_with("?ignore_throttled"));
}

#[test]
fn a_parameters_default_is_encoded_and_a_body_of_any_kind_passes_if_no_rule_needs_it() {
    let route = json!({"defaults": {"query:a b": "x&y=é", "query:n": 3}});
    let told = explained(route, &["--path", "/?n="], "not=json");
    assert_eq!([&told["path"], &told["body"]], ["/?n=&a+b=x%26y%3D%C3%A9", "not=json"]);
}

#[test]
fn a_missing_required_field_is_still_set_and_is_reported_with_its_variant_and_its_caller() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, chat(json!({})));
    let mut wire = sordino.connect();
    for _ in 0..30 {
        wire.call(post_to(CHAT, "user-agent: ios/9\r\n", r#"{"policy_variant":"b","client":{}}"#));
        wire.call(post_to(
            CHAT,
            "user-agent: web\r\n",
            r#"{"policy_variant":"b","client":{"version":2}}"#,
        ));
    }
    assert!(upstream.take().iter().all(|request| !request.json()["client"]["version"].is_null()));
    let line = sordino.logged("anomaly");
    let told = ["kind", "variant", "key", "caller"].map(|key| &line[key]);
    assert_eq!(told, ["missing_field", "b", "client.version", "ios/9"]);
    let labels = ["variant=b", "field=client.version", "caller=ios/9"];
    assert_eq!(
        [sordino.metric("missing_fields_total", &labels), sordino.metric("anomalies_total", &[])],
        [30, 30]
    );
    let problem = eventually("the page has it", || {
        let problem = sordino.get("/status.json").json()["problems"][0].clone();
        (problem["condition"] == "missing_field").then_some(problem)
    });
    let named =
        [&problem["variant"], &problem["fields"][0]["name"], &problem["callers"][0]["name"]];
    assert_eq!(named, ["b", "client.version", "ios/9"]);
}

#[test]
fn the_callers_of_a_missing_field_have_a_bounded_number_of_labels() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, chat(json!({})));
    let mut wire = sordino.connect();
    for number in 0..50 {
        wire.call(post_to(CHAT, &format!("user-agent: \"{number}\\\r\n"), "{}"));
    }
    assert_eq!(sordino.series("missing_fields_total", &[]).len(), 17);
    assert_eq!(sordino.metric("missing_fields_total", &["caller=_other"]), 34);
}

#[test]
fn observing_and_a_signature_change_nothing_and_the_forecast_counts_the_warning() {
    let upstream = Upstream::start();
    let target = format!("{CHAT}?ignore_throttled");
    for (mode, header, outcome) in
        [("observe", "", "would_avoid"), ("enforce", "digest: x\r\n", "remaining")]
    {
        let sordino =
            Sordino::with(upstream.address, merged(chat(json!({})), json!({"mode": mode})));
        sordino.call(post_to(&target, header, NOISY));
        let arrived = upstream.one();
        assert_eq!(
            (arrived.text(), arrived.target(), arrived.header("accept-version")),
            (NOISY, &*target, None)
        );
        let counts = [&[&*format!("outcome={outcome}")][..], &[]]
            .map(|labels| sordino.metric("guard_warnings_total", labels));
        assert_eq!((counts, sordino.metric("dropped_total", &[])), ([1, 1], 0));
    }
}

#[test]
fn a_refused_edit_of_the_head_is_taken_back_and_then_suspended() {
    let upstream = Upstream::answering(|request, wire| match request.header("x-debug") {
        Some(_) if request.target().ends_with("?ignore_throttled") => wire.respond(200, ""),
        _ => wire.respond(400, "the header X-Debug is required"),
    });
    let sordino = Sordino::with(upstream.address, chat(json!({})));
    let mut wire = sordino.connect();
    for _ in 0..100 {
        assert_eq!(
            wire.call(get(&format!("{CHAT}?ignore_throttled"), "x-debug: 1\r\n")).status(),
            200
        );
    }
    assert!(sordino.is_suspended("_none"));
}

#[test]
fn verify_finds_that_the_service_decides_by_a_dropped_field() {
    let upstream = Upstream::answering(|request, wire| {
        wire.respond(200, &json!({"action": request.text().contains("legacy_id")}).to_string());
    });
    let settings =
        merged(chat(json!({"fields": {"decision": "action"}})), json!({"mode": "verify"}));
    let sordino = Sordino::with(upstream.address, settings);
    let mut wire = sordino.connect();
    (0..200).for_each(|_| drop(wire.call(post_to(CHAT, "", NOISY))));
    assert_eq!(sordino.logged("edits_suspended")["cause"], "changed");
}

#[test]
fn a_rules_own_lists_replace_the_routes() {
    let own = json!({"policy": "fixed", "drop": ["b"], "required": []});
    let route = json!({"drop": ["a"], "required": ["c"], "variants": {"own": own}});
    for (variant, kept, missing) in [("own", "a", json!([])), ("other", "b", json!(["c"]))] {
        let told = explained(
            route.clone(),
            &[],
            json!({"policy_variant": variant, "a": 1, "b": 1}).to_string(),
        );
        assert_eq!(told["body"], json!({"policy_variant": variant, kept: 1}).to_string());
        assert_eq!(told["missing_fields"], missing);
    }
}

#[test]
fn a_batchs_head_is_edited_only_if_all_its_items_ask_for_the_same() {
    let route = json!({"each": ".", "drop": ["query:q", "x"], "variants": {"own": {"policy": "fixed", "drop": []}}});
    let alike = explained(route.clone(), &["--path", "/?q"], r#"[{"x":1},{}]"#);
    assert_eq!([&alike["path"], &alike["body"]], ["/", "[{},{}]"]);
    let mixed = explained(route, &["--path", "/?q"], r#"[{"x":1},{"policy_variant":"own"}]"#);
    assert_eq!((&mixed["path"], &mixed["items"][0]["dropped"]), (&json!("/?q"), &json!(["x"])));
}

const SCHEMA: &str = r#"syntax = "proto2";
    message R { required string id = 1; oneof o { string a = 2; string b = 3; } repeated R items = 4; repeated int32 n = 5; }
    service S { rpc M(R) returns (R); }"#;

#[test]
fn a_drop_never_brings_back_a_member_of_a_oneof_that_the_caller_has_overridden() {
    let route = json!({"protobuf": {"source": SCHEMA, "method": "S/M"}, "drop": ["b"]});
    for (body, dropped) in
        [(&b"\x0a\x00\x1a\x01b"[..], json!(["b"])), (b"\x0a\x00\x12\x01a\x1a\x01b", json!([]))]
    {
        assert_eq!(
            explained(route.clone(), &["-H", "content-type:application/proto"], body)["dropped"],
            dropped
        );
    }
}

#[test]
fn a_body_with_too_many_places_to_edit_is_forwarded_as_it_came() {
    let route = json!({"defaults": {"m.*.a": 1}});
    for (items, reason) in [(64_000, Value::Null), (64_001, "too_many_items".into())] {
        assert_eq!(
            explained(route.clone(), &[], json!({"m": vec![json!({}); items]}).to_string())["reason"],
            reason
        );
    }
}

#[test]
fn check_explains_a_wrong_combination_in_one_message() {
    let schema = json!({"source": SCHEMA, "method": "S/M"});
    let rules = json!({"a": {"policy": "fixed"}, "b": {"policy": "fixed"}});
    for (route, message) in [
        (
            json!({"drop": ["a"], "defaults": {"a.b": 1}, "variants": rules}),
            "would replace the caller's value",
        ),
        (json!({"drop": ["a"], "required": ["a.b"]}), "is required, and would be dropped"),
        (json!({"drop": ["a", "a.*.b"]}), "is dropped whole"),
        (json!({"drop": ["policy_variant"], "variants": rules}), "reads it as `fields.variant`"),
        (
            json!({"drop": ["header:x"], "fields": {"caller": "header:X"}}),
            "reads it as `fields.caller`",
        ),
        (
            json!({"drop": ["posteriors.a"], "actions": ["a"], "variants": rules}),
            "overlaps the posteriors",
        ),
        (json!({"drop": ["header:Content-Length"]}), "is needed to deliver or trace the request"),
        (json!({"drop": ["header:digest"]}), "signs the request"),
        (json!({"drop": ["a[0].b"]}), "write `*` for each item"),
        (json!({"drop": ["a.*"]}), "ends with `*`"),
        (json!({"drop": ["*.a"]}), "set `each: .`"),
        (json!({"required": ["path:id"]}), "header:NAME or query:NAME"),
        (json!({"defaults": {"header:a": "x\ny"}}), "no control character"),
        (json!({"drop": [], "methods": ["get"]}), "GET"),
        (json!({"drop": ["id"], "protobuf": schema}), "`required` in the schema"),
        (json!({"drop": ["items.a"], "protobuf": schema}), "write `*` after it"),
        (json!({"drop": ["n.*.a"], "protobuf": schema}), "not a repeated message"),
    ] {
        let ran = cli(&["check", "-c", &file(alone(route).to_string())], "").exits(2).says(message);
        assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
    }
    let sound = cli(&["check", "-c", EXAMPLE], "").exits(0).stdout;
    assert!(
        sound.contains("(GET, POST)") && sound.contains("it requires client.version"),
        "{sound}"
    );
}

#[test]
fn a_recording_keeps_the_method_and_the_named_fields_and_its_replay_sends_both_forms() {
    let upstream = Upstream::start();
    let named = json!({"drop": ["query:ignore_throttled", "header:x-debug", "header:x-api-key"]});
    let settings = merged(chat(named), json!({"mode": "observe"}));
    let sordino = Sordino::with(upstream.address, settings.clone());
    let socket = sordino.control_socket();
    let recorder = std::thread::spawn(move || {
        cli(&["record", "--control-socket", &socket, "--count", "1"], "")
    });
    sordino.logged("recording");
    sordino.call(get(
        &format!("{CHAT}?ignore_throttled=true&u=1"),
        "x-debug: on\r\nx-api-key: hunter2\r\n",
    ));
    let traffic = recorder.join().unwrap().exits(0).stdout;
    assert!(traffic.contains("x-api-key") && !traffic.contains("hunter2"), "{traffic}");

    upstream.take();
    let (config, url) =
        (file(config(settings).to_string()), format!("http://{}", upstream.address));
    let report = cli(&["replay", "--json", "-c", &config, "--against", &url, "-"], traffic).json();
    assert_eq!([&report["warnings_before"], &report["warnings_after"]], [1, 0]);
    assert_eq!(report["variants"][0]["dropped"]["header:x-debug"], 1);
    let sent = upstream.take();
    let forms: std::collections::BTreeSet<_> =
        sent.iter().map(|it| (it.target(), it.header("x-debug"))).collect();
    let original = format!("{CHAT}?ignore_throttled=true");
    assert_eq!(forms, [(CHAT, None), (&*original, Some("on"))].into());
}

#[test]
fn suggest_gives_traffic_with_no_variant_a_route_and_the_fields_to_choose_from() {
    let body = |number: usize| {
        let mut body = json!({"rows": [{"x": number, "extra": 1}]});
        if number.is_multiple_of(2) {
            body["scale"] = 1.5.into();
        }
        format!("{}\n", json!({"path": "/invocations", "body": body.to_string()}))
    };
    let suggested = cli(&["suggest", "-"], (0..40).map(body).collect::<String>()).exits(0).stdout;
    for part in ["paths: [/invocations]", "drop: []", "rows.*.extra", "scale: VALUE", "in 20 of 40"]
    {
        assert!(suggested.contains(part), "{part}: {suggested}");
    }
    cli(&["check", "-c", &file(suggested)], "").exits(0);
}
