//! Measures the guard's warnings, and the time that they cost.
//!
//! The guard's count does not say which request moved it. So it is read around each form of each
//! variant's requests, while nothing else is in flight.

use std::collections::BTreeMap;
use std::io;

use fastrand::Rng;

use super::calls::Calls;
use super::cost::{self, Times};
use super::evidence::Evidence;
use super::guard::{LogBytes, Meter, Moved};
use super::pair::{Form, Pair};

/// A turn's timing ends once so many pairs have had a call fail.
const FAILURES_TO_STOP: usize = 50;

/// The totals over all variants. Each variant's own go into its evidence.
pub struct Measurements {
    pub meter: Option<Meter>,
    pub guard: Option<Moved>,
    pub log_bytes: Option<LogBytes>,
    pub times: Times,
    random: Rng,
}

impl Measurements {
    pub fn new(meter: Option<Meter>) -> Self {
        Self {
            guard: meter.as_ref().map(|_| Moved::default()),
            meter,
            log_bytes: None,
            times: Times::default(),
            random: Rng::with_seed(0),
        }
    }

    pub async fn guard(
        &mut self,
        calls: &Calls,
        recorded: &[&Pair],
        evidence: &mut BTreeMap<usize, Evidence>,
    ) -> io::Result<()> {
        let Some(meter) = &mut self.meter else { return Ok(()) };
        let mut groups = BTreeMap::<_, Vec<&Pair>>::new();
        for pair in recorded {
            groups.entry(pair.rows()).or_default().push(pair);
        }
        meter.skip_first_warnings(recorded.iter().any(|pair| pair.is_edited())).await?;
        for (rows, pairs) in groups {
            let mut moved = Moved::default();
            for form in [Form::Treated, Form::Original] {
                let bytes_before = meter.log_bytes();
                let answers = calls.all(pairs.iter().copied(), form).await?;
                *moved.of(form) = meter.advance().await?;
                if let (Some(before), Some(after)) = (bytes_before, meter.log_bytes()) {
                    let bytes = self.log_bytes.get_or_insert_default();
                    bytes.add(form, after - before, pairs.len());
                }
                if form == Form::Original {
                    for row in &rows {
                        evidence.entry(*row).or_default().add_measured(&answers);
                    }
                }
            }
            *self.guard.get_or_insert_default() += moved;
            for row in rows {
                *evidence.entry(row).or_default().guard.get_or_insert_default() += moved;
            }
        }
        Ok(())
    }

    /// The two calls of a pair follow each other with nothing else in flight, in random order.
    pub async fn time(
        &mut self,
        calls: &Calls,
        recorded: &[&Pair],
        evidence: &mut BTreeMap<usize, Evidence>,
    ) -> io::Result<()> {
        let mut failures = 0;
        for pair in recorded {
            if !pair.edited.iter().any(|row| evidence[row].times.count() < cost::PAIRS) {
                continue;
            }
            let mut forms = [Form::Original, Form::Treated];
            self.random.shuffle(&mut forms);
            let mut took = [None; 2];
            for form in forms {
                let answer = calls.all([*pair], form).await?.pop();
                took[form as usize] = answer.filter(|it| it.is_success).map(|it| it.took);
            }
            let [Some(original), Some(treated)] = took else {
                failures += 1;
                if failures == FAILURES_TO_STOP {
                    break;
                }
                continue;
            };
            self.times.add(original, treated);
            for row in &pair.edited {
                evidence.entry(*row).or_default().times.add(original, treated);
            }
        }
        Ok(())
    }
}
