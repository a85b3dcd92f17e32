//! Sees through a service that remembers. One that caches by request id gives a pair equal answers
//! whatever the edit does, and one that keeps posteriors passes a fill on to other requests.

use std::collections::BTreeMap;
use std::io;

use super::calls::{Calls, Reply};
use super::pair::{Form, Pair};
use super::seen::Seen;
use crate::statistics::log_likelihood_ratio;

/// Of each variant, in each turn.
const MAX_WITNESSES: usize = 100;
/// A witness's new answer has to come this often, before it is taken for no random one.
const CONFIRMATIONS: usize = 6;
const MAX_FACTS: usize = 4096;
/// The chance with which two sets of answers that do not differ may be found to.
const CHANCE: f64 = 0.001;

/// How often each of two sets of answers has each fact.
#[derive(Debug, Default)]
struct Contrast {
    answers: [u32; 2],
    facts: BTreeMap<String, [u32; 2]>,
}

impl Contrast {
    fn add(&mut self, set: usize, seen: &Seen) {
        self.answers[set] += 1;
        for fact in &seen.facts {
            // Ids come once each, and must leave room for what comes often.
            if self.facts.len() >= MAX_FACTS && self.answers[set].is_multiple_of(64) {
                self.facts.retain(|_, counts| counts[0] + counts[1] > 1);
            }
            if self.facts.len() < MAX_FACTS || self.facts.contains_key(fact) {
                self.facts.entry(fact.clone()).or_default()[set] += 1;
            }
        }
    }

    /// The fact in which the sets differ most, if that is no chance, with "3 of 50" for each set.
    fn difference(&self) -> Option<(&str, [String; 2])> {
        let common = || self.facts.iter().filter(|(_, counts)| counts[0] + counts[1] > 2);
        let ratio = |counts: &[u32; 2]| {
            let [first, second] = [0, 1].map(|set| [counts[set], self.answers[set] - counts[set]]);
            log_likelihood_ratio(first, second)
        };
        let (fact, counts) = common().max_by(|a, b| ratio(a.1).total_cmp(&ratio(b.1)))?;
        (ratio(counts) > (common().count() as f64 / CHANCE).ln()).then(|| {
            (&fact[..], [0, 1].map(|set| format!("{} of {}", counts[set], self.answers[set])))
        })
    }
}

/// What one variant's edits have left behind in the service.
#[derive(Debug, Default)]
pub(super) struct Memory {
    /// The answers to originals that went before their treated body, and to those that went after.
    by_order: Contrast,
    witnessed: Option<String>,
}

impl Memory {
    pub(super) fn add_original(&mut self, answer: &io::Result<Seen>, treated_went_first: bool) {
        answer.iter().for_each(|seen| self.by_order.add(treated_went_first.into(), seen));
    }

    /// Takes what [`Witnesses::after`] has found.
    pub(super) fn note(&mut self, change: Option<&String>) {
        self.witnessed = self.witnessed.take().or_else(|| change.cloned());
    }

    /// Why an edit is not safe, although each pair may have got equal answers.
    pub(super) fn finding(&self) -> Option<String> {
        self.witnessed.clone().or_else(|| {
            let (fact, [before, after]) = self.by_order.difference()?;
            Some(format!(
                "the service remembers a request's first answer, and the edit changes that: `{fact}` \
                 came for {before} that were first sent as they were, and for {after} that were first \
                 sent treated"
            ))
        })
    }
}

/// Requests that lack posteriors. They are sent as they were, before the treated bodies and after.
pub(super) struct Witnesses<'p>(Vec<Variant<'p>>);

struct Variant<'p> {
    pairs: Vec<&'p Pair>,
    before: Vec<Reply>,
    /// Each got the same answer twice.
    is_steady: bool,
}

fn fingerprint(reply: &Reply) -> Option<u64> {
    Some(reply.as_ref()?.as_ref().ok()?.fingerprint)
}

impl<'p> Witnesses<'p> {
    pub(super) async fn before(
        calls: &Calls,
        pairs: impl Iterator<Item = &'p Pair>,
    ) -> io::Result<Self> {
        let mut by_rows = BTreeMap::<_, Vec<_>>::new();
        for pair in pairs.filter(|pair| pair.lacks_posteriors) {
            by_rows.entry(pair.rows()).or_default().push(pair);
        }
        let mut variants = Vec::new();
        for mut pairs in by_rows.into_values() {
            pairs.truncate(MAX_WITNESSES);
            let first = calls.all(pairs.iter().copied(), Form::Original).await?;
            let before = calls.all(pairs.iter().copied(), Form::Original).await?;
            let is_steady = first.iter().map(fingerprint).eq(before.iter().map(fingerprint));
            variants.push(Variant { pairs, before, is_steady });
        }
        Ok(Self(variants))
    }

    /// Says how their answers have changed, if they have.
    pub(super) async fn after(self, calls: &Calls) -> io::Result<Option<String>> {
        for variant in &self.0 {
            if let Some(change) = variant.change(calls).await? {
                return Ok(Some(format!(
                    "the service remembers the treated bodies, and then answers unedited requests \
                     otherwise: {change}"
                )));
            }
        }
        Ok(None)
    }
}

impl Variant<'_> {
    async fn change(&self, calls: &Calls) -> io::Result<Option<String>> {
        let after = calls.all(self.pairs.iter().copied(), Form::Original).await?;
        let mut contrast = Contrast::default();
        let mut differing = None;
        for (pair, replies) in self.pairs.iter().zip(self.before.iter().zip(&after)) {
            let (Some(Ok(before)), Some(Ok(after))) = replies else { continue };
            contrast.add(0, before);
            contrast.add(1, after);
            if self.is_steady && before.fingerprint != after.fingerprint {
                differing.get_or_insert((pair, before, after));
            }
        }
        if let Some((pair, before, after)) = differing {
            let again = calls.all([*pair; CONFIRMATIONS], Form::Original).await?;
            if again.iter().all(|reply| fingerprint(reply) == Some(after.fingerprint)) {
                return Ok(Some(format!(
                    "line {} got `{}` before and `{}` after; a time needs --ignore-field",
                    pair.line, before.shown, after.shown
                )));
            }
        }
        Ok(contrast.difference().map(|(fact, [before, after])| {
            format!("`{fact}` came for {before} before, and for {after} after")
        }))
    }
}
