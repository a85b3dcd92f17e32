//! `sordino inject`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::text::inert;
use super::{Error, print};
use crate::config::{Chart, text};
use crate::tools::inject::{self, Options};

const MAX_MANIFESTS_MIB: u64 = 64;

/// Add the sidecar to Kubernetes manifests, from stdin to stdout
///
/// The app keeps its port. sordino listens on ports.proxy and takes over the name of the app's
/// port, so a Service reaches old pods directly and new pods through sordino.
#[derive(Args)]
#[command(
    after_help = "Example:\n  kubectl kustomize . | sordino inject --values sordino.yaml | kubectl apply --filename -"
)]
pub(super) struct Inject {
    /// The chart's values, bare or under `sordino:`
    #[arg(short = 'f', long, value_name = "FILE")]
    values: PathBuf,
    /// What to write
    #[arg(long, value_enum, value_name = "FORM", default_value_t = Form::Manifests)]
    emit: Form,
    /// Where objects that name no namespace are applied; it keeps alerts and dashboards apart
    #[arg(short, long, value_name = "NAME", env = "HELM_NAMESPACE", hide_env_values = true, value_parser = namespace)]
    namespace: Option<String>,
    /// The app's container [default: the one that declares the port in config.upstream.url]
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// Only this Deployment, StatefulSet, DaemonSet or Rollout; repeatable. With --emit pod, it names sordino's objects
    #[arg(long = "workload", value_name = "NAME")]
    workloads: Vec<String>,
    /// Add no sidecar, only what pods need one release before they gain it or as they lose it
    #[arg(long)]
    prepare: bool,
    /// The name to give the app's port if it has none
    #[arg(long, value_name = "NAME", value_parser = port_name)]
    port_name: Option<String>,
    /// Only warn where callers could fail, or go around sordino
    #[arg(long)]
    allow_bypass: bool,
    /// The cluster's version; before 1.30, the app's image needs a `sleep` program
    #[arg(long, value_name = "VERSION", default_value = "1.30", value_parser = minor_version)]
    kube_version: u32,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Form {
    /// The manifests, with the sidecar
    Manifests,
    /// A kustomize Component that makes the same changes
    Kustomize,
    /// Those patches as a HelmRelease's postRenderers, and the objects to apply beside it
    Flux,
    /// The container, the volumes and the annotation alone; it reads no manifests
    Pod,
}

impl Inject {
    pub(super) fn run(self) -> Result<(), Error> {
        let usage = |message: &str| Err(Error::Usage(message.into()));
        let chart = match Chart::load(&self.values)? {
            None if self.emit == Form::Manifests => return print(read_stdin()?),
            None => return usage("the values have `enabled: false`, so there is nothing to emit"),
            Some(chart) if chart.native_sidecar && self.kube_version < 29 => {
                return usage("before Kubernetes 1.29, set `nativeSidecar: false`");
            }
            Some(chart) => chart,
        };
        let options = Options {
            container: self.container,
            workloads: self.workloads,
            port_name: self.port_name,
            namespace: self.namespace.filter(|name| !name.is_empty()),
            prepare: self.prepare,
            allow_bypass: self.allow_bypass,
            lacks_sleep_hook: self.kube_version < 30,
        };
        let injected = match self.emit {
            Form::Manifests => inject::manifests(&read_manifests()?, &chart, &options),
            Form::Kustomize => inject::component(&read_manifests()?, &chart, &options),
            Form::Flux => inject::flux(&read_manifests()?, &chart, &options),
            Form::Pod if self.prepare => {
                return usage("--prepare needs manifests, and --emit pod reads none");
            }
            Form::Pod => inject::pod(&chart, &options),
        };
        let injected = injected.map_err(|message| {
            Error::Usage(message.lines().map(inert).collect::<Vec<_>>().join("\n"))
        })?;
        for warning in chart.warnings.iter().chain(&injected.warnings) {
            let _ = writeln!(io::stderr(), "warning: {}", inert(warning));
        }
        print(injected.text)
    }
}

fn read_stdin() -> Result<Vec<u8>, Error> {
    if io::stdin().is_terminal() {
        return Err(Error::Usage("pipe the manifests into stdin".into()));
    }
    text::read_from(io::stdin().lock(), MAX_MANIFESTS_MIB)
        .map_err(|error| Error::Usage(format!("stdin cannot be read: {error}")))
}

fn read_manifests() -> Result<String, Error> {
    let not_text = |line| Error::Usage(format!("line {line} of the manifests {}", text::NOT_UTF8));
    text::decode(&read_stdin()?).map_err(not_text)
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_valid =
        text.len() <= 63 && text.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    is_valid.then(|| text.into()).ok_or("write at most 63 lower-case letters, digits and dashes")
}

fn port_name(text: &str) -> Result<String, &'static str> {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    let is_valid = text.len() <= 15
        && text.split('-').all(is_word)
        && text.contains(|c: char| c.is_ascii_lowercase());
    is_valid.then(|| text.into()).ok_or("write at most 15 lower-case letters, digits and dashes")
}

fn minor_version(text: &str) -> Result<u32, &'static str> {
    let minor = text.trim_start_matches('v').strip_prefix("1.").and_then(|it| it.split('.').next());
    minor.and_then(|minor| minor.parse().ok()).ok_or("write it as 1.31 or v1.31.4")
}
