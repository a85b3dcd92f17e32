//! What the service says about a caller's connections to it, for the caller's side to pass on.

use std::rc::Rc;

use crate::net::Permit;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Version {
    Http1,
    Http2,
}

/// With `upstream.share_connections`, only [`Notice::Ping`] is passed on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    Opened(Version),
    /// Each follows an [`Notice::Opened`].
    Closed(Version),
    /// The service has sent `Connection: close` or a GOAWAY.
    Closing(Version),
    /// The service has asked whether the caller is alive, and h2 has answered in its place.
    Ping,
}

pub type OnNotice = Rc<dyn Fn(Notice)>;

/// Lives as long as one connection to the service. It holds the permit for that connection's
/// descriptor, and tells the caller's side of its start and its end.
pub struct ConnectionGuard {
    _descriptor: Rc<Permit>,
    owner: Option<(OnNotice, Version)>,
}

impl ConnectionGuard {
    pub fn of_a_caller(descriptor: Rc<Permit>, version: Version, on_notice: OnNotice) -> Self {
        on_notice(Notice::Opened(version));
        Self { _descriptor: descriptor, owner: Some((on_notice, version)) }
    }

    pub fn of_no_caller(descriptor: Rc<Permit>) -> Self {
        Self { _descriptor: descriptor, owner: None }
    }
}

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        if let Some((on_notice, version)) = &self.owner {
            on_notice(Notice::Closed(*version));
        }
    }
}
