//! Writes the suggestion, with the evidence beside each choice.

use super::Hints;
use super::described::{Described, EVIDENCE};
use super::keys::last_key;
use super::plain::Plain;
use super::posteriors::Posteriors;
use super::routes::Route;
use super::schema::Schema;
use super::shapes::Shape;
use super::survey::{Field, Survey, overlap};
use super::variants::Variants;
use super::yaml::{Yaml, one_or_list, scalar};
use crate::config::Target;
use crate::numbers::grouped;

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
fn beginning(hints: &Hints) -> Yaml {
    let mut yaml = Yaml::default();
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
        let mut route = Yaml::default();
        route.line(0, &format!("{}:", scalar(&draft.name())), "");
        draft.write(&mut route, schema, true);
        route.text.lines().for_each(|line| yaml.line(0, &format!("#   {line}"), ""));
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
    yaml: &mut Yaml,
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
        match (hints.helm, &schema.source) {
            (true, Some(source)) => yaml.block(2, "source", source),
            (true, None) => yaml.line(2, &file, "ASSUMED: mount it there, with its imports"),
            (false, _) => yaml.line(2, &file, ""),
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

    fn write(&self, yaml: &mut Yaml, schema: Option<&Schema>, has_others: bool) {
        let Route { paths, requests, .. } = self.route;
        let paths: Vec<_> = paths.iter().map(|path| scalar(path)).collect();
        let requests = format!("{} requests", grouped(*requests));
        let (paths, note) = match paths.is_empty() {
            true => match self.described {
                Some(described) => (scalar(&described.operation.path), EVIDENCE.into()),
                None => ("/v1/decide".into(), "ASSUMED: bodies do not tell their path".into()),
            },
            false
                if has_others
                    && self.posteriors.bodies == 0
                    && self.posteriors.field.is_none()
                    && !self.posteriors.is_prior_described =>
            {
                (
                    paths.join(", "),
                    format!("ASSUMED to be decisions: {requests}, none with posteriors"),
                )
            }
            false => (paths.join(", "), requests),
        };
        yaml.line(1, &format!("paths: [{paths}]"), &note);
        write_schema_and_each(yaml, self.route, self.survey, schema, self.hints);
        self.fields(yaml);
        self.form(yaml);
        self.checks(yaml);
        self.rules(yaml);
    }

    fn checks(&self, yaml: &mut Yaml) {
        let Some(entries) =
            self.posteriors.entries().filter(|_| self.posteriors.shape == Shape::Entries)
        else {
            return;
        };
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

    fn fields(&self, yaml: &mut Yaml) {
        yaml.line(1, "fields:", "");
        let hints = self.hints;
        let posteriors = self.posteriors.declared.as_deref().or(hints.posteriors_field.as_deref());
        // A schema or a description is known to lack a field that it does not name.
        let is_known = self.route.method.is_some() || self.described.is_some();
        let usual = |path| (!is_known).then_some(path);
        let (segment, request_id) = (
            ["segmentid", "segment", "segmentname"],
            ["requestid", "reqid", "correlationid", "id"],
        );
        let described = [&segment[..], &request_id].map(|words| self.described?.named(words));
        let has_columns = matches!(self.posteriors.shape, Shape::Columns(_));
        let is_described = |key| {
            self.described.is_some() && (key != "posteriors" || self.posteriors.declared.is_some())
        };
        for (key, field, fallback) in [
            ("variant", Some(self.variants.field), hints.variant_field.as_deref()),
            (
                "posteriors",
                self.posteriors.field,
                posteriors
                    .or(self.route.method.is_none().then_some("posteriors"))
                    .filter(|_| !has_columns),
            ),
            ("segment", self.named(&segment), described[0].as_deref().or(usual("segment_id"))),
            (
                "request_id",
                self.named(&request_id),
                described[1].as_deref().or(usual("request_id")),
            ),
        ] {
            let spellings = field.map(Field::usual_spellings).unwrap_or_default();
            let count = spellings.iter().map(|(_, count)| count).sum();
            let paths: Vec<_> = spellings.iter().map(|(path, _)| scalar(path)).collect();
            match (count, fallback) {
                (0, None) => {}
                (0, Some(path)) => {
                    let why =
                        if is_described(key) { EVIDENCE } else { "ASSUMED: no request has one" };
                    yaml.line(2, &format!("{key}: {}", scalar(path)), why)
                }
                _ => yaml.line(
                    2,
                    &format!("{key}: {}", one_or_list(&paths)),
                    &format!("in {}", self.of_all(count)),
                ),
            }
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
