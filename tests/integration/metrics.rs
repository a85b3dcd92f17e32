//! The admin port: metrics, their caps, and the status data.

use serde_json::json;

use crate::support::*;

#[test]
fn each_request_is_counted_under_its_labels() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    sordino.decide_all([FIXED, FIXED, LOST, PARTIAL, "{}", "not json"]);
    for (name, labels, count) in [
        (
            "requests_total",
            &["variant=fixed_v1", "policy=fixed", "posteriors=absent", "treatment=fill"][..],
            2,
        ),
        ("requests_total", &["variant=_none", "policy=unknown"], 1),
        ("anomalies_total", &["variant=thompson_v1"], 2),
        (
            "missing_posteriors_total",
            &["variant=fixed_v1", "segment=_none", "action=pod_3", "expected=true"],
            2,
        ),
        ("missing_posteriors_total", &["variant=thompson_v1", "segment=de", "expected=false"], 4),
        ("missing_posteriors_total", &["variant=thompson_v1", "action=no_ad"], 1),
        ("responses_total", &["status=200", "treatment=fill", "origin=service"], 2),
        ("responses_total", &["treatment=_none"], 1),
        ("request_duration_seconds_bucket", &["variant=fixed_v1", "le=+Inf"], 2),
        ("build_info", &[concat!("version=", env!("CARGO_PKG_VERSION"))], 1),
    ] {
        assert_eq!(sordino.metric(name, labels), count, "{name} {labels:?}");
    }
}

#[test]
fn junk_labels_overflow_without_crowding_out_real_ones_or_losing_a_count() {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"metrics": {"max_series": 400}}));
    let junk = |n: u32| {
        let prefix = if n.is_multiple_of(2) { "junk" } else { "fixed_junk" };
        format!(r#"{{"policy_variant":"{prefix}_{n}","segment_id":"s{n}"}}"#)
    };
    sordino.decide_all((0..1000).map(junk));
    let series = || sordino.get("/metrics").text().lines().count();
    let before = series();
    sordino.decide_all((1000..3000).map(junk));
    assert_eq!(series(), before);

    assert_eq!(sordino.series("requests_total", &["policy=unknown"]).len(), 32 + 1);
    assert_eq!(sordino.metric("requests_total", &["variant=_other"]), 3000 - 64);
    assert_eq!(sordino.metric("missing_posteriors_total", &["action=pod_2"]), 3000);
    sordino.decide_all([LOST, r#"{"policy_variant":"fixed_plain"}"#]);
    assert_eq!(sordino.metric("requests_total", &["variant=thompson_v1"]), 1);
    assert_eq!(sordino.metric("requests_total", &["variant=fixed_plain"]), 1);
}

#[test]
fn a_callers_text_cannot_forge_a_series() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let names = ["a\"} 9\\".to_owned(), "b\nsordino_panics_total 9".into(), "c".repeat(129)];
    sordino.decide_all(
        names.map(|name| json!({"policy_variant": name, "segment_id": name}).to_string()),
    );
    assert_eq!(sordino.metric("requests_total", &[r#"variant=a\"} 9\\"#]), 1);
    assert_eq!(
        (
            sordino.metric("requests_total", &["variant=_other"]),
            sordino.metric("panics_total", &[])
        ),
        (2, 0)
    );
}

#[test]
fn the_admin_port_is_read_only_and_speaks_both_formats() {
    let sordino = Sordino::before(unused_address().0);
    let call =
        |request: &str| Wire::to(sordino.admin).call(format!("{request}\r\nhost: t\r\n\r\n"));
    assert_eq!(
        (call("POST /metrics HTTP/1.1").status(), sordino.get("/nothing").status()),
        (405, 404)
    );
    assert!(sordino.get("/metrics").text().contains("# TYPE sordino_panics_total counter\n"));
    let open_metrics = call("GET /metrics HTTP/1.1\r\naccept: application/openmetrics-text");
    assert!(
        open_metrics.text().contains("# TYPE sordino_panics counter\n")
            && open_metrics.text().ends_with("# EOF\n")
    );
    let _idle: Vec<_> = (0..100).map(|_| Wire::to(sordino.admin)).collect();
    assert_eq!(sordino.get("/healthz").status(), 200, "idle connections cannot lock a probe out");
}

#[test]
fn the_status_has_variants_findings_and_trace_links_but_no_secret() {
    let upstream = Upstream::start();
    let collector = Collector::start("http/protobuf", false);
    let tracing = json!({
        "endpoint": format!("{}?key=hush", collector.url),
        "headers": {"authorization": "hush"},
        "trace_url": "https://traces.test/{trace_id}",
    });
    let environment = [("OTEL_EXPORTER_OTLP_HEADERS", "x-key=hush")];
    let sordino =
        Sordino::with_environment(upstream.address, json!({"tracing": tracing}), &environment);
    sordino.decide_all([FIXED; 7].into_iter().chain([LOST; 100]));
    let status = eventually("a finding and an export", || {
        Some(sordino.get("/status.json").json()).filter(|status| {
            status["always_firing"][0].is_object() && status["exporter"]["health"] == "healthy"
        })
    });
    assert!(!status.to_string().contains("hush"));
    let fixed = &status["variants"][0];
    assert_eq!(
        (&fixed["rule"], &fixed["warnings_avoided"], &fixed["posteriors"]),
        (&json!("fixed_*"), &json!(7), &json!({"absent": 7}))
    );
    assert!(
        fixed["p99_ms"].as_f64() > Some(0.0) && fixed["requests_per_second"].as_f64() > Some(0.0)
    );
    let recent = &status["recent_anomalies"][0];
    assert_eq!(
        recent["trace_url"],
        format!("https://traces.test/{}", recent["trace_id"].as_str().unwrap())
    );
    assert_eq!(status["upstream"]["health"], "healthy");
}

#[test]
fn many_actions_and_variants_stay_near_max_series_and_a_scrape_holds_up_no_probe() {
    let upstream = Upstream::start();
    let actions: Vec<_> = (0..256).map(|n| format!("action_{n}")).collect();
    let rules = (0..40).map(|n| (format!("p{n}_*"), json!({"policy": "fixed"})));
    let decision = json!({"actions": actions, "variants": serde_json::Map::from_iter(rules)});
    let sordino = Sordino::with(upstream.address, json!({"decision": decision}));
    let body = |n: u32| format!(r#"{{"policy_variant":"p{}_{}"}}"#, n / 40, n % 40);
    sordino.decide_all((0..1600).map(body));
    assert!(sordino.series("missing_posteriors_total", &[]).len() <= 10_000 + 1024 + 256);
    assert_eq!(sordino.metric("missing_posteriors_total", &["action=action_255"]), 1600);

    // Scrapers that never read take every page's place, and the probes still answer.
    let mut scrapers: Vec<_> = (0..8).map(|_| Wire::to(sordino.admin)).collect();
    for scraper in &mut scrapers {
        scraper.send("GET /metrics HTTP/1.1\r\nhost: t\r\n\r\n");
    }
    assert_eq!(sordino.get("/healthz").status(), 200);
    let last = scrapers[7].stream();
    last.set_nonblocking(true).unwrap();
    assert!(last.peek(&mut [0]).is_err(), "the probe has overtaken the last scrape");
}

#[test]
#[should_panic(expected = "there is no metric sordino_anomaly_total")]
fn a_test_cannot_read_a_metric_that_does_not_exist() {
    Sordino::before(unused_address().0).metric("anomaly_total", &[]);
}

#[test]
fn the_page_is_compressed_for_a_scraper_that_accepts_gzip() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let request = "GET /metrics HTTP/1.1\r\nhost: a\r\naccept-encoding: gzip\r\n\r\n";
    let page = Wire::to(sordino.admin).call(request);
    assert_eq!(page.header("content-encoding"), Some("gzip"));
    assert!(gunzip(&page.body).contains("sordino_build_info"));
}
