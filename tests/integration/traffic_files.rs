//! Traffic and configs as loggers, browsers and editors really write them.

use serde_json::json;

use crate::support::*;

fn replay(flags: &[&str], traffic: impl AsRef<[u8]>) -> Ran {
    cli(&[&["replay", "--json", "-c", "config/minimal.yaml", "-"], flags].concat(), traffic)
}

#[track_caller]
fn assert_reads(flags: &[&str], traffic: &str, requests: u64, bad: u64) {
    let report = replay(flags, traffic).exits(0).json();
    let fixed =
        report["variants"].as_array().unwrap().iter().find(|it| it["variant"] == "fixed_v1");
    let counts = [&report["requests"], &fixed.unwrap()["requests"], &report["bad_records"]];
    assert_eq!(counts, [requests, requests, bad], "{traffic}");
}

#[test]
fn a_loggers_words_around_the_json_are_passed_over() {
    for form in [
        "INFO:ads:@",
        "body=@",
        "09:30:00 {} @",
        "09:30:00 {user=7} @ (3 ms)",
        "@ took=3ms",
        "[main]@\tok=\"yes\"",
    ] {
        let line = form.replace('@', FIXED);
        assert_reads(&[], &format!("{line}\r\n{line}\n"), 2, 0);
        assert_reads(&["--body-field", "log"], &json!({"log": line}).to_string(), 1, 0);
    }
    // What is left of a record that was cut off is no request, whatever is inside it.
    for cut in [r#"INFO {"a":@,"b"#, r#"osteriors":@}"#, r#"INFO {"trace":"x"} @"#] {
        assert_reads(&[], &format!("{}\n{FIXED}\n", cut.replace('@', FIXED)), 1, 1);
    }
}

#[test]
fn a_record_is_read_whichever_of_its_keys_comes_first() {
    for first in [r#""redacted":["user"]"#, r#""method":"POST""#] {
        let rest = json!({"path": PATH, "content_type": "application/json", "body": FIXED});
        assert_reads(&[], &format!("{{{first},{}", &rest.to_string()[1..]), 1, 0);
    }
}

#[test]
fn the_body_field_leads_through_arrays() {
    let events = json!({"events": [{"message": FIXED}, {"message": format!("INFO {FIXED}")}, {"message": "started"}]});
    assert_reads(&["--body-field", "events.message"], &events.to_string(), 2, 1);
    let entries =
        json!([{"request": {"method": "GET"}}, {"request": {"postData": {"text": FIXED}}}]);
    let har = format!("{:#}", json!({"log": {"entries": entries}}));
    assert_reads(&["--body-field", "log.entries.request.postData.text"], &har, 1, 0);
}

#[test]
fn records_of_several_paths_are_read_only_with_each_ones_own_path() {
    let reward = r#"{"request_id":"r-1","reward":1}"#;
    let entry = |path: &str, body: &str| json!({"request": {"url": format!("https://ads{path}"), "postData": {"text": body}}});
    let page = json!({"request": {"url": "https://ads/v1/reward"}});
    let entries = [page, entry("/v1/decide?a=1", FIXED), entry("/v1/reward", reward)];
    let har = json!({"log": {"entries": entries}}).to_string();
    let line = |request: &str, body: &str| json!({"request": request, "body": body}).to_string();
    let access_log = [line("POST /login HTTP/1.1", "{}"), line("POST /v1/decide HTTP/1.1", FIXED)];
    for (traffic, body, path) in [
        (har, "log.entries.request.postData.text", "log.entries.request.url"),
        (access_log.join("\n"), "body", "request"),
    ] {
        let asked = replay(&["--body-field", body], traffic.clone()).exits(1);
        asked.says(&format!("--path-field {path:?}"));
        let flags = ["--body-field", body, "--path-field", path];
        let report = replay(&flags, traffic).exits(0).json();
        assert_eq!([&report["records"], &report["other_requests"]], [2, 1]);
        assert_eq!(report["anomalies"], json!({}));
    }

    let one_path = [line("GET /healthz HTTP/1.1", "-"), line("POST /v1/decide HTTP/1.1", FIXED)];
    replay(&["--body-field", "body"], one_path.join("\n")).exits(0);
}

#[test]
fn suggest_names_the_body_field_of_log_records() {
    let record = json!({"severity": "INFO", "jsonPayload": {"body": FIXED.parse::<serde_json::Value>().unwrap()}});
    let log = format!("{record}\n").repeat(30);
    cli(&["suggest", "-"], &log).exits(1).says(r#"--body-field "jsonPayload.body""#);
    cli(&["suggest", "--body-field", "jsonPayload.body", "-"], &log)
        .exits(0)
        .says("variant: policy_variant");
    let nested = "{\"level\":\"gold\",\"context\":{\"policy_variant\":\"a\"}}\n".repeat(30);
    cli(&["suggest", "-"], nested).exits(0).says("variant: context.policy_variant");
}

#[test]
fn another_form_of_file_is_named() {
    let request = |path| format!("POST {path} HTTP/1.1\r\nhost: a\r\n\r\n{FIXED}\r\n");
    for (traffic, form) in [
        (
            request(PATH) + "HTTP/1.1 200 OK\r\n\r\n{\"action\":\"no_ad\"}",
            "line 5: this is a raw HTTP capture",
        ),
        (request(PATH) + &request("/v1/reward"), "raw HTTP capture"),
        ("request_id,policy_variant\nr-1,fixed_v1\n".into(), "CSV"),
        ("7,\"{\"\"policy_variant\"\":\"\"fixed_v1\"\"}\"\n".into(), "CSV"),
        ("{'policy_variant': 'fixed_v1', 'posteriors': None}\n".into(), "Python's repr"),
        ("INFO:ads:{'policy_variant': 'fixed_v1'}\n".into(), "Python's repr"),
        (
            r#"::1 - - [2/Jan/2027] "POST /v1/decide HTTP/1.1" 200 "{\x22a\x22:1}""#.into(),
            "escape=json",
        ),
        (r#"{"status":200,"body":"{\x22a\x22:1}"}"#.into(), "escape=json"),
        (r#"level=info body="{\"policy_variant\":\"fixed_v1\"}""#.into(), "logfmt"),
        (r#""{\"policy_variant\":\"fixed_v1\"}""#.into(), "jq --raw-output"),
    ] {
        replay(&[], traffic).exits(1).says(form);
    }
}

#[test]
fn endless_input_is_refused_and_a_missing_temporary_folder_is_named() {
    let config = "config/minimal.yaml";
    cli(&["explain", "-c", config, "/dev/zero"], "").exits(2).says("larger than");
    cli(&["replay", "-c", config, "/dev/zero"], "")
        .exits(1)
        .says("no usable record in its first 64 MiB");
    replay(&[], "y\n".repeat(200_000) + FIXED).exits(1).says("no usable record among 100,000");
    cli_with(&["suggest", "-"], FIXED, &[("TMPDIR", "/nowhere")])
        .exits(1)
        .says("mount a writable folder");
}

#[test]
fn a_configs_invisible_mistakes_are_shown() {
    let check = |more: &str| {
        cli(
            &["check", "-c", &file(format!("{}{more}", include_str!("../../config/minimal.yaml")))],
            "",
        )
    };
    check("tracing: {sample_ratio: \"0.05\"}").exits(2).says("\"0.05\" is text; remove the quotes");
    for text in ["mode\u{a0}: observe", "mode:\u{a0}observe", "# a\u{a0}b\nmode: observe\u{a0}"] {
        let line = include_str!("../../config/minimal.yaml").lines().count() + text.lines().count();
        check(text).exits(2).says(&format!(":{line}: has a no-break space"));
    }
    check("    fixed_v9\u{a0}: {policy: fixed}").exits(0).says("has a no-break space");
    let unknown: String = (0..40_000).map(|number| format!("k{number}: 1\n")).collect();
    check(&unknown).exits(2).says("has 100 problems");
}
