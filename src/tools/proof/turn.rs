//! The order in which a comparison sends its requests, a turn of them at a time.
//!
//! Calls in a random form come first, so that no cache has seen only originals. The trials follow,
//! and the guard is measured last.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use fastrand::Rng;
use tokio::sync::mpsc;

use super::calls::Calls;
use super::comparison::Comparison;
use super::cost::Times;
use super::evidence::Evidence;
use super::fields::{hash_of, sounds_incidental};
use super::first_answers::SentKeys;
use super::guard::{LogBytes, Meter, Moved};
use super::measurements::Measurements;
use super::memory::{self, Baseline};
use super::pair::{Form, Pair};
use super::seen::Seen;
use super::trial::{Odd, Trial};

/// The most that is held for one turn.
const TURN_PAIRS: usize = 1000;
const TURN_BYTES: usize = 32 << 20;
/// The requests of each variant whose difference is tried again in a turn, and how often it has to
/// come again. Chance does that for at most one request in 59,049.
const MAX_SUSPECTS: usize = 50;
const CONFIRMATIONS: usize = 10;
/// While the shares of a random policy cannot tell, its requests are tried so many more times.
const FURTHER_ROUNDS: [usize; 3] = [1, 2, 4];
const MAX_BASELINES: usize = 4;
const MAX_STAND_INS: usize = 20;
const UNEDITED_SAMPLE: usize = 50;

#[derive(Default)]
pub struct Results {
    /// The result for each row of the report whose requests were compared, or measured for the guard.
    pub rows: BTreeMap<usize, Comparison>,
    pub guard: Option<Moved>,
    pub log_bytes: Option<LogBytes>,
    pub times: Times,
}

struct Run {
    calls: Calls,
    measurements: Measurements,
    /// It is seeded, so that one file is always sent in one order.
    random: Rng,
    rows: BTreeMap<usize, Evidence>,
    sent_keys: SentKeys,
    baselines: Vec<Baseline>,
    has_tested_memory: bool,
    /// The places at which the records have stand-ins.
    stand_ins: BTreeSet<String>,
    /// The first two different things that the service has decided.
    decided: BTreeSet<u64>,
}

pub async fn compare(
    calls: Calls,
    mut meter: Option<Meter>,
    mut waiting: mpsc::Receiver<Pair>,
) -> io::Result<Results> {
    if let Some(meter) = &mut meter {
        meter.check_that_it_rests().await?;
    }
    let mut run = Run {
        calls,
        measurements: Measurements::new(meter),
        random: Rng::with_seed(0),
        rows: BTreeMap::new(),
        sent_keys: SentKeys::default(),
        baselines: Vec::new(),
        has_tested_memory: false,
        stand_ins: BTreeSet::new(),
        decided: BTreeSet::new(),
    };
    while let Some(pairs) = next_turn(&mut waiting).await {
        run.turn(pairs).await?;
    }
    run.finish().await
}

async fn next_turn(waiting: &mut mpsc::Receiver<Pair>) -> Option<Vec<Pair>> {
    let (mut pairs, mut bytes) = (Vec::new(), 0);
    while pairs.len() < TURN_PAIRS
        && bytes < TURN_BYTES
        && let Some(pair) = waiting.recv().await
    {
        bytes += pair.original.body.len();
        if let Some(treated) = &pair.treated {
            bytes += treated.body.len();
        }
        pairs.push(pair);
    }
    if pairs.is_empty() { None } else { Some(pairs) }
}

impl Run {
    async fn turn(&mut self, mut pairs: Vec<Pair>) -> io::Result<()> {
        self.random.shuffle(&mut pairs);
        let edited: Vec<_> = pairs.iter().filter(|pair| pair.is_edited()).collect();
        if !edited.is_empty() {
            self.take_baselines(&pairs).await?;
            self.send_first_calls(&edited).await?;
            let trials = self.try_first(&edited).await?;
            self.confirm(&edited, &trials).await?;
            self.settle_shares(&edited).await?;
            self.test_memory(&pairs, &edited).await?;
            self.look_for_other_decisions(&pairs).await?;
        }
        let recorded: Vec<_> = pairs.iter().filter(|pair| !pair.is_made_up).collect();
        self.measurements.guard(&self.calls, &recorded, &mut self.rows).await?;
        self.measurements.time(&self.calls, &recorded, &mut self.rows).await
    }

    /// Sends each request that has a value which is new to the service, in a form that a coin picks.
    async fn send_first_calls(&mut self, edited: &[&Pair]) -> io::Result<()> {
        let (mut first_calls, mut new_keys) = (Vec::new(), Vec::new());
        for &pair in edited {
            let keys = self.sent_keys.add(pair.request_fields());
            if !keys.is_empty() {
                let form = if self.random.bool() { Form::Treated } else { Form::Original };
                first_calls.push((pair, form));
                new_keys.push(keys);
            }
        }
        let answers = self.calls.each(first_calls.iter().copied()).await?;
        for (at, (pair, form)) in first_calls.into_iter().enumerate() {
            for &row in &pair.edited {
                let own = answers[at].of_items(&pair.items_of(row));
                self.rows.entry(row).or_default().first_answers.add(form, &own, &new_keys[at]);
            }
        }
        Ok(())
    }

    async fn trials(&mut self, pairs: &[&Pair]) -> io::Result<Vec<Trial>> {
        let ordered = pairs.iter().map(|&pair| (pair, self.random.usize(..3))).collect();
        self.calls.trials(ordered).await
    }

    async fn try_first(&mut self, edited: &[&Pair]) -> io::Result<Vec<Trial>> {
        let trials = self.trials(edited).await?;
        for (pair, trial) in edited.iter().zip(&trials) {
            for (row, own) in own_trials(pair, trial) {
                self.rows.entry(row).or_default().add_first(pair, &own);
            }
            self.note_decided(&trial.originals[0]);
            let room = MAX_STAND_INS.saturating_sub(self.stand_ins.len());
            self.stand_ins.extend(pair.stand_ins.iter().take(room).cloned());
        }
        Ok(trials)
    }

    /// Tries each request again for as long as its treated answer stays the odd one.
    async fn confirm(&mut self, edited: &[&Pair], trials: &[Trial]) -> io::Result<()> {
        let mut suspects = BTreeMap::<usize, usize>::new();
        for (pair, trial) in edited.iter().zip(trials) {
            for (row, own) in own_trials(pair, trial) {
                let fields = self.rows[&row].fields_to_confirm(&own);
                let count = suspects.entry(row).or_default();
                if !fields.is_empty() && *count < MAX_SUSPECTS {
                    *count += 1;
                    self.confirm_one(pair, row, fields).await?;
                }
            }
        }
        Ok(())
    }

    async fn confirm_one(
        &mut self,
        pair: &Pair,
        row: usize,
        mut fields: Vec<String>,
    ) -> io::Result<()> {
        for _ in 0..CONFIRMATIONS {
            let trial = self.trials(&[pair]).await?.remove(0).of_items(&pair.items_of(row));
            self.rows.entry(row).or_default().differences.add(&trial, false);
            let differences = trial.differences();
            fields.retain(|field| differences.contains(&(field.clone(), Odd::Treated)));
            if fields.is_empty() {
                return Ok(());
            }
        }
        let evidence = self.rows.entry(row).or_default();
        fields.iter().for_each(|field| evidence.differences.confirm(field));
        Ok(())
    }

    async fn settle_shares(&mut self, edited: &[&Pair]) -> io::Result<()> {
        for rounds in FURTHER_ROUNDS {
            let mut unsettled = BTreeSet::new();
            for (row, evidence) in &self.rows {
                if evidence.needs_more_trials(&self.calls.against) {
                    unsettled.insert(*row);
                }
            }
            let mut again = edited.to_vec();
            again.retain(|pair| pair.edited.iter().any(|row| unsettled.contains(row)));
            for _ in 0..rounds {
                self.random.shuffle(&mut again);
                for (pair, trial) in again.iter().zip(self.trials(&again).await?) {
                    for (row, own) in own_trials(pair, &trial) {
                        self.rows.entry(row).or_default().add_again(pair, &own);
                    }
                }
            }
        }
        Ok(())
    }

    /// It takes only one request of each variant, so that a cache sees few originals first.
    async fn take_baselines(&mut self, pairs: &[Pair]) -> io::Result<()> {
        if !self.baselines.is_empty() {
            return Ok(());
        }
        for pair in pairs.iter().filter(|pair| pair.lacks_posteriors) {
            let is_new = self.baselines.iter().all(|other| other.pair.rows() != pair.rows());
            if is_new && self.baselines.len() < MAX_BASELINES {
                self.sent_keys.add(pair.request_fields());
                self.baselines.push(Baseline::take(&self.calls, pair.clone()).await?);
            }
        }
        Ok(())
    }

    async fn test_memory(&mut self, pairs: &[Pair], edited: &[&Pair]) -> io::Result<()> {
        let complete: Vec<_> = pairs.iter().filter(|pair| !pair.lacks_posteriors).collect();
        if self.has_tested_memory || complete.is_empty() {
            return Ok(());
        }
        // A fixed policy does not read the posteriors that a service has kept.
        let mut probes: Vec<_> = pairs.iter().filter(|pair| pair.lacks_posteriors).collect();
        if probes.iter().any(|pair| pair.is_learned) {
            probes.retain(|pair| pair.is_learned);
        }
        if probes.is_empty() {
            return Ok(());
        }
        self.has_tested_memory = true;
        let fields =
            memory::fields_that_follow_a_fill(&self.calls, &complete, edited, &probes).await?;
        for row in edited.iter().flat_map(|pair| &pair.edited) {
            self.rows.entry(*row).or_default().passed_on.clone_from(&fields);
        }
        Ok(())
    }

    fn note_decided(&mut self, answer: &Seen) {
        if answer.is_success && self.decided.len() < 2 {
            let mut decided = answer.what_was_decided();
            decided.0.retain(|name, _| self.rows.values().all(|row| row.is_compared(name)));
            if answer.decision_field.is_none() {
                decided.0.retain(|name, _| !sounds_incidental(name));
            }
            self.decided.insert(hash_of(decided));
        }
    }

    /// A fixed policy may rightly decide alike for all. Other variants then show that the service
    /// takes the stand-ins.
    async fn look_for_other_decisions(&mut self, pairs: &[Pair]) -> io::Result<()> {
        if self.decided.len() < 2 && !self.stand_ins.is_empty() {
            let unedited = pairs.iter().filter(|pair| !pair.is_edited()).take(UNEDITED_SAMPLE);
            for answer in self.calls.all(unedited, Form::Original).await? {
                self.note_decided(&answer);
            }
        }
        Ok(())
    }

    async fn finish(self) -> io::Result<Results> {
        let mut drifted = Vec::new();
        for baseline in &self.baselines {
            drifted.extend(baseline.changed_fields(&self.calls).await?);
        }
        let suspect_stand_ins =
            if self.decided.len() < 2 { self.stand_ins } else { BTreeSet::new() };
        let Measurements { meter, guard, log_bytes, times, .. } = self.measurements;
        let mut rows = BTreeMap::new();
        for (row, mut evidence) in self.rows {
            evidence.drifted.clone_from(&drifted);
            evidence.suspect_stand_ins.clone_from(&suspect_stand_ins);
            let comparison = Comparison::of(evidence, &self.calls.against, meter.as_ref());
            rows.insert(row, comparison);
        }
        Ok(Results { rows, guard, log_bytes, times })
    }
}

/// The trial as it concerns each row that the pair has an edit for.
fn own_trials(pair: &Pair, trial: &Trial) -> Vec<(usize, Trial)> {
    pair.edited.iter().map(|&row| (row, trial.of_items(&pair.items_of(row)))).collect()
}
