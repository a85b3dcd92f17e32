//! What one caller's connection makes sordino hold, so that the connection can be made to pay.
//!
//! Only what piles up is charged: data that waits for a slow peer, and large heads of HTTP/2
//! streams. A small request that waits for its answer costs nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::Notify;

use super::Memory;

#[derive(Debug)]
pub struct Account {
    memory: Arc<Memory>,
    /// Its place among the memory's accounts.
    key: usize,
    held: AtomicUsize,
    evicted: Notify,
}

impl Account {
    /// Anything smaller is not worth the cost of a charge while there is memory to spare.
    pub const LEAST_CHARGE: usize = 4 << 10;
    /// About what h2 needs for a frame beside its data.
    pub const FRAME_OVERHEAD: usize = 256;

    pub fn new(memory: Arc<Memory>) -> Arc<Self> {
        Arc::new_cyclic(|account| {
            let key = memory.accounts.lock().insert(account.clone());
            Self { memory, key, held: AtomicUsize::new(0), evicted: Notify::new() }
        })
    }

    pub fn evict(&self) {
        self.evicted.notify_one();
    }

    /// Ends when the connection has to give up what it holds, and gives how much that is.
    pub async fn evicted(&self) -> usize {
        self.evicted.notified().await;
        self.held()
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    pub fn charge_heap(self: &Arc<Self>, bytes: usize) -> Charge {
        self.charge(bytes, false)
    }

    /// For socket buffers that are taken to be full. They also count against the limit.
    pub fn charge_kernel(self: &Arc<Self>, bytes: usize) -> Charge {
        let charge = self.charge(bytes, true);
        self.memory.evict_if_critical();
        charge
    }

    fn charge(self: &Arc<Self>, bytes: usize, is_in_kernel: bool) -> Charge {
        let mut charge = Charge { account: self.clone(), bytes: 0, is_in_kernel };
        charge.set(bytes);
        charge
    }

    /// As [`Account::hold`], but data below [`Account::LEAST_CHARGE`] goes free.
    pub fn hold_if_large(self: &Arc<Self>, data: Bytes) -> Bytes {
        if data.len() < Self::LEAST_CHARGE { data } else { self.hold(data, ()) }
    }

    /// The same data, charged until the last of it is dropped. `token` is dropped with it.
    pub fn hold(self: &Arc<Self>, data: Bytes, token: impl Send + 'static) -> Bytes {
        let _charge = self.charge_heap(data.len() + Self::FRAME_OVERHEAD);
        Bytes::from_owner(Held { data, _charge, _token: token })
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.memory.accounts.lock().remove(self.key);
    }
}

/// It is paid off when it is dropped.
#[derive(Debug)]
pub struct Charge {
    account: Arc<Account>,
    bytes: usize,
    is_in_kernel: bool,
}

impl Charge {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        // Atomics wrap around, so adding this also subtracts.
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        if change == 0 {
            return;
        }
        let Account { memory, held, .. } = &*self.account;
        held.fetch_add(change, Relaxed);
        memory.charged.fetch_add(change, Relaxed);
        if self.is_in_kernel {
            memory.in_kernel.fetch_add(change, Relaxed);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

struct Held<T> {
    data: Bytes,
    _charge: Charge,
    _token: T,
}

impl<T> AsRef<[u8]> for Held<T> {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_is_charged_until_its_last_slice_is_dropped() {
        let account = Account::new(Arc::new(Memory::new(|| 0, 800)));
        let slice = account.hold("data".into(), ()).slice(2..);
        assert_eq!((&slice[..], account.held()), (&b"ta"[..], 4 + Account::FRAME_OVERHEAD));
        drop(slice);
        assert_eq!(account.held(), 0);
    }
}
