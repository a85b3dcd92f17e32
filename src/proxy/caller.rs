//! What the requests on one caller's connection share with each other, and with the server.

use std::cell::{Cell, OnceCell, RefCell};
use std::net::IpAddr;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::{Arc, Weak};

use compact_str::{CompactString, ToCompactString};
use tokio::time::Sleep;

use super::trust::{Circumstances, Trust};
use super::{LastChunk, Shared};
use crate::config::Config;
use crate::net::Backlog;
use crate::upstream::{Client, Tunnel};

/// What requests tell the owner of their connection, and ask of it.
pub trait CallerConnection {
    /// Gives the number of the connection's other requests in flight.
    fn begin_request(&self) -> usize;
    fn begin_response(&self);
    fn end_request(&self);
    /// Whether the next HTTP/1 response should be the last.
    fn wants_to_close(&self) -> bool;
    /// Has an HTTP/1 connection end behind the response that it is about to get.
    fn close_after_response(&self, how: Closing);
}

/// How an HTTP/1 connection ends. A later one in this list overrides an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Closing {
    Normally,
    /// The caller may still be sending the request that has been answered.
    WithRequestUnread,
    /// No caller can take a reset for the end of a response.
    WithReset,
}

pub struct Caller {
    pub shared: Arc<Shared>,
    pub client: Client,
    pub last_chunk: LastChunk,
    connection: Rc<dyn CallerConnection>,
    address: IpAddr,
    address_text: CompactString,
    /// The address that it has dialled. It is not looked up for a caller on loopback.
    dialled: Option<IpAddr>,
    /// It is worked out once for each config.
    trust: RefCell<Option<(Weak<Config>, Trust)>>,
    /// Set for HTTP/2.
    backlog: OnceCell<Rc<Backlog>>,
    tunnel: Cell<Option<Box<Tunnel>>>,
    large_body: tokio::sync::Mutex<()>,
    spare_timer: Cell<Option<Pin<Box<Sleep>>>>,
}

impl Caller {
    pub fn new(
        shared: Arc<Shared>,
        connection: Rc<dyn CallerConnection>,
        client: Client,
        address: IpAddr,
        dialled: Option<IpAddr>,
    ) -> Rc<Self> {
        let address = address.to_canonical();
        Rc::new(Self {
            shared,
            client,
            last_chunk: LastChunk::default(),
            connection,
            address,
            address_text: address.to_compact_string(),
            dialled,
            trust: RefCell::default(),
            backlog: OnceCell::new(),
            tunnel: Cell::default(),
            large_body: tokio::sync::Mutex::default(),
            spare_timer: Cell::default(),
        })
    }

    pub fn address(&self) -> IpAddr {
        self.address
    }

    pub fn address_text(&self) -> &CompactString {
        &self.address_text
    }

    pub fn connection(&self) -> &dyn CallerConnection {
        &*self.connection
    }

    pub fn trust(&self, config: &Arc<Config>) -> Trust {
        let mut known = self.trust.borrow_mut();
        if let Some((known_for, trust)) = &*known
            && known_for.as_ptr() == Arc::as_ptr(config)
        {
            return *trust;
        }
        let circumstances = Circumstances {
            caller: self.address,
            pod_address: self.dialled.filter(|_| self.shared.is_in_a_pod),
            service_view: self.client.service_view(&config.upstream),
            source: config.upstream.source,
            trusted: config.proxy.trusted.as_deref(),
            outsiders: config.proxy.outsiders,
        };
        let trust = circumstances.trust();
        *known = Some((Arc::downgrade(config), trust));
        trust
    }

    /// Call it when the caller turns out to speak HTTP/2.
    pub fn start_backlog(&self) -> Rc<Backlog> {
        self.backlog.get_or_init(|| Backlog::new(self.client.account())).clone()
    }

    pub fn backlog(&self) -> Option<&Rc<Backlog>> {
        self.backlog.get()
    }

    pub fn switch_to(&self, tunnel: Tunnel) {
        self.connection.close_after_response(Closing::Normally);
        self.tunnel.set(Some(tunnel.into()));
    }

    /// The service's end, if the last response switched protocols.
    pub fn take_tunnel(&self) -> Option<Box<Tunnel>> {
        self.tunnel.take()
    }

    /// A connection has one large body judged at a time, however many streams it has.
    pub async fn turn_for_a_large_body(&self) -> impl Drop {
        self.large_body.lock().await
    }

    /// The timer of an earlier request. Moving one on costs far less than making one.
    pub fn take_spare_timer(&self) -> Option<Pin<Box<Sleep>>> {
        self.spare_timer.take()
    }

    pub fn keep_timer(&self, timer: Pin<Box<Sleep>>) {
        self.spare_timer.set(Some(timer));
    }
}
