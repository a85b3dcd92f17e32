//! Answers every request at once, and counts what the proxy did to it.

use std::cell::RefCell;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;
use h2::server::SendResponse;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream, UnixListener};
use tokio::sync::Notify;
use tokio::task::spawn_local;

use crate::message::{self, Message};

/// Posteriors are looked for this near either end of a body. Lua's encoder may put them first.
const SEARCHED: usize = 4096;
/// How the example's last action begins, in JSON and in protobuf.
const LAST_ACTION: [&[u8]; 2] = [b"\"pod_3\":", b"\x08\x03\x11"];
/// A gRPC message with a decision in it.
const GRPC_DECISION: &[u8] = b"\0\0\0\0\x05\x10\x01\x18\xd8\x04";
const JSON_DECISION: &str = r#"{"action":"pod_1","cooldown_seconds":600}"#;
const MAX_ID: usize = 1 << 26;

static RESTART: Notify = Notify::const_new();

/// `GET /stats` gives the counts and resets them, and `GET /count` only the requests so far.
/// `GET /restart` drops every other connection with no warning, as a worker's restart does.
/// `GET /retire` has it begin, or cease, to answer 422 to a body with the last action.
/// A request with `?answer=N` gets N bytes. `/v1/traces` is answered as a collector would.
#[derive(clap::Args)]
pub struct Upstream {
    #[arg(long)]
    port: u16,
    /// Listen on this Unix socket too
    #[arg(long)]
    unix: Option<PathBuf>,
}

#[derive(Default, serde::Serialize)]
struct Stats {
    requests: u64,
    /// The body has the last action's entry.
    complete: u64,
    classified: u64,
    duplicates: u64,
    /// These count nowhere else.
    refused: u64,
    #[serde(skip)]
    is_retired: bool,
    #[serde(skip)]
    seen: Vec<bool>,
}

impl Stats {
    /// Says whether the request is accepted.
    fn count(&mut self, request: &Message<'_>) -> bool {
        let body = request.body;
        let ends =
            [&body[body.len().saturating_sub(SEARCHED)..], &body[..body.len().min(SEARCHED)]];
        let has = |action| ends.iter().any(|end| memchr::memmem::find(end, action).is_some());
        let is_complete = LAST_ACTION.into_iter().any(has);
        if is_complete && self.is_retired {
            self.refused += 1;
            return false;
        }
        self.requests += 1;
        self.complete += u64::from(is_complete);
        self.classified += u64::from(request.classified);
        if let Some(id) = request.id.filter(|&id| id < MAX_ID) {
            self.seen.resize(self.seen.len().max(id + 1), false);
            self.duplicates += u64::from(std::mem::replace(&mut self.seen[id], true));
        }
        true
    }
}

impl Upstream {
    pub async fn run(self) -> io::Result<()> {
        spawn(self.port, self.unix)?;
        std::future::pending().await
    }
}

/// Serves on the current `LocalSet`.
pub fn spawn(port: u16, unix: Option<PathBuf>) -> io::Result<SocketAddr> {
    let stats = Rc::<RefCell<Stats>>::default();
    if let Some(path) = unix {
        let (listener, stats) = (UnixListener::bind(path)?, stats.clone());
        spawn_local(async move {
            while let Ok((stream, _)) = listener.accept().await {
                spawn_local(serve(stream, stats.clone()));
            }
        });
    }
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, port).into())?;
    let listener = socket.listen(4096)?;
    let address = listener.local_addr()?;
    spawn_local(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let stats = stats.clone();
            spawn_local(async move {
                tokio::select! {
                    biased;
                    _ = serve_either_version(stream, stats) => {}
                    () = RESTART.notified() => {}
                }
            });
        }
    });
    Ok(address)
}

async fn serve_either_version(stream: TcpStream, stats: Rc<RefCell<Stats>>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut start = [0; 3];
    stream.peek(&mut start).await?;
    if start != *b"PRI" {
        return serve(stream, stats).await;
    }
    let mut connection = h2::server::handshake(stream).await.map_err(io::Error::other)?;
    while let Some(Ok((request, respond))) = connection.accept().await {
        spawn_local(answer_http2(request, respond, stats.clone()));
    }
    Ok(())
}

async fn answer_http2(
    mut request: http::Request<h2::RecvStream>,
    mut respond: SendResponse<Bytes>,
    stats: Rc<RefCell<Stats>>,
) -> Result<(), h2::Error> {
    let body = message::read_http2(request.body_mut()).await?;
    let classified = request.headers().contains_key("sordino-policy");
    stats.borrow_mut().count(&Message {
        first_line: b"",
        body: &body,
        closes: false,
        classified,
        id: None,
    });
    let is_grpc = request.headers().get("content-type").is_some_and(|it| it == "application/grpc");
    let media_type = if is_grpc { "application/grpc" } else { "application/json" };
    let head = http::Response::builder().header("content-type", media_type).body(());
    let mut stream = respond.send_response(head.expect("it is valid"), false)?;
    if !is_grpc {
        return stream.send_data(JSON_DECISION.into(), true);
    }
    stream.send_data(GRPC_DECISION.into(), false)?;
    let status = (http::HeaderName::from_static("grpc-status"), 0.into());
    stream.send_trailers([status].into_iter().collect())
}

fn response(content_type: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

fn wanted_length(first_line: &[u8]) -> Option<usize> {
    let query = &first_line[memchr::memchr(b'?', first_line)?..];
    str::from_utf8(query).ok()?.strip_prefix("?answer=")?.split(' ').next()?.parse().ok()
}

async fn serve(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    stats: Rc<RefCell<Stats>>,
) -> io::Result<()> {
    let decision = response("application/json", JSON_DECISION);
    let mut buffer = Vec::new();
    loop {
        let request = message::read(&mut stream, &mut buffer).await?;
        let other = if request.first_line.starts_with(b"GET /stats") {
            Some(response("application/json", &serde_json::to_string(&stats.take())?))
        } else if request.first_line.starts_with(b"GET /restart") {
            RESTART.notify_waiters();
            Some(response("text/plain", ""))
        } else if request.first_line.starts_with(b"GET /count") {
            Some(response("text/plain", &stats.borrow().requests.to_string()))
        } else if request.first_line.starts_with(b"POST /v1/traces") {
            Some(response("application/x-protobuf", ""))
        } else if request.first_line.starts_with(b"GET /retire") {
            stats.borrow_mut().is_retired ^= true;
            Some(response("text/plain", ""))
        } else if !stats.borrow_mut().count(&request) {
            Some(response("text/plain", "pod_3 is retired").replace("200 OK", "422 No"))
        } else {
            wanted_length(request.first_line).map(|it| response("text/plain", &"a".repeat(it)))
        };
        let answer = other.as_ref().unwrap_or(&decision);
        if request.closes {
            let last = answer.replacen("\r\n", "\r\nconnection: close\r\n", 1);
            return stream.write_all(last.as_bytes()).await;
        }
        stream.write_all(answer.as_bytes()).await?;
    }
}
