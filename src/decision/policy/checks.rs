//! What the values in each entry of the posteriors must hold.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::{Actions, Anomaly, Name};

/// The end of the year 9999. A later time is in another unit, and would never turn stale.
const LATEST_SECONDS: f64 = 253_402_300_799.0;

/// What an entry has under one key.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reading {
    Absent,
    Number(f64),
    /// A number in quotes, where no schema says that it may be.
    QuotedNumber(f64),
    /// Seconds since 1970.
    Time(f64),
    Other,
}

/// Any of the bounds may be absent.
#[derive(Debug, Clone, Copy, Default)]
pub struct Range {
    pub above: Option<f64>,
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub below: Option<f64>,
}

impl Range {
    pub fn holds(&self, number: f64) -> bool {
        number.is_finite()
            && self.above.is_none_or(|above| number > above)
            && self.min.is_none_or(|min| number >= min)
            && self.max.is_none_or(|max| number <= max)
            && self.below.is_none_or(|below| number < below)
    }
}

#[derive(Debug)]
pub struct Check {
    /// As the config has it.
    pub key: String,
    /// The index of its value among an entry's readings.
    pub reading: usize,
    pub range: Range,
    pub max_age: Option<Duration>,
}

#[derive(Debug, Default)]
pub struct Checks {
    pub keys: Vec<Check>,
    /// For each action, its prior's numbers, each with the index of its reading. It is
    /// empty unless a rule detects resets. Where requests bring their own actions, one more is for those.
    pub priors: Vec<Vec<(usize, Reading)>>,
}

/// What the checks make of one entry. Keys are indices into [`Checks::keys`].
#[derive(Debug, Clone, Copy)]
pub struct Assessment {
    action: usize,
    invalid: Option<usize>,
    /// When the first of its times turns stale, and its key.
    expiry: Option<(f64, usize)>,
    is_prior: bool,
}

/// The entry and the key that an anomaly is about.
#[derive(Debug, Clone, Copy)]
pub struct Flaw<'j> {
    pub kind: Anomaly,
    pub action: &'j Name,
    pub key: &'j str,
}

impl Checks {
    pub fn has_ages(&self) -> bool {
        self.keys.iter().any(|check| check.max_age.is_some())
    }

    pub fn assess(&self, action: usize, reading: impl Fn(usize) -> Reading) -> Assessment {
        let prior = self.priors.get(action).or(self.priors.last()).map_or(&[][..], Vec::as_slice);
        let is_prior = prior.iter().all(|&(index, value)| reading(index) == value);
        let mut assessment = Assessment { action, invalid: None, expiry: None, is_prior };
        for (key, check) in self.keys.iter().enumerate() {
            match (reading(check.reading), check.max_age) {
                (Reading::Number(number), None) if check.range.holds(number) => {}
                (Reading::Number(time) | Reading::Time(time), Some(age))
                    if check.range.holds(time) && time <= LATEST_SECONDS =>
                {
                    assessment.expires(Some((time + age.as_secs_f64(), key)));
                }
                _ => assessment.invalid = assessment.invalid.or(Some(key)),
            }
        }
        assessment
    }

    /// The first invalid entry, and the first stale one. Without `now`, none is stale.
    pub fn flaws<'j>(
        &'j self,
        entries: &[Assessment],
        now: Option<SystemTime>,
        actions: &'j Actions,
    ) -> Vec<Flaw<'j>> {
        let now = now.and_then(|now| now.duration_since(UNIX_EPOCH).ok());
        let flaw = |kind, entry: &Assessment, key: usize| Flaw {
            kind,
            action: actions.name(entry.action),
            key: &self.keys[key].key,
        };
        let mut flaws = Vec::new();
        for entry in entries {
            if let Some(key) = entry.invalid {
                flaws.push(flaw(Anomaly::InvalidPosteriors, entry, key));
                break;
            }
        }
        for entry in entries {
            if let (Some((expiry, key)), Some(now)) = (entry.expiry, now)
                && expiry < now.as_secs_f64()
            {
                flaws.push(flaw(Anomaly::StalePosteriors, entry, key));
                break;
            }
        }
        flaws
    }
}

impl Assessment {
    pub fn is_prior(&self) -> bool {
        self.is_prior
    }

    fn expires(&mut self, expiry: Option<(f64, usize)>) {
        self.expiry = self.expiry.into_iter().chain(expiry).min_by(|a, b| a.0.total_cmp(&b.0));
    }
}

/// One for each action, in the order of the body.
#[derive(Debug, Default)]
pub struct Assessments {
    in_order: Vec<Assessment>,
    /// For each action, its position counted from 1. It is 0 for an action that has none.
    positions: Vec<u32>,
}

impl Assessments {
    /// In a map the last entry wins, and in a list each one counts.
    pub fn add(&mut self, new: Assessment, is_list: bool) {
        if self.positions.len() <= new.action {
            self.positions.resize((new.action + 1).max(8), 0);
        }
        let position = &mut self.positions[new.action];
        match position.checked_sub(1).map(|at| &mut self.in_order[at as usize]) {
            None => {
                self.in_order.push(new);
                *position = self.in_order.len() as u32;
            }
            Some(earlier) if !is_list => *earlier = new,
            Some(earlier) => {
                earlier.invalid = earlier.invalid.or(new.invalid);
                earlier.is_prior &= new.is_prior;
                earlier.expires(new.expiry);
            }
        }
    }

    /// Leaves those of the actions that count.
    pub fn take(&mut self, counts: impl Fn(usize) -> bool) -> Vec<Assessment> {
        self.in_order.retain(|entry| counts(entry.action));
        std::mem::take(self).in_order
    }
}
