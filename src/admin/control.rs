//! The control socket: the only way by which a request's body leaves sordino for a person.
//!
//! It has a thread of its own, so that redacting and encoding hold up neither requests nor probes.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::OwnedWriteHalf;
use tokio::net::{UnixListener, UnixStream};
use tokio::time::{sleep, timeout};

use super::recording::Recording;
use crate::net::{ACCEPT_BACKOFF, Permits};
use crate::proxy::Shared;
use crate::record::{Message, Order};
use crate::telemetry::Event;

const MAX_CLIENTS: usize = 4;
/// An order may have a schema in it.
const MAX_ORDER_BYTES: u64 = 4 << 20;
/// How long a client may take to send its order, and to read what is left when the recording ends.
const PATIENCE: Duration = Duration::from_secs(60);

/// Its file is removed when it is dropped.
pub struct ControlSocket {
    path: PathBuf,
    listener: net::UnixListener,
}

impl ControlSocket {
    /// Replaces the socket of a process that has gone: a restarted container finds its volumes as
    /// it left them.
    pub fn bind(path: &Path) -> io::Result<Self> {
        if let Ok(metadata) = path.symlink_metadata() {
            if !metadata.file_type().is_socket() {
                return Err(io::Error::other("something else is there"));
            }
            if net::UnixStream::connect(path).is_ok() {
                return Err(io::Error::other("another process listens there"));
            }
            fs::remove_file(path)?;
        }
        // Nobody can connect before `listen`, and by then the mode is set.
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        socket.bind(&SockAddr::unix(path)?)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        socket.listen(16)?;
        socket.set_nonblocking(true)?;
        Ok(Self { path: path.to_owned(), listener: socket.into() })
    }

    /// Serves until the process ends.
    pub fn serve(&self, shared: Arc<Shared>) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            UnixListener::from_std(self.listener.try_clone()?)?
        };
        let thread = std::thread::Builder::new().name("control".into());
        thread.spawn(move || runtime.block_on(accept(listener, shared))).map(drop)
    }
}

impl Drop for ControlSocket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

async fn accept(listener: UnixListener, shared: Arc<Shared>) {
    let clients = Permits::default();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_BACKOFF).await;
            continue;
        };
        let Some(permit) = clients.acquire(1, MAX_CLIENTS) else { continue };
        let shared = shared.clone();
        tokio::spawn(async move {
            if let Err(error) = serve(stream, shared).await {
                tracing::debug!(%error, "a recording was cut short");
            }
            drop(permit);
        });
    }
}

async fn serve(stream: UnixStream, shared: Arc<Shared>) -> io::Result<()> {
    let (reader, mut writer) = stream.into_split();
    let (mut reader, mut line) = (BufReader::new(reader.take(MAX_ORDER_BYTES)), Vec::new());
    timeout(PATIENCE, reader.read_until(b'\n', &mut line)).await??;
    let order = serde_json::from_slice::<Order>(&line);
    drop(line);
    let order = order.map_err(|error| format!("the recording request is not valid: {error}"));
    let mut recording = match order.and_then(|order| Recording::start(order, shared.clone())) {
        Ok(recording) => recording,
        Err(reason) => return send(&mut writer, &Message::Refused(reason)).await,
    };
    let (tap, duration) = (recording.tap.clone(), recording.duration());
    shared.telemetry.emit(Event::Recording { seconds: duration.as_secs() });

    let write = async {
        while let Some(record) = recording.next().await {
            send(&mut writer, &Message::Record(record)).await?;
        }
        send(&mut writer, &Message::End(recording.finish())).await
    };
    // The tap closes on time, also while a stalled reader holds up the writing.
    let stop = async {
        let _ = timeout(duration, reader.read_u8()).await;
        shared.recorder.close(&tap);
        sleep(PATIENCE).await;
    };
    tokio::select! {
        written = write => written,
        () = stop => Err(io::ErrorKind::TimedOut.into()),
    }
}

async fn send(writer: &mut OwnedWriteHalf, message: &Message) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    writer.write_all(&line).await
}
