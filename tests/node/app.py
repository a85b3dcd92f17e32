"""The example service on the node, in a `restricted` namespace of its own."""

import json

from charts import CONFIG, EXAMPLE_CHART, helm, inject
from cluster import items, kubectl
from harness import EXAMPLE, eventually
from load import Load
from node import PATIENCE, shell

VALUES = {"config": CONFIG}


def plain_manifests(replicas=2):
    return (EXAMPLE / "manifests.yaml").read_text().replace("replicas: 2", f"replicas: {replicas}")


def status(pod, container):
    lists = ["initContainerStatuses", "containerStatuses"]
    statuses = [status for key in lists for status in pod["status"].get(key, [])]
    return next((status for status in statuses if status["name"] == container), {})


def name(pod):
    return pod["metadata"]["name"]


class App:
    def __init__(self, namespace):
        self.namespace = namespace

    def kubectl(self, *arguments, **options):
        return kubectl(f"--namespace={self.namespace}", *arguments, **options)

    def pods(self):
        """Those of the service."""
        pods = items("pods", self.namespace)
        return [pod for pod in pods if pod["spec"]["containers"][0]["name"] == "app"]

    def inject(self, *flags, replicas=2, **values):
        manifests = inject(plain_manifests(replicas), VALUES | values, *flags)
        self.kubectl("apply", "--filename=-", input=manifests)

    def helm(self, chart=EXAMPLE_CHART, **values):
        arguments = ["upgrade", "--install", f"--namespace={self.namespace}", "ads"]
        helm("helm4", *arguments, values=VALUES | values, chart=chart)

    def settle(self):
        """Waits until the rollout is over, and the old pods have gone."""
        self.kubectl("rollout", "status", "deployment/ads", f"--timeout={PATIENCE}s")

        def all_stay():
            pods = items("pods", self.namespace)
            return not any("deletionTimestamp" in pod["metadata"] for pod in pods)

        eventually("the old pods have gone", all_stay, PATIENCE, pause=1)

    def load(self, **options):
        address = items("services", self.namespace)[0]["spec"]["clusterIP"]
        # kube-proxy may not have written the Service's rules yet.
        with Load(address, callers=1, timeout=5) as first:
            first.succeeds(3)
        return Load(address, **options)

    def warnings(self):
        logs = (self.kubectl("logs", name(pod), "--container=app") for pod in self.pods())
        return sum(log.count("posteriors missing") for log in logs)

    def record(self, pod, count):
        command = ["/sordino", "record", f"--count={count}", f"--for={PATIENCE}s"]
        text = self.kubectl("exec", name(pod), "--container=sordino", "--", *command)
        return [json.loads(line) for line in text.splitlines()]

    def signal(self, pod, container, signal):
        """Signals a container's first process from the node, as the kernel's OOM killer would."""
        identity = status(pod, container)["containerID"].removeprefix("containerd://")
        task = f"/run/containerd/io.containerd.runtime.v2.task/k8s.io/{identity}"
        assert shell(f"kill -{signal} $(cat {task}/init.pid) && echo sent") == "sent\n"
