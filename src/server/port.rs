//! Keeps the callers' port open for as long as the service's is.
//!
//! A refused connection is safe to retry, so balancers and clients move on to another pod. No
//! answer that sordino could give after accepting says the same.

use std::io;
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::sleep;

use super::accept::Acceptor;
use crate::lifecycle::{DrainGuard, Phase};
use crate::net::{ACCEPT_BACKOFF, BACKLOG, KernelTimer, Port};
use crate::proxy::Shared;
use crate::telemetry::Fault;
use crate::upstream::{Dialer, Prober};

/// Ends when the port has been closed for the shutdown. `first_look` is dropped once the service
/// has been tried, and the port is open if it accepted.
pub async fn follow_the_service(
    port: Port,
    mut acceptor: Acceptor,
    dialer: Arc<Dialer>,
    first_look: oneshot::Sender<()>,
    _guard: DrainGuard,
) {
    let shared = acceptor.shared().clone();
    let Shared { config, telemetry, liveness, lifecycle, .. } = &*shared;
    let timer = loop {
        match KernelTimer::new() {
            Ok(timer) => break timer,
            Err(error) => telemetry.fault(Fault::Accept, &error),
        }
        sleep(ACCEPT_BACKOFF).await;
    };
    let mut prober = Prober::new(dialer, || config.load().upstream.clone(), timer);
    let mut first_look = Some(first_look);
    let follow = async {
        loop {
            let still_down = |error: &io::Error| {
                telemetry.upstream_down(error);
                first_look = None;
            };
            prober.until_up(still_down).await;
            let listener = match port.open() {
                Ok(listener) => listener,
                Err(error) => {
                    telemetry.fault(Fault::Accept, &error);
                    sleep(ACCEPT_BACKOFF).await;
                    continue;
                }
            };
            shared.safeguard.service_replaced(std::time::Instant::now());
            liveness.publish(true);
            telemetry.upstream_up();
            first_look = None;

            let refusal = tokio::select! {
                biased;
                refusal = prober.until_down() => refusal,
                never = acceptor.accept_from(&listener) => match never {},
            };
            drop(listener);
            if let Err(error) = port.close() {
                telemetry.fault(Fault::Accept, &error);
            }
            // Only now are callers sent away, so that they cannot come back.
            liveness.publish(false);
            telemetry.upstream_down(&refusal);
        }
    };
    tokio::select! {
        () = follow => {}
        () = lifecycle.reached(Phase::Closing) => {}
    }
    // Closing the port would reset the callers that the kernel has already let in.
    for _ in 0..BACKLOG {
        let Ok((socket, peer)) = port.socket.accept() else { break };
        let stream = socket.set_nonblocking(true).and_then(|()| TcpStream::from_std(socket.into()));
        if let (Ok(stream), Some(peer)) = (stream, peer.as_socket()) {
            acceptor.admit_or_refuse(stream, peer);
        }
    }
    acceptor.stop_waiting();
}
