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
mod candidates;
mod checks;
mod described;
mod draft;
mod keys;
mod lines;
mod logs;
mod plain;
mod posteriors;
mod render;
mod routes;
mod rules;
mod schema;
mod shapes;
mod survey;
mod variants;

use std::path::PathBuf;

use super::openapi::Description;
use super::traffic::feedback::looks_like_feedback;
use super::traffic::{Error, ReadSummary, Traffic};
use crate::config::{Config, Overrides};
use candidates::CandidateSearch;
use described::Described;
use draft::Draft;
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

/// Gives the YAML, and how reading the file went.
pub fn suggest(traffic: Traffic, hints: &Hints) -> Result<(String, ReadSummary), Error> {
    let schema = hints.proto.as_deref().map(Schema::load).transpose()?;
    let schema = schema.as_ref();
    let (mut traffic, routes) = find_routes(traffic, hints, schema)?;

    // Each of these lists has one item for each route, in the order of `routes`.
    let (surveys, summary) = survey(&routes, &mut traffic, hints)?;
    let mut posteriors = find_posteriors(&routes, &surveys, &mut traffic, hints)?;
    let described = apply_the_description(&routes, &surveys, &mut posteriors, hints)?;
    let contenders = count_contenders(&routes, &surveys, &posteriors, &mut traffic, hints)?;

    let mut drafts = Vec::new();
    let mut left_out = Vec::new();
    for (index, (route, contenders)) in routes.iter().zip(contenders).enumerate() {
        let survey = &surveys[index];
        let posteriors = &posteriors[index];
        let described = described[index].as_ref();
        match posteriors.check_against(route).and_then(|()| contenders.best(survey, hints)) {
            Ok(variants) => {
                drafts.push(Draft { route, survey, posteriors, variants, described, hints });
            }
            Err(why) => left_out.push(LeftOut { plain: Plain { route, survey }, why }),
        }
    }
    if !traffic.has_body_field() && hints.variant_field.is_none() {
        refuse_log_records(&drafts)?;
    }
    let document = if drafts.is_empty() {
        without_variants(left_out, schema, hints)?
    } else {
        with_variants(drafts, &left_out, schema, hints)?
    };
    // Only a flag's value can make the config invalid.
    Config::parse(document.as_bytes(), &Overrides::default())
        .map_err(|invalid| Error::Usage(format!("the flags make no valid config: {invalid}")))?;
    Ok((document, summary))
}

/// A route whose requests do not look like decisions.
struct LeftOut<'a> {
    plain: Plain<'a>,
    why: Error,
}

/// It also gives the traffic back, set up to read top-level arrays as they turned out to be meant.
fn find_routes<'a>(
    traffic: Traffic,
    hints: &'a Hints,
    schema: Option<&'a Schema>,
) -> Result<(Traffic, Routes<'a>), Error> {
    let mut traffic = traffic.with_arrays(hints.each.as_deref() == Some("."));
    let (mut routes, arrays) = Routes::find(&mut traffic, hints, schema)?;
    if arrays >= ARRAYS_OF_BATCHES && hints.each.is_none() {
        traffic = traffic.with_arrays(true);
        (routes, _) = Routes::find(&mut traffic, hints, schema)?;
    }
    Ok((traffic, routes))
}

fn survey(
    routes: &Routes<'_>,
    traffic: &mut Traffic,
    hints: &Hints,
) -> Result<(Vec<Survey>, ReadSummary), Error> {
    let wanted = [&hints.variant_field, &hints.posteriors_field];
    let mut surveys: Vec<_> =
        routes.iter().map(|route| Survey::new(wanted, route.method.is_some())).collect();
    let summary = routes.each_decision(traffic, |index, decision| surveys[index].add(decision))?;
    Ok((surveys, summary))
}

/// Finds each route's posteriors, and any candidates that they are for.
fn find_posteriors<'s>(
    routes: &Routes<'_>,
    surveys: &'s [Survey],
    traffic: &mut Traffic,
    hints: &Hints,
) -> Result<Vec<Posteriors<'s>>, Error> {
    let mut found = Vec::new();
    let mut searches = Vec::new();
    for (route, survey) in routes.iter().zip(surveys) {
        let posteriors = Posteriors::find(survey, route.item_type().as_ref(), hints);
        searches.push(CandidateSearch::new(survey, &posteriors));
        found.push(posteriors);
    }
    routes
        .each_decision(traffic, |index, decision| searches[index].count(decision, &found[index]))?;
    for (index, posteriors) in found.iter_mut().enumerate() {
        let search = &searches[index];
        posteriors.settle(&surveys[index], search.best(posteriors), search.actions_are_steady());
    }
    Ok(found)
}

/// Lets the service's description correct what was found, and gives each route's part of it.
fn apply_the_description<'d>(
    routes: &Routes<'_>,
    surveys: &[Survey],
    posteriors: &mut [Posteriors<'_>],
    hints: &'d Hints,
) -> Result<Vec<Option<Described<'d>>>, Error> {
    let mut all = Vec::new();
    for (index, route) in routes.iter().enumerate() {
        let described = match &hints.openapi {
            Some(description) if route.method.is_none() => {
                Described::find(description, route, &surveys[index])
            }
            _ => None,
        };
        if let Some(described) = &described {
            described.settle(&mut posteriors[index], hints);
        }
        all.push(described);
    }
    if hints.openapi.is_some() && all.iter().all(Option::is_none) {
        return Err(Error::Usage("--openapi: none of its POSTs takes these requests".into()));
    }
    Ok(all)
}

/// Counts, for each field that could be the variant, how well it predicts who sends posteriors.
fn count_contenders<'s>(
    routes: &Routes<'_>,
    surveys: &'s [Survey],
    posteriors: &'s [Posteriors<'s>],
    traffic: &mut Traffic,
    hints: &Hints,
) -> Result<Vec<Contenders<'s>>, Error> {
    let mut contenders = Vec::new();
    for (survey, posteriors) in surveys.iter().zip(posteriors) {
        contenders.push(Contenders::new(survey, posteriors, hints));
    }
    routes.each_decision(traffic, |index, decision| contenders[index].count(decision))?;
    Ok(contenders)
}

/// A config made from log records would name paths that the real bodies do not have.
fn refuse_log_records(drafts: &[Draft<'_>]) -> Result<(), Error> {
    for draft in drafts.iter().filter(|draft| !draft.route.is_recorded) {
        if let Some(path) = logs::body_field(draft.survey, draft.variants.field.spelling()) {
            return Err(Error::Failed(format!(
                "these look like log records; name the body with --body-field {path:?}, or if \
                 they are the bodies, name the variant with --variant-field"
            )));
        }
    }
    Ok(())
}

/// Writes a route of named fields for the commonest path, unless the flags ask for posteriors.
fn without_variants(
    left_out: Vec<LeftOut<'_>>,
    schema: Option<&Schema>,
    hints: &Hints,
) -> Result<String, Error> {
    let commonest = left_out.into_iter().max_by_key(|it| it.plain.route.requests);
    let LeftOut { plain, why } = commonest.expect("some request was read");
    let wants_posteriors = hints.variant_field.is_some()
        || hints.posteriors_field.is_some()
        || !hints.actions.is_empty();
    if wants_posteriors {
        return Err(why);
    }
    Ok(render::plain_document(&plain, schema, hints))
}

fn with_variants(
    drafts: Vec<Draft<'_>>,
    left_out: &[LeftOut<'_>],
    schema: Option<&Schema>,
    hints: &Hints,
) -> Result<String, Error> {
    let is_feedback = |draft: &Draft<'_>| {
        let is_given = |path: &String| hints.path.as_ref() == Some(path);
        draft.route.paths.iter().any(|path| !is_given(path) && looks_like_feedback(path))
    };
    let (feedback, drafts): (Vec<_>, Vec<_>) = drafts.into_iter().partition(is_feedback);
    if drafts.is_empty() {
        let advice = "if one takes decision requests, name it with --path";
        return Err(Error::Failed(format!("every path looks like one for feedback; {advice}")));
    }
    let left_out: Vec<_> = left_out.iter().map(|it| it.plain.route).collect();
    Ok(render::document(&drafts, &feedback, &left_out, schema, hints))
}
