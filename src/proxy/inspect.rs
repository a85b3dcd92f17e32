//! Has a decision request's body judged, and applies the verdict.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http::header::TRAILER;

use super::buffer::reserve;
use super::layer::Inner;
use super::request::{Buffered, Original, Treated, Whole};
use super::{Error, Exchange, Request};
use crate::config::Mode;
use crate::net::SMALL_BYTES;
use crate::policy::Uninspected;
use crate::protocol::Framing;
use crate::route::{Head, Inspection, Occasion};
use crate::telemetry::{Items, Observation};
use crate::upstream::{self, RequestBody, Response};

/// Judging this much takes as long as serving several small requests.
const LARGE_BYTES: usize = 128 << 10;

pub(super) async fn inspect(
    Request { mut message, exchange, stage }: Request<Buffered>,
    mut inner: impl Inner<Treated>,
) -> Result<Response, Error> {
    let original = match stage {
        Buffered(None) => None,
        Buffered(Some(whole)) if is_quick_to_judge(&message.head.headers, &whole.body) => {
            treat(&mut message, whole, &exchange)?
        }
        // Boxed, because every request holds this future and few get here.
        Buffered(Some(whole)) => {
            let (treated, original) =
                Box::pin(treat_beside_the_worker(message, whole, exchange.clone())).await?;
            message = treated;
            original
        }
    };
    inner.call(Request { message, exchange, stage: Treated(original) }).await
}

/// Inflating and compressing again take far longer than judging, and a few bytes can inflate to
/// any size, whatever they claim. So only a compressed body that is really small counts as quick.
fn is_quick_to_judge(headers: &HeaderMap, body: &Bytes) -> bool {
    match Framing::may_be_compressed(body) {
        true => Framing::is_at_most(headers, body, SMALL_BYTES),
        false => body.len() < LARGE_BYTES,
    }
}

/// The worker goes on with other callers' requests meanwhile.
async fn treat_beside_the_worker(
    mut message: Box<upstream::Request>,
    whole: Whole,
    exchange: Arc<Exchange>,
) -> Result<(Box<upstream::Request>, Option<Original>), Error> {
    // Connections take turns, however many streams one of them has.
    let caller = exchange.caller.clone();
    let _own_turn = caller.large_body.lock().await;
    let turns = caller.shared.large_bodies.clone();
    let turn = turns.acquire_owned().await.expect("it is never closed");
    let treated = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        treat(&mut message, whole, &exchange).map(|original| (message, original))
    });
    treated.await.unwrap_or_else(|error| resume_unwind(error.into_panic()))
}

/// Puts the body into the message, edited or as it came.
fn treat(
    message: &mut upstream::Request,
    Whole { found, framing, body: original }: Whole,
    exchange: &Exchange,
) -> Result<Option<Original>, Error> {
    let upstream::Request { head, body, more_headers, .. } = message;
    // Unless the trailers are announced, a digest among them would go unseen.
    if let Some(trailers) = body.trailers.as_ref().filter(|_| !head.headers.contains_key(TRAILER)) {
        for name in trailers.keys() {
            head.headers.append(TRAILER, name.clone().into());
        }
    }
    let (telemetry, mut observation) = (exchange.telemetry(), exchange.observation.lock());
    let head = Head { headers: &head.headers, found: &found, query: head.uri.query() };
    let judged =
        unless_it_panics(|| judge(&head, framing, &original, body, exchange, &observation));
    let (inspection, items) = match judged {
        Ok(judged) => judged,
        Err(reason) => {
            observation.uninspected(telemetry, reason);
            body.pieces.push(original);
            return Ok(None);
        }
    };
    let original = if items.has_an_edit() {
        let permit = body.permit.take_if(|_| exchange.config.proxy.safeguard.resend);
        Some(Original { body: original, more_headers: more_headers.len(), permit })
    } else {
        body.pieces.push(original);
        None
    };
    let rejection = inspection.rejection().map(|(item, verdict)| Error::rejected(item, verdict));
    let judgement = inspection.annotate(|name, value| more_headers.push((name, value)));
    observation.judged(telemetry, inspection, items, judgement);
    rejection.map_or(Ok(original), Err)
}

/// Puts the edit into `body`, if there is one that the safeguard agrees to.
fn judge<'e>(
    head: &Head<'_>,
    framing: Framing,
    original: &Bytes,
    body: &mut RequestBody,
    exchange: &'e Exchange,
    observation: &Observation,
) -> Result<(Inspection<'e>, Items), Uninspected> {
    let (config, is_traced) = (&exchange.config, observation.is_sampled());
    let (enforces, safeguard) = (config.proxy.mode == Mode::Enforce, config.proxy.safeguard);
    let inspect = |withheld: &[bool]| {
        let occasion = Occasion::Serving { enforces, is_traced, withheld };
        config.judge.routes[head.found.route].inspect_admitted(framing, occasion, head, original)
    };
    let mut inspection = inspect(&[])?;
    let mut items = observation.items(exchange.telemetry(), &inspection);
    if !enforces || inspection.edit.is_none() || inspection.rejection().is_some() {
        return Ok((inspection, items));
    }
    // The original has to be kept until the service answers.
    if safeguard.resend && original.len() > SMALL_BYTES && !reserve(body, original.len(), exchange)
    {
        return Err(Uninspected::BufferFull);
    }
    items.assign_roles(safeguard.suspend, observation.started());
    match items.withheld() {
        _ if !items.has_an_edit() => inspection.withhold_edits(),
        withheld if !withheld.is_empty() => inspection = inspect(&withheld)?,
        _ => {}
    }
    if let Some(edit) = inspection.edit.take() {
        body.pieces = edit.into_pieces();
    }
    Ok((inspection, items))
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
