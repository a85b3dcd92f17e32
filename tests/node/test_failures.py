"""What callers and the engineer on call see when a part of the pod fails."""

import json
import time
from collections import Counter

import pytest

from app import name, status
from charts import CONFIG
from harness import HTTP, eventually
from node import PATIENCE


def pod_named(app, pod):
    return next(other for other in app.pods() if name(other) == name(pod))


def is_back(app, pod, container):
    before, now = status(pod, container), status(pod_named(app, pod), container)
    return now["restartCount"] > before["restartCount"] and now["ready"]


def busiest(app):
    """The pod that has most of the callers' connections, and how many it has."""

    def connections(pod):
        page = HTTP.get(f"http://{pod['status']['podIP']}:9464/metrics").text
        return int(page.split("\nsordino_connections ")[1].split()[0])

    return max(((pod, connections(pod)) for pod in app.pods()), key=lambda pair: pair[1])


def most_on_one_connection(failures):
    return max(Counter(call.connection for call in failures).values(), default=0)


def test_a_killed_app_costs_each_connection_at_most_one_request(app):
    app.inject()
    app.settle()
    with app.load(callers=6) as load:
        load.succeeds()
        pod, connections = busiest(app)
        app.signal(pod, "app", "KILL")
        eventually("the app is back", lambda: is_back(app, pod, "app"), PATIENCE, pause=1)
        failures = load.failures(f"the app is killed, with {connections} connections")
        # Until the pod has left the Service, a caller may also connect to it anew.
        assert most_on_one_connection(failures) == 1


def test_for_comparison_a_killed_app_with_no_sidecar(app):
    app.inject("--prepare")
    app.settle()
    with app.load(callers=6) as load:
        load.succeeds()
        pod = max(app.pods(), key=lambda pod: len(app.kubectl("logs", name(pod))))
        app.signal(pod, "app", "KILL")
        eventually("the app is back", lambda: is_back(app, pod, "app"), PATIENCE, pause=1)
        assert most_on_one_connection(load.failures("the app is killed")) <= 1


def test_a_drain_that_never_begins_costs_each_connection_at_most_one_request(app):
    """On a saturated node the hook can run after the app has stopped."""
    app.inject()
    hook = "/spec/template/spec/initContainers/0/lifecycle"
    removal = json.dumps([{"op": "remove", "path": hook}])
    app.kubectl("patch", "deployment/ads", "--type=json", f"--patch={removal}")
    app.settle()
    with app.load(callers=6) as load:
        load.succeeds()
        pod, connections = busiest(app)
        app.kubectl("delete", "pod", name(pod))
        failures = load.failures(f"no drain, with {connections} connections")
        assert most_on_one_connection(failures) <= 1 and len(failures) <= connections


@pytest.mark.parametrize("native", [True, False], ids=["native", "classic"])
def test_a_killed_or_hung_sidecar_comes_back(app, native):
    """It prints how long that took. A second failure would wait for the kubelet's back-off, so
    each pod has one."""
    app.inject(nativeSidecar=native)
    app.settle()
    with app.load(timeout=5) as load:
        for pod, signal in zip(app.pods(), ["KILL", "STOP"], strict=True):
            start = time.monotonic()
            app.signal(pod, "sordino", signal)
            eventually("the sidecar", lambda pod=pod: is_back(app, pod, "sordino"), PATIENCE, 0.5)
            load.failures(f"SIG{signal}, and ready again after {time.monotonic() - start:.0f} s")
            assert status(pod_named(app, pod), "app")["restartCount"] == 0


@pytest.mark.parametrize("native", [True, False], ids=["native", "classic"])
def test_a_bad_config_stops_at_the_first_pod_and_describe_says_why(app, native):
    app.helm(nativeSidecar=native)
    app.settle()
    old = {name(pod) for pod in app.pods()}
    with app.load() as load:
        # The schema cannot see that a rule fills and there is no prior.
        bad = CONFIG | {"decision": CONFIG["decision"] | {"prior": None}}
        app.helm(nativeSidecar=native, config=bad)

        def says_why():
            return "sordino: /etc/sordino/config.yaml" in app.kubectl("describe", "pods")

        eventually("the reason", says_why, PATIENCE, pause=2)
        [new] = [pod for pod in app.pods() if name(pod) not in old]
        assert "prior" in app.kubectl("describe", "pod", name(new)).split("Message:")[1][:300]
        assert load.failures("a bad config") == []
        assert old < {name(pod) for pod in app.pods()}
