//! Edits a workload's pod template.

use serde_json::{Value, json};

use super::chart::Chart;
use super::neighbours::Neighbour;
use super::object::{HANDLERS, entries, is_port, items, items_mut, list, map};
use super::pull_secrets::Accounts;
use super::remarks::Remarks;
use super::sidecar::{self, APP_PORT_NAME};
use super::workload::Workload;
use super::{Options, clashes, earlier, other_kinds, scrapes, side_effects, tls};
use crate::tools::yaml::text;

const DEFAULT_GRACE_SECONDS: u64 = 30;
/// What the grace period must leave, after the app's `preStop`, for both containers to stop.
const STOP_SECONDS: u64 = 10;
/// What the API server allows for all the annotations of an object.
const MAX_ANNOTATIONS_BYTES: usize = 256 << 10;

/// Adds the sidecar to a workload, and notes in `workload` what the other objects need to know. A
/// workload that does not have the app's container is left as it is.
pub fn inject(
    object: &mut Value,
    workload: &mut Workload,
    accounts: &Accounts,
    chart: &Chart,
    options: &Options,
    remarks: &mut Remarks,
) -> Result<(), String> {
    let Some(template) = object.pointer_mut("/spec/template") else { return Ok(()) };
    let is_app = |container: &Value| match &options.container {
        Some(name) => container["name"] == **name && name != sidecar::NAME,
        None => declares(container, chart.app_port) && container["name"] != sidecar::NAME,
    };
    if !items(template, "/spec/containers").iter().any(is_app) {
        return Ok(());
    }
    workload.ports_of_an_earlier_sidecar = earlier::remove_sidecar(template, chart);
    let pod = &mut template["spec"];
    clashes::refuse_in_containers(pod, chart)?;
    refuse_unfit_values(pod, chart)?;
    let uses_host_network = pod["hostNetwork"] == true;
    lengthen_the_grace_period(pod, chart);
    let native = items(pod, "/initContainers").iter().filter(|it| it["restartPolicy"] == "Always");
    let others = items(pod, "/containers").iter().filter(|it| !is_app(it)).chain(native);
    workload.neighbours = others.filter_map(|container| Neighbour::of(container, pod)).collect();

    let app = items_mut(pod, "/containers").iter_mut().find(|container| is_app(container));
    let app = app.ok_or("the app's port is one of an earlier sidecar's")?;
    let port_name = name_the_port(app, chart, options)?;
    workload.port_name = Some(port_name.clone());
    let probe = &app["readinessProbe"]["httpGet"];
    if probe["port"] == port_name || probe["port"] == chart.app_port {
        workload.readiness_path = text(&probe["path"]).map(Into::into);
    }
    if !delay_the_stop(app, chart, options)? {
        remarks.warn(format!(
            "{workload}: the app keeps its own preStop hook. Unless that takes {} s, requests fail \
             when a pod stops.",
            sidecar::app_delay(chart)
        ));
    }
    if options.prepare {
        return Ok(());
    }
    if uses_host_network {
        remarks.refuse(format!(
            "{workload} uses the host's network: have callers that dial port {} of a node dial {}.",
            chart.app_port, chart.ports.proxy
        ));
    }
    tls::refuse_at_the_app(app, &port_name, workload, chart, remarks);
    move_the_name(app, &port_name, chart, uses_host_network)?;
    side_effects::of_the_pod(pod, workload, chart, remarks);
    accounts.add_to(pod, workload, chart, remarks)?;
    other_kinds::refuse_annotations(template, workload, chart, remarks);
    add_the_sidecar(template, &sidecar::fullname(&workload.meta.name, chart), chart, "")?;
    scrapes::pin_the_port(object, &[workload], chart, remarks);
    Ok(())
}

fn declares(container: &Value, number: u16) -> bool {
    items(container, "/ports").iter().any(|port| is_port(port, number))
}

/// Refuses values that this pod cannot start with.
fn refuse_unfit_values(pod: &Value, chart: &Chart) -> Result<(), String> {
    let is_taken = |new: &&Value| items(pod, "/volumes").iter().any(|it| it["name"] == new["name"]);
    if let Some(taken) = chart.extra_volumes.iter().find(is_taken) {
        return Err(format!(
            "it has another volume {}; rename that of `extraVolumes`",
            taken["name"]
        ));
    }
    let context = &chart.security_context;
    if pod["securityContext"]["runAsUser"] == 0
        && context["runAsNonRoot"] == true
        && context["runAsUser"].is_null()
    {
        return Err("its pods run as root; set `securityContext.runAsUser: 65532`".into());
    }
    Ok(())
}

/// The app's `preStop` counts against the grace period. A short one grows by that much.
fn lengthen_the_grace_period(pod: &mut Value, chart: &Chart) {
    let grace = pod["terminationGracePeriodSeconds"].as_u64().unwrap_or(DEFAULT_GRACE_SECONDS);
    let delay = sidecar::app_delay(chart);
    if grace < delay + STOP_SECONDS {
        pod["terminationGracePeriodSeconds"] = (delay + grace.max(STOP_SECONDS)).into();
    }
}

/// Gives the name of the app's port. The port is declared and named first, if it has to be.
fn name_the_port(app: &mut Value, chart: &Chart, options: &Options) -> Result<String, String> {
    let ports = list(app, "ports")?;
    let position = match ports.iter().position(|port| is_port(port, chart.app_port)) {
        Some(position) => position,
        None => {
            ports.push(json!({"containerPort": chart.app_port}));
            ports.len() - 1
        }
    };
    if let Some(name) = text(&ports[position]["name"])
        && !name.is_empty()
    {
        return Ok(name.into());
    }
    let Some(name) = &options.port_name else {
        return Err(format!(
            "port {} has no name, and traffic moves to sordino by the name. A Service that \
             targets a name drops the pods that lack it, so take two releases: the first with \
             `--prepare --port-name http`, and the next with `--port-name http`.",
            chart.app_port
        ));
    };
    if ports.iter().any(|port| port["name"] == *name) {
        return Err(format!("another port is named `{name}`"));
    }
    ports[position]["name"] = name.as_str().into();
    Ok(name.clone())
}

/// Gives the app a `preStop` hook that sleeps long enough. It gives false if the app has a hook of
/// its own that does something else, because the length of that cannot be known.
fn delay_the_stop(app: &mut Value, chart: &Chart, options: &Options) -> Result<bool, String> {
    let hook = &mut map(app, "lifecycle")?["preStop"];
    let Some(seconds) = seconds_slept(hook) else { return Ok(false) };
    if seconds < sidecar::app_delay(chart) {
        *hook = sidecar::app_pre_stop(chart, options.lacks_sleep_hook);
    }
    Ok(true)
}

fn seconds_slept(hook: &Value) -> Option<u64> {
    if hook.is_null() {
        return Some(0);
    }
    match items(hook, "/exec/command") {
        [program, seconds] if program == "sleep" => seconds.as_str()?.parse().ok(),
        _ => hook["sleep"]["seconds"].as_u64(),
    }
}

/// Gives the name of the app's port to sordino's number. The app's probes keep their port.
///
/// The app's container declares the name, because a Service cannot name a native sidecar's port
/// before Kubernetes 1.33. A host port moves with the name, unless the pod has the host's network.
fn move_the_name(
    app: &mut Value,
    name: &str,
    chart: &Chart,
    uses_host_network: bool,
) -> Result<(), String> {
    for handler in HANDLERS {
        for action in ["httpGet", "tcpSocket"] {
            let port = app.pointer_mut(&format!("{handler}/{action}/port"));
            if let Some(port) = port.filter(|port| **port == *name) {
                *port = chart.app_port.into();
            }
        }
    }
    let ports = list(app, "ports")?;
    let named = ports.iter_mut().find(|port| is_port(port, chart.app_port)).expect("it is named");
    let mut own = if uses_host_network && named.get("hostPort").is_some() {
        std::mem::replace(named, json!({"name": name}))
    } else {
        json!({"name": null, "containerPort": chart.app_port})
    };
    own["name"] = APP_PORT_NAME.into();
    named["containerPort"] = chart.ports.proxy.into();
    ports.push(own);
    Ok(())
}

/// The sidecar goes last, because tools take the first container for the app, and a mesh's sidecar
/// has to start earlier. With a `proxy_name`, the sidecar declares the proxy's port itself.
pub fn add_the_sidecar(
    template: &mut Value,
    fullname: &str,
    chart: &Chart,
    proxy_name: &str,
) -> Result<(), String> {
    let annotations = map(map(template, "metadata")?, "annotations")?;
    for (key, annotation) in sidecar::annotations(fullname, chart) {
        annotations[key] = annotation;
    }
    let mut size = 0;
    for (key, value) in entries(annotations) {
        size += key.len() + value.as_str().unwrap_or_default().len();
    }
    if size > MAX_ANNOTATIONS_BYTES {
        return Err(format!(
            "with the config, the pod's annotations have {} KiB, and the API server takes 256; set \
             `liveReload: true`, which puts it in a ConfigMap",
            size.div_ceil(1024)
        ));
    }
    let pod = map(template, "spec")?;
    let containers = if chart.native_sidecar { "initContainers" } else { "containers" };
    list(pod, containers)?.push(sidecar::container(fullname, chart, proxy_name));
    list(pod, "volumes")?.extend(sidecar::volumes(fullname, chart));
    Ok(())
}
