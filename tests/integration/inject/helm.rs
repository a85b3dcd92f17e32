//! The values that Helm renders with `postRenderer: true`, and the checks that Helm makes too.
//! tests/e2e/test_umbrella.py has the same under Helm itself.

use super::*;

fn rendered(changes: Value) -> Value {
    let defaults = std::fs::read_to_string("charts/sordino/values.yaml").unwrap();
    let given = serde_json::from_str(&values(changes)).unwrap();
    json!({
        "apiVersion": "sordino.invalid/v1",
        "kind": "PassThePostRendererSordinoInject",
        "metadata": {"name": "ads-sordino", "namespace": "prod"},
        "chartVersion": env!("CARGO_PKG_VERSION"),
        "kubeVersion": "v1.34.0",
        "values": merged(serde_saphyr::from_str(&defaults).unwrap(), given).to_string(),
    })
}

fn post_render(values: &[Value]) -> Ran {
    cli(&["inject"], stream(&[&[deployment(), service(json!({}))], values].concat()))
}

#[test]
fn helms_values_give_what_the_same_values_give_from_a_file() {
    let manifests = stream(&[deployment(), service(json!({}))]);
    for (changes, flag) in [
        (json!({"dashboard": {"enabled": true}}), "--namespace=prod"),
        (json!({"inject": {"prepare": true}}), "--prepare"),
        (json!({"enabled": false}), "--emit=manifests"),
    ] {
        let from_a_file =
            run(merged(changes.clone(), json!({"inject": null})), &[flag], &manifests);
        assert_eq!(post_render(&[rendered(changes)]).exits(0).stdout, from_a_file.stdout);
    }
    let old = merged(rendered(json!({})), json!({"kubeVersion": "v1.29.3-eks-1"}));
    assert!(post_render(&[old]).exits(0).stdout.contains("- sleep"));
}

#[test]
fn values_that_are_absent_doubled_or_of_another_version_are_refused() {
    let usual = rendered(json!({}));
    post_render(&[]).exits(2).says("Pass --values").says("postRenderer: true");
    post_render(&[usual.clone(), usual.clone()]).exits(2).says("inject.workloads");
    let other = merged(usual.clone(), json!({"chartVersion": "9.0.0"}));
    post_render(&[other]).exits(2).says("version 9.0.0");
    let manifests = stream(&[deployment(), service(json!({})), usual]);
    run(json!({}), &[], &manifests).exits(2).says("drop --values");
    cli(&["inject", "--emit=flux"], manifests).exits(2).says("needs --values");
}

#[test]
fn what_helms_schema_refuses_is_refused() {
    for (changes, cause) in [
        (json!({"image": {"digest": "abc123"}}), "image.digest: \"abc123\" does not match"),
        (json!({"image": {"repository": ""}}), "image.repository: \"\" is shorter"),
        (json!({"podMonitor": {"interval": "soon"}}), "podMonitor.interval: "),
        (json!({"inject": {"portName": "80"}}), "inject.portName: "),
        (json!({"imagePullSecrets": [{}]}), "imagePullSecrets.0: "),
    ] {
        run(changes, &[], stream(&[deployment(), service(json!({}))])).exits(2).says(cause);
    }
}

#[test]
fn suggest_and_inject_both_warn_of_an_image_that_no_registry_has() {
    let suggested = cli(&["suggest", "--helm", "examples/decision-service/traffic.jsonl"], "");
    assert!(suggested.stdout.contains("repository: sordino"));
    let values = file(suggested.exits(0).says("warning: no registry has the image").stdout);
    let manifests = stream(&[deployment(), service(json!({}))]);
    cli(&["inject", "-f", &values], manifests).exits(0).says("warning: no registry has the image");
}

#[test]
fn check_sees_the_collector_in_the_values_and_warns_of_the_other_protocols_port() {
    let check = |changes| cli(&["check", "-c", &file(values(changes))], "").exits(0);
    let right = check(json!({"otlp": {"endpoint": "http://$(K8S_NODE_IP):4318"}}));
    assert!(!right.says("http/protobuf to $(K8S_NODE_IP):4318").stdout.contains("warning"));
    check(json!({"otlp": {"endpoint": "http://a:4317"}})).says("4317 is OTLP's port for gRPC");
    let variable = json!({"name": "OTEL_EXPORTER_OTLP_PROTOCOL", "value": "grpc"});
    let changes = json!({"otlp": {"endpoint": "http://a:4318"}, "extraEnv": [variable]});
    check(changes).says("4318 is OTLP's port for HTTP");
}
