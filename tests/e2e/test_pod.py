"""The rendered pod, with this test in the kubelet's part: real processes, probes and stop order."""

import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import pytest

import traffic
from charts import FORMS, containers, environment, render
from harness import EXAMPLE, HTTP, SORDINO, eventually, log_lines, running

DRAIN_SECONDS = 3
# How long the cluster goes on sending new connections to a terminating pod.
WITHDRAWAL_SECONDS = 1.5
BODIES = list(traffic.bodies(500))


class Pod:
    def __init__(self, manifests, root, stack):
        self.specs, self.root, self.processes = containers(manifests), root, {}
        self.port = manifests["Service"]["spec"]["ports"][0]["targetPort"]
        self.mount_volumes(manifests)
        programs = {
            "sordino": [SORDINO],
            "app": [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLE, "service:app"],
        }
        for name, spec in self.specs.items():
            stdout = stack.enter_context((root / f"{name}.log").open("wb"))
            more = ["--no-access-log"] if name == "app" else []
            command = [*programs[name], *self.rooted(spec["args"]), *more]
            process = running(command, stdout=stdout, env=environment(spec))
            self.processes[name] = stack.enter_context(process)
            # The app is not started before this passes, so it must not depend on the app.
            if "startupProbe" in spec:
                eventually("the startup probe", lambda name=name: self.probe(name, "startupProbe"))
        eventually("the app is ready", lambda: self.probe("app", "readinessProbe"))

    def mount_volumes(self, manifests):
        template = manifests["Deployment"]["spec"]["template"]
        volumes = {volume["name"]: volume for volume in template["spec"]["volumes"]}
        for mount in self.specs["sordino"]["volumeMounts"]:
            volume, directory = volumes[mount["name"]], self.root / mount["mountPath"][1:]
            directory.mkdir(parents=True)
            files = {}
            if "configMap" in volume:
                assert volume["configMap"]["name"] == manifests["ConfigMap"]["metadata"]["name"]
                files = manifests["ConfigMap"]["data"]
            for item in volume.get("downwardAPI", {}).get("items", []):
                key = re.fullmatch(r"metadata.annotations\['(.+)'\]", item["fieldRef"]["fieldPath"])
                files[item["path"]] = template["metadata"]["annotations"][key[1]]
            for name, text in files.items():
                (directory / name).write_text(text)

    def rooted(self, arguments):
        return [re.sub(r"(^|=)/", rf"\1{self.root}/", argument) for argument in arguments]

    def probe(self, name, kind):
        spec = self.specs[name]
        get = spec[kind]["httpGet"]
        port = {p["name"]: p["containerPort"] for p in spec["ports"]}.get(get["port"], get["port"])
        return HTTP.get(f"http://127.0.0.1:{port}{get['path']}").status_code == 200

    def stop(self, name):
        """All hooks start together. A native sidecar gets SIGTERM only once the app has gone."""
        spec = self.specs[name]
        hook = spec.get("lifecycle", {}).get("preStop", {})
        time.sleep(hook.get("sleep", {}).get("seconds", 0))
        if "exec" in hook:
            program, *arguments = hook["exec"]["command"]
            assert program == "/sordino"
            subprocess.run([SORDINO, *self.rooted(arguments)], check=True)
        if spec.get("restartPolicy") == "Always":
            self.processes["app"].wait(30)
        self.processes[name].terminate()
        return self.processes[name].wait(30)


def call_until_sent_away(port, withdrawn):
    """A keep-alive caller. Withdrawing an endpoint stops new connections, not open ones."""
    connection, outcomes = HTTPConnection("127.0.0.1", port, timeout=30), []
    for body in BODIES * 100:
        if connection.sock is None and withdrawn.is_set():
            break
        try:
            connection.request("POST", "/v1/decide", body, {"content-type": "application/json"})
            response = connection.getresponse()
            response.read()
            outcomes.append(response.status)
        except OSError as error:
            return [*outcomes, repr(error)]
    return outcomes


def stop_under_load(pod):
    withdrawn = threading.Event()
    with ThreadPoolExecutor(10) as threads:
        callers = [threads.submit(call_until_sent_away, pod.port, withdrawn) for _ in range(6)]
        eventually("the load has begun", lambda: log_lines(pod.root / "sordino.log", "anomaly"))
        threading.Timer(WITHDRAWAL_SECONDS, withdrawn.set).start()
        exits = dict(zip(pod.specs, threads.map(pod.stop, pod.specs), strict=True))
        assert exits["sordino"] == 0
        return {outcome for caller in callers for outcome in caller.result()}


@pytest.mark.parametrize("form", [form for form in FORMS if form != "disabled"])
def test_the_rendered_pod_serves_quietly_and_stops_without_a_failed_request(form, tmp_path, stack):
    pod = Pod(render(FORMS[form] | {"drainSeconds": DRAIN_SECONDS}), tmp_path, stack)
    assert pod.probe("sordino", "livenessProbe") and pod.probe("sordino", "readinessProbe")
    assert stop_under_load(pod) == {200}
    assert log_lines(tmp_path / "app.log", "posteriors missing") == []


def test_without_its_hook_a_native_sidecar_would_fail_keep_alive_callers(tmp_path, stack):
    manifests = render({"drainSeconds": DRAIN_SECONDS})
    del containers(manifests)["sordino"]["lifecycle"]
    assert 502 in stop_under_load(Pod(manifests, tmp_path, stack))
