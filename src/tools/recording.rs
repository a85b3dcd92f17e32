//! The client's side of a recording: from a control socket, or from pods that relay theirs.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use indicatif::ProgressBar;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::fetch::no_answer;
use super::kubectl::{self, Kubectl, Pod};
use crate::numbers::grouped;
use crate::record::{Message, Order, Summary};

/// How long a pod may take beyond the recording's own time.
const PATIENCE: Duration = Duration::from_secs(30);

/// Copies records to stdout, from any number of proxies at once.
pub struct Receiver {
    pub progress: ProgressBar,
    /// Asks each proxy to end early, and to send its summary.
    pub stop: CancellationToken,
    /// Cancelled once stdout's reader has had enough.
    pub closed: CancellationToken,
}

impl Receiver {
    pub async fn socket(&self, path: &Path, order: &Order) -> Result<Summary, String> {
        let (reader, writer) =
            UnixStream::connect(path).await.map_err(unconnected(path))?.into_split();
        self.receive(reader, writer, order).await.map_err(|it| it.to_string())
    }

    pub async fn pod(
        &self,
        kubectl: &Kubectl,
        pod: &Pod,
        order: &Order,
    ) -> Result<Summary, String> {
        let mut command = kubectl.sordino_in(pod, true)?;
        // Ctrl-C signals the terminal's whole process group. kubectl gets a group of its own, so
        // that it lives long enough to deliver the summary.
        command.args(["record", "--relay"]).process_group(0);
        let mut child = command.spawn().map_err(kubectl::cannot_start)?;
        let stdin = child.stdin.take().expect("stdin is piped");
        let stdout = child.stdout.take().expect("stdout is piped");
        let mut stderr = child.stderr.take().expect("stderr is piped");
        let allowed = order.duration.saturating_add(PATIENCE);
        let relayed = async {
            match self.receive(stdout, stdin, order).await {
                Err(Failure::BrokeOff(0)) => {
                    let mut said = Vec::new();
                    let _ = stderr.read_to_end(&mut said).await;
                    Err(kubectl::complaint(&said))
                }
                received => received.map_err(|failure| failure.to_string()),
            }
        };
        timeout(allowed, relayed).await.unwrap_or_else(|_| Err(no_answer(allowed)))
    }

    /// Closing `writer` ends the recording.
    async fn receive(
        &self,
        reader: impl AsyncRead + Unpin,
        mut writer: impl AsyncWrite + Unpin,
        order: &Order,
    ) -> Result<Summary, Failure> {
        // A proxy that has gone shows in what is read.
        let _ = writer.write_all(format!("{}\n", serde_json::json!(order)).as_bytes()).await;
        let (mut lines, mut writer, mut records) =
            (BufReader::new(reader).lines(), Some(writer), 0);
        loop {
            let line = tokio::select! {
                line = lines.next_line() => line.ok().flatten(),
                () = self.stop.cancelled(), if writer.is_some() => {
                    writer = None;
                    continue;
                }
            };
            match line.and_then(|line| serde_json::from_str(&line).ok()) {
                Some(Message::Record(record)) => {
                    match writeln!(io::stdout(), "{}", serde_json::json!(record)) {
                        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                            self.closed.cancel()
                        }
                        written => written?,
                    }
                    records += 1;
                    self.progress.inc(1);
                }
                Some(Message::End(summary)) => return Ok(summary),
                Some(Message::Refused(reason)) => return Err(Failure::Refused(reason)),
                None => return Err(Failure::BrokeOff(records)),
            }
        }
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Refused(String),
    #[error("the recording broke off after {} records; those are complete", grouped(*.0))]
    BrokeOff(u64),
    #[error(transparent)]
    Stdout(#[from] io::Error),
}

/// Joins stdin and stdout to the control socket, for a [`Receiver`] outside the pod.
pub fn relay(path: &Path) -> Result<(), String> {
    let socket = std::os::unix::net::UnixStream::connect(path).map_err(unconnected(path))?;
    let relayed = socket.try_clone().and_then(|mut orders| {
        std::thread::spawn(move || {
            let _ = io::copy(&mut io::stdin(), &mut orders);
            orders.shutdown(std::net::Shutdown::Write)
        });
        io::copy(&mut &socket, &mut io::stdout())
    });
    relayed.map(drop).map_err(|error| error.to_string())
}

fn unconnected(path: &Path) -> impl Fn(io::Error) -> String {
    move |error| {
        let advice = "`sordino run --control-socket` opens it";
        format!("cannot connect to {}: {error}; {advice}", path.display())
    }
}
