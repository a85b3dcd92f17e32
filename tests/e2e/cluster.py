"""A real Kubernetes control plane, and kubectl."""

import json
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from charts import TOOLS
from harness import eventually, free_port, output, running

BIN = TOOLS / "kubernetes/bin"
SERVICE_RANGE = "10.202.0.0/24"
CONTROLLERS = (
    "deployment,replicaset,statefulset,serviceaccount,endpoint,endpointslice,nodelifecycle"
)
CONTROLLERS += ",garbagecollector,namespace,root-ca-cert-publisher"


def kubectl(*arguments, **options):
    return output([BIN / "kubectl", *arguments], **options)


def items(kind, namespace):
    return json.loads(kubectl("get", kind, f"--namespace={namespace}", "--output=json"))["items"]


def restricted_namespace(name):
    kubectl("create", "namespace", name)
    kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")


def write_kubeconfig(path, server):
    cluster = {"server": server, "insecure-skip-tls-verify": True}
    settings = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": "test"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    path.write_text(json.dumps(settings))


@contextmanager
def control_plane(directory, address="127.0.0.1", port=6443):
    """Points KUBECONFIG at etcd, an API server, the controllers and the scheduler."""
    key, tokens, kubeconfig = (directory / name for name in ["key", "tokens", "kubeconfig"])
    output(["openssl", "genrsa", "-out", key, "2048"])
    tokens.write_text("test,test,1,system:masters\n")
    write_kubeconfig(kubeconfig, f"https://{address}:{port}")
    etcd, peer = free_port(), free_port()
    etcd_url = f"http://127.0.0.1:{etcd}"

    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(kubeconfig))
        patch.setenv("KUBECACHEDIR", str(directory / "cache"))
        log = stack.enter_context((directory / "control-plane.log").open("wb"))

        def start(program, *flags, port=None):
            command = [BIN / program, *flags]
            stack.enter_context(running(command, port, stdout=log, stderr=log))

        start(
            "etcd",
            f"--data-dir={directory}/etcd",
            "--unsafe-no-fsync",
            f"--listen-client-urls={etcd_url}",
            f"--advertise-client-urls={etcd_url}",
            f"--listen-peer-urls=http://127.0.0.1:{peer}",
            port=etcd,
        )
        start(
            "kube-apiserver",
            f"--etcd-servers={etcd_url}",
            f"--cert-dir={directory}",
            f"--secure-port={port}",
            f"--bind-address={address}",
            f"--advertise-address={address}",
            "--endpoint-reconciler-type=none",
            "--shutdown-watch-termination-grace-period=1s",
            f"--service-cluster-ip-range={SERVICE_RANGE}",
            "--kubelet-preferred-address-types=InternalIP",
            f"--token-auth-file={tokens}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.test",
        )
        ready = [BIN / "kubectl", "get", "--raw=/readyz"]
        eventually(
            "the API server",
            lambda: subprocess.run(ready, check=False, capture_output=True).returncode == 0,
            seconds=180,
        )
        client = [f"--kubeconfig={kubeconfig}", "--secure-port=0", "--leader-elect=false"]
        start(
            "kube-controller-manager",
            *client,
            f"--controllers={CONTROLLERS}",
            f"--root-ca-file={directory}/apiserver.crt",
            # An emulated node on a busy host can miss its heartbeats.
            "--node-monitor-grace-period=10m",
        )
        start("kube-scheduler", *client)
        yield
