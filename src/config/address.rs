//! The addresses that sordino listens on and connects to.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::str::FromStr;

use http::Uri;
use http::uri::Authority;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Listen {
    At(SocketAddr),
    /// Every address, of IPv4 and, where the host has it, of IPv6.
    Everywhere {
        port: u16,
    },
}

impl Listen {
    /// Whether a connection to `target` would come back here.
    pub fn receives(self, target: &Target) -> bool {
        let Address::Tcp { host, port } = &target.address else { return false };
        let Some(ip) = parse_ip(host) else { return false };
        let ip = if ip.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { ip };
        match self {
            Self::At(own) if !own.ip().is_unspecified() => own == SocketAddr::new(ip, *port),
            Self::At(own) => ip.is_loopback() && own.port() == *port,
            Self::Everywhere { port: own } => ip.is_loopback() && own == *port,
        }
    }
}

fn parse_ip(host: &str) -> Option<IpAddr> {
    if host == "localhost" { Some(Ipv4Addr::LOCALHOST.into()) } else { host.parse().ok() }
}

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let listen = match text.strip_prefix(':').map(str::parse) {
            Some(Ok(port)) => Some(Self::Everywhere { port }),
            _ => text.replacen("localhost:", "127.0.0.1:", 1).parse().ok().map(Self::At),
        };
        listen.ok_or_else(|| {
            format!("`{text}` is not an address; write 127.0.0.1:8080, [::1]:8080 or :8080")
        })
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(address) => address.fmt(f),
            Self::Everywhere { port } => write!(f, ":{port}"),
        }
    }
}

/// Where the service is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Target {
    pub address: Address,
    /// The `Host` of a request that came without one.
    pub authority: Authority,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl Target {
    /// The server of an `http://` URL, whatever its path.
    pub fn of_url(url: &Uri) -> Result<Self, String> {
        let authority = match (url.scheme_str(), url.authority()) {
            (Some("http"), Some(authority)) if !authority.as_str().contains('@') => authority,
            (Some("https"), _) => return Err("TLS to the service is not supported".into()),
            _ => return Err("write it as http://127.0.0.1:8000 or unix:/path/to/socket".into()),
        };
        let port = match &authority.as_str()[authority.host().len()..] {
            "" => 80,
            _ => authority.port_u16().filter(|&port| port > 0).ok_or("the port must be 1-65535")?,
        };
        let host = authority.host().trim_matches(['[', ']']).to_owned();
        Ok(Self { address: Address::Tcp { host, port }, authority: authority.clone() })
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(path) = text.strip_prefix("unix:") {
            let path = path.strip_prefix("//").unwrap_or(path);
            if !path.starts_with('/') || path.len() > 103 {
                return Err("a socket's path must be absolute, and at most 103 bytes".into());
            }
            let address = Address::Unix(path.into());
            return Ok(Self { address, authority: Authority::from_static("localhost") });
        }
        let url = text.parse::<Uri>().unwrap_or_default();
        let target = Self::of_url(&url)?;
        if url.path() != "/" || url.query().is_some() {
            return Err("must have no path: requests keep the one that they came with".into());
        }
        Ok(target)
    }
}
