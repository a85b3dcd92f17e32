//! Copies requests for a recording. A request never waits here: with no room, its copy is lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, Method, request};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::decision::protocol::Framing;
use crate::net::{Permit, Permits};

/// The bytes of all copies, those being made and those in the queue. This bounds the queue.
const MAX_HELD_BYTES: usize = 8 << 20;
/// What a copy is charged beside its text.
const OVERHEAD_BYTES: usize = 1024;

/// Holds the tap of the one recording that may run.
#[derive(Default)]
pub struct Recorder {
    /// Spares every request the lock while nobody records.
    is_on: AtomicBool,
    tap: Mutex<Option<Arc<Tap>>>,
    held: Permits,
}

pub struct Tap {
    kept_headers: Vec<HeaderName>,
    /// Absent once the recording has ended.
    queue: Mutex<Option<UnboundedSender<Sample>>>,
    held: Permits,
    pub lost: AtomicU64,
    pub too_large: AtomicU64,
}

/// A request as the caller sent it, with only the headers that the recording needs.
pub struct Sample {
    pub method: Method,
    pub path: String,
    pub query: Option<String>,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    head_bytes: usize,
    permit: Permit,
}

impl Sample {
    /// The memory that it takes.
    pub fn bytes(&self) -> usize {
        self.head_bytes + self.body.capacity()
    }

    /// Gives its room to other copies. Whoever keeps it then has to bound it.
    pub fn leave_queue(&mut self) {
        self.permit = Permits::default().empty();
    }
}

/// A copy whose body is still arriving.
pub struct Copying {
    tap: Arc<Tap>,
    sample: Sample,
    max_body_bytes: usize,
}

impl Recorder {
    /// Gives nothing while another recording runs.
    pub fn open(
        &self,
        kept_headers: Vec<HeaderName>,
    ) -> Option<(Arc<Tap>, UnboundedReceiver<Sample>)> {
        let mut current = self.tap.lock();
        if current.is_some() {
            return None;
        }
        let (queue, samples) = unbounded_channel();
        let tap = current.insert(Arc::new(Tap {
            kept_headers,
            queue: Mutex::new(Some(queue)),
            held: self.held.clone(),
            lost: AtomicU64::new(0),
            too_large: AtomicU64::new(0),
        }));
        self.is_on.store(true, Relaxed);
        Some((tap.clone(), samples))
    }

    /// What is in the tap's queue can still be received.
    pub fn close(&self, tap: &Arc<Tap>) {
        let mut current = self.tap.lock();
        if current.as_ref().is_some_and(|current| Arc::ptr_eq(current, tap)) {
            *current = None;
        }
        self.is_on.store(current.is_some(), Relaxed);
        *tap.queue.lock() = None;
    }

    pub fn tap(&self) -> Option<Arc<Tap>> {
        if self.is_on.load(Relaxed) { self.tap.lock().clone() } else { None }
    }
}

impl Tap {
    pub fn begin(self: Arc<Self>, head: &request::Parts, max_body_bytes: usize) -> Option<Copying> {
        let (path, query) = (head.uri.path().to_owned(), head.uri.query().map(str::to_owned));
        let mut head_bytes = OVERHEAD_BYTES + path.len() + query.as_ref().map_or(0, String::len);
        let (mut headers, encoding) = (HeaderMap::new(), Framing::encoding_header(&head.headers));
        for (name, value) in &head.headers {
            if name == CONTENT_TYPE || name == encoding || self.kept_headers.contains(name) {
                // A clone would keep the connection's whole read buffer alive.
                headers.append(name, HeaderValue::from_bytes(value.as_bytes()).ok()?);
                head_bytes += value.len() + size_of::<HeaderValue>();
            }
        }
        let sample = Sample {
            method: head.method.clone(),
            path,
            query,
            headers,
            body: Vec::new(),
            head_bytes,
            permit: self.held.empty(),
        };
        Copying { tap: self, sample, max_body_bytes }.with(&[])
    }
}

impl Copying {
    /// Adds to the body. Gives nothing if the copy has to be given up.
    pub fn with(mut self, data: &[u8]) -> Option<Self> {
        let Sample { body, head_bytes, permit, .. } = &mut self.sample;
        let length = body.len() + data.len();
        let mut capacity = body.capacity();
        if length > capacity {
            capacity = length.max(capacity * 2).min(self.max_body_bytes);
        }
        let given_up = if length > self.max_body_bytes.min(MAX_HELD_BYTES / 2) {
            &self.tap.too_large
        } else if !permit.grow_to(*head_bytes + capacity, MAX_HELD_BYTES) {
            &self.tap.lost
        } else {
            body.reserve_exact(capacity - body.len());
            body.extend_from_slice(data);
            return Some(self);
        };
        given_up.fetch_add(1, Relaxed);
        None
    }

    pub fn finish(self) {
        if let Some(queue) = &*self.tap.queue.lock() {
            let _ = queue.send(self.sample);
        }
    }
}
