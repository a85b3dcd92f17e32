//! Reads a closing connection to its end.

use std::io;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::timeout;

use super::times::LINGER_AT_MOST;
use crate::net::SMALL_BYTES;

/// Discards what the caller is still sending, until it has been `quiet` for that long. Closing with
/// data unread would send a reset, and that can destroy the response before the caller has read it.
pub async fn linger(stream: &TcpStream, quiet: Duration) {
    let discard = async {
        while let Ok(Ok(())) = timeout(quiet, stream.readable()).await {
            let read = stream.try_read(&mut [0; SMALL_BYTES]);
            match read {
                Ok(1..) => tokio::task::consume_budget().await,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => break,
            }
        }
    };
    let _ = timeout(LINGER_AT_MOST, discard).await;
}
