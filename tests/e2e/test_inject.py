"""`inject` makes what the chart makes, and Kubernetes reads the rest as it did before."""

import json

import pytest
import yaml

from charts import CHART, CONFIG, MONITORING, by_kind, dashboard, inject, render
from cluster import kubectl
from harness import EXAMPLE, SORDINO, output

PLAIN = (EXAMPLE / "manifests.yaml").read_text()
FROM_SECRET = {"secretKeyRef": {"name": "otel", "key": "attributes"}}
POLICY = {"enabled": True, "selector": {"app": "ads"}}
VALUES = [
    {},
    {"nativeSidecar": False, "drainSeconds": 7, "liveReload": True},
    {"nativeSidecar": False, "config": CONFIG | {"shutdown": {"delay": "3s"}}},
    {"image": {"registry": "a.test/b/", "repository": "c/d", "tag": "1.10", "pullPolicy": "Never"}},
    {"image": {"repository": "localhost/d", "digest": "sha256:" + "0" * 64, "registry": "a.test"}},
    {"global": {"imageRegistry": "mirror.test"}, "image": {"registry": "a.test"}},
    {"ports": {"proxy": 18080, "admin": 19464}, "liveReload": True, "fullnameOverride": "mute"},
    {"resources": {"limits": {"cpu": 0.5}, "requests": {"memory": "1Gi"}}},
    {"securityContext": {"runAsUser": 1000, "capabilities": {"add": ["NET_BIND_SERVICE"]}}},
    {
        "startupProbe": {"failureThreshold": 9},
        "livenessProbe": {"terminationGracePeriodSeconds": 5},
        "readinessProbe": {"initialDelaySeconds": 1},
        "extraVolumes": [{"name": "certs", "secret": {"secretName": "no"}}],
        "extraVolumeMounts": [{"name": "certs", "mountPath": "/certs", "readOnly": True}],
    },
    {
        "otlp": {"endpoint": "http://a:1", "protocol": "grpc", "headersSecret": {"name": "otlp"}},
        "extraEnv": [
            {"name": "OTEL_RESOURCE_ATTRIBUTES", "value": "team=$(TEAM)"},
            {"name": "TEAM", "value": "yes"},
            {"name": "K8S_NODE_IP", "value": "0755"},
            {"name": "OTEL_EXPORTER_OTLP_PROTOCOL", "value": "http/protobuf"},
        ],
    },
    {"extraEnv": [{"name": "OTEL_RESOURCE_ATTRIBUTES", "valueFrom": FROM_SECRET}]},
    MONITORING | {"podMonitor": {"enabled": True, "selector": {"app": "ads"}, "interval": "5s"}},
    {
        "prometheusRule": {"enabled": True, "labels": {"team": "on"}, "guardMetric": 'a{b="c"}'},
        "dashboard": {"enabled": True, "uid": "mine"},
        "commonLabels": {"team": "ads", "tier": "1"},
    },
    {"prometheusRule": {"enabled": True, "alertLabels": {"team": "on", "severity": "page"}}},
    {
        "imagePullSecrets": ["a", {"name": "b"}],
        "global": {"imagePullSecrets": [{"name": "a"}, "c"]},
    },
    {"config": CONFIG | {"tracing": {"headers": {"x-b": "1 +%~/", "authorization": "a=b,c"}}}},
    {"networkPolicy": POLICY | {"otherPorts": "leave", "labels": {"a": "b"}}},
    {"networkPolicy": POLICY | {"otherPorts": "allow", "from": [{"namespaceSelector": {}}]}},
]


def sordinos_part(manifests):
    """Without what the two differ in by design: the labels that say who made an object."""
    template = manifests.pop("Deployment")["spec"]["template"]
    pod, annotations = template["spec"], template["metadata"]["annotations"]
    del manifests["Service"]
    for manifest in manifests.values():
        for label in ["instance", "managed-by"]:
            manifest["metadata"]["labels"].pop(f"app.kubernetes.io/{label}", None)
    if "dashboard" in manifests:
        manifests["dashboard"]["data"] = [*manifests["dashboard"]["data"], dashboard(manifests)]
    for files in [annotations, manifests.get("ConfigMap", {}).get("data", {})]:
        files.update({name: yaml.safe_load(text) for name, text in files.items()})
    app, *classic = pod["containers"]
    sidecars = {"native": pod.get("initContainers"), "classic": classic}
    return [
        sidecars,
        pod["volumes"],
        pod.get("imagePullSecrets"),
        annotations,
        app["lifecycle"],
        manifests,
    ]


@pytest.mark.parametrize("values", VALUES, ids=lambda values: ",".join(values))
def test_it_adds_what_the_chart_adds(values):
    values = {"config": CONFIG} | values
    in_prod = PLAIN.replace("\n  name: ads\n", "\n  name: ads\n  namespace: prod\n")
    injected = by_kind(inject(in_prod, values))
    assert sordinos_part(injected) == sordinos_part(render(values))


def test_the_dashboard_opens_on_its_release_and_flux_leaves_its_variables():
    manifests = render(MONITORING)
    [job] = [it for it in dashboard(manifests)["templating"]["list"] if it["name"] == "job"]
    [relabeling] = manifests["PodMonitor"]["spec"]["podMetricsEndpoints"][0]["relabelings"]
    assert job["current"]["value"] == relabeling["replacement"] == "prod/ads-sordino"
    annotations = manifests.pop("dashboard")["metadata"]["annotations"]
    assert annotations == {"kustomize.toolkit.fluxcd.io/substitute": "disabled"}
    assert "${" not in json.dumps(manifests)


def test_a_policy_admits_the_proxy_and_the_app_without_any_range():
    values = {"networkPolicy": POLICY | {"otherPorts": "allow"}}
    ports = render(values)["NetworkPolicy"]["spec"]["ingress"][1]["ports"]
    assert [it["port"] for it in ports if it.keys() == {"protocol", "port"}] == [8080, 8000]


def test_the_comparison_sets_every_value():
    def keys(schema):
        return schema.get("properties", {}).keys()

    schema = json.loads((CHART / "values.schema.json").read_text())
    assert keys(schema) - {key for values in VALUES for key in values} == {
        "enabled",
        "postRenderer",
        "inject",
    }
    for section in ["image", "otlp", "networkPolicy"]:
        tried = {key for values in VALUES for key in values.get(section, {})}
        assert keys(schema["properties"][section]) == tried


def test_kubernetes_reads_every_other_value_as_before():
    odd = r"""odd:
  plain: [yes, No, y, on, OFF, ~, Null, 0755, 0o17, 0x1F, 0b11, 1_000, 1e3, 1.10, .5, -0, +1, 08]
  more: [12:30:45, 2001-01-01, 2001-12-14 21:59:43, 1.2.3, 18446744073709551615, 100m, =, a b]
  quoted: ['yes', "0755", '1e3', "12:30", 'null', '', ' a', "a: b", "#", "- a", '<<', "it's"]
  escaped: ["\0a", "\t", "a\r\nb", "\N\L\P", "\x7f", "é\U0001F600", "a\n\n", "\n a", "a \nb"]
  tagged: [!!str 1, !!int "2", !!float 3, !!binary aGk=, !!str , !!bool "true"]
  on: &anchor {80: http, 1.5: x, "yes": 1, x: 1}
  merged: {x: 0, <<: [*anchor, {x: 2, z: 2}], z: 3}
  twice: 1
  twice: 2
  empty:
  nested: [[], {}, [[a], {b: [c]}]]
  literal: |
    first
      indented

    # no comment
    ---
  kept: |+
    a

  folded: >-
    a
    b
"""
    manifests = PLAIN.replace("spec:\n", f"{odd}spec:\n", 1)

    def read(text):
        printed = kubectl("label", "--local", "--filename=-", "a=b", "--output=json", input=text)
        return json.JSONDecoder().raw_decode(printed)[0]["odd"]

    injected = inject(manifests, {"config": CONFIG})
    assert "&anchor" not in injected
    assert read(injected) == read(manifests)


@pytest.mark.release
def test_30_mb_in_flow_style_fit_into_2_gib(tmp_path):
    (tmp_path / "values.json").write_text(json.dumps({"config": CONFIG}))
    command = ["prlimit", f"--data={2 << 30}", SORDINO, "inject", "-f", tmp_path / "values.json"]
    pair = json.dumps(list(yaml.safe_load_all(PLAIN)))[1:-1]
    items = ",".join(pair.replace('"ads"', f'"ads-{n}"') for n in range(30_000_000 // len(pair)))
    injected = output(command, input=f'{{"kind": "List", "items": [{items}]}}')
    assert injected.count("sordino-admin") == 30_000_000 // len(pair)
    with pytest.raises(RuntimeError, match="more than 3000000 values"):
        output(command, input=f"[{'{a: 1},' * 4_300_000}]")
