//! Takes the sidecar of an earlier run out of a pod template. That run may have had other values, so
//! the new sidecar is added from scratch.

use serde_json::Value;

use super::chart::Chart;
use super::object::{CONTAINER_LISTS, containers, is_port, items, items_mut};
use super::sidecar::{self, APP_PORT_NAME, Installed};

/// Gives the ports that the earlier sidecar listened on, if there was one.
pub fn remove_sidecar(template: &mut Value, chart: &Chart) -> Vec<u16> {
    if let Some(Value::Object(annotations)) = template.pointer_mut("/metadata/annotations") {
        annotations.retain(|key, _| !sidecar::is_own_annotation(key));
    }
    let pod = &mut template["spec"];
    let container = take_container(pod);
    remove_volumes(pod, &container, chart);
    let Installed { proxy_port, admin_port } = Installed::of(&container);
    if let Some(proxy_port) = proxy_port {
        for container in items_mut(pod, "/containers") {
            give_the_name_back(container, proxy_port);
        }
    }
    [proxy_port, admin_port].into_iter().flatten().collect()
}

/// Gives null if the pod has no sidecar.
fn take_container(pod: &mut Value) -> Value {
    let mut taken = Value::Null;
    for key in CONTAINER_LISTS {
        if let Some(Value::Array(list)) = pod.get_mut(key)
            && let Some(position) = list.iter().position(|it| it["name"] == sidecar::NAME)
        {
            taken = list.remove(position);
        }
    }
    taken
}

/// Removes sordino's own volumes, and those of `extraVolumes`, which are about to be added again.
fn remove_volumes(pod: &mut Value, earlier_sidecar: &Value, chart: &Chart) {
    // A volume may have changed since the earlier run. If only the sidecar mounted it, it is known
    // by its name.
    let mut replaced = Vec::new();
    for volume in &chart.extra_volumes {
        if mounts(earlier_sidecar, volume) && !containers(pod).any(|other| mounts(other, volume)) {
            replaced.push(&volume["name"]);
        }
    }
    let Some(Value::Array(volumes)) = pod.get_mut("volumes") else { return };
    volumes.retain(|volume| {
        let name = &volume["name"];
        let is_own = name == sidecar::CONFIG_VOLUME || name == sidecar::RUN_VOLUME;
        !is_own && !replaced.contains(&name) && !chart.extra_volumes.contains(volume)
    });
}

fn mounts(container: &Value, volume: &Value) -> bool {
    items(container, "/volumeMounts").iter().any(|mount| mount["name"] == volume["name"])
}

/// The app's container has declared two ports: sordino's under the app's name, and its own under
/// [`APP_PORT_NAME`]. This makes one of them again.
fn give_the_name_back(container: &mut Value, proxy_port: u16) {
    let Some(Value::Array(ports)) = container.get_mut("ports") else { return };
    let Some(named) = ports.iter().position(|port| is_port(port, proxy_port)) else { return };
    let Some(own) = ports.iter().position(|port| port["name"] == APP_PORT_NAME) else { return };
    if named == own {
        return;
    }
    if ports[own].get("hostPort").is_some() {
        let name = ports[named]["name"].take();
        ports[named] = ports[own].clone();
        ports[named]["name"] = name;
    } else {
        ports[named]["containerPort"] = ports[own]["containerPort"].clone();
    }
    ports.remove(own);
}
