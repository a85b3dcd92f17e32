//! Protobuf and ProtoJSON: schemas, verdicts, framing, and each protocol's form of an error.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::BodyExt;
use prost::Message as _;
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde_json::{Value, json};

use crate::support::*;

const SCHEMA: &str = "tests/cases/ads/v1/adload.proto";
const METHOD: &str = "/ads.v1.AdLoad/Decide";
const TWIRP: &str = "content-type: application/protobuf\r\n";
const PRIOR: &str = "alpha: 1 beta: 1";

fn pool() -> DescriptorPool {
    let mut compiler = protox::Compiler::new(["tests/cases"]).unwrap();
    compiler.open_file(SCHEMA).unwrap().descriptor_pool()
}

/// A request from protobuf's text format.
fn wire(text: &str) -> Vec<u8> {
    let kind = pool().get_message_by_name("ads.v1.Request").unwrap();
    DynamicMessage::parse_text_format(kind, text).unwrap().encode_to_vec()
}

fn filled(variant: &str) -> Vec<u8> {
    let entries = format!("posteriors {{ {PRIOR} }} posteriors {{ action: POD_1 {PRIOR} }}");
    wire(&format!("policy_variant: {variant} learned_state {{ {entries} }}"))
}

fn route(changes: Value) -> Value {
    let keys = json!({
        "protobuf": {"file": Path::new(SCHEMA).canonicalize().unwrap(), "method": "ads.v1.AdLoad/Decide"},
        "fields": {"posteriors": "learned_state.posteriors"},
        "actions": ["NO_AD", "POD_1"],
        "variants": {
            "FIXED_*": {"policy": "fixed", "treatment": "fill"},
            "HOLDOUT": {"policy": "fixed", "treatment": "strip"},
            "THOMPSON": {"policy": "learned", "treatment": "fill"},
            "STRICT": {"policy": "learned", "treatment": "reject"},
        },
    });
    json!({"routes": {"rpc": merged(keys, changes)}})
}

fn run(command: &[&str], changes: Value, stdin: impl AsRef<[u8]>) -> Ran {
    cli(&[command, &["-c", &file(config(route(changes)).to_string())]].concat(), stdin)
}

/// The verdict, and the bytes that the service gets.
fn explain(changes: Value, body: &[u8]) -> (Value, Vec<u8>) {
    let found = run(&["explain", "--json", "-H", "content-type:application/proto"], changes, body);
    let found = found.exits(0).json();
    let forwarded = found["body_base64"].as_str().map(|it| BASE64_STANDARD.decode(it).unwrap());
    (found, forwarded.unwrap_or_default())
}

fn framed(flag: u8, message: &[u8]) -> Vec<u8> {
    [&[flag][..], &(message.len() as u32).to_be_bytes(), message].concat()
}

#[test]
fn each_treatment_works_on_the_wire_and_defaults_follow_from_the_schema() {
    let real = "learned_state { posteriors { alpha: 3 } }";
    let completed = format!(
        "learned_state {{ posteriors {{ alpha: 3 }} posteriors {{ action: POD_1 {PRIOR} }} }}"
    );
    for (text, verdict, forwarded) in [
        (String::new(), ["FIXED_V1", "absent", "fill"], Some(filled("FIXED_V1"))),
        (
            "policy_variant: FIXED_V2 learned_state {}".into(),
            ["FIXED_V2", "absent", "fill"],
            Some(filled("FIXED_V2")),
        ),
        (
            format!("policy_variant: THOMPSON {real}"),
            ["THOMPSON", "partial", "fill"],
            Some(wire(&format!("policy_variant: THOMPSON {completed}"))),
        ),
        (
            format!("policy_variant: HOLDOUT {real}"),
            ["HOLDOUT", "partial", "strip"],
            Some(wire("policy_variant: HOLDOUT learned_state {}")),
        ),
        (
            format!("policy_variant: STRICT {real}"),
            ["STRICT", "partial", "reject"],
            Some(Vec::new()),
        ),
        (format!("policy_variant: STRICT {completed}"), ["STRICT", "complete", "annotate"], None),
        (r#"state_key: "k""#.into(), ["FIXED_V1", "malformed", "annotate"], None),
        ("policy_variant: 77".into(), ["77", "absent", "annotate"], None),
    ] {
        let (found, bytes) = explain(json!({}), &wire(&text));
        assert_eq!(
            json!([found["variant"], found["posteriors"], found["treatment"]]),
            json!(verdict),
            "{text}"
        );
        assert_eq!(bytes, forwarded.unwrap_or(wire(&text)), "{text}");
    }
}

#[test]
fn a_wrong_wire_type_is_an_unknown_field_and_what_does_not_parse_is_uninspected() {
    let (wrong_type, group) = (b"\x0a\x01x", b"\xfb\x01\x08\x03\xfc\x01");
    let kept = [&wrong_type[..], group].concat();
    assert_eq!(explain(json!({}), &kept).1, [kept, filled("FIXED_V1")].concat());
    let (whole, deep) = (filled("THOMPSON"), [b"\x7b".repeat(200), b"\x7c".repeat(200)].concat());
    for body in [&whole[..whole.len() - 1], b"\x00", b"\x0f", b"\x7c", b"\x7b", &deep] {
        let (found, forwarded) = explain(json!({}), body);
        assert_eq!((&found["reason"], &forwarded[..]), (&json!("invalid_protobuf"), body));
    }
}

#[test]
fn a_map_a_wrapper_and_a_batch_are_read_in_both_formats() {
    let keys = json!({
        "each": "items", "actions": [-1, 2], "prior": 0.5, "variants": {"m": {"policy": "fixed", "treatment": "fill"}},
        "fields": {"posteriors": "weights", "variant": ["model", "$.model"]},
    });
    let mut config = config(route(keys));
    config["routes"]["rpc"]["variants"].as_object_mut().unwrap().retain(|name, _| name == "m");
    let config = file(config.to_string());
    let entry = |key: i32| format!("weights {{ key: {key} value: 0.5 }}");
    let (model, other) = (r#"model { value: "m" }"#, r#"items { model { value: "x" } }"#);
    let body = wire(&format!("{model} items {{ {} }} {other}", entry(2)));
    let found = cli(
        &["explain", "--json", "-c", &config, "-H", "content-type:application/x-protobuf"],
        body,
    )
    .json();
    let items = json!([{"weights": {"2": 0.5, "-1": 0.5}}, {"model": "x"}]);
    let expected = json!({"model": "m", "items": items});
    assert_eq!(serde_json::from_str::<Value>(found["body"].as_str().unwrap()).unwrap(), expected);

    let body = json!({"model": "m", "items": [{"weights": {"2": 0.5}}, {"model": "x"}]});
    let found =
        cli(&["explain", "--json", "-c", &config, "--path", METHOD], body.to_string()).json();
    assert_eq!(found["body"], expected.to_string());
}

#[test]
fn protojson_has_either_spelling_enums_by_name_or_number_and_omitted_defaults() {
    let added = r#"{"action":"POD_1","alpha":1,"beta":1}"#;
    for (body, state, edited) in [
        (
            r#"{"policyVariant":2,"learnedState":{"posteriors":[{"alpha":3},{"action":1}]}}"#,
            "complete",
            None,
        ),
        (
            r#"{"policy_variant":"THOMPSON","learnedState":{"posteriors":[{"action":"NO_AD"}]}}"#,
            "partial",
            Some(("}]", format!("}},{added}]"))),
        ),
        (
            r#"{"learnedState":{}}"#,
            "absent",
            Some((
                "{}",
                format!(r#"{{"posteriors":[{{"action":"NO_AD","alpha":1,"beta":1}},{added}]}}"#),
            )),
        ),
        (r#"{"stateKey":"k"}"#, "malformed", None),
    ] {
        let found = run(&["explain", "--json", "--path", METHOD], json!({}), body).exits(0).json();
        let expected = edited.map_or(body.into(), |(old, new)| body.replace(old, &new));
        assert_eq!((&found["posteriors"], &found["body"]), (&json!(state), &json!(expected)));
    }
}

#[test]
fn a_grpc_message_is_filled_plain_or_gzipped_and_any_other_body_passes_unchanged() {
    let echo = Http2Server::start(async |request| {
        Ok(http::Response::new(Http2Client::full(request.collect().await.unwrap().to_bytes())))
    });
    let sordino = Sordino::with(echo.address, route(json!({})));
    let client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    let arrives = |encoding: &str, body: Vec<u8>| {
        let request = grpc_request(METHOD).header("grpc-encoding", encoding);
        RUNTIME.block_on(client.call(request.body(Http2Client::full(body)).unwrap()))
    };
    let (message, edited) = (wire("policy_variant: FIXED_V2"), filled("FIXED_V2"));
    assert_eq!(arrives("gzip", framed(0, &message)).body, framed(0, &edited));
    let packed = arrives("gzip", framed(1, &gzip(&message))).body;
    let mut unpacked = Vec::new();
    std::io::Read::read_to_end(&mut flate2::read::GzDecoder::new(&packed[5..]), &mut unpacked)
        .unwrap();
    assert_eq!((framed(1, &packed[5..]), unpacked), (packed.to_vec(), edited));

    for (reason, encoding, body) in [
        ("encoding", "snappy", framed(1, &message)),
        ("invalid_protobuf", "identity", framed(0, &message).repeat(2)),
        ("too_large", "gzip", framed(1, &gzip(vec![8; 2 << 20]))),
        ("empty_body", "identity", Vec::new()),
    ] {
        assert_eq!(arrives(encoding, body.clone()).body, body);
        assert_eq!(sordino.metric("uninspected_total", &[&format!("reason={reason}")]), 1);
    }
    assert_eq!(arrives("identity", framed(0, &wire("policy_variant: STRICT"))).grpc_status(), 3);
}

#[test]
fn twirp_and_connect_get_errors_in_their_own_form() {
    let upstream = Upstream::hanging_up();
    let sordino = Sordino::with(upstream.address, route(json!({})));
    let (strict, twirp_path) = (wire("policy_variant: STRICT"), format!("/twirp{METHOD}"));
    let as_json = br#"{"policyVariant":"STRICT"}"#;
    for (path, headers, body, status, code, key) in [
        (&*twirp_path, TWIRP, &strict[..], 400, "invalid_argument", "msg"),
        (&twirp_path, "", as_json, 400, "invalid_argument", "msg"),
        (&twirp_path, TWIRP, b"", 503, "unavailable", "msg"),
        ("/twirp/ads.v1.AdLoad/Other", TWIRP, b"", 503, "unavailable", "msg"),
        (
            METHOD,
            "content-type: application/proto\r\n",
            &strict,
            400,
            "invalid_argument",
            "message",
        ),
        (METHOD, "", b"{}", 503, "unavailable", "message"),
    ] {
        let response = sordino.call(post_to(path, headers, body));
        assert_eq!(
            (response.status(), response.header("content-type")),
            (status, Some("application/json"))
        );
        assert!(
            response.json()["code"] == code && response.json()[key].is_string(),
            "{response:?}"
        );
    }
    let meta = sordino.call(post_to(&twirp_path, TWIRP, strict)).json()["meta"].take();
    assert_eq!(
        meta,
        json!({"origin": "sordino", "posteriors": "absent", "missing": "NO_AD,POD_1"})
    );
    assert_eq!(sordino.decide(FIXED).header("content-type"), Some("application/problem+json"));
}

#[test]
fn check_proves_each_key_against_the_schema_and_names_the_near_miss() {
    let source = |text: &str| json!({"protobuf": {"file": null, "source": text}});
    for (changes, expected) in [
        (
            json!({"fields": {"variant": "policy_varient"}}),
            "not a field of ads.v1.Request; did you mean `policy_variant`?",
        ),
        (json!({"fields": {"segment": "segment_id"}}), "`segment_id` is not a field"),
        (json!({"fields": {"variant": "weights"}}), "must be a single string, integer or enum"),
        (json!({"fields": {"posteriors": "state_key"}}), "must be a map or a repeated message"),
        (json!({"fields": {"posteriors": "items.weights"}}), "name it in `each`"),
        (json!({"each": "learned_state"}), "is not a repeated message"),
        (json!({"action_key": "acton"}), "did you mean `action`?"),
        (json!({"actions": ["no_ad"]}), "not a value of ads.v1.Action; did you mean `NO_AD`?"),
        (json!({"actions": [1]}), "write its name, `POD_1`"),
        (json!({"fields": {"posteriors": "weights"}}), "`NO_AD` is not an integer"),
        (json!({"variants": {"THOMSON": {"policy": "learned"}}}), "did you mean `THOMPSON`?"),
        (json!({"variants": {"fixed_*": {"policy": "fixed"}}}), "did you mean `FIXED_*`?"),
        (json!({"prior": {"alfa": 1}}), "`alfa` is not a field of ads.v1.Posterior"),
        (json!({"prior": {"alpha": "many"}}), "does not fit ads.v1.Posterior"),
        (
            json!({"protobuf": {"method": "ads.v1.AdLoad/Decid"}}),
            "did you mean `ads.v1.AdLoad/Decide`?",
        ),
        (json!({"protobuf": {"method": "ads.v1.AdLoad/Follow"}}), "streams its requests"),
        (json!({"protobuf": {"file": "absent.proto"}}), "absent.proto: No such file"),
        (
            json!({"protobuf": {"file": Path::new("Cargo.toml").canonicalize().unwrap()}}),
            "is not a descriptor set",
        ),
        (json!({"protobuf": {"source": "x"}}), "needs either `file` or `source`"),
        (source("syntax = \"proto3\";\nmessage A { int32 a = 1 }"), "source:2:25: expected"),
        (
            source("syntax = \"proto3\";\n\nmessage A { B b = 1; }"),
            "source:3:13: name 'B' is not defined",
        ),
        (
            source("syntax = \"proto3\";\nimport \"b.proto\";"),
            "source:2:1: import 'b.proto' not found",
        ),
    ] {
        run(&["check"], changes, "").exits(2).says(expected);
    }
    run(&["check"], json!({}), "").exits(0).says("is valid.").says("/twirp/ads.v1.AdLoad/Decide");
}

#[test]
fn inherited_rules_that_the_schema_cannot_match_are_warnings() {
    let short = json!({"policy": "learned", "actions": ["no_ad"]});
    let mut config =
        merged(config(route(json!({}))), json!({"decision": {"variants": {"short": short}}}));
    config["routes"]["rpc"].as_object_mut().unwrap().remove("variants");
    let ran = cli(&["check", "-c", &file(config.to_string())], "").exits(0);
    ran.says("as routes.rpc inherits it: `fixed_*` matches no value")
        .says("is ignored in favour of the route's own actions");
}

#[test]
fn a_descriptor_set_works_and_a_changed_schema_is_reloaded() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let directory = sordino.config_path.parent().unwrap();
    let forwarded = || {
        sordino.call(post_to(METHOD, TWIRP, ""));
        upstream.one().body
    };
    sordino.reload(route(json!({"protobuf": {"file": "set.pb"}})));
    assert!(sordino.logged("reload_failed")["problems"][0].to_string().contains("set.pb"));
    std::fs::write(directory.join("set.pb"), pool().encode_to_vec()).unwrap();
    until("the file that was lacking is noticed", || forwarded() == filled("FIXED_V1"));

    std::fs::create_dir_all(directory.join("ads/v1")).unwrap();
    let save = |name: &str, from: &str, to: &str| {
        let text = std::fs::read_to_string(format!("tests/cases/ads/v1/{name}")).unwrap();
        let as_windows_does = format!("\u{feff}{}", text.replace(from, to).replace('\n', "\r\n"));
        std::fs::write(directory.join("ads/v1").join(name), as_windows_does).unwrap();
    };
    ["adload.proto", "state.proto"].iter().for_each(|name| save(name, "", ""));
    sordino.reload(route(json!({"protobuf": {"file": "ads/v1/adload.proto"}})));
    until("the text is in force", || sordino.metric("config_last_reload_successful", &[]) == 1);
    save("state.proto", "posteriors = 1", "posteriors = 2");
    until("a changed import is noticed", || forwarded().get(2) == Some(&0x12));
}

#[test]
fn explain_shows_a_binary_body_and_its_edit_as_text() {
    let body =
        [wire("policy_variant: THOMPSON learned_state { posteriors { alpha: 3 } }"), vec![0x78, 5]]
            .concat();
    let ran = run(&["explain", "-H", "content-type:application/grpc"], json!({}), framed(0, &body))
        .exits(0);
    ran.says("Route rpc")
        .says("\n  policy_variant: THOMPSON\n")
        .says("\n+     action: POD_1\n")
        .says("\n  15: 5\n");
}
