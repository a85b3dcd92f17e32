"""`postRenderer: true`: Helm's own values configure the sidecar in charts that know nothing of it."""

import json
import os
from pathlib import Path

import pytest
import yaml

from charts import CONFIG, HELMS
from cluster import control_plane, items, kubectl
from harness import ROOT, SORDINO, output
from manual import block, run

APPS = ["one", "two", "three"]
POST_RENDERER = ["--post-renderer=sordino", "--post-renderer-args=inject"]


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("cluster")):
        yield


class Umbrella:
    """The docs' umbrella chart, around a chart from `helm create`, in a namespace of its own."""

    def __init__(self, version, directory, namespace):
        self.version, self.directory, self.namespace = version, directory, namespace
        self.chart = directory / "ads"
        self.chart.mkdir()
        (directory / "sordino").symlink_to(ROOT)
        output([HELMS[version], "create", directory / "app"])
        self.metadata = yaml.safe_load(block("docs/kubernetes.md", "name: APP_CHART"))
        self.metadata["dependencies"][0] = {"name": "app", "version": "0.1.0"}
        self.metadata["dependencies"][0]["repository"] = "file://../app"
        self.values = yaml.safe_load(block("docs/kubernetes.md", "APP_CHART: {}"))
        self.values["sordino"] |= yaml.safe_load(block("docs/kubernetes.md", "YOUR_REGISTRY"))
        del self.values["APP_CHART"]
        self.values["app"] = {"service": {"port": 8000}}
        self.write()
        kubectl("create", "namespace", namespace)

    def write(self):
        (self.chart / "Chart.yaml").write_text(json.dumps(self.metadata))
        (self.chart / "values.yaml").write_text(json.dumps(self.values))
        output([HELMS[self.version], "dependency", "update", self.chart])

    def helm(self, *arguments):
        return output([HELMS[self.version], *arguments, f"--namespace={self.namespace}"])

    def upgrade(self, *flags):
        return self.helm("upgrade", "--install", "ads", self.chart, *flags)

    def pods(self):
        deployments = items("deployments", self.namespace)
        return {it["metadata"]["name"]: it["spec"]["template"] for it in deployments}

    def mode(self, deployment="ads-app"):
        config = self.pods()[deployment]["metadata"].get("annotations", {}).get("sordino/config")
        return config and yaml.safe_load(config)["mode"]


@pytest.fixture(params=HELMS)
def umbrella(request, tmp_path, monkeypatch):
    path = [Path(SORDINO).parent, HELMS[request.param].parent, HELMS["helm4"].parent]
    monkeypatch.setenv("PATH", ":".join([*map(str, path), os.environ["PATH"]]))
    monkeypatch.setenv("HELM_DATA_HOME", str(tmp_path / "helm"))
    if request.param == "helm4":
        (tmp_path / "helm-plugin").symlink_to(ROOT / "helm-plugin")
        run(block("docs/kubernetes.md", "helm plugin install"), tmp_path)
    namespace = f"{request.param}-{len(items('namespaces', 'default'))}"
    return Umbrella(request.param, tmp_path, namespace)


def test_the_docs_two_rollouts_and_then_set_get_values_and_rollback(umbrella):
    def run_the_docs(script):
        run(script, umbrella.directory, HELM_NAMESPACE=umbrella.namespace)

    run_the_docs(block("docs/kubernetes.md", "sordino.inject.prepare=true"))
    [app] = umbrella.pods()["ads-app"]["spec"]["containers"]
    assert app["lifecycle"]["preStop"] == {"sleep": {"seconds": 10}} and not umbrella.mode()
    run_the_docs(block("docs/kubernetes.md", "sordino.inject.prepare=false"))
    assert umbrella.mode() == "verify"

    umbrella.upgrade(*POST_RENDERER, "--set=sordino.config.mode=observe")
    assert umbrella.mode() == "observe"
    given = json.loads(umbrella.helm("get", "values", "ads", "--output=json"))
    assert given == {"sordino": {"config": {"mode": "observe"}}}
    umbrella.helm("rollback", "ads")
    assert umbrella.mode() == "verify"
    umbrella.upgrade(*POST_RENDERER, "--set=sordino.enabled=false")
    assert not umbrella.mode()


def test_an_upgrade_without_the_post_renderer_fails_and_changes_nothing(umbrella):
    umbrella.upgrade(*POST_RENDERER)
    before = umbrella.pods(), umbrella.helm("history", "ads")
    with pytest.raises(RuntimeError, match="PassThePostRendererSordinoInject"):
        umbrella.upgrade("--set=app.image.tag=2")
    assert (umbrella.pods(), umbrella.helm("history", "ads")) == before


def test_the_objects_beside_the_pods_come_once_and_a_null_removes_a_default(umbrella):
    values = "sordino.liveReload=true,sordino.dashboard.enabled=true,sordino.resources.limits=null"
    umbrella.upgrade(*POST_RENDERER, f"--set={values}")
    maps = {it["metadata"]["name"]: it for it in items("configmaps", umbrella.namespace)}
    assert [name for name in maps if "ads" in name] == [
        "ads-app-sordino",
        "ads-app-sordino-dashboard",
    ]
    assert f"sordino: {umbrella.namespace}/" in str(maps["ads-app-sordino-dashboard"])
    [sidecar] = umbrella.pods()["ads-app"]["spec"]["initContainers"]
    assert "limits" not in sidecar["resources"]


def test_a_wrong_value_fails_the_upgrade_with_its_cause(umbrella):
    with pytest.raises(RuntimeError, match="8000 is taken"):
        umbrella.upgrade(*POST_RENDERER, "--set=sordino.ports.proxy=8000")
    assert umbrella.pods() == {}


def test_each_of_several_apps_can_have_a_config_of_its_own(umbrella):
    app, sordino = umbrella.metadata["dependencies"]
    umbrella.metadata["dependencies"] = [app | {"alias": name} for name in APPS]
    umbrella.values = {name: {"service": {"port": 8000}} for name in APPS}
    for name, mode in [("one", "observe"), ("two", "enforce")]:
        umbrella.metadata["dependencies"].append(sordino | {"alias": f"for-{name}"})
        umbrella.values[f"for-{name}"] = {
            "postRenderer": True,
            "inject": {"workloads": [f"ads-{name}"]},
            "config": CONFIG | {"mode": mode},
        }
    umbrella.write()
    umbrella.upgrade(*POST_RENDERER)
    assert [umbrella.mode(f"ads-{name}") for name in APPS] == ["observe", "enforce", None]
