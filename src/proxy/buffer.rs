//! Reads a decision request's body into one piece, or as much of it as the limits allow.

use std::future::poll_fn;

use bytes::Bytes;

use super::layer::Inner;
use super::request::{Buffered, Cleaned, Whole};
use super::{Error, Exchange, Request, Shared};
use crate::config::Config;
use crate::decision::policy::Uninspected;
use crate::decision::protocol::Framing;
use crate::decision::route::Route;
use crate::net::{Permit, Pressure, SMALL_BYTES};
use crate::upstream::{self, Response};

/// Larger bodies leave a quarter of `limits.max_buffered_bytes` to those up to this size.
const MEDIUM_BYTES: usize = 128 << 10;

pub async fn buffer(
    mut request: Request<Cleaned>,
    mut inner: impl Inner<Buffered>,
) -> Result<Response, Error> {
    let mut whole = None;
    if let Request { message, exchange, stage: Cleaned(Some(found)) } = &mut request {
        let read = read(message, &exchange.config.judge.routes[found.route], exchange).await;
        match read.map_err(|error| Error::of_upstream(error, exchange))? {
            Ok(read) => whole = Some(read),
            Err(reason) => {
                exchange.observation.borrow_mut().uninspected(exchange.telemetry(), reason)
            }
        }
    }
    let with_match = |(found, (framing, body))| Whole { found, framing, body };
    inner.call(request.map(|Cleaned(found)| Buffered(found.zip(whole).map(with_match)))).await
}

/// Gives the whole body, or why it cannot be inspected. What has been read of it is then sent
/// first, and the rest is streamed.
async fn read(
    upstream::Request { head, body, .. }: &mut upstream::Request,
    route: &Route,
    exchange: &Exchange,
) -> Result<Result<(Framing, Bytes), Uninspected>, upstream::Error> {
    let declared = body.unread.as_ref().and_then(|unread| unread.size_hint().exact());
    let framing = match route.admit(&head.headers, declared.unwrap_or(0)) {
        Ok(framing) => framing,
        Err(reason) => return Ok(Err(reason)),
    };
    let mut gathered = Vec::new();
    while let Some(chunk) = poll_fn(|cx| body.poll_unread(cx)).await? {
        let length = gathered.len() + chunk.len();
        // A body that comes in one chunk is already in memory, so it needs no more.
        if gathered.is_empty() && body.unread.is_none() {
            return Ok(Ok((framing, chunk)));
        }
        let capacity = match declared {
            _ if length <= gathered.capacity() => gathered.capacity(),
            // A declared length is believed only in proportion to what has arrived.
            Some(declared) => (length * 16).max(2 * SMALL_BYTES).min(declared as usize).max(length),
            None if length <= SMALL_BYTES => (length * 2).min(SMALL_BYTES),
            None => (length * 2).min(route.max_body_bytes),
        };
        let refusal = match length > route.max_body_bytes {
            true => Some(Uninspected::TooLarge),
            false => (!reserve(&mut body.permit, capacity, exchange.shared(), &exchange.config))
                .then_some(Uninspected::BufferFull),
        };
        if let Some(reason) = refusal {
            body.pieces.extend([gathered.into(), chunk]);
            return Ok(Err(reason));
        }
        gathered.reserve_exact(capacity - gathered.len());
        gathered.extend_from_slice(&chunk);
    }
    Ok(Ok((framing, gathered.into())))
}

/// Says whether the body may take `capacity` bytes. A small one may for as long as any request is
/// admitted, so that large or slow bodies cannot keep it from being judged.
pub fn reserve(
    permit: &mut Option<Permit>,
    capacity: usize,
    shared: &Shared,
    config: &Config,
) -> bool {
    if capacity <= SMALL_BYTES {
        return shared.memory.pressure() < Pressure::Full;
    }
    let total = config.proxy.max_buffered_bytes;
    let limit = if capacity <= MEDIUM_BYTES { total } else { (total / 4 * 3).max(capacity) };
    let permit = permit.get_or_insert_with(|| shared.buffered.empty());
    shared.memory.has_room_below(Pressure::Short) && permit.grow_to(capacity, limit)
}
