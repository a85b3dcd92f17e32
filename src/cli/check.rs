//! `sordino check`

use clap::Args;
use indexmap::IndexSet;

use super::arguments::{ConfigFile, OpenApi};
use super::text::{inert, list, table};
use super::{Error, print};
use crate::config::file::Tracing;
use crate::config::{Config, Mode, closest};
use crate::decision::codec::Shape;
use crate::decision::policy::{FieldRules, Policy, Rule, Treatment};
use crate::decision::route::{DecisionField, Route};
use crate::tools::openapi::Agreement;

/// Validate a config, and say which requests would still make the service warn
///
/// With --openapi, it exits with 1 if the service would refuse an edited body, if their actions
/// differ, or if the description does not say what a route's requests are.
#[derive(Args)]
#[command(after_help = "Example:\n  sordino check --config sordino.yaml --variant thompson_v3")]
pub struct Check {
    #[command(flatten)]
    config: ConfigFile,
    /// Exit with 1 unless this variant has a rule; repeatable
    #[arg(long = "variant", value_name = "NAME")]
    variants: Vec<String>,
    #[command(flatten)]
    openapi: OpenApi,
}

impl Check {
    pub fn run(self) -> Result<(), Error> {
        let config = self.config.with_environment().load()?;
        let (routes, warnings) = (&config.judge.routes, config.warnings());
        let validity = if warnings.is_empty() { "valid" } else { "valid, but see the warnings" };
        let mut report = format!("{} is {validity}.\n\n", self.config.path.display());
        for warning in &warnings {
            report += &format!("warning: {}\n\n", inert(warning));
        }
        report += &overview(&config);
        if routes.is_empty() {
            report += "\nThere is no route, so sordino only forwards.\n";
        }
        for route in routes {
            report += &describe(route, warnings.is_empty());
        }
        for note in notes(&config) {
            report += &format!("\n{note}\n");
        }

        let mut unknown = Vec::new();
        for name in &self.variants {
            match rules_of(name, routes) {
                Some(sentences) => report += &sentences,
                None => unknown.push(with_a_hint(name, &config)),
            }
        }
        let mut findings = Vec::new();
        if !unknown.is_empty() {
            findings.push(format!("decision.variants has no rule for {}", list(unknown)));
        }
        if let Some(description) = self.openapi.load()? {
            let Agreement { disagreements, unchecked } = Agreement::of(&config, &description);
            if disagreements.is_empty() {
                report += "\nThe service's description agrees with the config.\n";
            } else {
                let lines = indented(&disagreements);
                findings.push(format!("the service's description disagrees:{lines}"));
            }
            if !unchecked.is_empty() {
                report += &format!("\nNot checked against it:{}\n", indented(&unchecked));
            }
        }
        print(report)?;
        if findings.is_empty() { Ok(()) } else { Err(Error::Failed(findings.join("\n"))) }
    }
}

/// Says which rule a variant falls under, on each route that has one for it.
fn rules_of(variant: &str, routes: &[Route]) -> Option<String> {
    let mut text = String::new();
    for route in routes {
        let rule = route.rules.find(Some(variant));
        if rule.policy == Policy::Unknown {
            continue;
        }
        text += &format!("\n`{}` falls under the rule `{}`", inert(variant), inert(&rule.pattern));
        if let Some(name) = &route.name {
            text += &format!(" of the route `{name}`");
        }
        text += ".\n";
    }
    if text.is_empty() { None } else { Some(text) }
}

/// Names a variant that has no rule, and the rule that was probably meant.
fn with_a_hint(variant: &str, config: &Config) -> String {
    let variant = inert(variant);
    let rules = config.judge.routes.iter().flat_map(|route| route.rules.iter());
    match closest(&variant, rules.map(|rule| rule.pattern.as_str())) {
        Some(meant) => format!("`{variant}` (did you mean `{meant}`?)"),
        None => format!("`{variant}`"),
    }
}

fn indented(lines: &IndexSet<String>) -> String {
    lines.iter().map(|line| format!("\n  {}", inert(line))).collect()
}

fn overview(config: &Config) -> String {
    let file = &config.file;
    let tracing = match &config.tracing.exporter {
        Some(exporter) => {
            let host = exporter.endpoint.authority().map_or("", |host| host.as_str());
            let Tracing { protocol, sample_ratio, .. } = &file.tracing;
            format!("{protocol} to {host}, sample ratio {sample_ratio}")
        }
        None => "off".into(),
    };
    let share = if file.mode != Mode::Observe && file.enforce_share < 1.0 {
        format!(", in a share of {} of the pods; the rest observe", file.enforce_share)
    } else {
        String::new()
    };
    table([
        format!("mode\t{}{share}", file.mode),
        format!("proxy\t{} -> {}", config.server.listen, file.upstream.url),
        format!("tracing\t{tracing}"),
    ])
}

/// `is_sound` is false if the config has a warning. The table then does not promise a quiet guard.
fn describe(route: &Route, is_sound: bool) -> String {
    let mut rules = vec!["RULE\tPOLICY\tTREATMENT\tAN UNMODIFIED GUARD".to_owned()];
    for rule in route.rules.iter() {
        rules.push(describe_rule(route, rule, is_sound));
    }
    format!("\n{}\n{}", table(facts(route)), table(rules))
}

fn facts(route: &Route) -> Vec<String> {
    let mut paths = list(&route.paths);
    if route.methods != [http::Method::POST] {
        paths += &format!(" ({})", list(&route.methods));
    }
    let usual = actions(route, route.rules.find(None));
    let form = route.codec.form();
    let actions = if matches!(form.shape, Shape::Inline(_)) {
        "each request's own items".into()
    } else if form.has_own_actions() {
        format!("each request's own candidates, or else {usual}")
    } else {
        usual
    };
    let mut facts = vec![
        format!("route\t{}", route.name.as_deref().unwrap_or("decision")),
        format!("paths\t{paths}"),
        format!("reads\t{}", route.reads()),
        format!("actions\t{actions}"),
    ];
    let checks = &route.rules.checks.keys;
    if !checks.is_empty() {
        facts.push(format!("checks\t{}", list(checks.iter().map(|check| inert(&check.key)))));
    }
    match &route.decision {
        Some(DecisionField::Header(name)) => {
            facts.push(format!("decision\tthe answer's header {name}"))
        }
        Some(DecisionField::Body(path)) => {
            facts.push(format!("decision\t{} in the answer", inert(&path.dotted())));
        }
        None => {}
    }
    facts
}

fn describe_rule(route: &Route, rule: &Rule, is_sound: bool) -> String {
    let guard = if rule.only_observes {
        "warns as it does today: this rule only observes"
    } else if !judges_posteriors(route) {
        "has no posteriors to warn of"
    } else if !is_sound && matches!(rule.treatment, Treatment::Fill | Treatment::Reject) {
        "may still warn; see the warnings"
    } else {
        guard(rule)
    };
    let mut row = format!("{}\t{}\t{}\t{guard}", inert(&rule.pattern), rule.policy, rule.treatment);
    let own = actions(route, rule);
    if own != actions(route, route.rules.find(None)) {
        row += &format!("; its actions are {own}");
    }
    let FieldRules { edits, required, .. } = &rule.fields;
    for (verb, set, condition) in [
        ("sets", edits.set, " if absent"),
        ("drops", edits.dropped, ""),
        ("requires", *required, ""),
    ] {
        if !set.is_empty() {
            let names = list(rule.fields.names_of(set).map(|name| inert(name)));
            row += &format!("; it {verb} {names}{condition}");
        }
    }
    row
}

fn actions(route: &Route, rule: &Rule) -> String {
    list(rule.required.indices().iter().map(|&index| route.rules.actions.name(index)))
}

fn judges_posteriors(route: &Route) -> bool {
    !matches!(route.codec.form().shape, Shape::None)
}

/// What the guard of an unmodified service does with the requests of a rule.
fn guard(rule: &Rule) -> &'static str {
    match (rule.treatment, rule.policy) {
        (Treatment::Fill, _) => "stays quiet, unless the body is signed or malformed",
        (Treatment::Reject, _) => "stays quiet: incomplete requests are refused",
        (Treatment::Strip, Policy::Fixed) => "still warns on every request",
        (Treatment::Annotate, Policy::Fixed) => {
            "still warns on every request that sends none, as all should"
        }
        _ => "still warns when a request lacks an action",
    }
}

fn notes(config: &Config) -> Vec<String> {
    let routes = config.judge.routes.iter().filter(|route| judges_posteriors(route));
    let rules: Vec<_> = routes.flat_map(|route| route.rules.iter()).collect();
    let mut notes = Vec::new();
    if config.file.mode == Mode::Observe {
        notes.push(
            "The mode is observe: no request is changed, so the guard warns as it does today.\n\
             The table says what `mode: enforce` would do."
                .into(),
        );
    }
    let verifies_failures_only = |route: &Route| {
        route.decision.is_none() && route.rules.iter().any(|rule| rule.verifies && rule.edits())
    };
    if config.judge.routes.iter().any(verifies_failures_only) {
        notes.push(
            "On a route with no fields.decision, `mode: verify` compares only how often requests fail.\n\
             Set that key to have it compare the service's decisions too."
                .into(),
        );
    }
    if rules.iter().any(|rule| matches!(rule.treatment, Treatment::Annotate | Treatment::Strip)) {
        notes.push(
            "Only fill and reject quiet an unmodified guard. For annotate and strip, have the service\n\
             skip its guard when the sordino-posteriors header is present."
                .into(),
        );
    }
    let filling: Vec<_> = rules.iter().filter(|rule| rule.treatment == Treatment::Fill).collect();
    if !filling.is_empty() {
        let at_risk = filling.iter().filter(|rule| rule.policy != Policy::Fixed);
        notes.push(format!(
            "Before you fill:\n\
             - A learned variant decides the same only if the prior equals the service's own fallback.\n  \
             Rules that fill and are not fixed: {}.\n\
             - The prior must pass the service's schema. `sordino replay --against URL` tests both.\n\
             - A service that stores requests for training should store sordino-missing with them,\n  \
             or it will take the prior for real state.",
            list(at_risk.map(|rule| inert(&rule.pattern)).collect::<IndexSet<_>>())
        ));
    }
    notes
}
