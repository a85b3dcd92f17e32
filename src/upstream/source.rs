//! The address from which a service on loopback is dialled.
//!
//! Services open debug routes to 127.0.0.1 and `::1`, and believe the headers that come from
//! there. So only a caller that is itself on localhost may appear from those addresses.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::net::stream::{Stream, socket};

/// On loopback, but not localhost. Istio dials from the same address, for the same reason.
const OTHER_LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 6));

pub fn is_localhost(address: IpAddr) -> bool {
    let address = address.to_canonical();
    address == Ipv4Addr::LOCALHOST || address == Ipv6Addr::LOCALHOST
}

/// Linux takes a connection to the unspecified address for one to localhost.
pub fn is_on_loopback(service: IpAddr) -> bool {
    service.to_canonical().is_loopback() || service.is_unspecified()
}

/// The address that stands for a caller. Callers with the same origin may share connections.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Origin(IpAddr);

impl Origin {
    /// sordino's own calls.
    pub const LOCALHOST: Self = Self(IpAddr::V4(Ipv4Addr::LOCALHOST));

    /// `dialled` gives the address to which the caller connected.
    pub fn of(caller: IpAddr, dialled: impl FnOnce() -> Option<IpAddr>) -> Self {
        if caller.to_canonical().is_loopback() {
            return Self(caller.to_canonical());
        }
        let can_stand_for_it = |address: &IpAddr| match address {
            IpAddr::V4(address) => !address.is_loopback(),
            IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
        };
        Self(
            dialled()
                .map(|it| it.to_canonical())
                .filter(can_stand_for_it)
                .unwrap_or(OTHER_LOOPBACK),
        )
    }

    /// The address to bind, given `upstream.source`. With none the kernel chooses, which on
    /// loopback is localhost.
    pub fn source(self, configured: Option<IpAddr>, service: IpAddr) -> Option<IpAddr> {
        let is_ipv4 = service.to_canonical().is_ipv4();
        let source = match configured {
            Some(address) => address,
            None if self.0.is_ipv4() == is_ipv4 || is_localhost(self.0) => self.0,
            None => OTHER_LOOPBACK,
        };
        if is_on_loopback(service) && source.is_ipv4() == is_ipv4 && !is_localhost(source) {
            Some(source)
        } else {
            None
        }
    }

    /// `route` is how sordino's own connections reach the service.
    pub fn view(self, configured: Option<IpAddr>, route: Endpoints) -> ServiceView {
        if let Some(source) = self.source(configured, route.service) {
            return ServiceView { peer: Some(source), hides_remote_callers: false };
        }
        if !is_on_loopback(route.service) {
            return ServiceView { peer: Some(route.own), hides_remote_callers: false };
        }
        let localhost: IpAddr = match route.service.to_canonical() {
            IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        ServiceView {
            peer: Some(localhost),
            hides_remote_callers: configured.is_some() || !is_localhost(self.0),
        }
    }
}

/// The two ends of a connection to the service.
#[derive(Debug, Clone, Copy)]
pub struct Endpoints {
    pub service: IpAddr,
    pub own: IpAddr,
}

impl Endpoints {
    /// Gives nothing for a Unix socket.
    pub fn of(stream: &Stream) -> Option<Self> {
        let socket = socket(stream);
        let service = socket.peer_addr().ok()?.as_socket()?.ip();
        let own = socket.local_addr().ok()?.as_socket()?.ip();
        Some(Self { service, own })
    }
}

/// What the service sees of one caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ServiceView {
    /// The address that it takes for the caller's. There is none over a Unix socket.
    pub peer: Option<IpAddr>,
    /// It takes this caller for one on its own host, whether or not that is so.
    pub hides_remote_callers: bool,
}

#[test]
fn only_localhost_appears_as_localhost_wherever_another_address_can_reach_the_service() {
    // The caller, what it dialled, the setting, the service; its peer, and whether that misleads.
    for row in [
        "127.0.0.1 127.0.0.1 auto 127.0.0.1 default false",
        "::1 ::1 auto 127.0.0.1 default false",
        "::ffff:127.0.0.2 ::ffff:127.0.0.1 auto 127.0.0.1 127.0.0.2 false",
        "127.0.0.6 10.0.0.2 auto ::1 default true",
        "10.0.0.1 10.0.0.2 auto 127.0.0.1 10.0.0.2 false",
        "::ffff:10.0.0.1 ::ffff:10.0.0.2 auto 0.0.0.0 10.0.0.2 false",
        "10.0.0.1 127.0.0.1 auto 127.0.0.1 127.0.0.6 false",
        "fd00::1 fd00::2 auto ::1 fd00::2 false",
        "fd00::1 fd00::2 auto 127.0.0.1 127.0.0.6 false",
        "fe80::1 fe80::2 auto 127.0.0.1 127.0.0.6 false",
        "10.0.0.1 10.0.0.2 auto ::1 default true",
        "10.0.0.1 10.0.0.2 auto 10.0.0.9 default false",
        "10.0.0.1 10.0.0.2 127.0.0.9 127.0.0.1 127.0.0.9 false",
        "10.0.0.1 10.0.0.2 127.0.0.1 127.0.0.1 default true",
        "127.0.0.1 127.0.0.1 127.0.0.1 ::1 default true",
        "10.0.0.1 10.0.0.2 127.0.0.1 10.0.0.9 default false",
    ] {
        let words: Vec<_> = row.split(' ').collect();
        let address = |at: usize| words[at].parse::<IpAddr>().ok();
        let (origin, service) =
            (Origin::of(address(0).unwrap(), || address(1)), address(3).unwrap());
        assert_eq!(origin.source(address(2), service), address(4), "{row}");
        let view = origin.view(address(2), Endpoints { service, own: service });
        assert_eq!(view.hides_remote_callers, words[5] == "true", "{row}");
    }
}
