//! Edits a workload's pod template.

use serde_json::{Value, json};

use super::chart::Chart;
use super::neighbours::Neighbour;
use super::object::{CONTAINER_LISTS, HANDLERS, is_port, items, items_mut, list, map};
use super::pull_secrets::Accounts;
use super::remarks::Remarks;
use super::workload::Workload;
use super::{Options, clashes, other_kinds, scrapes, side_effects, sidecar, tls};

/// What the app's own port is called once sordino has its name.
pub const APP_PORT_NAME: &str = "sordino-app";
const DEFAULT_GRACE_SECONDS: u64 = 30;
/// What the grace period must leave, after the app's `preStop`, for both containers to stop.
const STOP_SECONDS: u64 = 10;
/// What the API server allows for all the annotations of an object.
const MAX_ANNOTATIONS_BYTES: usize = 256 << 10;

/// Leaves a workload that has no such container as it is. For any other, it sets `port_name`.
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
    let earlier = remove_earlier_sidecar(template, chart);
    let earlier_ports = [sidecar::proxy_port(&earlier), sidecar::admin_port(&earlier)];
    workload.ports_of_an_earlier_sidecar = earlier_ports.into_iter().flatten().collect();
    let pod = &mut template["spec"];
    clashes::refuse_in_containers(pod, chart)?;
    refuse_misfits(pod, chart)?;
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
        workload.readiness_path = crate::tools::yaml::text(&probe["path"]).map(Into::into);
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

/// Undoes an earlier injection, which may have had other values. Gives its container, or null.
fn remove_earlier_sidecar(template: &mut Value, chart: &Chart) -> Value {
    if let Some(Value::Object(annotations)) = template.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| !sidecar::is_own_annotation(key));
    }
    let pod = &mut template["spec"];
    let mut earlier = None;
    for key in CONTAINER_LISTS {
        if let Some(Value::Array(containers)) = pod.get_mut(key) {
            let mut old = containers.extract_if(.., |container| container["name"] == sidecar::NAME);
            earlier = old.next().or(earlier);
        }
    }
    let earlier = earlier.unwrap_or_default();
    let proxy_port = sidecar::proxy_port(&earlier);
    let mounts = |container: &Value, volume: &Value| {
        items(container, "/volumeMounts").iter().any(|mount| mount["name"] == volume["name"])
    };
    let is_the_pods = |volume: &Value| {
        CONTAINER_LISTS.iter().flat_map(|key| items(&pod[key], "")).any(|it| mounts(it, volume))
    };
    let replaced = chart.extra_volumes.iter().filter(|it| mounts(&earlier, it) && !is_the_pods(it));
    let replaced: Vec<_> = replaced.map(|volume| &volume["name"]).collect();
    if let Some(Value::Array(volumes)) = pod.get_mut("volumes") {
        let is_own = |name: &Value| sidecar::VOLUMES.iter().any(|own| name == own);
        volumes.retain(|it| {
            !is_own(&it["name"])
                && !replaced.contains(&&it["name"])
                && !chart.extra_volumes.contains(it)
        });
    }
    for container in items_mut(pod, "/containers") {
        let Some(Value::Array(ports)) = container.get_mut("ports") else { continue };
        let named = ports.iter().position(|port| proxy_port.is_some_and(|it| is_port(port, it)));
        let own = ports.iter().position(|port| port["name"] == APP_PORT_NAME);
        if let (Some(named), Some(own)) = (named, own)
            && named != own
        {
            // The name goes back to the app's own port.
            if ports[own].get("hostPort").is_some() {
                let name = ports[named]["name"].take();
                ports[named] = ports[own].clone();
                ports[named]["name"] = name;
            } else {
                ports[named]["containerPort"] = ports[own]["containerPort"].clone();
            }
            ports.remove(own);
        }
    }
    earlier
}

/// Refuses values that this pod cannot start with.
fn refuse_misfits(pod: &Value, chart: &Chart) -> Result<(), String> {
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

fn name_the_port(app: &mut Value, chart: &Chart, options: &Options) -> Result<String, String> {
    let ports = list(app, "ports")?;
    if !ports.iter().any(|port| is_port(port, chart.app_port)) {
        ports.push(json!({"containerPort": chart.app_port}));
    }
    let taken = |name: &&String| ports.iter().any(|port| port["name"] == **name);
    let clash = options.port_name.as_ref().filter(taken);
    let port = ports.iter_mut().find(|port| is_port(port, chart.app_port)).expect("it was added");
    match (
        crate::tools::yaml::text(&port["name"]).filter(|name| !name.is_empty()),
        &options.port_name,
    ) {
        (Some(name), _) => Ok(name.into()),
        (None, Some(name)) if clash.is_some() => Err(format!("another port is named `{name}`")),
        (None, Some(name)) => {
            port["name"] = name.as_str().into();
            Ok(name.clone())
        }
        (None, None) => Err(format!(
            "port {} has no name, and traffic moves to sordino by the name. A Service that \
             targets a name drops the pods that lack it, so take two releases: the first with \
             `--prepare --port-name http`, and the next with `--port-name http`.",
            chart.app_port
        )),
    }
}

/// Gives false if the app has a `preStop` hook of its own, whose length cannot be known.
fn delay_the_stop(app: &mut Value, chart: &Chart, options: &Options) -> Result<bool, String> {
    let hook = &mut map(app, "lifecycle")?["preStop"];
    let slept = match items(hook, "/exec/command") {
        [program, seconds] if program == "sleep" => seconds.as_str().and_then(|it| it.parse().ok()),
        _ if hook.is_null() => Some(0),
        _ => hook["sleep"]["seconds"].as_u64(),
    };
    if slept.is_some_and(|seconds| seconds < sidecar::app_delay(chart)) {
        *hook = sidecar::app_pre_stop(chart, options.lacks_sleep_hook);
    }
    Ok(slept.is_some())
}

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

/// It comes last: tools take the first container for the app, and a mesh's sidecar starts earlier.
/// With a `proxy_name`, it declares the proxy's port itself.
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
    let sizes = annotations.as_object().into_iter().flatten();
    let size: usize = sizes.map(|(key, it)| key.len() + it.as_str().map_or(0, str::len)).sum();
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
