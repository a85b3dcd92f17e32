//! After a 101, bytes are copied both ways unread: WebSockets and other upgrades.

use std::time::Duration;

use tokio::io::{AsyncWriteExt, copy_bidirectional};

use super::socket::{CallerSocket, Reading};
use crate::upstream::Tunnel;

/// Ends when both sides have closed, or when no byte has moved for `longest_silence`.
pub(super) async fn run(mut caller: CallerSocket, mut service: Tunnel, longest_silence: Duration) {
    caller.reading = Reading::Bytes;
    let link = caller.link.clone();
    let copy = async {
        caller.write_all(&service.greeting).await?;
        copy_bidirectional(&mut caller, &mut service.socket).await
    };
    tokio::select! {
        _ = copy => {}
        () = link.silence(longest_silence) => {}
    }
}
