//! Writes the suggested config as a whole: its preamble, its upstream and its routes.

use super::Hints;
use super::draft::{Draft, write_schema_and_each};
use super::lines::{Lines, one_or_list};
use super::plain::Plain;
use super::routes::RecordedRoute;
use super::schema::Schema;
use crate::config::Target;
use crate::numbers::grouped;
use crate::tools::yaml::scalar;

const PREAMBLE: &str = "\
# Traffic cannot tell everything. A learned variant whose callers always lose their state looks
# fixed, and a variant or an action that is not in the sample is not here. Check each variant
# against the service{ASSUMPTIONS}. Then:
#   sordino replay --config FILE --against URL --guard-metric NAME TRAFFIC
";

/// The config with its preamble, alone or inside Helm values.
pub fn document(
    drafts: &[Draft<'_>],
    feedback: &[Draft<'_>],
    left_out: &[&RecordedRoute],
    schema: Option<&Schema>,
    hints: &Hints,
) -> String {
    let requests = grouped(drafts.iter().map(|draft| draft.route.requests).sum());
    let mut yaml = beginning(hints);
    write_left_out(&mut yaml, left_out);
    write_feedback(&mut yaml, feedback, schema);
    write_routes(&mut yaml, drafts, schema);
    let config = yaml.text;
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
    // A description that came from this host probably came from the service's own port.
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

fn write_left_out(yaml: &mut Lines, left_out: &[&RecordedRoute]) {
    for route in left_out {
        let paths: Vec<_> = route.paths.iter().map(|path| scalar(path)).collect();
        let (paths, requests) = (one_or_list(&paths), grouped(route.requests));
        let text =
            format!("No route for {paths}: its {requests} requests do not look like decisions.");
        yaml.comment(0, &text);
    }
}

/// Writes each as a route that is commented out.
fn write_feedback(yaml: &mut Lines, feedback: &[Draft<'_>], schema: Option<&Schema>) {
    for draft in feedback {
        let advice = "which `replay` would send again. If it is not, add this to `routes`:";
        yaml.comment(0, &format!("This path looks like one for feedback, {advice}"));
        let mut route = Lines::default();
        route.line(0, &format!("{}:", scalar(&draft.name())), "");
        draft.write(&mut route, schema, true);
        for line in route.text.lines() {
            yaml.line(0, &format!("#   {line}"), "");
        }
    }
}

fn write_routes(yaml: &mut Lines, drafts: &[Draft<'_>], schema: Option<&Schema>) {
    if let [only] = drafts {
        yaml.line(0, "decision:", "");
        only.write(yaml, schema, false);
        return;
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
        draft.write(yaml, schema, true);
    }
}
