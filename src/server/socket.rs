//! A caller's socket, as hyper reads and writes it. It reports its traffic to the state machine.

use std::cell::Cell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::time::Instant;

use super::frame_observer::FrameObserver;
use super::handle::Handle;
use super::state::State;
use crate::net::frames::PREFACE;
use crate::net::{
    Backlog, Buffers, Outflow, Pressure, SMALL_BYTES, Throttle, poll_read_within, reset_on_close,
};
use crate::proxy::{Caller, Closing};
use crate::upstream::Version;

/// Up to this size, copying the slices together and calling `send` costs less than `writev`,
/// which the kernel routes through its file layer.
const JOIN_UP_TO: usize = 2048;

/// The part of the socket that stays within reach while hyper has the rest.
pub struct SharedStream {
    /// It is there until this is dropped.
    half: Option<OwnedWriteHalf>,
    /// The first byte of the next response has already been written.
    has_written_ahead: Cell<bool>,
}

impl SharedStream {
    pub fn socket(&self) -> &TcpStream {
        self.half.as_ref().expect("only dropping takes it").as_ref()
    }

    /// After a FIN: whether anything but that FIN is left to read.
    pub fn has_unread(&self) -> bool {
        !matches!(SockRef::from(self.socket()).peek(&mut [MaybeUninit::uninit()]), Ok(0))
    }

    /// Writes the `H` with which every HTTP/1 response begins. Says whether there was room for it.
    pub fn write_ahead(&self) -> bool {
        self.has_written_ahead.set(self.socket().try_write(b"H").is_ok());
        self.has_written_ahead.get()
    }
}

/// Dropping the write half would send a FIN, even where the connection is to end with a reset.
impl Drop for SharedStream {
    fn drop(&mut self) {
        if let Some(half) = self.half.take() {
            half.forget();
        }
    }
}

/// What is being read, which decides what happens while memory is short.
enum ReadSide {
    /// The first bytes, or a tunnel. The reader's buffer has a fixed size.
    Bytes,
    Http1 {
        /// How much has come of a head that is not yet a request.
        head_bytes: usize,
    },
    /// An HTTP/1 head was refused for want of memory.
    Refused,
    Http2(Box<Http2>),
}

struct Http2 {
    throttle: Throttle,
    frames: FrameObserver,
}

pub struct CallerSocket {
    reader: OwnedReadHalf,
    stream: Rc<SharedStream>,
    caller: Rc<Caller>,
    handle: Rc<Handle>,
    /// Read from the socket, and not yet handed on.
    unread: Bytes,
    reading: ReadSide,
    /// Everything up to an HTTP/1 caller's FIN has been read.
    is_at_end: bool,
    outflow: Outflow,
    joined: Vec<u8>,
}

impl CallerSocket {
    pub fn new(
        stream: TcpStream,
        caller: Rc<Caller>,
        handle: Rc<Handle>,
        write_timeout: Duration,
    ) -> Self {
        let (reader, half) = stream.into_split();
        Self {
            reader,
            stream: Rc::new(SharedStream { half: Some(half), has_written_ahead: Cell::new(false) }),
            outflow: Outflow::new(Some(caller.client.account().clone()), write_timeout),
            caller,
            handle,
            unread: Bytes::new(),
            reading: ReadSide::Bytes,
            is_at_end: false,
            joined: Vec::new(),
        }
    }

    pub fn stream(&self) -> Rc<SharedStream> {
        self.stream.clone()
    }

    /// Reads just enough to tell the protocol. The bytes are still there for the next reader.
    pub async fn read_version(&mut self) -> io::Result<Version> {
        let mut first = Vec::with_capacity(1024);
        while first.len() < PREFACE.len() && PREFACE.starts_with(&first) {
            if self.read_buf(&mut first).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        self.unread = first.into();
        Ok(if self.unread.starts_with(PREFACE) { Version::Http2 } else { Version::Http1 })
    }

    pub fn expect_http1(&mut self) {
        self.reading = ReadSide::Http1 { head_bytes: 0 };
    }

    pub fn expect_http2(&mut self, backlog: Rc<Backlog>) {
        let throttle = Throttle::new(self.caller.shared.memory.clone(), backlog.clone());
        let mut frames = FrameObserver::new(self.caller.clone(), backlog);
        frames.read(&self.unread);
        self.reading = ReadSide::Http2(Box::new(Http2 { throttle, frames }));
    }

    pub fn expect_bytes(&mut self) {
        self.reading = ReadSide::Bytes;
    }

    /// Takes back what hyper has read and not used. It is copied, to let go of hyper's buffer.
    pub fn put_back(&mut self, bytes: &[u8]) {
        self.unread = [bytes, &self.unread].concat().into();
    }

    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }

    pub fn discard_unread(&mut self) {
        self.unread = Bytes::new();
    }

    pub fn is_at_end(&self) -> bool {
        self.is_at_end
    }

    pub fn has_refused_a_head(&self) -> bool {
        matches!(self.reading, ReadSide::Refused)
    }

    /// Waits for bytes, the end or an error, with no buffer.
    pub async fn readable(&mut self) {
        if self.unread.is_empty() {
            self.joined = Vec::new();
            let _ = poll_fn(|cx| self.stream.socket().poll_read_ready(cx)).await;
        }
    }

    /// hyper collects a head before the proxy sees it, so it has to be refused here if there is no
    /// memory for it.
    fn admit_head(&mut self, length: usize) -> io::Result<()> {
        let ReadSide::Http1 { head_bytes } = &mut self.reading else { return Ok(()) };
        let state = self.handle.state();
        if state.has_requests() {
            return Ok(());
        }
        let earlier = if state.is_reading_a_head() { *head_bytes } else { 0 };
        *head_bytes = earlier + length;
        let memory = &self.caller.shared.memory;
        if memory.pressure() < Pressure::Full
            && (earlier < SMALL_BYTES || memory.has_room_below(Pressure::High))
        {
            return Ok(());
        }
        self.reading = ReadSide::Refused;
        Err(io::ErrorKind::OutOfMemory.into())
    }
}

fn poll_send(
    stream: &TcpStream,
    joined: &mut Vec<u8>,
    cx: &mut Context<'_>,
    slices: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    loop {
        let written = if let [only] = slices {
            stream.try_write(only)
        } else if slices.iter().map(|slice| slice.len()).sum::<usize>() <= JOIN_UP_TO {
            joined.clear();
            slices.iter().for_each(|slice| joined.extend_from_slice(slice));
            stream.try_write(joined)
        } else {
            stream.try_write_vectored(slices)
        };
        match written {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                ready!(stream.poll_write_ready(cx))?
            }
            written => return Poll::Ready(written),
        }
    }
}

impl Drop for CallerSocket {
    fn drop(&mut self) {
        if self.handle.state().closing() == Some(Closing::WithReset) || self.outflow.is_backed_up()
        {
            reset_on_close(self.stream.socket().into(), true);
        }
    }
}

impl AsyncRead for CallerSocket {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !this.unread.is_empty() {
            let length = this.unread.len().min(buf.remaining());
            buf.put_slice(&this.unread.split_to(length));
            return Poll::Ready(Ok(()));
        }
        let before = buf.filled().len();
        let mut is_progress = true;
        match &mut this.reading {
            ReadSide::Bytes => ready!(Pin::new(&mut this.reader).poll_read(cx, buf))?,
            ReadSide::Http1 { .. } => {
                let length = ready!(poll_read_within(
                    &this.caller.shared.memory,
                    &mut this.reader,
                    cx,
                    buf
                ))?;
                this.is_at_end = length == 0;
                if length > 0 {
                    this.admit_head(length)?;
                }
            }
            ReadSide::Refused => return Poll::Ready(Err(io::ErrorKind::OutOfMemory.into())),
            ReadSide::Http2(http2) => {
                ready!(http2.throttle.poll_read(&mut this.reader, cx, buf))?;
                is_progress = http2.frames.read(&buf.filled()[before..]);
            }
        }
        if buf.filled().len() > before {
            this.handle.record(|state| state.read(is_progress, Instant::now()));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for CallerSocket {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { stream, caller, handle, reading, outflow, joined, .. } = self.get_mut();
        handle.record(State::begin_write);
        if stream.has_written_ahead.take() {
            return Poll::Ready(Ok(1));
        }
        let send = |slices: &[IoSlice<'_>]| poll_send(stream.socket(), joined, cx, slices);
        let written = caller.last_chunk.write(slices, send);
        let written = ready!(outflow.watch_write(cx, written, Buffers::UNSENT))?;
        let is_progress = match reading {
            ReadSide::Http2(http2) => http2.frames.wrote(slices, written),
            _ => true,
        };
        if is_progress {
            handle.record(|state| state.wrote(Instant::now()));
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    /// hyper calls this only when its own buffer is empty.
    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { outflow, stream, handle, .. } = self.get_mut();
        ready!(outflow.poll_flush(cx, stream.socket()))?;
        // hyper also flushes when it has written nothing, each time that it is polled.
        if handle.state().has_unflushed() {
            handle.record(State::flushed);
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(SockRef::from(self.stream.socket()).shutdown(Shutdown::Write))
    }
}
