//! The body that goes to the service: what has been read, then what the caller has yet to send.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Method};
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use tokio::sync::oneshot;

use super::failure::Failure;
use super::headers;
use crate::net::stall::Stall;
use crate::route::Pieces;
use crate::telemetry::{CallerError, Fault};

/// A caller's body, with a limit on its pauses and without `sordino-*` trailers.
pub struct FromCaller {
    incoming: Incoming,
    stall: Stall,
}

impl FromCaller {
    pub fn new(incoming: Incoming, longest_pause: Duration) -> Self {
        Self { incoming, stall: Stall::after(longest_pause) }
    }
}

impl Body for FromCaller {
    type Data = Bytes;
    type Error = CallerError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, CallerError>>> {
        let frame = Pin::new(&mut self.incoming).poll_frame(cx);
        Poll::Ready(match ready!(self.stall.watch(cx, frame)) {
            Some(Some(Ok(mut frame))) => {
                frame.trailers_mut().map(headers::remove_own);
                Some(Ok(frame))
            }
            Some(Some(Err(_))) => Some(Err(CallerError::BodyBroken)),
            Some(None) => None,
            None => Some(Err(CallerError::BodyTimeout)),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.incoming.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.incoming.size_hint()
    }
}

pub struct RequestBody {
    /// Last first.
    pieces: Pieces,
    trailers: Option<Box<HeaderMap>>,
    rest: Option<Box<Rest>>,
}

struct Rest {
    body: FromCaller,
    progress: Arc<Progress>,
    ended: oneshot::Sender<Result<(), CallerError>>,
}

#[derive(Default)]
struct Progress {
    /// The service has taken a frame since this was last cleared.
    taken: AtomicBool,
    waiting_for_caller: AtomicBool,
}

impl RequestBody {
    /// A body that is all in memory.
    pub fn whole(mut pieces: Pieces, trailers: Option<Box<HeaderMap>>) -> Self {
        pieces.retain(|piece| !piece.is_empty());
        pieces.reverse();
        Self { pieces, trailers, rest: None }
    }

    /// `read`, and then whatever `rest` still has. `upload` is made to follow it.
    pub fn streaming(read: Pieces, rest: FromCaller, upload: &mut Upload) -> Self {
        let mut body = Self::whole(read, None);
        *upload = Upload::Ended(Ok(()));
        if !rest.is_end_stream() {
            let (ended, end) = oneshot::channel();
            let progress = Arc::<Progress>::default();
            body.rest = Some(Box::new(Rest { body: rest, progress: progress.clone(), ended }));
            *upload = Upload::Running(Running { end, progress });
        }
        body
    }

    /// Possible only for a body that is all in memory.
    pub fn try_clone(&self) -> Option<Self> {
        let copy =
            || Self { pieces: self.pieces.clone(), trailers: self.trailers.clone(), rest: None };
        self.rest.is_none().then(copy)
    }

    /// Takes the whole body, if it is one piece of at most `limit` bytes.
    pub fn take_if_one_piece(&mut self, limit: usize) -> Option<Bytes> {
        let is_all = self.rest.is_none() && self.trailers.is_none() && self.pieces.len() == 1;
        if is_all && self.pieces[0].len() <= limit { self.pieces.pop() } else { None }
    }

    pub fn framing(&self, method: &Method) -> Framing {
        match self.size_hint().exact() {
            Some(0) if !matches!(*method, Method::POST | Method::PUT | Method::PATCH) => {
                Framing::AsItCame
            }
            Some(length) => Framing::Length(length),
            None => Framing::Unknown,
        }
    }
}

/// What a request's head has to say of its body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// There is none, and the method does not call for a length.
    AsItCame,
    Length(u64),
    Unknown,
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Failure;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Failure>>> {
        if let Some(piece) = self.pieces.pop() {
            return Poll::Ready(Some(Ok(Frame::data(piece))));
        }
        let Some(rest) = &mut self.rest else {
            return Poll::Ready(
                self.trailers.take().map(|trailers| Ok(Frame::trailers(*trailers))),
            );
        };
        let frame = Pin::new(&mut rest.body).poll_frame(cx);
        rest.progress.taken.store(true, Relaxed);
        rest.progress.waiting_for_caller.store(frame.is_pending(), Relaxed);
        let frame = ready!(frame);
        let ended = match &frame {
            Some(Ok(frame)) if frame.is_data() && !rest.body.is_end_stream() => None,
            Some(Err(error)) => Some(Err(*error)),
            _ => Some(Ok(())),
        };
        if let Some(outcome) = ended
            && let Some(rest) = self.rest.take()
        {
            let _ = rest.ended.send(outcome);
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Failure::Body)))
    }

    fn is_end_stream(&self) -> bool {
        self.pieces.is_empty() && self.trailers.is_none() && self.rest.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        let read: usize = self.pieces.iter().map(Bytes::len).sum();
        let rest = self.rest.as_ref().map_or(Some(0), |rest| rest.body.size_hint().exact());
        match rest {
            Some(rest) if self.trailers.is_none() => SizeHint::with_exact(read as u64 + rest),
            _ => SizeHint::default(),
        }
    }
}

/// How the caller's body is getting on.
pub enum Upload {
    Running(Running),
    Ended(Result<(), CallerError>),
    /// The service stopped reading it.
    Abandoned,
}

pub struct Running {
    end: oneshot::Receiver<Result<(), CallerError>>,
    progress: Arc<Progress>,
}

impl Upload {
    /// Ends when the service has had `limit` to answer the whole request, or has not read for
    /// that long, or when the caller's body fails.
    pub async fn deadline(&mut self, limit: Duration) -> Failure {
        while let Self::Running(Running { end, progress }) = self {
            match tokio::time::timeout(limit, end).await {
                Ok(outcome) => *self = outcome.map_or(Self::Abandoned, Self::Ended),
                Err(_) if progress.taken.swap(false, Relaxed) => {}
                Err(_) if progress.waiting_for_caller.load(Relaxed) => {}
                Err(_) => return Failure::not_reading(),
            }
        }
        if let Self::Ended(Err(error)) = self {
            return Failure::Body(*error);
        }
        tokio::time::sleep(limit).await;
        Failure::upstream(Fault::Timeout, "no response within upstream.timeout")
    }

    /// How the caller's body ended, if it has.
    pub fn outcome(&mut self) -> Option<Result<(), CallerError>> {
        match self {
            Self::Running(running) => running.end.try_recv().ok(),
            Self::Ended(outcome) => Some(*outcome),
            Self::Abandoned => None,
        }
        .inspect(|&outcome| *self = Self::Ended(outcome))
    }
}
