//! A connection over TCP or a Unix socket, and what can be asked of an idle one.

use std::io;
use std::mem::MaybeUninit;
use std::task::{Context, Poll, ready};

use socket2::SockRef;
use tokio::net::{TcpStream, UnixStream};
use tokio_util::either::Either;

pub type Stream = Either<TcpStream, UnixStream>;

pub fn socket(stream: &Stream) -> SockRef<'_> {
    match stream {
        Either::Left(stream) => stream.into(),
        Either::Right(stream) => stream.into(),
    }
}

fn would_block(read: io::Result<usize>) -> bool {
    read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
}

/// Whether an idle stream is neither closed nor has bytes that nobody asked for. This costs no
/// system call unless the reactor has seen something happen on it.
pub fn is_quiet(stream: &Stream) -> bool {
    would_block(match stream {
        Either::Left(stream) => stream.try_read(&mut [0]),
        Either::Right(stream) => stream.try_read(&mut [0]),
    })
}

/// As [`is_quiet`], but it asks the kernel. After a pause of the process, the reactor lags behind.
pub fn is_quiet_now(stream: &Stream) -> bool {
    would_block(socket(stream).peek(&mut [MaybeUninit::uninit()]))
}

/// Ready once an idle stream is no longer quiet.
pub fn poll_ended(stream: &Stream, cx: &mut Context<'_>) -> Poll<()> {
    loop {
        let readable = ready!(match stream {
            Either::Left(stream) => stream.poll_read_ready(cx),
            Either::Right(stream) => stream.poll_read_ready(cx),
        });
        if readable.is_err() || !is_quiet(stream) {
            return Poll::Ready(());
        }
    }
}
