//! Validates the `decision` section into a [`Judge`].

use std::sync::Arc;

use http::HeaderName;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::file::{self, Decision, File, Spellings, VariantPolicy};
use super::problem::{Problems, closest};
use crate::policy::{
    Actions, DIGEST_HEADERS, Fields, Judge, Name, Policy, Priors, Remedy, Rule, Rules, Shape,
    Source, Sources, Treatment,
};

const MAX_PATH_DEPTH: usize = 16;

/// The paths of decision requests.
#[derive(Debug)]
pub struct Paths(Vec<(Vec<u8>, Arc<str>)>);

impl Paths {
    /// The configured path that `path` means: compared percent-decoded, without a trailing slash.
    pub fn route(&self, path: &str) -> Option<&Arc<str>> {
        let decoded = std::borrow::Cow::from(percent_decode_str(path));
        let path = without_trailing_slash(&decoded);
        self.0.iter().find(|(known, _)| known == path).map(|(_, route)| route)
    }
}

fn without_trailing_slash(path: &[u8]) -> &[u8] {
    path.strip_suffix(b"/").unwrap_or(path)
}

pub(super) fn paths(decision: &Decision, problems: &mut Problems) -> Paths {
    let mut paths = Vec::new();
    for path in &decision.paths {
        if !path.starts_with('/') || path.contains(['?', '#', '*']) {
            let advice = "must start with `/`, and have no query or wildcard";
            problems.add_another(&["decision", "paths"], format!("`{path}` {advice}"));
        }
        let decoded: Vec<u8> = percent_decode_str(path).collect();
        paths.push((without_trailing_slash(&decoded).to_vec(), path.as_str().into()));
    }
    Paths(paths)
}

/// Gives nothing if the config has any problem.
pub(super) fn judge(file: &File, problems: &mut Problems) -> Option<Judge> {
    let decision = &file.decision;
    let sources = sources(&decision.fields, problems);
    check_actions(decision, problems);
    let shape = shape(decision, problems);
    let priors = priors(decision, &shape, problems);
    let rules = rules(decision, &priors, problems);

    let mut signature_headers = DIGEST_HEADERS.map(HeaderName::from_static).to_vec();
    for name in &decision.signature_headers {
        match header_name(name) {
            Ok(name) => signature_headers.push(name),
            Err(message) => problems.add_another(&["decision", "signature_headers"], message),
        }
    }
    problems.is_empty().then(|| Judge {
        fields: Fields::new(sources),
        actions: Actions::new(shape, &decision.actions, &decision.optional_actions),
        rules,
        default_variant: decision.default_variant.as_ref().map(Name::to_string),
        signature_headers,
        max_body_bytes: file.limits.max_body_bytes.0,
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

fn source(spelling: &str) -> Result<Source, String> {
    if let Some(name) = spelling.strip_prefix("header:") {
        return header_name(name).map(Source::Header);
    }
    let keys: Vec<String> = spelling.split('.').map(str::to_owned).collect();
    if keys.iter().any(String::is_empty) || keys.len() > MAX_PATH_DEPTH {
        return Err(format!("`{spelling}` is not a dotted path such as context.policy.name"));
    }
    Ok(Source::Path(keys))
}

fn sources(fields: &file::Fields, problems: &mut Problems) -> Sources {
    let mut posteriors: Vec<Vec<String>> = Vec::new();
    // Posteriors come first, so that every other path is checked against them.
    let mut parse = |field: &str, spellings: &Spellings| {
        let mut sources = Vec::new();
        for spelling in spellings.as_slice() {
            let checked = source(spelling).and_then(|source| match &source {
                Source::Header(_) if field == "posteriors" => {
                    Err("must be in the body, not in a header".into())
                }
                Source::Path(keys)
                    if posteriors.iter().any(|p| p.starts_with(keys) || keys.starts_with(p)) =>
                {
                    Err(format!("`{spelling}` overlaps the posteriors, which may be edited"))
                }
                _ => Ok(source),
            });
            match checked {
                Ok(Source::Path(keys)) if field == "posteriors" => posteriors.push(keys),
                Ok(source) => sources.push(source),
                Err(message) => problems.add_another(&["decision", "fields", field], message),
            }
        }
        sources
    };
    parse("posteriors", &fields.posteriors);
    Sources {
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

/// What `fill` would write, or the actions that have no prior.
type Fillable = Result<Arc<Priors>, Vec<String>>;

fn priors(decision: &Decision, shape: &Shape, problems: &mut Problems) -> Fillable {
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

    let prior_of = |name: &String| decision.priors.get(name).or(decision.prior.as_ref());
    match names.iter().map(prior_of).collect::<Option<Vec<_>>>() {
        Some(priors) => Ok(Arc::new(Priors::new(shape, decision.actions.iter().zip(priors)))),
        None => Err(names.iter().filter(|name| prior_of(name).is_none()).cloned().collect()),
    }
}

fn rules(decision: &Decision, priors: &Fillable, problems: &mut Problems) -> Rules {
    let remedy = |pattern: &str, treatment, problems: &mut Problems| match (treatment, priors) {
        (Treatment::Annotate, _) => Remedy::Annotate,
        (Treatment::Strip, _) => Remedy::Strip,
        (Treatment::Reject, _) => Remedy::Reject,
        (Treatment::Fill, Ok(priors)) => Remedy::Fill(priors.clone()),
        (Treatment::Fill, Err(lacking)) => {
            let message = format!(
                "is required, because `{pattern}` fills and there is no prior for {}; \
                 for example {{alpha: 1, beta: 1}}",
                lacking.join(", ")
            );
            problems.add(&["decision", "prior"], message);
            Remedy::Annotate
        }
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
            remedy: remedy(pattern, variant.treatment, problems),
            ignore: variant.ignore.iter().copied().collect(),
        });
    }
    let unknown = Rule {
        pattern: "unknown_variant".into(),
        policy: Policy::Unknown,
        remedy: remedy("unknown_variant", decision.unknown_variant.treatment, problems),
        ignore: decision.unknown_variant.ignore.iter().copied().collect(),
    };
    Rules::new(rules, unknown)
}
