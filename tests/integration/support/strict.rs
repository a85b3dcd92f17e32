//! A service that does not accept the fill of `fixed_v1`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

use super::{Message, Sordino, Upstream, Wire, post};

/// It names a filled action. It may also quote the request, so it must reach no log.
pub const REFUSAL: &str = "secret: unknown action pod_3";

pub fn answer(wire: &mut Wire, status: u16) {
    wire.respond(status, REFUSAL);
}

pub fn is_filled(request: &Message) -> bool {
    request.text().contains("pod_3")
}

/// It answers filled requests of `fixed_v1` with the status that it is set to.
pub fn strict(status: u16) -> (Upstream, Arc<AtomicU16>) {
    let status = Arc::new(AtomicU16::new(status));
    let current = status.clone();
    let service = Upstream::answering(move |request, wire| {
        let is_refused = request.text().contains(r#""fixed_v1","posteriors""#);
        answer(wire, if is_refused { current.load(SeqCst) } else { 200 });
    });
    (service, status)
}

impl Sordino {
    pub fn is_suspended(&self, variant: &str) -> bool {
        self.metric("edits_suspended", &[&format!("variant={variant}")]) == 1
    }

    /// Sends a body so many times over one connection, and counts the answers that are not a 200.
    pub fn failures(&self, body: &str, count: usize) -> usize {
        let mut wire = self.connect();
        (0..count).filter(|_| wire.call(post("", body)).status() != 200).count()
    }
}
