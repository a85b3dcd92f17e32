//! Writes one request, with framing of its own making.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http::header::CONTENT_LENGTH;
use smallvec::SmallVec;
use tokio::io::AsyncWrite;

use crate::decision::protocol::{last_chunk, put_field};
use crate::net::Permit;
use crate::upstream::request::BodyLength;
use crate::upstream::{Error, ErrorKind, Request, RequestBody};

/// Data is copied behind the head up to this size, so that a small request is one plain write.
const JOIN_UP_TO: usize = 6 * 1024;

/// What goes out is `buffer` from `sent` on, then `queue`, then what `body` has yet to give.
#[derive(Default)]
pub struct Writer {
    buffer: Vec<u8>,
    sent: usize,
    queue: VecDeque<Bytes>,
    /// Covers what was in memory at the start, until that has been written.
    permit: Option<Permit>,
    /// Present while the caller has more to send.
    body: Option<Box<RequestBody>>,
    chunked: bool,
    /// Some of the request has been written.
    started: bool,
    /// The request is safe to send twice, and all of it stays in `buffer`.
    repeatable: bool,
    given_up: bool,
}

impl Writer {
    /// Takes the body out of `request`.
    pub fn new(request: &mut Request) -> Self {
        let length = request.body.length(&request.head.method);
        let mut writer = Self {
            buffer: head(request, length),
            permit: request.body.permit.take(),
            chunked: length == BodyLength::Unknown,
            repeatable: request.head.method.is_safe() && length == BodyLength::AsItCame,
            ..Self::default()
        };
        let body = &mut request.body;
        for piece in body.pieces.drain(..) {
            writer.put_data(piece);
        }
        match body.unread {
            Some(_) => writer.body = Some(std::mem::take(body).into()),
            None => writer.put_end(body.trailers.as_deref()),
        }
        writer
    }

    fn has_bytes(&self) -> bool {
        self.sent < self.buffer.len() || !self.queue.is_empty()
    }

    pub fn is_writing(&self) -> bool {
        !self.given_up && (self.has_bytes() || self.body.is_some())
    }

    pub fn is_whole(&self) -> bool {
        !self.given_up && !self.is_writing()
    }

    /// Stops writing, and lets go of the caller's body unless the request can still be sent again.
    pub fn give_up(&mut self) {
        self.given_up = true;
        if self.started {
            self.queue = VecDeque::new();
            self.permit = None;
            self.body = None;
        }
    }

    /// Goes back to the start, unless sending the request again could repeat work. Says whether it did.
    pub fn rewind(&mut self) -> bool {
        let may = self.repeatable || !self.started;
        if may {
            self.sent = 0;
            self.given_up = false;
        }
        may
    }

    /// Ready once the request is written or given up. An error is reported once.
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<Result<(), Error>> {
        while self.is_writing() {
            ready!(self.poll_step(cx, socket)).inspect_err(|_| self.give_up())?;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_step(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<Result<(), Error>> {
        while self.queue.is_empty()
            && let Some(body) = &mut self.body
            && let Poll::Ready(data) = body.poll_unread(cx)?
        {
            self.put_data(data.unwrap_or_default());
            if let Some(ended) = self.body.take_if(|body| body.unread.is_none()) {
                self.put_end(ended.trailers.as_deref());
            }
        }
        if !self.has_bytes() {
            return if self.body.is_some() { Poll::Pending } else { Poll::Ready(Ok(())) };
        }
        let unsent = &self.buffer[self.sent..];
        let written = if self.queue.is_empty() {
            Pin::new(socket).poll_write(cx, unsent)
        } else {
            let slices = [unsent].into_iter().chain(self.queue.iter().map(|piece| &piece[..]));
            let slices: SmallVec<[_; 8]> = slices.take(8).map(IoSlice::new).collect();
            Pin::new(socket).poll_write_vectored(cx, &slices)
        };
        Poll::Ready(match ready!(written) {
            Ok(written) => {
                self.advance(written);
                Ok(())
            }
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Err(Error::not_reading()),
            Err(error) => Err(ErrorKind::Closed.because(error)),
        })
    }

    fn advance(&mut self, mut written: usize) {
        let of_buffer = written.min(self.buffer.len() - self.sent);
        self.sent += of_buffer;
        self.started = true;
        written -= of_buffer;
        if self.sent == self.buffer.len() && !self.repeatable {
            self.buffer = Vec::new();
            self.sent = 0;
        }
        while let Some(piece) = self.queue.pop_front_if(|piece| piece.len() <= written) {
            written -= piece.len();
        }
        match self.queue.front_mut() {
            Some(piece) => piece.advance(written),
            None => self.permit = None,
        }
    }

    fn put(&mut self, bytes: Bytes) {
        if self.queue.is_empty() && self.buffer.len() + bytes.len() <= JOIN_UP_TO {
            self.buffer.extend_from_slice(&bytes);
        } else {
            self.queue.push_back(bytes);
        }
    }

    fn put_data(&mut self, data: Bytes) {
        match data.len() {
            // An empty chunk would end the body.
            0 => {}
            length if self.chunked => {
                self.put(format!("{length:x}\r\n").into());
                self.put(data);
                self.put(Bytes::from_static(b"\r\n"));
            }
            _ => self.put(data),
        }
    }

    fn put_end(&mut self, trailers: Option<&HeaderMap>) {
        if self.chunked {
            self.put(last_chunk(trailers));
        }
    }
}

fn head(Request { head, more_headers, .. }: &Request, length: BodyLength) -> Vec<u8> {
    let mut buffer = Vec::with_capacity(1024);
    buffer.extend_from_slice(head.method.as_str().as_bytes());
    buffer.push(b' ');
    match head.uri.path_and_query().filter(|_| head.uri.authority().is_none()) {
        Some(target) => buffer.extend_from_slice(target.as_str().as_bytes()),
        None => buffer.extend_from_slice(head.uri.to_string().as_bytes()),
    }
    buffer.extend_from_slice(b" HTTP/1.1\r\n");
    for (name, value) in &head.headers {
        if length == BodyLength::AsItCame || name != CONTENT_LENGTH {
            put_field(&mut buffer, name.as_str(), value.as_bytes());
        }
    }
    for (name, value) in more_headers {
        put_field(&mut buffer, name, value.as_bytes());
    }
    match length {
        BodyLength::AsItCame => {}
        BodyLength::Known(length) => {
            put_field(&mut buffer, "content-length", itoa::Buffer::new().format(length).as_bytes())
        }
        BodyLength::Unknown => put_field(&mut buffer, "transfer-encoding", b"chunked"),
    }
    buffer.extend_from_slice(b"\r\n");
    buffer
}
