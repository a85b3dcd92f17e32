//! Makes the calls of a comparison, within its bounds on load.

use std::cell::Cell;
use std::io;
use std::num::NonZeroU32;
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};

use super::Against;
use super::pair::{Form, Pair};
use super::seen::Seen;
use crate::config::settings;
use crate::upstream::Sender;

/// So many refused connections in a row mean that nothing listens.
const REFUSALS_TO_STOP: u32 = 3;

/// Absent for a form that the pair does not have.
pub(super) type Reply = Option<io::Result<Seen>>;

pub(super) struct Calls {
    pub(super) against: Against,
    sender: Sender,
    pace: DefaultDirectRateLimiter,
    refusals: Cell<u32>,
}

impl Calls {
    pub(super) fn new(against: Against, settings: settings::Upstream) -> Self {
        // A burst of 10 ms' worth makes up for the timer's grain, and no more.
        let burst = NonZeroU32::new(against.rate.get() / 100).unwrap_or(NonZeroU32::MIN);
        let pace = RateLimiter::direct(Quota::per_second(against.rate).allow_burst(burst));
        Self { against, sender: Sender::new(settings.into()), pace, refusals: Cell::new(0) }
    }

    /// Gives the replies in the order of the pairs.
    pub(super) async fn all<'p>(
        &self,
        pairs: impl IntoIterator<Item = &'p Pair>,
        form: Form,
    ) -> io::Result<Vec<Reply>> {
        let calls = stream::iter(pairs.into_iter().enumerate())
            .map(async |(index, pair)| io::Result::Ok((index, self.one(pair, form).await?)));
        let mut replies: Vec<_> =
            calls.buffer_unordered(self.against.concurrency).try_collect().await?;
        replies.sort_by_key(|(index, _)| *index);
        Ok(replies.into_iter().map(|(_, reply)| reply).collect())
    }

    /// Fails only if every further call would fail too.
    pub(super) async fn one(&self, pair: &Pair, form: Form) -> io::Result<Reply> {
        let Some(message) = pair.form(form) else { return Ok(None) };
        self.pace.until_ready().await;
        let started = Instant::now();
        let answer = self
            .sender
            .call(
                pair.method.clone(),
                &message.target.to_string(),
                message.headers.clone(),
                message.body.clone(),
            )
            .await;
        let took = started.elapsed();
        let is_refused =
            answer.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::ConnectionRefused);
        self.refusals.set(if is_refused { self.refusals.get() + 1 } else { 0 });
        match answer {
            Err(error) if self.refusals.get() >= REFUSALS_TO_STOP => Err(error),
            answer => Ok(Some(answer.map(|it| Seen::of(&it, took, pair, &self.against)))),
        }
    }
}
