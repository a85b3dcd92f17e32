"""Prometheus finds the app as often after `inject` as before, through a real API server.

No pod runs. Each is given an address by hand, in this test's own network, which has no route to it.
"""

import json
import os
from collections import Counter

import pytest
import yaml

from charts import CONFIG, TOOLS, inject
from cluster import control_plane, items, kubectl
from harness import EXAMPLE, HTTP, eventually, free_port, running

META = "__meta_kubernetes"
SCRAPE = {"prometheus.io/scrape": "true"}
ENDPOINTS = {
    "by-name": ("ServiceMonitor", {"port": "metrics"}),
    "by-target": ("ServiceMonitor", {"targetPort": "http"}),
    "every-port": ("ServiceMonitor", {}),
    "pod-by-name": ("PodMonitor", {"port": "http"}),
    "pod-every-port": ("PodMonitor", {}),
}
LISTS = {"ServiceMonitor": "endpoints", "PodMonitor": "podMetricsEndpoints"}


def manifests():
    """Two Services lead to the app's one port, and only one of them calls that `metrics`."""
    deployment, service = yaml.safe_load_all((EXAMPLE / "manifests.yaml").read_text())
    deployment["spec"]["template"]["metadata"]["annotations"] = SCRAPE
    deployment["spec"]["template"]["spec"]["nodeName"] = "none"
    second = json.loads(json.dumps(service))
    second["metadata"] = {"name": "ads-metrics", "annotations": SCRAPE}
    second["spec"]["ports"][0]["name"] = "metrics"
    monitors = [
        {"apiVersion": "monitoring.coreos.com/v1", "kind": kind, "metadata": {"name": name}}
        | {"spec": {"selector": {}, LISTS[kind]: [endpoint]}}
        for name, (kind, endpoint) in ENDPOINTS.items()
    ]
    return yaml.safe_dump_all([deployment, service, second, *monitors])


def keep(label, value):
    return {"action": "keep", "source_labels": [f"{META}_{label}"], "regex": str(value)}


def copied(label, name):
    return {"source_labels": [f"{META}_{label}"], "target_label": name}


def as_the_operator_does(monitor):
    """The role and the relabelling that the Prometheus operator makes of a monitor."""
    [endpoint] = monitor["spec"][LISTS[monitor["kind"]]]
    role, rules = "pod" if monitor["kind"] == "PodMonitor" else "endpoints", []
    if port := endpoint.get("port"):
        rules.append(
            keep("pod_container_port_name" if role == "pod" else "endpoint_port_name", port)
        )
    elif port := endpoint.get("targetPort"):
        rules.append(
            keep(f"pod_container_port_{'name' if isinstance(port, str) else 'number'}", port)
        )
    rules += [copied("service_name", "service"), copied("pod_container_name", "container")]
    rules += [{"target_label": "endpoint", "replacement": str(port)}] if port else []
    spelling = {"sourceLabels": "source_labels", "targetLabel": "target_label"}
    own = endpoint.get("relabelings", [])
    return role, rules + [{spelling.get(k, k): v for k, v in rule.items()} for rule in own]


def by_annotations(role, holder):
    """What the usual configs do with `prometheus.io/scrape` and `prometheus.io/port`."""
    port = {"source_labels": ["__address__", f"{META}_{holder}_annotation_prometheus_io_port"]}
    port |= {"regex": r"([^:]+)(?::\d+)?;(\d+)", "replacement": "$1:$2"}
    scraped = keep(f"{holder}_annotation_prometheus_io_scrape", "true")
    return role, [scraped, port | {"target_label": "__address__"}]


def deploy(namespace, text, network):
    """Gives the scrape jobs for that namespace."""
    found = list(filter(None, yaml.safe_load_all(text)))
    kubectl("create", "namespace", namespace)
    native = yaml.safe_dump_all(it for it in found if it["kind"] not in LISTS)
    kubectl("apply", "-n", namespace, "--filename=-", input=native)
    pods = eventually("the pods", lambda: len(it := items("pods", namespace)) == 2 and it)
    for number, pod in enumerate(pods, 1):
        status = {"phase": "Running", "podIP": f"{network}.{number}"}
        status["conditions"] = [{"type": "Ready", "status": "True"}]
        patch = ["--subresource=status", "--patch", json.dumps({"status": status})]
        kubectl("patch", "pod", pod["metadata"]["name"], "-n", namespace, *patch)
    eventually(
        "endpoints", lambda: json.dumps(items("endpoints", namespace)).count(f'"{network}.') == 4
    )

    jobs = {it["metadata"]["name"]: as_the_operator_does(it) for it in found if it["kind"] in LISTS}
    jobs["annotated-pod"] = by_annotations("pod", "pod")
    jobs["annotated-service"] = by_annotations("endpoints", "service")
    source = {"kubeconfig_file": os.environ["KUBECONFIG"], "namespaces": {"names": [namespace]}}
    return [
        {"job_name": f"{namespace}/{name}", "kubernetes_sd_configs": [source | {"role": role}]}
        | {"relabel_configs": rules, "scrape_interval": "1h"}
        for name, (role, rules) in jobs.items()
    ]


@pytest.fixture
def cluster(tmp_path):
    with control_plane(tmp_path):
        yield


def test_the_app_has_as_many_targets_after_inject_as_before(cluster, stack, tmp_path):
    forms = {
        "before": manifests(),
        "native": inject(manifests(), {"config": CONFIG}),
        "classic": inject(
            manifests(), {"config": CONFIG, "nativeSidecar": False, "liveReload": True}
        ),
    }
    jobs = [job for n, form in enumerate(forms.items()) for job in deploy(*form, f"10.201.{n}")]
    (tmp_path / "prometheus.yaml").write_text(json.dumps({"scrape_configs": jobs}))
    port = free_port()
    flags = [f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/data"]
    stack.enter_context(
        running(
            [TOOLS / "prometheus/bin/prometheus", *flags, f"--web.listen-address=127.0.0.1:{port}"],
            port,
        )
    )

    def discovered():
        answer = HTTP.get(f"http://127.0.0.1:{port}/api/v1/targets?state=active")
        targets = answer.json()["data"]["activeTargets"] if answer.is_success else []
        return len({it["scrapePool"] for it in targets}) == len(jobs) and targets

    found = {namespace: Counter() for namespace in forms}
    for labels in (target["labels"] for target in eventually("every job's targets", discovered)):
        namespace, job = labels.pop("job").split("/")
        labels["instance"] = labels["instance"].split(":")[1]
        found[namespace][job, *sorted(labels.items())] += 1
    assert found["native"] == found["classic"] == found["before"]
    assert found["before"].total() == 18
