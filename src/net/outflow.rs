//! The writing side of a socket: it bounds the wait for a peer that does not read, and charges a
//! caller for the kernel's buffers meanwhile.

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::{Account, Buffers, Charge, SMALL_BYTES, Stall};

pub struct Outflow {
    /// Who pays, if anyone does.
    pub account: Option<Arc<Account>>,
    stall: Stall,
    /// Bytes written since the kernel was last seen to have sent nearly all.
    unconfirmed: usize,
    backlog: Option<Charge>,
}

impl Outflow {
    pub fn new(account: Option<Arc<Account>>, timeout: Duration) -> Self {
        Self { account, stall: Stall::after(timeout), unconfirmed: 0, backlog: None }
    }

    /// Passes on the outcome of a write. While that is pending, `full` bytes are charged.
    pub fn watch_write(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
        full: usize,
    ) -> Poll<io::Result<usize>> {
        let written = ready!(self.watch(cx, written, full))?;
        self.unconfirmed += written;
        Poll::Ready(Ok(written))
    }

    /// The end of a message that nobody reads would stay in the kernel uncharged. So after more
    /// than a little has been written, this waits until the kernel has sent it.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>, stream: &TcpStream) -> Poll<io::Result<()>> {
        if self.unconfirmed > SMALL_BYTES {
            let sent = poll_sent(stream, cx);
            ready!(self.watch(cx, sent, Buffers::UNSENT))?;
            self.unconfirmed = 0;
        }
        Poll::Ready(Ok(()))
    }

    /// The peer has answered, so it has no need of what it may not have read.
    pub fn settle(&mut self) {
        self.unconfirmed = 0;
        self.backlog = None;
        self.stall.reset();
    }

    /// If it is, a plain close would leave a full buffer in the kernel for minutes.
    pub fn is_backed_up(&self) -> bool {
        self.backlog.is_some()
    }

    fn watch<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: Poll<io::Result<T>>,
        full: usize,
    ) -> Poll<io::Result<T>> {
        let poll = self.stall.watch_io(cx, poll);
        match poll {
            Poll::Pending if self.backlog.is_none() => {
                self.backlog = self.account.as_ref().map(|account| account.charge_kernel(full));
            }
            Poll::Ready(Ok(_)) => self.backlog = None,
            _ => {}
        }
        poll
    }
}

/// Ready once the kernel has sent nearly all that was written. With the low-water mark of
/// [`Buffers`], that is when it calls the socket writable.
fn poll_sent(stream: &TcpStream, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
    loop {
        ready!(stream.poll_write_ready(cx))?;
        let asked = stream.try_io(Interest::WRITABLE, || {
            let mut writable = [PollFd::new(stream.as_fd(), PollFlags::POLLOUT)];
            match nix::poll::poll(&mut writable, PollTimeout::ZERO) {
                Ok(0) => Err(io::ErrorKind::WouldBlock.into()),
                _ => Ok(()),
            }
        });
        if asked.is_ok() {
            return Poll::Ready(Ok(()));
        }
    }
}
