"""The chart on a real API server and controller manager. There is no node, so no pod starts."""

import json
import subprocess
from contextlib import ExitStack

import pytest

from charts import FORMS, HELMS, TOOLS, helm
from harness import ROOT, eventually, free_port, output, running

BIN = TOOLS / "kubernetes/bin"


def kubectl(*arguments):
    return output([BIN / "kubectl", *arguments])


def items(kind, namespace):
    return json.loads(kubectl("get", kind, f"--namespace={namespace}", "--output=json"))["items"]


@pytest.fixture(scope="module", autouse=True)
def cluster(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    key, tokens, kubeconfig = (directory / name for name in ["key", "tokens", "kubeconfig"])
    output(["openssl", "genrsa", "-out", key, "2048"])
    tokens.write_text("test,test,1,system:masters\n")
    etcd, peer, api = free_port(), free_port(), free_port()
    etcd_url = f"http://127.0.0.1:{etcd}"
    server = {"server": f"https://127.0.0.1:{api}", "insecure-skip-tls-verify": True}
    settings = {
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": "test"}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    kubeconfig.write_text(json.dumps(settings))

    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(kubeconfig))
        patch.setenv("KUBECACHEDIR", str(directory / "cache"))
        storage = [BIN / "etcd", f"--data-dir={directory}/etcd", "--unsafe-no-fsync"]
        storage += [f"--listen-client-urls={etcd_url}", f"--advertise-client-urls={etcd_url}"]
        stack.enter_context(
            running([*storage, f"--listen-peer-urls=http://127.0.0.1:{peer}"], etcd)
        )
        apiserver = [
            BIN / "kube-apiserver",
            f"--etcd-servers={etcd_url}",
            f"--cert-dir={directory}",
            f"--secure-port={api}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--token-auth-file={tokens}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://kubernetes.test",
        ]
        stack.enter_context(running(apiserver, api))
        ready = [BIN / "kubectl", "get", "--raw=/readyz"]
        eventually("the API server", lambda: subprocess.run(ready, check=False).returncode == 0)
        manager = [BIN / "kube-controller-manager", f"--kubeconfig={kubeconfig}", "--secure-port=0"]
        controllers = "--controllers=deployment,replicaset,serviceaccount"
        stack.enter_context(running([*manager, "--leader-elect=false", controllers]))
        yield


def install(version, namespace, values):
    kubectl("create", "namespace", namespace)
    kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce=restricted")
    helm(version, "install", "ads", f"--namespace={namespace}", values=values)


@pytest.mark.parametrize("version", HELMS)
@pytest.mark.parametrize("form", FORMS)
def test_the_pod_appears_in_a_restricted_namespace(version, form):
    namespace = f"{version}-{form}"
    more = {"dashboard": {"enabled": True}, "otlp": {"headersSecret": {"name": "otlp"}}}
    install(version, namespace, FORMS[form] | more)
    pod = eventually("a pod", lambda: items("pods", namespace))[0]["spec"]
    names = [c["name"] for c in pod.get("initContainers", []) + pod["containers"]]
    assert names == (["app"] if form == "disabled" else ["sordino", "app"])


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
