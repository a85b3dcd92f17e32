//! What the service learns of its caller, and the headers that the RFCs ask of a proxy.

use http::Request;
use serde_json::json;

use crate::support::*;

const CLAIMS: &str = "x-forwarded-for: 192.0.2.1\r\nx-forwarded-for: 192.0.2.2\r\n\
                      x-forwarded-proto: https\r\nx_forwarded_host: a.test\r\n\
                      forwarded: for=192.0.2.1\r\nx-real-ip: 192.0.2.1\r\nx-forwarded-user: ann\r\n";

fn arrives(trusted: serde_json::Value, headers: &str) -> Vec<String> {
    let upstream = Upstream::start();
    let sordino = Sordino::with(upstream.address, json!({"forwarded": {"trusted": trusted}}));
    sordino.call(format!("GET / HTTP/1.1\r\n{headers}\r\n"));
    let mut headers = upstream.one().headers;
    headers.sort_by(|a, b| a.0.cmp(&b.0));
    headers.iter().map(|(name, value)| format!("{name}: {value}")).collect()
}

#[test]
fn a_trusted_peers_headers_pass_as_they_came_and_it_is_named_if_it_sends_none() {
    let mut sent: Vec<_> = CLAIMS.lines().collect();
    sent.sort();
    for trusted in [json!(["10.0.0.0/8", "127.0.0.0/8"]), json!(["127.0.0.1"])] {
        assert_eq!(arrives(trusted.clone(), CLAIMS), sent);
        assert_eq!(arrives(trusted, ""), ["x-forwarded-for: 127.0.0.1"]);
    }
}

#[test]
fn any_other_peers_claims_are_replaced_by_its_address() {
    for trusted in [json!(["10.0.0.0/8", "::1"]), json!([])] {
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
