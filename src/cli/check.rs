//! `sordino check`

use clap::Args;

use super::arguments::ConfigFile;
use super::text::{inert, list, table};
use super::{Error, print};
use crate::config::{Config, Mode, closest};
use crate::policy::{Policy, Rule, Treatment};

/// Validate a config, and say when an unmodified guard would still warn
#[derive(Args)]
#[command(after_help = "Example:\n  sordino check --config sordino.yaml --variant thompson_v3")]
pub(super) struct Check {
    #[command(flatten)]
    config: ConfigFile,
    /// Exit with 1 unless this variant has a rule; repeatable
    #[arg(long = "variant", value_name = "NAME")]
    variants: Vec<String>,
}

impl Check {
    pub(super) fn run(self) -> Result<(), Error> {
        let config = self.config.with_environment().load()?;
        let rules = &config.judge.route.rules;
        let mut report =
            format!("{} is valid.\n\n{}\n", self.config.path.display(), overview(&config));

        let row = |rule: &Rule| {
            let (pattern, treatment) = (inert(&rule.pattern), rule.treatment);
            format!("{pattern}\t{}\t{treatment}\t{}", rule.policy, guard(rule))
        };
        let heading = "RULE\tPOLICY\tTREATMENT\tAN UNMODIFIED GUARD".to_owned();
        report += &table([heading].into_iter().chain(rules.iter().map(row)));
        for note in notes(&config) {
            report += &format!("\n{note}\n");
        }

        let mut unknown = Vec::new();
        for name in &self.variants {
            let rule = rules.find(Some(name));
            let (name, pattern) = (inert(name), inert(&rule.pattern));
            if rule.policy != Policy::Unknown {
                report += &format!("\n`{name}` falls under the rule `{pattern}`.\n");
                continue;
            }
            let meant = closest(&name, config.file.decision.variants.keys().map(String::as_str));
            let hint = meant.map(|meant| format!(" (did you mean `{meant}`?)")).unwrap_or_default();
            unknown.push(format!("`{name}`{hint}"));
        }
        print(report)?;
        match unknown.is_empty() {
            true => Ok(()),
            false => {
                Err(Error::Failed(format!("decision.variants has no rule for {}", list(unknown))))
            }
        }
    }
}

fn overview(config: &Config) -> String {
    let file = &config.file;
    let tracing = config.tracing.exporter.as_ref().map_or("off".into(), |exporter| {
        let host = exporter.endpoint.authority().map_or("", |host| host.as_str());
        format!("{} to {host}, sample ratio {}", file.tracing.protocol, file.tracing.sample_ratio)
    });
    table([
        format!("mode\t{}", file.mode),
        format!("proxy\t{} -> {}", config.server.listen, file.upstream.url),
        format!("paths\t{}", list(&file.decision.paths)),
        format!("actions\t{}", list(&file.decision.actions)),
        format!("tracing\t{tracing}"),
    ])
}

fn guard(rule: &Rule) -> &'static str {
    match (rule.treatment, rule.policy) {
        (Treatment::Fill, _) => "stays quiet, unless the body is signed or malformed",
        (Treatment::Reject, _) => "stays quiet: incomplete requests get 422",
        (Treatment::Strip, Policy::Fixed) => "still warns on every request",
        (Treatment::Annotate, Policy::Fixed) => {
            "still warns on every request that sends none, as all should"
        }
        _ => "still warns when a request lacks an action",
    }
}

fn notes(config: &Config) -> Vec<String> {
    let rules = || config.judge.route.rules.iter();
    let fills = |rule: &&Rule| rule.treatment == Treatment::Fill;
    let mut notes = Vec::new();
    if config.file.mode == Mode::Observe {
        notes.push(
            "The mode is observe: no request is changed, so the guard warns as it does today.\n\
             The table says what `mode: enforce` would do."
                .into(),
        );
    }
    if rules().any(|rule| matches!(rule.treatment, Treatment::Annotate | Treatment::Strip)) {
        notes.push(
            "Only fill and reject quiet an unmodified guard. For annotate and strip, have the service\n\
             skip its guard when the sordino-posteriors header is present."
                .into(),
        );
    }
    if rules().any(|rule| fills(&rule)) {
        let at_risk = rules().filter(fills).filter(|rule| rule.policy != Policy::Fixed);
        notes.push(format!(
            "Before you fill:\n\
             - A learned variant decides the same only if the prior equals the service's own fallback.\n  \
             Rules that fill and are not fixed: {}.\n\
             - The prior must pass the service's schema. `sordino replay --against URL` tests both.\n\
             - A service that stores requests for training should store sordino-missing with them,\n  \
             or it will take the prior for real state.",
            list(at_risk.map(|rule| inert(&rule.pattern)))
        ));
    }
    notes
}
