//! Finds out whether the service speaks HTTP/2, for `upstream.protocol: auto`.
//!
//! Some servers log a warning when they get HTTP/2's preface. So the service is asked only when a
//! caller speaks HTTP/2, and only once for each of its starts.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};
use tracing::debug;

use super::{Client, Error, ErrorKind};
use crate::config::settings;
use crate::net::Socket;
use crate::net::frames::{EMPTY_SETTINGS, PREFACE, begins_with_settings};

/// A service that gives no answer may only be busy. It gets HTTP/1.1 for this long, and is then
/// asked again.
const AFTER_NO_ANSWER: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, Default)]
enum Known {
    #[default]
    Nothing,
    SpeaksHttp2(bool),
    GaveNoAnswer(Instant),
}

/// All workers share it.
#[derive(Debug, Default)]
pub struct ServiceVersion {
    known: Mutex<Known>,
    /// Held while the service is asked, so that requests that come meanwhile share the answer.
    asking: tokio::sync::Mutex<()>,
}

impl ServiceVersion {
    /// Gives nothing if the service has to be asked.
    pub fn speaks_http2(&self) -> Option<bool> {
        match *self.known.lock() {
            Known::SpeaksHttp2(speaks) => Some(speaks),
            Known::GaveNoAnswer(at) if at.elapsed() < AFTER_NO_ANSWER => Some(false),
            Known::GaveNoAnswer(_) | Known::Nothing => None,
        }
    }

    /// Call it when the service has been replaced.
    pub fn forget(&self) {
        *self.known.lock() = Known::Nothing;
    }

    /// Asks on a connection of its own, on which no request is written.
    pub async fn find_out(
        &self,
        client: &Client,
        settings: &settings::Upstream,
    ) -> Result<bool, Error> {
        let connect_by = Instant::now() + settings.connect_timeout;
        let _asking = self.asking.lock().await;
        if let Some(speaks) = self.speaks_http2() {
            return Ok(speaks);
        }
        let dialled = timeout_at(connect_by, client.dial(settings, None)).await;
        let (socket, _guard) = dialled.map_err(|_| ErrorKind::connect_timeout(settings))??;
        let known = match timeout(settings.connect_timeout, greet(socket)).await {
            // An HTTP/1 server may also just close the connection.
            Ok(answer) => Known::SpeaksHttp2(answer.unwrap_or(false)),
            Err(_) => Known::GaveNoAnswer(Instant::now()),
        };
        debug!(?known, "asked whether the service speaks HTTP/2");
        *self.known.lock() = known;
        Ok(matches!(known, Known::SpeaksHttp2(true)))
    }
}

/// An HTTP/2 server's first frame is always its settings.
async fn greet(mut socket: Socket) -> io::Result<bool> {
    socket.write_all(&[PREFACE, EMPTY_SETTINGS].concat()).await?;
    let mut first = [0; EMPTY_SETTINGS.len()];
    socket.read_exact(&mut first).await?;
    Ok(begins_with_settings(&first))
}
