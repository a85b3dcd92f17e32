"""The chart and `inject` on a real control plane. There is no node, so no pod starts."""

import json
import os
import shutil
from pathlib import Path

import pytest
import yaml

from charts import (
    CONFIG,
    EXAMPLE_CHART,
    FORMS,
    HELMS,
    containers,
    helm,
    inject,
    render,
    with_dependency,
)
from cluster import BIN, control_plane, items, kubectl, restricted_namespace
from harness import EXAMPLE, ROOT, SORDINO, eventually, output
from manual import block, run


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")):
        yield


def install(version, namespace, values, *flags):
    restricted_namespace(namespace)
    helm(version, "install", "ads", f"--namespace={namespace}", *flags, values=values)


def container_names(namespace):
    pod = eventually("a pod", lambda: items("pods", namespace))[0]["spec"]
    return {c["name"] for c in pod.get("initContainers", []) + pod["containers"]}


@pytest.mark.parametrize("version", HELMS)
@pytest.mark.parametrize("form", FORMS)
def test_the_pod_appears_in_a_restricted_namespace(version, form):
    namespace = f"{version}-{form}"
    more = {"dashboard": {"enabled": True}, "otlp": {"headersSecret": {"name": "otlp"}}}
    more["networkPolicy"] = {"enabled": True, "otherPorts": "allow"}
    more |= {"imagePullSecrets": ["registry"], "config": {"tracing": {"headers": {"a": "b"}}}}
    install(version, namespace, FORMS[form] | more)
    assert container_names(namespace) == ({"app"} if form == "disabled" else {"sordino", "app"})


@pytest.mark.parametrize("version", HELMS)
def test_inject_works_as_a_post_renderer(version, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(SORDINO).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("HELM_DATA_HOME", str(tmp_path))
    monkeypatch.setenv("HELM_NAMESPACE", f"{version}-rendered")
    if version == "helm4":
        output([HELMS[version], "plugin", "install", ROOT / "helm-plugin"])
    values = tmp_path / "sordino.yaml"
    values.write_text(
        json.dumps({"config": CONFIG, "liveReload": True, "dashboard": {"enabled": True}})
    )
    flags = ["--post-renderer=sordino", "--post-renderer-args=inject"]
    flags += [f"--post-renderer-args=--values={values}"]
    install(version, f"{version}-rendered", {"enabled": False}, *flags)
    assert container_names(f"{version}-rendered") == {"sordino", "app"}
    assert "ads-sordino" in kubectl("get", "configmaps", f"--namespace={version}-rendered")
    assert f"sordino: {version}-rendered/ads-sordino" in json.dumps(
        items("configmaps", f"{version}-rendered")
    )

    values.write_text(json.dumps({"config": CONFIG, "ports": {"proxy": 8000}}))
    with pytest.raises(RuntimeError, match="8000 is taken"):
        install(version, f"{version}-refused", {"enabled": False}, *flags)


def test_the_api_server_takes_injected_objects_without_a_warning():
    restricted_namespace("live")
    apply = [BIN / "kubectl", "apply", "--namespace=live", "--warnings-as-errors", "--filename=-"]
    output(apply, input=(EXAMPLE / "manifests.yaml").read_text())
    for values in [{}, {"nativeSidecar": False, "ports": {"proxy": 9000}}]:
        # As the cluster has them, with their defaults and any earlier injection.
        live = json.loads(kubectl("get", "deployments,services", "-n", "live", "--output=json"))
        for item in live["items"]:
            del item["metadata"]["resourceVersion"]
        output(apply, input=inject(json.dumps(live), {"config": CONFIG} | values))
    pod = items("deployments", "live")[0]["spec"]["template"]["spec"]
    assert "initContainers" not in pod
    ports = {port["name"]: port["containerPort"] for port in pod["containers"][0]["ports"]}
    assert ports == {"http": 9000, "sordino-app": 8000}


def test_the_namespace_does_refuse_a_pod_that_is_not_restricted():
    install("helm4", "unsafe", {"securityContext": {"allowPrivilegeEscalation": True}})
    eventually(
        "the refusal", lambda: "violates PodSecurity" in json.dumps(items("events", "unsafe"))
    )
    assert items("pods", "unsafe") == []


@pytest.mark.parametrize("live", [False, True])
def test_a_new_config_rolls_the_pods_unless_it_is_reloaded_live(live):
    namespace = f"upgrade-{live}".lower()
    install("helm4", namespace, {"liveReload": live})
    before = items("deployments", namespace)[0]["spec"]["template"]
    values = {"liveReload": live, "config": {"mode": "observe"}}
    helm("helm4", "upgrade", "ads", f"--namespace={namespace}", values=values)
    assert (items("deployments", namespace)[0]["spec"]["template"] == before) == live
    assert ("mode: observe" in json.dumps(items("configmaps", namespace))) == live


@pytest.mark.parametrize("version", HELMS)
def test_installed_alone_it_says_how_to_use_it(version):
    said = output([HELMS[version], "install", version, ROOT / "charts/sordino"])
    assert 'include "sordino.container" .Subcharts.sordino' in said


@pytest.mark.parametrize("version", HELMS)
def test_helm_warns_of_an_image_that_no_registry_has(version):
    def said(**image):
        return helm(version, "install", "ads", "--dry-run=server", values={"image": image})

    assert "\nWARNING: no registry has the image sordino:" in said()
    assert "WARNING" not in said(repository="a.test/sordino") + said(pullPolicy="Never")


@pytest.fixture
def shell(tmp_path):
    """Runs a script with kubectl and Helm 4, beside the docs' `sordino.yaml`."""
    (tmp_path / "sordino.yaml").write_text(block("docs/kubernetes.md", "YOUR_REGISTRY"))
    return lambda script: run(f"PATH={BIN}:$PATH\n{script}", tmp_path)


def test_the_docs_ways_to_inject_run_as_they_are_written(shell, tmp_path):
    shutil.copy(EXAMPLE / "manifests.yaml", tmp_path)
    (tmp_path / "kustomization.yaml").write_text("namePrefix: eu-\nresources: [manifests.yaml]")
    shell(block("docs/kubernetes.md", "--prepare <"))
    shell(block("docs/kubernetes.md", ". | sordino inject --values sordino.yaml |"))
    for name in ["ads", "eu-ads"]:
        assert "sordino-admin" in kubectl("get", "deployment", name, "--output=json")
    kubectl("delete", "deployments,services", "ads", "eu-ads")


def test_the_docs_ways_with_no_pipe_run_as_they_are_written(shell, tmp_path):
    (tmp_path / "base").mkdir()
    shutil.copy(EXAMPLE / "manifests.yaml", tmp_path / "base")
    (tmp_path / "base/kustomization.yaml").write_text("resources: [manifests.yaml]")
    shell(block("docs/kubernetes.md", "--emit kustomize"))
    (tmp_path / "kustomization.yaml").write_text(block("docs/kubernetes.md", "components:"))
    assert "sordino-admin" in shell(
        "kubectl kustomize . | kubectl create --dry-run=server -f - -o yaml"
    )

    chart = f"{with_dependency(EXAMPLE_CHART)} --set sordino.enabled=false"
    release = yaml.safe_load(
        shell(block("docs/kubernetes.md", "--emit flux").replace("CHART", chart))
    )
    assert "sordino-admin" in str(release["spec"]["postRenderers"])

    # As an operator does: it makes a pod from the parts of its resource.
    part = yaml.safe_load(shell(block("docs/kubernetes.md", "yaml --emit pod")))
    predictor = yaml.safe_load(block("docs/kubernetes.md", "InferenceService"))["spec"]["predictor"]
    assert predictor.keys() == {"annotations", "containers", *part["spec"]}
    part["spec"]["containers"] = predictor["containers"]
    pod = {"apiVersion": "v1", "kind": "Pod"} | part
    pod["metadata"]["name"] = "predictor"
    assert "created" in kubectl("create", "--validate=strict", "-f", "-", input=json.dumps(pod))


def test_the_docs_secret_is_the_one_that_their_values_name(shell):
    shell(block("docs/telemetry.md", "create secret"))
    values = yaml.safe_load(block("docs/telemetry.md", "headersSecret"))["sordino"]
    variables = {it["name"]: it for it in containers(render(values))["sordino"]["env"]}
    wanted = variables["OTEL_EXPORTER_OTLP_HEADERS"]["valueFrom"]["secretKeyRef"]
    secret = json.loads(kubectl("get", "secret", wanted["name"], "--output=json"))
    assert wanted["key"] in secret["data"]


def test_the_api_server_takes_the_docs_autoscaler():
    spec = yaml.safe_load(block("docs/kubernetes.md", "ContainerResource")) | {"maxReplicas": 9}
    spec["scaleTargetRef"] = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "ads"}
    kind = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    manifest = json.dumps(kind | {"metadata": {"name": "ads"}, "spec": spec})
    assert "created" in kubectl("apply", "--validate=strict", "--filename=-", input=manifest)
