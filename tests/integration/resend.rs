//! When the original follows a refused edit, and when it must not.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fastrand::Rng;
use http::{HeaderMap, Response};
use http_body::Frame;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::support::*;

/// Runs the same calls against two new services, directly and through sordino.
fn directly_and_through_sordino<T>(
    service: impl Fn() -> Upstream,
    changes: Value,
    calls: impl Fn(SocketAddr) -> T,
) -> [T; 2] {
    let (alone, behind) = (service(), service());
    let sordino = Sordino::with(behind.address, changes);
    [calls(alone.address), calls(sordino.address)]
}

#[test]
fn a_batch_that_is_refused_halfway_has_its_first_items_booked_once() {
    let service = || {
        let booked = AtomicUsize::new(0);
        Upstream::answering(move |request, wire| {
            let items = request.json()["all"].as_array().unwrap().clone();
            let good = items.iter().take_while(|item| item["bad"].is_null()).count();
            let total = booked.fetch_add(good, SeqCst) + good;
            wire.respond(400, &format!("{total} booked; bad item with posteriors pod_3"));
        })
    };
    let batch = format!(r#"{{"all":[{FIXED},{FIXED},{{"policy_variant":"fixed_v1","bad":1}}]}}"#);
    let [direct, proxied] =
        directly_and_through_sordino(service, json!({"decision": {"each": "all"}}), |address| {
            Wire::to(address).call(post("", &batch)).text().to_owned()
        });
    assert!(direct.starts_with("2 booked") && proxied == direct, "{proxied}");
}

#[test]
fn bad_secrets_lock_an_account_no_sooner_than_they_do_directly() {
    let service = || {
        let bad = AtomicUsize::new(0);
        Upstream::answering(move |request, wire| match request.header("x-secret") {
            _ if bad.load(SeqCst) >= 5 => answer(wire, 423),
            Some("good") => answer(wire, 200),
            _ => {
                bad.fetch_add(1, SeqCst);
                answer(wire, 401);
            }
        })
    };
    let statuses = directly_and_through_sordino(service, json!({}), |address| {
        let mut wire = Wire::to(address);
        ["bad", "bad", "bad", "good", "good", "good"]
            .map(|secret| wire.call(post(&format!("x-secret: {secret}\r\n"), FIXED)).status())
    });
    assert_eq!(statuses, [[401, 401, 401, 200, 200, 200]; 2]);
}

#[test]
fn forbidden_requests_use_no_more_of_a_quota_than_they_do_directly() {
    let service = || {
        let used = AtomicUsize::new(0);
        Upstream::answering(move |request, wire| match request.header("x-forbidden") {
            _ if used.fetch_add(1, SeqCst) >= 100 => answer(wire, 429),
            Some("true") => answer(wire, 403),
            _ => answer(wire, 200),
        })
    };
    let served = directly_and_through_sordino(service, json!({}), |address| {
        let mut wire = Wire::to(address);
        let requests =
            (0..100).map(|number| post(&format!("x-forbidden: {}\r\n", number % 10 < 3), FIXED));
        requests.filter(|request| wire.call(request).status() == 200).count()
    });
    assert_eq!(served, [70, 70]);
}

#[test]
fn a_one_time_challenge_reaches_the_caller() {
    let service = || {
        // Only the first challenge for a request is ever accepted.
        let challenged = Mutex::new(HashMap::new());
        Upstream::answering(move |request, wire| {
            let mut challenged = challenged.lock();
            let count = challenged.entry(request.header("x-id").unwrap().to_owned()).or_insert(0);
            *count += 1;
            wire.respond(
                if request.header("x-nonce") == Some("1") { 200 } else { 401 },
                &count.to_string(),
            );
        })
    };
    let served = directly_and_through_sordino(service, json!({}), |address| {
        let mut wire = Wire::to(address);
        let is_served = |id: &usize| {
            let nonce = wire.call(post(&format!("x-id: {id}\r\n"), FIXED)).text().to_owned();
            wire.call(post(&format!("x-id: {id}\r\nx-nonce: {nonce}\r\n"), FIXED)).status() == 200
        };
        (0..20).filter(is_served).count()
    });
    assert_eq!(served, [20, 20]);
}

/// The service accepts the edit. Each request asks for its own answer, whether or not it is edited.
#[test]
fn by_default_no_batch_and_no_request_whose_refusal_does_not_name_the_edit_arrives_twice() {
    const UNRELATED: [&str; 7] = [
        "",
        "bad user",
        "pod_30 is unknown",
        "my_posteriors_x",
        "alphabet",
        r#"{"code":"resource_exhausted"}"#,
        r#"{"detail":[{"loc":["body","policy_variant"]}]}"#,
    ];
    const NAMING: [&str; 3] =
        ["unknown action pod_3", "Posteriors: not allowed", r#"{"alpha":["bad"]}"#];
    let service = Upstream::answering(|request, wire| {
        wire.respond(
            request.header("x-status").unwrap().parse().unwrap(),
            request.header("x-text").unwrap(),
        );
    });
    let batches = json!({"batch": {"paths": ["/batch"], "each": "all"}});
    let sordino = Sordino::with(service.address, json!({"routes": batches}));
    let (mut random, mut twice) = (Rng::with_seed(27), 0);
    for round in 0..1500 {
        // A new route has its refusals believed again.
        if round % 50 == 0 {
            sordino.reload(json!({"routes": batches, "decision": {"prior": {"alpha": round + 1}}}));
        }
        let status = random
            .choice([200, 400, 400, 401, 403, 404, 409, 412, 413, 422, 422, 429, 500])
            .unwrap();
        let (is_batch, names_the_edit) = (random.u8(..3) == 0, random.u8(..4) == 0);
        let text =
            if names_the_edit { random.choice(NAMING) } else { random.choice(UNRELATED) }.unwrap();
        let headers = format!("x-status: {status}\r\nx-text: {text}\r\n");
        let request = if is_batch {
            let items = vec![FIXED; random.usize(1..4)].join(",");
            post_to("/batch", &headers, format!(r#"{{"all":[{items}]}}"#))
        } else {
            post(&headers, FIXED)
        };
        let response = sordino.call(request);
        assert_eq!((response.status(), response.text()), (status, text));
        let may_be_resent =
            !is_batch && (status == 413 || names_the_edit && [400, 422].contains(&status));
        let arrived = service.take().len();
        assert!(arrived == 1 || arrived == 2 && may_be_resent, "{arrived} of {status} {text}");
        twice += arrived - 1;
    }
    // After the first original that is refused too, no more are resent until the next reload.
    assert!((10..=30).contains(&twice), "{twice}");
}

#[test]
fn a_refusal_is_resent_if_it_names_what_sordino_added_or_removed() {
    let service = Upstream::answering(|request, wire| {
        let status = if request.own_headers().is_empty() { 200 } else { 400 };
        wire.respond(status, request.header("x-text").unwrap());
    });
    let rules = json!({
        "stripped": {"policy": "fixed", "treatment": "strip"},
        "defaulted": {"policy": "fixed", "defaults": {"context.device": "tv"}},
    });
    let changes = json!({"decision": {"variants": rules}, "safeguard": {"suspend": false}});
    let sordino = Sordino::with(service.address, changes);
    let partial =
        r#"{"policy_variant":"fixed_v1","posteriors":{"no_ad":{},"pod_1":{},"pod_2":{}}}"#;
    let stripped = r#"{"policy_variant":"stripped","posteriors":{"no_ad":{}}}"#;
    for (body, named, not_named) in [
        (FIXED, &["posteriors", "no_ad", "beta"][..], &["policy_variant", "device"][..]),
        (partial, &["pod_3"], &["posteriors.pod_1.alpha"]),
        (stripped, &["posteriors", "no_ad"], &["pod_3"]),
        (
            r#"{"policy_variant":"defaulted"}"#,
            &["context.device"],
            &["context", "posteriors", "pod_3"],
        ),
    ] {
        let status =
            |text: &&str| sordino.call(post(&format!("x-text: bad {text}\r\n"), body)).status();
        assert!(named.iter().all(|text| status(text) == 200), "{body}");
        assert!(not_named.iter().all(|text| status(text) == 400), "{body}");
    }
}

#[test]
fn a_refusal_that_is_read_and_not_resent_reaches_the_caller_as_it_does_directly() {
    let large = "x".repeat(200_000);
    let refusals = [
        "HTTP/1.1 400 X\r\ncontent-length: 0\r\n\r\n".to_owned(),
        format!("HTTP/1.1 422 X\r\ncontent-length: 200000\r\n\r\n{large}"),
        "HTTP/1.1 429 X\r\ntrailer: x-t\r\ntransfer-encoding: chunked\r\n\r\n1\r\na\r\n1\r\nb\r\n0\r\nx-t: 1\r\n\r\n".into(),
        "HTTP/1.1 400 X\r\ncontent-length: 9\r\n\r\nshort".into(),
    ];
    for refusal in refusals {
        let service = || {
            let refusal = refusal.clone();
            Upstream::answering(move |_, wire| {
                wire.send(&refusal).stream().shutdown(std::net::Shutdown::Write).unwrap();
            })
        };
        let [direct, proxied] = directly_and_through_sordino(service, json!({}), |address| {
            let it = Wire::to(address).call(post("", FIXED));
            (
                it.status(),
                it.header("content-length").map(str::to_owned),
                it.body,
                it.trailers,
                it.complete,
            )
        });
        assert_eq!(direct, proxied);
    }
}

#[test]
fn a_compressed_refusal_and_those_of_twirp_and_connect_are_understood() {
    for (status, headers, body) in [
        (422, "content-encoding: gzip\r\n", gzip(REFUSAL)),
        (
            429,
            "",
            br#"{"code":"resource_exhausted","message":"size 9 is larger than max 5"}"#.to_vec(),
        ),
        (412, "", br#"{"code":"failed_precondition","msg":"pod_3 is retired"}"#.to_vec()),
    ] {
        let service = Upstream::answering(move |request, wire| {
            if !is_filled(request) {
                return answer(wire, 200);
            }
            wire.send(format!(
                "HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n",
                body.len()
            ));
            wire.send(&body);
        });
        assert_eq!(Sordino::before(service.address).failures(FIXED, 60), 0, "{status}");
    }
}

#[test]
fn once_an_original_is_refused_too_refusals_are_resent_only_after_a_comparison() {
    let service = Upstream::answering(|request, wire| {
        let is_retired = request.header("x-retired").is_some() && is_filled(request);
        answer(wire, if is_retired || request.header("x-invalid").is_some() { 422 } else { 200 });
    });
    let sordino = Sordino::before(service.address);
    let mut wire = sordino.connect();
    (0..200).for_each(|_| assert_eq!(wire.call(post("x-invalid: 1\r\n", FIXED)).status(), 422));
    assert_eq!((service.take().len(), sordino.is_suspended("fixed_v1")), (201, false));
    assert_eq!(sordino.metric("resent_total", &["outcome=refused"]), 1);

    assert_eq!(sordino.failures(FIXED, 2000), 0);
    let failed =
        (0..200).filter(|_| wire.call(post("x-retired: 1\r\n", FIXED)).status() != 200).count();
    assert!((1..=40).contains(&failed) && sordino.is_suspended("fixed_v1"), "{failed}");
    assert_eq!(events(&sordino.stop(), "edit_refused"), [] as [Value; 0]);
}

#[test]
fn with_resend_true_each_refusal_is_resent_but_only_if_the_body_was_edited() {
    let (service, status) = strict(200);
    let sordino =
        Sordino::with(service.address, json!({"safeguard": {"resend": true, "suspend": false}}));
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
    let sordino =
        Sordino::with(service.address, json!({"safeguard": {"resend": true, "suspend": false}}));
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
    let sordino =
        Sordino::with(service.address, json!({"safeguard": {"resend": true, "suspend": false}}));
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
fn with_resend_true_a_body_that_is_signed_in_a_header_that_the_config_does_not_list_is_accepted() {
    let service = Upstream::answering(|request, wire| {
        let signature = request.body.len().to_string();
        answer(wire, if request.header("x-mac") == Some(&signature) { 200 } else { 401 });
    });
    let sordino = Sordino::with(service.address, json!({"safeguard": {"resend": true}}));
    let request = post(&format!("x-mac: {}\r\n", FIXED.len()), FIXED);
    for address in [service.address, sordino.address] {
        let mut wire = Wire::to(address);
        (0..80).for_each(|_| assert_eq!(wire.call(&request).status(), 200));
    }
    assert_eq!(
        (sordino.logged("edits_suspended")["status"].as_u64(), service.accepted()),
        (Some(401), 2)
    );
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
fn a_grpc_status_counts_as_its_http_equivalent_and_a_refusal_is_resent_from_headers_or_trailers() {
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
    let sordino = Sordino::with(
        server.address,
        json!({"decision": route, "safeguard": {"resend": true, "suspend": false}}),
    );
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
        for place in ["x-late", "x-at-once"] {
            assert_eq!(call(code, (place, "1")), if is_refusal { (0, 2) } else { (code, 1) });
        }
        assert_eq!(
            sordino.metric("responses_total", &labels) - before,
            if is_refusal { 0 } else { 2 }
        );
    }
    assert_eq!(call(8, ("x-message", "Received message larger than max (99 vs. 20)")), (0, 2));

    sordino.reload(json!({"safeguard": {"resend": "auto"}}));
    assert_eq!(call(3, ("x-message", "unknown action %22POD_3%22")), (0, 2));
    assert_eq!(call(3, ("x-message", "the user is unknown")), (3, 1));
    assert_eq!(call(7, ("x-message", "pod_3 is not yours")), (7, 1));
}
