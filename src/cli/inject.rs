//! `sordino inject`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::Args;

use super::text::inert;
use super::{Error, print};
use crate::config::{Chart, text};
use crate::tools::inject::{Options, inject};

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
    /// The app's container [default: the one that declares the port in config.upstream.url]
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// Only this Deployment, StatefulSet, DaemonSet or Rollout; repeatable
    #[arg(long = "workload", value_name = "NAME")]
    workloads: Vec<String>,
    /// Add no sidecar, only what pods need one release before they gain it or as they lose it
    #[arg(long)]
    prepare: bool,
    /// The name to give the app's port if it has none
    #[arg(long, value_name = "NAME", value_parser = port_name)]
    port_name: Option<String>,
    /// Only warn where callers could go around sordino
    #[arg(long)]
    allow_bypass: bool,
    /// The cluster's version; before 1.30, the app's image needs a `sleep` program
    #[arg(long, value_name = "VERSION", default_value = "1.30", value_parser = minor_version)]
    kube_version: u32,
}

impl Inject {
    pub(super) fn run(self) -> Result<(), Error> {
        let chart = Chart::load(&self.values)?;
        if io::stdin().is_terminal() {
            return Err(Error::Usage("pipe the manifests into stdin".into()));
        }
        let bytes = text::read_from(io::stdin().lock(), MAX_MANIFESTS_MIB)
            .map_err(|error| Error::Usage(format!("stdin cannot be read: {error}")))?;
        let Some(chart) = chart else { return print(bytes) };
        if chart.native_sidecar && self.kube_version < 29 {
            return Err(Error::Usage("before Kubernetes 1.29, set `nativeSidecar: false`".into()));
        }
        let manifests = text::decode(&bytes).map_err(|line| {
            Error::Usage(format!("line {line} of the manifests {}", text::NOT_UTF8))
        })?;
        let options = Options {
            container: self.container,
            workloads: self.workloads,
            port_name: self.port_name,
            prepare: self.prepare,
            allow_bypass: self.allow_bypass,
            lacks_sleep_hook: self.kube_version < 30,
        };
        let injected = inject(&manifests, &chart, &options).map_err(|message| {
            Error::Usage(message.lines().map(inert).collect::<Vec<_>>().join("\n"))
        })?;
        for warning in chart.warnings.iter().chain(&injected.warnings) {
            let _ = writeln!(io::stderr(), "warning: {}", inert(warning));
        }
        print(injected.manifests)
    }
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
