//! Has a decision request's body judged, and applies the verdict.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderMap;
use http::header::TRAILER;
use smallvec::{SmallVec, smallvec};

use super::buffer::reserve;
use super::judged::Judged;
use super::layer::Inner;
use super::request::{Buffered, Original, Treated, Whole};
use super::{Error, Exchange, Request};
use crate::config::Mode;
use crate::config::file::Resend;
use crate::net::SMALL_BYTES;
use crate::policy::Uninspected;
use crate::protocol::Framing;
use crate::route::{Changes, Head, Inspection, Occasion};
use crate::safeguard::Assignment;
use crate::telemetry::Observation;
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
    let (inspection, assignment) = match judged {
        Ok(judged) => judged,
        Err(reason) => {
            observation.uninspected(telemetry, reason);
            body.pieces.push(original);
            return Ok(None);
        }
    };
    let may_be_resent = may_be_resent(&inspection, exchange);
    let mut kept = None;
    if !assignment.edits().any(|edits| edits) {
        body.pieces.push(original);
    } else if may_be_resent && let Some((_, verdict)) = inspection.verdicts().next() {
        kept = Some(Original {
            body: original,
            more_headers: more_headers.len(),
            permit: body.permit.take(),
            changes: Changes::of(verdict),
        });
    }
    if assignment.is_a_control() {
        telemetry.control_sent();
    }
    let _ = exchange.judged.set(Judged::new(
        found.route,
        inspection.items.len(),
        assignment,
        may_be_resent,
    ));
    let rejection = inspection.rejection().map(|(item, verdict)| Error::rejected(item, verdict));
    let judgement = inspection.annotate(|name, value| more_headers.push((name, value)));
    observation.judged(telemetry, inspection, judgement);
    match rejection {
        Some(error) => Err(error),
        None => Ok(kept),
    }
}

/// A service may have done a batch's first items before it refuses a later one.
fn may_be_resent(inspection: &Inspection<'_>, exchange: &Exchange) -> bool {
    match exchange.config.proxy.safeguard.resend {
        Resend::Auto => !inspection.is_batch(),
        Resend::Always => true,
        Resend::Never => false,
    }
}

/// Puts the edit into `body`, if there is one that the safeguard agrees to. The assignment is empty
/// if no rule asks for an edit.
fn judge<'e>(
    head: &Head<'_>,
    framing: Framing,
    original: &Bytes,
    body: &mut RequestBody,
    exchange: &'e Exchange,
    observation: &Observation,
) -> Result<(Inspection<'e>, Assignment), Uninspected> {
    let config = &exchange.config;
    let enforces = config.proxy.mode != Mode::Observe;
    let inspect = |withheld: &[bool]| {
        let occasion =
            Occasion::Serving { enforces, is_traced: observation.is_sampled(), withheld };
        config.judge.routes[head.found.route].inspect_admitted(framing, occasion, head, original)
    };
    let mut inspection = inspect(&[])?;
    if !enforces || inspection.edit.is_none() || inspection.rejection().is_some() {
        return Ok((inspection, Assignment::default()));
    }
    // The original has to be kept until the service answers.
    let needs_room = original.len() > SMALL_BYTES && may_be_resent(&inspection, exchange);
    if needs_room && !reserve(body, original.len(), exchange) {
        return Err(Uninspected::BufferFull);
    }
    let (mut assignment, variant_of_item) = edited_variants(&inspection, exchange);
    if config.proxy.safeguard.suspend {
        assignment.choose_roles(
            inspection.is_edited_as_a_whole(),
            observation.started(),
            fastrand::bool,
        );
    }
    if !assignment.edits().any(|edits| edits) {
        inspection.withhold_edits();
    } else if !assignment.edits().all(|edits| edits) {
        let edits: Vec<bool> = assignment.edits().collect();
        let is_withheld = |variant: &Option<usize>| variant.is_some_and(|variant| !edits[variant]);
        inspection = inspect(&variant_of_item.iter().map(is_withheld).collect::<Vec<_>>())?;
    }
    if let Some(edit) = inspection.edit.take() {
        body.pieces = edit.into_pieces();
    }
    Ok((inspection, assignment))
}

/// Gives the distinct variants that have an edit, and for each edited item its variant's position
/// among those.
fn edited_variants(
    inspection: &Inspection<'_>,
    exchange: &Exchange,
) -> (Assignment, SmallVec<[Option<usize>; 1]>) {
    let mut assignment = Assignment::default();
    let mut variant_of_item = smallvec![None; inspection.items.len()];
    for (item, verdict) in inspection.items.iter().enumerate() {
        let Some(verdict) = verdict.as_ref().filter(|verdict| verdict.is_edited()) else {
            continue;
        };
        // A batch's items mostly have one variant, which then need not be looked up again.
        let previous = item.checked_sub(1).filter(|&previous| {
            inspection.items[previous].as_ref().is_some_and(|it| it.variant == verdict.variant)
        });
        variant_of_item[item] =
            previous.and_then(|previous| variant_of_item[previous]).or_else(|| {
                let name = verdict.variant.as_deref().unwrap_or_default();
                let variant =
                    exchange.shared().safeguard.variant(inspection.route.name.as_ref(), name);
                let sample =
                    verdict.rule.verifies.then_some(exchange.config.proxy.safeguard.sample);
                Some(assignment.add(variant, item, sample))
            });
    }
    (assignment, variant_of_item)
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
