//! Opens connections to the service, over TCP or a Unix socket.

use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpSocket, TcpStream, UnixStream, lookup_host};
use tokio::time::{sleep, timeout};
use tokio_util::either::Either;
use tracing::debug;

use super::keep_alive::KeepAlive;
use super::source::is_on_loopback;
use super::version::ServiceVersion;
use super::{Error, ErrorKind, Liveness, Origin};
use crate::config::{Address, settings};
use crate::net::stream::Stream;
use crate::net::{Memory, Permit, Permits, Socket, probe_when_idle, reset_on_close};

/// The side that closes first holds its port in `TIME_WAIT` for a minute. All connections to a service
/// on another host come from sordino's ports, which could run out. So past this many connections in
/// a minute, they end with a reset, which holds no port.
const GENTLE_CLOSES_PER_MINUTE: NonZeroU32 = NonZeroU32::new(200).expect("it is not zero");

/// The file descriptors that connections on both sides may use.
#[derive(Clone)]
pub struct Descriptors {
    pub permits: Permits,
    pub limit: usize,
}

/// What the clients on all workers share.
pub struct Dialer {
    pub memory: Arc<Memory>,
    pub liveness: Arc<Liveness>,
    pub keep_alive: Arc<KeepAlive>,
    pub version: ServiceVersion,
    descriptors: Descriptors,
    gentle_closes: DefaultDirectRateLimiter,
    /// Where sordino itself listens.
    own_address: Option<SocketAddr>,
}

impl Dialer {
    pub fn new(
        memory: Arc<Memory>,
        liveness: Arc<Liveness>,
        descriptors: Descriptors,
        own_address: Option<SocketAddr>,
    ) -> Arc<Self> {
        let gentle_closes = RateLimiter::direct(Quota::per_minute(GENTLE_CLOSES_PER_MINUTE));
        Arc::new(Self {
            memory,
            liveness,
            keep_alive: Arc::default(),
            version: ServiceVersion::default(),
            descriptors,
            gentle_closes,
            own_address,
        })
    }

    /// For a caller's second or later connection. A quarter is left for callers that are new.
    pub fn extra_descriptor(&self) -> Result<Permit, Error> {
        let Descriptors { permits, limit } = &self.descriptors;
        let none_left =
            || ErrorKind::NoDescriptor.because("sordino is close to its limit on open files");
        permits.acquire(1, limit / 4 * 3).ok_or_else(none_left)
    }

    /// Connects for a caller. After a refusal it returns once sordino's own port has closed, so
    /// that the caller's next attempt is refused too.
    pub async fn connect(
        &self,
        settings: &settings::Upstream,
        origin: Origin,
    ) -> Result<Socket, Error> {
        match self.open(settings, origin).await {
            Ok(stream) => {
                debug!(upstream = settings.url, "connected to the service");
                self.liveness.connected();
                Ok(Socket::new(stream, settings.write_timeout))
            }
            Err(error) if is_refusal(&error) && self.liveness.confirm_refusal().await => {
                Err(ErrorKind::Down.because(error))
            }
            Err(error) => Err(ErrorKind::Connect.because(error)),
        }
    }

    pub async fn open(&self, settings: &settings::Upstream, origin: Origin) -> io::Result<Stream> {
        let open = async {
            match &settings.target.address {
                Address::Tcp { host, port } => {
                    self.open_host(host, *port, settings, origin).await.map(Either::Left)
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
        };
        let opened = timeout(settings.connect_timeout, open).await;
        opened.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot connect to {}: {error}", settings.url))
        })
    }

    async fn open_host(
        &self,
        host: &str,
        port: u16,
        settings: &settings::Upstream,
        origin: Origin,
    ) -> io::Result<TcpStream> {
        let mut addresses: Vec<_> = lookup_host((host, port)).await?.collect();
        addresses.iter_mut().for_each(|it| it.set_ip(it.ip().to_canonical()));
        // `localhost` has two addresses. The IPv4 one comes first, because only there can any caller
        // be given a source address that the service does not take for localhost.
        addresses.sort_by_key(|it| !(it.is_ipv4() && it.ip().is_loopback()));
        let mut failure = None;
        for address in addresses {
            match self.open_address(address, settings, origin).await {
                Ok(stream) => return Ok(stream),
                // If this host has no IPv6, that error must not hide a refusal over IPv4.
                Err(_) if failure.as_ref().is_some_and(is_refusal) => {}
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.unwrap_or_else(|| io::Error::other("the name has no address")))
    }

    async fn open_address(
        &self,
        address: SocketAddr,
        settings: &settings::Upstream,
        origin: Origin,
    ) -> io::Result<TcpStream> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_nodelay(true)?;
        if let Some(source) = origin.source(settings.source, address.ip()) {
            // Otherwise each `bind` takes a port for itself. A sandbox may lack the option.
            let _ = setsockopt(&socket, sockopt::IpBindAddressNoPort, &true);
            socket.bind((source, 0).into()).map_err(|error| {
                io::Error::other(format!("cannot dial from {source} (`upstream.source`): {error}"))
            })?;
        }
        let stream = socket.connect(address).await?;
        if !is_on_loopback(address.ip()) {
            probe_when_idle((&stream).into())?;
            if self.gentle_closes.check().is_err() {
                reset_on_close((&stream).into(), true);
            }
        }
        if self.leads_back(address.port(), &stream)? {
            return Err(io::Error::other("that is sordino's own `listen` address"));
        }
        Ok(stream)
    }

    /// The config's check cannot tell where a host name, or the pod's own address, leads.
    fn leads_back(&self, port: u16, stream: &TcpStream) -> io::Result<bool> {
        let Some(own) = self.own_address.filter(|own| own.port() == port) else { return Ok(false) };
        let (peer, local) = (stream.peer_addr()?.ip(), stream.local_addr()?.ip());
        let listens_there = own.ip().is_unspecified() && (own.is_ipv6() || peer.is_ipv4());
        Ok(peer == own.ip() || listens_there && (peer == local || peer.is_loopback()))
    }
}

/// A time-out is no refusal: a service that is only overloaded still serves other callers.
pub fn is_refusal(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, NotFound};
    matches!(error.kind(), ConnectionRefused | NotFound | HostUnreachable | NetworkUnreachable)
}
