//! Adds the sidecar to a stream of Kubernetes manifests, as the chart's templates would.
//!
//! The app keeps its port. The port's *name* moves to sordino's number, and Kubernetes resolves a
//! name for each pod, so traffic shifts as the pods roll.

mod companions;
mod monitors;
mod network_policies;
mod object;
#[cfg(any(test, feature = "fuzzing"))]
pub mod oracle;
mod pod;
mod services;
mod sidecar;
mod stream;
mod workload;
mod yaml;

use crate::config::Chart;
use stream::Stream;
use workload::Workload;

#[derive(Debug, Default)]
pub struct Options {
    /// The app's container; by default the one that declares the app's port.
    pub container: Option<String>,
    /// Every workload, if empty.
    pub workloads: Vec<String>,
    /// The name for an app's port that has none.
    pub port_name: Option<String>,
    /// Only make the pods ready to gain or lose the sidecar.
    pub prepare: bool,
    pub allow_bypass: bool,
    /// Kubernetes has had a `sleep` hook since 1.30. Before, the app's image needs the program.
    pub lacks_sleep_hook: bool,
}

#[derive(Debug)]
pub struct Injected {
    pub manifests: String,
    pub warnings: Vec<String>,
}

/// What the user has to know, and what to do about it.
#[derive(Default)]
struct Remarks {
    warnings: Vec<String>,
    /// Ways in which callers would reach the app without passing sordino.
    bypasses: Vec<String>,
}

pub fn inject(manifests: &str, chart: &Chart, options: &Options) -> Result<Injected, String> {
    let mut stream = Stream::read(manifests)?;
    let mut remarks = Remarks::default();
    let mut workloads = Vec::new();
    for object in stream.objects().filter(|object| workload::is_workload(object)) {
        let mut workload = Workload::of(object);
        if options.workloads.is_empty() || options.workloads.contains(&workload.name) {
            workload.port_name = pod::inject(object, &workload, chart, options, &mut remarks)
                .map_err(|problem| format!("{workload}: {problem}"))?;
        }
        workloads.push(workload);
    }
    refuse_missed_workloads(&workloads, chart, options)?;

    for object in stream.objects() {
        network_policies::admit_both_ports(object, &workloads, chart);
    }
    if !options.prepare {
        services::lead_to_the_proxy(stream.objects(), &workloads, chart, &mut remarks);
        let services = stream.objects().filter(|it| object::is(it, "", "Service"));
        let services: Vec<_> = services.map(|service| service.clone()).collect();
        for object in stream.objects() {
            monitors::keep_on_the_app(object, &services, &workloads, chart, &mut remarks);
        }
        companions::of(&workloads, chart)?.into_iter().for_each(|object| stream.put(object));
    }

    if !options.allow_bypass && !remarks.bypasses.is_empty() {
        // Helm shows a post-renderer's messages only when it fails.
        return Err(format!(
            "callers could go around sordino:\n  {}\nIf that is taken care of, pass --allow-bypass.",
            remarks.bypasses.join("\n  ")
        ));
    }
    remarks.warnings.append(&mut remarks.bypasses);
    Ok(Injected { manifests: stream.write(), warnings: remarks.warnings })
}

fn refuse_missed_workloads(
    workloads: &[Workload],
    chart: &Chart,
    options: &Options,
) -> Result<(), String> {
    let injected = || workloads.iter().filter(|workload| workload.port_name.is_some());
    let missed = options.workloads.iter().find(|name| !injected().any(|it| it.name == **name));
    if missed.is_none() && injected().next().is_some() {
        return Ok(());
    }
    let named = missed.map(|name| format!(" named `{name}`")).unwrap_or_default();
    let wanted = match &options.container {
        Some(name) => format!("a container `{name}`"),
        None => format!(
            "a container that declares port {}, the one in config.upstream.url; correct that, or \
             pass --container",
            chart.app_port
        ),
    };
    let found = workloads.iter().map(|it| format!("\n  {it} has {}", it.containers));
    Err(format!(
        "no Deployment, StatefulSet, DaemonSet or Rollout{named} has {wanted}{}",
        found.collect::<String>()
    ))
}
