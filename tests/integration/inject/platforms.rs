//! Load balancers, meshes and undeclared ports, which show only in a running cluster.

use super::surprises::{assert_quiet, assert_refused};
use super::*;

fn annotated(object: Value, annotations: Value) -> Value {
    merged(object, json!({"metadata": {"annotations": annotations}}))
}

fn with_pod_metadata(metadata: Value) -> Value {
    merged(deployment(), json!({"spec": {"template": {"metadata": metadata}}}))
}

fn ingress(class: &str) -> Value {
    let spec = json!({"defaultBackend": {"service": {"name": "ads", "port": {"name": "web"}}}});
    let metadata = json!({"name": "ads", "annotations": {"kubernetes.io/ingress.class": class}});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata, "spec": spec})
}

#[test]
fn manifests_that_bring_outsiders_are_refused_until_the_config_has_either_key() {
    let host_port = json!({"ports": [{"name": "http", "containerPort": 8000, "hostPort": 80}]});
    let group = json!({"cloud.google.com/neg": r#"{"exposed_ports": {"80": {}}}"#});
    for (manifests, cause) in [
        (vec![deployment(), service(json!({"externalTrafficPolicy": "Local"}))], "Policy: Local"),
        (vec![with_app(host_port), service(json!({}))], "has a `hostPort`"),
        (vec![deployment(), service(json!({})), ingress("gce")], "35.191.0.0/16"),
        (vec![deployment(), annotated(service(json!({})), group)], "Google Cloud load balancer"),
    ] {
        assert_refused(&manifests, &[cause, "config.forwarded.trusted", "config.outsiders: serve"]);
        run(json!({}), &["--prepare"], stream(&manifests)).exits(2).says(cause);
        for key in [json!({"outsiders": "refuse"}), json!({"forwarded": {"trusted": []}})] {
            run(json!({"config": key}), &[], stream(&manifests)).exits(0);
        }
    }
    let for_another_port = json!({"externalTrafficPolicy": "Local", "ports": [{"port": 9000}]});
    let other = merged(service(for_another_port), json!({"metadata": {"name": "other"}}));
    assert_quiet(json!({}), &[deployment(), service(json!({})), other, ingress("nginx")]);
}

#[test]
fn a_gke_ingress_is_told_to_get_a_backend_config_for_its_health_check() {
    let serving = json!({"config": {"outsiders": "serve"}});
    let manifests = [deployment(), service(json!({})), ingress("gce")];
    run(serving.clone(), &[], stream(&manifests)).exits(0).says("BackendConfig").says("`/healthz`");
    let configured = json!({"cloud.google.com/backend-config": r#"{"default": "ads"}"#});
    assert_quiet(
        serving,
        &[deployment(), annotated(service(json!({})), configured), ingress("gce")],
    );
}

#[test]
fn a_port_of_sordinos_that_is_used_and_not_declared_is_refused() {
    for (port, key) in [(8080, "`ports.proxy`"), (9464, "`ports.admin`")] {
        for action in ["httpGet", "tcpSocket", "grpc"] {
            let probed = with_app(json!({"startupProbe": {action: {"port": port}}}));
            let manifests = stream(&[probed, service(json!({}))]);
            run(json!({}), &["--allow-bypass"], manifests).exits(2).says("startupProbe").says(key);
        }
        let scrape = json!({"prometheus.io/port": port.to_string()});
        let ports = json!({"ports": [{"port": 8000}, {"port": 1, "targetPort": port}]});
        for manifests in [
            [deployment(), service(ports)],
            [deployment(), annotated(service(json!({})), scrape.clone())],
            [with_pod_metadata(json!({"annotations": scrape})), service(json!({}))],
        ] {
            assert_refused(&manifests, &[&format!("port {port}"), key]);
            assert_quiet(json!({"ports": {"proxy": 18080, "admin": 19464}}), &manifests);
        }
    }
}

#[test]
fn a_native_sidecar_beside_a_meshs_classic_proxy_is_refused() {
    let namespace = |metadata| {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
        merged(namespace, json!({"metadata": {"name": "prod"}}))
    };
    let in_prod = |object| merged(object, json!({"metadata": {"namespace": "prod"}}));
    let linkerd = json!({"annotations": {"linkerd.io/inject": "enabled"}});
    let istio = json!({"labels": {"sidecar.istio.io/inject": "true"}});
    let whole_namespace = namespace(json!({"labels": {"istio-injection": "enabled"}}));
    for (mesh, mut manifests) in [
        ("Linkerd", vec![with_pod_metadata(linkerd.clone())]),
        ("Linkerd", vec![in_prod(deployment()), namespace(linkerd)]),
        ("Istio", vec![with_pod_metadata(istio.clone())]),
        ("Istio", vec![in_prod(deployment()), whole_namespace.clone()]),
    ] {
        manifests.push(service(json!({})));
        assert_refused(&manifests, &[mesh, "`nativeSidecar: false`"]);
        assert_quiet(json!({"nativeSidecar": false}), &manifests);
    }
    let native = merged(istio, json!({"annotations": {"sidecar.istio.io/nativeSidecar": "true"}}));
    assert_quiet(json!({}), &[with_pod_metadata(native), service(json!({}))]);
    let declines = with_pod_metadata(json!({"labels": {"sidecar.istio.io/inject": "false"}}));
    assert_quiet(json!({}), &[in_prod(declines), service(json!({})), whole_namespace]);
}
