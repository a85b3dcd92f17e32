"""Renders the example chart with real Helm."""

import functools
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import yaml

from harness import ROOT, output

TOOLS = Path(os.environ["TOOLS"])
HELMS = {"helm3": TOOLS / "helm3/bin/helm", "helm4": TOOLS / "kubernetes/bin/helm"}
FORMS = {
    "native": {},
    "classic": {"nativeSidecar": False},
    "native-live": {"liveReload": True},
    "classic-live": {"nativeSidecar": False, "liveReload": True},
    "disabled": {"enabled": False},
}
MONITORING = {name: {"enabled": True} for name in ["podMonitor", "prometheusRule", "dashboard"]}
# What the downward API would give.
FIELDS = {
    "metadata.name": "ads-1",
    "metadata.namespace": "prod",
    "spec.nodeName": "node-1",
    "status.hostIP": "127.0.0.1",
}

_copy = tempfile.TemporaryDirectory()


@functools.cache
def example_chart():
    """A copy, so that building its dependency leaves the checkout clean."""
    built = shutil.ignore_patterns("Chart.lock", "*.tgz")
    for directory in ["charts", "examples/decision-service/chart"]:
        shutil.copytree(ROOT / directory, Path(_copy.name, directory), ignore=built)
    chart = Path(_copy.name, "examples/decision-service/chart")
    output([HELMS["helm4"], "dependency", "build", chart])
    return chart


def helm(version, *arguments, values):
    command = [HELMS[version], *arguments, example_chart(), "--values=-"]
    return output(command, input=json.dumps({"sordino": values}))


def render(values, *arguments, version="helm4"):
    """The manifests by kind; of ConfigMaps, the dashboard's is under its own key."""
    text = helm(version, "template", "ads", "--namespace=prod", *arguments, values=values)
    manifests = filter(None, yaml.safe_load_all(text))
    return {
        "dashboard" if "dashboard" in m["metadata"]["name"] else m["kind"]: m for m in manifests
    }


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
