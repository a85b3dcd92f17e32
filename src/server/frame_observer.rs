//! Follows the frames on an HTTP/2 caller's socket, for what hyper does not tell.

use std::io::{self, IoSlice};
use std::rc::Rc;

use h2::Reason;

use crate::net::frames::{Frame, Frames, PREFACE};
use crate::net::{Account, Backlog};
use crate::proxy::Caller;
use crate::telemetry::{CallerFault, Fault};

pub struct FrameObserver {
    caller: Rc<Caller>,
    backlog: Rc<Backlog>,
    incoming: Frames,
    outgoing: Frames,
}

impl FrameObserver {
    pub fn new(caller: Rc<Caller>, backlog: Rc<Backlog>) -> Self {
        Self {
            caller,
            backlog,
            incoming: Frames::after(PREFACE.len()),
            outgoing: Frames::default(),
        }
    }

    /// Says whether a request has moved. Pings and window updates are no sign of that.
    pub fn read(&mut self, bytes: &[u8]) -> bool {
        let mut data = 0;
        let mut has_headers = false;
        self.incoming.scan(bytes, |frame| match frame {
            Frame::Data(length) => data += length + Account::FRAME_OVERHEAD,
            Frame::Headers => has_headers = true,
            _ => {}
        });
        if data > 0 {
            self.backlog.add(data);
        }
        data > 0 || has_headers
    }

    /// The first `length` bytes of `slices` have been written. Says whether a response has moved.
    pub fn wrote(&mut self, slices: &[IoSlice<'_>], mut length: usize) -> bool {
        let mut is_progress = false;
        for slice in slices {
            let written = &slice[..length.min(slice.len())];
            length -= written.len();
            self.outgoing.scan(written, |frame| match frame {
                Frame::Data(_) | Frame::Headers => is_progress = true,
                Frame::Reset(Reason::PROTOCOL_ERROR) => report_invalid_stream(&self.caller),
                _ => {}
            });
        }
        is_progress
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
