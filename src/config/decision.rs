//! Validates the `decision` section into a [`Judge`].

use std::sync::Arc;

use http::HeaderName;
use serde_json::Value;

use super::file::{self, Decision, File, Spellings, VariantPolicy};
use super::problem::{Problems, closest};
use crate::codec::json::{Json, Shape};
use crate::codec::{Location, Locations};
use crate::policy::{Actions, Name, Policy, Required, Rule, Rules, Treatment};
use crate::route::{DIGEST_HEADERS, Judge, Paths, Route};

const MAX_PATH_DEPTH: usize = 16;

fn paths(decision: &Decision, problems: &mut Problems) -> Paths {
    let mut paths = Paths::default();
    for path in &decision.paths {
        if !path.starts_with('/') || path.contains(['?', '#', '*']) {
            let advice = "must start with `/`, and have no query or wildcard";
            problems.add_another(&["decision", "paths"], format!("`{path}` {advice}"));
        }
        paths.insert(path);
    }
    paths
}

/// Gives nothing if the config has any problem.
pub(super) fn judge(file: &File, problems: &mut Problems) -> Option<Judge> {
    let decision = &file.decision;
    let paths = paths(decision, problems);
    let mut envelope = Vec::new();
    let locations = locations(&decision.fields, &mut envelope, problems);
    check_actions(decision, problems);
    let shape = shape(decision, problems);
    check_priors(decision, &shape, problems);
    let rules = rules(decision, problems);

    let mut signature_headers = DIGEST_HEADERS.map(HeaderName::from_static).to_vec();
    for name in &decision.signature_headers {
        match header_name(name) {
            Ok(name) => signature_headers.push(name),
            Err(message) => problems.add_another(&["decision", "signature_headers"], message),
        }
    }
    problems.is_empty().then(|| {
        let default_variant = decision.default_variant.as_ref().map(Name::to_string);
        let priors: Vec<_> =
            rules.actions.names().iter().map(|action| prior_of(decision, action)).collect();
        let json = Json::new(&locations, shape, default_variant, &rules.actions, &priors);
        let max_body_bytes = file.limits.max_body_bytes.0;
        Judge { paths, route: Route { rules, json, envelope, signature_headers, max_body_bytes } }
    })
}

fn header_name(text: &str) -> Result<HeaderName, String> {
    let name: HeaderName =
        text.trim().parse().map_err(|_| format!("`{text}` is no header name"))?;
    if name.as_str().replace('_', "-").starts_with("sordino-") {
        return Err(format!("`{text}` cannot be read: callers' sordino-* headers are dropped"));
    }
    Ok(name)
}

fn location(spelling: &str, envelope: &mut Vec<HeaderName>) -> Result<Location, String> {
    if let Some(name) = spelling.strip_prefix("header:") {
        envelope.push(header_name(name)?);
        return Ok(Location::Envelope(envelope.len() - 1));
    }
    let keys: Vec<String> = spelling.split('.').map(str::to_owned).collect();
    if keys.iter().any(String::is_empty) || keys.len() > MAX_PATH_DEPTH {
        return Err(format!("`{spelling}` is not a dotted path such as context.policy.name"));
    }
    Ok(Location::Body(keys))
}

fn locations(
    fields: &file::Fields,
    envelope: &mut Vec<HeaderName>,
    problems: &mut Problems,
) -> Locations {
    let mut posteriors: Vec<Vec<String>> = Vec::new();
    // Posteriors come first, so that every other path is checked against them.
    let mut parse = |field: &str, spellings: &Spellings| {
        let mut locations = Vec::new();
        for spelling in spellings.as_slice() {
            let checked = location(spelling, envelope).and_then(|location| match &location {
                Location::Envelope(_) if field == "posteriors" => {
                    Err("must be in the body, not in a header".into())
                }
                Location::Body(keys)
                    if posteriors.iter().any(|p| p.starts_with(keys) || keys.starts_with(p)) =>
                {
                    Err(format!("`{spelling}` overlaps the posteriors, which may be edited"))
                }
                _ => Ok(location),
            });
            match checked {
                Ok(Location::Body(keys)) if field == "posteriors" => posteriors.push(keys),
                Ok(location) => locations.push(location),
                Err(message) => problems.add_another(&["decision", "fields", field], message),
            }
        }
        locations
    };
    parse("posteriors", &fields.posteriors);
    Locations {
        variant: parse("variant", &fields.variant),
        segment: parse("segment", &fields.segment),
        request_id: parse("request_id", &fields.request_id),
        posteriors,
    }
}

fn check_actions(decision: &Decision, problems: &mut Problems) {
    let mut seen = Vec::new();
    let lists = [("actions", &decision.actions), ("optional_actions", &decision.optional_actions)];
    for (key, names) in lists {
        for name in names.iter().map(Name::to_string) {
            if !Name::is_fit_for_action(&name) {
                let advice = "cannot go into the sordino-missing header: a name has no comma, \
                              control character or space at its ends";
                problems.add_another(&["decision", key], format!("{name:?} {advice}"));
            } else if seen.contains(&name) {
                problems.add_another(&["decision", key], format!("`{name}` is listed twice"));
            }
            seen.push(name);
        }
    }
    if let Some(name) = decision.default_action.as_ref().map(Name::to_string)
        && !seen.contains(&name)
        && !decision.actions.is_empty()
    {
        problems.add(&["decision", "default_action"], not_an_action(&name, &seen));
    }
}

fn not_an_action(name: &str, actions: &[String]) -> String {
    match closest(name, actions.iter().map(String::as_str)) {
        Some(meant) => format!("`{name}` is not in decision.actions; did you mean `{meant}`?"),
        None => format!("`{name}` is not in decision.actions: {}", actions.join(", ")),
    }
}

fn shape(decision: &Decision, problems: &mut Problems) -> Shape {
    let default_action = decision.default_action.as_ref().map(Name::to_string);
    if decision.shape == file::Shape::List {
        return Shape::List { action_key: decision.action_key.clone(), default_action };
    }
    if default_action.is_some() && !problems.covers(&["decision", "shape"]) {
        problems.add(&["decision", "default_action"], "applies only to `shape: list`");
    }
    Shape::Map
}

fn prior_of<'d>(decision: &'d Decision, action: &Name) -> Option<&'d Value> {
    decision.priors.get(&action.to_string()).or(decision.prior.as_ref())
}

fn check_priors(decision: &Decision, shape: &Shape, problems: &mut Problems) {
    let mut check = |path: &[&str], prior: &Value| match (shape, prior) {
        (_, Value::Null) => problems.add(path, "must have a value, such as {alpha: 1, beta: 1}"),
        (Shape::Map, _) => {}
        (Shape::List { action_key, .. }, Value::Object(members)) => {
            if members.contains_key(action_key) {
                problems.add(path, format!("must not have `{action_key}`, which fill writes"));
            }
        }
        (Shape::List { .. }, _) => problems.add(path, "must be a map when the shape is `list`"),
    };
    if let Some(prior) = &decision.prior {
        check(&["decision", "prior"], prior);
    }
    for (action, prior) in &decision.priors {
        check(&["decision", "priors", action], prior);
    }
    let names: Vec<String> = decision.actions.iter().map(Name::to_string).collect();
    for action in decision.priors.keys().filter(|action| !names.contains(action)) {
        if !decision.actions.is_empty() {
            problems.add(&["decision", "priors", action], not_an_action(action, &names));
        }
    }
}

fn rules(decision: &Decision, problems: &mut Problems) -> Rules {
    let mut actions = Actions::default();
    let required = Arc::new(Required::new(&decision.actions, &mut actions));
    for action in &decision.optional_actions {
        actions.insert(action);
    }
    let lacking = decision.actions.iter().filter(|action| prior_of(decision, action).is_none());
    let lacking: Vec<String> = lacking.map(Name::to_string).collect();
    let fillable = |pattern: &str, treatment, problems: &mut Problems| {
        if treatment == Treatment::Fill && !lacking.is_empty() {
            let message = format!(
                "is required, because `{pattern}` fills and there is no prior for {}; \
                 for example {{alpha: 1, beta: 1}}",
                lacking.join(", ")
            );
            problems.add(&["decision", "prior"], message);
        }
        treatment
    };

    let mut rules = Vec::new();
    for (pattern, variant) in &decision.variants {
        if pattern.strip_suffix('*').unwrap_or(pattern).contains('*') {
            let advice = "`*` may only end a name, as in `fixed_*`";
            problems.add(&["decision", "variants", pattern], advice);
        }
        let policy = match variant.policy {
            VariantPolicy::Fixed => Policy::Fixed,
            VariantPolicy::Learned => Policy::Learned,
        };
        if policy == Policy::Fixed && variant.treatment == Treatment::Reject {
            let advice = "`reject` would refuse every request of a fixed variant, which sends \
                          no posteriors; use `fill`, `strip` or `annotate`";
            problems.add(&["decision", "variants", pattern, "treatment"], advice);
        }
        rules.push(Rule {
            pattern: pattern.clone(),
            policy,
            treatment: fillable(pattern, variant.treatment, problems),
            required: required.clone(),
            ignore: variant.ignore.iter().copied().collect(),
        });
    }
    let unknown = Rule {
        pattern: "unknown_variant".into(),
        policy: Policy::Unknown,
        treatment: fillable("unknown_variant", decision.unknown_variant.treatment, problems),
        required,
        ignore: decision.unknown_variant.ignore.iter().copied().collect(),
    };
    Rules::new(actions, rules, unknown)
}
