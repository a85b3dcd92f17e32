//! Seeded requests go to a recording service directly and through sordino. What arrives and what
//! comes back must be the same, but for the treatment, sordino's headers and the framing.

use fastrand::Rng;
use serde_json::json;

use crate::support::*;

const TARGETS: [&str; 7] = [
    PATH,
    "/v1/decide/?q=%2F%20+&q",
    "/v1/%64ecide",
    "/",
    "/a//b/../c%2f?",
    "/caf%C3%A9;v=1?x=[1]",
    "/v1/decide",
];
const HEADERS: [&str; 9] = [
    "accept: */*",
    "Accept: text/html; q=0.9",
    "cookie: a=1; b=2",
    "cookie: c=3",
    "authorization: Bearer a.b",
    "content-type: application/json; charset=utf-8",
    "x-empty:",
    "x_under: caf\u{e9}  \t inner",
    "traceparent: 00-0123456789abcdef0123456789abcdef-00000000000000a1-01",
];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn headers(random: &mut Rng, choices: &[&str]) -> String {
    (0..random.usize(..6)).map(|_| format!("{}\r\n", pick(random, choices))).collect()
}

/// The end of the head and the body, with a length or in chunks.
fn framed(random: &mut Rng, body: &[u8]) -> Vec<u8> {
    if random.bool() {
        return [format!("content-length: {}\r\n\r\n", body.len()).as_bytes(), body].concat();
    }
    let mut framed = b"transfer-encoding: chunked\r\n\r\n".to_vec();
    for chunk in body.chunks(random.usize(body.len() / 20 + 1..body.len() + 2)) {
        framed.extend([format!("{:X}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
    }
    [&framed[..], b"0\r\n\r\n"].concat()
}

fn noise(random: &mut Rng) -> Vec<u8> {
    let mut bytes = vec![0; pick(random, &[0, 1, 300, 9_000, 150_000])];
    random.fill(&mut bytes);
    bytes
}

fn request(seed: u64) -> Vec<u8> {
    let random = &mut Rng::with_seed(seed);
    let method = pick(random, &["POST", "POST", "POST", "GET", "HEAD", "PUT", "DELETE", "PURGE"]);
    let head = format!(
        "{method} {} HTTP/1.1\r\nhost: a.test\r\nx-seed: {seed}\r\n",
        pick(random, &TARGETS)
    );
    let body = match random.u8(..6) {
        _ if matches!(method, "GET" | "HEAD") => {
            return (head + &headers(random, &HEADERS) + "\r\n").into();
        }
        0 => FIXED.into(),
        1 => LOST.into(),
        2 => format!("{PARTIAL}{}", " ".repeat(random.usize(..100_000))).into(),
        _ => noise(random),
    };
    [(head + &headers(random, &HEADERS)).into(), framed(random, &body)].concat()
}

fn respond(request: &Message, wire: &mut Wire) {
    let random = &mut Rng::with_seed(!request.header("x-seed").unwrap().parse::<u64>().unwrap());
    let status = pick(
        random,
        &[
            "200 OK",
            "201 Made It",
            "204 No Content",
            "304 Not Modified",
            "404 Not Found",
            "500 Oops",
            "503 Later",
        ],
    );
    let extra = headers(
        random,
        &["set-cookie: a=1", "Set-Cookie: b=2; Path=/", "etag: \"x\"", "vary: *", "date: now"],
    );
    wire.send(format!("HTTP/1.1 {status}\r\n{extra}"));
    let body = noise(random);
    match &status[..3] {
        "204" | "304" => wire.send("\r\n"),
        _ if request.first_line.starts_with("HEAD") => {
            wire.send(format!("content-length: {}\r\n\r\n", body.len()))
        }
        _ => wire.send(framed(random, &body)),
    };
}

/// Lines of different names may be reordered; lines of one name may not.
fn comparable(mut message: Message, ignored: &[&str]) -> Message {
    message.headers.retain(|(name, _)| !ignored.iter().any(|prefix| name.starts_with(prefix)));
    message.headers.sort_by(|a, b| a.0.cmp(&b.0));
    message
}

#[test]
fn what_arrives_and_what_comes_back_is_the_same_with_and_without_sordino() {
    let upstream = Upstream::answering(respond);
    for mode in ["enforce", "observe"] {
        let sordino = Sordino::with(upstream.address, json!({"mode": mode}));
        let mut wires = [Wire::to(upstream.address), sordino.connect()];
        let mut filled = 0;
        for seed in 0..400 {
            let request = request(seed);
            let [(mut sent, answer), (arrived, came_back)] = wires.each_mut().map(|wire| {
                let response = match request.starts_with(b"HEAD") {
                    true => wire.send(&request).head().unwrap(),
                    false => wire.call(&request),
                };
                (upstream.one(), response)
            });
            if arrived.header("sordino-treatment") == Some("fill") {
                assert_eq!(std::mem::replace(&mut sent.body, FILLED.into()), FIXED.as_bytes());
                filled += 1;
            }
            let added = ["content-length", "transfer-encoding", "x-forwarded-for", "sordino-"];
            assert_eq!(comparable(arrived, &added), comparable(sent, &added), "seed {seed}");
            let added: &[_] = if answer.header("date").is_some() { &[] } else { &["date"] };
            assert_eq!(comparable(came_back, added), comparable(answer, &[]), "seed {seed}");
        }
        assert_eq!(filled > 0, mode == "enforce");
    }
}
