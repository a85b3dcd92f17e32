//! Writes the suggestion, with the evidence beside each choice.

use super::described::{Described, EVIDENCE};
use super::keys::last_key;
use super::lines::{Lines, one_or_list};
use super::plain::Plain;
use super::posteriors::Posteriors;
use super::routes::Route;
use super::schema::Schema;
use super::shapes::Shape;
use super::survey::{Field, Survey, overlap};
use super::variants::Variants;
use super::{Hints, form, rules};
use crate::config::Target;
use crate::numbers::grouped;
use crate::tools::yaml::scalar;

/// Rare names that are listed in comments.
pub const SHOWN: usize = 10;

const PREAMBLE: &str = "\
# Traffic cannot tell everything. A learned variant whose callers always lose their state looks
# fixed, and a variant or an action that is not in the sample is not here. Check each variant
# against the service{ASSUMPTIONS}. Then:
#   sordino replay --config FILE --against URL --guard-metric NAME TRAFFIC
";

/// What was found of one route.
pub struct Draft<'a> {
    pub route: &'a Route,
    pub survey: &'a Survey,
    pub posteriors: &'a Posteriors<'a>,
    pub variants: Variants<'a>,
    pub described: Option<&'a Described<'a>>,
    pub hints: &'a Hints,
}

/// The config with its preamble, alone or inside Helm values.
pub fn document(
    drafts: &[Draft<'_>],
    feedback: &[Draft<'_>],
    left_out: &[&Route],
    schema: Option<&Schema>,
    hints: &Hints,
) -> String {
    let requests = grouped(drafts.iter().map(|draft| draft.route.requests).sum());
    let config = config(drafts, feedback, left_out, schema, hints);
    let task =
        if config.contains("# ASSUMED") { ", and settle each line marked ASSUMED" } else { "" };
    let preamble = PREAMBLE.replace("{ASSUMPTIONS}", task);
    format!("# Suggested by sordino from {requests} recorded requests.\n{preamble}{config}")
}

/// The same for traffic that has no variant.
pub fn plain_document(plain: &Plain<'_>, schema: Option<&Schema>, hints: &Hints) -> String {
    let mut yaml = beginning(hints);
    let requests = grouped(plain.route.requests);
    let paths: Vec<_> = plain.route.paths.iter().map(|path| scalar(path)).collect();
    yaml.line(0, "decision:", "");
    if paths.is_empty() {
        yaml.line(1, "paths: [/v1/decide]", "ASSUMED: bodies do not tell their path");
    } else {
        yaml.line(1, &format!("paths: [{}]", paths.join(", ")), &format!("{requests} requests"));
    }
    write_schema_and_each(&mut yaml, plain.route, plain.survey, schema, hints);
    plain.write(&mut yaml);
    format!("# Suggested by sordino from {requests} recorded requests.\n{}", yaml.text)
}

/// All that comes before the routes.
fn beginning(hints: &Hints) -> Lines {
    let mut yaml = Lines::default();
    // The service's own port is the one that its description came from, if that is in its own host.
    let origin = hints.openapi.as_ref().and_then(|it| it.origin.as_ref()).filter(|origin| {
        ["http://127.0.0.1:", "http://localhost:", "http://[::1]:"]
            .iter()
            .any(|it| origin.starts_with(it))
    });
    if hints.helm {
        let target = hints.upstream.as_ref().or(origin).and_then(|url| url.parse::<Target>().ok());
        let is_taken = target.is_some_and(|target| target.authority.port_u16() == Some(8080));
        yaml.line(0, "sordino:", "");
        yaml.line(1, "image:", "");
        yaml.line(
            2,
            "repository: sordino",
            "ASSUMED to be on the nodes; else name your registry's",
        );
        yaml.line(1, "ports:", "");
        let port = if is_taken { "proxy: 8081" } else { "proxy: 8080" };
        yaml.line(2, port, "ASSUMED to be free in the pod");
        yaml.line(1, "config:", "");
        yaml.base = 2;
    }
    yaml.line(0, "mode: observe", "changes no request; `enforce` does");
    yaml.line(0, "upstream:", "");
    match (&hints.upstream, origin) {
        (Some(url), _) => yaml.line(1, &format!("url: {}", scalar(url)), ""),
        (None, Some(url)) => {
            yaml.line(1, &format!("url: {}", scalar(url)), "where its description came from")
        }
        (None, None) => {
            yaml.line(1, "url: \"http://127.0.0.1:8000\"", "ASSUMED: where the service listens")
        }
    }
    yaml
}

fn config(
    drafts: &[Draft<'_>],
    feedback: &[Draft<'_>],
    left_out: &[&Route],
    schema: Option<&Schema>,
    hints: &Hints,
) -> String {
    let mut yaml = beginning(hints);
    for route in left_out {
        let (paths, requests) = (route.paths.iter().map(|it| scalar(it)), grouped(route.requests));
        let paths = one_or_list(&paths.collect::<Vec<_>>());
        yaml.line(
            0,
            &format!("# No route for {paths}: its {requests} requests do not look like decisions."),
            "",
        );
    }
    for draft in feedback {
        let advice = "which `replay` would send again. If it is not, add this to `routes`:";
        yaml.line(0, &format!("# This path looks like one for feedback, {advice}"), "");
        let mut route = Lines::default();
        route.line(0, &format!("{}:", scalar(&draft.name())), "");
        draft.write(&mut route, schema, true);
        for line in route.text.lines() {
            yaml.line(0, &format!("#   {line}"), "");
        }
    }
    if let [only] = drafts {
        yaml.line(0, "decision:", "");
        only.write(&mut yaml, schema, false);
        return yaml.text;
    }
    // With no `decision`, no route inherits what was found of another.
    yaml.line(0, "routes:", "");
    yaml.base += 1;
    let mut names = Vec::new();
    for draft in drafts {
        let mut name = draft.name();
        if names.contains(&name) {
            name += &format!(".{}", names.len() + 1);
        }
        yaml.line(0, &format!("{}:", scalar(&name)), "");
        names.push(name);
        draft.write(&mut yaml, schema, true);
    }
    yaml.text
}

fn write_schema_and_each(
    yaml: &mut Lines,
    route: &Route,
    survey: &Survey,
    schema: Option<&Schema>,
    hints: &Hints,
) {
    if let (Some(method), Some(schema)) = (&route.method, schema) {
        yaml.line(1, "protobuf:", "");
        let service = method.parent_service().full_name();
        yaml.line(2, &format!("method: {service}/{}", method.name()), "");
        let file = format!("file: {}", scalar(&schema.file));
        if !hints.helm {
            yaml.line(2, &file, "");
        } else if let Some(source) = &schema.source {
            yaml.block(2, "source", source);
        } else {
            yaml.line(2, &file, "ASSUMED: mount it there, with its imports");
        }
    }
    if let Some(each) = &route.each {
        let evidence = format!("batches, with {} items in all", grouped(survey.bodies));
        yaml.line(1, &format!("each: {}", scalar(each)), &evidence);
    }
}

impl Draft<'_> {
    /// The last segment of its path that is not a template, in the letters of a route's name.
    fn name(&self) -> String {
        let path = self.route.paths.first().map_or("", String::as_str);
        let segment = path.rsplit('/').find(|it| !it.is_empty() && !it.starts_with('{'));
        let letters = segment.unwrap_or("bodies").chars().take(48);
        letters.map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
    }

    fn write(&self, yaml: &mut Lines, schema: Option<&Schema>, has_others: bool) {
        let Route { paths, requests, .. } = self.route;
        let paths: Vec<_> = paths.iter().map(|path| scalar(path)).collect();
        let requests = format!("{} requests", grouped(*requests));
        let has_no_sign_of_posteriors = self.posteriors.bodies == 0
            && self.posteriors.field.is_none()
            && !self.posteriors.is_prior_described;
        let (paths, note) = if paths.is_empty() {
            match self.described {
                Some(described) => (scalar(&described.operation.path), EVIDENCE.into()),
                None => ("/v1/decide".into(), "ASSUMED: bodies do not tell their path".into()),
            }
        } else if has_others && has_no_sign_of_posteriors {
            (paths.join(", "), format!("ASSUMED to be decisions: {requests}, none with posteriors"))
        } else {
            (paths.join(", "), requests)
        };
        yaml.line(1, &format!("paths: [{paths}]"), &note);
        write_schema_and_each(yaml, self.route, self.survey, schema, self.hints);
        self.fields(yaml);
        form::write(self, yaml);
        self.checks(yaml);
        rules::write(self, yaml);
    }

    fn checks(&self, yaml: &mut Lines) {
        if self.posteriors.shape != Shape::Entries {
            return;
        }
        let Some(entries) = self.posteriors.entries() else { return };
        let proposals =
            entries.values.proposals(entries.entries, self.posteriors.action_key.as_ref());
        if proposals.is_empty() {
            return;
        }
        yaml.line(1, "# To hear of broken or old values, which change no treatment, add:", "");
        yaml.line(1, "# entry:", "");
        for (key, (check, evidence)) in proposals {
            yaml.line(1, &format!("#   {}: {{{check}}}", scalar(key)), &evidence);
        }
        let reset =
            "To hear of a caller that sends only the prior, give its rule `detect_reset: true`.";
        yaml.line(1, &format!("# {reset}"), "");
    }

    pub fn of_all(&self, count: u64) -> String {
        format!("{} of {}", grouped(count), grouped(self.survey.bodies))
    }

    fn fields(&self, yaml: &mut Lines) {
        yaml.line(1, "fields:", "");
        let is_described = self.described.is_some();
        let (hints, posteriors) = (self.hints, self.posteriors);
        let given = hints.variant_field.as_deref();
        self.field(yaml, "variant", Some(self.variants.field), given, is_described);

        let mut fallback = posteriors.declared.as_deref().or(hints.posteriors_field.as_deref());
        if matches!(posteriors.shape, Shape::Columns(_)) {
            fallback = None;
        } else if fallback.is_none() && self.route.method.is_none() {
            fallback = Some("posteriors");
        }
        let is_declared = is_described && posteriors.declared.is_some();
        self.field(yaml, "posteriors", posteriors.field, fallback, is_declared);

        for (key, default, words) in [
            ("segment", "segment_id", &["segmentid", "segment", "segmentname"][..]),
            ("request_id", "request_id", &["requestid", "reqid", "correlationid", "id"]),
        ] {
            // A schema or a description has every field, so the default's name would not be one.
            let fallback = match self.described {
                Some(described) => described.named(words),
                None if self.route.method.is_some() => None,
                None => Some(default.to_owned()),
            };
            self.field(yaml, key, self.named(words), fallback.as_deref(), is_described);
        }
        if let Some(path) = self.described.and_then(|it| it.operation.decision_field()) {
            yaml.line(
                2,
                &format!("decision: {}", scalar(&path)),
                "in the answer, by the service's description",
            );
        }
        match &self.posteriors.offer {
            Some(offer) => {
                yaml.line(2, &format!("candidates: {}", scalar(&offer.path)), &offer.evidence)
            }
            None if self.posteriors.is_unsteady => {
                let why =
                    "the actions change from request to request; name the array that has them";
                yaml.line(2, "# candidates: REPLACE_ME", why);
            }
            None => {}
        }
    }

    /// Writes one key of `fields`. `fallback` is its path if no request has the field, and
    /// `is_described` says whether that path comes from the service's description.
    fn field(
        &self,
        yaml: &mut Lines,
        key: &str,
        field: Option<&Field>,
        fallback: Option<&str>,
        is_described: bool,
    ) {
        let spellings = field.map(Field::usual_spellings).unwrap_or_default();
        let count = spellings.iter().map(|(_, count)| count).sum();
        if count > 0 {
            let paths: Vec<_> = spellings.iter().map(|(path, _)| scalar(path)).collect();
            let evidence = format!("in {}", self.of_all(count));
            yaml.line(2, &format!("{key}: {}", one_or_list(&paths)), &evidence);
        } else if let Some(path) = fallback {
            let why = if is_described { EVIDENCE } else { "ASSUMED: no request has one" };
            yaml.line(2, &format!("{key}: {}", scalar(path)), why);
        }
    }

    /// The field of names whose last key, or last two, read as the earliest of `words`.
    fn named(&self, words: &[&str]) -> Option<&Field> {
        let is = |path: &str, word: &str| match word {
            "id" => path == word,
            _ => last_key(path) == word || path.replace('.', "").ends_with(word),
        };
        words.iter().find_map(|word| {
            let fields = self.survey.fields.iter().filter(|(path, field)| {
                is(path, word)
                    && field.names.counts.total > 0
                    && !overlap(path, &self.posteriors.path)
            });
            fields.map(|(_, field)| field).max_by_key(|field| field.names.counts.total)
        })
    }
}
