//! `sordino inject`: what it changes, what it leaves, and what it refuses.

use serde_json::{Value, json};

use crate::support::*;

mod emit;
mod helm;
mod platforms;
mod surprises;

fn values(changes: Value) -> String {
    let config = config(json!({"upstream": {"url": "http://127.0.0.1:8000"}}));
    merged(json!({"config": config, "image": {"repository": "a.test/sordino"}}), changes)
        .to_string()
}

fn app() -> Value {
    json!({
        "name": "app",
        "ports": [{"name": "http", "containerPort": 8000}],
        "readinessProbe": {"httpGet": {"path": "/healthz", "port": "http"}},
        "livenessProbe": {"tcpSocket": {"port": "http"}},
    })
}

fn workload(name: &str, pod: Value) -> Value {
    let template = json!({
        "metadata": {"labels": {"app": "ads", "track": name}},
        "spec": merged(json!({"containers": [app()]}), pod),
    });
    let spec = json!({"selector": {"matchLabels": {"track": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

fn deployment() -> Value {
    workload("ads", json!({}))
}

fn with_app(changes: Value) -> Value {
    workload("ads", json!({"containers": [merged(app(), changes)]}))
}

fn service(spec: Value) -> Value {
    let usual = json!({"selector": {"app": "ads"}, "ports": [{"name": "web", "port": 8000}]});
    let metadata = json!({"name": "ads", "labels": {"app": "ads"}});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": merged(usual, spec)})
}

fn run(changes: Value, flags: &[&str], manifests: impl AsRef<[u8]>) -> Ran {
    cli(&[&["inject", "--values", &file(values(changes))], flags].concat(), manifests)
}

fn stream(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

/// The objects that come out. Injecting into them again must change nothing.
fn inject(changes: Value, flags: &[&str], objects: &[Value]) -> Vec<Value> {
    let once = run(changes.clone(), flags, stream(objects)).exits(0).stdout;
    assert_eq!(run(changes, flags, &once).exits(0).stdout, once);
    serde_saphyr::from_multiple(&once).unwrap()
}

fn pod(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

#[test]
fn the_name_moves_to_the_proxy_and_the_probes_stay_on_the_app() {
    let out = inject(json!({}), &[], &[deployment(), service(json!({}))]);
    let app = &pod(&out[0])["containers"][0];
    assert_eq!(
        app["ports"],
        json!([{"name": "http", "containerPort": 8080}, {"name": "sordino-app", "containerPort": 8000}])
    );
    assert_eq!(app["readinessProbe"]["httpGet"]["port"], 8000);
    assert_eq!(app["livenessProbe"]["tcpSocket"]["port"], 8000);
    assert_eq!(app["lifecycle"], json!({"preStop": {"sleep": {"seconds": 10}}}));
    assert_eq!(pod(&out[0])["initContainers"][0]["name"], "sordino");
    assert_eq!(out[1]["spec"]["ports"][0]["targetPort"], "http");

    let written = &out[0]["spec"]["template"]["metadata"]["annotations"]["sordino/config"];
    cli(&["check", "-c", &file(written.as_str().unwrap())], "").exits(0).says("fixed_*");
}

#[test]
fn each_kind_of_workload_gains_it_also_inside_a_list() {
    for (version, kind) in
        [("apps/v1", "StatefulSet"), ("apps/v1", "DaemonSet"), ("argoproj.io/v1alpha1", "Rollout")]
    {
        let workload = merged(deployment(), json!({"apiVersion": version, "kind": kind}));
        let list = json!({"kind": "List", "items": [workload, service(json!({}))]});
        let out = inject(json!({"nativeSidecar": false}), &[], &[list]);
        assert_eq!(pod(&out[0]["items"][0])["containers"][1]["name"], "sordino");
    }
}

#[test]
fn other_values_replace_an_earlier_injection() {
    let manifests = [deployment(), service(json!({}))];
    let other = json!({"ports": {"proxy": 9000}, "drainSeconds": 15});
    let earlier = inject(json!({"nativeSidecar": false}), &[], &manifests);
    assert_eq!(inject(other.clone(), &[], &earlier), inject(other, &[], &manifests));
}

#[test]
fn what_is_not_changed_is_passed_on_byte_for_byte() {
    let other = "# A comment\r\nkind:   ConfigMap\r\ndata: {a: 'b'}   # and another\r\n\r\n---\n\n";
    let job = merged(deployment(), json!({"apiVersion": "batch/v1", "kind": "Job"}));
    let kept = format!("{other}{}", stream(&[job]));
    let manifests = format!("{kept}{}", stream(&[deployment(), service(json!({}))]));
    for bom in ["", "\u{feff}"] {
        assert!(
            run(json!({}), &[], format!("{bom}{manifests}")).exits(0).stdout.starts_with(&kept)
        );
    }
    let off = file("sordino: {enabled: false}");
    assert_eq!(cli(&["inject", "--values", &off], &manifests).exits(0).stdout, manifests);
}

#[test]
fn a_changed_document_keeps_the_type_of_each_scalar() {
    let scalars = "[yes, 'yes', 0755, '0755', 1e3, '1e3', 1.10, 1_000, '12:30', !!str on, '', ~]";
    let workload = deployment().to_string().replacen('{', &format!("{{on: {scalars}, "), 1);
    let manifests = format!("# Source: a.yaml\n{workload}\n{}", stream(&[service(json!({}))]));
    let expected = r#"yes "yes" 0755 "0755" 1e3 "1e3" 1.10 1_000 "12:30" "on" "" null"#;
    let expected: String = expected.split(' ').map(|it| format!("  - {it}\n")).collect();
    run(json!({}), &[], manifests).exits(0).says(&format!("# Source: a.yaml\non:\n{expected}"));
}

#[test]
fn a_variants_name_stays_text_in_the_annotation() {
    let names = ["no", "a\n---\nkind: Pod", "\0x: y", "0755", "a: #b", "\u{2028}"];
    let variants: Value = names.iter().map(|name| (*name, json!({"policy": "fixed"}))).collect();
    let changes = json!({"config": {"decision": {"variants": variants}}});
    let out = inject(changes, &[], &[deployment(), service(json!({}))]);
    let written = &out[0]["spec"]["template"]["metadata"]["annotations"]["sordino/config"];
    let config: Value = serde_saphyr::from_str(written.as_str().unwrap()).unwrap();
    assert!(names.iter().all(|name| config["decision"]["variants"][name].is_object()), "{config}");
}

#[test]
fn flags_choose_the_workload_and_the_container() {
    let manifests = [deployment(), workload("canary", json!({})), service(json!({}))];
    let out = inject(json!({}), &["--workload", "canary", "--container", "app"], &manifests);
    assert_eq!(out[0], manifests[0]);
    assert!(pod(&out[1])["initContainers"].is_array());

    let refused = |flags: &[&str]| run(json!({}), flags, stream(&manifests)).exits(2);
    refused(&["--workload", "ads", "--workload", "canry"]).says("named `canry`");
    refused(&["--container", "ap"]).says("Deployment `canary` has app [8000]");
    run(json!({}), &[], "").exits(2).says("declares port 8000");
}

#[test]
fn a_way_around_the_sidecar_is_an_error_until_it_is_allowed() {
    let other_name = merged(app(), json!({"ports": [{"name": "api", "containerPort": 8000}]}));
    let elsewhere = |name| json!({"metadata": {"namespace": name}});
    for (manifests, advice) in [
        (vec![deployment()], "set its `targetPort: http`"),
        (vec![deployment(), service(json!({"selector": {"app": "other"}}))], "no Service"),
        (
            vec![merged(deployment(), elsewhere("a")), merged(service(json!({})), elsewhere("b"))],
            "no Service",
        ),
        (vec![deployment(), service(json!({})), service(json!({"clusterIP": "None"}))], "headless"),
        (vec![workload("ads", json!({"hostNetwork": true})), service(json!({}))], "host's network"),
        (
            vec![
                deployment(),
                workload("b", json!({"containers": [other_name]})),
                service(json!({})),
            ],
            "give it one name",
        ),
    ] {
        let refused = run(json!({}), &[], stream(&manifests)).exits(2).says(advice);
        assert_eq!(refused.stdout, "");
        let allowed = run(json!({}), &["--allow-bypass"], stream(&manifests)).exits(0);
        assert!(allowed.stderr.contains(advice) && allowed.stdout.contains("sordino-admin"));
    }
}

#[test]
fn a_port_with_no_name_gets_one_a_release_earlier() {
    let manifests = [with_app(json!({"ports": [{"containerPort": 8000}]})), service(json!({}))];
    run(json!({}), &[], stream(&manifests)).exits(2).says("`--prepare --port-name http`");
    let prepared = inject(json!({}), &["--prepare", "--port-name", "web"], &manifests);
    let app = &pod(&prepared[0])["containers"][0];
    assert_eq!(app["ports"], json!([{"containerPort": 8000, "name": "web"}]));
    assert!(app["lifecycle"].is_object() && pod(&prepared[0])["initContainers"].is_null());
    assert_eq!(prepared[1], manifests[1]);
    let out = inject(json!({}), &["--port-name", "web"], &manifests);
    assert_eq!(out[1]["spec"]["ports"][0]["targetPort"], "web");
}

#[test]
fn the_apps_own_hook_is_kept_and_the_grace_period_has_room_for_the_delay() {
    let own = json!({"preStop": {"exec": {"command": ["/flush"]}}});
    let manifests = [with_app(json!({"lifecycle": own})), service(json!({}))];
    run(json!({}), &[], stream(&manifests)).exits(0).says("keeps its own preStop");
    assert_eq!(pod(&inject(json!({}), &[], &manifests)[0])["containers"][0]["lifecycle"], own);

    let hasty = workload("ads", json!({"terminationGracePeriodSeconds": 12}));
    let out = inject(json!({}), &["--kube-version", "v1.29.3"], &[hasty, service(json!({}))]);
    assert_eq!(pod(&out[0])["terminationGracePeriodSeconds"], 22);
    let hook = &pod(&out[0])["containers"][0]["lifecycle"]["preStop"];
    assert_eq!(hook["exec"]["command"], json!(["sleep", "10"]));
}

#[test]
fn monitors_and_network_policies_go_on_reaching_the_app() {
    let monitor = |kind: &str, key: &str, port: &str| {
        let spec = json!({"selector": {"matchLabels": {"app": "ads"}}, key: [{"port": port}, {"port": "x"}]});
        json!({"apiVersion": "monitoring.coreos.com/v1", "kind": kind, "spec": spec})
    };
    let rules =
        [json!(8000), json!("http"), json!(53)].map(|port| json!({"ports": [{"port": port}]}));
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "spec": {"podSelector": {}, "ingress": rules},
    });
    let manifests = [
        monitor("PodMonitor", "podMetricsEndpoints", "http"),
        monitor("ServiceMonitor", "endpoints", "web"),
        policy,
        deployment(),
        service(json!({})),
    ];
    let out = inject(json!({}), &[], &manifests);
    let by_number = |name| {
        let label = json!({"targetLabel": "endpoint", "replacement": name});
        json!([{"targetPort": 8000, "relabelings": [label]}, {"port": "x"}])
    };
    assert_eq!(out[0]["spec"]["podMetricsEndpoints"], by_number("http"));
    assert_eq!(out[1]["spec"]["endpoints"], by_number("web"));
    let ports = |rule: usize| {
        let ports = out[2]["spec"]["ingress"][rule]["ports"].as_array().unwrap();
        ports.iter().map(|it| it["port"].clone()).collect::<Value>()
    };
    assert_eq!(
        json!([ports(0), ports(1), ports(2)]),
        json!([[8000, 8080], ["http", 8000, 8080], [53]])
    );
}

#[test]
fn a_mistake_in_the_values_or_the_manifests_is_named() {
    let manifests = stream(&[deployment(), service(json!({}))]);
    let schema = json!({"protobuf": {"file": "/schemas/a.proto", "method": "a.B/C"}});
    for (changes, cause) in [
        (json!({"nativeSideCar": false}), "did you mean `nativeSidecar`?"),
        (json!({"drainSeconds": "10s"}), "drainSeconds: must be an integer"),
        (json!({"config": {"mode": "enforced"}}), "did you mean `enforce`?"),
        (json!({"config": {"decision": {"prior": null}}}), "prior"),
        (json!({"config": null}), "has no `config`"),
        (json!({"ports": {"proxy": 8000}}), "ports.proxy: 8000 is taken"),
        (json!({"config": {"upstream": {"url": "unix:/a"}}}), "the app's own port"),
        (json!({"config": {"decision": schema}}), "use `protobuf.source`"),
        (json!({"prometheusRule": {"enabled": true}}), "set `prometheusRule.selector`"),
    ] {
        assert_eq!(run(changes, &[], &manifests).exits(2).says(cause).stdout, "");
    }
    let mount = json!({"name": "schemas", "mountPath": "/schemas"});
    run(json!({"config": {"decision": schema}, "extraVolumeMounts": [mount]}), &[], &manifests)
        .exits(0);

    let exporter = json!({"name": "exporter", "ports": [{"containerPort": 9464}]});
    let bomb = (1..12).map(|n| format!("k{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9)));
    for (manifests, cause) in [
        (
            stream(&[workload("ads", json!({"containers": [app(), exporter]}))]),
            "change `ports.admin`",
        ),
        (stream(&[workload("ads", json!({"securityContext": {"runAsUser": 0}}))]), "run as root"),
        (stream(&[workload("ads", json!({"volumes": 7}))]), "`volumes` is not a list"),
        (format!("{manifests}---\na: b: c\n"), "line 6 of the manifests"),
        (format!("k0: &a0 x\n{}", bomb.collect::<String>()), "aliases expand"),
    ] {
        run(json!({}), &[], manifests).exits(2).says(cause);
    }
}
