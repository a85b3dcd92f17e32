//! What the sidecar changes without causing an outage. Each warning names the value to set.

use serde_json::{Value, json};

use super::chart::Chart;
use super::object::{self, containers, entries, has_entries, is, is_service, items};
use super::remarks::Remarks;
use super::services::Services;
use super::workload::{Workload, Workloads, first_injected};
use crate::tools::yaml::{spelling, text};

const RESOURCES: [&str; 2] = ["cpu", "memory"];

/// Call it before the sidecar is added to `pod`.
pub fn of_the_pod(pod: &Value, workload: &Workload, chart: &Chart, remarks: &mut Remarks) {
    if has_entries(&pod["resources"]) {
        remarks.warn(format!(
            "{workload} has pod-level resources, and the API server refuses them unless they cover \
             the sidecar's: raise them by `resources`, or set `resources: {{requests: null, limits: null}}`."
        ));
    } else if containers(pod).all(|it| is_guaranteed(&it["resources"]))
        && !is_guaranteed(&chart.resources)
    {
        remarks.warn(format!(
            "{workload} is Guaranteed, and becomes Burstable: set `resources.limits` and \
             `resources.requests` to the same cpu and memory."
        ));
    }
}

/// A request that is absent equals its limit.
fn is_guaranteed(resources: &Value) -> bool {
    RESOURCES.iter().all(|name| {
        let [request, limit] = ["requests", "limits"].map(|key| thousandths(&resources[key][name]));
        limit.is_some() && (request.is_none() || request == limit)
    })
}

/// Reads a quantity such as `0.5`, `500m` or `1Gi`, in thousandths of its unit.
fn thousandths(quantity: &Value) -> Option<u128> {
    let quantity = spelling(quantity);
    let number = quantity.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &quantity[number.len()..];
    let base: f64 = if unit.ends_with('i') { 1024.0 } else { 1000.0 };
    let power = match unit.trim_end_matches('i') {
        "m" => -1,
        "" => 0,
        prefix => 1 + "KMGTPE".find(&prefix.to_uppercase())? as i32,
    };
    Some((number.parse::<f64>().ok()? * base.powi(power) * 1000.0).round() as u128)
}

pub fn of_an_object(
    object: &Value,
    workloads: &Workloads,
    services: &Services<'_>,
    chart: &Chart,
    remarks: &mut Remarks,
) {
    let found = quota(object, workloads, chart)
        .or_else(|| autoscaler(object, workloads))
        .or_else(|| load_balancer(object, services));
    if let Some(effect) = found {
        remarks.warn(format!("{} {effect}", object::title(object)));
    }
}

/// A ResourceQuota refuses a pod unless each container states the resources that it counts.
fn quota(object: &Value, workloads: &Workloads, chart: &Chart) -> Option<String> {
    if !is(object, "", "ResourceQuota") {
        return None;
    }
    let hard = object["spec"]["hard"].as_object()?;
    let is_lacking = |key: &&String| {
        let (bound, name) = key.split_once('.').unwrap_or(("requests", key));
        RESOURCES.contains(&name)
            && [bound, "limits"].iter().all(|it| chart.resources[it][name].is_null())
    };
    let key = hard.keys().find(is_lacking)?;
    let workload = first_injected(workloads.selected(object::namespace(object), &json!({})))?;
    let value = if key.contains('.') { key.clone() } else { format!("requests.{key}") };
    Some(format!(
        "counts `{key}`, so no new pod of {workload} starts unless a LimitRange gives the sidecar \
         one: set `resources.{value}`."
    ))
}

fn autoscaler(object: &Value, workloads: &Workloads) -> Option<String> {
    let (spec, metrics) = (&object["spec"], items(object, "/spec/metrics"));
    // With no metrics, a HorizontalPodAutoscaler scales on the pod's CPU.
    let has_a_pod_metric = metrics.is_empty() || metrics.iter().any(|it| it["type"] == "Resource");
    let has_a_pod_trigger = items(spec, "/triggers").iter().any(|trigger| {
        RESOURCES.iter().any(|name| trigger["type"] == *name)
            && trigger["metadata"]["containerName"].is_null()
    });
    let advice = if is(object, "autoscaling", "HorizontalPodAutoscaler") && has_a_pod_metric {
        "use `type: ContainerResource`, with the app as its `container`"
    } else if is(object, "keda.sh", "ScaledObject") && has_a_pod_trigger {
        "set the trigger's `containerName` to the app"
    } else {
        return None;
    };
    let target = &spec["scaleTargetRef"];
    let named = workloads.named(object::namespace(object), text(&target["name"])?).into_iter();
    let workload =
        first_injected(named.filter(|it| target["kind"].is_null() || target["kind"] == it.kind))?;
    Some(format!("scales {workload} on the whole pod, whose figures the sidecar shifts: {advice}."))
}

/// AWS's controller makes a target group's name from the Service's `targetPort`.
fn load_balancer(object: &Value, services: &Services<'_>) -> Option<String> {
    if !is_for_aws(object) {
        return None;
    }
    let mut names: Vec<_> = object::backends(object).collect();
    if is_service(object) {
        names.push(object::name(object));
    }
    let mut services =
        names.iter().flat_map(|name| services.named(object::namespace(object), name));
    let service = services.find(|service| service.is_retargeted)?;
    let name = first_injected(service.behind.iter().copied())?.port_name.as_ref()?;
    Some(format!(
        "has an AWS load balancer, which replaces its target group when a `targetPort` becomes a \
         name, and fails calls meanwhile: set `targetPort: {name}` in Service `{}` beforehand, at \
         a quiet time.",
        service.meta.name
    ))
}

/// Whether a Service or an Ingress has an annotation or a class of AWS's load balancer controller.
fn is_for_aws(object: &Value) -> bool {
    let is_its = |name: &str| {
        let parts = ["aws-load-balancer", "alb.ingress.", ".k8s.aws/"];
        name == "alb" || parts.iter().any(|part| name.contains(part))
    };
    let spec = &object["spec"];
    entries(&object["metadata"]["annotations"]).any(|(key, _)| is_its(key))
        || text(&spec["loadBalancerClass"]).is_some_and(is_its)
        || text(&spec["ingressClassName"]).is_some_and(is_its)
}
