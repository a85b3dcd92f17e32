//! Has a decision request's body judged, and applies the verdict.

use std::cell::OnceCell;
use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use bytes::Bytes;
use compact_str::CompactString;
use http::HeaderMap;
use http::header::TRAILER;
use smallvec::{SmallVec, smallvec};
use tokio::task::{spawn_blocking, spawn_local};

use super::buffer::reserve;
use super::judged::Judged;
use super::layer::Inner;
use super::request::{Buffered, Original, Treated, Whole};
use super::{Error, Exchange, Request, Shared};
use crate::config::file::Resend;
use crate::config::{Config, Mode};
use crate::decision::policy::{FieldEdits, Uninspected};
use crate::decision::protocol::Message;
use crate::decision::route::{Changes, Head, Inspection, Purpose};
use crate::net::{Permit, SMALL_BYTES};
use crate::safeguard::{Assignment, Safeguard};
use crate::telemetry::Observation;
use crate::upstream::{self, MoreHeaders, Pieces, Response};

/// Judging this much takes as long as serving several small requests.
const LARGE_BYTES: usize = 128 << 10;

pub async fn inspect(
    Request { mut message, exchange, stage }: Request<Buffered>,
    mut inner: impl Inner<Treated>,
) -> Result<Response, Error> {
    let mut original = None;
    if let Buffered(Some(whole)) = stage {
        announce_trailers(&mut message);
        original = match open_if_quick(&whole, &exchange.config) {
            Some(opened) => treat_here(&mut message, whole, opened, &exchange)?,
            // Boxed, because every request holds this future and few get here.
            None => {
                Box::pin(treat_beside_the_worker(&mut message, whole, exchange.clone())).await?
            }
        };
    }
    if let Some(judged) = exchange.judged.get()
        && !judged.head_edit().is_empty()
    {
        let head = &mut message.head;
        if let Some(original) = &mut original {
            original.head = Some(Box::new(head.clone()));
        }
        judged.route(&exchange.config).head_fields.apply(
            judged.head_edit(),
            &mut head.headers,
            &mut head.uri,
        );
    }
    inner.call(Request { message, exchange, stage: Treated(original) }).await
}

/// Unless the trailers are announced, a digest among them would go unseen.
fn announce_trailers(message: &mut upstream::Request) {
    if let Some(trailers) = &message.body.trailers
        && !message.head.headers.contains_key(TRAILER)
    {
        for name in trailers.keys() {
            message.head.headers.append(TRAILER, name.clone().into());
        }
    }
}

/// The message in a body, or why it cannot be inspected.
type Opened = Result<Message, Uninspected>;

fn open(whole: &Whole, config: &Config, limit: usize) -> Opened {
    let route = &config.judge.routes[whole.found.route];
    unless_it_panics(|| route.open(whole.framing, &whole.body, limit))
}

/// Gives nothing for a body that would hold up the worker's other callers.
///
/// Inflating takes far longer than judging, and a few bytes can inflate to any size, whatever they
/// claim. So a compressed body counts as quick only once it has turned out to be small.
fn open_if_quick(whole: &Whole, config: &Config) -> Option<Opened> {
    let limit = if whole.framing.is_compressed(&whole.body) { SMALL_BYTES } else { LARGE_BYTES };
    if whole.body.len() >= limit {
        return None;
    }
    match open(whole, config, limit) {
        Err(Uninspected::TooLarge) => None,
        opened => Some(opened),
    }
}

fn treat_here(
    message: &mut upstream::Request,
    whole: Whole,
    opened: Opened,
    exchange: &Exchange,
) -> Result<Option<Original>, Error> {
    let treatment = Treatment {
        shared: exchange.shared(),
        config: &exchange.config,
        observation: &mut exchange.observation.borrow_mut(),
        judged: &exchange.judged,
        more_headers: &mut message.more_headers,
        pieces: &mut message.body.pieces,
        permit: &mut message.body.permit,
    };
    treatment.apply(&message.head.headers, message.head.uri.query(), whole, opened)
}

/// The worker goes on with other callers' requests meanwhile.
async fn treat_beside_the_worker(
    message: &mut upstream::Request,
    whole: Whole,
    exchange: Rc<Exchange>,
) -> Result<Option<Original>, Error> {
    let caller = exchange.caller.clone();
    let _own_turn = caller.turn_for_a_large_body().await;
    let turn =
        caller.shared.large_bodies.clone().acquire_owned().await.expect("it is never closed");

    // The exchange cannot leave this thread, so the other one gets the parts that it needs.
    let stand_in = Observation::begin(exchange.telemetry(), &exchange.config, &message.head);
    let mut observation = exchange.observation.replace(stand_in);
    let (shared, config) = (caller.shared.clone(), exchange.config.clone());
    let (headers, uri) = (message.head.headers.clone(), message.head.uri.clone());
    let mut more_headers = take(&mut message.more_headers);
    let mut permit = message.body.permit.take();
    let work = spawn_blocking(move || {
        let _turn = turn;
        let (judged, mut pieces) = (OnceCell::new(), Pieces::new());
        let treatment = Treatment {
            shared: &shared,
            config: &config,
            observation: &mut observation,
            judged: &judged,
            more_headers: &mut more_headers,
            pieces: &mut pieces,
            permit: &mut permit,
        };
        let opened = open(&whole, &config, usize::MAX);
        let result = treatment.apply(&headers, uri.query(), whole, opened);
        (observation, judged, Finished { result, more_headers, pieces, permit })
    });
    // In a task of its own, the exchange gets its parts back even if the caller leaves.
    let restored = spawn_local(async move {
        let (observation, judged, finished) =
            work.await.unwrap_or_else(|error| resume_unwind(error.into_panic()));
        exchange.observation.replace(observation);
        if let Some(judged) = judged.into_inner() {
            let _ = exchange.judged.set(judged);
        }
        finished
    });
    let finished = restored.await.unwrap_or_else(|error| resume_unwind(error.into_panic()));
    message.more_headers = finished.more_headers;
    message.body.pieces = finished.pieces;
    message.body.permit = finished.permit;
    finished.result
}

/// What a treatment on another thread has made of a message.
struct Finished {
    result: Result<Option<Original>, Error>,
    more_headers: MoreHeaders,
    pieces: Pieces,
    permit: Option<Permit>,
}

/// The parts of an exchange and of its message that judging reads and changes.
struct Treatment<'a> {
    shared: &'a Shared,
    config: &'a Config,
    observation: &'a mut Observation,
    judged: &'a OnceCell<Judged>,
    more_headers: &'a mut MoreHeaders,
    pieces: &'a mut Pieces,
    permit: &'a mut Option<Permit>,
}

impl<'a> Treatment<'a> {
    /// Puts the body into the message, edited or as it came.
    fn apply(
        mut self,
        headers: &HeaderMap,
        query: Option<&str>,
        whole: Whole,
        opened: Opened,
    ) -> Result<Option<Original>, Error> {
        let Whole { found, body: original, .. } = whole;
        let telemetry = &*self.shared.telemetry;
        let head = Head { headers, found: &found, query };
        let (inspection, assignment) =
            match unless_it_panics(|| self.judge(&head, &opened?, &original)) {
                Ok(judged) => judged,
                Err(reason) => {
                    self.observation.uninspected(telemetry, reason);
                    self.pieces.push(original);
                    return Ok(None);
                }
            };
        let may_be_resent = may_be_resent(&inspection, self.config);
        let mut kept = None;
        if self.pieces.is_empty() {
            self.pieces.push(original);
        } else if may_be_resent && let Some((_, verdict)) = inspection.verdicts().next() {
            kept = Some(Original {
                body: original,
                head: None,
                more_headers: self.more_headers.len(),
                permit: self.permit.take(),
                changes: Changes::of(verdict),
            });
        }
        if assignment.is_a_control() {
            telemetry.control_sent();
        }
        let _ = self.judged.set(Judged::new(found.route, &inspection, assignment, may_be_resent));
        let rejection =
            inspection.rejection().map(|(item, verdict)| Error::rejected(item, verdict));
        let judgement = inspection.annotate(|name, value| self.more_headers.push((name, value)));
        self.observation.judged(telemetry, inspection, judgement);
        match rejection {
            Some(error) => Err(error),
            None => Ok(kept),
        }
    }

    /// Puts the edit into the message, if there is one that the safeguard agrees to. The assignment
    /// is empty if no rule asks for an edit.
    fn judge(
        &mut self,
        head: &Head<'_>,
        message: &Message,
        original: &Bytes,
    ) -> Result<(Inspection<'a>, Assignment), Uninspected> {
        let config = self.config;
        let enforces = config.proxy.mode != Mode::Observe;
        let is_traced = self.observation.is_sampled();
        let inspect = |withheld: &[bool]| {
            let purpose = Purpose::Serving { enforces, is_traced, withheld };
            config.judge.routes[head.found.route].inspect_message(message, purpose, head)
        };
        let mut inspection = inspect(&[])?;
        if !enforces || !inspection.has_an_edit() || inspection.rejection().is_some() {
            inspection.head_edit = FieldEdits::default();
            return Ok((inspection, Assignment::default()));
        }
        // The original has to be kept until the service answers.
        let needs_room = original.len() > SMALL_BYTES && may_be_resent(&inspection, config);
        if needs_room && !reserve(self.permit, original.len(), self.shared, config) {
            return Err(Uninspected::BufferFull);
        }
        let (mut assignment, variant_of_item) =
            edited_variants(&inspection, &self.shared.safeguard, config);
        if config.proxy.safeguard.suspend {
            assignment.choose_roles(
                inspection.is_edited_as_a_whole(),
                self.observation.started(),
                fastrand::bool,
            );
        }
        if !assignment.edits().any(|edits| edits) {
            inspection.withhold_edits();
        } else if !assignment.edits().all(|edits| edits) {
            let edits: Vec<bool> = assignment.edits().collect();
            let is_withheld =
                |variant: &Option<usize>| variant.is_some_and(|variant| !edits[variant]);
            inspection = inspect(&variant_of_item.iter().map(is_withheld).collect::<Vec<_>>())?;
        }
        if let Some(edit) = inspection.edit.take() {
            *self.pieces = edit.into_pieces();
        } else if !inspection.head_edit.is_empty() {
            self.pieces.push(original.clone());
        }
        Ok((inspection, assignment))
    }
}

/// A service may have done a batch's first items before it refuses a later one.
fn may_be_resent(inspection: &Inspection<'_>, config: &Config) -> bool {
    match config.proxy.safeguard.resend {
        Resend::Auto => !inspection.is_batch(),
        Resend::Always => true,
        Resend::Never => false,
    }
}

/// Gives the distinct variants that have an edit, and for each edited item its variant's position
/// among those.
fn edited_variants(
    inspection: &Inspection<'_>,
    safeguard: &Safeguard,
    config: &Config,
) -> (Assignment, SmallVec<[Option<usize>; 1]>) {
    let mut assignment = Assignment::default();
    let mut variant_of_item = smallvec![None; inspection.items.len()];
    let mut previous: Option<(&Option<CompactString>, usize)> = None;
    for (item, verdict) in inspection.items.iter().enumerate() {
        let Some(verdict) = verdict.as_ref().filter(|verdict| verdict.is_edited()) else {
            continue;
        };
        // A batch's items mostly have one variant, which then need not be looked up again.
        let position = match previous {
            Some((name, position)) if *name == verdict.variant => position,
            _ => {
                let name = verdict.variant.as_deref().unwrap_or_default();
                let variant = safeguard.variant(inspection.route.name.as_ref(), name);
                let sample = config.proxy.safeguard.sample;
                assignment.add(
                    variant,
                    item,
                    if verdict.rule.verifies { Some(sample) } else { None },
                )
            }
        };
        variant_of_item[item] = Some(position);
        previous = Some((&verdict.variant, position));
    }
    (assignment, variant_of_item)
}

/// The body is replaced only once the whole edit is made, so a panic leaves the request intact.
fn unless_it_panics<T>(inspect: impl FnOnce() -> Result<T, Uninspected>) -> Result<T, Uninspected> {
    catch_unwind(AssertUnwindSafe(inspect)).unwrap_or(Err(Uninspected::Panic))
}
