//! Writes one request, with framing of its own making.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, request};
use http_body::{Body, Frame};
use tokio::io::AsyncWrite;

use crate::proxy::failure::Failure;
use crate::proxy::request_body::{Framing, RequestBody};
use crate::route::Annotations;
use crate::telemetry::Fault;

/// Data is copied behind the head up to this size, so that a small request is one write.
const JOIN_UP_TO: usize = 16 * 1024;

/// What goes out is `buffer` from `sent` on, then `large`, then the rest of `body`.
#[derive(Default)]
pub struct Writer {
    buffer: Vec<u8>,
    sent: usize,
    large: Bytes,
    body: Option<Box<RequestBody>>,
    chunked: bool,
    /// Some of it has been written.
    started: bool,
    /// It is safe to send twice, and all of it stays in `buffer`.
    repeatable: bool,
    given_up: bool,
}

impl Writer {
    pub fn new(
        head: &request::Parts,
        mut body: RequestBody,
        verdict: Option<&Annotations>,
    ) -> Self {
        let framing = body.framing(&head.method);
        let mut buffer = Vec::with_capacity(1024);
        buffer.extend_from_slice(head.method.as_str().as_bytes());
        buffer.push(b' ');
        match head.uri.path_and_query().filter(|_| head.uri.authority().is_none()) {
            Some(target) => buffer.extend_from_slice(target.as_str().as_bytes()),
            None => buffer.extend_from_slice(head.uri.to_string().as_bytes()),
        }
        buffer.extend_from_slice(b" HTTP/1.1\r\n");
        for (name, value) in &head.headers {
            if framing == Framing::AsItCame || name != CONTENT_LENGTH {
                put_field(&mut buffer, name.as_str(), value.as_bytes());
            }
        }
        if let Some(verdict) = verdict {
            verdict.iter().for_each(|(name, value)| put_field(&mut buffer, name, value.as_bytes()));
        }
        match framing {
            Framing::AsItCame => {}
            Framing::Length(n) => {
                put_field(&mut buffer, "content-length", itoa::Buffer::new().format(n).as_bytes())
            }
            Framing::Unknown => put_field(&mut buffer, "transfer-encoding", b"chunked"),
        }
        buffer.extend_from_slice(b"\r\n");

        let chunked = framing == Framing::Unknown;
        let repeatable = head.method.is_safe() && body.is_end_stream();
        if let Some(whole) = body.take_if_one_piece(JOIN_UP_TO) {
            buffer.extend_from_slice(&whole);
        }
        let body = (!body.is_end_stream()).then(|| Box::new(body));
        Self { buffer, body, chunked, repeatable, ..Self::default() }
    }

    fn has_more(&self) -> bool {
        self.sent < self.buffer.len() || !self.large.is_empty() || self.body.is_some()
    }

    pub fn is_writing(&self) -> bool {
        !self.given_up && self.has_more()
    }

    pub fn is_whole(&self) -> bool {
        !self.given_up && !self.has_more()
    }

    pub fn give_up(&mut self) {
        self.given_up = true;
    }

    /// Goes back to the start, and says so, if the service cannot be harmed by that.
    pub fn rewind(&mut self) -> bool {
        let may = self.repeatable || !self.started;
        if may {
            (self.sent, self.given_up) = (0, false);
        }
        may
    }

    /// Ready once the request is written or given up. A failure is reported once.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<Result<(), Failure>> {
        while self.is_writing() {
            ready!(self.poll_step(cx, socket)).inspect_err(|_| self.give_up())?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_step(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<Result<(), Failure>> {
        while self.large.is_empty()
            && self.buffer.len() < JOIN_UP_TO
            && let Some(body) = &mut self.body
            && let Poll::Ready(frame) = Pin::new(body).poll_frame(cx)
        {
            self.put_frame(frame.transpose()?);
        }
        let unsent = &self.buffer[self.sent..];
        let written = match (unsent.is_empty(), self.large.is_empty()) {
            (true, true) if self.body.is_some() => return Poll::Pending,
            (true, true) => return Poll::Ready(Ok(())),
            (_, true) => Pin::new(socket).poll_write(cx, unsent),
            (_, false) => Pin::new(socket)
                .poll_write_vectored(cx, &[IoSlice::new(unsent), IoSlice::new(&self.large)]),
        };
        let written = ready!(written).map_err(|error| match error.kind() {
            io::ErrorKind::TimedOut => Failure::not_reading(),
            _ => Failure::upstream(Fault::Closed, error),
        })?;

        let of_buffer = written.min(unsent.len());
        (self.sent, self.started) = (self.sent + of_buffer, true);
        if self.sent == self.buffer.len() && !self.repeatable {
            self.buffer.clear();
            self.sent = 0;
        }
        if written > of_buffer {
            self.large.advance(written - of_buffer);
            if self.large.is_empty() {
                self.end_chunk();
            }
        }
        Poll::Ready(Ok(()))
    }

    fn put_frame(&mut self, frame: Option<Frame<Bytes>>) {
        let data = match frame.map(Frame::into_data) {
            Some(Ok(data)) => data,
            Some(Err(trailers)) => return self.finish(trailers.trailers_ref()),
            None => return self.finish(None),
        };
        // An empty chunk would end the body.
        if data.is_empty() {
            return;
        }
        if self.chunked {
            self.buffer.extend_from_slice(format!("{:x}\r\n", data.len()).as_bytes());
        }
        if data.len() > JOIN_UP_TO {
            self.large = data;
        } else {
            self.buffer.extend_from_slice(&data);
            self.end_chunk();
        }
    }

    fn end_chunk(&mut self) {
        if self.chunked {
            self.buffer.extend_from_slice(b"\r\n");
        }
    }

    fn finish(&mut self, trailers: Option<&HeaderMap>) {
        self.body = None;
        if !self.chunked {
            return;
        }
        self.buffer.extend_from_slice(b"0\r\n");
        for (name, value) in trailers.into_iter().flatten() {
            // A service that merges trailers into the head must not find framing among them.
            if ![CONTENT_LENGTH, TRANSFER_ENCODING, HOST].contains(name) {
                put_field(&mut self.buffer, name.as_str(), value.as_bytes());
            }
        }
        self.buffer.extend_from_slice(b"\r\n");
    }
}

/// Neither the `http` types nor the words of a verdict can hold a line break.
#[inline]
fn put_field(buffer: &mut Vec<u8>, name: &str, value: &[u8]) {
    buffer.reserve(name.len() + value.len() + 4);
    buffer.extend_from_slice(name.as_bytes());
    buffer.extend_from_slice(b": ");
    buffer.extend_from_slice(value);
    buffer.extend_from_slice(b"\r\n");
}
