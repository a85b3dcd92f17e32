//! `record` against a running proxy.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::support::*;

fn no_route() -> Value {
    json!({"decision": null})
}

/// Runs `record` while `send` makes requests.
fn record(sordino: &Sordino, flags: &[&str], send: impl FnOnce()) -> (Vec<Value>, Ran) {
    let socket = sordino.control_socket();
    let ran = std::thread::scope(|scope| {
        let recorder =
            scope.spawn(|| cli(&[&["record", "--control-socket", &socket], flags].concat(), ""));
        sordino.logged("recording");
        send();
        recorder.join().unwrap()
    });
    (ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect(), ran)
}

fn binary(record: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(record["body_base64"].as_str().unwrap()).unwrap()
}

#[test]
fn it_takes_decision_requests_as_they_were_sent_with_only_the_named_headers() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    sordino.decide(LOST);
    let headers = "content-type: application/json\r\nauthorization: secret\r\nx-app: tv\r\n";
    let flags =
        ["--count", "3", "--per-variant", "2", "--keep-header", "X-App", "--keep-query", "a"];
    let (records, ran) = record(&sordino, &flags, || {
        sordino.call(post_to("/other", "", "{}"));
        sordino.call(post_to("/v1/decide?a=1", headers, FIXED));
        sordino.decide_all([FIXED, FIXED]);
        sordino.call(post("content-encoding: gzip\r\n", gzip(PARTIAL)));
    });
    let first = json!({
        "path": "/v1/decide?a=1",
        "content_type": "application/json",
        "headers": {"x-app": "tv"},
        "body": FIXED,
    });
    assert_eq!((records.len(), &records[0]), (3, &first));
    assert_eq!(binary(&records[2]), gzip(PARTIAL));
    assert_eq!(upstream.take()[2].text(), FILLED);
    let ran = ran.exits(0).says("3 requests: 2 fixed_v1, 1 thompson_v1").says("1 were past");

    let report = cli(&["replay", "--json", "-c", "tests/cases/config.yaml", "-"], ran.stdout);
    assert_eq!(report.exits(0).json()["anomalies"], json!({"partial_posteriors": 1}));
    let mode = std::fs::metadata(sordino.control_socket()).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn with_no_route_it_takes_json_and_protobuf_that_arrive_whole_and_are_not_too_large() {
    let upstream = Upstream::start();
    let limits = json!({"limits": {"max_body_bytes": 1024}});
    let sordino = Sordino::with(upstream.address, merged(no_route(), limits));
    let chunked = "POST /a HTTP/1.1\r\nhost: x\r\ntransfer-encoding: chunked\r\n\r\n1\r\n{\r\n";
    let (records, ran) = record(&sordino, &["--count", "2", "--path", "/{any}"], || {
        sordino.call(GET);
        sordino.call(format!("{chunked}broken\r\n"));
        assert_eq!(sordino.call(post_to("/large", "", padded(2000))).status(), 200);
        let form = "content-type: application/x-www-form-urlencoded\r\n";
        sordino.call(post_to("/login", form, "user=ann&pin=1234"));
        sordino.call(post_to("/empty", "", ""));
        sordino.call(format!("{chunked}1\r\n}}\r\n0\r\n\r\n"));
        sordino.call(post_to("/b", "content-type: application/protobuf\r\n", "\n\tninebytes"));
    });
    let seen: Vec<_> = records.iter().map(|it| json!([it["path"], it["body"]])).collect();
    assert_eq!(seen, [json!(["/a", "{}"]), json!(["/b", "\n\tninebytes"])]);
    let ran = ran.exits(0).says("1 were too large").says("2 were neither JSON nor protobuf");
    ran.says("1 could not be read in full");
}

fn json_body(record: &Value) -> Value {
    serde_json::from_str(record["body"].as_str().unwrap()).unwrap()
}

#[test]
fn by_default_no_secret_is_written_and_no_field_that_a_route_reads_is_touched() {
    let upstream = Upstream::start();
    let fields = json!({"variant": "query:v", "request_id": "auth.token"});
    let sordino = Sordino::with(upstream.address, json!({"decision": {"fields": fields}}));
    let sent = json!({
        "auth": {"token": "r-17", "Access-Token": "SECRET"},
        "posteriors": {"token": {"alpha": 1}},
        "deep": [{"user": {"apiKey": "SECRET", "password_hash": ["SECRET"], "name": "ann"}}],
        "credentials": {"user": "SECRET", "SECRET@example.com": true},
        "inner": r#"{"client_secret":"SECRET","kept":1}"#,
        "max_tokens": 5,
    });
    let (records, ran) = record(&sordino, &["--count", "2"], || {
        sordino.decide(r#"{"api_key":"SECRET","#);
        sordino.call(post_to("/v1/decide?api_key=SECRET&v=fixed_v1&SECRET", "", sent.to_string()));
        sordino.decide("not JSON");
    });
    assert!(!format!("{}{}", ran.stdout, ran.stderr).contains("SECRET"), "{ran:?}");
    assert_eq!([&records[0]["path"], &records[1]["body"]], ["/v1/decide?v=fixed_v1", "not JSON"]);
    let got = json_body(&records[0]);
    for kept in ["/auth/token", "/posteriors", "/deep/0/user/name", "/max_tokens"] {
        assert_eq!(got.pointer(kept), sent.pointer(kept));
    }
    assert!(got["inner"].as_str().unwrap().ends_with(r#"","kept":1}"#));
    let ran = ran.exits(0).says("Redacted: `auth`, `credentials`, `deep.user.apiKey`");
    let ran = ran.says("Dropped from the query: `(no name)`, `api_key`");
    ran.says("1 could not be redacted").says("1 could not be read in full");
}

#[test]
fn secrets_are_found_by_their_form_and_each_record_says_where_it_has_stand_ins() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let sent = json!({
        "variant": "fixed_v1",
        "headers": [
            {"value": "SECRET", "name": "Authorization"},
            {"name": "Accept", "value": "text/html"},
        ],
        "inputs": [{"name": "api_token", "shape": [1], "datatype": "BYTES", "data": ["SECRET"]}],
        "page": "https://ann:SECRET@shop/cart?access_token=SECRET&page=2",
        "id": "eyJSECRET.SECRET.SECRET",
        "auth": "SECRET", "tokens": ["SECRET"], "otp": "SECRET", "session_id": "SECRET",
        "contact": "SECRET@example.com",
        "card": 4_111_111_111_111_111_u64,
        "geo": {"lat": 47.6062, "lon": -122.3321},
    });
    let (records, ran) = record(&sordino, &["--count", "2"], || {
        sordino.decide(r#"{"note":"SECRET@example.com","#);
        sordino.decide_all([&sent.to_string(), FIXED]);
    });
    for secret in ["SECRET", "4111111111111111", "47.6062", "122.3321"] {
        assert!(!format!("{}{}", ran.stdout, ran.stderr).contains(secret), "{ran:?}");
    }
    let got = json_body(&records[0]);
    for kept in ["/variant", "/headers/0/name", "/headers/1", "/inputs/0/name", "/inputs/0/shape"] {
        assert_eq!(got.pointer(kept), sent.pointer(kept));
    }
    assert!(got["page"].as_str().unwrap().ends_with("&page=2"));
    let places = "auth card contact geo.lat geo.lon headers.value id inputs.data otp page \
                  session_id tokens";
    assert_eq!(records[0]["redacted"], Value::from_iter(places.split(' ')));
    assert_eq!(records[1].get("redacted"), None);
    let ran = ran.exits(0).says("1 could not be redacted");
    let report = cli(&["replay", "--json", "-c", "tests/cases/config.yaml", "-"], ran.stdout);
    assert_eq!(report.exits(0).json()["bad_records"], 0);
}

#[test]
fn with_no_route_only_the_common_paths_are_written_though_a_rare_one_comes_first() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, no_route());
    let token = "5f3a9c2e7b1d5f3a9c2e7b1d";
    let (records, ran) = record(&sordino, &["--count", "47"], || {
        sordino.call(post_to("/login", "", r#"{"user":"SECRET"}"#));
        sordino.call(post_to("/reset/SECRET", "", "{}"));
        sordino.call(post_to("/pay", "", r#"{"holder":"SECRET"}"#));
        for user in 0..47 {
            sordino.call(post_to(&format!("/users/{user}/{token}"), "", FIXED));
        }
    });
    let shown = format!("{}{}", ran.stdout, ran.stderr);
    assert!(!shown.contains("SECRET") && !shown.contains(token), "{ran:?}");
    assert!(records[46]["path"].as_str().unwrap().starts_with("/users/46/"));
    ran.exits(0).says("47 requests: 47 /users/{id}/{id2}").says("3 were to other paths");
}

#[test]
fn with_no_route_and_few_requests_the_shares_at_the_end_decide() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, no_route());
    let mut socket = UnixStream::connect(sordino.control_socket()).unwrap();
    let order = json!({"duration": {"secs": 600, "nanos": 0}, "keep_headers": [], "redact": []});
    writeln!(socket, "{order}").unwrap();
    sordino.logged("recording");
    sordino.call(post_to("/login", "", "{}"));
    sordino.decide_all([FIXED; 10]);
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let last = BufReader::new(socket).lines().last().unwrap().unwrap();
    let summary = serde_json::from_str::<Value>(&last).unwrap()["end"].take();
    assert_eq!(summary["groups"], json!({"/v1/decide": 10}));
    assert_eq!(summary["other_paths"], 1);
}

#[test]
fn a_stand_in_keeps_its_format_and_is_the_same_only_for_the_same_value_in_the_same_recording() {
    let upstream = Upstream::start();
    let ids = ["3f2b8c1e-9d4a-4e7b-a1c5-0b6d2f8e7a93", "3f2b8c1e-9d4a-4e7b-a1c5-0b6d2f8e7a94"];
    let [first, second] = [(); 2].map(|()| {
        let sordino = Sordino::before(upstream.address);
        let (records, ran) = record(&sordino, &["--count", "3", "--redact", "user_id"], || {
            sordino.decide_all(
                [0, 1, 0]
                    .map(|at| json!({"user_id": ids[at], "session": {"userId": 1}}).to_string()),
            );
        });
        ran.exits(0).says("Kept in clear: `session.userId`");
        records
            .iter()
            .map(|it| json_body(it)["user_id"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    });
    assert!(first[0] == first[2] && first[0] != first[1] && first[0] != second[0]);
    let shape = |id: &str| (id.replace(|it: char| it.is_ascii_hexdigit(), "x"), id.as_bytes()[14]);
    assert!(first.iter().all(|it| shape(it) == shape(ids[0]) && it[..8] != ids[0][..8]));
}

#[test]
fn a_redacted_value_appears_nowhere_and_what_cannot_be_redacted_is_left_out() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, no_route());
    let body = r#"{"session":{"user_id":"SECRET", "user_\u0069d":["SECRET"]},"n":1.10,"session":[{"userId":77777}],"session.user_id":"77777"}"#;
    let places = ["--redact", "session.user_id", "--redact", "query:u", "--redact", "sesion.ip"];
    let (records, ran) = record(
        &sordino,
        &[&["--count", "2", "--path", "/a", "--path", "/v1/decide"], &places[..]].concat(),
        || {
            for (headers, body) in [
                ("", &body[..30]),
                ("", "session.user_id=SECRET"),
                ("", r#"{"session":"{\"user_id\":\"SECRET\"}"}"#),
                ("", r#"{} {"session":{"user_id":"SECRET"}}"#),
                ("content-encoding: br\r\n", body),
                ("content-type: application/protobuf\r\n", "\x0a\x06SECRET"),
            ] {
                sordino.call(post(headers, body));
            }
            sordino.call(post_to("/a?%75=SECRET&b=1&u=SECRET", "", body));
            sordino.call(post("content-encoding: gzip\r\n", gzip(body)));
        },
    );
    let text = records[0]["body"].as_str().unwrap();
    let stand_in = |after: &str, length| &text[text.find(after).unwrap() + after.len()..][..length];
    let (word, number) = (stand_in(r#""user_id":""#, 6), stand_in(r#""userId":"#, 5));
    assert!(word != "SECRET" && number != "77777");
    assert_eq!(records[0]["path"], format!("/a?%75={word}&u={word}"));
    let redacted = body.replace("SECRET", word).replace("77777", number);
    assert_eq!([text, &gunzip(&binary(&records[1]))], [&redacted; 2]);
    assert_eq!(upstream.take()[6].text(), body, "the service still gets the real value");
    ran.exits(0).says("5 could not be redacted").says("No record has `sesion.ip`");
}

#[test]
fn in_a_batch_a_path_holds_in_each_item_and_at_the_root() {
    let upstream = Upstream::start();
    for each in ["all", "$.all"] {
        let sordino = Sordino::with(upstream.address, json!({"decision": {"each": each}}));
        let (records, _) = record(&sordino, &["--count", "1", "--redact", "user"], || {
            sordino.decide(r#"{"user":777,"all":[{"user":777},{"user":777}]}"#);
        });
        let user = json_body(&records[0])["user"].take();
        assert_ne!(user, 777);
        assert_eq!(
            json_body(&records[0]),
            json!({"user": user, "all": [{"user": user}, {"user": user}]})
        );
    }
}

#[test]
fn protobuf_is_redacted_by_its_schema_in_every_occurrence() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, no_route());
    let schema = "examples/decision-service/adload.proto";
    let flags =
        ["--count", "1", "--redact", "segment_id", "--proto", schema, "--path=/twirp/{s}/Decide"];
    let (records, ran) = record(&sordino, &flags, || {
        let body = "\x12\x06SECRET\x1a\x01v\x12\x06SECRET";
        let headers = "content-type: application/protobuf\r\n";
        sordino.call(post_to("/twirp/other.Service/Decide", headers, body));
        sordino.call(post_to("/twirp/ads.v1.AdLoad/Decide", headers, body));
    });
    let recorded = binary(&records[0]);
    assert!(
        matches!(&recorded[..], [0x12, 6, word @ .., 0x1a, 1, b'v'] if word.len() == 6 && word != b"SECRET")
    );
    ran.exits(0).says("1 could not be redacted");
}

#[test]
fn protobufs_secrets_are_found_by_their_names_in_the_schema_and_in_maps() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, no_route());
    let directory = tempfile::tempdir().unwrap();
    let schema = directory.path().join("a.proto");
    let source = "syntax = 'proto3'; package a; service S { rpc M(R) returns (R); }
        message R { string api_key = 1; map<string, string> labels = 2; R next = 3; string kept = 4; }";
    std::fs::write(&schema, source).unwrap();
    let (records, ran) = record(
        &sordino,
        &["--count", "1", "--path=/a.S/M", "--proto", schema.to_str().unwrap()],
        || {
            let body =
                "\x12\x0f\x0a\x05token\x12\x06SECRET\x1a\x08\x0a\x06SECRET\x22\x04KEPT\x48\x01";
            sordino.call(post_to("/a.S/M", "content-type: application/proto\r\n", body));
        },
    );
    let recorded = String::from_utf8(binary(&records[0])).unwrap();
    assert!(recorded.contains("KEPT") && !recorded.contains("SECRET") && recorded.len() == 35);
    ran.exits(0)
        .says("Redacted: `labels.token`, `next.api_key`")
        .says("1 could not be read in full");
}

#[test]
fn a_stalled_reader_holds_up_no_request_and_is_told_what_it_lost() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let mut socket = UnixStream::connect(sordino.control_socket()).unwrap();
    let order = json!({"duration": {"secs": 600, "nanos": 0}, "keep_headers": [], "redact": []});
    writeln!(socket, "{order}").unwrap();
    sordino.logged("recording");
    let second = cli(&["record", "--control-socket", &sordino.control_socket()], "");
    second.exits(1).says("another recording is running");

    sordino.decide_all((0..200).map(|_| padded(100 << 10)));
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    let lines: Vec<_> = BufReader::new(socket).lines().map(Result::unwrap).collect();
    let summary = serde_json::from_str::<Value>(lines.last().unwrap()).unwrap()["end"].take();
    let [taken, lost] = ["taken", "lost"].map(|key| summary[key].as_u64().unwrap());
    assert_eq!((taken, taken + lost), (lines.len() as u64 - 1, 200));
    assert!(taken < 100, "the queue holds 8 MiB, and {taken} were taken");
}

#[test]
fn a_recording_ends_on_time_and_wrong_usage_names_its_cause() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let socket = sordino.control_socket();
    for _ in 0..2 {
        let ran = cli(&["record", "--control-socket", &socket, "--for", "10ms"], "");
        ran.exits(1).says("no request was recorded");
    }
    cli(&["record", "--control-socket", "no/such"], "").exits(1).says("run --control-socket");
    cli(&["record", "--redact", "header:x"], "").exits(2).says("query:NAME");

    let run =
        |path: &str| cli(&["run", "-c", "tests/cases/config.yaml", "--control-socket", path], "");
    run(&socket).exits(2).says("another process listens there");
    run(&file("mine")).exits(2).says("something else is there");
    sordino.stop();
    assert!(!std::path::Path::new(&socket).exists());
}

#[test]
fn the_socket_of_a_killed_proxy_is_replaced() {
    let directory = tempfile::tempdir().unwrap();
    let socket = directory.path().join("control.sock");
    drop(UnixListener::bind(&socket).unwrap());
    let taken = Upstream::start();
    let (socket, listen) = (socket.to_str().unwrap(), taken.address.to_string());
    let flags = ["--control-socket", socket, "--listen", &listen];
    let ran = cli(&[&["run", "-c", "tests/cases/config.yaml"], &flags[..]].concat(), "");
    ran.exits(1).says("the port is already in use");
}
