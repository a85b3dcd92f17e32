//! The order in which a comparison sends its requests, a turn of them at a time.
//!
//! The guard's count does not say which request moved it. So it is read around each form of each
//! variant's requests, while nothing else is in flight.

use std::collections::BTreeMap;
use std::io;

use fastrand::Rng;
use tokio::sync::mpsc;

use super::Comparison;
use super::calls::{Calls, Reply};
use super::cost::{self, Times};
use super::guard::{Meter, Moved};
use super::memory::Witnesses;
use super::pair::{Form, Pair};

/// The most that is held for one turn.
const TURN_PAIRS: usize = 1000;
const TURN_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Findings {
    /// Of each row whose requests were compared, or measured for the guard.
    pub rows: BTreeMap<usize, Comparison>,
    pub guard: Option<Moved>,
    pub times: Times,
}

/// The pairs of a turn that have the same rows, and are all edited or all unedited.
struct Group {
    rows: Vec<usize>,
    /// Those before `originals_first` are sent as they were before they are sent treated.
    pairs: Vec<Pair>,
    originals_first: usize,
    originals: Vec<Reply>,
    treated: Vec<Reply>,
    moved: Moved,
}

struct Run {
    calls: Calls,
    meter: Option<Meter>,
    /// It is seeded, so that one file is always sent in one order.
    random: Rng,
    findings: Findings,
}

pub(super) async fn compare(
    calls: Calls,
    mut meter: Option<Meter>,
    mut waiting: mpsc::Receiver<Pair>,
) -> io::Result<Findings> {
    if let Some(meter) = &mut meter {
        meter.check_that_it_rests().await?;
    }
    let findings =
        Findings { guard: meter.as_ref().map(|_| Moved::default()), ..Findings::default() };
    let mut run = Run { calls, meter, random: Rng::with_seed(0), findings };
    while let Some(pairs) = next_turn(&mut waiting).await {
        run.turn(pairs).await?;
    }
    for comparison in run.findings.rows.values_mut() {
        comparison.conclude(&run.calls.against, run.meter.as_ref());
    }
    Ok(run.findings)
}

async fn next_turn(waiting: &mut mpsc::Receiver<Pair>) -> Option<Vec<Pair>> {
    let (mut pairs, mut bytes) = (Vec::new(), 0);
    while pairs.len() < TURN_PAIRS
        && bytes < TURN_BYTES
        && let Some(pair) = waiting.recv().await
    {
        bytes += pair.original.body.len()
            + pair.treated.as_ref().map_or(0, |treated| treated.body.len());
        pairs.push(pair);
    }
    (!pairs.is_empty()).then_some(pairs)
}

impl Run {
    async fn turn(&mut self, pairs: Vec<Pair>) -> io::Result<()> {
        let (edited, unedited): (Vec<_>, Vec<_>) = pairs.into_iter().partition(Pair::is_edited);
        let (mut edited, mut unedited) = (self.groups(edited), self.groups(unedited));
        if !edited.is_empty() {
            self.send_edits(&mut edited, &unedited).await?;
        }
        // Without a guard to measure, nothing more is to be learned from these.
        if self.meter.is_none() {
            unedited.clear();
        }
        self.moved().await?;
        for group in &mut unedited {
            group.treated = self.calls.all(&group.pairs, Form::Treated).await?;
            group.moved.treated = self.moved().await?;
        }
        // Every original has been sent by now, so a guard that warns only once stays still.
        for group in edited.iter_mut().chain(&mut unedited) {
            let again = self.calls.all(&group.pairs, Form::Original).await?;
            group.moved.originals = self.moved().await?;
            self.findings.add(group, &again);
        }
        for group in &edited {
            self.time(group).await?;
        }
        Ok(())
    }

    /// Sends each pair once as it was and once treated, with witnesses on both sides of the treated.
    async fn send_edits(&mut self, edited: &mut [Group], unedited: &[Group]) -> io::Result<()> {
        let unedited = || unedited.iter().flat_map(|group| &group.pairs);
        // A service that keeps the posteriors that it is sent now has its callers' own.
        self.calls.all(unedited().filter(|it| !it.lacks_posteriors), Form::Original).await?;
        for group in edited.iter_mut() {
            let first = &group.pairs[..group.originals_first];
            group.originals = self.calls.all(first, Form::Original).await?;
        }
        let sent = edited.iter().flat_map(|group| &group.pairs[..group.originals_first]);
        let witnesses = Witnesses::before(&self.calls, unedited().chain(sent)).await?;
        if let Some(meter) = &mut self.meter {
            meter.skip_first_warnings().await?;
        }

        let mut treated = Vec::new();
        for group in edited.iter() {
            treated.push((self.calls.all(&group.pairs, Form::Treated).await?, self.moved().await?));
        }
        let change = witnesses.after(&self.calls).await?;
        for (group, (replies, moved)) in edited.iter_mut().zip(treated) {
            (group.treated, group.moved.treated) = (replies, moved);
            let rest = &group.pairs[group.originals_first..];
            group.originals.extend(self.calls.all(rest, Form::Original).await?);
            for &row in group.pairs.iter().flat_map(|pair| &pair.edited) {
                self.findings.rows.entry(row).or_default().memory.note(change.as_ref());
            }
        }
        Ok(())
    }

    /// The two calls of a pair follow each other with nothing else in flight, in random order.
    async fn time(&mut self, group: &Group) -> io::Result<()> {
        for pair in &group.pairs {
            let is_wanted = |row| self.findings.rows[row].times.count() < cost::PAIRS;
            if !pair.edited.iter().any(is_wanted) {
                continue;
            }
            let mut forms = [Form::Original, Form::Treated];
            self.random.shuffle(&mut forms);
            let mut took = [None; 2];
            for form in forms {
                let seen = self.calls.one(pair, form).await?.and_then(Result::ok);
                took[form as usize] = seen.filter(|it| it.is_success).map(|it| it.took);
            }
            let [Some(original), Some(treated)] = took else { break };
            self.findings.times.add(original, treated);
            for row in group.rows.iter().filter(|row| pair.edited.contains(row)) {
                self.findings.rows.entry(*row).or_default().times.add(original, treated);
            }
        }
        Ok(())
    }

    async fn moved(&mut self) -> io::Result<f64> {
        match &mut self.meter {
            Some(meter) => meter.advance().await,
            None => Ok(0.0),
        }
    }

    fn groups(&mut self, pairs: Vec<Pair>) -> Vec<Group> {
        let mut by_rows = BTreeMap::<_, Vec<_>>::new();
        pairs.into_iter().for_each(|pair| by_rows.entry(pair.rows()).or_default().push(pair));
        let group = |(rows, mut pairs): (_, Vec<Pair>)| {
            self.random.shuffle(&mut pairs);
            let originals_first = pairs.len().div_ceil(2);
            let (originals, treated, moved) = Default::default();
            Group { rows, pairs, originals_first, originals, treated, moved }
        };
        by_rows.into_iter().map(group).collect()
    }
}

impl Findings {
    fn add(&mut self, group: &Group, again: &[Reply]) {
        if let Some(total) = &mut self.guard {
            *total += group.moved;
            for &row in &group.rows {
                *self.rows.entry(row).or_default().guard.get_or_insert_default() += group.moved;
            }
        }
        for (at, pair) in group.pairs.iter().enumerate() {
            let original = group.originals.get(at).and_then(Option::as_ref);
            let (treated, again) = (group.treated[at].as_ref(), again[at].as_ref());
            for row in &group.rows {
                let Some(comparison) = self.rows.get_mut(row) else { continue };
                comparison.compare_field.clone_from(&pair.compare_field);
                match [original, treated, again] {
                    [Some(original), Some(treated), Some(again)] if pair.edited.contains(row) => {
                        let is_own: Vec<_> =
                            pair.items.iter().map(|it| *it == Some(*row)).collect();
                        comparison.add(pair.line, [original, treated, again], &is_own);
                        comparison.memory.add_original(again, at >= group.originals_first);
                    }
                    _ => comparison.add_unedited(again.into_iter().chain(treated)),
                }
            }
        }
    }
}
