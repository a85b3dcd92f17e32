//! Decides whether a caller is served, and whether its forwarding headers are believed.
//!
//! The service sees sordino's address in place of the caller's. That address is usually a private
//! one, so every caller would pass an allowlist such as 10.0.0.0/8. This is harmless for a caller
//! that is inside the cluster itself. For an outsider it would open what was closed.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

use crate::config::file::Outsiders;
use crate::upstream::{ServiceView, is_localhost};

/// Istio's proxy dials an app from this address over IPv6.
const ISTIO: Ipv6Addr = Ipv6Addr::new(0, 0, 0, 0, 0, 0, 0, 6);
/// Clusters with global IPv6 addresses usually take those of all their pods from one such network.
const CLUSTER_PREFIX_BITS: u8 = 56;

/// What is known about a caller, and what the config says about callers.
pub struct Circumstances<'a> {
    pub caller: IpAddr,
    /// The address that the caller has dialled, if sordino runs in a pod.
    pub pod_address: Option<IpAddr>,
    pub service_view: ServiceView,
    /// `upstream.source`, unless that is `auto`.
    pub source: Option<IpAddr>,
    /// `forwarded.trusted`, if that is set.
    pub trusted: Option<&'a [IpNet]>,
    pub outsiders: Outsiders,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Trust {
    /// It is served, and its forwarding headers pass.
    Trusted,
    /// It is served, and its forwarding headers are replaced.
    Untrusted,
    /// It is refused, because it would reach the service from an address that is inside.
    Outsider,
    /// It is refused, because it would reach the service as `::1`.
    WouldBeLocalhost,
}

impl Circumstances<'_> {
    pub fn trust(&self) -> Trust {
        let is_named = match self.trusted {
            Some(networks) => networks.iter().any(|network| network.contains(&self.caller)),
            None => is_inside(self.caller) || self.is_in_the_pods_network(),
        };
        let peer = self.service_view.peer;
        if self.outsiders == Outsiders::Refuse {
            if self.service_view.hides_remote_callers
                && peer == Some(Ipv6Addr::LOCALHOST.into())
                && !self.source.is_some_and(is_localhost)
            {
                return Trust::WouldBeLocalhost;
            }
            if !is_named && !is_inside(self.caller) && peer.is_some_and(is_inside) {
                return Trust::Outsider;
            }
        }
        // A service believes localhost. Where any caller arrives as that, it would believe the
        // whole cluster, so only a list that the user has written counts.
        let is_too_wide = self.trusted.is_none() && self.service_view.hides_remote_callers;
        if is_named && !is_too_wide { Trust::Trusted } else { Trust::Untrusted }
    }

    fn is_in_the_pods_network(&self) -> bool {
        let Some(address @ IpAddr::V6(_)) = self.pod_address else { return false };
        IpNet::new(address, CLUSTER_PREFIX_BITS).is_ok_and(|network| network.contains(&self.caller))
    }
}

/// Whether an address is one that no caller from the Internet has. Clusters also take their pods'
/// addresses from 100.64.0.0/10 and 240.0.0.0/4.
fn is_inside(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => {
            address.is_loopback()
                || address.is_private()
                || address.is_link_local()
                || matches!(address.octets(), [100, 64..128, ..] | [240..=255, ..])
        }
        IpAddr::V6(address) => {
            address.is_loopback()
                || address.is_unique_local()
                || address.is_unicast_link_local()
                || address == ISTIO
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A pod's sidecar with the default settings, before a service on 127.0.0.1.
    fn usual(caller: &str, pod: &str) -> Circumstances<'static> {
        let pod_address = pod.parse().ok();
        let peer = if pod.contains(':') { "127.0.0.6".parse().ok() } else { pod_address };
        Circumstances {
            caller: caller.parse().unwrap(),
            pod_address,
            service_view: ServiceView { peer, hides_remote_callers: false },
            source: None,
            trusted: None,
            outsiders: Outsiders::Refuse,
        }
    }

    #[test]
    fn by_default_the_inside_is_trusted_and_anyone_else_is_refused() {
        for caller in
            ["10.1.2.3", "172.31.0.1", "192.168.0.1", "100.64.0.1", "169.254.1.1", "240.1.0.2"]
        {
            assert_eq!(usual(caller, "10.0.0.5").trust(), Trust::Trusted, "{caller}");
        }
        for caller in ["::6", "fd00::1", "fe80::1", "2001:db8:0:ff::9"] {
            assert_eq!(usual(caller, "2001:db8:0:1::5").trust(), Trust::Trusted, "{caller}");
        }
        for caller in ["203.0.113.7", "35.191.3.7", "100.128.0.1", "172.32.0.1"] {
            assert_eq!(usual(caller, "10.0.0.5").trust(), Trust::Outsider, "{caller}");
        }
        assert_eq!(usual("2001:db8:0:100::9", "2001:db8:0:1::5").trust(), Trust::Outsider);
        let outside_a_pod =
            Circumstances { pod_address: None, ..usual("2001:db8::9", "2001:db8::5") };
        assert_eq!(outside_a_pod.trust(), Trust::Outsider);
    }

    #[test]
    fn a_public_caller_is_served_if_it_is_named_or_gains_nothing_or_the_config_says_so() {
        let balancer = ["35.191.0.0/16".parse().unwrap()];
        let naming =
            |caller| Circumstances { trusted: Some(&balancer), ..usual(caller, "10.0.0.5") };
        assert_eq!(naming("35.191.3.7").trust(), Trust::Trusted);
        assert_eq!(naming("10.0.0.9").trust(), Trust::Untrusted);
        assert_eq!(naming("203.0.113.7").trust(), Trust::Outsider);
        assert_eq!(usual("203.0.113.7", "198.51.100.5").trust(), Trust::Untrusted);
        let serving =
            Circumstances { outsiders: Outsiders::Serve, ..usual("203.0.113.7", "10.0.0.5") };
        assert_eq!(serving.trust(), Trust::Untrusted);
    }

    #[test]
    fn a_remote_caller_arrives_as_ipv6_localhost_only_if_the_source_asks_for_that() {
        let service_view = ServiceView { peer: "::1".parse().ok(), hides_remote_callers: true };
        let unasked = Circumstances { service_view, ..usual("10.0.0.9", "10.0.0.5") };
        assert_eq!(unasked.trust(), Trust::WouldBeLocalhost);
        assert_eq!(
            Circumstances { source: "::1".parse().ok(), ..unasked }.trust(),
            Trust::Untrusted
        );
    }
}
