//! Asks the kernel whether a service on this host still listens, without connecting to it.
//!
//! A request that is accepted after the service has gone cannot be refused any more, so the end
//! has to be noticed within milliseconds. Connecting that often would load the service, and a
//! connection that is held open would block a server that takes one at a time.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::net::UnixDatagram;
use std::path::PathBuf;

use nix::libc;
use socket2::{Socket, Type};
use tokio_util::either::Either;

use crate::config::Address;
use crate::net::stream::Stream;

/// The type of a request to `sock_diag(7)`, and of an answer that is no error.
const SOCK_DIAG_BY_FAMILY: u16 = 20;

pub enum Listener {
    Tcp { netlink: Socket, query: Vec<u8> },
    Unix(PathBuf),
}

impl Listener {
    /// The listener that has just accepted `stream`, if the kernel shows it. It does not for another
    /// host, behind address translation, or in a sandbox with no `sock_diag`.
    pub fn behind(stream: &Stream, address: &Address) -> Option<Self> {
        let listener = match (stream, address) {
            (Either::Left(stream), _) => {
                let (service, own) = (stream.peer_addr().ok()?, stream.local_addr().ok()?);
                if !service.ip().is_loopback() && service.ip() != own.ip() {
                    return None;
                }
                let (family, protocol) = (libc::AF_NETLINK.into(), libc::NETLINK_SOCK_DIAG.into());
                let netlink =
                    Socket::new(family, Type::DGRAM.nonblocking(), Some(protocol)).ok()?;
                Self::Tcp { netlink, query: query(service) }
            }
            (_, Address::Unix(path)) => Self::Unix(path.clone()),
            _ => return None,
        };
        if listener.exists() { Some(listener) } else { None }
    }

    /// Any failure to ask gives `false`, so a "no" has to be confirmed by connecting.
    pub fn exists(&self) -> bool {
        match self {
            Self::Tcp { netlink, query } => {
                let (mut netlink, mut header) = (netlink, [0; 16]);
                // The kernel answers within the call, and drops the part of it that is not read.
                netlink.send(query).and_then(|_| netlink.read(&mut header)).is_ok()
                    && header[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes()
            }
            // A socket of the wrong type is refused with this error only while another is bound.
            Self::Unix(path) => UnixDatagram::unbound()
                .and_then(|socket| socket.connect(path))
                .is_err_and(|error: io::Error| error.raw_os_error() == Some(libc::EPROTOTYPE)),
        }
    }
}

/// An `nlmsghdr` and an `inet_diag_req_v2` that ask which socket would take a connection to
/// `service`. The kernel finds it by the same hash as for an arriving packet.
fn query(service: SocketAddr) -> Vec<u8> {
    let (family, mut address) = match service.ip() {
        IpAddr::V4(address) => (libc::AF_INET, address.octets().to_vec()),
        IpAddr::V6(address) => (libc::AF_INET6, address.octets().to_vec()),
    };
    address.resize(16, 0);
    let (any_state, no_cookie) = ([0xff; 4], [0xff; 8]);
    let (no_port, no_address, any_interface) = ([0; 2], [0; 16], [0; 4]);
    [
        &72_u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &any_state,
        &service.port().to_be_bytes(),
        &no_port,
        &address,
        &no_address,
        &any_interface,
        &no_cookie,
    ]
    .concat()
}
