//! What the requests on one caller's connection share with each other, and with the server.

use std::net::IpAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use compact_str::{CompactString, ToCompactString};
use parking_lot::Mutex;
use tokio::time::Sleep;

use super::{LastChunk, Shared};
use crate::net::Backlog;
use crate::upstream::{Client, Tunnel};

pub struct Caller {
    pub shared: Arc<Shared>,
    pub client: Client,
    /// Set for HTTP/2.
    pub backlog: OnceLock<Arc<Backlog>>,
    pub last_chunk: LastChunk,
    pub(super) address: IpAddr,
    pub(super) address_text: CompactString,
    pub opened: Instant,
    /// When its latest request ended, in microseconds since `opened`.
    last_ended: AtomicU64,
    begun: AtomicUsize,
    in_flight: AtomicUsize,
    /// The latest request has its response's head.
    answering: AtomicBool,
    /// hyper may hold bytes that it has not written.
    unflushed: AtomicBool,
    closing: AtomicBool,
    /// A request was answered before all of it had been read.
    cut_short: AtomicBool,
    resetting: AtomicBool,
    tunnel: Mutex<Option<Box<Tunnel>>>,
    /// Held while one of its large bodies is judged or waits for that.
    pub(super) large_body: tokio::sync::Mutex<()>,
    /// The timer of an earlier request. Moving one on costs far less than making one.
    pub(super) spare_timer: Mutex<Option<Pin<Box<Sleep>>>>,
}

impl Caller {
    pub fn new(shared: Arc<Shared>, client: Client, address: IpAddr) -> Arc<Self> {
        let address = address.to_canonical();
        Arc::new(Self {
            shared,
            client,
            backlog: OnceLock::new(),
            last_chunk: LastChunk::default(),
            address,
            address_text: address.to_compact_string(),
            opened: Instant::now(),
            last_ended: AtomicU64::new(0),
            begun: AtomicUsize::new(0),
            in_flight: AtomicUsize::new(0),
            answering: AtomicBool::new(false),
            unflushed: AtomicBool::new(false),
            closing: AtomicBool::new(false),
            cut_short: AtomicBool::new(false),
            resetting: AtomicBool::new(false),
            tunnel: Mutex::default(),
            large_body: tokio::sync::Mutex::default(),
            spare_timer: Mutex::default(),
        })
    }

    pub fn address(&self) -> IpAddr {
        self.address
    }

    /// Gives the number of the connection's other requests in flight.
    pub(super) fn begin_request(&self) -> usize {
        self.begun.fetch_add(1, Relaxed);
        self.answering.store(false, Relaxed);
        self.in_flight.fetch_add(1, Relaxed)
    }

    pub(super) fn begin_response(&self) {
        self.answering.store(true, Relaxed);
    }

    pub(super) fn end_request(&self) {
        let age = self.opened.elapsed();
        self.last_ended.store(age.as_secs() * 1_000_000 + u64::from(age.subsec_micros()), Relaxed);
        self.unflushed.store(true, Relaxed);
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

    /// Since when it has been idle, with nothing left to send, if it is.
    pub fn idle_since(&self) -> Option<Instant> {
        (self.is_idle() && self.client.account().held() == 0)
            .then(|| self.opened + Duration::from_micros(self.last_ended.load(Relaxed)))
    }

    pub(super) fn cut_request_short(&self) {
        self.cut_short.store(true, Relaxed);
    }

    /// Whether the caller may still be sending a request that has been answered.
    pub fn is_cut_short(&self) -> bool {
        self.cut_short.load(Relaxed)
    }

    /// Has an HTTP/1 connection close behind the response that it is about to get.
    pub fn close_after_response(&self) {
        self.closing.store(true, Relaxed);
    }

    pub(super) fn is_closing(&self) -> bool {
        self.closing.load(Relaxed)
    }

    /// Has the connection end with a reset, which no caller can take for the end of a response.
    pub fn reset_on_close(&self) {
        self.resetting.store(true, Relaxed);
    }

    pub fn resets_on_close(&self) -> bool {
        self.resetting.load(Relaxed)
    }

    pub(super) fn switch_to(&self, tunnel: Tunnel) {
        self.close_after_response();
        *self.tunnel.lock() = Some(tunnel.into());
    }

    /// The service's end, if the last response switched protocols.
    pub fn take_tunnel(&self) -> Option<Box<Tunnel>> {
        self.tunnel.lock().take()
    }
}
