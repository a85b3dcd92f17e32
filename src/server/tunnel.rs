//! After a 101, bytes are copied both ways unread: WebSockets and other upgrades.

use bytes::Bytes;
use tokio::io::{AsyncWriteExt, copy_bidirectional};

use super::caller::CallerSocket;
use crate::net::socket::Socket;
use crate::upstream::dial::Stream;

/// The service's end of a connection that has switched protocols, and what it sent behind its 101.
pub struct Tunnel(pub Socket<Stream>, pub Bytes);

impl Tunnel {
    /// `early` is what the caller sent behind its request. Ends with both sides, or `silence`.
    pub async fn run(
        self,
        mut caller: CallerSocket,
        early: Bytes,
        silence: impl Future<Output = ()>,
    ) {
        let Self(mut service, greeting) = self;
        let copy = async {
            caller.write_all(&greeting).await?;
            service.write_all(&early).await?;
            copy_bidirectional(&mut caller, &mut service).await
        };
        tokio::select! {
            _ = copy => {}
            () = silence => {}
        }
    }
}
