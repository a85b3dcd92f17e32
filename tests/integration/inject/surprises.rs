//! Inputs that would end in an outage or a side effect while every pod stays ready.

use super::*;

fn object(version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": "it"}, "spec": spec})
}

/// Beside the usual Deployment and Service.
fn beside(object: Value) -> Vec<Value> {
    vec![deployment(), service(json!({})), object]
}

#[track_caller]
pub(super) fn assert_refused(manifests: &[Value], parts: &[&str]) {
    let refused = run(json!({}), &[], stream(manifests)).exits(2);
    let allowed = run(json!({}), &["--allow-bypass"], stream(manifests)).exits(0);
    assert_eq!(refused.stdout, "");
    for part in parts {
        assert!(
            refused.stderr.contains(part) && allowed.stderr.contains(part),
            "{}",
            refused.stderr
        );
    }
}

#[track_caller]
pub(super) fn assert_quiet(changes: Value, manifests: &[Value]) {
    assert_eq!(run(changes, &[], stream(manifests)).exits(0).stderr, "", "{}", stream(manifests));
}

#[test]
fn a_port_that_takes_tls_is_refused() {
    let named = with_app(json!({"ports": [{"name": "https", "containerPort": 8000}]}));
    let probed = with_app(json!({"readinessProbe": {"httpGet": {"scheme": "HTTPS"}}}));
    let declared = service(json!({"ports": [{"port": 8000, "appProtocol": "https"}]}));
    assert_refused(&[named, service(json!({}))], &["names its port `https`", "takes TLS"]);
    assert_refused(&[probed, service(json!({}))], &["in its readinessProbe"]);
    assert_refused(&[deployment(), declared], &["Service `ads` has `appProtocol: https`"]);

    let ended_in_front = json!({"ports": [{"name": "https", "port": 443, "targetPort": "http"}]});
    let elsewhere = json!({"readinessProbe": {"httpGet": {"scheme": "HTTPS", "port": 8443}}});
    assert_quiet(json!({}), &[with_app(elsewhere), service(ended_in_front)]);
}

/// Each has `PORT` where it has the pod's port, and `APP` where it names the app.
const OTHER_KINDS: [(&str, &str, &str); 13] = [
    (
        "security.istio.io/v1",
        "AuthorizationPolicy",
        "{selector: {matchLabels: {app: APP}}, rules: [{to: [{operation: {ports: ['PORT']}}]}]}",
    ),
    (
        "security.istio.io/v1",
        "AuthorizationPolicy",
        "{selector: {matchLabels: {app: APP}}, rules: [{when: [{key: destination.port, values: ['PORT']}]}]}",
    ),
    (
        "security.istio.io/v1",
        "PeerAuthentication",
        "{selector: {matchLabels: {app: APP}}, portLevelMtls: {PORT: {mode: DISABLE}}}",
    ),
    (
        "networking.istio.io/v1",
        "Sidecar",
        "{workloadSelector: {labels: {app: APP}}, ingress: [{port: {number: PORT}}]}",
    ),
    (
        "cilium.io/v2",
        "CiliumNetworkPolicy",
        "{endpointSelector: {matchLabels: {'k8s:app': APP}}, ingress: [{fromEndpoints: [{matchLabels: {app: ads}}], toPorts: [{ports: [{port: 'PORT'}]}]}]}",
    ),
    (
        "cilium.io/v2",
        "CiliumNetworkPolicy",
        "{endpointSelector: {matchLabels: {app: ads}}, egress: [{toEndpoints: [{matchLabels: {app: APP, 'k8s:io.kubernetes.pod.namespace': prod}}], toPorts: [{ports: [{port: 'PORT'}]}]}]}",
    ),
    (
        "projectcalico.org/v3",
        "NetworkPolicy",
        "{selector: app == 'APP', ingress: [{destination: {ports: ['PORT:PORT']}}]}",
    ),
    (
        "policy.networking.k8s.io/v1alpha1",
        "AdminNetworkPolicy",
        "{subject: {pods: {namespaceSelector: {}, podSelector: {matchLabels: {app: APP}}}}, ingress: [{ports: [{portRange: {start: PORT, end: PORT}}]}]}",
    ),
    (
        "policy.linkerd.io/v1beta3",
        "Server",
        "{podSelector: {matchExpressions: [{key: app, operator: In, values: [APP]}]}, port: PORT}",
    ),
    (
        "route.openshift.io/v1",
        "Route",
        "{to: {kind: Service, name: APP}, port: {targetPort: PORT}}",
    ),
    (
        "flagger.app/v1beta1",
        "Canary",
        "{targetRef: {kind: Deployment, name: APP}, service: {port: PORT}}",
    ),
    ("not.yet.test/v1", "Firewall", "{selector: {app: APP}, allowedPorts: [80, PORT]}"),
    (
        "not.yet.test/v1",
        "Firewall",
        "{selector: {app: APP}, rules: [{ports: [8080]}, {ports: [PORT]}]}",
    ),
];

fn of_yaml(version: &str, kind: &str, spec: &str) -> Value {
    object(version, kind, serde_saphyr::from_str(spec).unwrap())
}

#[test]
fn any_other_object_that_selects_the_pods_and_has_the_ports_number_is_refused_by_name() {
    for (version, kind, spec) in OTHER_KINDS {
        let with = |app, port| {
            beside(of_yaml(version, kind, &spec.replace("APP", app).replace("PORT", port)))
        };
        assert_refused(
            &with("ads", "8000"),
            &[&format!("{kind} `it` applies to port 8000"), "8080"],
        );
        for (app, port) in [("other", "8000"), ("ads", "5432"), ("ads", "http")] {
            assert_quiet(json!({}), &with(app, port));
        }
    }
    let policy = |spec| of_yaml("security.istio.io/v1", "AuthorizationPolicy", spec);
    let everywhere = policy("{rules: [{to: [{operation: {ports: ['8000']}}]}]}");
    assert_refused(&beside(everywhere.clone()), &["AuthorizationPolicy `it`"]);
    let in_namespace = |it, name| merged(it, json!({"metadata": {"namespace": name}}));
    let apart =
        [in_namespace(deployment(), "a"), service(json!({})), in_namespace(everywhere, "b")];
    assert_quiet(json!({}), &apart);

    let behind_80 =
        |it| [deployment(), service(json!({"ports": [{"port": 80, "targetPort": 8000}]})), it];
    let binding =
        "{serviceRef: {name: ads, port: 80}, networking: {ingress: [{ports: [{port: 8000}]}]}}";
    assert_refused(
        &behind_80(of_yaml("elbv2.k8s.aws/v1beta1", "TargetGroupBinding", binding)),
        &["Binding `it`"],
    );
    let backends = "{rules: [{backendRefs: [{name: ads, port: 80}, {name: other, port: 8000}]}]}";
    assert_quiet(
        json!({}),
        &behind_80(of_yaml("gateway.networking.k8s.io/v1", "HTTPRoute", backends)),
    );

    for harmless in [
        policy("{rules: [{to: [{operation: {ports: ['8000', '8080']}}]}]}"),
        of_yaml(
            "gateway.networking.k8s.io/v1",
            "HTTPRoute",
            "{rules: [{backendRefs: [{name: ads, port: 8000}]}]}",
        ),
        of_yaml(
            "networking.istio.io/v1",
            "VirtualService",
            "{http: [{route: [{destination: {host: ads, port: {number: 8000}}}]}]}",
        ),
        of_yaml(
            "monitoring.googleapis.com/v1",
            "PodMonitoring",
            "{selector: {matchLabels: {app: ads}}, endpoints: [{port: 8000}]}",
        ),
        of_yaml(
            "cilium.io/v2",
            "CiliumNetworkPolicy",
            "{endpointSelector: {}, egress: [{toCIDR: [192.0.2.0/24], toPorts: [{ports: [{port: '8000'}]}]}]}",
        ),
        of_yaml("not.yet.test/v1", "Limit", "{selector: {app: ads}, timeout: 8000}"),
    ] {
        assert_quiet(json!({}), &beside(harmless));
    }
}

fn annotated(annotations: Value) -> Value {
    merged(deployment(), json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))
}

#[test]
fn an_annotation_that_gives_a_mesh_the_ports_number_is_refused() {
    let with = |ports| {
        [
            annotated(
                json!({"traffic.sidecar.istio.io/includeInboundPorts": ports, "prometheus.io/port": "8000"}),
            ),
            service(json!({})),
        ]
    };
    assert_refused(&with("80, 8000"), &["includeInboundPorts"]);
    assert_quiet(json!({}), &with("8000,8080"));
}

#[test]
fn a_callers_egress_policy_gains_sordinos_port_towards_these_pods_alone() {
    let rule = |to: Value| json!({"to": to, "ports": [{"port": 8000}]});
    let policy = |rules: Value| {
        object(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            json!({"podSelector": {"matchLabels": {"app": "caller"}}, "egress": rules}),
        )
    };
    let egress = |rule: &Value| {
        inject(json!({}), &[], &beside(policy(json!([rule]))))[2]["spec"]["egress"].take()
    };
    let to = |app| json!([{"podSelector": {"matchLabels": {"app": app}}}]);
    let proxy = json!({"protocol": "TCP", "port": 8080});

    assert_eq!(egress(&rule(to("ads")))[0]["ports"], json!([{"port": 8000}, proxy]));
    assert_eq!(egress(&rule(to("other"))), json!([rule(to("other"))]));
    let narrow = json!({
        "to": [{"namespaceSelector": {}, "podSelector": {"matchLabels": {"track": "ads"}}}],
        "ports": [{"protocol": "TCP", "port": 8000}, proxy],
    });
    assert_eq!(egress(&rule(json!([]))), json!([rule(json!([])), narrow]));

    let block = |cidr| beside(policy(json!([rule(json!([{"ipBlock": {"cidr": cidr}}]))])));
    assert_refused(&block("10.42.0.0/16"), &["NetworkPolicy `it`", "add port 8080"]);
    assert_quiet(json!({}), &block("192.0.2.0/24"));
}

#[test]
fn a_proxy_in_the_same_pod_has_to_be_pointed_at_sordino() {
    let manifests = |name: &str, config: Option<&str>, ports: Value| {
        let front = json!({"name": name, "ports": [{"name": "front", "containerPort": 80}], "volumeMounts": [{"name": "v"}]});
        let pod = json!({"containers": [app(), front], "volumes": [{"name": "v", "configMap": {"name": "c"}}]});
        let config = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"conf": config}});
        [workload("ads", pod), service(json!({"ports": ports})), config]
    };
    let (front, both) =
        (json!([{"port": 80, "targetPort": "front"}]), json!([{"port": 80}, {"port": 8000}]));
    let advice = ["point that container at `ports.proxy`, which is 127.0.0.1:8080"];
    for (name, config, ports) in [
        ("nginx", None, &front),
        ("nginx", None, &both),
        ("gate", None, &front),
        ("gate", Some("proxy_pass http://localhost:8000;"), &both),
    ] {
        let manifests = manifests(name, config, ports.clone());
        assert_refused(&manifests, &advice);
        assert!(!run(json!({}), &[], stream(&manifests)).stderr.contains("targetPort"));
    }
    assert_quiet(json!({}), &manifests("nginx", Some("proxy_pass http://127.0.0.1:8080;"), front));
    assert_quiet(
        json!({}),
        &manifests("nginx", Some("proxy_pass http://127.0.0.1:9000;"), both.clone()),
    );
    assert_quiet(json!({}), &manifests("nginx-exporter", Some("localhost:8000"), both));
}

#[test]
fn a_scrape_of_every_port_is_pinned_to_the_apps() {
    let scrape = json!({"prometheus.io/scrape": "true"});
    let scraped = merged(service(json!({})), json!({"metadata": {"annotations": scrape}}));
    let out = inject(json!({}), &[], &[annotated(scrape.clone()), scraped]);
    for metadata in [&out[0]["spec"]["template"]["metadata"], &out[1]["metadata"]] {
        assert_eq!(metadata["annotations"]["prometheus.io/port"], "8000");
    }
    let mut two_ports = annotated(scrape);
    two_ports["spec"]["template"]["spec"]["containers"][0]["ports"]
        .as_array_mut()
        .unwrap()
        .push(json!({"containerPort": 9090}));
    run(json!({}), &[], stream(&[two_ports, service(json!({}))]))
        .exits(0)
        .says("no `prometheus.io/port`");
}

fn monitoring() -> Value {
    json!({"podMonitor": {"enabled": true}, "prometheusRule": {"enabled": true}, "dashboard": {"enabled": true}})
}

#[test]
fn one_chart_in_two_namespaces_has_alerts_and_a_dashboard_for_each() {
    let (values, manifests) =
        (file(values(monitoring())), stream(&[deployment(), service(json!({}))]));
    let with = |flags: &[&str], environment: &[(&str, &str)]| {
        cli_with(&[&["inject", "--values", &values], flags].concat(), &manifests, environment)
            .exits(0)
    };
    let (staging, production) =
        (with(&["--namespace=staging"], &[]), with(&[], &[("HELM_NAMESPACE", "prod")]));
    assert_eq!(with(&["-n", "staging"], &[("HELM_NAMESPACE", "prod")]).stdout, staging.stdout);
    let uids = [("staging", &staging), ("prod", &production)].map(|(name, ran)| {
        let out: Vec<Value> = serde_saphyr::from_multiple(&ran.stdout).unwrap();
        assert!(
            out.iter().all(|it| it["metadata"]["namespace"].is_null()) && ran.stderr.is_empty()
        );
        let job = format!("{name}/ads-sordino");
        assert_eq!(out[2]["spec"]["podMetricsEndpoints"][0]["relabelings"][0]["replacement"], job);
        assert!(out[3]["spec"]["groups"][0]["rules"][0]["expr"].as_str().unwrap().contains(&job));
        out[4]["data"].as_object().unwrap().keys().next().unwrap().clone()
    });
    assert_ne!(uids[0], uids[1]);
    with(&[], &[]).says("pass --namespace");
}

#[test]
fn a_side_effect_is_a_warning_that_names_the_value_to_set() {
    let size = json!({"cpu": "1", "memory": "1Gi"});
    let guaranteed = with_app(
        json!({"resources": {"limits": size, "requests": {"cpu": "1000m", "memory": "1024Mi"}}}),
    );
    let pod_level = workload("ads", json!({"resources": {"limits": size}}));
    let quota = object("v1", "ResourceQuota", json!({"hard": {"limits.cpu": "8", "pods": "9"}}));
    let target = json!({"kind": "Deployment", "name": "ads"});
    let scaler = |kind| {
        object(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            json!({"scaleTargetRef": target, "metrics": [{"type": kind}]}),
        )
    };
    let keda = object(
        "keda.sh/v1alpha1",
        "ScaledObject",
        json!({"scaleTargetRef": {"name": "ads"}, "triggers": [{"type": "cpu"}]}),
    );
    let aws = json!({"metadata": {"annotations": {"service.beta.kubernetes.io/aws-load-balancer-type": "external"}}});
    let backend = json!({"service": {"name": "ads", "port": {"number": 8000}}});
    let ingress = object(
        "networking.k8s.io/v1",
        "Ingress",
        json!({"ingressClassName": "alb", "defaultBackend": backend}),
    );
    for (manifests, remedy) in [
        (vec![guaranteed.clone(), service(json!({}))], "Burstable: set `resources.limits`"),
        (vec![pod_level, service(json!({}))], "raise them by `resources`"),
        (beside(quota.clone()), "set `resources.limits.cpu`"),
        (beside(scaler("Resource")), "`type: ContainerResource`"),
        (beside(keda), "`containerName`"),
        (
            vec![deployment(), merged(service(json!({})), aws.clone())],
            "set `targetPort: http` in Service `ads`",
        ),
        (beside(ingress), "Ingress `it` has an AWS load balancer"),
    ] {
        run(json!({}), &[], stream(&manifests)).exits(0).says(remedy);
    }
    let fixed = json!({"resources": {"limits": {"cpu": 0.1, "memory": "256Mi"}, "requests": {"memory": "256Mi"}}});
    let by_name = merged(service(json!({"ports": [{"port": 80, "targetPort": "http"}]})), aws);
    assert_quiet(fixed, &[guaranteed, by_name, quota, scaler("ContainerResource")]);
}

#[test]
fn a_config_too_large_for_an_annotation_is_refused() {
    let schema = format!(
        "syntax = 'proto3'; service S {{ rpc M(R) returns (R); }} message R {{ string policy_variant = 1; map<string, P> posteriors = 2; }} message P {{ double alpha = 1; double beta = 2; }} // {}",
        "x".repeat(300 << 10)
    );
    let large =
        json!({"config": {"routes": {"rpc": {"protobuf": {"method": "S/M", "source": schema}}}}});
    let manifests = stream(&[deployment(), service(json!({}))]);
    run(large.clone(), &[], &manifests).exits(2).says("set `liveReload: true`");
    run(merged(large, json!({"liveReload": true})), &[], &manifests).exits(0);
}

#[test]
fn the_collectors_headers_stay_out_of_the_pod_and_still_reach_sordino() {
    let headers = json!({"authorization": "Bearer a+b,c=d", "x-team": "ads"});
    let changes =
        json!({"config": {"tracing": {"endpoint": "http://127.0.0.1:1", "headers": headers}}});
    for live in [false, true] {
        let out = inject(
            merged(changes.clone(), json!({"liveReload": live})),
            &[],
            &[deployment(), service(json!({}))],
        );
        let (secret, others) = out.split_last().unwrap();
        assert!(!stream(others).contains("Bearer") && secret["kind"] == "Secret");
        let variables = pod(&out[0])["initContainers"][0]["env"].as_array().unwrap();
        let variable = variables
            .iter()
            .find(|it| it["valueFrom"]["secretKeyRef"]["name"] == secret["metadata"]["name"]);
        let environment = [
            (
                variable.unwrap()["name"].as_str().unwrap(),
                secret["stringData"]["headers"].as_str().unwrap(),
            ),
            ("OTEL_EXPORTER_OTLP_HEADERS", "x-team=other"),
        ];
        let overrides = sordino::config::environment::overrides(&|name| {
            environment.iter().find(|(key, _)| *key == name).map(|(_, value)| (*value).into())
        });
        let text =
            br#"{upstream: {url: "http://a"}, tracing: {endpoint: "http://b", headers: {}}}"#;
        let config = sordino::config::Config::parse(text, &overrides).unwrap();
        assert_eq!(
            json!(config.file.tracing.headers),
            merged(headers.clone(), json!({"x-team": "other"}))
        );
    }
}

#[test]
fn volumes_and_pull_secrets_are_added_beside_the_pods_own() {
    let volumes = |name| json!({"extraVolumes": [{"name": "schemas", "configMap": {"name": name}}], "extraVolumeMounts": [{"name": "schemas", "mountPath": "/schemas"}]});
    let manifests = [deployment(), service(json!({}))];
    let earlier = inject(volumes("v1"), &[], &manifests);
    assert_eq!(inject(volumes("v2"), &[], &earlier), inject(volumes("v2"), &[], &manifests));
    let own = workload("ads", json!({"volumes": [{"name": "schemas", "emptyDir": {}}]}));
    run(volumes("v1"), &[], stream(&[own])).exits(2).says("rename that of `extraVolumes`");

    let secrets =
        json!({"imagePullSecrets": [{"name": "b"}, "a"], "global": {"imagePullSecrets": ["a"]}});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}, "imagePullSecrets": [{"name": "apps"}]});
    let out = inject(secrets.clone(), &[], &beside(account));
    assert_eq!(
        pod(&out[0])["imagePullSecrets"],
        json!([{"name": "apps"}, {"name": "a"}, {"name": "b"}])
    );
    run(secrets, &[], stream(&manifests))
        .exits(0)
        .says("pull secrets of its ServiceAccount `default`");
}

#[test]
fn objects_that_the_values_no_longer_want_are_removed_and_others_stay() {
    let manifests = [deployment(), workload("canary", json!({})), service(json!({}))];
    let (all, flags) = (merged(monitoring(), json!({"liveReload": true})), ["--namespace=prod"]);
    let earlier = inject(all, &flags, &manifests);
    assert_eq!(earlier.len(), 3 + 2 * 4);
    assert_eq!(inject(json!({}), &flags, &earlier), inject(json!({}), &flags, &manifests));
    let out = inject(json!({}), &["--workload=ads"], &[json!({"kind": "List", "items": earlier})]);
    let left = out[0]["items"].as_array().unwrap()[3..].iter().map(|it| &it["metadata"]["name"]);
    assert_eq!(left.filter(|name| name.as_str().unwrap().starts_with("canary")).count(), 4);
    assert_eq!(out[0]["items"].as_array().unwrap().len(), 3 + 4);
}

#[test]
fn input_past_a_limit_is_refused() {
    let policy = object(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        json!({"podSelector": {}, "ingress": [{}]}),
    );
    let bare = json!({"apiVersion": "apps/v1", "kind": "Deployment"});
    let square = [vec![deployment()], vec![bare; 1500], vec![policy; 1500]].concat();
    run(json!({}), &[], stream(&square)).exits(2).says("cover more than 2000000 objects");
    let bomb = format!("---\n- &a [{}]\n{}", "1,".repeat(1000), "- *a\n".repeat(1000));
    run(json!({}), &[], bomb.repeat(4)).exits(2).says("more than 3000000 values");
}
