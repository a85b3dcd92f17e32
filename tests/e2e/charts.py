"""Renders the example chart with real Helm."""

import functools
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import yaml

from harness import ROOT, SORDINO, output

TOOLS = Path(os.environ["TOOLS"])
CHART = ROOT / "charts/sordino"
HELMS = {"helm3": TOOLS / "helm3/bin/helm", "helm4": TOOLS / "kubernetes/bin/helm"}
FORMS = {
    "native": {},
    "classic": {"nativeSidecar": False},
    "native-live": {"liveReload": True},
    "classic-live": {"nativeSidecar": False, "liveReload": True},
    "disabled": {"enabled": False},
}
MONITORING = {name: {"enabled": True} for name in ["podMonitor", "prometheusRule", "dashboard"]}
# The example's config, without Helm's defaults.
CONFIG = yaml.safe_load((ROOT / "examples/decision-service/sordino.yaml").read_text())
# What the downward API would give.
FIELDS = {
    "metadata.name": "ads-1",
    "metadata.namespace": "prod",
    "spec.nodeName": "node-1",
    "status.hostIP": "127.0.0.1",
}

_copy = tempfile.TemporaryDirectory()


EXAMPLE_CHART = ROOT / "examples/decision-service/chart"
# The example as it was released: its app moves to another port, and its Service has a number.
RELEASED_CHART = ROOT / "tests/released/chart"


@functools.cache
def with_dependency(chart):
    """A copy that has sordino's chart inside, which leaves the checkout clean."""
    copy = Path(tempfile.mkdtemp(dir=_copy.name), "chart")
    shutil.copytree(chart, copy, ignore=shutil.ignore_patterns("Chart.lock", "*.tgz"))
    shutil.copytree(CHART, copy / "charts/sordino")
    # The changelog's step for a chart that was written for an earlier release.
    parent = yaml.safe_load((copy / "Chart.yaml").read_text())
    parent["dependencies"][0]["version"] = yaml.safe_load((CHART / "Chart.yaml").read_text())[
        "version"
    ]
    (copy / "Chart.yaml").write_text(yaml.safe_dump(parent))
    return copy


def helm(version, *arguments, values, chart=EXAMPLE_CHART, parent=None):
    """`values` are sordino's, and `parent` those of the chart around it."""
    command = [HELMS[version], *arguments, with_dependency(chart), "--values=-"]
    return output(command, input=json.dumps({"sordino": values} | (parent or {})))


def by_kind(text):
    """Of ConfigMaps, the dashboard's is under its own key."""
    manifests = filter(None, yaml.safe_load_all(text))
    return {
        "dashboard" if "dashboard" in m["metadata"]["name"] else m["kind"]: m for m in manifests
    }


def render(values, *arguments, version="helm4", release="ads", **options):
    arguments = ["template", release, "--namespace=prod", *arguments]
    return by_kind(helm(version, *arguments, values=values, **options))


def dashboard(manifests):
    [text] = manifests["dashboard"]["data"].values()
    return json.loads(text)


def inject(manifests, values, *flags):
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(values, file)
        file.flush()
        return output([SORDINO, "inject", "--values", file.name, *flags], input=manifests)


def containers(manifests):
    pod = manifests["Deployment"]["spec"]["template"]["spec"]
    return {c["name"]: c for c in pod.get("initContainers", []) + pod["containers"]}


def environment(spec):
    env = {}
    for variable in spec["env"]:
        if "value" in variable:
            env[variable["name"]] = re.sub(r"\$\((\w+)\)", lambda m: env[m[1]], variable["value"])
        else:
            env[variable["name"]] = FIELDS[variable["valueFrom"]["fieldRef"]["fieldPath"]]
    return env
