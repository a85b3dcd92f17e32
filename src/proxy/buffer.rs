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

enum Read {
    Whole(Framing, Bytes),
    /// What has been read is back in the message. It is sent first, and the rest is streamed.
    GivenUp(Uninspected),
}

pub async fn buffer(
    Request { mut message, exchange, stage: Cleaned(found) }: Request<Cleaned>,
    mut inner: impl Inner<Buffered>,
) -> Result<Response, Error> {
    let mut whole = None;
    if let Some(found) = found {
        let route = &exchange.config.judge.routes[found.route];
        match read(&mut message, route, &exchange).await {
            Ok(Read::Whole(framing, body)) => whole = Some(Whole { found, framing, body }),
            Ok(Read::GivenUp(reason)) => {
                exchange.observation.borrow_mut().uninspected(exchange.telemetry(), reason);
            }
            Err(error) => return Err(Error::of_upstream(error, &exchange)),
        }
    }
    inner.call(Request { message, exchange, stage: Buffered(whole) }).await
}

async fn read(
    upstream::Request { head, body, .. }: &mut upstream::Request,
    route: &Route,
    exchange: &Exchange,
) -> Result<Read, upstream::Error> {
    let declared = body.unread.as_ref().and_then(|unread| unread.size_hint().exact());
    let framing = match route.admit(&head.headers, declared.unwrap_or(0)) {
        Ok(framing) => framing,
        Err(reason) => return Ok(Read::GivenUp(reason)),
    };
    let mut gathered = Vec::new();
    while let Some(chunk) = poll_fn(|cx| body.poll_unread(cx)).await? {
        // A body that comes in one chunk is already in memory, so it needs no more.
        if gathered.is_empty() && body.unread.is_none() {
            return Ok(Read::Whole(framing, chunk));
        }
        let length = gathered.len() + chunk.len();
        let capacity = if length <= gathered.capacity() {
            gathered.capacity()
        } else {
            grown_capacity(length, declared, route.max_body_bytes)
        };
        let is_too_large = length > route.max_body_bytes;
        if is_too_large || !reserve(&mut body.permit, capacity, exchange.shared(), &exchange.config)
        {
            body.pieces.extend([gathered.into(), chunk]);
            let reason = if is_too_large { Uninspected::TooLarge } else { Uninspected::BufferFull };
            return Ok(Read::GivenUp(reason));
        }
        gathered.reserve_exact(capacity - gathered.len());
        gathered.extend_from_slice(&chunk);
    }
    Ok(Read::Whole(framing, gathered.into()))
}

/// The room to make for a body of which `length` bytes have arrived.
fn grown_capacity(length: usize, declared: Option<u64>, max_body_bytes: usize) -> usize {
    match declared {
        // A caller may declare a length and then send nothing, so the room grows with what arrives.
        Some(declared) => (length * 16).max(2 * SMALL_BYTES).min(declared as usize).max(length),
        None if length <= SMALL_BYTES => (length * 2).min(SMALL_BYTES),
        None => (length * 2).min(max_body_bytes),
    }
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
    shared.memory.has_room_below(Pressure::High) && permit.grow_to(capacity, limit)
}
