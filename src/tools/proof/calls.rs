//! Makes the calls of a comparison, within its bounds on load.

use std::cell::Cell;
use std::io;
use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::Against;
use super::pace::{Pace, asked_pause};
use super::pair::{Call, Form, Pair};
use super::seen::Seen;
use super::trial::Trial;
use crate::config::settings;
use crate::upstream::Sender;

/// So many refused connections in a row mean that nothing listens.
const REFUSALS_TO_STOP: u32 = 3;
/// A call is tried this often while the service asks for a pause. The last refusal is its answer.
const ATTEMPTS: usize = 6;

pub struct Calls {
    pub against: Against,
    sender: Sender,
    pace: Pace,
    refusals: Cell<u32>,
}

impl Calls {
    pub fn new(against: Against, settings: settings::Upstream) -> Self {
        let pace = Pace::new(against.rate);
        Self { against, sender: Sender::new(settings.into()), pace, refusals: Cell::new(0) }
    }

    /// Gives the answers in the order of the pairs, less those that do not have that form.
    pub async fn all<'p>(
        &self,
        pairs: impl IntoIterator<Item = &'p Pair>,
        form: Form,
    ) -> io::Result<Vec<Seen>> {
        self.each(pairs.into_iter().map(|pair| (pair, form))).await
    }

    /// As `all`, with a form for each pair.
    pub async fn each<'p>(
        &self,
        pairs: impl Iterator<Item = (&'p Pair, Form)>,
    ) -> io::Result<Vec<Seen>> {
        let messages = pairs.filter_map(|(pair, form)| Some((pair, pair.form(form)?)));
        let calls = stream::iter(messages).map(|(pair, message)| self.one(pair, message));
        calls.buffered(self.against.concurrency).try_collect().await
    }

    /// Takes edited pairs, each with the position of its treated body among its three calls.
    pub async fn trials(&self, pairs: Vec<(&Pair, usize)>) -> io::Result<Vec<Trial>> {
        let trials = stream::iter(pairs).map(|(pair, position)| self.trial(pair, position));
        trials.buffered(self.against.concurrency).try_collect().await
    }

    async fn trial(&self, pair: &Pair, treated_position: usize) -> io::Result<Trial> {
        let treated_message = pair.treated.as_ref().expect("an edited request is not rejected");
        let mut answers = Vec::new();
        for position in 0..3 {
            let message =
                if position == treated_position { treated_message } else { &pair.original };
            answers.push(self.one(pair, message).await?);
        }
        let treated = answers.remove(treated_position);
        let originals = answers.try_into().expect("two answers are left");
        Ok(Trial { line: pair.line, originals, treated })
    }

    /// Fails only if every further call would fail too.
    async fn one(&self, pair: &Pair, message: &Call) -> io::Result<Seen> {
        let mut attempts_left = ATTEMPTS;
        loop {
            attempts_left -= 1;
            self.pace.wait().await;
            let (started, target) = (Instant::now(), message.target.to_string());
            let (headers, body) = (message.headers.clone(), message.body.clone());
            let answer = match self.sender.call(pair.method.clone(), &target, headers, body).await {
                Ok(answer) => answer,
                Err(error) => return self.unanswered(error),
            };
            self.refusals.set(0);
            let pause = asked_pause(&answer);
            match pause {
                Some(pause) => self.pace.slow_down(pause)?,
                None => self.pace.note_accepted(),
            }
            if pause.is_none() || attempts_left == 0 {
                return Ok(Seen::of(&answer, started.elapsed(), pair, &self.against));
            }
        }
    }

    fn unanswered(&self, error: io::Error) -> io::Result<Seen> {
        let is_refused = error.kind() == io::ErrorKind::ConnectionRefused;
        self.refusals.set(if is_refused { self.refusals.get() + 1 } else { 0 });
        if self.refusals.get() >= REFUSALS_TO_STOP {
            return Err(error);
        }
        Ok(Seen::unanswered(&error))
    }
}
