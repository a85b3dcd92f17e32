//! After a 101, bytes are copied both ways unread: WebSockets and other upgrades.

use bytes::Bytes;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncWriteExt, copy_bidirectional};

use super::caller::CallerSocket;

/// The service's end of a connection that has switched protocols.
pub(super) struct Tunnel(pub(super) OnUpgrade);

impl Tunnel {
    /// `early` is what the caller sent behind its request. Ends with either side, or `silence`.
    pub(super) async fn run(
        self,
        mut caller: CallerSocket,
        early: Bytes,
        silence: impl Future<Output = ()>,
    ) {
        let copy = async {
            let mut service = TokioIo::new(self.0.await.ok()?);
            service.write_all(&early).await.ok()?;
            copy_bidirectional(&mut caller, &mut service).await.ok()
        };
        tokio::select! {
            _ = copy => {}
            () = silence => {}
        }
    }
}
