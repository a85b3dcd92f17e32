//! Finds the variant among the surveyed fields: the one whose values tell who sends posteriors.

use indexmap::IndexMap;

use super::Hints;
use super::posteriors::Posteriors;
use super::survey::{self, Decision, Field, Survey, overlap};
use crate::decision::policy::fold;
use crate::tools::traffic::Error;

const NAME_HINTS: [(&str, f64); 9] = [
    ("variant", 60.0),
    ("policy", 40.0),
    ("experiment", 20.0),
    ("strategy", 20.0),
    ("treatment", 20.0),
    ("algo", 20.0),
    ("model", 20.0),
    ("bucket", 20.0),
    ("arm", 20.0),
];
/// For a field that predicts perfectly who sends posteriors.
const PREDICTION_POINTS: f64 = 100.0;
const LEAST_SCORE: f64 = 20.0;

/// The requests of one value.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sent {
    pub requests: u64,
    pub with_posteriors: u64,
}

impl Sent {
    fn add(&mut self, with_posteriors: bool) {
        self.requests += 1;
        self.with_posteriors += u64::from(with_posteriors);
    }

    pub fn is_learned(self) -> bool {
        self.with_posteriors * 10 > self.requests
    }

    /// How many the best single guess gets wrong.
    fn misjudged(self) -> u64 {
        self.with_posteriors.min(self.requests - self.with_posteriors)
    }
}

pub struct Variants<'s> {
    pub field: &'s Field,
    pub values: IndexMap<&'s str, Sent>,
    /// Requests with no variant, and with one past the survey's room.
    pub unnamed: Sent,
    pub unlisted: Sent,
}

impl<'s> Variants<'s> {
    fn of(field: &'s Field) -> Self {
        let values =
            field.names.counts.ranked().into_iter().map(|(value, _)| (value, Sent::default()));
        Self {
            field,
            values: values.collect(),
            unnamed: Sent::default(),
            unlisted: Sent::default(),
        }
    }

    fn score(&self, path: &str, all: Sent) -> f64 {
        // Each distinct value counts as one mistake. Otherwise a field that is different in every
        // request would predict perfectly.
        let groups = self.values.values().chain([&self.unnamed, &self.unlisted]);
        let mistakes = groups.map(|sent| sent.misjudged()).sum::<u64>() + self.values.len() as u64;
        let prediction = 1.0 - mistakes as f64 / (all.misjudged() + 1) as f64;
        name_points(path) + PREDICTION_POINTS * prediction.max(0.0)
    }
}

fn name_points(path: &str) -> f64 {
    NAME_HINTS.iter().filter(|(word, _)| path.contains(word)).map(|(_, points)| points).sum()
}

/// A variant has few values, so most requests share theirs with others.
fn could_be(path: &str, field: &Field) -> bool {
    let counts = &field.names.counts;
    let shared: u64 = counts.seen.values().filter(|&&count| count > 1).sum();
    shared * 2 > counts.total || counts.total < 20 && name_points(path) > 0.0
}

/// The fields that could be the variant, by their folded paths.
pub struct Contenders<'s> {
    fields: IndexMap<&'s str, Variants<'s>>,
    posteriors: &'s Posteriors<'s>,
    all: Sent,
}

impl<'s> Contenders<'s> {
    pub fn new(survey: &'s Survey, posteriors: &'s Posteriors<'s>, hints: &Hints) -> Self {
        let wanted = hints.variant_field.as_deref().map(fold);
        let fields = survey.fields.iter().filter(|&(path, field)| {
            let is_wanted = match &wanted {
                Some(wanted) => wanted == path,
                None => could_be(path, field),
            };
            // A traffic file need not have what is outside the body.
            let has_values = !field.names.counts.seen.is_empty() || path.contains(':');
            is_wanted && has_values && !overlap(path, &posteriors.path)
        });
        let fields = fields.map(|(path, field)| (path.as_str(), Variants::of(field))).collect();
        Self { fields, posteriors, all: Sent::default() }
    }

    pub fn count(&mut self, decision: &Decision<'_>) {
        let mut names = vec![None; self.fields.len()];
        let mut sends = false;
        decision.walk(&mut |path, value, _| {
            let path = fold(path);
            if path == self.posteriors.path {
                sends = self.posteriors.are_in(value);
            } else if let Some(index) = self.fields.get_index_of(path.as_str()) {
                names[index] = survey::name(value);
            }
        });
        self.all.add(sends);
        for (contender, name) in self.fields.values_mut().zip(names) {
            let sent = match name.as_deref() {
                Some(name) => contender.values.get_mut(name).unwrap_or(&mut contender.unlisted),
                None => &mut contender.unnamed,
            };
            sent.add(sends);
        }
    }

    pub fn best(self, survey: &Survey, hints: &Hints) -> Result<Variants<'s>, Error> {
        let scored = self.fields.into_iter().map(|(path, it)| (it.score(path, self.all), it));
        // The reversal makes the first of equals win.
        let best = scored.rev().max_by(|(a, _), (b, _)| a.total_cmp(b));
        let best = best.filter(|(score, _)| hints.variant_field.is_some() || *score >= LEAST_SCORE);
        best.map(|(_, found)| found).ok_or_else(|| not_found(survey, hints))
    }
}

fn not_found(survey: &Survey, hints: &Hints) -> Error {
    let named = survey.fields.values().filter(|field| field.names.counts.total > 0);
    let paths =
        named.filter_map(|field| Some(format!("{:?}", field.spellings.ranked().first()?.0)));
    let paths = paths.take(20).collect::<Vec<_>>().join(", ");
    let fields = format!("The fields that hold a string or an integer: {paths}");
    match &hints.variant_field {
        Some(path) => Error::Usage(format!("no body has a variant at `{path}`. {fields}")),
        None => Error::Failed(format!(
            "no field looks like the variant; name it with --variant-field, or, if these are log \
             records, the body with --body-field. {fields}"
        )),
    }
}
