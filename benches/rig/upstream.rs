//! Answers every request at once, and counts what the proxy did to it.

use std::cell::RefCell;
use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::rc::Rc;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, UnixListener};
use tokio::sync::Notify;
use tokio::task::spawn_local;

use crate::message::{self, Message};

/// Posteriors are looked for this near either end of a body. Lua's encoder may put them first.
const SEARCHED: usize = 600;
const MAX_ID: usize = 1 << 26;

static RESTART: Notify = Notify::const_new();

/// `GET /stats` gives the counts and resets them, and `GET /count` only the requests so far.
/// `GET /restart` drops every other connection with no warning, as a worker's restart does.
/// `/v1/traces` is answered as a collector would.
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
    #[serde(skip)]
    seen: Vec<bool>,
}

impl Stats {
    fn count(&mut self, request: &Message<'_>) {
        let body = request.body;
        let ends =
            [&body[body.len().saturating_sub(SEARCHED)..], &body[..body.len().min(SEARCHED)]];
        self.requests += 1;
        self.complete +=
            u64::from(ends.iter().any(|end| memchr::memmem::find(end, b"\"pod_3\"").is_some()));
        self.classified += u64::from(request.classified);
        if let Some(id) = request.id.filter(|&id| id < MAX_ID) {
            self.seen.resize(self.seen.len().max(id + 1), false);
            self.duplicates += u64::from(std::mem::replace(&mut self.seen[id], true));
        }
    }
}

impl Upstream {
    pub async fn run(self) -> io::Result<()> {
        let stats = Rc::<RefCell<Stats>>::default();
        if let Some(path) = self.unix {
            let (listener, stats) = (UnixListener::bind(path)?, stats.clone());
            spawn_local(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    spawn_local(serve(stream, stats.clone()));
                }
            });
        }
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, self.port).into())?;
        let listener = socket.listen(4096)?;
        loop {
            let (stream, _) = listener.accept().await?;
            stream.set_nodelay(true)?;
            let stats = stats.clone();
            spawn_local(async move {
                tokio::select! {
                    biased;
                    _ = serve(stream, stats) => {}
                    () = RESTART.notified() => {}
                }
            });
        }
    }
}

fn response(content_type: &str, body: &str) -> String {
    format!(
        "HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

async fn serve(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    stats: Rc<RefCell<Stats>>,
) -> io::Result<()> {
    let decision = response("application/json", r#"{"action":"pod_1","cooldown_seconds":600}"#);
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
        } else {
            stats.borrow_mut().count(&request);
            None
        };
        stream.write_all(other.as_ref().unwrap_or(&decision).as_bytes()).await?;
    }
}
