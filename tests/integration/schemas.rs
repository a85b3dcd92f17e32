//! Protobuf schemas and messages at the edges of what the format allows.

use prost::Message;
use prost_reflect::prost_types::{FileDescriptorProto, FileDescriptorSet};
use serde_json::{Value, json};

use crate::support::*;

fn route(syntax: &str, messages: &str, more: Value) -> Value {
    let source =
        format!(r#"syntax = "{syntax}"; {messages} service S {{ rpc M(R) returns (R); }}"#);
    let rules = json!({"f": {"policy": "learned", "treatment": "fill"}, "strict": {"policy": "learned", "treatment": "reject"}});
    let route = json!({"protobuf": {"method": "S/M", "source": source}, "prior": {"alpha": 1}, "variants": rules});
    merged(route, merged(json!({"fields": {"variant": "v"}}), more))
}

fn run(command: &[&str], route: &Value, body: impl AsRef<[u8]>) -> Ran {
    let config =
        file(json!({"upstream": {"url": "http://127.0.0.1:1"}, "decision": route}).to_string());
    cli(&[command, &["-c", &config]].concat(), body)
}

#[track_caller]
fn of_json(route: &Value, body: &str) -> Value {
    run(&["explain", "--json"], route, body).exits(0).json()
}

#[track_caller]
fn of_wire(route: &Value, body: &[u8]) -> Value {
    run(&["explain", "--json", "-H", "content-type:application/proto"], route, body).exits(0).json()
}

#[test]
fn no_schema_ends_a_running_proxy() {
    let edition = FileDescriptorProto {
        name: Some("a.proto".into()),
        syntax: Some("editions".into()),
        ..Default::default()
    };
    let set = file(FileDescriptorSet { file: vec![edition] }.encode_to_vec());
    let link = |number: usize| FileDescriptorProto {
        name: Some(number.to_string()),
        dependency: vec![(number + 1).to_string()],
        ..Default::default()
    };
    let chain = file(FileDescriptorSet { file: (0..50_000).map(link).collect() }.encode_to_vec());
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    for (schema, cause) in [
        (json!({"file": &*set}), "a.proto uses protobuf editions"),
        (json!({"source": "// A.\nedition = \"2023\";"}), "in proto3, with the same numbers"),
        (json!({"source": "message A { ".repeat(50_000)}), "nested more than"),
        (json!({"file": &*chain}), "imports deep"),
    ] {
        sordino.reload(
            json!({"routes": {"r": {"protobuf": merged(json!({"method": "S/M"}), schema)}}}),
        );
        sordino.logged_where(|line| line["problems"].to_string().contains(cause));
        assert_eq!(sordino.decide(FIXED).status(), 200);
    }
}

#[test]
fn fill_creates_no_proto2_message_that_lacks_a_required_field() {
    let messages = "message In { required int32 must = 1; }
        message E { optional double alpha = 1; repeated In all = 2; map<string, In> named = 3; }
        message C { required string id = 1; map<string, E> p = 2; optional string d = 3; }
        message R { optional string v = 1; optional C c = 2; }";
    let keys = json!({"fields": {"posteriors": "c.p"}, "actions": ["a"], "defaults": {"c.d": "x"}});
    let route = route("proto2", messages, keys);
    let verdict = of_wire(&route, b"\x0a\x01f");
    assert_eq!(
        [&verdict["posteriors"], &verdict["treatment"], &verdict["body_base64"]],
        ["absent", "annotate", "CgFm"]
    );
    assert_eq!(of_json(&route, r#"{"v":"f","c":null}"#)["body"], r#"{"v":"f","c":null}"#);
    assert_eq!(of_wire(&route, b"\x0a\x01f\x12\x02\x0a\x00")["treatment"], "fill");
    for inside in [json!({"all": [{}]}), json!({"named": {"a": {}}})] {
        run(&["check"], &merged(route.clone(), json!({"prior": inside})), "")
            .exits(2)
            .says("required field `must`");
    }
}

#[test]
fn protojson_actions_are_written_and_read_as_its_parsers_do() {
    let listed = |kind| {
        let messages = format!(
            "message E {{ {kind} action = 1; double alpha = 2; }} message R {{ string v = 1; repeated E posteriors = 2; }}"
        );
        route("proto3", &messages, json!({"actions": [10]}))
    };
    for (kind, written) in [("string", r#""10""#), ("int64", r#""10""#), ("int32", "10")] {
        let body = format!(r#"{{"v":"f","posteriors":[{{"action":{written},"alpha":1}}]}}"#);
        assert_eq!(of_json(&listed(kind), r#"{"v":"f"}"#)["body"], body);
    }
    let mapped =
        "message E { double alpha = 2; } message R { string v = 1; map<int32, E> posteriors = 2; }";
    let mapped = route("proto3", mapped, json!({"actions": [1]}));
    for (action, state) in [
        ("10.0", "complete"),
        ("1e1", "complete"),
        (r#""1e1""#, "complete"),
        (r#""1_0""#, "malformed"),
    ] {
        let body = format!(r#"{{"v":"f","posteriors":[{{"action":{action},"alpha":7}}]}}"#);
        let verdict = of_json(&listed("int32"), &body);
        assert_eq!([&verdict["posteriors"], &verdict["body"]], [state, &body]);
    }
    assert_eq!(
        of_json(&mapped, r#"{"v":"f","posteriors":{"01":{"alpha":7}}}"#)["posteriors"],
        "complete"
    );
}

#[test]
fn an_unknown_number_of_a_closed_enum_and_a_null_value_in_a_oneof_are_left_unedited() {
    let closed =
        "enum A { A0 = 0; A1 = 1; } message E { optional A action = 1; optional double alpha = 2; }
        message R { optional string v = 1; repeated E posteriors = 2; }";
    let closed = route("proto2", closed, json!({"actions": ["A0", "A1"]}));
    assert_eq!(of_wire(&closed, b"\x0a\x01f\x12\x02\x08\x09")["treatment"], "annotate");
    assert_eq!(of_wire(&closed, b"\x0a\x01f\x12\x02\x08\x01")["treatment"], "fill");

    let choice = r#"import "google/protobuf/struct.proto"; message E { double alpha = 2; } message C { map<string, E> p = 1; }
        message R { string v = 1; oneof state { C c = 2; google.protobuf.NullValue none = 3; int32 other = 4; } }"#;
    let choice =
        route("proto3", choice, json!({"actions": ["a"], "fields": {"posteriors": "c.p"}}));
    assert_eq!(of_json(&choice, r#"{"v":"f","none":null}"#)["treatment"], "annotate");
    assert_eq!(of_json(&choice, r#"{"v":"f","other":null}"#)["treatment"], "fill");
}

#[test]
fn a_candidates_number_is_written_as_the_entry_needs_it() {
    let messages = "message E { double alpha = 1; } message R { string v = 1; repeated sint64 c = 2; map<sint64, E> posteriors = 3; }";
    let route = route("proto3", messages, json!({"fields": {"candidates": "c"}}));
    let filled = |verdict: Value| {
        verdict["body"].as_str().unwrap().parse::<Value>().unwrap()["posteriors"].take()
    };
    let keys = |verdict| {
        filled(verdict)
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!(
        keys(of_wire(&route, b"\x0a\x01f\x12\x03\x01\xd8\x04\x10\x00")),
        ["-1", "300", "0"].map(String::from).into()
    );
    assert_eq!(
        keys(of_json(&route, r#"{"v":"f","c":["-01",3e2,300]}"#)),
        ["-1", "300"].map(String::from).into()
    );
}

#[test]
fn twirps_json_under_any_prefix_gets_twirps_errors() {
    let messages = "message E { double alpha = 2; } message R { string v = 1; map<string, E> posteriors = 2; }";
    let route = route("proto3", messages, json!({"actions": ["a"], "paths": ["/rpc/S/M", "/S/M"]}));
    let upstream = Upstream::start();
    let sordino =
        Sordino::with(upstream.address, json!({"decision": null, "routes": {"r": route}}));
    for (path, headers, key) in [
        ("/rpc/S/M", "", "msg"),
        ("/rpc/S/M", "connect-protocol-version: 1\r\n", "message"),
        ("/S/M", "", "message"),
    ] {
        let request = post_to(
            path,
            &format!("content-type: application/json\r\n{headers}"),
            r#"{"v":"strict"}"#,
        );
        assert!(sordino.call(request).json()[key].is_string(), "{path} {headers}");
    }
}
