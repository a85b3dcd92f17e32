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

use http::HeaderName;
use prost_reflect::MethodDescriptor;
use serde_json::Value;

pub use section::inherit;

use super::file::{Decision, File};
use super::problem::Problems;
use crate::decision::codec::{Bounds, Codec, Layout, Location, Shape, Spec};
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
    let mut sections = Vec::new();
    if is_route {
        sections.push((None, &file.decision));
    }
    for (name, keys) in &file.routes {
        sections.push((Some(name.as_str()), keys));
    }

    let mut judge = Judge::default();
    let mut entry_room = MAX_ENTRY_BYTES;
    for (name, keys) in sections {
        let mut section = Section { name, keys, written, problems };
        if let Some(route) = route(&mut section, file, directory, &mut entry_room) {
            add_paths(&mut judge, &route, &mut section);
            judge.routes.push(route);
        }
    }
    if problems.is_empty() { Some(judge) } else { None }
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
    let paths = paths(section, method.as_ref());
    let signature_headers = signature_headers(section);

    let body = method.as_ref().map(|method| method.input());
    let places = fields::places(section, body, &paths)?;
    let named = NamedFields::read(
        section,
        &named::Surroundings { places: &places, signature_headers: &signature_headers },
    );
    let Places { mut layout, envelope, .. } = places;
    layout.named = named.for_the_layout();
    let form = form::form(section, &layout)?;
    let posteriors = form::posteriors_field(&layout);
    let mut rules = rules::rules(section, &layout, &form, &named, file.mode);
    let (checks, values) = checks::checks(section, &rules, &form, posteriors);
    rules.checks = checks;
    let priors = priors::priors(section, &rules, &form, posteriors, entry_room);
    let decision = decision::decision_field(section, method.as_ref());
    let max_body_bytes = file.limits.max_body_bytes.0;
    let bounds =
        Bounds { items: file.limits.max_batch_items, growth: max_body_bytes.max(LEAST_GROWTH) };
    let needs_a_posteriors_field =
        matches!(form.shape, Shape::Map | Shape::List | Shape::Inline(_));
    if needs_a_posteriors_field && layout.posteriors.is_empty() {
        return None;
    }
    Some(Route {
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

/// A route with a protobuf method and no paths has the method's gRPC and Twirp paths.
fn paths(section: &mut Section<'_>, method: Option<&MethodDescriptor>) -> Vec<String> {
    let mut paths = section.keys.paths.clone();
    if paths.is_empty()
        && let Some(method) = method
    {
        let path = format!("/{}/{}", method.parent_service().full_name(), method.name());
        paths = vec![path.clone(), format!("/twirp{path}")];
    }
    for path in &paths {
        if !path.starts_with('/') || path.contains(['?', '#', '*']) {
            let advice = "must start with `/`, and have no query or wildcard";
            section.error(&["paths"], format!("`{path}` {advice}"));
        }
    }
    paths
}

fn signature_headers(section: &mut Section<'_>) -> Vec<HeaderName> {
    let mut headers = DIGEST_HEADERS.map(HeaderName::from_static).to_vec();
    for name in &section.keys.signature_headers {
        match fields::header_name(name) {
            Ok(name) => headers.push(name),
            Err(message) => section.error(&["signature_headers"], message),
        }
    }
    headers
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
    let mut posteriors = Vec::new();
    // With `inline`, the field of the posteriors is the caller's own array.
    if !matches!(shape, Shape::Inline(_)) {
        for path in layout.posteriors.iter().chain(&layout.columns) {
            if let Some(last) = path.last() {
                posteriors.extend(last.spellings().map(str::to_owned));
            }
        }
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
                section.template_error(
                    &["paths"],
                    format!("`{path}` matches the same requests as an earlier path here"),
                );
            }
            Err(Unfit::Ties(other, theirs)) => {
                let name = section::key_of_route(judge.routes[other].name.as_deref());
                let advice = "so neither could be chosen";
                section.error(
                    &["paths"],
                    format!("`{path}` matches the same requests as `{theirs}` of {name}, {advice}"),
                );
            }
            Err(Unfit::Malformed) => {
                let advice = "a segment may have one name in braces, as in /models/{model}:predict";
                section.template_error(&["paths"], format!("`{path}` is not a template: {advice}"));
                let _ = judge.paths.insert_literal(path, index);
            }
        }
    }
}
