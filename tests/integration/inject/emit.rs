//! `--emit`. tests/e2e/test_emit.py has the same patches under kustomize itself.

use super::*;

fn emitted(form: &str, changes: Value, flags: &[&str], objects: &[Value]) -> Vec<Value> {
    let ran = run(changes, &[&["--emit", form], flags].concat(), stream(objects)).exits(0);
    serde_saphyr::from_multiple(&ran.stdout).unwrap()
}

#[test]
fn flux_gets_the_components_patches_and_the_objects_beside_them() {
    let (manifests, live) = ([deployment(), service(json!({}))], json!({"liveReload": true}));
    let flux = emitted("flux", live.clone(), &[], &manifests);
    let component = &emitted("kustomize", live.clone(), &[], &manifests)[0];
    let patches = flux[0]["spec"]["postRenderers"][0]["kustomize"]["patches"].as_array().unwrap();
    assert_eq!((patches.len(), &patches[..]), (2, &component["patches"].as_array().unwrap()[..2]));
    assert_eq!(flux[1..], inject(live.clone(), &[], &manifests)[2..]);
    run(live, &["--emit=flux"], stream(&manifests)).says("namespace: ConfigMap `ads-sordino`");
}

#[test]
fn patches_are_refused_where_the_manifests_would_be() {
    for form in ["--emit=kustomize", "--emit=flux"] {
        run(json!({}), &[form], stream(&[deployment()])).exits(2).says("no Service");
        let twice = stream(&[deployment(), service(json!({})), service(json!({}))]);
        run(json!({}), &[form], twice).exits(2).says("Service `ads` twice");
        run(json!({"enabled": false}), &[form], "").exits(2).says("nothing to emit");
    }
}

#[test]
fn the_pods_part_needs_no_manifests() {
    let [part] = &emitted("pod", json!({"ports": {"proxyName": ""}}), &[], &[])[..] else {
        panic!()
    };
    let whole = &inject(json!({}), &[], &[deployment(), service(json!({}))])[0]["spec"]["template"];
    let spec = json!({"initContainers": whole["spec"]["initContainers"], "volumes": whole["spec"]["volumes"]});
    assert_eq!(
        *part,
        json!({"metadata": {"annotations": whole["metadata"]["annotations"]}, "spec": spec})
    );

    let live = json!({"liveReload": true});
    run(live.clone(), &["--emit=pod"], "").exits(2).says("name them with --workload");
    let out = emitted("pod", live, &["--workload=ads"], &[]);
    assert_eq!(out[0]["spec"]["volumes"][0]["configMap"]["name"], out[1]["metadata"]["name"]);
    let monitored = json!({"podMonitor": {"enabled": true}});
    run(monitored, &["--emit=pod", "--workload=ads"], "")
        .exits(2)
        .says("set `podMonitor.selector`");
}

#[test]
fn flux_is_told_of_the_release_name_that_a_target_namespace_gives() {
    let said = |release: &str| {
        let labels = json!({"metadata": {"labels": {"app.kubernetes.io/instance": release}}});
        let manifests = stream(&[merged(deployment(), labels), service(json!({}))]);
        run(json!({}), &["--emit=flux", "--namespace=prod"], manifests).exits(0).stderr
    };
    assert!(said("ads").contains("`targetNamespace`") && said("ads").contains("`prod-ads`"));
    assert_eq!(said("prod-ads"), "");
}
