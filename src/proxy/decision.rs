//! Reads a decision request, has it judged, and applies the verdict.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bytes::Bytes;
use http::HeaderMap;
use http::header::TRAILER;
use http_body::Body;
use http_body_util::BodyExt;
use smallvec::smallvec;

use super::failure::Failure;
use super::request_body::FromCaller;
use crate::config::{Config, Mode};
use crate::net::Share;
use crate::policy::{Treatment, Uninspected};
use crate::route::{Annotations, Pieces};
use crate::telemetry::Exchange;

/// What there is of a body once sordino has read as much as it will.
pub enum Read {
    Whole(Bytes, Option<Box<HeaderMap>>),
    /// Not to be judged. The caller may have more to send.
    Part(Pieces, Uninspected),
}

/// Reads the body if the limits allow it. `memory` grows to cover what is held.
pub async fn read(
    config: &Config,
    headers: &HeaderMap,
    body: &mut FromCaller,
    memory: &mut Share,
) -> Result<Read, Failure> {
    let limits = &config.file.limits;
    let declared = body.size_hint().exact();
    if let Err(reason) = config.judge.route.admit(headers, declared.unwrap_or(0)) {
        return Ok(Read::Part(Pieces::new(), reason));
    }
    let mut gathered = Vec::new();
    let mut trailers = None;
    while !body.is_end_stream()
        && let Some(frame) = body.frame().await
    {
        let chunk = match frame.map_err(Failure::Body)?.into_data() {
            Ok(chunk) => chunk,
            Err(frame) => {
                trailers = frame.into_trailers().ok().filter(|t| !t.is_empty()).map(Box::new);
                break;
            }
        };
        let length = gathered.len() + chunk.len();
        let is_only_chunk = gathered.is_empty() && body.is_end_stream();
        let capacity = match declared {
            _ if is_only_chunk => length,
            _ if length <= gathered.capacity() => gathered.capacity(),
            // A declared length is believed only in proportion to what has arrived.
            Some(declared) => (length * 16).min(declared as usize).max(length),
            None => (length * 2).min(limits.max_body_bytes.0),
        };
        let refusal = if length > limits.max_body_bytes.0 {
            Some(Uninspected::TooLarge)
        } else {
            (!memory.grow_to(capacity, limits.max_buffered_bytes.0))
                .then_some(Uninspected::BufferFull)
        };
        match refusal {
            Some(reason) => return Ok(Read::Part(smallvec![gathered.into(), chunk], reason)),
            None if is_only_chunk => return Ok(Read::Whole(chunk, None)),
            None => gathered.reserve_exact(capacity - gathered.len()),
        }
        gathered.extend_from_slice(&chunk);
    }
    Ok(Read::Whole(gathered.into(), trailers))
}

/// Judges and records the request, and edits `body`, which comes in one piece. Gives the verdict
/// if the service is to be told of it.
pub fn treat(
    config: &Config,
    headers: &mut HeaderMap,
    body: &mut Pieces,
    trailers: Option<&HeaderMap>,
    exchange: &mut Exchange,
) -> Result<Option<Annotations>, Failure> {
    // Unless the trailers are announced, a digest among them would go unseen.
    if let Some(trailers) = trailers.filter(|_| !headers.contains_key(TRAILER)) {
        for name in trailers.keys() {
            headers.append(TRAILER, name.clone().into());
        }
    }
    let enforcing = config.file.mode == Mode::Enforce;
    let mut inspected = unless_it_panics(|| {
        let mut verdict = config.judge.inspect(headers, &body[0])?;
        if let Some(edit) = verdict.edit.take().filter(|_| enforcing) {
            *body = edit.into_pieces();
        }
        Ok(verdict)
    });
    match &mut inspected {
        Ok(verdict) => exchange.judged(verdict),
        Err(reason) => exchange.uninspected(*reason),
    }
    match inspected {
        Ok(verdict) if enforcing && verdict.treatment == Treatment::Reject => {
            Err(Failure::rejecting(&verdict))
        }
        Ok(verdict) if enforcing => Ok(Some(verdict.annotations())),
        _ => Ok(None),
    }
}

/// The body is replaced only once the whole edit is made, so a panic leaves the request intact.
fn unless_it_panics<T>(inspect: impl FnOnce() -> Result<T, Uninspected>) -> Result<T, Uninspected> {
    catch_unwind(AssertUnwindSafe(inspect)).unwrap_or(Err(Uninspected::Panic))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_inspection_leaves_the_request_uninspected() {
        assert_eq!(unless_it_panics::<()>(|| panic!("a bug")), Err(Uninspected::Panic));
    }
}
