"""`inject --emit`, under the kustomize in kubectl."""

import json

import pytest
import yaml

from charts import CONFIG, MONITORING, inject
from cluster import kubectl
from harness import EXAMPLE

PLAIN = (EXAMPLE / "manifests.yaml").read_text()
POLICY = """---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ads.v1}
spec: {podSelector: {}, ingress: [{ports: [{port: 8000}]}], egress: [{ports: [{port: 8000}]}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: ads-v1}
spec: {podSelector: {}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {name: ads}
spec:
  selector: {}
  podMetricsEndpoints: [{port: http, relabelings: [{targetLabel: team, replacement: "yes"}]}]
"""
EVERYTHING = MONITORING | {"liveReload": True, "imagePullSecrets": ["registry"]}
EVERYTHING["config"] = CONFIG | {"tracing": {"headers": {"authorization": "Bearer a"}}}


def objects(text):
    found = filter(None, yaml.safe_load_all(text))
    return sorted(found, key=lambda it: (it["kind"], it["metadata"]["name"]))


@pytest.fixture
def build(tmp_path):
    def build(manifests, component=None, **kustomization):
        (tmp_path / "manifests.yaml").write_text(manifests)
        if component:
            (tmp_path / "sordino").mkdir(exist_ok=True)
            (tmp_path / "sordino/kustomization.yaml").write_text(component)
            kustomization["components"] = ["sordino"]
        kustomization["resources"] = ["manifests.yaml"]
        (tmp_path / "kustomization.yaml").write_text(json.dumps(kustomization))
        return kubectl("kustomize", tmp_path)

    return build


@pytest.mark.parametrize("namespace", ["", "\n  namespace: prod"])
@pytest.mark.parametrize("values", [{}, {"nativeSidecar": False}, EVERYTHING], ids=len)
def test_both_kinds_of_patches_give_the_pipes_objects(values, namespace, build):
    values = {"config": CONFIG} | values
    manifests = PLAIN.replace("\n  name: ads\n", f"\n  name: ads{namespace}\n") + POLICY
    piped = objects(inject(manifests, values))
    assert objects(build(manifests, inject(manifests, values, "--emit=kustomize"))) == piped

    # Flux gives its patches to kustomize in just this way.
    release, *beside = yaml.safe_load_all(inject(manifests, values, "--emit=flux"))
    [renderer] = release["spec"]["postRenderers"]
    rendered = build(manifests, patches=renderer["kustomize"]["patches"])
    assert objects(f"{rendered}---\n{yaml.safe_dump_all(beside)}") == piped


def test_a_component_works_on_a_base_that_has_a_copy_made_by_a_suffix(tmp_path):
    def kustomization(directory, **keys):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "kustomization.yaml").write_text(json.dumps(keys))

    kustomization("app", resources=["manifests.yaml"])
    (tmp_path / "app/manifests.yaml").write_text(PLAIN)
    kustomization("canary", resources=["../app"], nameSuffix="-canary")
    kustomization("base", resources=["../app", "../canary"])
    kustomization("sordino")
    kustomization("top", resources=["../base"], components=["../sordino"])
    base = kubectl("kustomize", tmp_path / "base")
    for flags in [
        [],
        ["--workload=ads", "--allow-bypass"],
        ["--workload=ads-canary", "--allow-bypass"],
    ]:
        values = {"config": CONFIG, "liveReload": True}
        component = inject(base, values, "--emit=kustomize", *flags)
        (tmp_path / "sordino/kustomization.yaml").write_text(component)
        built = kubectl("kustomize", tmp_path / "top")
        assert objects(built) == objects(inject(base, values, *flags))


def test_a_component_also_replaces_an_earlier_injection(build):
    earlier, values = inject(PLAIN, EVERYTHING), {"config": CONFIG, "liveReload": True}
    component = inject(earlier, values, "--emit=kustomize")
    assert objects(build(earlier, component)) == objects(inject(earlier, values))


def test_the_components_objects_follow_a_prefix_and_a_namespace(build):
    component = inject(PLAIN, EVERYTHING, "--emit=kustomize")
    built = build(PLAIN, component, namePrefix="eu-", namespace="prod")
    assert objects(built) == objects(
        build(inject(PLAIN, EVERYTHING), namePrefix="eu-", namespace="prod")
    )
    assert "name: ads-sordino" not in built


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("containerPort: 8000", "containerPort: 8001"),
        ("name: http\n              ", "name: web\n              "),
        ("targetPort: http", "targetPort: 8000"),
        ("- name: app", "- name: first\n        - name: app"),
        ("      containers:", "      volumes: [{name: data, emptyDir: {}}]\n      containers:"),
        ("          ports:", "          lifecycle: {postStart: {}}\n          ports:"),
        ("kind: Deployment\nmetadata:\n  name: ads", "kind: Deployment\nmetadata:\n  name: ads2"),
    ],
)
def test_a_changed_chart_fails_the_build(old, new, build):
    manifests = PLAIN.replace("targetPort: 8000", "targetPort: http")
    component = inject(manifests, {"config": CONFIG}, "--emit=kustomize")
    assert old in manifests
    assert "sordino-admin" in build(manifests.replace(":0.1.0", ":0.2.0"), component)
    with pytest.raises(RuntimeError, match=r"test|nothing selected"):
        build(manifests.replace(old, new), component)
