//! Validates `decision` and `routes` into a [`Judge`].

mod checks;
mod combination;
mod decision;
mod fields;
mod form;
mod named;
mod paths;
mod priors;
mod rules;
mod schema;
mod section;

use std::path::Path;

use serde_json::Value;

pub use section::inherit;

use super::file::{Decision, File};
use super::problem::Problems;
use crate::decision::codec::{Bounds, Codec, Layout, Location, Shape, Spec, Step};
use crate::decision::route::{DIGEST_HEADERS, EditedKeys, Judge, Route, Unfit};
use fields::Places;
use named::NamedFields;
use section::Section;

/// The edits of one body may add this much, or `limits.max_body_bytes` if that is more.
const LEAST_GROWTH: usize = 1 << 20;
/// What `fill` may have ready to write, over all actions and routes.
const MAX_ENTRY_BYTES: usize = 64 << 20;

/// `written` is the document before routes inherited anything, and `directory` is where it is.
/// Gives nothing if the config has any problem.
pub fn judge(
    file: &File,
    written: &Value,
    directory: &Path,
    problems: &mut Problems,
) -> Option<Judge> {
    // Without paths, `decision` only holds what routes inherit. With no routes either, that is a
    // mistake, which the check of its keys then names.
    let has = |key: &str| written["decision"].get(key).is_some();
    let is_filled_in = written["decision"].as_object().is_some_and(|keys| !keys.is_empty());
    let is_route = has("paths") || has("protobuf") || is_filled_in && file.routes.is_empty();
    let first = is_route.then_some((None, &file.decision));
    let named = file.routes.iter().map(|(name, keys)| (Some(name.as_str()), keys));

    let (mut judge, mut entry_room) = (Judge::default(), MAX_ENTRY_BYTES);
    for (name, keys) in first.into_iter().chain(named) {
        let mut section = Section { name, keys, written, problems };
        if let Some(route) = route(&mut section, file, directory, &mut entry_room) {
            add_paths(&mut judge, &route, &mut section);
            judge.routes.push(route);
        }
    }
    problems.is_empty().then_some(judge)
}

fn route(
    section: &mut Section<'_>,
    file: &File,
    directory: &Path,
    entry_room: &mut usize,
) -> Option<Route> {
    if !combination::check(section) {
        return None;
    }
    section.check_name_and_required_keys();
    let keys = section.keys;
    let method = match &keys.protobuf {
        Some(protobuf) => Some(schema::method(section, protobuf, directory)?),
        None => None,
    };
    let mut paths = keys.paths.clone();
    if let Some(method) = method.as_ref().filter(|_| paths.is_empty()) {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        paths = vec![path.clone(), format!("/twirp{path}")];
    }
    for path in paths.iter().filter(|path| !path.starts_with('/') || path.contains(['?', '#', '*']))
    {
        let advice = "must start with `/`, and have no query or wildcard";
        section.error(&["paths"], format!("`{path}` {advice}"));
    }
    let mut signature_headers = DIGEST_HEADERS.map(http::HeaderName::from_static).to_vec();
    for name in &keys.signature_headers {
        match fields::header_name(name) {
            Ok(name) => signature_headers.push(name),
            Err(message) => section.error(&["signature_headers"], message),
        }
    }

    let body = method.as_ref().map(|method| method.input());
    let places = fields::places(section, body, &paths)?;
    let named = NamedFields::read(
        section,
        &named::Route { places: &places, signature_headers: &signature_headers },
    );
    let Places { mut layout, envelope, .. } = places;
    layout.named = named.for_the_layout();
    let (form, posteriors) = (form::form(section, &layout)?, form::posteriors_field(&layout));
    let mut rules = rules::rules(section, &layout, &form, &named, file.mode);
    let (checks, values) = checks::checks(section, &rules, &form, posteriors);
    rules.checks = checks;
    let priors = priors::priors(section, &rules, &form, posteriors, entry_room);
    let decision = decision::decision_field(section, method.as_ref());
    let max_body_bytes = file.limits.max_body_bytes.0;
    let bounds =
        Bounds { items: file.limits.max_batch_items, growth: max_body_bytes.max(LEAST_GROWTH) };
    let is_whole = !layout.posteriors.is_empty()
        || matches!(form.shape, Shape::Columns(_) | Shape::Tensors(..) | Shape::None);
    is_whole.then(|| Route {
        name: section.name.map(Into::into),
        paths,
        methods: keys.methods.iter().map(|&method| method.into()).collect(),
        method,
        each: layout.each.iter().flatten().map(|step| step.key.clone()).collect(),
        body_fields: layout.body_fields(),
        head_fields: named.in_the_head(),
        needs_body: needs_body(keys, &layout, &form.shape),
        edited_keys: EditedKeys {
            posteriors: posteriors_keys(keys, &layout, &form.shape),
            named: named.keys(),
        },
        decision,
        rules,
        codec: Codec::new(Spec::new(&layout, form, priors, named.values(), values, bounds)),
        envelope,
        signature_headers,
        max_body_bytes,
    })
}

fn needs_body(keys: &Decision, layout: &Layout, shape: &Shape) -> bool {
    let variant_is_in_body =
        layout.variant.locations.iter().any(|location| !matches!(location, Location::Envelope(_)));
    !matches!(shape, Shape::None)
        || layout.named.iter().any(|field| field.path.is_some())
        || (variant_is_in_body && !keys.variants.is_empty())
}

/// The keys that a fill or a strip can write or remove.
fn posteriors_keys(keys: &Decision, layout: &Layout, shape: &Shape) -> Vec<String> {
    let last_key = |path: &Vec<Step>| -> Vec<String> {
        path.last().into_iter().flat_map(Step::spellings).map(str::to_owned).collect()
    };
    let mut posteriors = Vec::new();
    // With `inline`, the field of the posteriors is the caller's own array.
    if !matches!(shape, Shape::Inline(_)) {
        posteriors.extend(layout.posteriors.iter().chain(&layout.columns).flat_map(last_key));
    }
    for prior in keys.prior.iter().chain(keys.priors.values()).filter_map(Value::as_object) {
        posteriors.extend(prior.keys().cloned());
    }
    posteriors.sort_unstable();
    posteriors.dedup();
    posteriors
}

/// `route` is about to become the last of `judge`'s.
fn add_paths(judge: &mut Judge, route: &Route, section: &mut Section<'_>) {
    let index = judge.routes.len();
    for path in &route.paths {
        match judge.paths.insert(path, index) {
            Ok(()) => {}
            Err(Unfit::Ties(other, _)) if other == index => {
                section.complain(&["paths"], format!("`{path}` ties with an earlier path here"));
            }
            Err(Unfit::Ties(other, theirs)) => {
                let name = judge.routes[other].name.as_ref();
                let name = name.map_or("decision".into(), |name| format!("routes.{name}"));
                let advice = "so neither could be chosen";
                section.error(
                    &["paths"],
                    format!("`{path}` ties with `{theirs}` of {name}, {advice}"),
                );
            }
            Err(Unfit::Malformed) => {
                let advice = "a segment may have one name in braces, as in /models/{model}:predict";
                section.complain(&["paths"], format!("`{path}` is not a template: {advice}"));
                let _ = judge.paths.insert_literal(path, index);
            }
        }
    }
}
