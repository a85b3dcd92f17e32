//! Adds the sidecar to a stream of Kubernetes manifests, as the chart's templates would.
//!
//! The app keeps its port. The port's *name* moves to sordino's number, and Kubernetes resolves a
//! name for each pod, so traffic shifts as the pods roll.

mod chart;
mod clashes;
mod companions;
mod earlier;
mod gke;
pub mod helm;
mod index;
mod meshes;
mod monitors;
mod neighbours;
mod network_policies;
mod object;
mod other_kinds;
mod outsiders;
mod patches;
mod pod;
mod pull_secrets;
mod remarks;
mod scrapes;
mod services;
mod side_effects;
mod sidecar;
mod stream;
mod tls;
mod workload;

use std::collections::HashSet;

use serde_json::{Value, json};

use super::yaml;
pub use chart::Chart;
use meshes::Namespaces;
use object::{Name, Names};
use patches::Patches;
use pull_secrets::Accounts;
use remarks::Remarks;
pub use sidecar::Installed;
use stream::Stream;
use workload::{Workload, Workloads, first_injected};

#[derive(Debug, Default)]
pub struct Options {
    /// The app's container; by default the one that declares the app's port.
    pub container: Option<String>,
    /// Every workload, if empty.
    pub workloads: Vec<String>,
    /// The name for an app's port that has none.
    pub port_name: Option<String>,
    /// Where the objects that name no namespace are applied.
    pub namespace: Option<String>,
    /// Only make the pods ready to gain or lose the sidecar.
    pub prepare: bool,
    pub allow_bypass: bool,
    /// Kubernetes has had a `sleep` hook since 1.30. Before, the app's image needs the program.
    pub lacks_sleep_hook: bool,
}

#[derive(Debug)]
pub struct Injected {
    pub text: String,
    pub warnings: Vec<String>,
}

/// Gives the manifests with the sidecar.
pub fn manifests(manifests: &str, chart: &Chart, options: &Options) -> Result<Injected, String> {
    let Edited { stream, warnings, .. } = edit(manifests, chart, options)?;
    Ok(Injected { text: stream.write(), warnings })
}

/// Gives a kustomize Component that makes the same changes.
pub fn component(manifests: &str, chart: &Chart, options: &Options) -> Result<Injected, String> {
    let (patches, warnings) = as_patches(manifests, chart, options)?;
    Ok(Injected { text: patches.component(), warnings })
}

/// Gives the `postRenderers` of a Flux HelmRelease.
pub fn flux(manifests: &str, chart: &Chart, options: &Options) -> Result<Injected, String> {
    let (patches, mut warnings) = as_patches(manifests, chart, options)?;
    if let (Some(release), Some(namespace)) = (patches.release(), &options.namespace)
        && !release.starts_with(&format!("{namespace}-"))
    {
        warnings.push(format!(
            "these patches are for a Helm release named `{release}`. If the HelmRelease has \
             `targetNamespace` and no `releaseName`, Flux names it `{namespace}-{release}`, and skips \
             them in silence: give `helm template` that name."
        ));
    }
    let (text, objects) = patches.post_renderers();
    Ok(Injected { text, warnings }.followed_by(&objects, "the HelmRelease"))
}

/// Gives only sordino's part of a pod, for a resource whose pods an operator makes.
pub fn pod(chart: &Chart, options: &Options) -> Result<Injected, String> {
    let name = options.workloads.first().cloned().unwrap_or_default();
    let metadata = json!({"name": name, "namespace": options.namespace});
    let workload = Workload::of(&json!({"kind": "the resource", "metadata": metadata}));
    let mut remarks = Remarks::default();
    let objects = companions::of(&workload, None, chart, &mut remarks)?;
    if !objects.is_empty() && name.is_empty() && chart.fullname_override.is_empty() {
        return Err("the values ask for objects beside the pod; name them with --workload".into());
    }
    let mut template = json!({});
    let fullname = sidecar::fullname(&name, chart);
    pod::add_the_sidecar(&mut template, &fullname, chart, &chart.ports.proxy_name)?;
    let secrets = sidecar::pull_secrets(chart);
    if !secrets.is_empty() {
        template["spec"]["imagePullSecrets"] = secrets.into_iter().collect();
    }
    let text = format!(
        "# Add these to the pod, and give the app a preStop delay of {} s.\n\
         # Once every pod has them, send callers to port {} in place of {}.\n{}",
        sidecar::app_delay(chart),
        chart.ports.proxy,
        chart.app_port,
        yaml::write(&template)
    );
    let injected = Injected { text, warnings: remarks.into_warnings(true)? };
    Ok(injected.followed_by(&objects, "the resource"))
}

impl Injected {
    fn followed_by(mut self, objects: &[Value], resource: &str) -> Self {
        for object in objects {
            self.text += &format!("---\n# Apply this beside {resource}.\n{}", yaml::write(object));
        }
        if !objects.is_empty() {
            let titles = Vec::from_iter(objects.iter().map(object::title)).join(", ");
            self.warnings.push(format!(
                "apply the documents after the first beside {resource}, in its pods' namespace: {titles}."
            ));
        }
        self
    }
}

struct Edited<'t> {
    stream: Stream<'t>,
    warnings: Vec<String>,
    /// The Services that select pods with the sidecar.
    services: Names,
}

fn as_patches(
    manifests: &str,
    chart: &Chart,
    options: &Options,
) -> Result<(Patches, Vec<String>), String> {
    let Edited { mut stream, warnings, services } = edit(manifests, chart, options)?;
    let is_relied_on = |it: &Value| object::is_service(it) && services.contains(&Name::of(it));
    let patches =
        Patches::between(Stream::read(manifests)?.objects(), stream.objects(), is_relied_on)?;
    Ok((patches, warnings))
}

fn edit<'t>(manifests: &'t str, chart: &Chart, options: &Options) -> Result<Edited<'t>, String> {
    let mut stream = Stream::read(manifests)?;
    let mut objects = stream.objects();
    let mut remarks = Remarks::default();
    if objects.iter().any(|object| helm::holds_values(object)) {
        return Err("the manifests have Helm's values for sordino, which --values would override \
                    in silence; drop --values, or set `postRenderer: false`"
            .into());
    }
    let (workloads, replaced) = edit_the_pods(&mut objects, chart, options, &mut remarks)?;
    refuse_missed_workloads(&workloads, chart, options)?;
    clashes::refuse_around_the_pods(&objects, &workloads, chart, &mut remarks);
    let gke = gke::Services::of(&objects);
    outsiders::refuse(&objects, &workloads, &gke, chart, &mut remarks);
    gke.warn_of_health_checks(&objects, &workloads, &mut remarks);
    for object in &mut objects {
        network_policies::admit_both_ports(object, &workloads, chart, &mut remarks);
    }

    let mut services = Names::new();
    let mut companions = Vec::new();
    if !options.prepare {
        services = move_the_traffic(&mut objects, &workloads, chart, &mut remarks)?;
        let namespace = options.namespace.as_deref();
        for workload in workloads.injected() {
            companions.extend(companions::of(workload, namespace, chart, &mut remarks)?);
        }
    }
    workloads.check_the_limit()?;
    companions::replace(&mut stream, companions, &replaced)?;
    let warnings = remarks.into_warnings(options.allow_bypass)?;
    Ok(Edited { stream, warnings, services })
}

/// Adds the sidecar to each workload that is chosen. It gives all workloads, and the names that an
/// earlier run may have given to the objects beside the chosen ones.
fn edit_the_pods(
    objects: &mut [&mut Value],
    chart: &Chart,
    options: &Options,
    remarks: &mut Remarks,
) -> Result<(Workloads, Names), String> {
    let accounts = Accounts::of(objects);
    let namespaces = Namespaces::of(objects);
    let chosen: HashSet<_> = options.workloads.iter().collect();
    let mut workloads = Vec::new();
    let mut replaced = Names::new();
    let mut kept = Names::new();
    for object in objects.iter_mut().filter(|object| workload::is_workload(object)) {
        let mut workload = Workload::of(object);
        let earlier_config_map = companions::config_map_of(object);
        if chosen.is_empty() || chosen.contains(&workload.meta.name) {
            pod::inject(object, &mut workload, &accounts, chart, options, remarks)
                .map_err(|problem| format!("{workload}: {problem}"))?;
        }
        if workload.is_injected() {
            let name = &workload.meta.name;
            replaced.insert(Name::beside(object, &sidecar::fullname(name, chart)));
            replaced.insert(Name::beside(object, &sidecar::usual_name(name)));
            replaced.extend(earlier_config_map);
            if chart.native_sidecar && !options.prepare {
                let namespace = workload.meta.namespace.as_deref().or(options.namespace.as_deref());
                let template = &object["spec"]["template"];
                namespaces.refuse_a_classic_proxy(template, &workload, namespace, remarks);
            }
        } else {
            // With `fullnameOverride`, this workload may share its objects with a chosen one.
            kept.extend(earlier_config_map);
        }
        workloads.push(workload);
    }
    Ok((Workloads::new(workloads), &replaced - &kept))
}

/// Points the Services at sordino, and checks what else refers to the app's port. It gives the
/// Services that select pods with the sidecar.
fn move_the_traffic(
    objects: &mut [&mut Value],
    workloads: &Workloads,
    chart: &Chart,
    remarks: &mut Remarks,
) -> Result<Names, String> {
    let services = services::lead_to_the_proxy(objects, workloads, chart, remarks);
    for object in objects {
        monitors::keep_on_the_app(object, &services, workloads, chart, remarks);
        other_kinds::refuse(object, workloads, &services, chart, remarks);
        side_effects::of_an_object(object, workloads, &services, chart, remarks);
    }
    services.check_the_limit()?;
    let mut names = Names::new();
    for service in services.all() {
        if service.behind.iter().any(|workload| workload.is_injected()) {
            names.insert(Name::new(service.meta.namespace.as_deref(), &service.meta.name));
        }
    }
    Ok(names)
}

fn refuse_missed_workloads(
    workloads: &Workloads,
    chart: &Chart,
    options: &Options,
) -> Result<(), String> {
    let is_missed = |name: &&String| first_injected(workloads.named(None, name)).is_none();
    let missed = options.workloads.iter().find(is_missed);
    if missed.is_none() && workloads.injected().next().is_some() {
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
    let found = workloads.all().iter().map(|it| format!("\n  {it} has {}", it.containers));
    Err(format!(
        "no Deployment, StatefulSet, DaemonSet or Rollout{named} has {wanted}{}\nFor pods that an \
         operator makes, use --emit pod.",
        found.collect::<String>()
    ))
}
