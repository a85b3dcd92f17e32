//! Detects a service that keeps the posteriors that it is sent, and so passes a fill on to
//! other requests.
//!
//! A probe is a request that lacks posteriors, and is always sent as it was. Complete requests
//! and edited ones are sent in 8 alternating blocks, each followed by the probes. If the
//! probes' decisions go back and forth with the blocks, every edited variant is `changed`.
//!
//! If the recording has no complete request, one probe from each of up to 4 variants is sent
//! before the first edited request and after the last. If its decision has changed, the result is
//! `inconclusive`.

use std::io;

use super::calls::Calls;
use super::contrast::Contrast;
use super::differences::CHANCE;
use super::fields::Fields;
use super::pair::{Form, Pair};
use super::seen::Seen;

/// The calls of each kind in one block.
const BLOCK_CALLS: usize = 50;
/// Neither form comes earlier on average, so a drift over time favours neither.
const BLOCKS: [Form; 8] = {
    use Form::{Original, Treated};
    [Original, Treated, Treated, Original, Treated, Original, Original, Treated]
};
/// How often a baseline's request is sent before and after. A random decision gives one value each
/// time before, and another each time after, at most once in 2,048 runs.
const REPEATS: usize = 6;

/// Sends complete requests and treated bodies by turns, with the probes after each. Gives the
/// fields of the probes' answers that go back and forth with those turns.
pub async fn fields_that_follow_a_fill(
    calls: &Calls,
    complete: &[&Pair],
    edited: &[&Pair],
    probes: &[&Pair],
) -> io::Result<Vec<String>> {
    let (mut contrast, mut blocks) = (Contrast::default(), Vec::new());
    for form in BLOCKS {
        let block = if form == Form::Original { complete } else { edited };
        calls.all(block.iter().copied().take(BLOCK_CALLS), form).await?;
        let asked = probes.iter().copied().cycle().take(BLOCK_CALLS.min(8 * probes.len()));
        let answers = calls.all(asked, Form::Original).await?;
        let decided: Vec<_> = answers.iter().map(Seen::what_was_decided).collect();
        decided.iter().for_each(|fields| contrast.add(form, fields.clone()));
        blocks.push((form, decided));
    }

    let tests = contrast.splits().count() as f64;
    let mut fields = Vec::new();
    for split in contrast.splits().filter(|split| split.evidence() > tests / CHANCE) {
        // The calls of a block share its time, so each block has to be on its form's side.
        let middle = (split.original.share() + split.treated.share()) / 2.0;
        let rises = split.treated.share() > middle;
        let is_on_its_side = |(form, answers): &(Form, Vec<Fields>)| {
            let with_value = answers.iter().filter(|it| it.get(split.field) == Some(split.value));
            let is_high = with_value.count() as f64 > middle * answers.len() as f64;
            is_high == (rises == (*form == Form::Treated))
        };
        if blocks.iter().all(is_on_its_side) {
            fields.push(split.field.to_owned());
        }
    }
    Ok(fields)
}

/// What a probe was answered before the first treated body. Where no complete request can bring
/// the service's state back, only this shows that a fill has replaced it.
pub struct Baseline {
    pub pair: Pair,
    before: Fields,
}

impl Baseline {
    pub async fn take(calls: &Calls, pair: Pair) -> io::Result<Self> {
        Ok(Self { before: steady_fields(calls, &pair).await?, pair })
    }

    /// The fields that had one value before, and now have one other.
    pub async fn changed_fields(&self, calls: &Calls) -> io::Result<Vec<String>> {
        let mut after = steady_fields(calls, &self.pair).await?;
        after.0.retain(|name, now| self.before.get(name).is_some_and(|before| before != *now));
        Ok(after.0.into_keys().collect())
    }
}

async fn steady_fields(calls: &Calls, pair: &Pair) -> io::Result<Fields> {
    let answers = calls.all([pair; REPEATS], Form::Original).await?;
    let mut steady = answers[0].what_was_decided();
    for other in answers.iter().map(Seen::what_was_decided) {
        steady.0.retain(|name, value| other.get(name) == Some(*value));
    }
    Ok(steady)
}
