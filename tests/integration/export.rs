//! Exports to a collector that is in trouble, and `OTEL_*` variables as platforms set them.

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::*;

const PROTOCOLS: [&str; 2] = ["grpc", "http/protobuf"];

fn exporting(upstream: &Upstream, url: &str, protocol: &str, more: Value) -> Sordino {
    let tracing = merged(json!({"endpoint": url, "protocol": protocol, "sample_ratio": 0}), more);
    Sordino::with(upstream.address, json!({"tracing": tracing}))
}

fn arrives(sordino: &Sordino, collector: &Collector) {
    collector.trace(sordino.logged("anomaly")["trace_id"].as_str().unwrap());
}

fn export_error(sordino: &Sordino) -> String {
    sordino.logged("export_error")["error"].as_str().unwrap().into()
}

#[test]
fn a_variable_that_cannot_be_used_is_one_warning_and_spans_still_arrive() {
    let upstream = Upstream::start();
    for (name, value) in [
        ("OTEL_TRACES_SAMPLER", "xray"),
        ("OTEL_TRACES_SAMPLER_ARG", "1.5"),
        ("OTEL_PROPAGATORS", "xray,tracecontext"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "10s"),
        ("OTEL_EXPORTER_OTLP_TRACES_TIMEOUT", "99999999999999"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "zstd"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "Bearer hush"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "unix:///run/otel.sock"),
        ("OTEL_RESOURCE_ATTRIBUTES", "a=b,c"),
    ] {
        let collector = Collector::start("http/protobuf", false);
        let config = json!({"tracing": {"endpoint": collector.url}});
        let sordino = Sordino::with_environment(upstream.address, config, &[(name, value)]);
        sordino.decide(LOST);
        let log = sordino.stop();
        let warnings = &events(&log, "config_warning")[0]["warnings"];
        assert!(
            warnings[0].as_str().unwrap().contains(name) && warnings[1].is_null(),
            "{warnings}"
        );
        assert!(!json!(log).to_string().contains("hush"));
        assert_eq!(collector.received.lock().spans.len(), 2, "{name}");
    }
}

#[test]
fn case_a_zero_timeout_and_a_bare_ipv6_address_are_understood() {
    let environment = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "http://::1:4317"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "GRPC"),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"),
        ("OTEL_LOGS_EXPORTER", "otlp"),
    ];
    let check = cli_with(&["check", "-c", "config/minimal.yaml"], "", &environment);
    check.exits(0).says("is valid.").says("grpc to [::1]:4317");
}

#[test]
fn endpoints_headers_and_the_resource_are_read_as_the_specification_says() {
    let upstream = Upstream::start();
    for (variable, suffix, path, query) in [
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "", "/", None),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "/otlp?key=k", "/otlp/v1/traces", Some("key=k")),
    ] {
        let collector = Collector::start("http/protobuf", false);
        let environment = [
            (variable, &*format!("{}{suffix}", collector.url)),
            ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", ""),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a"),
            ("OTEL_EXPORTER_OTLP_COMPRESSION", "GZIP"),
            ("OTEL_RESOURCE_ATTRIBUTES", "team=ad%20load, service.name=a%2Cb"),
        ];
        let in_file = json!({"tracing": {"headers": {"x-tenant": "t"}}});
        let sordino = Sordino::with_environment(upstream.address, in_file, &environment);
        sordino.decide(LOST);
        arrives(&sordino, &collector);
        let got = collector.received.lock();
        assert_eq!((&*got.path, got.query.as_deref()), (path, query));
        assert_eq!(
            ["x-key", "x-tenant", "content-encoding"].map(|it| &got.headers[it]),
            ["a", "t", "gzip"]
        );
        assert_eq!(
            ["team", "service.name"].map(|it| attribute(&got.resource, it)),
            ["ad load", "a,b"]
        );
    }
}

#[test]
fn a_certificate_that_cannot_be_used_is_named_and_a_rotated_one_is_read() {
    let made = || rcgen::generate_simple_self_signed(["a".to_owned()]).unwrap();
    let (certificate, other_key) =
        (file(made().cert.pem()), file(made().signing_key.serialize_pem()));
    let junk = file("not PEM");
    for (files, named) in [
        (json!({"ca_file": "/no/such.pem"}), "/no/such.pem"),
        (json!({"ca_file": &*junk}), &*junk),
        (json!({"client_cert_file": &*certificate, "client_key_file": &*other_key}), &*other_key),
        (json!({"client_cert_file": &*certificate}), "no key is set"),
    ] {
        let tracing = merged(json!({"endpoint": "https://127.0.0.1:1"}), files);
        let config = file(config(json!({"tracing": tracing})).to_string());
        cli(&["check", "-c", &config], "").exits(0).says("see the warnings").says(named);
    }
    for protocol in PROTOCOLS {
        let (upstream, collector, ca) =
            (Upstream::start(), Collector::start(protocol, true), file(""));
        let settings = json!({"ca_file": &*ca, "compression": "gzip", "timeout": "2s"});
        let sordino = exporting(&upstream, &collector.url, protocol, settings);
        for (trusted, cause) in
            [(String::new(), &*ca), (made().cert.pem(), "invalid peer certificate")]
        {
            std::fs::write(&*ca, trusted).unwrap();
            assert_eq!(sordino.decide(LOST).status(), 200);
            sordino
                .logged_where(|line| line["error"].as_str().is_some_and(|it| it.contains(cause)));
        }
        std::fs::write(&*ca, &collector.certificate).unwrap();
        sordino.decide(LOST);
        until("the spans arrive", || sordino.metric("spans_exported_total", &[]) == 2);
    }
}

#[test]
fn a_logged_trace_outlasts_a_collector_that_is_down_for_a_while() {
    let upstream = Upstream::start();
    let waiting = PROTOCOLS.map(|protocol| {
        let (address, socket) = unused_address();
        let sordino =
            exporting(&upstream, &format!("http://{address}"), protocol, json!({"timeout": "60s"}));
        sordino.decide(LOST);
        (sordino, socket, protocol)
    });
    std::thread::sleep(Duration::from_millis(3500));
    for (sordino, socket, protocol) in waiting {
        arrives(&sordino, &Collector::on(socket, protocol, false));
        assert_eq!(sordino.metric("export_errors_total", &[]), 0);
    }
}

#[test]
fn a_pause_that_the_collector_asks_for_is_kept_even_past_the_timeout() {
    for (protocol, timeout, dropped) in [
        ("grpc", "30s", 0),
        ("http/protobuf", "30s", 0),
        ("grpc", "2s", 2),
        ("http/protobuf", "2s", 2),
    ] {
        let (upstream, collector) = (Upstream::start(), Collector::start(protocol, false));
        collector.received.lock().replies.push_back(Reply::Busy(3));
        let sordino = exporting(&upstream, &collector.url, protocol, json!({"timeout": timeout}));
        sordino.decide(LOST);
        until("the first try", || !collector.received.lock().attempts.is_empty());
        sordino.decide(LOST);
        until("the spans arrive", || sordino.metric("spans_exported_total", &[]) == 4 - dropped);
        let attempts = collector.received.lock().attempts.clone();
        assert!(attempts[1] - attempts[0] >= Duration::from_secs(3));
        assert_eq!(sordino.metric("spans_dropped_total", &[]), dropped);
    }
}

#[test]
fn rejected_spans_are_dropped_and_logged_and_never_sent_again() {
    for protocol in PROTOCOLS {
        for (reply, cause, lost) in [
            (Reply::RejectsOneSpan, "1 of 2 spans: over quota", 1),
            (Reply::Refused, "it answered", 2),
            (Reply::Page("text/html", "<!doctype html>Log in".into()), "it answered", 2),
            (Reply::Page("application/x-protobuf", "x".repeat(2 << 20)), "it answered", 2),
        ] {
            let (upstream, collector) = (Upstream::start(), Collector::start(protocol, false));
            collector.received.lock().replies.push_back(reply);
            let sordino = exporting(&upstream, &collector.url, protocol, json!({}));
            sordino.decide(LOST);
            assert!(export_error(&sordino).contains(cause), "{}", export_error(&sordino));
            let counted =
                ["dropped", "exported"].map(|it| sordino.metric(&format!("spans_{it}_total"), &[]));
            assert_eq!((counted, collector.received.lock().attempts.len()), ([lost, 2 - lost], 1));
        }
    }
}

#[test]
fn a_partial_success_that_only_warns_is_logged_and_loses_nothing() {
    for protocol in PROTOCOLS {
        let (upstream, collector) = (Upstream::start(), Collector::start(protocol, false));
        collector.received.lock().replies.push_back(Reply::Warns);
        let sordino = exporting(&upstream, &collector.url, protocol, json!({}));
        sordino.decide(LOST);
        assert!(
            sordino.logged("export_warning")["error"].as_str().unwrap().ends_with("over quota")
        );
        until("they count", || sordino.metric("spans_exported_total", &[]) == 2);
        assert_eq!(sordino.metric("export_errors_total", &[]), 0);
    }
}

#[test]
fn a_span_has_the_client_that_a_trusted_proxy_names_and_the_configured_version() {
    let upstream = Upstream::start();
    for (trusted, client, scheme) in
        [("127.0.0.0/8", "203.0.113.9", "https"), ("10.0.0.0/8", "127.0.0.1", "http")]
    {
        let collector = Collector::start("grpc", false);
        let version = json!({"service.version": "ads-41"});
        let tracing =
            json!({"endpoint": collector.url, "protocol": "grpc", "resource_attributes": version});
        let config = json!({"tracing": tracing, "forwarded": {"trusted": [trusted]}});
        let sordino = Sordino::with(upstream.address, config);
        let claims = "x-forwarded-for: 203.0.113.9, 10.1.1.1\r\nx-forwarded-proto: https\r\n";
        sordino.call(post(claims, LOST));
        let (span, _) = collector.trace(sordino.logged("anomaly")["trace_id"].as_str().unwrap());
        let keys = ["client.address", "url.scheme", "network.peer.address"];
        assert_eq!(keys.map(|it| attribute(&span.attributes, it)), [client, scheme, "127.0.0.1"]);
        assert_eq!(attribute(&collector.received.lock().resource, "service.version"), "ads-41");
    }
}

#[test]
fn an_export_error_has_the_endpoint_and_the_cause() {
    let (upstream, (closed, _reserved)) = (Upstream::start(), unused_address());
    for (url, protocol, cause) in [
        (format!("http://{closed}"), "grpc", "refused"),
        (format!("http://{closed}"), "http/protobuf", "refused"),
        (Collector::start("grpc", false).url, "http/protobuf", "does it speak http/protobuf?"),
        (Collector::start("http/protobuf", false).url, "grpc", "does it speak grpc?"),
    ] {
        let sordino = exporting(&upstream, &format!("{url}?key=hush"), protocol, json!({}));
        sordino.decide(LOST);
        let error = events(&sordino.stop(), "export_error")[0]["error"].to_string();
        assert!(
            error.contains(&url) && error.contains(cause) && !error.contains("hush"),
            "{error}"
        );
    }
}

#[test]
fn a_last_try_that_runs_out_of_time_does_not_hide_why_the_first_failed() {
    let (upstream, collector) = (Upstream::start(), Collector::start("http/protobuf", false));
    collector.received.lock().replies.push_back(Reply::Busy(3));
    let sordino = exporting(&upstream, &collector.url, "http/protobuf", json!({"timeout": "6s"}));
    sordino.decide(LOST);
    until("the first try", || !collector.received.lock().attempts.is_empty());
    collector.answering.send_replace(false);
    let error = export_error(&sordino);
    assert!(error.contains("it answered 503") && error.contains("did not answer"), "{error}");
}
