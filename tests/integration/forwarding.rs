//! What the service learns of its caller, and the headers that the RFCs ask of a proxy.

use http::Request;
use serde_json::{Value, json};

use crate::support::*;

const CLAIMS: &str = "x-forwarded-for: 192.0.2.1\r\nx-forwarded-for: 192.0.2.2\r\n\
                      x-forwarded-proto: https\r\nx_forwarded_host: a.test\r\n\
                      forwarded: for=192.0.2.1\r\nx-real-ip: 192.0.2.1\r\nx-forwarded-user: ann\r\n\
                      script_name: /x\r\npath_info: /y\r\n";

fn trusting(networks: Value) -> Value {
    json!({"forwarded": {"trusted": networks}})
}

fn arrives(changes: Value, headers: &str) -> Vec<String> {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, changes);
    sordino.call(format!("GET / HTTP/1.1\r\n{headers}\r\n"));
    let mut headers = upstream.one().headers;
    headers.sort_by(|a, b| a.0.cmp(&b.0));
    headers.iter().map(|(name, value)| format!("{name}: {value}")).collect()
}

#[test]
fn a_trusted_peers_headers_pass_as_they_came_and_it_is_named_if_it_sends_none() {
    let mut sent: Vec<_> = CLAIMS.lines().collect();
    sent.sort();
    for trusted in
        [json!(["10.0.0.0/8", "127.0.0.0/8"]), json!(["127.0.0.1"]), json!(null)].map(trusting)
    {
        assert_eq!(arrives(trusted.clone(), CLAIMS), sent);
        assert_eq!(arrives(trusted, ""), ["x-forwarded-for: 127.0.0.1"]);
    }
}

#[test]
fn any_other_peers_claims_are_replaced_by_its_address() {
    let as_localhost = json!({"upstream": {"source": "127.0.0.1"}});
    for trusted in [trusting(json!(["10.0.0.0/8", "::1"])), trusting(json!([])), as_localhost] {
        let expected = [
            "forwarded: for=127.0.0.1",
            "x-forwarded-for: 127.0.0.1",
            "x-forwarded-user: ann",
            "x-real-ip: 127.0.0.1",
        ];
        assert_eq!(arrives(trusted, CLAIMS), expected);
    }
}

#[test]
fn the_services_peer_is_the_callers_own_address_on_loopback_also_in_a_shared_pool() {
    let upstream = Upstream::answering(|_, wire| {
        let peer = wire.stream().peer_addr().unwrap().ip().to_string();
        wire.send(format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{peer}", peer.len()));
    });
    let peers = |address| {
        [2, 1, 2, 3].map(|host| Wire::from([127, 0, 0, host], address).call(GET).text().to_owned())
    };
    let direct = peers(upstream.address);
    let by_name = format!("http://localhost:{}", upstream.address.port());
    for settings in [json!({}), json!({"share_connections": true}), json!({"url": by_name})] {
        assert_eq!(
            peers(Sordino::with(upstream.address, json!({"upstream": settings})).address),
            direct
        );
    }
    for source in ["127.0.0.1", "127.0.0.9"] {
        let sordino = Sordino::with(upstream.address, json!({"upstream": {"source": source}}));
        assert_eq!(peers(sordino.address), [source; 4]);
    }
}

#[test]
fn a_source_that_cannot_be_used_names_its_key() {
    let wrong = config(json!({"upstream": {"source": "pod", "idle_timeout": "automatic"}}));
    let ran = cli(&["check", "--config", &file(wrong.to_string())], "").exits(2);
    ran.says("upstream.source: `pod` is not `auto` or an address").says("or write `auto`");
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"upstream": {"source": "192.0.2.77"}}));
    assert!(sordino.logged("upstream_down")["error"].to_string().contains("`upstream.source`"));
}

#[test]
fn host_outlasts_a_connection_header_that_names_it_and_te_is_named_in_one() {
    let arrived = arrives(json!({}), "host: t\r\nconnection: host\r\nte: gzip, trailers\r\n");
    assert_eq!(
        arrived,
        ["connection: te", "host: t", "te: trailers", "x-forwarded-for: 127.0.0.1"]
    );
}

#[test]
fn trailers_reach_every_caller_that_can_take_them_without_those_of_the_hop() {
    let upstream = Upstream::answering(|request, wire| {
        // It ends as a last chunk does, and may be large enough for several writes.
        let body = "0\r\n\r\n".repeat(request.target()[1..].parse().unwrap());
        let head = "HTTP/1.1 200 OK\r\ntrailer: x-sum\r\ntransfer-encoding: chunked\r\n\r\n";
        let trailers = "x-sum: 7\r\nkeep-alive: timeout=5\r\nx-unannounced: 1\r\n";
        wire.send(format!("{head}{:x}\r\n{body}\r\n0\r\n{trailers}\r\n", body.len()));
    });
    let sordino = Sordino::before(upstream.address);
    let (mut direct, mut behind) = (Wire::to(upstream.address), sordino.connect());
    let pipelined = [1, 500_000, 1].map(|size| format!("GET /{size} HTTP/1.1\r\n\r\n")).concat();
    for wire in [&mut direct, &mut behind] {
        wire.send(&pipelined);
    }
    for _ in 0..3 {
        let (mut direct, mut behind) = (direct.response(), behind.response());
        direct.trailers.retain(|(name, _)| name != "keep-alive");
        behind.trailers.sort();
        assert!(behind.complete && behind.body == direct.body);
        assert_eq!(behind.trailers, direct.trailers);
    }
    assert_eq!(sordino.call("GET /1 HTTP/1.0\r\n\r\n").text(), "0\r\n\r\n");
    let client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    let called = RUNTIME
        .block_on(client.call(Request::get("http://t/1").body(Http2Client::full("")).unwrap()));
    assert!(called.fields["x-sum"] == "7" && !called.fields.contains_key("keep-alive"));
}

#[test]
fn what_is_not_a_network_is_a_config_error() {
    let config = config(json!({"forwarded": {"trusted": ["10.0.0.0/33", "ingress"]}}));
    let ran = cli(&["check", "--config", &file(config.to_string())], "").exits(2);
    ran.says("forwarded.trusted: `10.0.0.0/33` is not").says("`ingress` is not an address");
}

#[test]
fn the_authority_of_an_http2_request_replaces_its_host() {
    let upstream = Upstream::start();
    let sordino = Sordino::before(upstream.address);
    let request = Request::get("http://right.test/").header("host", "wrong.test");
    let client = RUNTIME.block_on(Http2Client::connect(sordino.address));
    RUNTIME.block_on(client.call(request.body(Http2Client::full("")).unwrap()));
    assert_eq!(upstream.one().all("host"), ["right.test"]);
}

#[test]
fn a_426_keeps_its_upgrade_and_a_response_with_no_date_gets_one() {
    let upstream = Upstream::answering(|_, wire| {
        wire.send("HTTP/1.1 426 Upgrade Required\r\nconnection: upgrade\r\nupgrade: websocket\r\ncontent-length: 0\r\n\r\n");
    });
    let response = Sordino::before(upstream.address).call(GET);
    assert_eq!(
        (response.all("upgrade"), response.all("connection")),
        (vec!["websocket"], vec!["upgrade"])
    );
    httpdate::parse_http_date(response.header("date").unwrap()).unwrap();
}
