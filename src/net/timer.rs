//! A timer that wakes its thread only once.
//!
//! tokio's own timer moves a wait of some tens of milliseconds from one wheel to the next, and wakes
//! for that too. For what runs all day in an idle sidecar, that would double the cost.

use std::io;
use std::time::Duration;

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

/// tokio's pipe waits for any descriptor that can be read, and unlike `AsyncFd` needs no `unsafe`.
pub struct KernelTimer(pipe::Receiver);

impl KernelTimer {
    pub fn new() -> io::Result<Self> {
        let timer = timerfd_create(
            TimerfdClockId::Monotonic,
            TimerfdFlags::NONBLOCK | TimerfdFlags::CLOEXEC,
        )?;
        Ok(Self(pipe::Receiver::from_owned_fd_unchecked(timer)?))
    }

    /// `time` is not zero. The calls here fail only for a descriptor or a time that is not valid.
    pub async fn sleep(&mut self, time: Duration) {
        let it_value = Timespec::try_from(time).expect("the time is short");
        let once = Itimerspec { it_interval: Timespec::default(), it_value };
        timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once).expect("it is a timer");
        let _expirations = self.0.read_u64().await;
    }
}
