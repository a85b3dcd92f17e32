//! Seeded requests go to a recording service directly and through sordino. What arrives and what
//! comes back must be the same, but for the treatment, sordino's headers and the framing.

use fastrand::Rng;
use http_body_util::BodyExt;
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

fn seed_of(request: &Message) -> u64 {
    request.header("x-seed").unwrap().parse().unwrap()
}

fn respond(request: &Message, wire: &mut Wire) {
    let random = &mut Rng::with_seed(!seed_of(request));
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

const CALLERS: u64 = 8;
const REQUESTS: u64 = 400;

/// What arrived and what came back, each in the order of the seeds.
type Run = (Vec<Message>, Vec<Message>);

/// Each arrives exactly once. Returns how many were filled.
fn compare((sent, answers): Run, (arrived, came_back): Run) -> usize {
    assert_eq!([sent.len(), arrived.len()], [REQUESTS as usize; 2]);
    let mut filled = 0;
    for (mut sent, arrived) in sent.into_iter().zip(arrived) {
        if arrived.header("sordino-treatment") == Some("fill") {
            assert_eq!(std::mem::replace(&mut sent.body, FILLED.into()), FIXED.as_bytes());
            filled += 1;
        }
        let added = ["content-length", "transfer-encoding", "x-forwarded-for", "sordino-"];
        assert_eq!(comparable(arrived, &added), comparable(sent, &added));
    }
    for (seed, (answer, came_back)) in answers.into_iter().zip(came_back).enumerate() {
        let added: &[_] = if answer.header("date") == Some("now") { &[] } else { &["date"] };
        assert!(came_back.header("date").is_some());
        assert_eq!(comparable(came_back, added), comparable(answer, added), "seed {seed}");
    }
    filled
}

fn over_http1(address: std::net::SocketAddr, upstream: &Upstream) -> Run {
    let caller = |number: u64| {
        let mut wire = Wire::to(address);
        let seeds = number * REQUESTS / CALLERS..(number + 1) * REQUESTS / CALLERS;
        let call = |request: Vec<u8>| match request.starts_with(b"HEAD") {
            true => wire.send(&request).head().unwrap(),
            false => wire.call(&request),
        };
        seeds.map(request).map(call).collect::<Vec<_>>()
    };
    let answers = std::thread::scope(|scope| {
        let callers: Vec<_> = (0..CALLERS).map(|n| scope.spawn(move || caller(n))).collect();
        callers.into_iter().flat_map(|caller| caller.join().unwrap()).collect()
    });
    let mut arrived = upstream.take();
    arrived.sort_by_key(seed_of);
    (arrived, answers)
}

#[test]
fn concurrent_http1_callers_and_the_service_see_the_same_with_and_without_sordino() {
    let upstream = Upstream::answering(respond);
    for mode in ["enforce", "observe"] {
        let sordino = Sordino::with(upstream.address, json!({"mode": mode}));
        let direct = over_http1(upstream.address, &upstream);
        assert_eq!(compare(direct, over_http1(sordino.address, &upstream)) > 0, mode == "enforce");
    }
}

fn fields(headers: &http::HeaderMap) -> Vec<(String, String)> {
    let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
    headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect()
}

fn header_map(lines: &str) -> http::HeaderMap {
    let fields = lines.lines().filter_map(|line| line.split_once(':'));
    fields
        .map(|(name, value)| (name.parse().unwrap(), value.trim().as_bytes().try_into().unwrap()))
        .collect()
}

/// The body in a few frames, and sometimes trailers.
fn streamed(random: &mut Rng, body: &[u8]) -> StreamBody {
    if random.bool() {
        return Http2Client::full(body.to_vec());
    }
    let (frames, stream) = stream_body();
    for chunk in body.chunks(body.len() / 5 + 1) {
        frames.send(Ok(http_body::Frame::data(chunk.to_vec().into()))).unwrap();
    }
    if random.bool() {
        frames.send(Ok(http_body::Frame::trailers(header_map("x-sum: 7")))).unwrap();
    }
    stream
}

fn http2_request(seed: u64) -> http::Request<StreamBody> {
    let random = &mut Rng::with_seed(seed);
    let body = if random.bool() { pick(random, &[FIXED, LOST]).into() } else { noise(random) };
    let mut request = http::Request::new(streamed(random, &body));
    *request.method_mut() = pick(random, &["POST", "POST", "PUT", "PURGE"]).parse().unwrap();
    *request.uri_mut() = format!("http://a.test{}", pick(random, &TARGETS)).parse().unwrap();
    *request.headers_mut() = header_map(&format!("x-seed: {seed}\n{}", headers(random, &HEADERS)));
    request
}

#[test]
fn concurrent_http2_streams_and_the_service_see_the_same_with_and_without_sordino() {
    let received = std::sync::Arc::new(parking_lot::Mutex::new(Vec::new()));
    let record = received.clone();
    let server = Http2Server::start(move |request| {
        let record = record.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.unwrap();
            let request = Message {
                first_line: format!("{} {}", head.method, head.uri),
                headers: fields(&head.headers),
                trailers: body.trailers().map(fields).unwrap_or_default(),
                body: body.to_bytes().into(),
                complete: true,
            };
            let random = &mut Rng::with_seed(!seed_of(&request));
            record.lock().push(request);
            let body = noise(random);
            let mut response = http::Response::new(streamed(random, &body));
            *response.status_mut() = pick(random, &[200, 201, 404, 500]).try_into().unwrap();
            *response.headers_mut() = header_map(&headers(random, &["a: 1", "a: 2", "date: now"]));
            Ok(response)
        }
    });
    let run = |address| -> Run {
        let answers = RUNTIME.block_on(async {
            let clients = (0..CALLERS).map(|_| Http2Client::connect(address));
            let clients = futures_util::future::join_all(clients).await;
            let call = |seed| clients[(seed % CALLERS) as usize].call(http2_request(seed));
            futures_util::future::join_all((0..REQUESTS).map(call)).await
        });
        let as_message = |Called { status, fields: all, body }| Message {
            first_line: status.to_string(),
            headers: fields(&all),
            body: body.into(),
            ..Message::default()
        };
        // sordino announces the trailers of a body that it has read.
        let mut arrived: Vec<_> =
            received.lock().drain(..).map(|request| comparable(request, &["trailer"])).collect();
        arrived.sort_by_key(seed_of);
        (arrived, answers.into_iter().map(as_message).collect())
    };
    let sordino = Sordino::with(server.address, json!({"upstream": {"protocol": "http2"}}));
    assert!(compare(run(server.address), run(sordino.address)) > 0);
}
