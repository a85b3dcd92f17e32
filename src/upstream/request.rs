//! A request on its way to the service.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use compact_str::CompactString;
use http::{HeaderMap, Method, request};
use http_body::{Body, Frame};
use smallvec::SmallVec;

use super::Error;
use crate::config::settings;
use crate::net::Permit;

pub type MoreHeaders = SmallVec<[(&'static str, CompactString); 5]>;
pub type Pieces = SmallVec<[Bytes; 3]>;

pub struct Request {
    /// It has no hop-by-hop header, but for those that ask for an upgrade.
    pub head: request::Parts,
    /// Headers that follow those in the head. HTTP/1.1 writes them without hashing them into the
    /// map. They have no control characters.
    pub more_headers: MoreHeaders,
    pub body: RequestBody,
    pub settings: Arc<settings::Upstream>,
    /// It goes as HTTP/2, whatever `upstream.protocol` says.
    pub needs_http2: bool,
    /// The caller has sent `TE: trailers`.
    pub takes_trailers: bool,
    /// The caller's connection ends with this request.
    pub is_last: bool,
    /// How long the service may keep the window of an HTTP/2 stream shut.
    pub window_timeout: Duration,
}

impl Request {
    pub fn new(
        head: request::Parts,
        body: RequestBody,
        settings: Arc<settings::Upstream>,
    ) -> Box<Self> {
        let (more_headers, window_timeout) = (SmallVec::new(), settings.write_timeout);
        Box::new(Self {
            head,
            more_headers,
            body,
            settings,
            needs_http2: false,
            takes_trailers: false,
            is_last: false,
            window_timeout,
        })
    }
}

pub type Unread = std::pin::Pin<Box<dyn Body<Data = Bytes, Error = Error>>>;

/// What has been read of a body, and then what the caller has yet to send.
#[derive(Default)]
pub struct RequestBody {
    pub pieces: Pieces,
    pub trailers: Option<Box<HeaderMap>>,
    /// Absent once the caller's body has ended.
    pub unread: Option<Unread>,
    /// Covers `pieces`, and is dropped when they have been written.
    pub permit: Option<Permit>,
}

impl RequestBody {
    pub fn whole(body: Bytes) -> Self {
        Self { pieces: [body].into_iter().collect(), ..Self::default() }
    }

    /// The bytes in `pieces`.
    pub fn in_memory(&self) -> usize {
        self.pieces.iter().map(Bytes::len).sum()
    }

    /// The next data from the caller. At its end, any trailers are in `trailers`.
    pub fn poll_unread(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Bytes>, Error>> {
        let Some(unread) = &mut self.unread else { return Poll::Ready(Ok(None)) };
        let frame = ready!(unread.as_mut().poll_frame(cx)).transpose()?;
        let data = match frame.map(Frame::into_data) {
            Some(Ok(data)) => Some(data),
            Some(Err(frame)) => {
                self.trailers = frame.into_trailers().ok().filter(|t| !t.is_empty()).map(Box::new);
                None
            }
            None => None,
        };
        if data.is_none() || unread.is_end_stream() {
            self.unread = None;
        }
        Poll::Ready(Ok(data))
    }

    pub fn length(&self, method: &Method) -> BodyLength {
        let unread = match &self.unread {
            Some(unread) => unread.size_hint().exact(),
            None => Some(0),
        };
        // Trailers can follow only a body that is sent in chunks.
        let Some(unread) = unread.filter(|_| self.trailers.is_none()) else {
            return BodyLength::Unknown;
        };
        let length = unread + self.in_memory() as u64;
        if length == 0 && !matches!(*method, Method::POST | Method::PUT | Method::PATCH) {
            return BodyLength::AsItCame;
        }
        BodyLength::Known(length)
    }
}

/// What a request's head has to say of its body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BodyLength {
    /// There is no body, and the method does not call for a length.
    AsItCame,
    Known(u64),
    Unknown,
}
