//! Follows the frames on an HTTP/2 caller's socket, for what hyper does not tell.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use h2::Reason;
use tokio::io::{AsyncRead, ReadBuf};

use super::link::Link;
use crate::net::frames::{Frame, Frames};
use crate::net::{Account, Backlog, Throttle};
use crate::proxy::Caller;
use crate::telemetry::{CallerFault, Fault};

/// How an HTTP/2 connection begins.
pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

pub(super) struct Wiretap {
    caller: Arc<Caller>,
    link: Arc<Link>,
    backlog: Arc<Backlog>,
    throttle: Throttle,
    incoming: Frames,
    outgoing: Frames,
}

impl Wiretap {
    /// `first` are the bytes that have already been read.
    pub(super) fn new(
        caller: Arc<Caller>,
        link: Arc<Link>,
        backlog: Arc<Backlog>,
        first: &[u8],
    ) -> Box<Self> {
        let throttle = Throttle::new(caller.shared.memory.clone(), backlog.clone());
        let (incoming, outgoing) = (Frames::after(PREFACE.len()), Frames::default());
        let mut wiretap = Box::new(Self { caller, link, backlog, throttle, incoming, outgoing });
        wiretap.read(first);
        wiretap
    }

    pub(super) fn poll_read(
        &mut self,
        reader: &mut (impl AsyncRead + Unpin),
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(self.throttle.poll_read(reader, cx, buf))?;
        self.read(&buf.filled()[before..]);
        Poll::Ready(Ok(()))
    }

    /// Pings and window updates are neither a backlog nor a sign that a request is getting on.
    fn read(&mut self, bytes: &[u8]) {
        let mut data = 0;
        self.incoming.scan(bytes, |frame| {
            if let Frame::Data(length) = frame {
                data += length + Account::FRAME_OVERHEAD;
            }
            if let Frame::Data(_) | Frame::Headers = frame {
                self.link.note_movement();
            }
        });
        if data > 0 {
            self.backlog.add(data);
        }
    }

    /// The first `length` bytes of `slices` have been written.
    pub(super) fn wrote(&mut self, slices: &[IoSlice<'_>], mut length: usize) {
        for slice in slices {
            let written = &slice[..length.min(slice.len())];
            length -= written.len();
            self.outgoing.scan(written, |frame| match frame {
                Frame::Data(_) | Frame::Headers => self.link.note_movement(),
                Frame::Reset(Reason::PROTOCOL_ERROR) => report_invalid_stream(&self.caller),
                _ => {}
            });
        }
    }
}

/// h2 resets a malformed request before the stack sees it. The service might have taken it, so
/// unlike a caller's other faults this one is logged.
fn report_invalid_stream(caller: &Caller) {
    let telemetry = &caller.shared.telemetry;
    telemetry.bad_head(CallerFault::BadRequest);
    let cause = format!(
        "{} sent a malformed HTTP/2 request; a gRPC client whose target lists several addresses \
         needs grpc.default_authority",
        caller.address()
    );
    telemetry.fault(Fault::Malformed, &io::Error::other(cause));
}
