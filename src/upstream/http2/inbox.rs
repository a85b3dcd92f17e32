//! The part of an HTTP/2 response that has arrived and that the caller has not taken.
//!
//! Left in h2, each frame would cost some hundred bytes and keep a whole read buffer alive, so a
//! paused stream of small events would hold many times its window. Here they are joined. The window
//! still opens only as the caller takes the data.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Context, Poll, Waker, ready};

use bytes::{Bytes, BytesMut};
use h2::RecvStream;
use http::HeaderMap;
use http_body::Frame;
use tokio::task::AbortHandle;

use crate::net::Backlog;

/// A frame keeps h2's whole read buffer alive. One of this size is worth that, and is not copied.
const KEPT_BYTES: usize = 8 << 10;

/// Dropping it before the response has ended resets the stream.
pub struct Inbox {
    state: Rc<RefCell<Received>>,
    /// Takes the frames out of h2, unless all of them came with the head.
    task: Option<AbortHandle>,
}

struct Received {
    stream: RecvStream,
    backlog: Rc<Backlog>,
    /// The data in order: whole pieces, and then small frames that are being joined.
    pieces: VecDeque<Bytes>,
    joined: BytesMut,
    /// The trailers or the error behind the data, once the stream has ended.
    end: Option<Result<Option<HeaderMap>, h2::Error>>,
    reader: Option<Waker>,
}

impl Inbox {
    pub fn new(stream: RecvStream, backlog: Rc<Backlog>) -> Self {
        let (pieces, joined, end, reader) = Default::default();
        let mut state = Received { stream, backlog, pieces, joined, end, reader };
        let has_ended = state.poll_fill(&mut Context::from_waker(Waker::noop())).is_ready();
        let state = Rc::new(RefCell::new(state));
        if has_ended {
            return Self { state, task: None };
        }
        let shared = Rc::downgrade(&state);
        let fill = poll_fn(move |cx| {
            let Some(state) = shared.upgrade() else { return Poll::Ready(()) };
            let mut state = state.borrow_mut();
            let filled = state.poll_fill(cx);
            if let Some(reader) = state.reader.take() {
                reader.wake();
            }
            filled
        });
        Self { state, task: Some(tokio::task::spawn_local(fill).abort_handle()) }
    }

    pub fn poll_frame(
        &self,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let mut state = self.state.borrow_mut();
        state.finish_joining();
        if let Some(data) = state.pieces.pop_front() {
            // This fails only for a stream that has ended, which needs no more window.
            let _ = state.stream.flow_control().release_capacity(data.len());
            state.backlog.remove(data.len());
            return Poll::Ready(Some(Ok(Frame::data(data))));
        }
        match &mut state.end {
            Some(Ok(trailers)) => Poll::Ready(trailers.take().map(Frame::trailers).map(Ok)),
            Some(Err(_)) => Poll::Ready(state.end.take().and_then(Result::err).map(Err)),
            None => {
                state.reader = Some(cx.waker().clone());
                Poll::Pending
            }
        }
    }

    pub fn has_whole_response(&self) -> bool {
        matches!(self.state.borrow().end, Some(Ok(_)))
    }

    pub fn is_end_stream(&self) -> bool {
        let state = self.state.borrow();
        matches!(state.end, Some(Ok(None))) && state.pieces.is_empty() && state.joined.is_empty()
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        if let Some(task) = &self.task {
            task.abort();
        }
    }
}

impl Received {
    /// Ready once the stream has ended.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.end = Some(loop {
            match ready!(self.stream.poll_data(cx)) {
                Some(Ok(data)) => self.push(data),
                Some(Err(error)) => break Err(error),
                None => break ready!(self.stream.poll_trailers(cx)),
            }
        });
        Poll::Ready(())
    }

    fn push(&mut self, data: Bytes) {
        self.backlog.add(data.len());
        let is_first = self.pieces.is_empty() && self.joined.is_empty();
        if data.len() >= KEPT_BYTES || is_first && !data.is_empty() {
            self.finish_joining();
            self.pieces.push_back(data);
        } else {
            self.joined.extend_from_slice(&data);
        }
    }

    fn finish_joining(&mut self) {
        if !self.joined.is_empty() {
            self.pieces.push_back(std::mem::take(&mut self.joined).freeze());
        }
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        let unread = self.pieces.iter().map(Bytes::len).sum::<usize>() + self.joined.len();
        if unread > 0 {
            self.backlog.remove(unread);
        }
    }
}
