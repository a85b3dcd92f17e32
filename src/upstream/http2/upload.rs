//! Sends a request's body on an HTTP/2 stream, and remembers its start in case it is refused.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use h2::{Reason, SendStream};
use tokio::task::AbortHandle;

use crate::net::{Memory, Pressure, SMALL_BYTES, Stall};
use crate::upstream::{Client, Error, Request, RequestBody};

/// How much of a streamed body is kept, so that it can be sent again.
const REPLAY_BYTES: usize = 64 << 10;

pub struct Upload {
    stream: SendStream<Bytes>,
    /// While `replayable`, its pieces are everything that has been read of it.
    body: RequestBody,
    replayable: bool,
    /// What may still be added to those pieces.
    replay_room: usize,
    /// Data that waits for the stream's window.
    waiting: Option<Bytes>,
    /// Whether any data has been handed to h2. The first piece does not wait for the stream's
    /// window, so that it goes out together with the head.
    started: bool,
    ended: bool,
    stall: Stall,
    memory: Arc<Memory>,
}

impl Upload {
    pub fn has_nothing_to_send(body: &RequestBody) -> bool {
        body.unread.is_none() && body.trailers.is_none() && body.in_memory() == 0
    }

    /// Takes the body out of `request`, and sends what is in memory. `ended` says that the head
    /// has ended the stream.
    pub fn new(
        stream: SendStream<Bytes>,
        request: &mut Request,
        client: &Client,
        ended: bool,
    ) -> Self {
        let mut upload = Self {
            stream,
            body: std::mem::take(&mut request.body),
            replayable: true,
            replay_room: REPLAY_BYTES,
            waiting: None,
            started: false,
            ended,
            stall: Stall::after(request.window_timeout),
            memory: client.0.dialer.memory.clone(),
        };
        upload.body.permit = None;
        let count = upload.body.pieces.len();
        for (index, piece) in upload.body.pieces.clone().into_iter().enumerate() {
            upload.send(piece, index + 1 == count);
        }
        upload.limit_replay(0);
        upload
    }

    /// `is_latest` says that no more data has been read. A stream that has failed takes nothing,
    /// and its response says why.
    fn send(&mut self, data: Bytes, is_latest: bool) {
        let ends = is_latest && self.body.unread.is_none() && self.body.trailers.is_none();
        if !self.ended && (ends || !data.is_empty()) {
            self.ended = self.stream.send_data(data, ends).is_err() || ends;
            self.started = true;
        }
    }

    /// Forgets the body's start once that is too much to keep. `added` bytes have just joined it.
    fn limit_replay(&mut self, added: usize) {
        // Each piece also counts for its handle, so that tiny ones cannot pile up.
        let room = self.replay_room.checked_sub(added + size_of::<Bytes>());
        self.replay_room = room.unwrap_or(0);
        self.replayable &= room.is_some()
            && (self.memory.has_room_below(Pressure::High) || self.body.in_memory() <= SMALL_BYTES);
        if !self.replayable {
            self.body.pieces.clear();
        }
    }

    /// Ready once nothing more will be sent. An error also resets the stream.
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while !self.ended {
            if let Err(error) = ready!(self.poll_step(cx)) {
                self.ended = true;
                self.stream.send_reset(Reason::CANCEL);
                return Poll::Ready(Err(error));
            }
        }
        Poll::Ready(Ok(()))
    }

    fn poll_step(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if self.stream.poll_reset(cx).is_ready() {
            self.ended = true;
        } else if self.waiting.is_some() {
            if self.started && self.stream.capacity() == 0 {
                let capacity = self.stream.poll_capacity(cx);
                let capacity = ready!(self.stall.watch(cx, capacity));
                self.ended = !matches!(capacity.ok_or_else(Error::not_reading)?, Some(Ok(_)));
            } else if let Some(data) = self.waiting.take() {
                self.stall.reset();
                self.send(data, true);
            }
        } else if let Some(data) = ready!(self.body.poll_unread(cx))? {
            self.body.pieces.push(data.clone());
            self.limit_replay(data.len());
            // Window is claimed only for data that is at hand, so that an idle stream holds none.
            self.stream.reserve_capacity(1);
            self.waiting = Some(data);
        } else if let Some(trailers) = &self.body.trailers {
            let _ = self.stream.send_trailers((**trailers).clone());
            self.ended = true;
        } else {
            self.send(Bytes::new(), true);
        }
        Poll::Ready(Ok(()))
    }

    /// The body from its start, if that has been kept.
    pub fn rewind(self) -> Option<RequestBody> {
        if self.replayable { Some(self.body) } else { None }
    }

    /// Once the response has begun, a task of its own sends the rest, so that a caller that does
    /// not read can still write.
    pub fn go_on_alone(mut self) -> Option<AbortHandle> {
        if self.ended {
            return None;
        }
        self.replayable = false;
        self.body.pieces.clear();
        Some(tokio::task::spawn_local(poll_fn(move |cx| self.poll(cx))).abort_handle())
    }
}
