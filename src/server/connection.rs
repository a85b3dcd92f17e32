//! Sets up a caller's connection, and serves it in the version of HTTP that it speaks.

use std::future::pending;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;

use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::task::spawn_local;
use tracing::{Instrument, debug, debug_span};

use super::handle::{Actions, Handle};
use super::registry::Registry;
use super::socket::{CallerSocket, SharedStream};
use super::state::Event;
use super::times::Timeouts;
use super::{http1, http2};
use crate::config::settings;
use crate::lifecycle::DrainGuard;
use crate::net::Permit;
use crate::proxy::{Caller, Shared};
use crate::telemetry::Fault;
use crate::upstream::{ClientFactory, Origin, Version};

/// What the acceptor has set aside for a connection.
pub struct Accepted {
    pub peer: SocketAddr,
    /// Counts it against `limits.max_connections`.
    pub permit: Permit,
    /// For its own descriptor, and for that of one connection to the service.
    pub descriptors: Permit,
    pub guard: DrainGuard,
}

pub async fn serve(
    stream: TcpStream,
    accepted: Accepted,
    shared: Arc<Shared>,
    clients: ClientFactory,
    registry: Rc<Registry>,
) {
    let Accepted { peer, permit, descriptors, guard } = accepted;
    let settings = shared.config.load().server;
    let handle = Handle::new(Timeouts::of(&settings));
    let dialled = dialled_address(&stream, peer);
    let listener = handle.clone();
    let client = clients.client(Origin::of(peer.ip(), || dialled), descriptors, move |notice| {
        listener.tell(Event::Service(notice));
    });
    let registration = registry.register(handle.clone(), client.account().clone());
    let caller = Caller::new(shared, handle.clone(), client, peer.ip(), dialled);
    let socket = CallerSocket::new(stream, caller.clone(), handle.clone(), settings.caller_timeout);
    let watcher = spawn_local(watch(socket.stream(), caller.clone(), handle.clone()));

    let span = debug_span!("connection", %peer);
    serve_caller(socket, &caller, handle, &settings).instrument(span.clone()).await;
    debug!(parent: &span, "a caller's connection has ended");

    // In this order, whoever waits for the registration's end finds the permits free, and a
    // shutdown that the guard releases does not count this connection as cut.
    watcher.abort();
    let _ = watcher.await;
    drop((caller, permit, registration, guard));
}

/// It matters only for a remote caller, so a local one saves the system call.
fn dialled_address(stream: &TcpStream, peer: SocketAddr) -> Option<IpAddr> {
    if peer.ip().to_canonical().is_loopback() {
        return None;
    }
    Some(stream.local_addr().ok()?.ip().to_canonical())
}

async fn serve_caller(
    mut socket: CallerSocket,
    caller: &Rc<Caller>,
    handle: Rc<Handle>,
    settings: &settings::Server,
) {
    let mut actions = Actions::new(handle.clone(), Timeouts::of(settings));
    let version = tokio::select! {
        biased;
        version = socket.read_version() => version,
        () = actions.closed() => return,
    };
    let Ok(version) = version else { return };
    handle.tell(Event::Speaks(version));
    match version {
        Version::Http1 => http1::serve(socket, caller, &handle, actions, settings).await,
        Version::Http2 => Box::pin(http2::serve(socket, caller, actions, settings)).await,
    }
}

/// Waits for what seldom happens, and looks after the caller's idle connections to the service.
/// This is a task of its own, so that requests do not pay for polling all of it.
async fn watch(stream: Rc<SharedStream>, caller: Rc<Caller>, handle: Rc<Handle>) {
    let fin = async {
        // Of tokio's interests, only this one wakes for a FIN and not for data. tokio does not
        // promise that, so `Cargo.toml` pins its minor version.
        let _ = stream.socket().ready(Interest::PRIORITY).await;
        handle.tell(Event::CallerClosed { has_unread: stream.has_unread() });
        pending::<()>().await;
    };
    tokio::select! {
        biased;
        _ = stream.socket().ready(Interest::ERROR) => handle.tell(Event::CallerReset),
        held = caller.client.account().evicted() => {
            let cause = format!(
                "memory is short, and a connection from {} held most: {} KiB",
                caller.address(),
                held >> 10
            );
            caller.shared.telemetry.fault(Fault::Backlog, &io::Error::other(cause));
            handle.tell(Event::HoldsTooMuch);
        }
        () = fin => {}
        () = caller.client.tend() => {}
    }
}
