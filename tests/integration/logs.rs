//! The log is quiet, and accounts for every anomaly.

use std::iter::repeat_n;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn an_anomaly_line_has_its_fields_at_the_top_level_and_an_expected_request_has_none() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    sordino.decide_all([FIXED; 10]);
    sordino.call(post(
        "traceparent: 00-0123456789abcdef0123456789abcdef-00000000000000a1-00\r\n",
        LOST,
    ));
    sordino.decide(PARTIAL);
    let mut lines = events(&sordino.stop(), "anomaly");
    humantime::parse_rfc3339(lines[0]["timestamp"].take().as_str().unwrap()).unwrap();
    let expected = json!({
        "timestamp": null, "level": "WARN", "event": "anomaly", "kind": "missing_posteriors",
        "variant": "thompson_v1", "segment": "de", "request_id": "r-17",
        "missing": ["no_ad", "pod_1", "pod_2", "pod_3"], "posteriors": "absent", "treatment": "annotate",
        "trace_id": "0123456789abcdef0123456789abcdef",
    });
    assert_eq!((&lines[0], lines[1].get("trace_id"), lines.len()), (&expected, None, 2));
}

#[test]
fn a_flood_yields_few_lines_that_add_up_exactly_and_hides_no_other_kind() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    sordino.decide_all(repeat_n(LOST, 10_000));
    sordino.decide(PARTIAL);
    sordino.logged_where(|line| line["event"] == "anomaly" && line["kind"] == "partial_posteriors");
    sordino.decide_all(repeat_n(LOST, 10_000));
    assert_eq!(sordino.metric("anomalies_total", &["kind=missing_posteriors"]), 20_000);

    let log = sordino.stop();
    assert!(log.len() <= 36, "{} lines", log.len());
    assert_eq!(
        (accounted(&log, "missing_posteriors"), accounted(&log, "partial_posteriors")),
        (20_000, 1)
    );
    let firing = events(&log, "always_firing");
    assert_eq!((firing.len(), &firing[0]["variant"]), (1, &json!("thompson_v1")));
    assert!(firing[0]["cause"].as_str().unwrap().contains("outage"));
}

#[test]
fn many_variants_share_a_cap_and_a_summary_names_the_five_largest() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(
        upstream.address,
        json!({"log": {"interval": "1h", "summary_interval": "1h"}}),
    );
    let body = |n: usize| format!(r#"{{"policy_variant":"junk_{n}"}}"#);
    sordino.decide_all((0..500).map(body).chain((20..25).flat_map(|n| repeat_n(body(n), n))));
    sordino.reload(json!({"mode": "observe"}));
    sordino.decide(body(0));

    let log = sordino.stop();
    let summaries = events(&log, "anomaly_summary");
    let named: Vec<_> = summaries.iter().map(|line| &line["variant"]).collect();
    assert_eq!(named, ["junk_24", "junk_23", "junk_22", "junk_21", "junk_20", "_other"]);
    assert_eq!((events(&log, "anomaly").len(), accounted(&log, "unknown_variant")), (15, 611));
}

#[test]
fn a_callers_text_stays_text_and_is_clipped() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let hostile = "a\"}\n{\"level\":\"ERROR\u{1b}[2J";
    sordino.decide(
        json!({"policy_variant": hostile, "request_id": "é".repeat(100_000), "secret": "hush"})
            .to_string(),
    );
    let line = events(&sordino.stop(), "anomaly").remove(0);
    assert_eq!(line["variant"], hostile);
    assert!(line.to_string().len() < 1000 && !line.to_string().contains("hush"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_stdout_holds_up_no_request_and_what_it_lost_goes_into_a_later_summary() {
    let upstream = Upstream::start();
    let mut sordino =
        Sordino::unread(upstream.address, json!({"log": {"burst": 100, "interval": "1ms"}}), &[]);
    sordino.fill_stdout();
    sordino.decide_all(repeat_n(LOST, 2000));
    assert!(sordino.metric("log_lines_dropped_total", &[]) > 0);
    assert_eq!(sordino.get("/healthz").status(), 200);
    sordino.read_stdout();
    assert_eq!(accounted(&sordino.stop(), "missing_posteriors"), 2000);
}

#[cfg(target_os = "linux")]
#[test]
fn shutdown_ends_although_stdout_stays_full() {
    let upstream = Upstream::start();
    let mut sordino = Sordino::unread(upstream.address, json!({}), &[]);
    sordino.fill_stdout();
    sordino.decide_all([LOST; 20]);
    sordino.stop();
}

#[test]
fn a_closed_stdout_costs_only_its_lines() {
    let upstream = Upstream::start();
    let mut sordino = Sordino::unread(upstream.address, json!({}), &[]);
    sordino.stdout = None;
    sordino.decide_all([LOST; 20]);
    until("the lines are counted", || sordino.metric("log_lines_dropped_total", &[]) >= 3);
    assert_eq!(sordino.metric("anomalies_total", &[]), 20);
    sordino.stop();
}

#[test]
fn the_level_shows_sordinos_workings_and_is_reloaded_and_rust_log_beats_it() {
    let upstream = Upstream::start();
    let connected = |log: &[Value]| {
        let lines = events(log, "diagnostic");
        assert!(lines.iter().all(|line| line["target"].as_str().unwrap().starts_with("sordino")));
        lines.iter().filter(|line| line["message"] == "connected to the service").count()
    };
    let sordino = Sordino::before(upstream.address);
    for level in ["info", "debug", "error"] {
        sordino.reload(json!({"log": {"level": level}}));
        sordino.decide(LOST);
    }
    let log = sordino.stop();
    assert_eq!((connected(&log), events(&log, "anomaly").len()), (1, 3));
    assert!(events(&log, "restart_required").is_empty());

    for (variable, lines) in [("trace", 1), ("sordino::upstream=debug", 1), ("warn", 0), ("a=b", 0)]
    {
        let environment = [("RUST_LOG", variable)];
        let sordino = Sordino::with_environment(upstream.address, json!({}), &environment);
        sordino.decide(FIXED);
        let log = sordino.stop();
        assert_eq!(connected(&log), lines, "{variable}");
        assert_eq!(json!(log).to_string().contains("RUST_LOG is not"), variable == "a=b");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn diagnostics_hold_up_no_request_and_leave_room_for_an_anomaly() {
    let upstream = Upstream::start();
    let mut sordino = Sordino::unread(upstream.address, json!({"log": {"level": "debug"}}), &[]);
    sordino.fill_stdout();
    (0..300).for_each(|_| sordino.decide_all([FIXED]));
    sordino.decide_all([LOST]);
    assert!(sordino.metric("log_lines_dropped_total", &[]) > 0);
    sordino.read_stdout();
    assert_eq!(events(&sordino.stop(), "anomaly").len(), 1);
}

#[test]
fn a_diagnostic_says_whose_connection_it_is_about_in_either_version_of_http() {
    let upstream = Upstream::hanging_up();
    let sordino = Sordino::with(upstream.address, json!({"log": {"level": "debug"}}));
    let mut wire = sordino.connect();
    let peer = wire.stream().local_addr().unwrap().to_string();
    wire.call(GET);
    drop(wire);
    RUNTIME.block_on(async {
        let request = http::Request::get("http://test/").body(Http2Client::full("")).unwrap();
        Http2Client::connect(sordino.address).await.call(request).await
    });
    sordino.logged_where(|it| {
        it["peer"] == peer && it["message"] == "a caller's connection has ended"
    });
    let log = sordino.stop();
    let failed = log.iter().filter(|line| line["message"] == "a request has failed");
    let is_first = failed.map(|line| line["peer"].as_str().map(|it| it == peer));
    assert_eq!(is_first.collect::<Vec<_>>(), [Some(true), Some(false)]);
}
