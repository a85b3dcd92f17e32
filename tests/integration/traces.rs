//! Spans, as a real OTLP receiver gets them.

use serde_json::{Value, json};

use crate::support::*;

const PROTOCOLS: [&str; 2] = ["grpc", "http/protobuf"];
const TRACE: &str = "0123456789abcdef0123456789abcdef";

fn traceparent(flags: &str) -> String {
    format!("00-{TRACE}-00000000000000a1-{flags}")
}

fn tracing(collector: &Collector, protocol: &str, more: Value) -> Value {
    json!({"tracing": merged(json!({"endpoint": collector.url, "protocol": protocol, "sample_ratio": 0}), more)})
}

#[test]
fn at_ratio_zero_each_logged_anomaly_has_its_trace_and_nothing_else_has() {
    for protocol in PROTOCOLS {
        let (upstream, collector) = (Upstream::start(), Collector::start(protocol, false));
        let sordino = Sordino::with(upstream.address, tracing(&collector, protocol, json!({})));
        sordino.decide_all([LOST, FIXED, PARTIAL].repeat(20));
        let lines = events(&sordino.stop(), "anomaly");
        assert!(lines.len() >= 6 && collector.received.lock().spans.len() == lines.len() * 2);
        for line in &lines {
            let (server, _) = collector.trace(line["trace_id"].as_str().unwrap());
            for key in ["variant", "posteriors", "treatment"] {
                assert_eq!(attribute(&server.attributes, &format!("sordino.{key}")), line[key]);
            }
            assert_eq!(attribute(&server.attributes, "sordino.policy"), "learned");
            assert_eq!(
                attribute(&server.events[0].attributes, "sordino.anomaly.kind"),
                line["kind"]
            );
        }
        assert!(upstream.take().iter().all(|request| request.header("traceparent").is_none()));
    }
}

#[test]
fn a_sampled_callers_trace_continues_through_both_spans_into_the_upstream() {
    let (upstream, collector) = (Upstream::start(), Collector::start("grpc", false));
    let sordino = Sordino::with(upstream.address, tracing(&collector, "grpc", json!({})));
    sordino.call(post(
        &format!("traceparent: {}\r\ntracestate: a=1\r\ntracestate: b=2\r\n", traceparent("03")),
        FIXED,
    ));
    let (server, client) = collector.trace(TRACE);
    assert_eq!(
        (hex(&server.parent_span_id), &client.parent_span_id),
        ("00000000000000a1".into(), &server.span_id)
    );
    let got = upstream.one();
    assert_eq!(got.all("traceparent"), [format!("00-{TRACE}-{}-03", hex(&client.span_id))]);
    assert_eq!((got.all("tracestate"), &*server.trace_state), (vec!["a=1", "b=2"], "a=1,b=2"));

    assert_eq!((&*server.name, &*client.name), ("POST /v1/decide", "POST"));
    for (key, value) in [
        ("http.request.method", "POST"),
        ("http.route", PATH),
        ("url.path", PATH),
        ("http.response.status_code", "200"),
    ] {
        assert_eq!(attribute(&server.attributes, key), value);
    }
    assert_eq!(
        attribute(&client.attributes, "url.full"),
        format!("http://{}{PATH}", upstream.address)
    );
    assert!(server.start_time_unix_nano <= client.start_time_unix_nano);
    assert!(client.start_time_unix_nano < client.end_time_unix_nano);
}

#[test]
fn an_unsampled_callers_context_is_passed_on_as_it_came_even_if_its_anomaly_is_recorded() {
    let (upstream, collector) = (Upstream::start(), Collector::start("grpc", false));
    let sordino =
        Sordino::with(upstream.address, tracing(&collector, "grpc", json!({"sample_ratio": 1})));
    for body in [FIXED, LOST] {
        sordino.call(post(&format!("traceparent: {}\r\n", traceparent("02")), body));
        assert_eq!(upstream.one().all("traceparent"), [traceparent("02")]);
    }
    assert_eq!(events(&sordino.stop(), "anomaly")[0]["trace_id"], TRACE);
    assert_eq!(collector.received.lock().spans.len(), 2);
}

#[test]
fn span_status_follows_the_conventions_and_a_logged_failure_is_recorded() {
    let upstream = Upstream::answering(|request, wire| {
        wire.send(if request.target() == "/gone" {
            "HTTP/1.1 404 No\r\ncontent-length: 0\r\n\r\n"
        } else {
            "junk\r\n"
        });
    });
    let collector = Collector::start("http/protobuf", false);
    let sordino = Sordino::with(upstream.address, tracing(&collector, "http/protobuf", json!({})));
    sordino.call(format!(
        "PURGE /gone HTTP/1.1\r\nhost: t\r\ntraceparent: {}\r\n\r\n",
        traceparent("01")
    ));
    let (server, client) = collector.trace(TRACE);
    assert_eq!((server.status.unwrap().code, client.status.unwrap().code), (0, 2));
    assert_eq!(
        (&*server.name, &*attribute(&server.attributes, "http.request.method")),
        ("HTTP", "_OTHER")
    );

    sordino.decide(FIXED);
    let (server, client) =
        collector.trace(sordino.logged("upstream_error")["trace_id"].as_str().unwrap());
    assert_eq!(
        (server.status.unwrap().code, &*attribute(&client.attributes, "error.type")),
        (2, "protocol")
    );
}

#[test]
fn tls_and_headers_work_over_both_protocols_and_an_unknown_certificate_is_refused() {
    for protocol in PROTOCOLS {
        let (upstream, collector) = (Upstream::start(), Collector::start(protocol, true));
        let other = Collector::start(protocol, true);
        for (trusted, spans) in [(&other, 0), (&collector, 2)] {
            let ca = file(&trusted.certificate);
            let settings =
                json!({"ca_file": &*ca, "headers": {"x-api-key": "k"}, "timeout": "1500ms"});
            let sordino = Sordino::with(upstream.address, tracing(&collector, protocol, settings));
            sordino.decide(LOST);
            let errors = events(&sordino.stop(), "export_error");
            assert_eq!(
                (collector.received.lock().spans.len(), errors.is_empty()),
                (spans, spans > 0),
                "{protocol}"
            );
        }
        assert_eq!(collector.received.lock().headers["x-api-key"], "k");
    }
}

#[test]
fn the_standard_variables_beat_the_file() {
    for protocol in PROTOCOLS {
        let (upstream, collector) = (Upstream::start(), Collector::start(protocol, false));
        let base = format!("{}/otlp/", collector.url);
        let mut environment = vec![
            ("OTEL_EXPORTER_OTLP_ENDPOINT", &*base),
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-api-key=a%20b"),
            ("OTEL_SERVICE_NAME", "ads"),
            ("OTEL_RESOURCE_ATTRIBUTES", "k8s.pod.name=pod-1"),
            ("OTEL_TRACES_SAMPLER", "always_on"),
            ("SORDINO_PORT", "tcp://192.0.2.1:80"),
        ];
        let in_file = json!({"tracing": {"endpoint": "http://127.0.0.1:1", "sample_ratio": 0}});
        for _ in ["enabled", "disabled"] {
            let sordino =
                Sordino::with_environment(upstream.address, in_file.clone(), &environment);
            sordino.decide(FIXED);
            assert!(events(&sordino.stop(), "export_error").is_empty());
            environment.push(("OTEL_SDK_DISABLED", "true"));
        }
        let received = collector.received.lock();
        assert_eq!(
            (received.spans.len(), &received.headers["x-api-key"]),
            (2, &"a b".parse::<http::HeaderValue>().unwrap())
        );
        assert_eq!(
            [
                attribute(&received.resource, "service.name"),
                attribute(&received.resource, "k8s.pod.name")
            ],
            ["ads", "pod-1"]
        );
        let path = if protocol == "grpc" {
            "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
        } else {
            "/otlp/v1/traces"
        };
        assert_eq!(received.path, path);
    }
}

#[test]
fn a_collector_that_is_down_costs_spans_and_a_limited_error_only() {
    for protocol in PROTOCOLS {
        let (upstream, (address, _reserved)) = (Upstream::start(), unused_address());
        let settings = json!({"endpoint": format!("http://{address}"), "protocol": protocol, "sample_ratio": 1, "timeout": "50ms"});
        let sordino = Sordino::with(upstream.address, json!({"tracing": settings}));
        sordino.decide_all([FIXED; 2000]);
        until("every span is counted as lost", || {
            sordino.metric("spans_dropped_total", &[]) == 4000
        });
        let log = sordino.stop();
        assert!(!events(&log, "export_error").is_empty() && log.len() < 12, "{log:?}");
    }
}

#[test]
fn behind_a_hanging_collector_a_logged_request_keeps_its_room_and_shutdown_ends() {
    let (upstream, collector) = (Upstream::start(), Collector::start("grpc", false));
    collector.answering.send_replace(false);
    let sordino = Sordino::with(
        upstream.address,
        tracing(&collector, "grpc", json!({"sample_ratio": 1, "timeout": "1h"})),
    );
    sordino.decide_all([FIXED; 5000]);
    assert!(sordino.metric("spans_dropped_total", &[]) > 0, "the queue is full");
    sordino.decide(LOST);
    collector.answering.send_replace(true);
    collector.trace(sordino.logged("anomaly")["trace_id"].as_str().unwrap());

    collector.answering.send_replace(false);
    sordino.decide(LOST);
    sordino.stop();
}

#[test]
fn by_ratio_a_trace_is_recorded_for_all_of_its_requests_or_for_none() {
    let (upstream, collector) = (Upstream::start(), Collector::start("grpc", false));
    let environment = [("OTEL_TRACES_SAMPLER", "TraceIdRatio"), ("OTEL_TRACES_SAMPLER_ARG", "0.5")];
    let config = tracing(&collector, "grpc", json!({}));
    let sordino = Sordino::with_environment(upstream.address, config, &environment);
    let (low, high) = (format!("{:032x}", 7), "f".repeat(32));
    for trace in [&low, &high].repeat(20) {
        sordino.call(post(&format!("traceparent: 00-{trace}-00000000000000a1-01\r\n"), FIXED));
    }
    sordino.stop();
    let spans = &collector.received.lock().spans;
    assert!(spans.len() == 40 && spans.iter().all(|span| hex(&span.trace_id) == low));
}

#[test]
fn a_b3_trace_is_continued_and_its_decision_is_kept() {
    const SHORT: &str = "00000000000000b3";
    let (upstream, collector) = (Upstream::start(), Collector::start("grpc", false));
    let config = tracing(&collector, "grpc", json!({"sample_ratio": 1}));
    let environment = [("OTEL_PROPAGATORS", "tracecontext,baggage,B3multi")];
    let sordino = Sordino::with_environment(upstream.address, config, &environment);
    let multi = |sampled| {
        format!(
            "x-b3-traceid: {SHORT}\r\nx-b3-spanid: 00000000000000a1\r\n\
             x-b3-parentspanid: 00000000000000a0\r\nx-b3-sampled: {sampled}\r\nuser-agent: ads/2\r\n"
        )
    };
    sordino.call(post(&multi(1), FIXED));
    let (server, client) = collector.trace(&format!("{SHORT:0>32}"));
    assert_eq!(hex(&server.parent_span_id), "00000000000000a1");
    assert_eq!(attribute(&server.attributes, "sordino.caller"), "ads/2");
    let got = upstream.one();
    let passed = ["traceid", "spanid", "parentspanid"].map(|it| got.header(&format!("x-b3-{it}")));
    assert_eq!(passed, [Some(SHORT), Some(&*hex(&client.span_id)), None]);

    for denied in [multi(0), "x-b3-sampled: 0\r\n".into(), "b3: 0\r\n".into()] {
        sordino.call(post(&denied, FIXED));
        let got = upstream.one();
        assert_eq!(got.header("traceparent"), None, "{denied}");
        assert!(got.header("x-b3-spanid").is_none_or(|span| span == "00000000000000a1"));
    }
    sordino.call(post(&format!("b3: {TRACE}-00000000000000a1-d\r\n"), LOST));
    let (_, client) = collector.trace(TRACE);
    assert_eq!(upstream.one().all("b3"), [format!("{TRACE}-{}-d", hex(&client.span_id))]);
    assert_eq!(sordino.logged("anomaly")["trace_id"], TRACE);
}

#[test]
fn b3_names_a_lines_trace_with_tracing_off_but_only_if_it_is_asked_for() {
    let upstream = Upstream::start();
    for (propagators, trace_id) in [(json!(["b3"]), json!(TRACE)), (Value::Null, Value::Null)] {
        let sordino =
            Sordino::with(upstream.address, json!({"tracing": {"propagators": propagators}}));
        sordino.call(post(&format!("b3: {TRACE}-00000000000000a1\r\n"), LOST));
        assert_eq!(sordino.logged("anomaly")["trace_id"], trace_id);
    }
}
