//! One connection to the service: it writes a request, and reads the response meanwhile.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{HeaderMap, Response, StatusCode};
use http_body::Frame;
use tokio::io::{AsyncRead, AsyncWrite};

use super::decoder::{Decoder, Step};
use super::head::{self, Ending};
use super::writer::Writer;
use crate::config::settings::HeadLimits;
use crate::upstream::{Error, ErrorKind};

/// Reads begin at the first size. Each that fills its buffer doubles it, up to the second.
const LEAST_READ: usize = 1024;
const MOST_READ: usize = 128 * 1024;
/// The largest read while memory is short.
const NARROW_READ: usize = 8 * 1024;

/// What may change outside the connection between two polls.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub caller_has_closed: bool,
    /// There is memory to spare for large reads.
    pub may_grow: bool,
}

pub struct Connection<S> {
    pub socket: S,
    pub writer: Writer,
    /// As the latest response has them.
    pub ending: Ending,
    pub stated_reuse: Option<Duration>,
    limits: HeadLimits,
    unread: BytesMut,
    read_size: usize,
    decoder: Decoder,
    sent_fin: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub fn over(socket: S, limits: HeadLimits) -> Self {
        Self {
            socket,
            writer: Writer::default(),
            limits,
            unread: BytesMut::new(),
            read_size: LEAST_READ,
            decoder: Decoder::Done,
            ending: Ending::Unannounced,
            stated_reuse: None,
            sent_fin: false,
        }
    }

    /// The socket, and what has been read from it and not used.
    pub fn into_parts(self) -> (S, Bytes) {
        (self.socket, self.unread.freeze())
    }

    pub fn poll_upload(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.writer.poll(cx, &mut self.socket)
    }

    /// Writes what it can. It fails only for a reason that also ends the wait for a response:
    /// after a failed write, an early answer may still be there to read.
    fn write(&mut self, cx: &mut Context<'_>, conditions: Conditions) -> Result<(), Error> {
        match self.poll_upload(cx) {
            Poll::Ready(Err(error)) if error.kind != ErrorKind::Closed => return Err(error),
            Poll::Ready(_) if conditions.caller_has_closed && !self.sent_fin => {
                self.sent_fin = Pin::new(&mut self.socket).poll_shutdown(cx).is_ready();
            }
            _ => {}
        }
        Ok(())
    }

    /// Says whether anything came before the end of the stream.
    fn poll_fill(&mut self, cx: &mut Context<'_>, may_grow: bool) -> Poll<Result<bool, Error>> {
        let most = if may_grow { MOST_READ } else { NARROW_READ };
        self.read_size = self.read_size.min(most);
        self.unread.reserve(self.read_size);
        let read = tokio_util::io::poll_read_buf(Pin::new(&mut self.socket), cx, &mut self.unread);
        let read = ready!(read).map_err(|error| self.closed().because(error))?;
        if read >= self.read_size {
            self.read_size *= 2;
        }
        Poll::Ready(Ok(read > 0))
    }

    fn closed(&self) -> ErrorKind {
        if self.sent_fin { ErrorKind::CallerLeft } else { ErrorKind::Closed }
    }

    /// The service may answer before it has the whole request. The response takes `spare`'s map.
    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        spare: &mut Option<HeaderMap>,
        is_head: bool,
        conditions: Conditions,
    ) -> Poll<Result<Response<()>, Error>> {
        self.write(cx, conditions)?;
        loop {
            if !ready!(self.poll_fill(cx, conditions.may_grow))? {
                return Poll::Ready(Err(self.closed().because("closed without an answer")));
            }
            if let Some(head) = head::parse(&mut self.unread, spare, is_head, self.limits)? {
                let status = head.response.status();
                self.ending = match (head.ending, status) {
                    // uvicorn closes the connection after an unhandled error, and does not say so.
                    (Ending::None, StatusCode::INTERNAL_SERVER_ERROR) => Ending::Unannounced,
                    (ending, _) => ending,
                };
                self.decoder = head.decoder;
                self.stated_reuse = head.stated_reuse;
                if status.as_u16() >= 400 && head.ending != Ending::None {
                    self.writer.give_up();
                }
                return Poll::Ready(Ok(head.response));
            }
        }
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        conditions: Conditions,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        // The service may have stopped reading, and that takes nothing from its response.
        if let Err(error) = self.write(cx, conditions)
            && error.kind == ErrorKind::RequestBody
        {
            return Poll::Ready(Some(Err(error)));
        }
        loop {
            let step = self.decoder.step(&mut self.unread, self.limits);
            match step.map_err(|cause| ErrorKind::Protocol.because(cause))? {
                Step::Frame(frame) => return Poll::Ready(Some(Ok(frame))),
                Step::End => return Poll::Ready(None),
                Step::NeedsMore => {}
            }
            if ready!(self.poll_fill(cx, conditions.may_grow))? {
                continue;
            }
            if self.decoder != Decoder::UntilClosed {
                let error = self.closed().because("closed in the middle of the response");
                return Poll::Ready(Some(Err(error)));
            }
            self.decoder = Decoder::Done;
        }
    }

    pub fn has_whole_response(&self) -> bool {
        self.decoder == Decoder::Done
    }

    pub fn body_bytes_left(&self) -> Option<u64> {
        match self.decoder {
            Decoder::Done => Some(0),
            Decoder::Length(left) => Some(left),
            _ => None,
        }
    }

    /// Frees the buffers of a whole exchange, and says whether another may follow it.
    pub fn make_idle(&mut self) -> bool {
        let reusable = self.ending == Ending::None
            && !self.sent_fin
            && self.writer.is_whole()
            && self.unread.is_empty();
        self.writer = Writer::default();
        if self.read_size > LEAST_READ {
            self.unread = BytesMut::new();
            self.read_size = LEAST_READ;
        }
        reusable
    }
}
