//! Writes a config from recorded requests.
//!
//! A first pass sorts the requests into routes, and tells batches from single requests. A second
//! surveys each route's fields and finds the posteriors. A third counts, for each field that could
//! be the variant, how well its values tell who sends them.

mod batches;
mod checks;
mod keys;
mod posteriors;
mod render;
mod routes;
mod rules;
mod schema;
mod survey;
mod variants;
mod yaml;

use std::path::PathBuf;

use super::traffic::feedback::looks_like_feedback;
use super::traffic::{Error, Reading, Traffic};
use crate::config::{Config, Overrides};
use posteriors::Posteriors;
use render::Draft;
use routes::Routes;
use schema::Schema;
use survey::Survey;
use variants::Candidates;

/// A file with this many arrays has one batch in each, and is not a few lists put together.
const ARRAYS_OF_BATCHES: u64 = 5;

/// What the user has said, and traffic need not tell.
pub struct Hints {
    pub helm: bool,
    pub variant_field: Option<String>,
    pub posteriors_field: Option<String>,
    pub each: Option<String>,
    pub actions: Vec<String>,
    pub path: Option<String>,
    pub proto: Option<PathBuf>,
    pub upstream: Option<String>,
}

/// The YAML, and how reading the file went.
pub fn suggest(traffic: Traffic, hints: &Hints) -> Result<(String, Reading), Error> {
    let schema = hints.proto.as_deref().map(Schema::load).transpose()?;
    let mut traffic = traffic.with_arrays(hints.each.as_deref() == Some("."));
    let (mut routes, arrays) = Routes::find(&mut traffic, hints, schema.as_ref())?;
    if arrays >= ARRAYS_OF_BATCHES && hints.each.is_none() {
        traffic = traffic.with_arrays(true);
        (routes, _) = Routes::find(&mut traffic, hints, schema.as_ref())?;
    }

    let wanted = [&hints.variant_field, &hints.posteriors_field];
    let mut surveys: Vec<_> = routes.iter().map(|_| Survey::new(wanted)).collect();
    let reading = routes.each_decision(&mut traffic, |route, it| surveys[route].add(it))?;
    let posteriors: Vec<_> = (routes.iter().zip(&surveys))
        .map(|(route, survey)| Posteriors::find(survey, route.item_type().as_ref(), hints))
        .collect();
    let mut candidates: Vec<_> = (surveys.iter().zip(&posteriors))
        .map(|(survey, posteriors)| Candidates::new(survey, &posteriors.path, hints))
        .collect();
    routes.each_decision(&mut traffic, |route, it| candidates[route].count(it))?;

    let (mut drafts, mut left_out) = (Vec::new(), Vec::new());
    for (((route, survey), posteriors), candidates) in
        routes.iter().zip(&surveys).zip(&posteriors).zip(candidates)
    {
        match posteriors.check_against(route).and_then(|()| candidates.best(survey, hints)) {
            Ok(variants) => drafts.push(Draft { route, survey, posteriors, variants, hints }),
            Err(error) => left_out.push((route, error)),
        }
    }
    if drafts.is_empty() {
        let commonest = left_out.into_iter().max_by_key(|(route, _)| route.requests);
        return Err(commonest.expect("some request was read").1);
    }
    let is_feedback = |draft: &Draft<'_>| {
        let is_given = |path: &String| hints.path.as_ref() == Some(path);
        draft.route.paths.iter().any(|path| !is_given(path) && looks_like_feedback(path))
    };
    let (feedback, drafts): (Vec<_>, Vec<_>) = drafts.into_iter().partition(is_feedback);
    if drafts.is_empty() {
        let advice = "if one takes decision requests, name it with --path";
        return Err(Error::Failed(format!("every path looks like one for feedback; {advice}")));
    }
    let left_out: Vec<_> = left_out.into_iter().map(|(route, _)| route).collect();
    let document = render::document(&drafts, &feedback, &left_out, schema.as_ref(), hints);
    // Only a flag's value can make it invalid.
    Config::parse(document.as_bytes(), &Overrides::default())
        .map_err(|invalid| Error::Usage(format!("the flags make no valid config: {invalid}")))?;
    Ok((document, reading))
}
