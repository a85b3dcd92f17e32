//! Opens connections to the service, over TCP or a Unix socket, and notices when it has gone.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::net::{TcpStream, UnixStream};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;
use tracing::debug;

use super::{Error, ErrorKind, http1};
use crate::config::{Address, settings};
use crate::net::{Memory, Permit, Permits, Socket};

/// A dying process closes its connections and its port in any order, so a probe waits this long.
const PROBE_DELAY: Duration = Duration::from_millis(50);
/// The pause after a probe.
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

pub(super) type Stream = Either<TcpStream, UnixStream>;

/// A new connection, and the permit for its descriptor.
pub(super) type Dialed = (Socket<Stream>, Arc<Permit>);

/// Changes each time that the service turns out not to be listening.
pub type Outages = watch::Sender<()>;

/// The file descriptors that connections on both sides may use.
#[derive(Clone)]
pub struct Descriptors {
    pub permits: Permits,
    pub limit: usize,
}

/// What the clients on one worker share.
pub struct Dialer {
    pub(super) memory: Arc<Memory>,
    descriptors: Descriptors,
    outages: Outages,
    /// Where sordino itself listens.
    own_address: Option<SocketAddr>,
    /// Used only with `upstream.share_connections`.
    pub(super) shared_pool: http1::Pool,
    /// A connection was lost, and none has been made since.
    in_doubt: AtomicBool,
    doubted: Notify,
}

impl Dialer {
    pub fn new(
        memory: Arc<Memory>,
        descriptors: Descriptors,
        outages: Outages,
        own_address: Option<SocketAddr>,
    ) -> Arc<Self> {
        let (shared_pool, in_doubt, doubted) = Default::default();
        Arc::new(Self { memory, descriptors, outages, own_address, shared_pool, in_doubt, doubted })
    }

    /// Closes the shared connections that have been idle too long.
    pub fn sweep(&self) {
        self.shared_pool.sweep(self);
    }

    /// The service closed a connection unasked, which is how its death first shows.
    pub(super) fn lost_connection(&self) {
        self.in_doubt.store(true, Relaxed);
        self.doubted.notify_one();
    }

    /// After a lost connection, tries whether the service still listens, so that idle callers are
    /// sent away before their requests fail. It never ends.
    pub async fn probe(&self, settings: impl Fn() -> Arc<settings::Upstream>) {
        loop {
            self.doubted.notified().await;
            sleep(PROBE_DELAY).await;
            if self.in_doubt.swap(false, Relaxed) {
                drop(self.connect(&settings()).await);
                sleep(PROBE_INTERVAL).await;
            }
        }
    }

    /// For a caller's second or later connection. A quarter is left for callers that are new.
    pub(super) fn extra_descriptor(&self) -> Result<Permit, Error> {
        let Descriptors { permits, limit } = &self.descriptors;
        let none_left = || ErrorKind::NoDescriptor.because("the limit on open files is near");
        permits.acquire(1, limit / 4 * 3).ok_or_else(none_left)
    }

    pub(super) async fn connect(
        &self,
        settings: &settings::Upstream,
    ) -> Result<Socket<Stream>, Error> {
        use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, NotFound};

        let opened = timeout(settings.connect_timeout, self.open(&settings.target.address)).await;
        let error = match opened.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
            Ok(stream) => {
                debug!(upstream = settings.url, "connected to the service");
                self.in_doubt.store(false, Relaxed);
                return Ok(Socket::new(stream, settings.write_timeout));
            }
            Err(error) => error,
        };
        // A time-out is no outage: a service that is only overloaded still serves other callers.
        if let ConnectionRefused | NotFound | HostUnreachable | NetworkUnreachable = error.kind() {
            debug!(upstream = settings.url, %error, "the service is gone; sending callers away");
            self.outages.send_replace(());
        }
        Err(ErrorKind::Connect.because(format!("cannot connect to {}: {error}", settings.url)))
    }

    async fn open(&self, address: &Address) -> io::Result<Stream> {
        match address {
            Address::Tcp { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                if self.leads_back(*port, &stream)? {
                    return Err(io::Error::other("that is sordino's own `listen` address"));
                }
                stream.set_nodelay(true)?;
                Ok(Either::Left(stream))
            }
            Address::Unix(path) => loop {
                match UnixStream::connect(path).await {
                    // The backlog is full. TCP would try again by itself.
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                        sleep(Duration::from_millis(5)).await;
                    }
                    connected => return connected.map(Either::Right),
                }
            },
        }
    }

    /// The config's check cannot tell where a host name, or the pod's own address, leads.
    fn leads_back(&self, port: u16, stream: &TcpStream) -> io::Result<bool> {
        let Some(own) = self.own_address.filter(|own| own.port() == port) else { return Ok(false) };
        let (peer, local) = (stream.peer_addr()?.ip(), stream.local_addr()?.ip());
        let listens_there = own.ip().is_unspecified() && (own.is_ipv6() || peer.is_ipv4());
        Ok(peer == own.ip() || listens_there && (peer == local || peer.is_loopback()))
    }
}

/// Whether an idle stream is neither closed nor has bytes that nobody asked for. This costs no
/// system call unless the reactor has seen something happen on it.
pub(super) fn is_quiet(stream: &Stream) -> bool {
    let read = match stream {
        Either::Left(stream) => stream.try_read(&mut [0]),
        Either::Right(stream) => stream.try_read(&mut [0]),
    };
    read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}
