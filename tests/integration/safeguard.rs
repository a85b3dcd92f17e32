//! A service that ceases to accept an edit: resending, suspending and resuming.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use http::{HeaderMap, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use serde_json::{Value, json};

use crate::support::*;

const OTHER: &str = r#"{"policy_variant":"fixed_v2"}"#;

fn answer(wire: &mut Wire, status: u16) {
    wire.respond(status, "secret");
}

/// It answers filled requests of `fixed_v1` with the status that it is set to.
fn strict(status: u16) -> (Upstream, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(status));
    let current = status.clone();
    let service = Upstream::answering(move |request, wire| {
        let is_filled = request.text().contains(r#""fixed_v1","posteriors""#);
        answer(wire, if is_filled { current.load(SeqCst) } else { 200 });
    });
    (service, status)
}

fn suspended(sordino: &Sordino, variant: &str) -> u64 {
    sordino.metric("edits_suspended", &[&format!("variant={variant}")])
}

fn warnings(sordino: &Sordino, variant: &str) -> [u64; 2] {
    ["outcome=avoided", "outcome=remaining"]
        .map(|it| sordino.metric("guard_warnings_total", &[&format!("variant={variant}"), it]))
}

fn failures(sordino: &Sordino, body: &str, count: usize) -> usize {
    let mut wire = sordino.connect();
    (0..count).filter(|_| wire.call(post("", body)).status() != 200).count()
}

#[test]
fn a_retired_action_fails_no_caller_and_is_reported_and_other_variants_stay_quiet() {
    let (service, _) = strict(422);
    let sordino = Sordino::with(service.address, json!({"workers": 2}));
    (0..300).for_each(|_| assert_eq!(sordino.decide(FIXED).status(), 200));
    sordino.decide_all([FIXED, OTHER].repeat(300));
    assert_eq!(service.take().len(), 900 + 16);
    assert_eq!([suspended(&sordino, "fixed_v1"), suspended(&sordino, "fixed_v2")], [1, 0]);
    assert_eq!(
        [warnings(&sordino, "fixed_v1"), warnings(&sordino, "fixed_v2")],
        [[0, 600], [300, 0]]
    );
    assert_eq!(sordino.metric("resent_total", &["variant=fixed_v1", "outcome=accepted"]), 16);
    assert_eq!(sordino.metric("requests_total", &["variant=fixed_v1", "treatment=fill"]), 600);
    assert_eq!(sordino.metric("responses_total", &["treatment=observed", "status=200"]), 600);

    let shown = sordino.get("/status.json").json()["edits_suspended"][0].clone();
    let log = sordino.stop();
    let [line] = &events(&log, "edits_suspended")[..] else { panic!("{log:?}") };
    for told in [line, &shown] {
        let facts =
            ["variant", "cause", "status", "edited", "unedited_accepted"].map(|it| &told[it]);
        assert_eq!(json!(facts), json!(["fixed_v1", "refused", 422, 16, 16]));
        assert!(told["advice"].as_str().unwrap().contains("sordino replay"));
    }
    assert!((1..16).contains(&events(&log, "edit_refused").len()), "{log:?}");
    assert!(!json!(log).to_string().contains("secret"));
}

#[test]
fn only_a_refusal_is_resent_and_only_if_the_body_was_edited() {
    let (service, status) = strict(200);
    let sordino = Sordino::with(service.address, json!({"safeguard": {"suspend": false}}));
    for refusal in [400, 401, 403, 413, 422].repeat(5) {
        status.store(refusal, SeqCst);
        assert_eq!((sordino.decide(FIXED).status(), service.take().len()), (200, 2));
        assert_eq!((sordino.decide(FILLED).status(), service.take().len()), (refusal, 1));
    }
    for other in [302, 404, 409, 412, 429, 500, 503] {
        status.store(other, SeqCst);
        assert_eq!((sordino.decide(FIXED).status(), service.take().len()), (other, 1));
    }
}

#[test]
fn a_resent_request_is_the_callers_byte_for_byte_and_none_arrives_more_than_twice() {
    let service = Upstream::answering(|request, wire| {
        let asked = if request.own_headers().is_empty() { "x-second" } else { "x-first" };
        answer(wire, request.header(asked).unwrap().parse().unwrap());
    });
    let sordino = Sordino::with(service.address, json!({"safeguard": {"suspend": false}}));
    let observer = Sordino::with(service.address, json!({"mode": "observe"}));
    let (mut random, mut resent) = (Rng::with_seed(20), 0);
    for _ in 0..300 {
        let [first, second] = [(); 2].map(|()| random.choice([200, 400, 401, 422, 500]).unwrap());
        let json = match random.u8(..4) {
            0 => padded(random.usize(40..200_000)),
            1 => "\u{feff} { \"posteriors\" : null ,\r\n \"policy_variant\":\"fixed_é\"}\n".into(),
            _ => FIXED.into(),
        };
        let mut headers = format!("x-first: {first}\r\nx-second: {second}\r\nx-a: 1\r\nx-a: 2\r\n");
        let body = if random.bool() {
            headers += "content-encoding: gzip\r\n";
            gzip(json)
        } else {
            json.into_bytes()
        };
        let request = if random.bool() {
            post_to("/v1/decide?a=%20b", &headers, &body)
        } else {
            let head = format!(
                "POST {PATH} HTTP/1.1\r\nhost: a\r\n{headers}trailer: x-t\r\n\
                 transfer-encoding: chunked\r\n\r\n{:x}\r\n",
                body.len()
            );
            [head.as_bytes(), &body, b"\r\n0\r\nx-t: 1\r\n\r\n"].concat()
        };
        let (status, arrived) = (sordino.call(&request).status(), service.take());
        if [200, 500].contains(&first) {
            assert_eq!((status, arrived.len()), (first, 1));
            continue;
        }
        let [edited, again] = &arrived[..] else { panic!("{} arrived", arrived.len()) };
        assert!(status == second && edited.body != body && again.body == body);
        observer.call(&request);
        assert_eq!(format!("{again:?}"), format!("{:?}", service.one()));
        resent += 1;
    }
    assert_eq!(sordino.metric("resent_total", &[]), resent);
}

#[test]
fn the_original_follows_a_refusal_that_is_early_or_endless_whatever_the_callers_version() {
    let large = padded(900_000);
    let length = large.len().to_string();
    let service = Upstream::raw(move |mut wire| {
        while let Some(mut request) = wire.head() {
            if request.header("content-length") == Some(&length) {
                wire.read_body(&mut request, false);
                answer(&mut wire, 200);
            } else if request.header("x-endless").is_some() {
                wire.read_body(&mut request, false);
                wire.send("HTTP/1.1 400 X\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n");
            } else {
                wire.send("HTTP/1.1 413 X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
                return;
            }
        }
    });
    let sordino = Sordino::with(service.address, json!({"safeguard": {"suspend": false}}));
    for headers in ["", "x-endless: 1\r\n", "connection: close\r\n"] {
        let request = String::from_utf8(post(headers, &large)).unwrap();
        for version in ["HTTP/1.1", "HTTP/1.0"] {
            assert_eq!(sordino.call(request.replacen("HTTP/1.1", version, 1)).status(), 200);
        }
    }
    let request = http::Request::post("http://test/v1/decide").body(Http2Client::full(large));
    let client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    assert_eq!(RUNTIME.block_on(client.call(request.unwrap())).status, 200);
    assert_eq!(sordino.metric("resent_total", &["outcome=accepted"]), 7);
}

#[test]
fn a_body_that_is_signed_in_a_header_that_the_config_does_not_list_is_accepted() {
    let service = Upstream::answering(|request, wire| {
        let signature = request.body.len().to_string();
        answer(wire, if request.header("x-mac") == Some(&signature) { 200 } else { 401 });
    });
    let sordino = Sordino::before(service.address);
    let request = post(&format!("x-mac: {}\r\n", FIXED.len()), FIXED);
    for address in [service.address, sordino.address] {
        let mut wire = Wire::to(address);
        (0..50).for_each(|_| assert_eq!(wire.call(&request).status(), 200));
    }
    assert_eq!(
        (sordino.logged("edits_suspended")["status"].as_u64(), service.accepted()),
        (Some(401), 2)
    );
}

#[test]
fn a_caller_whose_own_requests_are_refused_suspends_nothing_and_does_not_double_its_load() {
    let service = Upstream::answering(|request, wire| {
        answer(wire, if request.header("authorization").is_some() { 200 } else { 401 });
    });
    let sordino = Sordino::before(service.address);
    let mut wire = sordino.connect();
    (0..210).for_each(|_| assert_eq!(wire.call(post("", FIXED)).status(), 401));
    assert_eq!(service.take().len(), 210 + 10 + 20);
    assert_eq!(sordino.metric("resent_total", &["outcome=refused"]), 30);
    wire.call(post("authorization: a\r\n", FIXED));
    wire.call(post("", FIXED));
    assert_eq!((service.take().len(), suspended(&sordino, "fixed_v1")), (3, 0));
    assert_eq!(events(&sordino.stop(), "edit_refused"), [] as [Value; 0]);
}

#[test]
fn failing_edits_are_never_sent_twice_and_are_suspended_after_a_trial() {
    for (status, resend) in [(500, true), (404, true), (422, false)] {
        let (service, _) = strict(status);
        let sordino = Sordino::with(service.address, json!({"safeguard": {"resend": resend}}));
        assert_eq!((failures(&sordino, FIXED, 300), service.take().len()), (20, 300));
        let line = sordino.logged("edits_suspended");
        assert_eq!(
            json!([line["cause"], line["status"], line["edited_failed"]]),
            json!(["failed", status, 12])
        );
    }
}

#[test]
fn a_service_that_fails_everything_stays_quiet() {
    let service = Upstream::answering(|_, wire| answer(wire, 503));
    let sordino = Sordino::before(service.address);
    assert_eq!(failures(&sordino, FIXED, 1000), 1000);
    let unedited = service.take().iter().filter(|it| it.text() == FIXED).count();
    assert!((1..=30).contains(&unedited), "{unedited}");
    assert_eq!(suspended(&sordino, "fixed_v1"), 0);
}

#[test]
fn a_suspension_survives_a_reload_and_a_new_route_or_service_is_tried_at_once() {
    let (service, status) = strict(500);
    let sordino = Sordino::before(service.address);
    failures(&sordino, FIXED, 40);
    sordino.reload(json!({"log": {"level": "warn"}}));
    assert_eq!((failures(&sordino, FIXED, 10), suspended(&sordino, "fixed_v1")), (0, 1));
    for off in [json!({"mode": "observe"}), json!({"safeguard": {"suspend": false}})] {
        sordino.reload(off);
        assert_eq!(suspended(&sordino, "fixed_v1"), 0);
    }
    sordino.reload(json!({"decision": {"prior": {"alpha": 2}}}));
    assert_eq!((failures(&sordino, FIXED, 10), suspended(&sordino, "fixed_v1")), (1, 1));

    let address = service.address;
    status.store(200, SeqCst);
    service.die();
    until("the port closes", || refuses(sordino.address));
    let service = Upstream::at(address);
    until("the port opens", || !refuses(sordino.address));
    until("edits resume", || {
        sordino.decide(FIXED).status() == 200 && suspended(&sordino, "fixed_v1") == 0
    });
    sordino.logged_where(|line| line["event"] == "edits_resumed" && line["reason"] == "accepted");
    assert!(service.take().last().unwrap().text().contains("posteriors"));
}

#[test]
fn in_a_batch_only_the_refused_variant_goes_unedited() {
    let (service, _) = strict(400);
    let sordino = Sordino::with(service.address, json!({"decision": {"each": "all"}}));
    let batch = format!(r#"{{"all":[{OTHER},7,{FIXED},{OTHER},{FIXED}]}}"#);
    assert_eq!(failures(&sordino, &batch, 40), 0);
    let last = service.take().pop().unwrap().json();
    let is_filled = [0, 2, 3, 4].map(|at| last["all"][at]["posteriors"].is_object());
    assert_eq!(is_filled, [true, false, true, false]);
    assert_eq!(sordino.metric("resent_total", &["variant=fixed_v1"]), 17);
    let told = events(&sordino.stop(), "edits_suspended");
    assert_eq!(told.iter().map(|line| &line["variant"]).collect::<Vec<_>>(), ["fixed_v1"]);
}

#[test]
fn a_large_body_for_whose_original_there_is_no_room_is_not_edited() {
    let (release, held) = std::sync::mpsc::channel::<()>();
    let held = parking_lot::Mutex::new(held);
    let service = Upstream::answering(move |request, wire| {
        if request.header("x-hold").is_some() {
            let _ = held.lock().recv();
        }
        answer(wire, 200);
    });
    let limits = json!({"max_body_bytes": "64KiB", "max_buffered_bytes": "64KiB"});
    let sordino = Sordino::with(service.address, json!({"limits": limits}));
    let (large, mut first) = (padded(40_000), sordino.connect());
    first.send(post("x-hold: 1\r\n", &large));
    assert_ne!(service.one().text(), large);
    sordino.decide(&large);
    assert_eq!(service.one().text(), large);
    assert_eq!(sordino.metric("uninspected_total", &["reason=buffer_full"]), 1);
    drop(release);
    first.response();
    sordino.decide(&large);
    assert_ne!(service.one().text(), large);
}

#[test]
fn a_resent_request_has_a_client_span_for_each_attempt() {
    let ((service, _), collector) = (strict(422), Collector::start("http/protobuf", false));
    let tracing = json!({"endpoint": collector.url, "sample_ratio": 1});
    let sordino = Sordino::with(service.address, json!({"tracing": tracing}));
    sordino.decide(FIXED);
    let trace = sordino.logged("edit_refused")["trace_id"].as_str().unwrap().to_owned();
    let (server, _) = collector.trace(&trace);
    assert_eq!(attribute(&server.attributes, "sordino.edit"), "resent");
    for (request, status) in service.take().iter().zip(["422", "200"]) {
        let spans = &collector.received.lock().spans;
        let parent = request.header("traceparent").unwrap();
        let client = spans.iter().find(|span| parent.contains(&hex(&span.span_id))).unwrap();
        assert_eq!(client.parent_span_id, server.span_id);
        assert_eq!(attribute(&client.attributes, "http.response.status_code"), status);
    }
}

#[test]
fn a_grpc_status_counts_as_its_http_equivalent_and_only_a_trailers_only_refusal_is_resent() {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let server = Http2Server::start(move |request| {
        counter.fetch_add(1, SeqCst);
        async move {
            let asked = |name: &str| request.headers().get(name).cloned();
            let code = asked("sordino-treatment").and(asked("x-code")).unwrap_or(0.into());
            let mut status = HeaderMap::from_iter([("grpc-status".parse().unwrap(), code)]);
            status.extend(
                asked("x-message")
                    .map(|it| ("grpc-message".parse::<http::HeaderName>().unwrap(), it)),
            );
            let mut response = Response::new(Http2Client::full(""));
            if asked("x-late").is_some() {
                let trailers = futures_util::stream::iter([Ok(Frame::trailers(status))]);
                *response.body_mut() = http_body_util::StreamBody::new(trailers).boxed_unsync();
            } else {
                *response.headers_mut() = status;
            }
            response.headers_mut().insert("content-type", "application/grpc".parse().unwrap());
            Ok(response)
        }
    });
    let source = r#"syntax = "proto3"; service S { rpc D(Q) returns (Q); }
        message Q { string policy_variant = 1; map<string, E> posteriors = 2; }
        message E { double alpha = 1; double beta = 2; }"#;
    let route = json!({"protobuf": {"source": source, "method": "S/D"}});
    let sordino =
        Sordino::with(server.address, json!({"decision": route, "safeguard": {"suspend": false}}));
    let client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    let call = |code: u8, more: (&str, &str)| {
        let request = grpc_request(PATH).header("x-code", u16::from(code)).header(more.0, more.1);
        let request = request.body(Http2Client::full("\0\0\0\0\n\n\u{8}fixed_v1")).unwrap();
        (RUNTIME.block_on(client.call(request)).grpc_status(), calls.swap(0, SeqCst))
    };
    for (code, status) in [
        (3, 400),
        (9, 400),
        (11, 400),
        (16, 401),
        (7, 403),
        (5, 404),
        (8, 429),
        (2, 500),
        (13, 500),
        (12, 501),
        (14, 503),
        (4, 504),
    ] {
        let labels = [&format!("status={status}")[..], "origin=service", "treatment=fill"];
        let before = sordino.metric("responses_total", &labels);
        let is_refusal = status <= 403;
        assert_eq!(call(code, ("x-late", "1")), (code, 1));
        assert_eq!(call(code, ("x-at-once", "1")), if is_refusal { (0, 2) } else { (code, 1) });
        assert_eq!(
            sordino.metric("responses_total", &labels) - before,
            if is_refusal { 1 } else { 2 }
        );
    }
    assert_eq!(call(8, ("x-message", "Received message larger than max (99 vs. 20)")), (0, 2));
}

#[test]
fn a_null_entry_is_invalid_with_no_check_configured() {
    let config = file(config(json!({})).to_string());
    let anomalies = |entries: &str| {
        let body = format!(r#"{{"policy_variant":"thompson_v1","posteriors":{{{entries}}}}}"#);
        cli(&["explain", "-c", &config, "--json"], body).json()["anomalies"].clone()
    };
    let nulls = r#""no_ad":null,"pod_1":null,"pod_2":null,"pod_3": null"#;
    assert_eq!(anomalies(nulls), json!(["invalid_posteriors"]));
    assert_eq!(anomalies(&format!("{nulls},{}", nulls.replace("null", "{}"))), json!([]));
}
