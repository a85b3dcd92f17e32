//! Reading traffic files, and `replay`.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::support::*;

fn replay(traffic: impl AsRef<[u8]>, more: &[&str]) -> Ran {
    cli(&[&["replay", "--config", "tests/cases/config.yaml", "-"], more].concat(), traffic)
}

fn pretty(body: &str) -> String {
    format!("{:#}", serde_json::from_str::<Value>(body).unwrap())
}

#[test]
fn the_report_has_states_anomalies_and_warnings_for_each_variant() {
    let complete_holdout = FILLED.replace("fixed_v1", "holdout");
    let traffic = [FIXED, FIXED, FIXED, LOST, PARTIAL, &complete_holdout].join("\n");
    let report = replay(&traffic, &["--json"]).exits(0).json();
    let row = |v: &Value| {
        json!([
            v["variant"],
            v["posteriors"],
            v["anomalies"],
            v["warnings_before"],
            v["warnings_after"]
        ])
    };
    let expected = json!([
        ["fixed_v1", {"absent": 3}, {}, 3, 0],
        ["thompson_v1", {"absent": 1, "partial": 1}, {"missing_posteriors": 1, "partial_posteriors": 1}, 2, 2],
        ["holdout", {"complete": 1}, {}, 0, 1],
    ]);
    assert_eq!(report["variants"].as_array().unwrap().iter().map(row).collect::<Value>(), expected);
    replay(&traffic, &["--fail-on-anomaly"]).exits(1).says("writes 5 warnings today, and 3 behind");
    replay(FIXED, &["--fail-on-anomaly"]).exits(0);
}

#[test]
fn every_form_of_a_file_gives_the_same_report() {
    let bodies = [FIXED, LOST, PARTIAL];
    let lines = bodies.join("\n");
    let windows = format!("\u{feff}\r\n{}\r\n\r\n", bodies.join("\r\n\r\n"));
    let expected = replay(&lines, &["--json"]).exits(0).stdout;
    for form in [
        bodies.concat().into_bytes(),
        bodies.map(pretty).join("\n").into(),
        format!("[{}]", bodies.join(",")).into(),
        pretty(&format!("[{}]", bodies.join(","))).into(),
        format!("[{FIXED}]\n\u{feff}[{LOST},{PARTIAL}]").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        gzip(&windows),
        [gzip(FIXED), gzip(format!("\n{LOST}\n{PARTIAL}"))].concat(),
        windows.clone().into(),
    ] {
        assert_eq!(
            replay(&form, &["--json"]).exits(0).stdout,
            expected,
            "{}",
            String::from_utf8_lossy(&form)
        );
    }
    let records = format!(
        "{}\n{}\n{{\"http.body\":{PARTIAL}}}",
        json!({"http": {"body": FIXED}}),
        format_args!("{{\"level\":\"info\",\"http\":{{\"body\":{LOST}}}}}")
    );
    assert_eq!(replay(records, &["--json", "--body-field", "http.body"]).exits(0).stdout, expected);
}

#[test]
fn a_container_log_gives_the_same_report_in_each_form_that_it_is_exported_in() {
    const TIME: &str = "2026-03-04T05:06:07.000000008Z";
    type Line = fn(&str) -> String;
    let expected = replay([FIXED, LOST, PARTIAL].join("\n"), &["--json"]).exits(0).stdout;
    let forms: [(Line, &[&str]); 12] = [
        (|body| json!({"path": PATH, "content_type": "", "body": body, "pod": 1}).to_string(), &[]),
        (|body| body.replacen('{', r#"{"path":"/home","body":"text","#, 1), &[]),
        (|body| format!("{TIME} stdout F {body}"), &[]),
        (|body| format!("{TIME} stderr P {}\r\n{TIME} stderr F {}\r", &body[..9], &body[9..]), &[]),
        (|body| format!("{TIME} stdout F INFO request: {body} "), &[]),
        (|body| format!("{TIME} {body}"), &[]),
        (|body| format!("[pod/ads-7/app] {TIME} {body}"), &[]),
        (|body| format!("ads-1  | {body}"), &[]),
        (|body| format!("{TIME} stdout F {}", json!({"path": PATH, "body": body})), &[]),
        (|body| json!({"log": format!("{body}\n")}).to_string(), &["--body-field", "log"]),
        (
            |body| json!({"log": format!("{{\"body\":{body}}}\n")}).to_string(),
            &["--body-field", "log.body"],
        ),
        (
            |body| json!({"log": format!("INFO {}", json!({"body": body}))}).to_string(),
            &["--body-field", "log.body"],
        ),
    ];
    for (line, flags) in forms {
        let log = [FIXED, LOST, PARTIAL].map(line).join("\n");
        assert_eq!(replay(&log, &[flags, &["--json"]].concat()).exits(0).stdout, expected, "{log}");
    }
    let log =
        format!("{TIME} stdout F up\n{TIME} stdout P {{\n1.5, {{}}]}}\n{TIME} stdout F {FIXED}");
    replay(log, &[]).exits(0).says("3 of 4 records").says("line 2: the rest of this partial line");
}

#[test]
fn each_record_is_judged_by_the_route_of_its_path_and_sent_there() {
    let routes =
        json!({"routes": {"v2": {"paths": ["/v2/{id}"], "fields": {"variant": "header:x-v"}}}});
    let config = file(config(routes).to_string());
    let other = json!({"path": "/feedback", "body": "{}"}).to_string();
    let second = json!({"path": "/v2/7?a", "headers": {"x-v": "fixed_v1"}, "body": "{}"});
    let (upstream, url) = service(|_| (200, json!({})));
    let ran =
        cli(&["replay", "-c", &config, "--against", &url, "-"], format!("{other}{second}{FIXED}"));
    ran.exits(0).says("fixed_v1 (v2)  safe").says("1 requests are to other paths");
    let sent = upstream.take();
    let targets = sent.iter().map(|it| (it.target(), it.header("x-v").is_some()));
    assert_eq!(BTreeSet::from_iter(targets), [(PATH, false), ("/v2/7?a", true)].into());
    replay(other, &[]).exits(1).says("the first is to \"/feedback\"");
}

#[test]
fn records_survive_every_position_of_the_read_buffers_edge() {
    let body = r#"{"policy_variant":"fixed_v1","a":[true,null,-1.5e3,NaN,-Infinity],"b":"\ud83d\ude00é\n"}"#;
    let mut traffic = String::new();
    for shift in 0..body.len() {
        let edge = (traffic.len() / (256 << 10) + 1) * (256 << 10);
        traffic += &" ".repeat(edge - traffic.len() - shift);
        traffic += body;
        traffic += "\n";
    }
    let report = replay(traffic, &["--json"]).exits(0).json();
    assert_eq!((&report["requests"], &report["bad_records"]), (&json!(body.len()), &json!(0)));
}

#[test]
fn a_bad_record_is_shown_with_its_line_and_costs_only_itself() {
    let broken_pretty = pretty(PARTIAL).replace("thompson_v1\"", "thompson_v1");
    for (traffic, requests, lines) in [
        (
            format!("{FIXED}\n{{\"a\":\n{FIXED}\n{{\"a\":\"cut\n\n[1]\nINFO up\n{FIXED}\n{{\"a\"")
                .into_bytes(),
            3,
            json!([2, 4, 6, 7, 9]),
        ),
        (format!("[INFO] starting\r\n{FIXED}\r\n").into(), 1, json!([1])),
        (format!("[{FIXED},{{\"a\":1,}},7,{FIXED}]").into(), 2, json!([1, 1])),
        (format!("{}\n{broken_pretty}\n{}", pretty(FIXED), pretty(FIXED)).into(), 2, json!([4])),
        ([FIXED.as_bytes(), b"\n{\"a\":\"\xf6\"}"].concat(), 1, json!([2])),
    ] {
        let report = replay(&traffic, &["--json"]).exits(0).json();
        let found: Value = report["first_bad_records"]
            .as_array()
            .unwrap()
            .iter()
            .map(|bad| bad["line"].clone())
            .collect();
        assert_eq!(
            (&report["requests"], found),
            (&json!(requests), lines),
            "{}",
            String::from_utf8_lossy(&traffic)
        );
    }
    let packed = gzip(format!("{FIXED}\n").repeat(10_000));
    replay(&packed[..packed.len() - 20], &[]).exits(0).says("the rest of the file cannot be read");
}

#[test]
fn a_file_with_no_usable_record_is_an_error_that_names_the_cause() {
    replay("\n\n", &[]).exits(1).says("it is empty");
    replay("id,variant\n1,fixed\n", &[]).exits(1).says("line 1: this is CSV");
    replay(FIXED, &["--body-field", "request"]).exits(1).says("the record has no `request`");
    cli(&["suggest", "no/such.jsonl"], "").exits(2).says("cannot read no/such.jsonl");
}

fn service(
    answer: impl Fn(&Message) -> (u16, Value) + Send + Sync + 'static,
) -> (Upstream, String) {
    let upstream = Upstream::answering(move |request, wire| {
        let (status, body) = answer(request);
        wire.respond(status, &body.to_string());
    });
    let url = format!("http://{}", upstream.address);
    (upstream, url)
}

#[test]
fn against_sends_each_body_as_it_was_and_an_edited_one_as_treated_too() {
    let (upstream, url) = service(|_| (200, json!({"action": "pod_1"})));
    replay([FIXED, LOST].join("\n"), &["--against", &url, "--header", "x-key: 1"])
        .exits(0)
        .says("fixed_v1  safe");
    let got = upstream.take();
    let seen: BTreeSet<_> = got
        .iter()
        .map(|r| (r.target(), r.text(), r.header("sordino-treatment"), r.header("x-key")))
        .collect();
    let forms = [(FIXED, None), (FILLED, Some("fill")), (LOST, None)];
    assert_eq!(seen, forms.map(|(body, treatment)| (PATH, body, treatment, Some("1"))).into());
}

#[test]
fn against_tells_changed_from_random_and_leaves_out_what_is_noise() {
    let calls = AtomicU64::new(0);
    let (_upstream, url) = service(move |request| {
        let (body, call) = (request.json(), calls.fetch_add(1, SeqCst));
        let action = match body["policy_variant"].as_str().unwrap() {
            "fixed_random" => json!(call),
            "fixed_reads_them" => json!(body["posteriors"].is_null()),
            _ => json!("pod_1"),
        };
        (200, json!({"action": action, "items": [{"at": call}]}))
    });
    let traffic = ["fixed_random", "fixed_reads_them", "fixed_v1"]
        .map(|v| FIXED.replace("fixed_v1", v))
        .join("\n");
    let results = |more: &[&str]| -> Value {
        let report =
            replay(&traffic, &[&["--json", "--against", &url], more].concat()).exits(1).json();
        report["variants"]
            .as_array()
            .unwrap()
            .iter()
            .map(|v| v["comparison"]["result"].clone())
            .collect()
    };
    assert_eq!(results(&[]), json!(["inconclusive", "changed", "safe"]));
    replay(&traffic, &["--against", &url, "--ignore-field", "items"])
        .says("fixed_reads_them, line 2")
        .says("\"action\":false");
}

#[test]
fn against_never_calls_a_service_that_refuses_everything_safe() {
    let (_upstream, url) = service(|_| (404, json!({})));
    replay(FIXED, &["--against", &url]).exits(1).says("1 of 1 originals failed (404)");
    let (address, _reserved) = unused_address();
    replay(FIXED, &["--against", &format!("http://{address}")]).exits(1).says("cannot connect to");
    replay(FIXED, &["--against", "ftp://a"]).exits(2).says("--against");
}
