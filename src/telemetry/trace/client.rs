//! The client behind a trusted proxy, as that proxy's headers name it.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, HeaderName};

use crate::decision::protocol::header_list;

#[derive(Debug, Clone, Copy, Default)]
pub struct Client {
    pub address: Option<IpAddr>,
    pub used_https: bool,
}

impl Client {
    /// Each proxy on the way adds to these lists, so the first item is of the client's own hop.
    pub fn of(headers: &HeaderMap) -> Self {
        let first = |name| {
            let name = HeaderName::from_static(name);
            str::from_utf8(header_list(headers, &name).next()?).ok()
        };
        let address = |text: &str| {
            text.parse().or_else(|_| text.parse().map(|with_port: SocketAddr| with_port.ip())).ok()
        };
        Self {
            address: first("x-forwarded-for").and_then(address),
            used_https: first("x-forwarded-proto")
                .is_some_and(|it| it.eq_ignore_ascii_case("https")),
        }
    }
}
