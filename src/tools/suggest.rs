//! Writes a config from recorded requests.
//!
//! It reads the traffic four times, so that it never has to hold it in memory:
//!
//! 1. Sort the requests into routes, and tell batches from single requests.
//! 2. Survey each route's fields, and find the posteriors among them.
//! 3. Look for an array of candidates that the posteriors are for.
//! 4. For each field that could be the variant, count how well it predicts who sends posteriors.
//!
//! It guesses by these rules, and tracks up to 32 routes, each with up to 256 fields that are 8
//! levels deep and have 512 values:
//!
//! - Each path or RPC whose requests have a variant is a route. A segment that is a number or a
//!   long hexadecimal id becomes `{id}`. With no variant anywhere, the commonest path gets a route
//!   whose fields are comments under `drop` and `defaults`.
//! - An array whose items look more like decision requests than the body does is a batch.
//! - An array that the posteriors match in 80% of the requests, by names or by length, is the
//!   candidates. If the actions change and no candidates explain that, no rule fills, since a fill
//!   could add a candidate.
//! - A list in which many items have state and many have none is `inline`. Arrays of numbers with
//!   names such as `alphas` or `wins`, and those that come and go with them, are columns.
//! - In the prior, a key that reads like a count or a mean is 0, and any other number is 1.
//! - A variant that sends posteriors in at most 10% of its requests is fixed, and is filled unless
//!   its name sounds learned. Any other is learned, and is never filled.
//! - A variant gets no rule if it has under 10 requests and under 0.5% of all, or if it is rare and
//!   differs from a common one only in letter case.
//! - With a schema and no posteriors in the traffic, the values of the actions' enum are required,
//!   except for one that ends in `UNSPECIFIED`, `UNKNOWN`, `INVALID` or `UNSET`.

mod batches;
mod checks;
mod described;
mod draft;
mod keys;
mod lines;
mod logs;
mod offers;
mod plain;
mod posteriors;
mod render;
mod routes;
mod schema;
mod shapes;
mod survey;
mod variants;

use std::path::PathBuf;

use super::openapi::Description;
use super::traffic::feedback::looks_like_feedback;
use super::traffic::{Error, ReadSummary, Traffic};
use crate::config::{Config, Overrides};
use described::Described;
use draft::Draft;
use offers::Offers;
use plain::Plain;
use posteriors::Posteriors;
use routes::Routes;
use schema::Schema;
use survey::Survey;
use variants::Contenders;

/// If a file has this many top-level arrays, each is taken for one batch request. Fewer are taken
/// for lists of requests that were concatenated.
const ARRAYS_OF_BATCHES: u64 = 5;

/// What the user has said in flags, which then need not be guessed from the traffic.
pub struct Hints {
    pub helm: bool,
    pub variant_field: Option<String>,
    pub posteriors_field: Option<String>,
    pub each: Option<String>,
    pub actions: Vec<String>,
    pub path: Option<String>,
    pub proto: Option<PathBuf>,
    pub upstream: Option<String>,
    pub openapi: Option<Description>,
}

/// The YAML, and how reading the file went.
pub fn suggest(traffic: Traffic, hints: &Hints) -> Result<(String, ReadSummary), Error> {
    let schema = hints.proto.as_deref().map(Schema::load).transpose()?;
    let mut traffic = traffic.with_arrays(hints.each.as_deref() == Some("."));
    let (mut routes, arrays) = Routes::find(&mut traffic, hints, schema.as_ref())?;
    if arrays >= ARRAYS_OF_BATCHES && hints.each.is_none() {
        traffic = traffic.with_arrays(true);
        (routes, _) = Routes::find(&mut traffic, hints, schema.as_ref())?;
    }

    let wanted = [&hints.variant_field, &hints.posteriors_field];
    let mut surveys: Vec<_> =
        routes.iter().map(|it| Survey::new(wanted, it.method.is_some())).collect();
    let reading = routes.each_decision(&mut traffic, |route, it| surveys[route].add(it))?;
    let mut posteriors: Vec<_> = (routes.iter().zip(&surveys))
        .map(|(route, survey)| Posteriors::find(survey, route.item_type().as_ref(), hints))
        .collect();

    let mut offers: Vec<_> =
        surveys.iter().zip(&posteriors).map(|(survey, it)| Offers::new(survey, it)).collect();
    routes.each_decision(&mut traffic, |route, it| offers[route].count(it, &posteriors[route]))?;
    let mut described = Vec::new();
    for (index, route) in routes.iter().enumerate() {
        let (survey, posteriors) = (&surveys[index], &mut posteriors[index]);
        posteriors.settle(survey, offers[index].best(posteriors), offers[index].are_steady());
        let seen: Vec<_> = survey.fields.keys().map(String::as_str).collect();
        let own = match &hints.openapi {
            Some(description) if route.method.is_none() => {
                Described::find(description, route, &seen)
            }
            _ => None,
        };
        if let Some(own) = &own {
            own.settle(posteriors, hints.posteriors_field.as_deref(), !hints.actions.is_empty());
        }
        described.push(own);
    }
    if hints.openapi.is_some() && described.iter().all(Option::is_none) {
        return Err(Error::Usage("--openapi: none of its POSTs takes these requests".into()));
    }

    let mut contenders: Vec<_> = surveys
        .iter()
        .zip(&posteriors)
        .map(|(survey, it)| Contenders::new(survey, it, hints))
        .collect();
    routes.each_decision(&mut traffic, |route, it| contenders[route].count(it))?;
    let (mut drafts, mut left_out) = (Vec::new(), Vec::new());
    for ((index, route), contenders) in routes.iter().enumerate().zip(contenders) {
        let (survey, posteriors, described) =
            (&surveys[index], &posteriors[index], described[index].as_ref());
        match posteriors.check_against(route).and_then(|()| contenders.best(survey, hints)) {
            Ok(variants) => {
                drafts.push(Draft { route, survey, posteriors, variants, described, hints })
            }
            Err(error) => left_out.push((Plain { route, survey }, error)),
        }
    }
    let is_unguided = !traffic.has_body_field() && hints.variant_field.is_none();
    let mut bare = drafts.iter().filter(|draft| is_unguided && !draft.route.is_recorded);
    if let Some(path) =
        bare.find_map(|it| logs::body_field(it.survey, it.variants.field.spelling()))
    {
        return Err(Error::Failed(format!(
            "these look like log records; name the body with --body-field {path:?}, or if they \
             are the bodies, name the variant with --variant-field"
        )));
    }
    if drafts.is_empty() {
        let commonest = left_out.into_iter().max_by_key(|(plain, _)| plain.route.requests);
        let (plain, error) = commonest.expect("some request was read");
        let wants_posteriors = hints.variant_field.is_some()
            || hints.posteriors_field.is_some()
            || !hints.actions.is_empty();
        if wants_posteriors {
            return Err(error);
        }
        return checked(render::plain_document(&plain, schema.as_ref(), hints), reading);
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
    let left_out: Vec<_> = left_out.into_iter().map(|(plain, _)| plain.route).collect();
    checked(render::document(&drafts, &feedback, &left_out, schema.as_ref(), hints), reading)
}

/// Only a flag's value can make the config invalid.
fn checked(document: String, reading: ReadSummary) -> Result<(String, ReadSummary), Error> {
    Config::parse(document.as_bytes(), &Overrides::default())
        .map_err(|invalid| Error::Usage(format!("the flags make no valid config: {invalid}")))?;
    Ok((document, reading))
}
