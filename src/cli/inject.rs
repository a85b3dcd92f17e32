//! `sordino inject`

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use clap::{Args, ValueEnum};

use super::text::inert;
use super::{Error, print};
use crate::config::text;
use crate::tools::inject::{self, Chart, Injected, Options, helm};

const MAX_MANIFESTS_MIB: u64 = 64;

/// Add the sidecar to Kubernetes manifests, from stdin to stdout
///
/// The app keeps its port. sordino listens on ports.proxy and takes over the name of the app's
/// port, so a Service reaches old pods directly and new pods through sordino.
#[derive(Args)]
#[command(
    after_help = "Example:\n  kubectl kustomize . | sordino inject --values sordino.yaml | kubectl apply --filename -"
)]
pub struct Inject {
    /// The chart's values, bare or under `sordino:` [default: those that Helm renders with `postRenderer: true`]
    #[arg(short = 'f', long, value_name = "FILE")]
    values: Option<PathBuf>,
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
    /// Add only the preStop delay. Use this for the release before you add the sidecar, and for
    /// the one that removes it
    #[arg(long)]
    prepare: bool,
    /// The name to give the app's port if it has none
    #[arg(long, value_name = "NAME", value_parser = port_name)]
    port_name: Option<String>,
    /// Warn, instead of refusing, where callers could fail or bypass sordino
    #[arg(long)]
    allow_bypass: bool,
    /// The cluster's version; before 1.30, the app's image needs a `sleep` program [default: Helm's, or 1.30]
    #[arg(long, value_name = "VERSION", value_parser = minor_version)]
    kube_version: Option<u32>,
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
    pub fn run(self) -> Result<(), Error> {
        let injected = match &self.values {
            Some(path) => match Chart::load(path)? {
                Some(chart) => self.with_a_file_of_values(&chart)?,
                None if self.emit == Form::Manifests => return print(read_stdin()?),
                None => {
                    return Err(usage(
                        "the values have `enabled: false`, so there is nothing to emit",
                    ));
                }
            },
            None if self.emit == Form::Manifests => self.with_helms_values()?,
            None => return Err(usage("--emit needs --values")),
        };
        for warning in &injected.warnings {
            let _ = writeln!(io::stderr(), "warning: {}", inert(warning));
        }
        print(injected.text)
    }

    fn with_a_file_of_values(&self, chart: &Chart) -> Result<Injected, Error> {
        let options = self.options(chart, self.namespace.clone(), self.kube_version)?;
        let injected = match self.emit {
            Form::Manifests => inject::manifests(&read_manifests()?, chart, &options),
            Form::Kustomize => inject::component(&read_manifests()?, chart, &options),
            Form::Flux => inject::flux(&read_manifests()?, chart, &options),
            Form::Pod if options.prepare => {
                return Err(usage("--prepare needs manifests, and --emit pod reads none"));
            }
            Form::Pod => inject::pod(chart, &options),
        };
        let Injected { text, warnings } = injected.map_err(|message| usage(&message))?;
        Ok(Injected { text, warnings: [chart.warnings.clone(), warnings].concat() })
    }

    fn with_helms_values(&self) -> Result<Injected, Error> {
        let (text, releases) = helm::take_values(&read_manifests()?).map_err(|it| usage(&it))?;
        let mut all = Injected { text, warnings: Vec::new() };
        for helm::Release { chart, namespace, kube_version } in releases {
            let kube_version = self.kube_version.or(minor_version(&kube_version).ok());
            let options = self.options(&chart, namespace, kube_version)?;
            let next = inject::manifests(&all.text, &chart, &options).map_err(|it| usage(&it))?;
            all.text = next.text;
            all.warnings.extend(chart.warnings.into_iter().chain(next.warnings));
        }
        Ok(all)
    }

    /// A flag wins over the value that stands for it.
    fn options(
        &self,
        chart: &Chart,
        namespace: Option<String>,
        kube_version: Option<u32>,
    ) -> Result<Options, Error> {
        let kube_version = kube_version.unwrap_or(30);
        if chart.native_sidecar && kube_version < 29 {
            return Err(usage("before Kubernetes 1.29, set `nativeSidecar: false`"));
        }
        let values = &chart.inject;
        let if_set = |value: &String| Some(value.clone()).filter(|value| !value.is_empty());
        let workloads = if self.workloads.is_empty() { &values.workloads } else { &self.workloads };
        Ok(Options {
            container: self.container.clone().or(if_set(&values.container)),
            workloads: workloads.clone(),
            port_name: self.port_name.clone().or(if_set(&values.port_name)),
            namespace: namespace.filter(|name| !name.is_empty()),
            prepare: self.prepare || values.prepare,
            allow_bypass: self.allow_bypass || values.allow_bypass,
            lacks_sleep_hook: kube_version < 30,
        })
    }
}

/// The message may quote the manifests, so whatever a terminal would act on is escaped.
fn usage(message: &str) -> Error {
    Error::Usage(message.lines().map(inert).collect::<Vec<_>>().join("\n"))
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
    if !is_valid {
        return Err("write at most 63 lower-case letters, digits and dashes");
    }
    Ok(text.into())
}

fn port_name(text: &str) -> Result<String, &'static str> {
    let is_word = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit())
    };
    let is_valid = text.len() <= 15
        && text.split('-').all(is_word)
        && text.contains(|c: char| c.is_ascii_lowercase());
    if !is_valid {
        return Err("write at most 15 lower-case letters, digits and dashes");
    }
    Ok(text.into())
}

fn minor_version(text: &str) -> Result<u32, &'static str> {
    let minor = text.trim_start_matches('v').strip_prefix("1.").and_then(|it| it.split('.').next());
    minor.and_then(|minor| minor.parse().ok()).ok_or("write it as 1.31 or v1.31.4")
}
