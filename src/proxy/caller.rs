//! What the requests on one caller's connection share with each other, and with the server.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use compact_str::{CompactString, ToCompactString};
use parking_lot::Mutex;
use tokio::time::Sleep;

use super::Shared;
use crate::net::Backlog;
use crate::upstream::{Client, Tunnel};

pub struct Caller {
    pub shared: Arc<Shared>,
    pub client: Client,
    /// Only HTTP/2 uses it.
    pub backlog: Arc<Backlog>,
    pub(super) address: IpAddr,
    pub(super) address_text: CompactString,
    begun: AtomicUsize,
    in_flight: AtomicUsize,
    /// The latest request has its response's head.
    answering: AtomicBool,
    /// hyper may hold bytes that it has not written.
    unflushed: AtomicBool,
    closing: AtomicBool,
    resetting: AtomicBool,
    tunnel: Mutex<Option<Box<Tunnel>>>,
    /// The timer of an earlier request. Moving one on costs far less than making one.
    pub(super) spare_timer: Mutex<Option<Pin<Box<Sleep>>>>,
}

impl Caller {
    pub fn new(shared: Arc<Shared>, client: Client, address: IpAddr) -> Arc<Self> {
        let address = address.to_canonical();
        Arc::new(Self {
            shared,
            client,
            backlog: Arc::default(),
            address,
            address_text: address.to_compact_string(),
            begun: AtomicUsize::new(0),
            in_flight: AtomicUsize::new(0),
            answering: AtomicBool::new(false),
            unflushed: AtomicBool::new(false),
            closing: AtomicBool::new(false),
            resetting: AtomicBool::new(false),
            tunnel: Mutex::default(),
            spare_timer: Mutex::default(),
        })
    }

    /// Says whether this is the connection's only request in flight.
    pub(super) fn begin_request(&self) -> bool {
        self.begun.fetch_add(1, Relaxed);
        self.answering.store(false, Relaxed);
        self.backlog.clear();
        self.in_flight.fetch_add(1, Relaxed) == 0
    }

    pub(super) fn begin_response(&self) {
        self.answering.store(true, Relaxed);
    }

    pub(super) fn end_request(&self) {
        self.unflushed.store(true, Relaxed);
        self.backlog.clear();
        self.in_flight.fetch_sub(1, Relaxed);
    }

    pub fn set_unflushed(&self, unflushed: bool) {
        self.unflushed.store(unflushed, Relaxed);
    }

    pub fn has_unflushed_bytes(&self) -> bool {
        self.unflushed.load(Relaxed)
    }

    pub fn requests_begun(&self) -> usize {
        self.begun.load(Relaxed)
    }

    pub fn has_requests(&self) -> bool {
        self.in_flight.load(Relaxed) > 0
    }

    /// Whether the next byte that an HTTP/1 caller gets is the first of a response.
    pub fn awaits_response(&self) -> bool {
        self.has_requests() && !self.answering.load(Relaxed) && !self.has_unflushed_bytes()
    }

    /// Whether an HTTP/1 connection is between two requests, with everything written.
    pub fn is_idle(&self) -> bool {
        !(self.has_requests() || self.has_unflushed_bytes() || self.is_closing())
    }

    /// Has an HTTP/1 connection close behind the response that it is about to get.
    pub fn close_after_response(&self) {
        self.closing.store(true, Relaxed);
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing.load(Relaxed)
    }

    /// Has the connection end with a reset, which no caller can take for the end of a response.
    pub(super) fn reset_on_close(&self) {
        self.resetting.store(true, Relaxed);
    }

    pub fn resets_on_close(&self) -> bool {
        self.resetting.load(Relaxed)
    }

    pub(super) fn switch_to(&self, tunnel: Tunnel) {
        *self.tunnel.lock() = Some(tunnel.into());
    }

    /// The service's end, if the last response switched protocols.
    pub fn take_tunnel(&self) -> Option<Box<Tunnel>> {
        self.tunnel.lock().take()
    }
}
